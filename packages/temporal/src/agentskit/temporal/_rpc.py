"""Requests to the server that outlast its restart."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.common import RawValue
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

RETRY_DELAY_SECONDS = 0.5
_TRANSIENT_STATUSES = {
    RPCStatusCode.ABORTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
}


async def retry_request[T](request: Callable[[], Awaitable[T]]) -> T:
    """Repeat an idempotent request until it is answered. The caller limits the time."""
    while True:
        try:
            return await request()
        except RPCError as error:
            if error.status not in _TRANSIENT_STATUSES:
                raise
        await asyncio.sleep(RETRY_DELAY_SECONDS)


async def request_if_exists[T](request: Callable[[], Awaitable[T]]) -> T | None:
    """`retry_request`, or `None` if the workflow is unknown or too late for the request."""
    try:
        return await retry_request(request)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


async def describe_latest(client: Client, workflow_id: str) -> WorkflowExecutionDescription | None:
    """A workflow's latest execution, unless the id is unknown."""
    return await request_if_exists(client.get_workflow_handle(workflow_id).describe)


def is_open(execution: WorkflowExecutionDescription | None) -> bool:
    """Whether `execution` exists and has not ended."""
    return execution is not None and execution.status == WorkflowExecutionStatus.RUNNING


async def fetch_input(
    client: Client, workflow_id: str, execution_id: str | None = None
) -> RawValue:
    """What an execution was started with. Reading it takes no worker."""
    handle = client.get_workflow_handle(workflow_id, run_id=execution_id)
    event = await retry_request(lambda: anext(handle.fetch_history_events(page_size=1)))
    payloads = event.workflow_execution_started_event_attributes.input.payloads
    context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=workflow_id)
    converter = client.data_converter.with_context(context)
    values: list[Any] = await converter.decode(payloads, [RawValue])
    return values[0]  # type: ignore[no-any-return]


async def cancel_tasks(*tasks: asyncio.Task[Any]) -> None:
    """Cancel `tasks`, and wait until they have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
