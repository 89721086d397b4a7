"""Keyword search for a store that has none, on an SQLite index in memory."""

import re
import threading
import unicodedata
import weakref
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from agentskit.core import Document, Filter, VectorMemory
from agentskit.core.threads import run_in_thread

from ._filters import passes
from ._queries import UNSPACED_CHARACTER, list_phrases

if TYPE_CHECKING:
    import sqlite3

_UNKNOWN = object()

_Changes = tuple[object, bool, Mapping[Any, Document | None]]


@runtime_checkable
class KeywordSearch(Protocol):
    """A store that searches by keyword itself."""

    async def keyword_search(
        self, query: str, /, *, top_k: int, filter: Filter | None
    ) -> Sequence[Document]:
        """The best matches for any word of a plain-text query, with scores above zero."""


@runtime_checkable
class Revised(Protocol):
    """A store that can say cheaply whether it has changed."""

    async def revision(self) -> object:
        """A value that changes with every write, whoever makes it."""


@runtime_checkable
class ChangeFeed(Protocol):
    """A store that can list its recent writes."""

    async def read_changes(self, since: object, /) -> _Changes:
        """The current revision, whether the rest is a snapshot, and documents by a stable key."""


class KeywordMirror:
    """BM25 over a copy of a store's text. Safe to share between tasks, loops and threads.

    Others may write to the store, so the copy is updated before each search: from the store's
    change feed if it has one, and otherwise by comparing it with all of the store's documents.
    """

    def __init__(self, vectors: VectorMemory) -> None:
        self._vectors = vectors
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._revision: object = _UNKNOWN
        self._documents: dict[int, Document] = {}
        self._row_ids: dict[Hashable, int] = {}
        self._row_id_counter = count()

    async def keyword_search(
        self, query: str, /, *, top_k: int, filter: Filter | None
    ) -> Sequence[Document]:
        """The best matches for any word of `query`."""
        if not (phrases := list_phrases(_normalize(query))):
            return []

        def update_and_search(since: object, changes: _Changes) -> list[Document] | None:
            revision, is_snapshot, documents = changes
            with self._lock:
                if not is_snapshot and self._revision != since:
                    return None  # A concurrent search has updated the copy, so read again.
                database = self._database or self._connect()
                deleted = dict.fromkeys(self._row_ids) if is_snapshot else {}
                self._apply_changes(database, {**deleted, **documents})
                self._revision = revision
                return self._search(database, phrases, top_k, filter)

        while True:
            since = self._revision
            hits = await run_in_thread(update_and_search, since, await self._read_changes(since))
            if hits is not None:
                return hits

    async def _read_changes(self, since: object) -> _Changes:
        vectors = self._vectors
        if isinstance(vectors, ChangeFeed):
            return await vectors.read_changes(None if since is _UNKNOWN else since)
        # Read before the documents, so that a write in between is caught by the next search.
        revision = await vectors.revision() if isinstance(vectors, Revised) else object()
        if revision == since:
            return revision, False, {}
        return revision, True, {document.id: document async for document in vectors.documents()}

    def _connect(self) -> sqlite3.Connection:
        import sqlite3

        self._database = database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, database.close)
        tokenizer = "porter unicode61 remove_diacritics 2"
        database.execute(f"CREATE VIRTUAL TABLE words USING fts5(text, tokenize='{tokenizer}')")
        return database

    def _apply_changes(
        self, database: sqlite3.Connection, documents: Mapping[Hashable, Document | None]
    ) -> None:
        with database:
            for key, document in documents.items():
                row_id = self._row_ids.pop(key, None)
                if row_id is not None and not _same(document, self._documents.pop(row_id)):
                    database.execute("DELETE FROM words WHERE rowid = ?", [row_id])
                    row_id = None
                if document is None:
                    continue
                if row_id is None:
                    row_id = next(self._row_id_counter)
                    text = f"{document.metadata.get('heading') or ''}\n{document.content}"
                    values = [row_id, _split_unspaced(_normalize(text))]
                    database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", values)
                self._row_ids[key], self._documents[row_id] = row_id, document

    def _search(
        self, database: sqlite3.Connection, phrases: list[str], top_k: int, filter: Filter | None
    ) -> list[Document]:
        # Quoted, a word is never an operator.
        expression = " OR ".join(f'"{_split_unspaced(phrase)}"' for phrase in phrases)
        rows = database.execute(
            "SELECT bm25(words) AS cost, rowid FROM words WHERE words MATCH ? ORDER BY cost",
            [expression],
        )
        hits = (
            (document, -cost)
            for cost, row in rows
            if passes((document := self._documents[row]).metadata, filter or {})
        )
        best = list(islice(hits, top_k))
        for hit in hits:  # A tie is cut by id, not by the order in which this process saw it.
            if hit[1] < best[-1][1]:
                break
            best.append(hit)
        rows.close()
        best.sort(key=lambda hit: (-hit[1], hit[0].id))
        # Copied, so that a caller who edits a hit's metadata cannot change what a filter sees.
        return [
            replace(document, score=score, metadata=deepcopy(document.metadata))
            for document, score in best[:top_k]
        ]


def _same(new: Document | None, old: Document) -> bool:
    """Whether the words of a document are as they were."""
    heading = old.metadata.get("heading")
    return new is not None and (new.content, new.metadata.get("heading")) == (old.content, heading)


def _normalize(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().encode(errors="replace").decode()


def _split_unspaced(text: str) -> str:
    """Make each unspaced character a token, so that an n-gram is a phrase.

    The tokens are ASCII, since the tokenizer would drop Thai vowel and tone marks.
    """
    if text.isascii():
        return text
    return re.sub(UNSPACED_CHARACTER, lambda match: f" u{ord(match[0])} ", text)
