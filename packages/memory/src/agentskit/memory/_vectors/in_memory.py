"""Vectors in one numpy matrix, searched exactly."""

import threading
from array import array
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Any

from .._servers import require
from .changes import MAX_LOGGED_KEYS, MAX_LOGGED_WRITES, LoggedVectorStore, LoggedWrite
from .matrix import nearest_rows
from .rows import Condition, Row
from .store import Hit, Space

_PLACE = "This InMemoryVectors"


class InMemoryVectors(LoggedVectorStore):
    """A vector store that lasts as long as the process. Safe to share between threads."""

    def __init__(self) -> None:
        self._numpy = require("numpy", "vectors")
        self._lock = threading.Lock()
        self._header: str | None = None
        self._matrix: Any = None
        self._rows: dict[int, tuple[str, list[str]]] = {}  # by their place in the matrix
        self._places: dict[str, set[int]] = {}  # by label
        self._free: list[int] = []
        self._writes = 0
        self._log: deque[LoggedWrite] = deque(maxlen=MAX_LOGGED_WRITES)

    async def revision(self) -> int:
        """A value that changes with every write."""
        return self._writes

    async def _write(
        self, rows: Sequence[Row], space: Space | None, keys: Sequence[str], doomed: Condition
    ) -> None:
        with self._lock:
            if space:
                self._header = self._header or space.encode()
                space.check(self._header, _PLACE)
                self._reserve(len(self._rows) + len(rows), space.width)
            self._writes += 1
            outdated = self._passing([keys]) | (self._passing(doomed) if doomed else set())
            changed_keys = [*keys, *(self._rows[index][1][0] for index in outdated)]
            if len(changed_keys) <= MAX_LOGGED_KEYS:
                self._log.appendleft(LoggedWrite(self._writes - 1, self._writes, changed_keys))
            for place in outdated:
                self._remove(place)
            for row in rows:
                place = self._free.pop() if self._free else len(self._rows)
                self._matrix[place] = row.vector
                self._rows[place] = (row.record, row.labels)
                for label in row.labels:
                    self._places.setdefault(label, set()).add(place)

    async def _scan(self, condition: Condition) -> AsyncIterator[Sequence[str]]:
        with self._lock:
            records = [self._rows[place][0] for place in self._passing(condition)]
        yield records

    async def _iter_log(self) -> AsyncIterator[LoggedWrite]:
        with self._lock:
            writes = list(self._log)
        for write in writes:
            yield write

    async def _get_records(self, keys: Sequence[str]) -> Sequence[str | None]:
        with self._lock:
            indexes = [self._places.get(key) for key in keys]
            return [self._rows[min(index)][0] if index else None for index in indexes]

    async def _nearest(
        self, vector: array[float], space: Space, count: int, condition: Condition
    ) -> Sequence[Hit]:
        with self._lock:
            if self._header is None:
                return []
            space.check(self._header, _PLACE)
            among = self._passing(condition) if condition else self._rows if self._free else None
            used = self._matrix[: len(self._rows) + len(self._free)]
            found = nearest_rows([used], among, vector, count)
            return [(self._rows[place][0], score) for place, score in found]

    def _passing(self, condition: Condition) -> set[int]:
        sets = [
            set().union(*(self._places.get(label, ()) for label in labels)) for labels in condition
        ]
        return set.intersection(*sets) if sets else set(self._rows)

    def _remove(self, place: int) -> None:
        for label in self._rows.pop(place)[1]:
            self._places[label].discard(place)
            if not self._places[label]:
                del self._places[label]
        self._free.append(place)

    def _reserve(self, size: int, width: int) -> None:
        old = self._matrix
        if old is None or len(old) < size:
            self._matrix = self._numpy.zeros((size * 3 // 2, width), "float32")
            if old is not None:
                self._matrix[: len(old)] = old
