"""Starting or resuming a run of any program, and following it until it ends or waits."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from temporalio.exceptions import TemporalError

from agentskit.core import (
    AgentsKitError,
    ConflictError,
    Emit,
    InboxEntry,
    RunFinished,
    RunResult,
    RunStarted,
    RunState,
    Text,
    ToolCall,
    ToolError,
)
from agentskit.runtime.durable import (
    Decision,
    Program,
    RunCancelled,
    RunLog,
    StoredRun,
    attach_report,
    check_decisions,
    check_edits_accepted,
    check_recorded_calls,
    check_resumable,
    check_same_task,
    check_unstored_options,
    create_start_event,
    decode_report,
    guard_start_event,
    ignore_event,
    parse_decisions,
)
from agentskit.runtime.remote import create_return_result

from ._following import EventFollower
from ._index import RunIndex
from ._queue import Execution, TaskQueue, stamp_entry
from ._state import Checkpoint, Invocation, WorkflowState
from ._undo_client import is_undone

STOP_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class RunRequest:
    """What one call asks of a run.

    Attributes:
        initial_state: What to start from, if the run may be new.
        check_task: Raises if a run that already has this id is not the caller's.
        resume_input: What to add to the inbox, if the run has to be resumed.
        is_detached: The run goes on if the caller is cancelled.
    """

    run_id: str
    invocation: Invocation
    options: Mapping[str, Any] = field(default_factory=dict)
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    initial_state: WorkflowState | None = None
    check_task: Callable[[WorkflowState], Awaitable[None]] = ignore_event  # type: ignore[assignment]
    resume_input: tuple[InboxEntry, ...] = ()
    is_detached: bool = False


class RunClient:
    """Starts and resumes the runs of `program`. `definition` is that of `WorkflowState`."""

    resume_input: tuple[InboxEntry, ...] = ()

    def __init__(self, queue: TaskQueue, program: Program, definition: str | None = None) -> None:
        self.queue, self.program, self.index = queue, program, RunIndex(queue)
        self._connection, self._definition = queue.connection, definition

    async def start_run(
        self, task: Any, options: Mapping[str, Any], listener: Emit | None = None
    ) -> RunResult[Any]:
        """Run a new task, or continue the run that already has its `run_id`."""
        request = await self._create_request(task, options, listener)
        return await self.execute_request(request, listener)

    async def submit_run(self, task: Any, options: Mapping[str, Any]) -> str:
        """Start a run, even without a worker, unless one already has its `run_id` and task."""
        request = await self._create_request(task, options, None)
        assert request.initial_state
        if not await self.queue.start_workflow(request.initial_state):
            await request.check_task((await self.queue.fetch_execution(request.run_id))[1])
        return request.run_id

    async def wait_for_result(self, run_id: str) -> RunResult[Any]:
        """Follow a run until it ends or waits, without starting, resuming or stopping it."""
        following = self._follow_run(run_id, self.queue.fetch_current_execution(run_id), None)
        return await self._supervise_run(run_id, following)

    async def _create_request(
        self, task: Any, options: Mapping[str, Any], listener: Emit | None
    ) -> RunRequest:
        program = self.program
        started = create_start_event(program.create_task(task), options)
        if "history" in started.options:  # A worker has no other way to get it.
            started = replace(started, history=tuple(options["history"]))
        self.queue.get_workflow_id(started.run_id)  # This refuses an id that is not a string.
        invocation = self._create_invocation(options, listener)
        run = RunState(
            started.run_id,
            session=options.get("session"),
            name=program.name,
            kind=program.kind,
            metadata=dict(options.get("metadata") or {}),
            created_at=time.time(),
        )
        guarded, guard_options = started, options
        if program.has_input_guards:
            context = await self._connection.resolve_context(invocation.identity)
            guard_options = {**options, "context": context}
            guarded = await guard_start_event(program, run, started, guard_options)
        state = WorkflowState(
            Checkpoint(run, guarded),
            invocation,
            self._definition,
            is_guarded=program.has_input_guards,
        )

        async def check_task(existing: WorkflowState) -> None:
            stored = StoredRun(existing.checkpoint.state, RunLog(existing.checkpoint.started))
            await check_same_task(program, stored, started, guard_options)

        # A decision counts only for a call that has been shown, so none can come with a start.
        decisions = _parse_decisions(options)
        initial_state = None if decisions else state
        return RunRequest(
            run.run_id, invocation, options, decisions, initial_state, check_task, self.resume_input
        )

    async def resume_run(
        self, run_id: str, options: Mapping[str, Any], listener: Emit | None = None
    ) -> RunResult[Any]:
        """Continue a run that waits, or wait for one that is executing."""
        decisions = _parse_decisions(options)
        invocation = self._create_invocation(options, listener)
        request = RunRequest(run_id, invocation, options, decisions, resume_input=self.resume_input)
        return await self.execute_request(request, listener)

    def restore_result(self, state: WorkflowState) -> RunResult[Any]:
        """The result that `state` holds, with the `output` that a payload leaves out."""
        result: RunResult[Any] = state.outcome
        if state.status != "completed":
            return result
        return self.program.restore_output(result)

    def _create_invocation(self, options: Mapping[str, Any], listener: Emit | None) -> Invocation:
        identity = self._connection.identify_context(options.get("context"))
        return Invocation(os.urandom(16).hex(), identity, bool(listener and self._connection.redis))

    async def execute_request(self, request: RunRequest, listener: Emit | None) -> RunResult[Any]:
        """Follow a run until it ends or waits. A cancellation stops it, if this call started it."""
        run_id, invocation = request.run_id, request.invocation
        await self._connection.require_worker(self.queue.name)
        # Cancelled halfway, this would leave unknown whether there is a run to stop.
        submission = asyncio.create_task(self._submit_request(request))
        try:
            following = self._follow_run(run_id, asyncio.shield(submission), listener)
            result = await self._supervise_run(run_id, following)
        except asyncio.CancelledError:
            if request.is_detached:
                raise
            with suppress(TimeoutError, TemporalError, AgentsKitError):
                async with asyncio.timeout(STOP_TIMEOUT_SECONDS):
                    if (await submission)[1].invocation.id == invocation.id:
                        await self.queue.stop_run(run_id, invocation.id)
            raise
        finally:
            submission.cancel()
        check_edits_accepted(result, request.decisions)
        return result

    async def _supervise_run(
        self, run_id: str, following: Coroutine[Any, Any, RunResult[Any]]
    ) -> RunResult[Any]:
        detection = self.queue.detect_failing_tasks(run_id)
        try:
            return await self._connection.supervise(following, self.queue.name, detection)
        except Exception as error:
            vars(error)["run_id"] = run_id
            raise

    async def _follow_run(
        self, run_id: str, execution: Awaitable[Execution], listener: Emit | None
    ) -> RunResult[Any]:
        execution_id, state = await execution
        client, workflow_id = (
            await self._connection.get_client(),
            self.queue.get_workflow_id(run_id),
        )
        if state.status != "running":
            state = replace(state, events=())
        elif listener is None:
            state = await self.queue.wait_for_end(run_id, execution_id)
        else:
            follower = EventFollower(client, workflow_id, self._connection.redis)
            state = await follower.follow_run(execution_id, state.invocation, listener)
        if state.is_cancelled:
            raise RunCancelled(f"The run {run_id!r} was cancelled. Start a new run instead.")
        if state.status == "cancelled":
            raise ConflictError(f"The run {run_id!r} was interrupted. Resume it to go on.")
        if isinstance(state.outcome, Exception):
            if (
                undo := state.checkpoint.load_run().log.results.get("undo-end")
            ) and undo.value is not None:
                attach_report(state.outcome, decode_report(run_id, undo.value))
            raise state.outcome
        result = self.restore_result(state)
        if state.status == "paused":
            self.index.remember_pause(workflow_id, state.checkpoint.state.session)
        if listener:
            if not state.events:
                await listener(RunStarted(run_id, result.messages, resumed=True))
            await listener(RunFinished(result))
        return result

    async def _submit_request(self, request: RunRequest) -> Execution:
        """Start, resume or join the run. Returns the execution to follow, and its first state."""
        run_id, invocation, initial = request.run_id, request.invocation, request.initial_state
        if initial:
            session = initial.checkpoint.state.session
            if initial.checkpoint.started.chat_turn and session is not None:
                await self.index.add_turn(session, self.queue.get_workflow_id(run_id))
            if started_id := await self.queue.start_workflow(initial):
                return started_id, initial
        last_invocation = None
        while True:
            execution_id, state = await self.queue.fetch_execution(run_id)
            if state.invocation.id == invocation.id:  # The server's acknowledgement was lost.
                return execution_id, state
            if request.decisions and state.invocation != (last_invocation or state.invocation):
                raise ConflictError(f"Another caller has just resumed the run {run_id!r}.")
            last_invocation, stored = state.invocation, state.get_checkpoint().load_run()
            await request.check_task(state)
            if state.status == "running" and request.decisions:
                if not state.is_woken:
                    raise ConflictError(
                        f"The run {run_id!r} is running, so no call is pending; they may have been "
                        "decided already."
                    )
                check_decisions(request.decisions, stored.log.waiting)
                await self.queue.wait_for_end(run_id, execution_id)  # Its calls stay pending.
                continue
            if state.status == "completed" and await is_undone(self.queue, state):
                raise RunCancelled(f"The run {run_id!r} was undone. Start a new run instead.")
            check_resumable(self.program, stored, request.decisions, request.options)
            # A completed pipeline runs again if its definition has changed.
            is_changed = self._definition not in {None, state.definition}
            if state.status == "running" or (state.status == "completed" and not is_changed):
                return execution_id, state
            # Of the options that a journal cannot store, Temporal lacks only this one.
            stored.log.option_names = () if state.invocation.identity is None else ("context",)
            check_unstored_options(stored, request.options)
            # Only a worker can list a toolbox, or give a workflow its context.
            if self.program.kind == "agent" and not any(
                getattr(self.program.target, "toolboxes", ())
            ):
                await check_recorded_calls(self.program, stored, request.decisions, request.options)
            changes: dict[str, Any] = {
                "invocation": invocation,
                "decisions": request.decisions,
                "definition": self._definition or state.definition,
                "inbox": tuple(map(stamp_entry, request.resume_input)),
                "status": "running",
                "is_woken": False,
            }
            if state.status == "completed":
                state = WorkflowState(state.checkpoint, **changes)
                if started_id := await self.queue.start_workflow(state, can_reuse_id=True):
                    return started_id, state
                continue
            execution_id, state = await self.queue.update_state(run_id, execution_id, changes)
            if state.invocation.id == invocation.id:
                return execution_id, state


def _parse_decisions(options: Mapping[str, Any]) -> dict[str, Decision]:
    return {
        call_id: replace(decision, value=_convert_result(call_id, decision.value))
        for call_id, decision in parse_decisions(options).items()
    }


def _convert_result(call_id: str, value: Any) -> Any:
    """A supplied result, which may be any object, as a value that a payload can hold."""
    if value is None or isinstance(value, str):
        return value
    result = create_return_result(ToolCall(call_id, "external", {}), value)
    if result.is_error:
        return ToolError(result.text)
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(part, Text) for part in result.parts) and not any(
        isinstance(item, Text) for item in items
    ):
        with suppress(ValueError):  # A pandas table is CSV.
            return json.loads(result.text)
    return result.parts
