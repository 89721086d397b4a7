"""Reports again the results of activities that ended while the server was away.

The SDK tries to report a result for about six seconds, whatever its retry settings, and then drops
it. A finished model call would be made again, and a finished tool's outcome be unknown.
"""

import asyncio
from contextlib import suppress

from temporalio import activity
from temporalio.common import RawValue
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RPCError

from agentskit.core import AgentsKitError

from ._connection import Connection
from ._rpc import cancel_tasks, retry_request

CHECK_INTERVAL_SECONDS = 1.0
MAX_CACHED_RESULTS = 1000
MAX_CACHED_RESULT_BYTES = 64 * 1024


class Redelivery:
    """Keeps one worker's results until the server has been seen to answer after them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._unconfirmed: list[tuple[activity.Info, RawValue]] = []
        self._recent_results: dict[tuple[str | None, str], RawValue] = {}
        self._confirm_task: asyncio.Task[None] | None = None

    def get_result(self, info: activity.Info) -> RawValue | None:
        """The result of an earlier attempt here. The next may arrive before that is reported."""
        return self._recent_results.get((info.workflow_run_id, info.activity_id))

    def add_result(self, info: activity.Info, result: RawValue) -> None:
        """Note what an activity is about to return."""
        self._unconfirmed.append((info, result))
        if result.payload.ByteSize() <= MAX_CACHED_RESULT_BYTES:
            self._recent_results[info.workflow_run_id, info.activity_id] = result
            if len(self._recent_results) > MAX_CACHED_RESULTS:
                del self._recent_results[next(iter(self._recent_results))]
        if self._confirm_task is None or self._confirm_task.done():
            self._confirm_task = asyncio.create_task(self._confirm_results())

    async def aclose(self) -> None:
        """Drop what is kept."""
        if self._confirm_task:
            await cancel_tasks(self._confirm_task)

    async def _confirm_results(self) -> None:
        while count := len(self._unconfirmed):
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            if await self._is_server_up():
                del self._unconfirmed[:count]
                continue
            while not await self._is_server_up():
                await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            results, self._unconfirmed = self._unconfirmed, []
            await asyncio.gather(*(self._report_result(*each) for each in results))

    async def _is_server_up(self) -> bool:
        try:
            await self._connection.require_server()
        except AgentsKitError:
            return False
        return True

    async def _report_result(self, info: activity.Info, result: RawValue) -> None:
        assert info.workflow_id
        client = await self._connection.get_client()
        handle = client.get_async_activity_handle(
            workflow_id=info.workflow_id, run_id=info.workflow_run_id, activity_id=info.activity_id
        ).with_context(
            ActivitySerializationContext(
                namespace=info.namespace,
                workflow_id=info.workflow_id,
                workflow_type=info.workflow_type,
                activity_type=info.activity_type,
                activity_id=info.activity_id,
                activity_task_queue=info.task_queue,
                is_local=False,
            )
        )
        with suppress(RPCError):  # The server has the result already, or has given up on it.
            await retry_request(lambda: handle.complete(result))
