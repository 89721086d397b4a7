"""Child workflows, and the signals between them and their parent."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ChildWorkflowError, TemporalError

from agentskit.core import Emit, Event, Usage

from ._names import CHILD_REPORT_SIGNAL, RUNNING_WORKFLOW, STOP_SIGNAL, get_root_id
from ._pacing import Pacer
from ._payloads import decode_payload, encode_payload
from ._state import WorkflowState

type Replies = Sequence[tuple[str, Usage]]


class ChildWorkflow:
    """One child run, from its start or resume until it completes, pauses or raises.

    Attributes:
        end_state: The state that it returned. A terminated workflow returns none.
    """

    def __init__(
        self, state: WorkflowState, pacer: Pacer, charge_replies: Callable[[str, Replies], None]
    ) -> None:
        self.run_id, task = state.checkpoint.state.run_id, state.checkpoint.started.messages
        suffix = create_command_id(self.run_id, [message.text for message in task])
        self.id = f"{get_root_id(workflow.info().workflow_id)}|{suffix}"
        self.end_state: WorkflowState | None = None
        self._pacer, self._charge_replies = pacer, charge_replies
        self._events = asyncio.Queue[Event | None]()
        self._signal_tasks: set[asyncio.Task[None]] = set()
        self._handle: Awaitable[Any] = asyncio.create_task(self._start_workflow(state))

    async def wait_for_end(self, listener: Emit) -> None:
        """Forward the child's events. A cancellation stops it, and is raised once it has ended."""
        end_task = asyncio.create_task(self._store_end_state())
        end_task.add_done_callback(lambda _: self._events.put_nowait(None))
        cancellation: asyncio.CancelledError | None = None
        while True:
            try:
                if (event := await self._events.get()) is None:
                    break
                if not cancellation:
                    await listener(event)
            except asyncio.CancelledError as error:
                cancellation = error
                self.send_signal(STOP_SIGNAL, None)
        end_task.result()
        if cancellation:
            raise cancellation

    def receive_report(self, events: Sequence[Event], replies: Replies) -> None:
        """Take what the child's `ParentReporter` has sent."""
        self._charge_replies(self.id, replies)
        for event in events:
            self._events.put_nowait(event)

    def send_signal(self, name: str, value: Any) -> None:
        """Signal the child, without waiting."""

        async def send() -> None:
            with suppress(TemporalError):  # The child has just ended.
                await (await self._handle).signal(name, await self._pacer.encode_payload(value))

        self._signal_tasks.add(task := asyncio.create_task(send()))
        task.add_done_callback(self._signal_tasks.discard)
        task.add_done_callback(discard_outcome)

    async def _start_workflow(self, state: WorkflowState) -> Any:
        payload = await self._pacer.encode_payload(state)
        return await workflow.start_child_workflow(
            RUNNING_WORKFLOW, payload, id=self.id, result_type=RawValue
        )

    async def _store_end_state(self) -> None:
        with suppress(ChildWorkflowError):
            self.end_state = decode_payload(await (await self._handle))


class ParentReporter:
    """Sends a child's events to its parent in order, with each addition to `replies`."""

    def __init__(self, parent_id: str, replies: Replies) -> None:
        self._parent = workflow.get_external_workflow_handle(parent_id)
        self._replies, self._sent_reply_count = replies, len(replies)
        self._unsent_events: list[Event] = []
        self._send_task: asyncio.Task[None] | None = None

    def add_event(self, event: Event) -> None:
        """Start to send `event`, in one signal with any that follow at once."""
        self._unsent_events.append(event)
        if self._send_task is None or self._send_task.done():
            self._send_task = asyncio.create_task(self._send_reports())

    async def flush(self) -> None:
        """Wait until the parent has every event and reply."""
        if self._send_task:
            await self._send_task
        await self._send_reports()

    async def _send_reports(self) -> None:
        while (replies := self._replies[self._sent_reply_count :]) or self._unsent_events:
            report = workflow.info().workflow_id, tuple(self._unsent_events), tuple(replies)
            self._unsent_events, self._sent_reply_count = [], len(self._replies)
            with suppress(TemporalError):  # The parent was terminated, which ends this child too.
                await self._parent.signal(CHILD_REPORT_SIGNAL, encode_payload(report))


def create_command_id(key: str, arguments: Sequence[Any]) -> str:
    """A unique id for the activity or child workflow of the step `key`.

    A replay compares ids, but not inputs. Without the key and the arguments in the id, changed code
    would be given the recorded result of another step.
    """
    text = json.dumps([workflow.uuid4().hex, key, arguments], sort_keys=True, default=dict)
    return sha256(text.encode()).hexdigest()[:32]


def discard_outcome(task: asyncio.Future[Any]) -> None:
    """A done callback that keeps asyncio from logging an exception that no one awaits."""
    if not task.cancelled():
        task.exception()
