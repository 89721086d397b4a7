"""The workflows of a run: one type while it executes, and others while it waits.

A waiting execution has no history that depends on the program, so the program's code may change
while an approval waits. It also lets Temporal list runs by status.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from agentskit.core import AgentsKitError, Event, InboxEntry, RunFinished, RunStarted, RunStatus
from agentskit.core.steps import logger
from agentskit.runtime.durable import prevents_end

from . import _names as names
from ._children import ParentReporter
from ._executor import WorkflowExecutor
from ._payloads import UserException, decode_payload, encode_payload
from ._rollover import HistoryRollover
from ._state import WorkflowState

STOPPED_RUN_LIFETIME = timedelta(days=7)


class _RunWorkflow:
    def __init__(self, payload: RawValue) -> None:
        self._state: WorkflowState = decode_payload(payload)
        self._inbox = list(self._state.inbox)

    @workflow.signal(name=names.MESSAGE_SIGNAL)
    def receive_message(self, payload: RawValue) -> None:
        """Add a steering message to the inbox. It wakes no waiting run."""
        self._add_input(decode_payload(payload))

    def _add_input(self, entry: InboxEntry) -> None:
        self._inbox.append(entry)

    def _end_execution(self, state: WorkflowState) -> RawValue:
        """Return `state` if the run has ended for good, or else continue as new from it."""
        state = replace(state, inbox=tuple(self._inbox))
        if state.is_cancelled:
            state = replace(state, status="cancelled", outcome=None)
        elif state.status == "paused" and prevents_end(state.inbox, "paused"):
            state = replace(state, status="running", outcome=None)
        is_final = state.status == "completed" or state.is_cancelled
        if not is_final and (state.status == "running" or not state.parent):
            workflow_type: Any = state.workflow_type
            memo = state.create_memo()
            workflow.continue_as_new(encode_payload(state), workflow=workflow_type, memo=memo)
        return encode_payload(state)


# These errors come from a value that JSON cannot hold. By default Temporal would retry for ever.
@workflow.defn(name=names.RUNNING_WORKFLOW, failure_exception_types=[TypeError, ValueError])
class RunningWorkflow(_RunWorkflow):
    """Executes a run until it ends, pauses, or has a long history."""

    @workflow.init
    def __init__(self, payload: RawValue) -> None:
        super().__init__(payload)
        self._events: list[Event] = []
        self._early_usage: list[RawValue] = []
        self._executor: WorkflowExecutor | None = None
        self._reporter: ParentReporter | None = None
        self._task: asyncio.Task[Any] | None = None
        self._is_stopped = False

    @workflow.run
    async def run(self, payload: RawValue) -> RawValue:
        """Execute the run's program."""
        status, outcome = await self._execute_program()
        if self._reporter:
            await self._reporter.flush()
        if self._is_stopped and status == "running":
            status = "cancelled"
        state = self._executor.create_next_state(status) if self._executor else self._state
        events, is_rollover = tuple(self._events), status == "running"
        return self._end_execution(
            replace(state, status=status, events=events, outcome=outcome, is_rollover=is_rollover)
        )

    @workflow.signal(name=names.STOP_SIGNAL)
    def stop_run(self, invocation_id: RawValue) -> None:
        """Interrupt the run and leave it resumable, unless another invocation has resumed it."""
        is_current = decode_payload(invocation_id) in {None, self._state.invocation.id}
        if is_current and not self._is_stopped:
            self._is_stopped = True
            if self._task:
                self._task.cancel()

    @workflow.signal(name=names.INPUT_SIGNAL)
    def receive_input(self, payload: RawValue) -> None:
        """Add an `InboxEntry` to the inbox."""
        self._add_input(decode_payload(payload)[0])

    def _add_input(self, entry: InboxEntry) -> None:
        super()._add_input(entry)
        if self._executor:
            self._executor.read_inbox()

    @workflow.signal(name=names.CHILD_REPORT_SIGNAL)
    def receive_child_report(self, report: RawValue) -> None:
        """Take a child's events and usage."""
        child_id, events, replies = decode_payload(report)
        if self._executor and (child := self._executor.child_workflows.get(child_id)):
            child.receive_report(events, replies)

    @workflow.signal(name=names.SHARED_USAGE_SIGNAL)
    def receive_shared_usage(self, usage: RawValue) -> None:
        """Take the usage of a run that shares an ancestor's limits with this one."""
        if self._executor:
            self._executor.charge_ancestor(*decode_payload(usage))
        else:  # An execution handles its first signals before `run` starts.
            self._early_usage.append(usage)

    @workflow.query(name=names.EVENTS_QUERY)
    def get_events(self, start_index: int) -> RawValue:
        """This execution's events, from `start_index` on."""
        return encode_payload(tuple(self._events[start_index:]))

    @workflow.query(name=names.CHECKPOINT_QUERY)
    def get_checkpoint(self) -> RawValue:
        """The run as it stands."""
        executor = self._executor
        return encode_payload(executor.create_checkpoint() if executor else self._state.checkpoint)

    async def _execute_program(self) -> tuple[RunStatus, Any]:
        if self._is_stopped:
            return "cancelled", None
        try:
            self._executor = WorkflowExecutor(self._state, self._inbox, self._report_event)
            for usage in self._early_usage:
                self.receive_shared_usage(usage)
            if self._state.parent and (parent := workflow.info().parent):
                self._reporter = ParentReporter(parent.workflow_id, self._executor.budget.replies)
            self._task = asyncio.create_task(self._executor.execute())
            result = await self._task
        except HistoryRollover:
            return "running", None
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task and task.cancelling():  # Temporal has cancelled the workflow, which is final.
                raise
            return "cancelled", None
        except Exception as error:
            if isinstance(error, AgentsKitError):
                return "failed", error
            if not workflow.unsafe.is_replaying():
                logger.exception("The run %r failed.", workflow.info().workflow_id)
            # A workflow's caller handles its exceptions by class, as it does those of a step.
            is_workflow = self._executor and self._executor.program.kind == "workflow"
            return "failed", UserException(error) if is_workflow else error
        return result.status, result

    def _report_event(self, event: Event) -> None:
        if self._reporter:
            if not (self._state.is_rollover and isinstance(event, RunStarted)):
                self._reporter.add_event(event)
        elif not isinstance(event, RunFinished):  # The client creates it from the outcome.
            self._events.append(event)


class _WaitingWorkflow(_RunWorkflow):
    """Holds a run until it is resumed or cancelled. Only the first update is accepted."""

    @workflow.init
    def __init__(self, payload: RawValue) -> None:
        super().__init__(payload)
        self._state = replace(self._state, events=(), outcome=None)
        self._is_updated = self._is_woken = False

    @workflow.update(name=names.RESUME_UPDATE)
    def update_state(self, changes: RawValue) -> None:
        """Continue with these fields, which the caller has checked. `inbox` extends or clears."""
        fields = decode_payload(changes)
        self._inbox = [] if fields["inbox"] is None else [*self._inbox, *fields["inbox"]]
        self._state, self._is_updated = replace(self._state, **fields), True

    @update_state.validator
    def _validate_update(self, changes: RawValue) -> None:
        if self._is_updated:
            raise ApplicationError("The run has just been resumed.", type="AlreadyResumed")
        replace(self._state, **decode_payload(changes))

    @workflow.signal(name=names.STOP_SIGNAL)
    def stop_run(self, invocation_id: RawValue) -> None:
        """Undo a resume that has not taken effect yet."""
        if self._is_updated and decode_payload(invocation_id) in {None, self._state.invocation.id}:
            self._state = replace(self._state, status="cancelled", decisions={})

    @workflow.signal(name=names.INPUT_SIGNAL)
    def receive_input(self, payload: RawValue) -> None:
        """Add an `InboxEntry` to the inbox."""
        entry, wakes = decode_payload(payload)
        self._inbox.append(entry)
        self._is_woken |= wakes


@workflow.defn(name=names.PAUSED_WORKFLOW)
class PausedWorkflow(_WaitingWorkflow):
    """Waits without limit for a resume, any input, or the run's `wake_at`."""

    @workflow.run
    async def run(self, payload: RawValue) -> RawValue:
        """Wait, and then continue the run."""
        wake_at = self._state.checkpoint.state.wake_at
        timeout = None if wake_at is None else max(wake_at - workflow.time(), 0.001)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._is_updated or self._is_woken, timeout=timeout
            )
        state = self._state
        woken = replace(state, status="running", is_woken=True)
        return self._end_execution(state if self._is_updated else woken)


@workflow.defn(name=names.STOPPED_WORKFLOW)
class StoppedWorkflow(_WaitingWorkflow):
    """Keeps a failed, limited or interrupted run for a while, in case it is resumed."""

    @workflow.run
    async def run(self, payload: RawValue) -> RawValue:
        """Wait for a resume or a cancellation, and fail if neither comes."""
        try:
            await workflow.wait_condition(
                lambda: self._is_updated or any(entry.kind == "cancel" for entry in self._inbox),
                timeout=STOPPED_RUN_LIFETIME,
            )
        except TimeoutError:
            message = f"The run was {self._state.status}, and no one resumed it."
            raise ApplicationError(message) from None
        return self._end_execution(self._state)
