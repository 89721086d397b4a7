"""Agents and workflows on Temporal, as their callers see them."""

import os
from collections.abc import Collection, Coroutine, Mapping
from functools import partial
from typing import Any, Unpack

from agentskit.core import (
    ChatMemory,
    ConfigError,
    InboxEntry,
    Message,
    ResumeOptions,
    RunOptions,
    RunResult,
    Task,
)
from agentskit.runtime import Agent, AgentStream, Workflow
from agentskit.runtime.durable import Program, RunLog, StepExecutor, UndoReport, check_option_names
from agentskit.runtime.remote import (
    BatchRunner,
    SubmitOptions,
    add_latest_turn,
    encode_signal,
    erase_data,
    restore_agent_result,
    run_blocking,
)

from . import _steering
from ._client import RunClient
from ._state import Checkpoint, Invocation
from ._undo_client import undo_run


class RemoteAgentProgram(Program):
    """What a caller knows of an agent that it has only the name of: how to read its records."""

    kind = "agent"

    def __init__(self, name: str) -> None:
        self.name, self.target = name, None

    async def execute(self, executor: StepExecutor) -> RunResult[Any]:
        """Only a worker has the code."""
        raise NotImplementedError

    def restore_result(self, log: RunLog) -> RunResult[Any]:
        """See `Program`."""
        return restore_agent_result(log, self.name)


class TemporalRunManager[Result]:
    """The methods that every kind of program has on Temporal.

    Attributes:
        temporal: The `Temporal` that made this.
    """

    def __init__(self, temporal: Any, client: RunClient) -> None:
        self.temporal, self._client = temporal, client

    async def submit_task(self, task: Any, /, **options: Unpack[SubmitOptions]) -> str:
        """Store a run for a worker to start, and return its id. A known `run_id` is kept."""
        check_option_names(options, "submit_task", SubmitOptions)
        return await self._supervise(self._client.submit_run(task, options))

    async def wait_for_result(self, run_id: str, /) -> Result:
        """Wait, in any process, until the run has completed or paused.

        A run that failed raises its error, and one that was cancelled `RunCancelled`.
        """
        return self._convert_result(await self._client.wait_for_result(run_id))

    async def cancel(self, run_id: str, /) -> None:
        """End an unfinished run and its children for good, from any process.

        Once this returns, no further effect starts. A completed run raises `ConflictError`.
        """
        queue = self._client.queue
        await queue.connection.require_worker(queue.name)
        await queue.connection.supervise(queue.cancel_run(run_id), queue.name)

    async def undo_run(
        self,
        run_id: str,
        /,
        *,
        context: Any = None,
        takeover: bool = False,
        retry: Collection[str] = (),
        dry_run: bool = False,
    ) -> UndoReport:
        """Reverse a run's effects on the workers, as `Agent.undo_run` does.

        It goes on if the caller or a worker dies. `takeover` is never needed.
        """
        queue, connection = self._client.queue, self._client.queue.connection
        invocation = Invocation(os.urandom(16).hex(), connection.identify_context(context))
        await connection.require_worker(queue.name)
        request = undo_run(queue, run_id, invocation, retry, dry_run)
        return await connection.supervise(request, queue.name)

    async def erase_data(
        self,
        *,
        session: str | None = None,
        metadata: Mapping[str, str] | None = None,
        before: float | None = None,
    ) -> None:
        """Delete the runs that match, whichever program owns them, and their sessions' history.

        The runs end at once. The server removes their histories in the background. `before`, a
        Unix time, is given alone. It selects the finished runs and the sessions not written since.
        """
        index, memory = self._client.index, getattr(self, "memory", None)
        if before is None and (session is not None or metadata):
            await self._supervise(index.erase_data(session, metadata or {}, memory))
            return
        await erase_data(None, memory, session, metadata, before)  # It checks the arguments too.
        await self._supervise(index.erase_finished(before or 0))

    async def _list_paused(self, session: str | None) -> list[Result]:
        states = await self._supervise(self._client.index.list_paused(session))
        return [self._convert_result(self._client.restore_result(state)) for state in states]

    def _convert_result(self, result: RunResult[Any]) -> Result:
        return result  # type: ignore[return-value]

    async def _supervise[T](self, request: Coroutine[Any, Any, T]) -> T:
        return await self._client.queue.connection.supervise(request, None)


class TemporalRuntime[Output](BatchRunner[Output], TemporalRunManager[RunResult[Output]]):
    """Runs an agent on the workers that serve it. It implements `agentskit.core.Runtime`.

    Cancelling a call, or leaving a stream early, stops the run and leaves it resumable. If the
    caller's process dies instead, the run goes on, and `resume` waits for it from anywhere.

    Attributes:
        served: The agent, unless only its name is known here.
    """

    def __init__(
        self, temporal: Any, client: RunClient, served: Agent[Output] | Workflow[Output] | None
    ) -> None:
        super().__init__(temporal, client)
        self.served = served
        self._agent_program = client.program if isinstance(served, Agent) else None

    @property
    def memory(self) -> ChatMemory | None:
        """The agent's memory, which this process and the workers must share."""
        return self.served.memory if self.served else None

    async def run(self, task: Task, /, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """Run until the task is completed or paused. A known `run_id` never starts over."""
        return await self._client.start_run(task, self._configure_run(options))

    def stream(self, task: Task, /, **options: Unpack[RunOptions]) -> AgentStream[Output]:
        """`run`, with its events."""
        return AgentStream(
            partial(self._client.start_run, task, self._configure_run(options)), self._agent_program
        )

    def run_sync(self, task: Task, /, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """`run`, for code that is not async."""
        return run_blocking(self.run(task, **options))

    async def resume(self, run_id: str, /, **options: Unpack[ResumeOptions]) -> RunResult[Output]:
        """Continue a run, or wait for one that is still running. `takeover` is never needed."""
        check_option_names(options, "resume", ResumeOptions)
        return await self._client.resume_run(run_id, options)

    def resume_stream(
        self, run_id: str, /, **options: Unpack[ResumeOptions]
    ) -> AgentStream[Output]:
        """`resume`, with its events."""
        check_option_names(options, "resume", ResumeOptions)
        return AgentStream(partial(self._client.resume_run, run_id, options), self._agent_program)

    def resume_sync(self, run_id: str, /, **options: Unpack[ResumeOptions]) -> RunResult[Output]:
        """`resume`, for code that is not async."""
        return run_blocking(self.resume(run_id, **options))

    async def send_message(
        self, run_id: str, message: str | Message, /, *, context: Any = None
    ) -> None:
        """Steer an agent's unfinished run; see `Agent.send_message`. It needs no worker.

        Without `context`, the input guards get the run's own. If only the agent's name is known
        here, they run on the worker, which logs and discards a message that they block.
        """
        self._require_agent("send_message")
        await self._supervise(_steering.send_message(self._client, run_id, message, context))

    async def fork_run(self, run_id: str, /, *, step: int) -> str:
        """Copy an agent's run up to `step` to a new run; see `Agent.fork_run`."""
        self._require_agent("fork_run")
        return await self._supervise(_steering.fork_run(self._client, run_id, step))

    def _require_agent(self, method: str) -> None:
        if (kind := self._client.program.kind) != "agent":
            raise ConfigError(f"{method} works on an agent's runs, not on a {kind}'s.")

    async def paused(self, session: str | None = None) -> list[RunResult[Output]]:
        """The runs that wait for the caller, newest first.

        Another process's run appears once the server has indexed it, which takes a moment.
        """
        return await self._list_paused(session)

    async def list_open_turns(self, session: str, /) -> list[RunResult[Output]]:
        """What a chat shows after the session's history; see `agentskit.core.Runtime`."""
        paused = [
            self._client.restore_result(state)
            for state in await self._supervise(self._client.index.list_paused(session))
            if not state.checkpoint.load_run().log.fork
        ]
        if (turn := await self._supervise(self._client.index.load_latest_turn(session))) is None:
            return paused
        program, load_child = self._client.program, partial(_load_descendant, turn)
        has_memory = self.memory is not None
        return await add_latest_turn(paused, program, turn.load_run(), has_memory, load_child)

    def _configure_run(self, options: Any) -> Any:
        check_option_names(options, "run", RunOptions)
        if options.get("chat_turn") and self.memory:
            options.pop("history", None)  # `chat_turn` says which part of the memory it is.
        return options


class TemporalWorkflow[Output](TemporalRuntime[Output]):
    """Runs a `@workflow` function on the workers that serve it, with the methods of `Workflow`."""

    async def run(self, task: Any = None, /, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """Run until the function returns, or until every branch waits."""
        return await super().run(task, **options)

    def stream(self, task: Any = None, /, **options: Unpack[RunOptions]) -> AgentStream[Output]:
        """`run`, with its events."""
        return super().stream(task, **options)

    def run_sync(self, task: Any = None, /, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """`run`, for code that is not async."""
        return super().run_sync(task, **options)

    async def send_signal(self, run_id: str, name: str, value: Any = None, /) -> None:
        """Durably send `value`, as JSON, to the run's next `wait_for_signal(name)`.

        `run_id` may be that of a child of this workflow's run, `<run id>/<key>`.
        """
        signal = InboxEntry("signal", name, encode_signal(name, value))
        await self._supervise(self._client.queue.send_signal(run_id, signal))


async def _load_descendant(checkpoint: Checkpoint, run_id: str) -> RunLog | None:
    for child in filter(None, checkpoint.children.values()):
        if child.state.run_id == run_id:
            return child.load_run().log
        if log := await _load_descendant(child, run_id):
            return log
    return None
