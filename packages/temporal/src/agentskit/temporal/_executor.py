"""The executor inside a workflow: operations are activities, and child runs are child workflows."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError

from agentskit.core import (
    AgentsKitError,
    Event,
    InboxEntry,
    Message,
    OperationAborted,
    OperationStarted,
    OutcomeUnknown,
    Record,
    RunFailed,
    RunFinished,
    RunInfo,
    RunResult,
    RunStarted,
    RunStatus,
    StepStarted,
    ToolCall,
)
from agentskit.runtime.durable import (
    Budget,
    Decision,
    Operation,
    OperationScope,
    Program,
    RunLog,
    StepExecutor,
    ignore_event,
)
from agentskit.runtime.remote import ContextHandle

from ._attempts import find_activity_worker
from ._children import ChildWorkflow, Replies, create_command_id, discard_outcome
from ._names import INPUT_SIGNAL, OPERATION_ACTIVITY_PREFIX, SHARED_USAGE_SIGNAL
from ._observers import ObserverRelay
from ._pacing import Pacer
from ._payloads import decode_payload
from ._programs import get_worker_context, hash_definition
from ._remote_run import CheckpointRun
from ._rollover import HistoryRollover, StepGate
from ._signals import select_signals
from ._state import ActivityContext, Checkpoint, ParentLink, VariantName, WorkflowState

_RETRY_SAFE_POLICY = RetryPolicy(maximum_attempts=10, maximum_interval=timedelta(seconds=10))
_SINGLE_ATTEMPT_POLICY = RetryPolicy(maximum_attempts=1)
# Heartbeats detect a dead worker, and the program's own limits end a slow operation.
_ACTIVITY_TIMEOUT = timedelta(days=365)

_step_key = ContextVar("step_key", default="")
_attempt_id = ContextVar[str | None]("attempt_id", default=None)


class WorkflowExecutor(StepExecutor):
    """Executes a run from a `WorkflowState`. The workflow's history makes its records durable.

    Args:
        inbox: Input from outside, which the workflow extends before it calls `read_inbox`.
        report_event: Gets each of the run's events.
        can_roll_over: A long history interrupts the program with `HistoryRollover`.
    """

    is_durable = True
    is_local = False

    def __init__(
        self,
        state: WorkflowState,
        inbox: list[InboxEntry],
        report_event: Callable[[Event], None],
        can_roll_over: bool = True,
    ) -> None:
        checkpoint, parent, worker = state.checkpoint, state.parent, get_worker_context()
        self._path = self._base_path = parent.path if parent else ()
        *ancestors, program = programs = worker.programs.resolve(state.definition, self._path)
        self._ancestor_budgets: list[Budget] = []
        budget = None
        for ancestor, totals in zip(ancestors, parent.budgets if parent else (), strict=True):
            budget = Budget(ancestor.limits, budget, totals[2])
            budget.usage, budget.cost = totals[:2]
            self._ancestor_budgets.append(budget)
        observers = [*{id(each): each for p in programs for each in p.observers}.values()]
        run = checkpoint.state
        info = RunInfo(run.run_id, run.session, program.name, program.model)
        super().__init__(
            program,
            RunLog(checkpoint.started, checkpoint.records),
            replace(info, parent=parent.info, call_id=parent.call_id) if parent else info,
            Budget(program.limits, budget, run.duration),
            ancestors=tuple(ancestors),
            decisions=state.decisions,
            observers=[ObserverRelay(observers)] if observers else (),
            listener=self._handle_event,
        )
        self.metadata = run.metadata
        self.child_workflows: dict[str, ChildWorkflow] = {}
        self._state, self._inbox, self._report_event = state, inbox, report_event
        self._child_checkpoints = dict(checkpoint.children)
        self._definition_digest = hash_definition(state.definition)
        self._programs, self._connection = worker.programs, worker.connection
        self._context = deepcopy(identity := state.invocation.identity)
        if identity is not None and self._connection.context_for:
            self._context = ContextHandle()
        self._input_keys = {entry.key for entry in self.log.inbox}
        self._pacer, self._gate = Pacer(), StepGate(self.interrupt, can_roll_over)
        self._steps_with_effects: set[str] = set()
        self._model_step = 0
        self._is_claimed = False

    async def run_operation[T](
        self, operation: Operation[..., T], /, *args: Any, retry_safe: bool = True
    ) -> T:
        """See `StepExecutor`."""
        with self._gate:
            has_started, deltas, outcome = await self._run_activity(operation, args, retry_safe)
        if not retry_safe and (key := _step_key.get()) not in self._steps_with_effects:
            if has_started:
                self._steps_with_effects.add(key)
            elif key in self.log.intents:
                self.record(key, OperationAborted())
        for delta in deltas:
            await self.emit(delta)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    async def run_step[R: Record](
        self, key: str, function: Callable[..., Awaitable[R]], /, *args: Any, **options: Any
    ) -> R:
        """See `StepExecutor`."""
        run_step = partial(super().run_step, key, function, *args, **options)
        if key in self.log.results:
            return await run_step()
        outer_key = _step_key.get()
        _step_key.set(key)
        try:
            return await self._gate.run_step(run_step)
        finally:
            _step_key.set(outer_key)

    async def run_child(self, key: str, *args: Any, **options: Any) -> RunResult[Any]:
        """See `StepExecutor`."""
        run_child = partial(super().run_child, key, *args, **options)
        is_recorded = f"child/{key}" in self.log.results
        return await (run_child() if is_recorded else self._gate.run_step(run_child))

    def select_variant(self, name: str) -> None:
        """See `StepExecutor`."""
        super().select_variant(name)
        self._path = (*self._base_path, VariantName(name))

    def create_attempt(self) -> dict[str, Any]:
        """See `StepExecutor`. The id of the attempt's activity starts with the attempt's."""
        info = workflow.info()
        return {"id": workflow.uuid4().hex, "execution": [info.workflow_id, info.run_id]}

    async def run_attempt[T](
        self, attempt_id: str, function: Callable[..., Awaitable[T]], /, *args: Any
    ) -> T:
        """See `StepExecutor`."""
        with _attempt_id.set(attempt_id):
            return await function(*args)

    async def locate_attempt(self, attempt: Mapping[str, Any]) -> Mapping[str, Any]:
        """See `StepExecutor`."""
        host = await self.run_operation(find_activity_worker, *attempt["execution"], attempt["id"])
        return {"id": attempt["id"], "host": host}

    async def commit(self) -> None:
        """See `StepExecutor`. A replay of the history restores every record."""

    def get_scope(self) -> OperationScope[Any]:
        """See `StepExecutor`."""
        remote = CheckpointRun(
            self.run_operation, self._programs, self._path, self._child_checkpoints
        )
        options = {"context": self._context}
        return OperationScope(
            self.program.target, (), self.info, options, ignore_event, remote=remote
        )

    def get_context(self) -> Any:
        """See `StepExecutor`. Only an activity can call `context_for`."""
        return self._context

    def get_time(self) -> float:
        """See `StepExecutor`."""
        return workflow.time()

    def read_inbox(self) -> None:
        """Move new input into the log, if the run is executing."""
        while self._is_claimed and self._inbox:
            entry = self._inbox.pop(0)
            # A signal is sent again if its acknowledgement was lost, or if a child is continued.
            if entry.key not in self._input_keys:
                self._input_keys.add(entry.key)
                self.receive_input(entry)
                for child in self.child_workflows.values():
                    for signal in select_signals([entry], child.run_id):
                        child.send_signal(INPUT_SIGNAL, (signal, True))

    def charge_ancestor(self, depth: int, replies: Replies) -> None:
        """Count what another descendant of the ancestor at `depth` has spent of their limits."""
        for model, usage in replies:
            self._ancestor_budgets[depth].charge_reply(model, usage)
        for child in self.child_workflows.values():
            child.send_signal(SHARED_USAGE_SIGNAL, (depth, replies))

    def create_checkpoint(self, status: RunStatus = "running") -> Checkpoint:
        """The run as it stands."""
        budget, checkpoint = self.budget, self._state.checkpoint
        state = replace(
            checkpoint.state,
            status=status,
            duration=budget.seconds,
            wake_at=self.wake_at if status == "paused" else None,
            usage=budget.usage,
            cost=budget.cost,
        )
        return Checkpoint(
            state, checkpoint.started, tuple(self.log.records), dict(self._child_checkpoints)
        )

    def create_next_state(self, status: RunStatus) -> WorkflowState:
        """The state for the execution that follows this one."""
        parent, checkpoint = self._state.parent, self.create_checkpoint(status)
        # An agent's run may be forked, and a chat may have yet to store its turn.
        is_read_later = not parent and (
            self.program.kind == "agent" or checkpoint.started.chat_turn
        )
        has_effects = bool(self.effect_keys) or self._state.has_effects
        if status == "completed" and not (
            self.program.can_reopen or is_read_later or has_effects or self._has_undoable_step()
        ):
            checkpoint = replace(checkpoint, records=(), children={})  # The result says the rest.
        return replace(
            self._state,
            checkpoint=checkpoint,
            parent=parent and replace(parent, budgets=_list_totals(self._ancestor_budgets)),
            has_effects=has_effects,
            decisions=self._decisions if status == "running" else {},
        )

    def _has_undoable_step(self) -> bool:
        """A retry-safe step may have an `undo` too."""
        return any(key.startswith("attempt/") for key in self.log.results) or any(
            child is None or child.records for child in self._child_checkpoints.values()
        )

    async def _run_activity(
        self, operation: Operation[..., Any], args: tuple[Any, ...], retry_safe: bool
    ) -> Any:
        attempt_id = None if retry_safe else _attempt_id.get()
        path, info, scope = self._path, self.info, operation.bound_scope
        if scope and isinstance(scope.remote, CheckpointRun):
            path, info = scope.remote.path, scope.run
        context = ActivityContext(
            self._definition_digest,
            path,
            info,
            self._state.invocation,
            self._model_step,
            attempt_id,
        )
        activity_id, call = None, next((arg for arg in args if isinstance(arg, ToolCall)), None)
        if isinstance(intent := self.log.intents.get(_step_key.get()), OperationStarted):
            call = intent.call
            activity_id = create_command_id(intent.key, [*call.arguments.values()])
        handle = workflow.start_activity(
            OPERATION_ACTIVITY_PREFIX + operation.name,
            # The context comes last, so that successive requests share their first blobs.
            await self._pacer.encode_payload((args, context)),
            result_type=RawValue,
            start_to_close_timeout=_ACTIVITY_TIMEOUT,
            heartbeat_timeout=timedelta(seconds=self._connection.heartbeat_seconds),
            retry_policy=_RETRY_SAFE_POLICY if retry_safe else _SINGLE_ATTEMPT_POLICY,
            activity_id=f"{attempt_id or ''}{activity_id or ''}" or None,
            summary=call.name if call else None,
        )
        try:
            # Unshielded, the SDK would turn a cancellation into an `ActivityError`.
            return decode_payload(await asyncio.shield(handle))
        except asyncio.CancelledError:
            handle.cancel()
            handle.add_done_callback(discard_outcome)
            raise
        except ActivityError as error:
            message = f"No worker reported a result for {operation.name!r}: {error.cause}"
            raise (AgentsKitError if retry_safe else OutcomeUnknown)(message) from None

    async def _handle_event(self, event: Event) -> None:
        if isinstance(event, StepStarted):
            self._model_step = event.step
            # With the messages in each, the events would grow with the square of the steps.
            event = StepStarted(event.step, replace(event.request, messages=()))
        self._report_event(event)

    async def _guard_task(self, task: tuple[Message, ...]) -> tuple[Message, ...]:
        return task if self._state.is_guarded else await super()._guard_task(task)

    def _store(self, record: Record, defer: bool) -> None:
        pass

    async def _claim(self, started: RunStarted) -> None:
        if not self._state.is_rollover:
            self.record(f"claim/{len(self.log.records)}", started)
        self._is_claimed = True
        self.read_inbox()

    async def _close(self, record: RunFinished | RunFailed, status: RunStatus) -> bool:
        self._is_claimed = False
        if not (isinstance(record, RunFailed) and isinstance(record.error, HistoryRollover)):
            self.record("end", record)
        return True

    async def _execute_child(
        self,
        child: Program,
        started: RunStarted,
        intent: OperationStarted,
        decisions: Mapping[str, Decision],
    ) -> RunResult[Any]:
        key, call, run_id = intent.key, intent.call, started.run_id
        reference = self._programs.get_reference(self.program, child, call.name)
        if key not in self.log.intents:
            self.record(key, intent)
        new_state = replace(
            self._state.checkpoint.state, run_id=run_id, parent_id=self.info.run_id, duration=0.0
        )
        checkpoint = self._child_checkpoints.get(run_id, Checkpoint(new_state, started))
        if checkpoint is None:
            raise _create_terminated_error(run_id)
        budget = Budget(child.limits, self.budget, 0.0)
        for index, reply in enumerate(checkpoint.load_run().log.replies):
            is_charged = index < len(self.log.child_replies.get(key, ()))
            (budget.add_reply if is_charged else budget.charge_reply)(*reply)
        totals = _list_totals([*self._ancestor_budgets, self.budget])
        parent = ParentLink(self.info, call.id, (*self._path, reference), totals)
        state = WorkflowState(
            checkpoint,
            self._state.invocation,
            self._state.definition,
            parent,
            decisions=decisions,
            inbox=select_signals(self.log.inbox, run_id),
        )
        handle = ChildWorkflow(state, self._pacer, partial(self._charge_child, budget))
        self.child_workflows[handle.id] = handle
        try:
            await handle.wait_for_end(self._create_child_listener(call.id) or ignore_event)
        finally:
            del self.child_workflows[handle.id]
            end = handle.end_state
            self._child_checkpoints[run_id] = end.checkpoint if end else None
            is_completed = end is not None and end.status == "completed"
            if end is None or end.has_effects:
                self.effect_keys.add(key)
            self._record_child_end(key, end.outcome if end and is_completed else None, budget)
        if end is None or end.status == "cancelled":
            raise _create_terminated_error(run_id)
        if isinstance(end.outcome, Exception):
            raise end.outcome
        self._child_wake_times[key] = end.checkpoint.state.wake_at
        result: RunResult[Any] = end.outcome
        return child.restore_output(result) if is_completed else result

    def _charge_child(self, budget: Budget, child_id: str, replies: Replies) -> None:
        for model, usage in replies:
            budget.charge_reply(model, usage)
        programs = (*self.ancestors, self.program)
        if replies and any(each.limits.tokens or each.limits.cost for each in programs):
            for sibling in self.child_workflows.values():
                if sibling.id != child_id:
                    sibling.send_signal(SHARED_USAGE_SIGNAL, (len(self.ancestors), replies))


def _list_totals(budgets: list[Budget]) -> tuple[Any, ...]:
    return tuple([(budget.usage, budget.cost, budget.seconds) for budget in budgets])


def _create_terminated_error(run_id: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"The workflow of the run {run_id!r} was ended from outside, so its outcome is unknown."
    )
