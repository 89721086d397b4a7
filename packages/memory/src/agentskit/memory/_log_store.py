"""What chat memories and journals share: cached reads, guarded writes and index queries."""

import asyncio
import logging
import math
import os
import reprlib
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from agentskit.core import ConfigError, ConflictError, Log, StorageError
from agentskit.core.redaction import redact_log_record
from agentskit.core.threads import run_in_thread

from ._backend import (
    KEY_LENGTH,
    STAMP_LENGTH,
    Backend,
    Head,
    IndexRange,
    Kind,
    Read,
    Tail,
    Write,
)
from ._cache import Snapshot
from ._grouping import RequestGrouper
from ._records import decode_batches, encode_batch, hash_id
from ._worker import UncancellableFuture

RANGE_END = "~"
"""Sorts after every character of an index entry."""

# Encoding or decoding more than this moves to a thread, so that the event loop stays responsive.
_MAX_INLINE_RECORDS = 256
_MAX_INLINE_BYTES = 128 * 1024

_MAX_SCAN_SIZE = 1000
_ERASE_PAGE_SIZE = 250
_EMPTY_SNAPSHOT = Snapshot()

_logger = logging.getLogger("agentskit.memory")
_logger.addFilter(redact_log_record)
_shorten = reprlib.Repr(maxstring=100).repr


class Partition(NamedTuple):
    """Index entries of the form prefix + position + key, with bounds on position + key.

    Each of `prefixes` alone covers every match, at the same positions. An entry's position may
    be earlier than its item's, but never later.
    """

    prefixes: Sequence[str]
    start: str = ""
    stop: str = RANGE_END


def encode_position(number: float) -> str:
    """16 hexadecimal digits that sort as the numbers do."""
    bits = int.from_bytes(struct.pack(">d", number + 0.0))  # The addition turns -0.0 into 0.0.
    return f"{bits ^ (2**64 - 1 if bits >> 63 else 2**63):016x}"


def generate_version_step() -> int:
    """Positive, so that no version repeats, and random, so that a writer recognises its own."""
    return 1 + int.from_bytes(os.urandom(4))


def validate_time(name: str, value: object) -> None:
    if not isinstance(value, (int, float)) or math.isnan(value):
        raise ConfigError(f"{name} must be a Unix time in seconds, not {value!r}.")


def validate_limit(limit: object) -> None:
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise ConfigError(f"limit must be None or an integer of at least 0, not {limit!r}.")


def validate_records(records: Sequence[object], record_type: Any, type_name: str) -> None:
    """Refuse other types now, because once stored they would fail every later load."""
    if not isinstance(records, (list, Sequence)):
        raise ConfigError(f"Pass the records as a list, not as {type(records).__name__}.")
    for record in records:
        if not isinstance(record, record_type):
            raise ConfigError(f"This store holds {type_name}, not {type(record).__name__}.")


class LogStore:
    _kind: ClassVar[Kind]

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._reads = RequestGrouper[Read](backend.read_logs)
        self._writes = RequestGrouper[Write](backend.write_logs)
        self._reported_keys: set[str] = set()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} in {self._backend.location}>"

    async def aclose(self) -> None:
        """Release connections and threads. This is optional, and the store stays usable."""
        await self._backend.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _describe_log(self, identifier: str) -> str:
        return f"{self._kind} {_shorten(identifier)} in {self._backend.location}"

    async def _read_head(self, key: str) -> Head | None:
        tail = await self._reads.submit(Read(key), asyncio.Future[Tail | None]())
        return tail.head if tail and tail.head.label is not None else None

    async def _read_log(self, identifier: str, key: str, cached: Snapshot | None) -> Snapshot:
        """The current log, reusing `cached` if the store still holds its last batch."""
        cached = cached or _EMPTY_SNAPSHOT
        read = Read(key, cached.cursor, cached.log.version)
        tail: Tail | None = await self._reads.submit(read, asyncio.Future())
        if tail is None:
            return cached
        head, batches, cursor = tail
        stamp = batches[-1][:STAMP_LENGTH] if batches else ""
        if cached.log:
            if not batches or batches[0][:STAMP_LENGTH] != cached.stamp:
                return await self._read_log(identifier, key, None)  # Replaced or restored.
            batches = batches[1:]

        byte_count = sum(map(len, batches))
        log_name = self._describe_log(identifier)
        if byte_count > _MAX_INLINE_BYTES:
            records = await run_in_thread(decode_batches, batches, len(cached.log), log_name)
        else:
            records = decode_batches(batches, len(cached.log), log_name)
        log = Log(cached.log + tuple(records), head.version)
        if head.record_count != len(log):
            raise StorageError(
                f"The {log_name} is damaged: it has {len(log)} records, not {head.record_count}."
            )
        byte_count += cached.byte_count + len(str(head.label)) - len(str(cached.head.label))
        return Snapshot(head, log, cursor, stamp, byte_count)

    async def _write_log(
        self,
        identifier: str,
        records: Sequence[object],
        expected: int,
        *,
        updated_at: float,
        label: str,
        entries: str,
        title: str = "",
        truncate: bool = False,
    ) -> int:
        key = hash_id(identifier)
        if not isinstance(expected, int) or not 0 <= expected < 2**63 - 2**32:
            raise ConfigError(f"expected={expected!r} is not a version. Pass the one from `load`.")
        version, count = expected + generate_version_step(), len(records)
        if count > _MAX_INLINE_RECORDS:
            batch = await run_in_thread(encode_batch, version, tuple(records))
        else:
            batch = encode_batch(version, records) if records else ""
        write = Write(
            key, int(expected), version, truncate, batch, count, updated_at, label, title, entries
        )
        if not await self._writes.submit(write, UncancellableFuture(), len(batch)):
            raise ConflictError(
                f"Another writer has changed {self._describe_log(identifier)}. "
                "Load it and try again."
            )
        return version

    async def _query_index[Item](
        self,
        partitions: Sequence[Partition],
        match_head: Callable[[Head], tuple[str, Item] | None],
        limit: int | None,
    ) -> list[Item]:
        """The first `limit` items in order of position, then key.

        `match_head` returns a log's exact position and item, or `None` to exclude it. Each round
        scans under the next of a partition's prefixes and continues from the shared cursor, so
        the most selective prefix bounds the cost.
        """
        limit = sys.maxsize if limit is None else limit
        matches: dict[str, tuple[str, Item]] = {}
        cursor, scan_size, round_index = "", min(limit + 1, _MAX_SCAN_SIZE), 0
        if limit == sys.maxsize and all(len(partition.prefixes) == 1 for partition in partitions):
            scan_size = limit  # Every entry is needed, and one scan reads them at one instant.
        while partitions and limit:
            ranges = []
            for prefixes, start, stop in partitions:
                prefix = prefixes[round_index % len(prefixes)]
                ranges.append((prefix + max(start, cursor), prefix + stop))
            entries = await self._backend.scan_index(ranges, scan_size)
            suffixes = sorted([entry[len(prefix) :] for entry in entries])[:scan_size]
            matches |= await self._match_heads(suffixes, match_head)
            if len(suffixes) < scan_size:
                break
            cursor = suffixes[-1]
            # Matches after the cursor do not count yet: an unscanned item may precede them.
            if len(matches) >= limit and (
                sum(sort_key <= cursor for sort_key, _ in matches.values()) >= limit
            ):
                break
            scan_size, round_index = min(2 * scan_size, _MAX_SCAN_SIZE), round_index + 1
        return [item for _, item in sorted(matches.values())[:limit]]

    async def _match_heads[Item](
        self, entries: Iterable[str], match_head: Callable[[Head], tuple[str, Item] | None]
    ) -> dict[str, tuple[str, Item]]:
        """The sort key and item of each matching log, by key. A damaged head is skipped."""
        reads = [Read(entry[-KEY_LENGTH:]) for entry in entries]
        matches = {}
        for offset in range(0, len(reads), _MAX_SCAN_SIZE):
            page = reads[offset : offset + _MAX_SCAN_SIZE]
            for read, tail in zip(page, await self._backend.read_logs(page), strict=True):
                if isinstance(tail, StorageError):
                    raise tail
                try:
                    if tail and tail.head.label is not None and (match := match_head(tail.head)):
                        matches[read.key] = (match[0] + read.key, match[1])
                except (StorageError, TypeError, ValueError) as error:
                    if read.key not in self._reported_keys:  # A worker lists continually.
                        self._reported_keys.add(read.key)
                        log_name = self._describe_log(read.key)
                        _logger.warning("Listings omit the hashed %s. %s", log_name, error)
        return matches

    async def _erase_range(self, index_range: IndexRange, *, guarded: bool) -> int:
        """Delete the logs in `index_range`. If `guarded`, spare any that leaves it meanwhile."""
        (start, stop), deleted_count = index_range, 0
        while entries := await self._backend.scan_index([(start, stop)], _ERASE_PAGE_SIZE):
            keys = [entry[-KEY_LENGTH:] for entry in entries]
            count = await self._erase_logs(keys, entries if guarded else ())
            if count is not None:
                start, deleted_count = max(entries), deleted_count + count
        return deleted_count

    async def _erase_logs(self, keys: Sequence[str], required_entries: Sequence[str]) -> int | None:
        """As `Backend.erase_logs`, and evicts the logs from the cache."""
        raise NotImplementedError
