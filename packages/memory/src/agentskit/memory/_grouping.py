"""Group commit: concurrent requests on one event loop share a call to the backend."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Any

from agentskit.core import StorageError

from ._backend import UnavailableError

_MIN_SPLIT_SIZE = 16
_MAX_GROUP_SIZE = 256
_MAX_GROUP_BYTES = 1024 * 1024
_INTERRUPTED = "The event loop stopped during a request. A write may or may not have been stored."

type _Pending[Request] = tuple[Request, int, asyncio.Future[Any]]


class RequestGrouper[Request]:
    """Keeps one call of `execute` in flight for each event loop, and queues requests meanwhile.

    A request that finds no call in flight is sent at once, so grouping adds no delay.
    `execute` returns a result or an exception for each request.
    """

    def __init__(self, execute: Callable[[list[Request]], Awaitable[Sequence[object]]]) -> None:
        self._execute = execute
        self._queues: dict[asyncio.AbstractEventLoop, deque[_Pending[Request]]] = {}
        self._tasks: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}

    def submit[T](
        self, request: Request, future: asyncio.Future[T], byte_count: int = 0
    ) -> asyncio.Future[T]:
        """Queue `request`, and return `future`, which receives its result."""
        loop = future.get_loop()
        if (queue := self._queues.get(loop)) is not None:
            queue.append((request, byte_count, future))
            return future
        self._queues[loop] = deque([(request, byte_count, future)])
        task = asyncio.Task(self._drain_queue(loop), loop=loop, context=Context(), eager_start=True)
        if not task.done():
            self._tasks[loop] = task  # The loop holds only a weak reference.
        return future

    async def _drain_queue(self, loop: asyncio.AbstractEventLoop) -> None:
        queue = self._queues[loop]
        group: list[_Pending[Request]] = []
        try:
            while queue:
                # With two equal groups, the callers of one compute while the other commits.
                half_size = (len(queue) + len(group) + 1) // 2
                group = _take_group(queue, min(max(half_size, _MIN_SPLIT_SIZE), _MAX_GROUP_SIZE))
                backlog_size = len(queue)
                try:
                    results = await self._execute([request for request, _, _ in group])
                except asyncio.CancelledError:
                    # The loop is shutting down, and waits for callers that cannot be cancelled.
                    results = [StorageError(_INTERRUPTED)] * len(group)
                except Exception as error:
                    if isinstance(error, UnavailableError):  # The backlog has waited as long.
                        group += [queue.popleft() for _ in range(backlog_size)]
                    results = [error] * len(group)
                _resolve_futures(group, results)
        except KeyboardInterrupt, SystemExit:
            group += queue
            _resolve_futures(group, [StorageError(_INTERRUPTED)] * len(group))
            raise
        finally:
            del self._queues[loop]
            self._tasks.pop(loop, None)


def _resolve_futures(group: Sequence[_Pending[Any]], results: Sequence[object]) -> None:
    for (_, _, future), result in zip(group, results, strict=True):
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)


def _take_group[T](queue: deque[_Pending[T]], max_size: int) -> list[_Pending[T]]:
    """A large request goes alone, so that its failure on a full disk affects no other."""
    group = [queue.popleft()]
    byte_count = group[0][1]
    while queue and len(group) < max_size:
        byte_count += queue[0][1]
        if byte_count > _MAX_GROUP_BYTES:
            break
        group.append(queue.popleft())
    return group
