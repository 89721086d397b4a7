"""Searching one version of a LanceDB table.

Most of a search's time goes on fetching scattered rows from disk, so a small table is read into
memory once. A large one is searched where it lies.
"""

import itertools
from array import array
from typing import Any

from .matrix import nearest_rows
from .ngrams import expand_query
from .rows import Condition, searchable
from .store import Hit

_FEW_NUMBERS = 2**23  # 32 MiB of vectors; from here on a quantised search is as quick
_FEW_BYTES = 128 * 2**20  # on disk, with the text
_EVERY_PARTITION = 2**20


def has_many_vectors(table: Any) -> bool:
    """Whether the vectors are worth quantising, and are too many to keep in memory."""
    return bool(len(table) * width_of(table) >= _FEW_NUMBERS)


def width_of(table: Any) -> int:
    """How many numbers each vector has."""
    return int(table.schema.field("vector").type.list_size)


def sql(condition: Condition) -> str:
    """A condition as LanceDB reads it."""
    return " AND ".join(f"array_has_any(labels, {list(labels)})" for labels in condition)


def restrict(search: Any, condition: Condition) -> Any:
    """`search`, among the rows that pass."""
    return search.where(sql(condition), prefilter=True) if condition else search


def create_searcher(table: Any, previous: OnDisk | InMemory | None) -> OnDisk | InMemory:
    """The quicker way to search `table`, which must be held at one version.

    `previous` is the searcher of an earlier version of the same table, whose rows may be reused.
    """
    if has_many_vectors(table) or table.stats()["total_bytes"] > _FEW_BYTES:
        return OnDisk(table)
    return InMemory(table, previous if isinstance(previous, InMemory) else None)


class OnDisk:
    """Leaves all to LanceDB."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def nearest(self, vector: array[float], count: int, condition: Condition) -> list[Hit]:
        """The rows with the largest dot product."""
        search = self._table.search(vector.tolist(), "vector").distance_type("dot")
        # By default it would look only in the nearest parts of an index.
        search = search.refine_factor(2).nprobes(_EVERY_PARTITION)
        found = _columns(restrict(search, condition).limit(count), "record", "_distance")
        return [(record, 1 - distance) for record, distance in found]

    def matching(self, words: str, count: int, condition: Condition) -> list[Hit]:
        """The rows with the best BM25 score."""
        return _columns(_match(self._table, words, count, condition), "record", "_score")


class InMemory:
    """Holds the records and the vectors. LanceDB only says which rows match or pass."""

    def __init__(self, table: Any, previous: InMemory | None) -> None:
        self._table = table
        self._records: list[str] = []
        self._places: dict[int, int] = {}
        self._matrices: list[Any] = []
        self._max_row_id: int = -1
        search = table.search().select(["record", "vector"]).with_row_id(True).limit(None)
        if previous and previous._records:
            # A row's id is its address. Stored rows never change, and new ones get higher ids,
            # so the earlier rows can be reused if none of them has been deleted or moved.
            is_new = f"_rowid > {previous._max_row_id}"
            new_count = len(_columns(table.search().where(is_new).limit(None), "_rowid"))
            if len(table) == len(previous._records) + new_count:
                search, self._max_row_id = search.where(is_new), previous._max_row_id
                self._records, self._places = previous._records.copy(), previous._places.copy()
                self._matrices = previous._matrices.copy()
        rows = search.to_arrow()
        row_ids = rows["_rowid"].to_pylist()
        self._max_row_id = max(row_ids, default=self._max_row_id)
        self._places.update(zip(row_ids, itertools.count(len(self._records))))
        self._records += rows["record"].to_pylist()
        numbers = rows["vector"].combine_chunks().flatten().to_numpy()
        self._matrices.append(numbers.reshape(-1, width_of(table)))

    def nearest(self, vector: array[float], count: int, condition: Condition) -> list[Hit]:
        """The rows with the largest dot product."""
        among = None
        if condition:
            passing = _columns(restrict(self._table.search(), condition).limit(None), "_rowid")
            among = [self._places[id] for (id,) in passing]
        found = nearest_rows(self._matrices, among, vector, count)
        return [(self._records[place], score) for place, score in found]

    def matching(self, words: str, count: int, condition: Condition) -> list[Hit]:
        """The rows with the best BM25 score."""
        found = _columns(_match(self._table, words, count, condition), "_rowid", "_score")
        return [(self._records[self._places[id]], score) for id, score in found]


def _match(table: Any, words: str, count: int, condition: Condition) -> Any:
    from lancedb.query import MatchQuery

    # Given a string, LanceDB would take quotes in it for a phrase.
    query = MatchQuery(expand_query(searchable(words)), "text")  # type: ignore[call-arg]
    return restrict(table.search(query), condition).limit(count)


def _columns(search: Any, *names: str) -> list[Any]:
    """A tuple of these columns for each row that `search` finds."""
    found = search.select(list(names)).to_arrow()
    return list(zip(*(found[name].to_pylist() for name in names), strict=True))
