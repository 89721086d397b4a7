"""The connection to the server, and the health checks that bound every wait on it."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.converter import ExternalStorage
from temporalio.service import RPCError, RPCStatusCode

from agentskit.core import AgentsKitError, ConfigError, StorageError
from agentskit.runtime.remote import call_sync_or_async

from ._blobs import BLOB_THRESHOLD_BYTES, BlobDriver
from ._rpc import cancel_tasks

CHECK_INTERVAL_SECONDS = 1.0
UNKNOWN_QUEUE_TIMEOUT_SECONDS = 5.0
REQUEST_TIMEOUT_SECONDS = 10.0
MAX_POLLER_AGE_SECONDS = 120  # A live worker polls each minute; the rest is for clock skew.
_CONFIGURATION_STATUSES = {
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
}


@dataclass(repr=False, eq=False)
class Connection:
    """The settings of a `Temporal`, and its client once there is one."""

    address: str
    prefix: str
    redis: str | None
    identify: Callable[[Any], Any] | None
    context_for: Callable[[Any], Any] | None
    outage_timeout_seconds: float
    heartbeat_seconds: float
    options: Mapping[str, Any]
    _client: Client | None = None
    _connect_locks: WeakKeyDictionary[Any, asyncio.Lock] = field(default_factory=WeakKeyDictionary)
    _next_check_times: dict[str, float] = field(default_factory=dict)

    async def get_client(self) -> Client:
        """The client, which moves large payloads out of histories."""
        if self._client is None:
            lock = self._connect_locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())
            try:
                async with (
                    asyncio.timeout(max(self.outage_timeout_seconds, REQUEST_TIMEOUT_SECONDS)),
                    lock,
                ):
                    self._client = self._client or await self._connect()
            except (RuntimeError, TimeoutError, ValueError) as error:
                raise self._create_unreachable_error(error) from None
        return self._client

    def identify_context(self, context: Any) -> Any:
        """The JSON value that is stored in place of a caller's `context=`."""
        if context is None:
            return None
        if self.identify is None:
            raise ConfigError(
                "context= cannot reach a worker, because Temporal would store it. Give Temporal "
                "identify=, to turn it into an id, and context_for=, to turn that back."
            )
        try:
            return json.loads(json.dumps(self.identify(context), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"identify= must return a JSON value: {error}") from error

    async def resolve_context(self, identity: Any) -> Any:
        """The context that tools, guards and retrievers get for a stored `identity`."""
        if identity is None or self.context_for is None:
            return identity
        return await call_sync_or_async(self.context_for, identity)

    async def require_server(self) -> None:
        """Raise unless the server answers and has the namespace."""
        if failure := await self._check_health(None):
            raise failure

    async def require_worker(self, queue: str) -> None:
        """Raise unless a worker polls `queue`, so that nothing is started that would only wait."""
        await self.get_client()
        started_at = time.monotonic()
        while failure := await self._check_health(queue):
            # A queue that was never served is probably a wrong name, and no outage.
            is_unknown = isinstance(failure, ConfigError) and queue not in self._next_check_times
            seconds = (
                min(self.outage_timeout_seconds, UNKNOWN_QUEUE_TIMEOUT_SECONDS)
                if is_unknown
                else self.outage_timeout_seconds
            )
            if time.monotonic() - started_at > seconds:
                raise failure
            await asyncio.sleep(CHECK_INTERVAL_SECONDS / 10)

    async def supervise[T](
        self, work: Coroutine[Any, Any, T], queue: str | None, *monitors: Coroutine[Any, Any, T]
    ) -> T:
        """Await `work`, unless the server or all workers of `queue` stay away too long.

        Each of `monitors` runs beside it, and ends it by raising.
        """
        tasks, healthy_at = [*map(asyncio.create_task, (work, *monitors))], time.monotonic()
        try:
            while not (done := await _wait_for_first(tasks)):
                if not (failure := await self._check_health(queue)):
                    healthy_at = time.monotonic()
                elif (
                    time.monotonic() - healthy_at > self.outage_timeout_seconds
                    and not tasks[0].done()
                ):
                    raise failure
            return done[0].result()
        except RPCError as error:
            raise StorageError(f"Temporal at {self.address} refused: {error}") from None
        finally:
            await cancel_tasks(*tasks)

    async def _connect(self) -> Client:
        base_client = await Client.connect(self.address, **self.options)
        config = base_client.config()
        if base_client.data_converter.external_storage is None:
            storage = ExternalStorage(
                [BlobDriver(base_client)], payload_size_threshold=BLOB_THRESHOLD_BYTES
            )
            config["data_converter"] = replace(base_client.data_converter, external_storage=storage)
        return Client(**config)

    async def _check_health(self, queue: str | None) -> AgentsKitError | None:
        if queue and time.monotonic() < self._next_check_times.get(queue, 0):
            return None
        client = await self.get_client()
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue or self.prefix),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        timeout = timedelta(seconds=REQUEST_TIMEOUT_SECONDS)
        try:
            response = await client.workflow_service.describe_task_queue(request, timeout=timeout)
        except RPCError as error:
            if error.status in _CONFIGURATION_STATUSES:
                raise ConfigError(f"Temporal at {self.address} says: {error}") from None
            return self._create_unreachable_error(error)
        if queue is None:
            return None
        if any(
            time.time() - p.last_access_time.seconds < MAX_POLLER_AGE_SECONDS
            for p in response.pollers
        ):
            self._next_check_times[queue] = time.monotonic() + CHECK_INTERVAL_SECONDS
            return None
        return ConfigError(
            f"No worker serves {queue!r} on Temporal at {self.address}. Start one with "
            "`agentskit worker module:name`, and check that the names and namespace match."
        )

    def _create_unreachable_error(self, cause: Exception) -> StorageError:
        return StorageError(
            f"Cannot reach Temporal at {self.address}. Check the address, or start a server with "
            f"`temporal server start-dev`. ({str(cause) or 'It did not answer in time.'})"
        )


async def _wait_for_first[T](tasks: list[asyncio.Task[T]]) -> list[asyncio.Task[T]]:
    await asyncio.wait(tasks, timeout=CHECK_INTERVAL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    return [task for task in tasks if task.done()]
