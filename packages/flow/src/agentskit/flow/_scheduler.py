"""Runs each node as soon as its inputs are ready. It uses no clock, randomness or set order."""

import asyncio

from agentskit.runtime.durable import StepExecutor

from ._nodes import NodeRunner
from ._results import NodeResult, NodeTask
from ._traversal import Traversal


class Scheduler:
    """A pool of at most `concurrency` worker tasks over the ready nodes and items.

    A worker takes the next ready node itself, so a chain costs no task switch.
    """

    def __init__(
        self, executor: StepExecutor, traversal: Traversal, runner: NodeRunner, concurrency: int
    ) -> None:
        self._executor, self._traversal, self._runner = executor, traversal, runner
        self._concurrency = concurrency
        self._tasks: list[asyncio.Task[None]] = []
        self._paused: dict[str, tuple[NodeTask, NodeResult]] = {}
        self._worker_count = 0
        self._unstarted_count = 0  # Workers that have yet to take their first node.
        self._outcome: asyncio.Future[BaseException | None] = asyncio.Future()

    async def run(self) -> None:
        """Return once no node is ready or running. An error cancels the running nodes."""
        if self._executor.is_durable:
            self._tasks.append(asyncio.create_task(self._watch_inbox()))
        self._spawn_workers()
        try:
            if (error := await self._outcome) is not None:
                raise error
        finally:
            if cancelled_tasks := [task for task in self._tasks if task.cancel()]:
                await asyncio.gather(*cancelled_tasks, return_exceptions=True)

    async def _watch_inbox(self) -> None:
        while await self._executor.input_received.wait() and not self._outcome.done():
            self._executor.input_received.clear()
            for task, result in [*self._paused.values()]:
                self._requeue_if_decided(task, result)
            self._spawn_workers()

    def _requeue_if_decided(self, task: NodeTask, result: NodeResult) -> None:
        if any(self._executor.has_decision(item.id) for item in result.pending):
            del self._paused[task.id]
            self._traversal.requeue_task(task)

    async def _run_worker(self) -> None:
        traversal, error = self._traversal, None
        self._unstarted_count -= 1
        try:
            while traversal.ready and not self._outcome.done():
                plan = traversal.ready.popleft()
                if len(traversal.ready) > self._unstarted_count:
                    self._spawn_workers()
                result = await self._runner.run_node(plan)
                traversal.add_result(result)
                if result.status == "paused" and isinstance(plan, NodeTask):
                    self._paused[plan.id] = plan, result
                    self._requeue_if_decided(plan, result)
        except GeneratorExit, KeyboardInterrupt, SystemExit:
            raise
        except BaseException as raised:
            error = raised
        self._worker_count -= 1
        if (error is not None or not self._worker_count) and not self._outcome.done():
            self._outcome.set_result(error)

    def _spawn_workers(self) -> None:
        unclaimed_count = len(self._traversal.ready) - self._unstarted_count
        for _ in range(min(unclaimed_count, self._concurrency - self._worker_count)):
            self._worker_count += 1
            self._unstarted_count += 1
            self._tasks.append(asyncio.create_task(self._run_worker()))
