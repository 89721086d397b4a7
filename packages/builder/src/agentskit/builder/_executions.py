"""Starting, deciding on, cancelling, deleting and recovering executions."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from agentskit.core import AgentsKitError, ConflictError, InboxEntry
from agentskit.flow import Catalog
from agentskit.flow.hosting import RETRY_SIGNAL
from agentskit.runtime.durable import Decision

from . import _records, _reruns
from ._cancellations import Cancellations
from ._database import Database
from ._errors import Busy
from ._executor import Executor
from ._log import Log, Readers, logger
from ._projection import Pricing, Projection
from ._records import Record
from ._schemas import FINISHED, Execution, Status

MAX_RUNNING = 256
MAX_UNFINISHED = 10_000
STOP_TIMEOUT_SECONDS = 10
CANCEL_TIMEOUT_SECONDS = 5


class Executions:
    """Owns the tasks of running executions. A paused one has no task, and is only in the file."""

    def __init__(
        self, database: Database, catalog: Catalog, executor: Executor, pricing: Pricing
    ) -> None:
        self.readers = Readers(database)
        self._database, self._catalog = database, catalog
        self._executor, self._pricing = executor, pricing
        self._cancellations = Cancellations(database, executor)
        self._active: dict[str, tuple[Projection, asyncio.Task[None]]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._slots = asyncio.Semaphore(MAX_RUNNING)

    async def recover(self) -> None:
        """Continue whatever the last server left unfinished."""
        await self._cancellations.recover()
        for id in await self._database.read(_records.interrupted):
            projection = self._create_projection(await self._database.read(_records.read, id))
            projection.may_lag = True
            self._start_task(projection)

    async def stop(self) -> None:
        """Stop working, and leave what is unfinished for the next server."""
        self.readers.close()
        active = [*self._active.values()]
        for _, task in active:
            task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_TIMEOUT_SECONDS):
                await asyncio.gather(*(task for _, task in active), return_exceptions=True)
                await asyncio.gather(*(projection.log.sync() for projection, _ in active))
        await self._cancellations.stop()
        for projection, _ in active:
            projection.log.abandon()

    async def start(self, pipeline_id: str, input: str, revision: int | None) -> Execution:
        """Run a pipeline, which must be at `revision` if that is given."""
        return await self._create_execution(_records.create, pipeline_id, input, revision)

    async def rerun(self, id: str, revision: int | None) -> Execution:
        """Run what failed, was cancelled or has changed since, as a new execution."""
        async with self._get_lock(await self._database.read(_records.get_run_id, id)):
            return await self._create_execution(_reruns.create_rerun, id, revision)

    async def decide(self, id: str, decisions: Mapping[str, Decision]) -> Execution:
        """Send decisions to the run's inbox. Other nodes need not have stopped."""
        async with self._lock_execution(id) as projection:
            job, decisions = projection.create_job(), projection.accept_decisions(decisions)
            try:
                # If they never reach the inbox, the run reports the same calls as pending again.
                await projection.log.sync()
                await self._executor.send_input(job, _create_entries(decisions))
            finally:
                projection.has_new_input = True
                if id not in self._active:
                    self._start_task(projection)
            return projection.record.shown()

    async def cancel(self, id: str) -> Execution:
        """Stop an execution for good. Completed nodes keep their results."""
        async with self._lock_execution(id) as projection:
            summary = projection.record.summary
            if summary.status in ("completed", "failed"):
                raise ConflictError(f"The execution has already {summary.status}.")
            if summary.status != "cancelled":
                if id in self._active:
                    _, task = self._active[id]
                    task.cancel()
                    await asyncio.wait([task])
                self._abort(projection, "cancelled", "The execution was cancelled.")
                await projection.log.sync()
        await self._cancellations.delivered(projection.record.run_id, CANCEL_TIMEOUT_SECONDS)
        return projection.record.shown()

    async def delete(self, id: str) -> None:
        """Delete a finished execution, and the records of its run that no other one needs."""
        run_id = await self._database.read(_records.get_run_id, id)
        async with self._get_lock(run_id):
            # The rows go last, so that an interrupted request can be repeated.
            node_runs = await self._database.read(_reruns.list_unshared_runs, id)
            if node_runs is None or node_runs:
                await self._executor.delete(run_id, node_runs)
            await self._database.write(_reruns.delete_execution, id)

    def _get_lock(self, run_id: str) -> asyncio.Lock:
        return self._locks.setdefault(run_id, asyncio.Lock())

    @asynccontextmanager
    async def _lock_execution(self, id: str) -> AsyncIterator[Projection]:
        """The execution's one `Projection`, for one request at a time."""
        async with self._get_lock(await self._database.read(_records.get_run_id, id)):
            projection, task = self._active.get(id, (None, None))
            if projection and task and projection.record.summary.status in ("paused", *FINISHED):
                await asyncio.wait([task])  # It is writing its last event.
            yield projection or self._create_projection(
                await self._database.read(_records.read, id)
            )

    async def _create_execution(self, create: Callable[..., Record], *arguments: Any) -> Execution:
        if len(self._active) >= MAX_UNFINISHED:
            raise Busy(f"{MAX_UNFINISHED} executions are unfinished. Try again later.")
        record = await self._database.write(create, self._catalog, *arguments)
        self._start_task(self._create_projection(record))
        return record.shown()

    def _create_projection(self, record: Record) -> Projection:
        log = Log(record, self._database, self.readers)
        return Projection(record, log, self._catalog, self._pricing)

    def _start_task(self, projection: Projection) -> None:
        id, task = projection.record.summary.id, asyncio.create_task(self._execute(projection))
        self._active[id] = projection, task
        task.add_done_callback(lambda _: self._active.pop(id))

    def _abort(self, projection: Projection, status: Status, error: str) -> None:
        """End an execution without its executor's result, so the executor must be told."""
        record = projection.record
        record.needs_cancellation = True
        projection.finish(status, error=error)
        self._cancellations.send(record.summary.id, record.run_id, projection.log.sync)

    async def _execute(self, projection: Projection) -> None:
        # A re-run has the same run id, so a late cancellation would stop it too.
        await self._cancellations.delivered(projection.record.run_id)
        async with self._slots:
            try:
                await self._run_until_idle(projection)
            except AgentsKitError as error:
                self._abort(projection, "failed", str(error))
            except Exception as error:
                logger.exception("The execution %s failed.", projection.record.summary.id)
                self._abort(projection, "failed", f"{type(error).__name__}. See the server's log.")
        await projection.log.sync()

    async def _run_until_idle(self, projection: Projection) -> None:
        record = projection.record
        entries = _create_entries(record.pop_unsent_decisions())
        if record.summary.rerun_of and not record.last_event_id:
            entries.append(RETRY_SIGNAL)
        if entries:
            await self._executor.send_input(projection.create_job(), entries)
        projection.start()
        if entries:
            await projection.log.sync()  # Otherwise a restart would send them again.
        while True:
            projection.has_new_input = False
            result = await self._executor.run(projection.create_job(), projection.handle_event)
            async with self._get_lock(record.run_id):
                if result.status != "paused" or not projection.has_new_input:
                    return projection.apply_result(result)


def _create_entries(decisions: Mapping[str, Decision]) -> list[InboxEntry]:
    return [InboxEntry("decision", id, [item.kind, item.value]) for id, item in decisions.items()]
