"""One trial of a crash test: the journal that crashes, the processes, and the operator."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any, cast

from agentskit.core import (
    ApprovalDecided,
    ApprovalRequested,
    ChildFinished,
    ConfigError,
    ContextOverflowError,
    Done,
    Event,
    Log,
    OperationAborted,
    OperationFinished,
    OperationStarted,
    OutcomeUnknown,
    PendingCall,
    ProviderError,
    Request,
    RunFinished,
    RunInfo,
    RunResult,
    RunStarted,
    RunState,
    StepStarted,
    Task,
    ToolCall,
    ToolError,
    ToolFinished,
    ToolResult,
    ToolStarted,
)

from ._agents import attach_stores, for_resume
from ._crash_undo import UndoAudit
from ._scratch import InterceptingJournal, ScratchMemory

type RunOperation = Callable[..., Awaitable[Any]]


async def answer_of(hook: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function, plain or async."""
    value = hook(*arguments)
    return await value if isawaitable(value) else value


@dataclass
class Scenario:
    """What all trials share. `replies` are the model's, so that each is paid for once."""

    start_agent: Callable[[], Any]
    task: Task
    options: Mapping[str, Any]
    approve: bool | Callable[[PendingCall], Any] | None
    results: Mapping[str, Any]
    replies: dict[object, Done | ProviderError] = field(default_factory=dict)


class ProcessKilled(Exception):
    """Ends a trial's process. A `StorageError` would be taken for an outage, and retried."""


class MortalJournal(InterceptingJournal):
    """Dies at a boundary: there is one just before each write, and one just after.

    While it is `dead` it takes nothing, so the runtime starts no further tool. Those that are
    running finish and their results are lost, which is the worst that a crash can do.
    """

    def __init__(self, trial: Trial, boundary: int | None) -> None:
        super().__init__(trial, [trial])
        self.dead = False
        self.moment: str | None = None
        self._left = boundary

    async def append(self, state: RunState, records: Sequence[Event], /, *, expected: int) -> int:
        """Write, unless this is the boundary or it has been reached."""
        if self.dead:
            self._pass("before", records, state)
        if records:  # When a lease is renewed depends on the clock.
            self._pass("before", records, state)
        version = await super().append(state, records, expected=expected)
        if records:
            self._pass("after", records, state)
        return version

    def set_boundary(self, boundary: int | None) -> None:
        """Die after this many further boundaries."""
        self._left = boundary

    def get_path(self, run_id: str) -> str:
        """The prefix of the run's pending calls in the top-level run."""
        return f"{run_id}/".partition("/")[2]

    def abort_intent(self, pending_id: str) -> None:
        """Forget that a call was about to start, so that the next resume carries it out."""

        for owner_id, log in self.logs.items():
            for record in log:
                if (
                    isinstance(record, ToolStarted | OperationStarted)
                    and self.get_path(owner_id) + record.call.id == pending_id
                ):
                    aborted = OperationAborted(key=record.key, time=record.time)
                    self.logs[owner_id] = Log([*log, aborted], log.version)

    def _pass(self, side: str, records: Sequence[Event], state: RunState) -> None:
        if self._left == 0 and not self.dead:
            self.dead, self.moment = True, f"{side} recording {_describe(records[-1])}"
            self.moment += " in a delegate" if state.parent_id else ""
        if self._left is not None:
            self._left -= 1
        if self.dead:
            raise ProcessKilled("The crash test has ended this process.")


class _TimedOut(ToolError):
    pass


class Trial:
    """One run from its start to its end, through at most one crash.

    It is the interceptor of its journal: its async methods are named for operations.

    Attributes:
        attempts: How often each call's function ran to its end, by `PendingCall.id`.
        names: The tool of each of those calls.
        unknown: The tools whose calls an operator had to settle.
        timed_out: Those settled calls that had timed out, which is told in the operator's words.
        reconciled: The calls for which a `reconcile` function returned a result.
        has_undo: A call or step with an `undo` function has run.
    """

    def __init__(
        self, scenario: Scenario, boundary: int | None, audit: UndoAudit | None = None
    ) -> None:
        self.journal, self.memory = MortalJournal(self, boundary), ScratchMemory()
        self.run_id = f"crash-test-{os.urandom(8).hex()}"  # gives it idempotency keys of its own
        self.attempts: Counter[str] = Counter()
        self.names: dict[str, str] = {}
        self.unknown: set[str] = set()
        self.timed_out: set[str] = set()
        self.reconciled: set[str] = set()
        self.has_undo = False
        self._scenario, self._audit = scenario, audit
        self._returned: dict[str, Any] = {}
        self._step_numbers: dict[str, int] = {}

    async def play(self) -> RunResult[Any]:
        """See the run through, in a second process if the first one dies."""
        try:
            result = await self._process()
        except Exception:
            if not self.journal.dead:
                raise
        if self.journal.dead:
            self.journal.dead = False
            result = await self._process()
        return result

    async def undo_run(self, boundary: int | None) -> Any:
        """Undo the finished run, through a crash at `boundary`, and return the last report."""
        self.journal.set_boundary(boundary)
        with suppress(ProcessKilled):
            report = await self._undo_in_process()
        if self.journal.dead:
            self.journal.dead = False
            report = await self._undo_in_process()
        self.unknown |= {f"undo of {entry.name}" for entry in report.unknown}
        # An operator finds out which of the interrupted reversals were not applied.
        retry = [entry.id for entry in report.unknown if f"undo/{entry.id}" not in self.attempts]
        return await self._undo_in_process(retry) if retry and boundary is not None else report

    def on_event(self, event: Event, run: RunInfo, /) -> None:
        """Note which reply each run is about to ask for."""
        if isinstance(event, StepStarted):
            self._step_numbers[run.run_id] = event.step

    async def generate_reply(
        self, scope: Any, run_operation: RunOperation, request: Request
    ) -> Done:
        """The model's reply at this step, which the first trial to get here pays for."""
        run_id = scope.run.run_id
        key = self.journal.get_path(run_id), self._step_numbers[run_id]
        return await self._get_reply(key, run_operation, request)

    async def generate_summary(self, _: Any, run_operation: RunOperation, request: Request) -> Done:
        """The same, for the summariser."""
        return await self._get_reply(request.messages[0].text, run_operation, request)

    async def call_tool(
        self, scope: Any, run_operation: RunOperation, call: ToolCall, local: Any
    ) -> Any:
        """Run a tool, and note what an operator could find out about it."""
        result: ToolResult = await self._run_effect(
            scope, call.id, call.name, self._audit_call(local.tool, run_operation(call, local))
        )
        self._note_attempt(
            scope, call.id, call.name, ToolError(result.text) if result.is_error else result.parts
        )
        return result

    async def call_step(
        self, scope: Any, run_operation: RunOperation, key: str, step: Any, arguments: Any
    ) -> Any:
        """The same, for a workflow's step."""
        record: OperationFinished = await self._run_effect(
            scope, key, step.name, self._audit_call(step, run_operation(key, step, arguments))
        )
        self._note_attempt(
            scope,
            key,
            step.name,
            scope.cache[f"exception/{key}"] if record.is_error else record.value,
        )
        return record

    async def reconcile_call(
        self, scope: Any, run_operation: RunOperation, call: Any, *args: Any
    ) -> Any:
        """Reconcile a tool call, or a step by its key, and note if that gave a result."""
        verdict = await run_operation(call, *args)
        if not isinstance(verdict, bool):
            self.reconciled.add(self.journal.get_path(scope.run.run_id) + getattr(call, "id", call))
        return verdict

    reconcile_step = reconcile_call

    async def undo_call(
        self, scope: Any, run_operation: RunOperation, call: ToolCall, *args: Any
    ) -> Any:
        """Reverse a tool call, and count that."""
        return await self._run_reversal(scope, call.id, call.name, run_operation(call, *args))

    async def undo_step(
        self, scope: Any, run_operation: RunOperation, key: str, step: Any, *args: Any
    ) -> Any:
        """The same, for a workflow's step."""
        return await self._run_reversal(scope, key, step.name, run_operation(key, step, *args))

    def _audit_call(self, target: Any, effect: Awaitable[Any]) -> Awaitable[Any]:
        self.has_undo |= target.undo is not None
        is_container = hasattr(target.function, "inner_tools")
        if self._audit and not (target.undo or is_container):
            return self._audit.observe_call(effect)
        return effect

    async def _run_reversal(
        self, scope: Any, call_id: str, name: str, reversal: Awaitable[Any]
    ) -> Any:
        record = await (self._audit.observe_reversal(name, reversal) if self._audit else reversal)
        key = f"undo/{self.journal.get_path(scope.run.run_id)}{call_id}"
        self.attempts[key] += 1
        self.names[key] = f"the undo of {name}"
        return record

    async def _undo_in_process(self, retry: Sequence[str] = ()) -> Any:
        async with self._open_agent() as agent:
            context = self._scenario.options.get("context")
            return await agent.undo_run(self.run_id, context=context, takeover=True, retry=retry)

    @asynccontextmanager
    async def _open_agent(self) -> AsyncIterator[Any]:
        agent = attach_stores(
            await answer_of(self._scenario.start_agent), self.journal, self.memory
        )
        async with aclosing(agent) if hasattr(agent, "aclose") else nullcontext():
            yield agent

    async def _process(self) -> RunResult[Any]:
        scenario, run_id = self._scenario, self.run_id
        again = for_resume(scenario.options)
        async with self._open_agent() as agent:
            if run_id in self.journal.logs:
                result = await agent.resume(run_id, takeover=True, **again)
            else:
                result = await agent.run(scenario.task, run_id=run_id, **scenario.options)
            while result.pending:
                result = await agent.resume(run_id, **await self._decide(result.pending), **again)
        return cast("RunResult[Any]", result)

    async def _decide(self, pending: Sequence[PendingCall]) -> dict[str, Any]:
        """Answer as an operator would who can find out what really happened."""
        scenario = self._scenario
        approve, deny, results = [], {}, {}
        for call in pending:
            if call.reason == "outcome unknown":
                self.unknown.add(call.name)
                if call.id in self._returned:
                    results[call.id] = self._returned[call.id]
                    if isinstance(results[call.id], _TimedOut):
                        self.timed_out.add(call.id)
                else:
                    self.journal.abort_intent(call.id)
            elif call.reason == "external":
                if call.name not in scenario.results:
                    raise ConfigError(
                        f"The run waits for a result. Pass results={{{call.name!r}: ...}}."
                    )
                results[call.id] = scenario.results[call.name]
            elif (answer := scenario.approve) is None:
                raise ConfigError(
                    f"The tool {call.name!r} needs approval, and would really run, many times. "
                    "Pass approve=True, approve=False, or a function that decides."
                )
            elif (verdict := await answer_of(answer, call) if callable(answer) else answer) is True:
                approve.append(call.id)
            else:
                deny[call.id] = verdict if isinstance(verdict, str) else ""
        return {"approve": approve, "deny": deny, "results": results}

    async def _get_reply(self, key: object, run_operation: RunOperation, request: Request) -> Done:
        replies = self._scenario.replies
        if key not in replies:
            try:
                replies[key] = await run_operation(request)
            except ContextOverflowError:
                raise  # The runtime asks again, with less.
            except ProviderError as error:
                replies[key] = error
        if isinstance(reply := replies[key], Exception):
            raise reply
        return reply

    async def _run_effect(self, scope: Any, call_id: str, name: str, effect: Awaitable[Any]) -> Any:
        try:
            return await effect
        except OutcomeUnknown, asyncio.CancelledError:
            self._note_attempt(scope, call_id, name, _TimedOut("The tool timed out."))
            raise

    def _note_attempt(self, scope: Any, call_id: str, name: str, outcome: Any) -> None:
        key = self.journal.get_path(scope.run.run_id) + call_id
        self.attempts[key] += 1
        self.names[key], self._returned[key] = name, outcome


def _describe(record: Event) -> str:
    match record:
        case OperationStarted(call):
            return f"the start of {call.name}"
        case OperationFinished():
            return f"the result of {record.key}"
        case ChildFinished():
            return "the end of a delegate"
        case ToolStarted(call):
            return f"the intent to call {call.name}"
        case ToolFinished(result):
            return f"the result of {result.name}"
        case ApprovalRequested(call):
            return f"the request to approve {call.name}"
        case ApprovalDecided():
            return "a decision on a call"
        case RunStarted():
            return "the resumption" if record.resumed else "the start"
        case RunFinished(result):
            return "the pause" if result.pending else "the end"
        case Done():
            return "a reply"
    return "the start of a step" if isinstance(record, StepStarted) else type(record).__name__
