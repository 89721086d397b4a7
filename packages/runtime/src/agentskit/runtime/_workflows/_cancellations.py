"""The steps that a workflow's own code has cancelled, as `asyncio.timeout` or a race does.

A replay must not run or complete such a step, or the workflow would take a second path.
"""

import asyncio
from contextlib import suppress

from agentskit.core import OperationAborted, OperationFinished

from ..durable import StepExecutor, Suspended

KEY_PREFIX = "cancelled/"
TIMEOUT_MARGIN_SECONDS = 1.0


class StepCancellations:
    """Records the cancellations of one execution, and replays those of earlier ones.

    Attributes:
        waiting_count: The branches that are in `wait_for_cancellation`.
    """

    def __init__(self, executor: StepExecutor) -> None:
        self.waiting_count = 0
        self._executor, self._started_at = executor, executor.get_time()
        self._unrecorded: dict[str, float] = {}

    def __contains__(self, key: str) -> bool:
        return KEY_PREFIX + key in self._executor.log.results

    def add(self, key: str) -> None:
        """Note that the step `key` was cancelled now."""
        self._unrecorded[key] = self._executor.get_time() - self._started_at

    def flush(self) -> None:
        """Record them, as the workflow goes on. If it fails instead, a resume continues them."""
        while self._unrecorded:
            key, seconds = self._unrecorded.popitem()
            with suppress(Suspended):  # An inspection records nothing.
                self._executor.record(KEY_PREFIX + key, OperationFinished(seconds))

    async def wait_for_cancellation(self, key: str) -> None:
        """Wait to be cancelled again. It returns only if the code no longer cancels the step."""
        # No timeout was longer than the execution in which it expired.
        seconds = self._executor.log.results[KEY_PREFIX + key].value
        self.waiting_count += 1
        try:
            await asyncio.sleep(seconds + TIMEOUT_MARGIN_SECONDS)
        finally:
            self.waiting_count -= 1
        self._executor.record(KEY_PREFIX + key, OperationAborted())
