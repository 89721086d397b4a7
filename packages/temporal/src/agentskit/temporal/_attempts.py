"""Finding the host of the worker that received an attempt's activity."""

import os
import socket
from contextlib import suppress
from typing import Any

from temporalio import activity
from temporalio.service import RPCError

from agentskit.runtime.durable import OperationScope, get_host_id, operation


def create_worker_identity(identity: str | None) -> str:
    """The server records this with each activity that it gives to the worker."""
    return f"{identity or f'{os.getpid()}@{socket.gethostname()}'} {get_host_id()}".strip()


@operation
async def find_activity_worker(
    _: OperationScope[Any], workflow_id: str, execution_id: str, attempt_id: str
) -> str:
    """The identity of the worker that started the attempt. Empty if the history has none."""
    handle = activity.client().get_workflow_handle(workflow_id, run_id=execution_id)
    scheduled_id = None
    with suppress(RPCError):  # The history has expired.
        async for event in handle.fetch_history_events():
            started = event.activity_task_started_event_attributes
            if event.activity_task_scheduled_event_attributes.activity_id.startswith(attempt_id):
                scheduled_id = event.event_id
            elif started.scheduled_event_id == scheduled_id:
                return started.identity
    return ""
