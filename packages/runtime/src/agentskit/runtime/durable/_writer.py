"""The journal writer of one run, which also holds its lease and watches its inbox."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, ClassVar
from weakref import WeakSet

from agentskit.core import (
    ChildFinished,
    Compacted,
    ConflictError,
    Done,
    InboxEntry,
    Journal,
    OperationFinished,
    Record,
    RunState,
    RunStatus,
    StorageError,
    ToolFinished,
)

from ._log import prevents_end

LEASE_SECONDS = 30.0
MAX_OUTAGE_SECONDS = 20.0  # How long the write of a finished result is retried.
POLL_INTERVAL_SECONDS = 0.5
MAX_POLLS_PER_SECOND = 200  # With many idle runs in a process, each polls less often.

_RESULT_TYPES = (Done, Compacted, ToolFinished, OperationFinished, ChildFinished)


class JournalWriter:
    """Appends a run's records in order. Records that are written together share one append.

    After any failed append it reloads the run. If the log has gained only inbox entries and this
    writer's own records, it continues; any other record means that another worker has the run.

    Args:
        create_state: Gives the run's state for a status, the time, and the lease's end.
        on_input: Called with each new inbox entry.
        on_lost: Called once another worker has claimed or deleted the run.
    """

    _open_writers: ClassVar[WeakSet[JournalWriter]] = WeakSet()

    def __init__(
        self,
        journal: Journal,
        run_id: str,
        version: int,
        stored_count: int,
        create_state: Callable[[RunStatus, float, float], RunState],
        on_input: Callable[[InboxEntry], None],
        on_lost: Callable[[Exception], None],
    ) -> None:
        self._journal, self._run_id = journal, run_id
        self._version, self._stored_count = version, stored_count
        self._create_state, self._on_input, self._on_lost = create_state, on_input, on_lost
        self._status: RunStatus = "running"
        self._buffer: list[Record] = []
        self._flush_task: asyncio.Task[None] | None = None
        self._waiters: list[asyncio.Future[Exception | None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._appended_at = 0.0
        self._outage_started_at: float | None = None
        self._needs_reload = False
        self._stale_version: int | None = None
        self._lost_error: ConflictError | None = None

    def write(self, record: Record, defer: bool = False) -> None:
        """Start to append `record`. A failure is raised by the next `commit`."""
        if self._status == "running":
            self._buffer.append(record)
            if not defer and not self._flush_task:
                # One iteration later than a `commit`, so a reply's tool calls add their intents.
                asyncio.get_running_loop().call_soon(self._flush_remaining)

    async def commit(self) -> None:
        """Wait until every record is durable."""
        if self._buffer and (error := await self._wait_for_flush()):
            raise error

    async def refresh(self) -> None:
        """`commit`, and look for new input even if there is nothing to append."""
        await self.commit()
        if self._flush_task:
            await self._wait_for_flush()
        self._needs_reload = True
        if error := await self._wait_for_flush():
            raise error

    async def close(self, record: Record, status: RunStatus) -> bool:
        """Append the last record and release the lease. `False` if `prevents_end`."""
        if self._status != "running":
            await self.commit()  # An interrupted `close` has already decided how the run ends.
            return True
        self.write(record)
        self._status = status
        try:
            await self.commit()
        finally:
            if self._status != "running" and self._timer:
                self._timer.cancel()
                self._open_writers.discard(self)
        return self._status != "running"

    def _wait_for_flush(self) -> asyncio.Future[Exception | None]:
        """The flush's error, if any. Cancelling this does not cancel the flush."""
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self._start_flush()
        return waiter

    def _flush_remaining(self) -> None:
        if self._buffer:
            self._start_flush()

    def _start_flush(self) -> None:
        if self._flush_task is None:
            self._flush_task = asyncio.Task(
                self._flush(), loop=asyncio.get_running_loop(), eager_start=True
            )

    async def _flush(self) -> None:
        error: Exception | None = StorageError("The event loop stopped during an append.")
        try:
            await asyncio.sleep(0)  # Parallel steps add their records meanwhile.
            while not await self._try_append():
                pass
            error = None
        except Exception as raised:
            error = raised
        finally:
            waiters, self._waiters, self._flush_task = self._waiters, [], None
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(error)

    async def _try_append(self) -> bool:
        """Make one attempt, and say whether the buffer is empty."""
        if self._lost_error:
            raise self._lost_error
        try:
            if self._needs_reload:
                await self._reload()
            now, is_running = time.time(), self._status == "running"
            if self._buffer or (is_running and now - self._appended_at >= LEASE_SECONDS / 3):
                batch = self._buffer.copy()
                state = self._create_state(self._status, now, is_running * (now + LEASE_SECONDS))
                self._version = await self._journal.append(state, batch, expected=self._version)
                self._stored_count += len(batch)
                self._appended_at = now
                del self._buffer[: len(batch)]
        except ConflictError:
            if self._lost_error or self._version == self._stale_version:
                raise  # The reload changed nothing, so another attempt would fail in the same way.
            self._needs_reload, self._stale_version = True, self._version
            return False
        except StorageError:
            self._needs_reload = True  # The append may have been applied.
            self._outage_started_at = self._outage_started_at or time.monotonic()
            outage_seconds = time.monotonic() - self._outage_started_at
            has_results = any(isinstance(record, _RESULT_TYPES) for record in self._buffer)
            if not has_results or outage_seconds >= MAX_OUTAGE_SECONDS:
                raise
            await asyncio.sleep(min(outage_seconds, 1.0) + 0.01)
            return False
        self._needs_reload, self._outage_started_at = False, None
        if self._timer is None and self._status == "running":
            self._open_writers.add(self)
            self._schedule_poll()
        return not self._buffer

    async def _reload(self) -> None:
        state, records = await self._journal.load(self._run_id)
        if records.version == self._version:
            return
        added = records[self._stored_count :]
        entries = [record for record in added if isinstance(record, InboxEntry)]
        written = [_identify(record) for record in added if not isinstance(record, InboxEntry)]
        is_deleted = state is None or len(records) < self._stored_count
        if is_deleted or written != [_identify(record) for record in self._buffer[: len(written)]]:
            action = "deleted" if is_deleted else "claimed"
            self._lost_error = ConflictError(
                f"Another worker has {action} the run {self._run_id!r}."
            )
            self._on_lost(self._lost_error)
            raise self._lost_error
        del self._buffer[: len(written)]
        self._version, self._stored_count = records.version, len(records)
        if self._buffer and prevents_end(entries, self._status):
            self._status = "running"
            self._buffer.pop()
        for entry in entries:
            self._on_input(entry)

    def _schedule_poll(self) -> None:
        interval = max(POLL_INTERVAL_SECONDS, len(self._open_writers) / MAX_POLLS_PER_SECOND)
        interval = min(interval, LEASE_SECONDS / 3)
        self._timer = asyncio.get_running_loop().call_later(interval, self._poll, interval)

    def _poll(self, interval: float) -> None:
        """Look for input and renew the lease, unless appends are doing both anyway."""
        if self._flush_task is None and time.time() - self._appended_at >= interval / 2:
            self._needs_reload = True
            self._start_flush()
        if not self._lost_error:
            self._schedule_poll()


def _identify(record: Any) -> tuple[type, str, float]:
    """A worker's first record has a random key, so no other worker's records can match."""
    return type(record), getattr(record, "key", ""), getattr(record, "time", 0.0)
