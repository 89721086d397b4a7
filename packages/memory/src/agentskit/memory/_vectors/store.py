"""The rules of `VectorMemory`, written once for every backend."""

import asyncio
import json
from abc import ABC, abstractmethod
from array import array
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import NamedTuple

from agentskit.core import ConfigError, Document, Filter, StorageError
from agentskit.core.threads import run_in_thread

from .rows import FORMAT, Condition, Row, condition_of, document_of, key_of, row_of, unit

_MOST_HITS = 2**30  # sys.maxsize, for "all", would overflow a backend's limit
_MAX_INLINE_ROWS = 32  # Encoding more than this on the event loop would delay other tasks.
_DECODED_RECORDS_PER_YIELD = 512

Hit = tuple[str | bytes, float]
"""A record and its score."""


class Space(NamedTuple):
    """What kind of vectors a store holds."""

    model: str
    width: int

    def encode(self) -> str:
        """The store's header, which also gives the version of its layout."""
        return json.dumps({"format": FORMAT, "model": self.model, "width": self.width})

    def check(self, header: str | bytes, place: str) -> None:
        """Refuse to mix these vectors with those of a store that has this header."""
        held = read_header(header, place)
        if held != self:
            raise ConfigError(
                f"{place} holds vectors of {held.model!r} with {held.width} numbers, which cannot "
                f"be compared with those of {self.model!r} with {self.width}. Use the same "
                "embedder as before, or a new store."
            )


def read_header(header: str | bytes, place: str) -> Space:
    """Decode a header, refusing a store that another release laid out."""
    try:
        fields = json.loads(header)
        if fields["format"] == FORMAT:
            return Space(fields["model"], fields["width"])
    except (ValueError, LookupError, TypeError) as error:
        raise StorageError(f"{place} is damaged, or is not an AgentsKit vector store.") from error
    raise StorageError(
        f"{place} has format version {fields['format']}, and this release reads version {FORMAT}. "
        "It was left untouched. Upgrade agentskit-memory to use a newer format."
    )


class VectorStore(ABC):
    """Checks and encodes what it is given, before its backend sees any of it."""

    async def store(
        self,
        documents: Sequence[Document],
        vectors: Sequence[Sequence[float]],
        /,
        *,
        model: str,
        replace: Filter | None = None,
    ) -> None:
        """Add documents, overwriting any with the same id, and delete others that pass `replace`.

        The write is all or nothing, and cancellation waits for one that has begun.
        """
        if len(documents) != len(vectors):
            raise ConfigError(f"There are {len(documents)} documents but {len(vectors)} vectors.")
        doomed = _doomed(replace)
        if len(documents) <= _MAX_INLINE_ROWS:
            rows = _create_rows(documents, vectors)
        else:
            rows = await run_in_thread(_create_rows, list(documents), list(vectors))
        widths = sorted({len(row.vector) for row in rows})
        if len(widths) > 1:
            raise ConfigError(f"The vectors differ in width: {widths}. Use one embedder.")
        if rows or doomed:
            space = Space(model, widths[0]) if rows else None
            await self._write(rows, space, [row.key for row in rows], doomed)

    async def delete(self, *, ids: Sequence[str] = (), filter: Filter | None = None) -> None:
        """Delete the documents with these ids, and those that pass `filter`, as one write."""
        if isinstance(ids, str):
            raise ConfigError(f"ids= takes a list, such as [{ids!r}].")
        keys, doomed = [key_of(id) for id in ids], _doomed(filter)
        if keys or doomed:
            await self._write([], None, keys, doomed)

    async def documents(self, *, filter: Filter | None = None) -> AsyncIterator[Document]:
        """The stored documents that pass `filter`, in any order."""
        condition = condition_of(filter)
        if all(condition):
            async for records in self._scan(condition):
                for count, record in enumerate(records, 1):
                    yield document_of(record)
                    if not count % _DECODED_RECORDS_PER_YIELD:
                        await asyncio.sleep(0)

    async def search(
        self,
        vector: Sequence[float],
        /,
        *,
        model: str,
        top_k: int = 5,
        threshold: float | None = None,
        filter: Filter | None = None,
    ) -> list[Document]:
        """The best matches that pass `filter` and score above `threshold`; ties go by id.

        A score is a cosine, to six decimal places.
        """
        query = unit(vector, "The query's vector")
        space = Space(model, len(query))
        hits = await self._best(
            lambda count, condition: self._nearest(query, space, count, condition), top_k, filter
        )
        return [hit for hit in hits if threshold is None or (hit.score or 0.0) > threshold]

    async def aclose(self) -> None:  # noqa: B027
        """Free what it holds open. It stays usable, and a script need not call this."""

    async def _best(
        self,
        fetch: Callable[[int, Condition], Awaitable[Sequence[Hit]]],
        top_k: int,
        filter: Filter | None,
        *,
        fetch_all_ties: bool = True,
    ) -> list[Document]:
        """The first `top_k` by score and then id, from a backend that cuts a tie anywhere."""
        if not isinstance(top_k, int) or top_k < 0:
            raise ConfigError(f"top_k must be a whole number, 0 or more, and is {top_k!r}.")
        condition = condition_of(filter)
        if not top_k or not all(condition):
            return []
        # A few spare hits settle most ties without a second search.
        count = min(top_k, _MOST_HITS) + 8
        while True:
            hits = [(round(score, 6), record) for record, score in await fetch(count, condition)]
            hits.sort(key=lambda hit: -hit[0])
            if not fetch_all_ties or len(hits) < count or hits[-1][0] < hits[top_k - 1][0]:
                break
            count *= 8
        lowest = hits[:top_k][-1][0] if hits else 0.0
        found = [(-score, document_of(record, score)) for score, record in hits if score >= lowest]
        found.sort(key=lambda hit: (hit[0], hit[1].id))
        return [document for _, document in found[:top_k]]

    @abstractmethod
    async def _write(
        self, rows: Sequence[Row], space: Space | None, keys: Sequence[str], doomed: Condition
    ) -> None:
        """At once, delete the rows with `keys` or, if it has any sets, `doomed`; then add `rows`.

        `space` is given when there are rows. The first one is recorded, and others are refused.
        """

    @abstractmethod
    def _scan(self, condition: Condition) -> AsyncIterator[Sequence[str | bytes]]:
        """The records that pass, a page at a time."""

    @abstractmethod
    async def _nearest(
        self, vector: array[float], space: Space, count: int, condition: Condition
    ) -> Sequence[Hit]:
        """Of the rows that pass, the `count` with the largest dot product, in any order."""


def _create_rows(documents: Sequence[Document], vectors: Sequence[Sequence[float]]) -> list[Row]:
    """One row for each id, from the last document that has it."""
    return list({row.key: row for row in map(row_of, documents, vectors, strict=True)}.values())


def _doomed(filter: Filter | None) -> Condition:
    condition = condition_of(filter)
    if filter is not None and not condition:
        raise ConfigError("An empty filter would delete every document. Give a key, or ids.")
    return condition if all(condition) else []
