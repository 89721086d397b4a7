"""Decoded logs, kept so that a load reads and decodes only new batches."""

import sys
from collections import OrderedDict
from typing import Any, NamedTuple

from agentskit.core import Log

from ._backend import Head
from ._fork import create_fork_safe_lock

CACHE_BYTES = 32 * 1024 * 1024
_ENTRY_OVERHEAD_BYTES = 512  # Bounds the number of tiny logs.
_MAX_LARGE_LOGS = 4


class Snapshot(NamedTuple):
    """A log as it was last read. `cursor` and `stamp` locate and identify its last batch."""

    head: Head = Head()
    log: Log[Any] = Log()
    cursor: int = 0
    stamp: str = ""
    byte_count: int = _ENTRY_OVERHEAD_BYTES


class SnapshotCache:
    """A thread-safe LRU cache of `capacity` stored bytes and `max_count` logs.

    A log of over half the capacity would evict most others, yet is the most expensive to decode
    again. The latest few of those are kept in addition, unless `capacity` is 0.
    """

    def __init__(self, capacity: int, max_count: int = sys.maxsize) -> None:
        self._capacity, self._max_count, self._byte_count = capacity, max_count, 0
        self._small = OrderedDict[str, Snapshot]()
        self._large = OrderedDict[str, Snapshot]()
        self._lock = create_fork_safe_lock()

    def get(self, key: str) -> Snapshot | None:
        return self._small.get(key) or self._large.get(key)

    def put(self, key: str, snapshot: Snapshot) -> None:
        with self._lock:
            self._remove(key)
            if snapshot.byte_count <= self._capacity // 2:
                self._small[key] = snapshot
                self._byte_count += snapshot.byte_count
            elif self._capacity:
                self._large[key] = snapshot
            while self._small and (
                self._byte_count > self._capacity or len(self._small) > self._max_count
            ):
                self._remove(next(iter(self._small)))
            if len(self._large) > _MAX_LARGE_LOGS:
                self._large.popitem(last=False)

    def pop(self, key: str) -> Snapshot | None:
        with self._lock:
            return self._remove(key)

    def _remove(self, key: str) -> Snapshot | None:
        if snapshot := self._small.pop(key, None):
            self._byte_count -= snapshot.byte_count
        return snapshot or self._large.pop(key, None)
