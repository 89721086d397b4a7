"""The outbox of cancellations, for an executor that may be unreachable."""

import asyncio
from collections.abc import Awaitable, Callable

from agentskit.core import AgentsKitError

from . import _records
from ._database import Database
from ._executor import Executor
from ._log import logger

MIN_RETRY_DELAY_SECONDS, MAX_RETRY_DELAY_SECONDS = 0.1, 2.0


class Cancellations:
    """Each stays in the file until the executor confirms it, so it outlasts any outage."""

    def __init__(self, database: Database, executor: Executor) -> None:
        self._database, self._executor = database, executor
        self._run_ids: dict[asyncio.Task[None], str] = {}

    async def recover(self) -> None:
        """Go on with those that the last server could not deliver."""
        for id, run_id in await self._database.read(_records.cancellations):
            self.send(id, run_id)

    def send(
        self, id: str, run_id: str, stored: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Start delivering an execution's cancellation, once it is `stored`."""
        task = asyncio.create_task(self._deliver(id, run_id, stored))
        self._run_ids[task] = run_id
        task.add_done_callback(self._run_ids.pop)

    async def delivered(self, run_id: str, timeout: float | None = None) -> None:
        """Wait until no cancellation of this run is on its way, or for `timeout` seconds."""
        if tasks := [task for task, its_run in self._run_ids.items() if its_run == run_id]:
            await asyncio.wait(tasks, timeout=timeout)

    async def stop(self) -> None:
        """Leave the rest for the next server."""
        for task in self._run_ids:
            task.cancel()
        await asyncio.gather(*self._run_ids, return_exceptions=True)

    async def _deliver(
        self, id: str, run_id: str, stored: Callable[[], Awaitable[None]] | None
    ) -> None:
        if stored:
            await stored()
        delay = MIN_RETRY_DELAY_SECONDS
        while True:
            try:
                await self._executor.cancel(run_id)
                return await self._database.write(_records.cancellation_delivered, id)
            except Exception as error:
                if delay == MIN_RETRY_DELAY_SECONDS:
                    message = "The execution %s is not stopped yet, so this is tried again: %s"
                    logger.error(message, id, error, exc_info=not isinstance(error, AgentsKitError))
            await asyncio.sleep(delay)
            delay = min(delay * 2, MAX_RETRY_DELAY_SECONDS)
