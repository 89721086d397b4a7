"""Supervises a workflow's concurrent branches: replays them in order, and pauses once all wait.

A branch is whatever task calls the `WorkflowContext`. One that must wait is parked on a future, so
that `asyncio.gather` and task groups need not know about suspension.
"""

import asyncio
import heapq
import itertools
import math
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from ..durable import StepExecutor, Suspended
from ._cancellations import KEY_PREFIX, StepCancellations

MAX_IN_PLACE_WAIT_SECONDS = 60.0

# asyncio cannot say whether a task is runnable. A result passes through one nested `gather` in two
# iterations of the event loop, so branches count as blocked after this many without any activity.
IDLE_ITERATIONS = 24


class RunAborted(BaseException):
    """Carries an error that ends the run. A workflow that caught it would diverge on replay."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Branches:
    """The branches of one execution of a workflow."""

    def __init__(self, executor: StepExecutor) -> None:
        self._executor = executor
        self._cancellations = cancellations = StepCancellations(executor)
        results = executor.log.results
        keys = dict.fromkeys(
            record.key.removeprefix(KEY_PREFIX)
            for record in executor.log.records
            if record.key.startswith(("step/", "child/", "approval/", KEY_PREFIX))
            and results.get(record.key) is record
            and record.key not in cancellations
        )
        self._ranks = {key: rank for rank, key in enumerate(keys)}
        self._next_rank = 0
        self._is_replaying = bool(self._ranks)
        self._replay_queue: list[tuple[float, int, asyncio.Future[None]]] = []
        self._sequence = itertools.count()
        self._last_replayed_task: asyncio.Task[Any] | None = None
        self._parked: dict[asyncio.Future[None], Suspended] = {}
        # Not a set: Temporal requires a replay to cancel them in the same order.
        self._active_tasks: dict[asyncio.Task[Any] | None, None] = {}
        self._activity_count = 0
        self._changed = asyncio.Event()
        self._failure: Exception | None = None
        self._is_closed = False

    @property
    def is_aborted(self) -> bool:
        """Whether the run has ended with an error of the executor, not of the workflow's code."""
        return self._failure is not None

    async def run_attempts[T](self, key: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Call `attempt` for the step `key` until it no longer suspends."""
        if self._is_replaying:
            await self._wait_for_replay_turn(key)
        try:
            return await self._repeat_attempt(key, attempt)
        except asyncio.CancelledError:
            if not self._is_closed and key not in self._cancellations:
                self._cancellations.add(key)
            raise

    async def supervise[T](self, body: Coroutine[Any, Any, T]) -> T:
        """What `body` returns or raises, after its running steps. A pause raises `Suspended`."""
        task = asyncio.create_task(body)
        self._last_replayed_task = task
        task.add_done_callback(lambda _: self._changed.set())
        input_watcher = asyncio.create_task(self._watch_input())
        try:
            suspension = await self._run_until_blocked(task)
            # Cancelling the steps that are still running would leave their outcomes unknown.
            self._is_closed = True
            while self._active_tasks:
                await self._wait_for_change(None)
        finally:
            self._is_closed = True
            for future in [*self._parked, *(entry[2] for entry in self._replay_queue)]:
                future.cancel()
            # A branch outlives `task` if a sibling in its `gather` has raised.
            tasks = dict.fromkeys([task, input_watcher, *filter(None, self._active_tasks)])
            for each in tasks:
                each.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if self._failure or suspension:
            raise self._failure or suspension  # type: ignore[misc]
        return task.result()

    async def _repeat_attempt[T](self, key: str, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            if self._is_closed:  # A `finally` block that a pause has triggered must start nothing.
                raise asyncio.CancelledError
            suspension, input_count = Suspended(), len(self._executor.log.inbox)
            self._active_tasks[task := asyncio.current_task()] = None
            try:
                self._cancellations.flush()
                if key in self._cancellations:
                    await self._cancellations.wait_for_cancellation(key)
                if self._failure is None:
                    return await attempt()
            except Suspended as raised:
                suspension = raised
            except RunAborted as abort:
                self._failure = self._failure or abort.error
            finally:
                self._active_tasks.pop(task, None)
                self._activity_count += 1
                if self._parked or self._replay_queue or self._is_closed:
                    self._changed.set()
            if self._failure or input_count == len(self._executor.log.inbox):
                await self._park(suspension)

    async def _run_until_blocked(self, task: asyncio.Task[Any]) -> Suspended | None:
        executor = self._executor
        while not task.done() and not self._failure:
            wake_times = [each.wake_at for each in self._parked.values() if each.wake_at]
            delay = min(wake_times) - executor.get_time() if wake_times else None
            if self._replay_queue and not self._cancellations.waiting_count:
                await self._wait_until_idle()
                if not self._cancellations.waiting_count:
                    self._replay_next()
            elif delay is not None and delay <= 0:
                self._wake_parked(executor.get_time())
            elif (
                self._active_tasks
                or not self._parked
                or not executor.is_durable
                or (delay is not None and delay < MAX_IN_PLACE_WAIT_SECONDS)
            ):
                await self._wait_for_change(delay)
            elif await self._wait_until_idle() and self._parked and not task.done():
                self._cancellations.flush()
                pending = [call for each in self._parked.values() for call in each.pending]
                return Suspended(pending, min(wake_times, default=None))
        return None

    async def _park(self, suspension: Suspended) -> None:
        future = asyncio.Future[None]()
        self._parked[future] = suspension
        self._changed.set()
        try:
            await future
        finally:
            self._parked.pop(future, None)
            self._activity_count += 1

    def _wake_parked(self, now: float) -> None:
        for future, suspension in [*self._parked.items()]:
            if now == math.inf or (suspension.wake_at and suspension.wake_at <= now):
                del self._parked[future]
                self._activity_count += 1
                if not future.done():
                    future.set_result(None)

    async def _watch_input(self) -> None:
        while await self._executor.input_received.wait():
            self._executor.input_received.clear()
            self._wake_parked(math.inf)

    async def _wait_for_change(self, timeout: float | None) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), timeout)

    async def _wait_until_idle(self) -> bool:
        """Let runnable branches run, and say whether none of them did anything."""
        activity_count = self._activity_count
        for _ in range(IDLE_ITERATIONS):
            await asyncio.sleep(0)
        return activity_count == self._activity_count and not (
            self._active_tasks or self._replay_queue
        )

    async def _wait_for_replay_turn(self, key: str) -> None:
        """Return recorded results in their order, so a race ends as it did. New steps go last."""
        rank, task = self._ranks.get(key, len(self._ranks)), asyncio.current_task()
        if (
            rank != self._next_rank
            or task is not self._last_replayed_task
            or (key not in self._ranks and self._replay_queue)
        ):
            future = asyncio.Future[None]()
            heapq.heappush(self._replay_queue, (rank, next(self._sequence), future))
            self._changed.set()
            await future
        self._next_rank, self._last_replayed_task = rank + 1, task
        self._is_replaying &= key in self._ranks

    def _replay_next(self) -> None:
        while self._replay_queue:
            rank, _, future = heapq.heappop(self._replay_queue)
            if not future.done():
                future.set_result(None)
                if rank < len(self._ranks):
                    return
