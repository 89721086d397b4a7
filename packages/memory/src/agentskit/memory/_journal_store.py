"""The journal over any backend."""

import secrets
import sys
from collections.abc import Mapping, Sequence

from agentskit.core import (
    ConfigError,
    Event,
    InboxEntry,
    Log,
    RunState,
    RunStatus,
    StorageError,
)

from ._backend import KEY_LENGTH, Head, Input, JournalBackend
from ._cache import SnapshotCache
from ._log_store import (
    LogStore,
    encode_position,
    generate_version_step,
    validate_limit,
    validate_records,
    validate_time,
)
from ._records import encode_batch, hash_id
from ._run_index import (
    FINISHED_STATUSES,
    RunQuery,
    build_children_range,
    build_deletion_ranges,
    build_run_entries,
    decode_run_state,
    encode_run_label,
    validate_state,
)

_MAX_CACHED_IDLE_RUNS = 32


class JournalStore(LogStore):
    """A `Journal`, which see for the rules."""

    _kind = "run"
    _backend: JournalBackend

    def __init__(self, backend: JournalBackend, cache_bytes: int) -> None:
        super().__init__(backend)
        # Running runs are polled, so all are cached. Of the rest only the latest few are, so
        # memory does not grow with the number of runs that have paused or finished.
        self._running_cache = SnapshotCache(cache_bytes)
        self._idle_cache = SnapshotCache(cache_bytes, _MAX_CACHED_IDLE_RUNS)

    async def load(self, run_id: str, /) -> tuple[RunState | None, Log[Event]]:
        """The run's state and records. It always asks the store, but decodes only what is new."""
        key = hash_id(run_id)
        cached = self._running_cache.get(key) or self._idle_cache.get(key)
        snapshot = await self._read_log(run_id, key, cached)
        self._evict_run(key)
        if snapshot.head.label is None:
            return None, snapshot.log
        state = self._decode_state(snapshot.head, run_id)
        (self._running_cache if state.status == "running" else self._idle_cache).put(key, snapshot)
        return state, snapshot.log

    async def append(self, state: RunState, records: Sequence[Event], /, *, expected: int) -> int:
        """Durably add records and replace the state. A stale `expected` raises `ConflictError`."""
        validate_state(state)
        validate_records(records, Event, "core's events")
        version = await self._write_log(
            state.run_id,
            records,
            expected,
            updated_at=float(state.updated_at),
            label=encode_run_label(state),
            entries=build_run_entries(state),
        )
        if state.status != "running":
            key = hash_id(state.run_id)
            if state.status in FINISHED_STATUSES:
                self._evict_run(key)
            elif snapshot := self._running_cache.pop(key):
                self._idle_cache.put(key, snapshot)
        return version

    async def append_input(self, run_id: str, entry: InboxEntry, /) -> bool:
        """Durably add `entry` at whatever version the run has. An unknown run returns `False`."""
        key = hash_id(run_id)
        validate_records([entry], InboxEntry, "an InboxEntry as input")
        validate_time("InboxEntry.time", entry.time)
        batch = encode_batch(secrets.randbits(63), [entry])
        if not (head := await self._read_head(key)):
            return False
        time, step = float(entry.time), generate_version_step()
        request = Input(key, head.version, step, batch, time, encode_position(time))
        return await self._backend.append_input(request)

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        session: str | None = None,
        name: str | None = None,
        parent_id: str | None = None,
        top_level: bool = False,
        metadata: Mapping[str, str] | None = None,
        due_before: float | None = None,
        limit: int | None = None,
        after: RunState | None = None,
    ) -> Sequence[RunState]:
        """The runs that match every condition; see `Journal.runs`. A damaged entry is omitted."""
        validate_limit(limit)
        metadata = {} if metadata is None else metadata
        query = RunQuery(status, session, name, parent_id, top_level, metadata, due_before, after)
        return await self._query_index(query.build_partitions(), query.match_head, limit)

    async def delete(
        self, *, run_id: str | None = None, session: str | None = None, before: float | None = None
    ) -> int:
        """Delete the runs that match every condition, each atomically with its descendants.

        `before` is a Unix time, and selects only finished top-level runs. The count includes
        descendants.
        """
        if run_id is None and session is None and before is None:
            raise ConfigError("Say which runs to delete: give run_id=, session= or before=.")
        if session is not None:
            hash_id(session)  # Validates the type.
        if before is not None:
            validate_time("before", before)
        ranges = build_deletion_ranges(session, before)
        if run_id is None:
            return sum([await self._erase_range(r, guarded=before is not None) for r in ranges])

        key = hash_id(run_id)
        if session is None and before is None:  # Reads no label, so a damaged run is deleted too.
            return await self._erase_logs([key], ()) or 0
        while head := await self._read_head(key):
            entries = build_run_entries(self._decode_state(head, run_id)).split()
            selected = [
                e + key for e in entries for start, stop in ranges if start < e + key < stop
            ]
            if not selected:
                break
            count = await self._erase_logs([key], () if before is None else selected)
            if count is not None:
                return count
            if await self._read_head(key) == head:
                raise StorageError(
                    f"The index of {self._describe_log(run_id)} is damaged. "
                    "Delete the run by run_id= alone."
                )
        return 0

    async def _erase_logs(self, keys: Sequence[str], required_entries: Sequence[str]) -> int | None:
        tree_keys, deleted_count = set(keys), 0
        pending_keys = [*tree_keys, *await self._collect_descendants(tree_keys)]
        while pending_keys:
            step = generate_version_step()
            count = await self._backend.erase_logs(pending_keys, required_entries, step)
            if count is None:
                return None
            for key in pending_keys:
                self._evict_run(key)
            deleted_count, required_entries = deleted_count + count, ()
            # A running run may have started a child since the previous scan.
            pending_keys = await self._collect_descendants(tree_keys)
        return deleted_count

    async def _collect_descendants(self, tree_keys: set[str]) -> list[str]:
        """Add the descendants of `tree_keys` to it, and return those that it lacked."""
        descendant_keys: list[str] = []
        parent_keys = tree_keys
        while parent_keys:
            ranges = [build_children_range(key) for key in parent_keys]
            entries = await self._backend.scan_index(ranges, sys.maxsize)
            parent_keys = {entry[-KEY_LENGTH:] for entry in entries} - tree_keys
            tree_keys |= parent_keys
            descendant_keys += parent_keys
        return descendant_keys

    def _evict_run(self, key: str) -> None:
        self._running_cache.pop(key)
        self._idle_cache.pop(key)

    def _decode_state(self, head: Head, run_id: str) -> RunState:
        try:
            return decode_run_state(head)
        except StorageError as error:
            log_name = self._describe_log(run_id)
            raise StorageError(f"Cannot read the entry of {log_name}. {error}") from error
