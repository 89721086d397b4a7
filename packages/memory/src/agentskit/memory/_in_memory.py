"""Stores that last as long as the process."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass, field

from ._backend import Head, IndexRange, Input, Read, Tail, Write, advance_wake_entries
from ._cache import CACHE_BYTES
from ._chat_store import MemoryStore
from ._fork import create_fork_safe_lock
from ._journal_store import JournalStore


class InMemoryMemory(MemoryStore):
    """Chat memory in this process. It encodes like the others, so tests on it carry over."""

    def __init__(self, *, cache_bytes: int = CACHE_BYTES) -> None:
        super().__init__(_InMemoryBackend(), cache_bytes)


class InMemoryJournal(JournalStore):
    """A journal in this process: runs can pause and resume, but do not survive a crash."""

    def __init__(self, *, cache_bytes: int = CACHE_BYTES) -> None:
        super().__init__(_InMemoryBackend(), cache_bytes)


@dataclass(slots=True)
class _StoredLog:
    head: Head = field(default_factory=Head)
    batches: list[str] = field(default_factory=list)
    entries: str = ""


class _InMemoryBackend:
    location = "this process"

    def __init__(self) -> None:
        self._logs: dict[str, _StoredLog] = {}
        self._index: list[str] = []
        self._lock = create_fork_safe_lock()  # Each thread may run an event loop of its own.

    async def read_logs(self, reads: Sequence[Read]) -> list[Tail | None]:
        with self._lock:
            return [self._read_log(*read) for read in reads]

    async def write_logs(self, writes: Sequence[Write]) -> list[bool]:
        with self._lock:
            return [self._write_log(write) for write in writes]

    async def append_input(self, request: Input) -> bool:
        with self._lock:
            log = self._logs.get(request.key)
            if not log or log.head.label is None:
                return False
            head = log.head
            log.head = head._replace(
                version=head.version + request.version_step,
                record_count=head.record_count + 1,
                input_time=min(
                    time for time in (head.input_time, request.time) if time is not None
                ),
            )
            log.batches.append(request.batch)
            self._set_entries(request.key, advance_wake_entries(log.entries, request.position))
            return True

    async def scan_index(self, ranges: Sequence[IndexRange], limit: int) -> list[str]:
        entries = []
        with self._lock:
            for start, stop in ranges:
                first = bisect_right(self._index, start)
                entries += self._index[first : min(bisect_left(self._index, stop), first + limit)]
        return entries

    async def erase_logs(
        self, keys: Sequence[str], required_entries: Sequence[str], version_step: int
    ) -> int | None:
        with self._lock:
            for entry in required_entries:
                if bisect_left(self._index, entry) == bisect_right(self._index, entry):
                    return None
            keys = [key for key in keys if key in self._logs and self._logs[key].head.label]
            for key in keys:
                self._set_entries(key, "")
                self._logs[key] = _StoredLog(Head(self._logs[key].head.version + version_step))
            return len(keys)

    async def aclose(self) -> None:
        pass

    def _read_log(self, key: str, start: int | None, known_version: int) -> Tail | None:
        log = self._logs.get(key) or _StoredLog()
        if log.head.version == known_version:
            return None
        if start is None:
            return Tail(log.head)
        return Tail(log.head, log.batches[start:], max(len(log.batches) - 1, 0))

    def _write_log(self, write: Write) -> bool:
        log = self._logs.get(write.key) or _StoredLog()
        if log.head.version != write.expected_version:
            return False
        self._logs[write.key] = log
        if write.truncate:
            log.head, log.batches = Head(), []
        if write.batch:
            log.batches.append(write.batch)
        record_count = log.head.record_count + write.record_count
        title = log.head.title or write.title
        log.head = Head(write.version, record_count, write.updated_at, write.label, title)
        if log.entries != write.entries:
            self._set_entries(write.key, write.entries)
        return True

    def _set_entries(self, key: str, entries: str) -> None:
        log = self._logs[key]
        old_entries, new_entries = set(log.entries.split()), set(entries.split())
        for entry in old_entries - new_entries:
            del self._index[bisect_left(self._index, entry + key)]
        for entry in new_entries - old_entries:
            insort(self._index, entry + key)
        log.entries = entries
