"""Following a run from execution to execution, until it ends or waits."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from typing import Any

from temporalio.api.enums.v1 import EventType
from temporalio.client import (
    Client,
    WorkflowContinuedAsNewError,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import QueryRejectCondition, RawValue
from temporalio.exceptions import ApplicationError, TemporalError

from agentskit.core import ConfigError, ConflictError, Emit

from ._live import subscribe
from ._merging import EventMerger
from ._names import EVENTS_QUERY, RESUME_UPDATE
from ._payloads import decode_payload
from ._rpc import cancel_tasks, fetch_input, request_if_exists, retry_request
from ._state import Invocation, WorkflowState


async def wait_for_execution(
    client: Client, workflow_id: str, execution_id: str
) -> tuple[str, WorkflowState]:
    """Wait for an execution to end. Returns the execution that holds its last state, and that."""
    # Only `result_run_id` pins `result()` to one execution.
    handle = WorkflowHandle[Any, Any](
        client, workflow_id, result_run_id=execution_id, result_type=RawValue
    )
    try:
        payload = await retry_request(lambda: handle.result(follow_runs=False))
    except WorkflowContinuedAsNewError as error:
        execution_id = error.new_execution_run_id
        payload = await fetch_input(client, workflow_id, execution_id)
    except WorkflowFailureError as error:
        raise ConflictError(
            f"The workflow {workflow_id!r} has ended for good ({error.cause}). Start a new run."
        ) from None
    return execution_id, decode_payload(payload)


async def update_execution(
    client: Client, workflow_id: str, execution_id: str, changes: RawValue
) -> tuple[str, WorkflowState]:
    """The execution and state that follow a waiting one, by this update or by a competing one.

    The server may never answer the loser of a race, so the execution's end is what is awaited.
    """
    handle = client.get_workflow_handle(workflow_id, run_id=execution_id)
    update_task = asyncio.create_task(_send_update(handle, changes))
    end_task = asyncio.create_task(wait_for_execution(client, workflow_id, execution_id))
    try:
        await asyncio.wait([update_task, end_task], return_when=asyncio.FIRST_COMPLETED)
        if not end_task.done():
            update_task.result()
        return await end_task
    finally:
        await cancel_tasks(update_task, end_task)


async def _send_update(handle: WorkflowHandle[Any, Any], changes: RawValue) -> None:
    update_id = os.urandom(16).hex()  # The server applies a repeated update only once.
    while True:
        try:
            await request_if_exists(
                lambda: handle.execute_update(RESUME_UPDATE, changes, id=update_id)
            )
        except WorkflowUpdateRPCTimeoutOrCancelledError:
            if not ((task := asyncio.current_task()) and task.cancelling()):
                continue
        except WorkflowUpdateFailedError as error:
            cause = error.cause
            if not isinstance(cause, ApplicationError) or cause.type != "AlreadyResumed":
                raise ConfigError(f"The worker could not resume the run: {cause}") from None
        return


class EventFollower:
    """Follows a run with its events. A slow listener never holds up the run."""

    def __init__(self, client: Client, workflow_id: str, redis_url: str | None) -> None:
        self._client, self._workflow_id, self._redis_url = client, workflow_id, redis_url
        self._merger = EventMerger()
        self._queue = asyncio.Queue[Any]()
        self._event_count = 0

    async def follow_run(
        self, execution_id: str, invocation: Invocation, listener: Emit
    ) -> WorkflowState:
        """Give `listener` every event from the start of the execution."""
        follow_task = asyncio.create_task(self._follow_executions(execution_id))
        follow_task.add_done_callback(lambda _: self._queue.put_nowait(None))
        tasks: list[asyncio.Task[Any]] = [follow_task]
        if self._redis_url and invocation.is_live:
            subscription = subscribe(
                self._redis_url,
                invocation.id,
                lambda chunk: self._enqueue_events(self._merger.add_chunk(chunk)),
            )
            tasks.append(asyncio.create_task(subscription))
        try:
            while (event := await self._queue.get()) is not None:
                await listener(event)
            return follow_task.result()
        finally:
            await cancel_tasks(*tasks)

    async def _follow_executions(self, execution_id: str) -> WorkflowState:
        client, workflow_id = self._client, self._workflow_id
        while True:
            handle = client.get_workflow_handle(workflow_id, run_id=execution_id)
            changed, self._event_count = asyncio.Event(), 0
            watch = partial(_watch_history, handle, changed)
            watch_task = asyncio.create_task(retry_request(watch))
            query_task = asyncio.create_task(self._query_events(handle, changed))
            try:
                execution_id, state = await wait_for_execution(client, workflow_id, execution_id)
            finally:
                await cancel_tasks(watch_task, query_task)
            self._add_events(state.events[self._event_count :])
            if state.status != "running":
                return state

    async def _query_events(self, handle: WorkflowHandle[Any, Any], changed: asyncio.Event) -> None:
        # A query adds nothing to the history. What a failed one misses comes with the next.
        while await changed.wait():
            changed.clear()
            with suppress(TemporalError):
                payload = await handle.query(
                    EVENTS_QUERY,
                    self._event_count,
                    result_type=RawValue,
                    reject_condition=QueryRejectCondition.NOT_OPEN,
                )
                self._add_events(decode_payload(payload))

    def _add_events(self, events: tuple[Any, ...]) -> None:
        self._event_count += len(events)
        for event in events:
            self._enqueue_events(self._merger.add_event(event))

    def _enqueue_events(self, events: list[Any]) -> None:
        for event in events:
            self._queue.put_nowait(event)


async def _watch_history(handle: WorkflowHandle[Any, Any], changed: asyncio.Event) -> None:
    async for event in handle.fetch_history_events(wait_new_event=True):
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
            changed.set()
