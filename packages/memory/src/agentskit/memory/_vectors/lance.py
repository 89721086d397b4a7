"""Vectors in a LanceDB folder. Each write is one commit, and so atomic."""

import contextlib
import logging
import os
import re
import shutil
import threading
from array import array
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agentskit.core import AgentsKitError, ConfigError, Document, Filter, StorageError
from agentskit.core.threads import run_in_thread

from .._paths import StrPath, make_folder, settle
from .._servers import require
from .._worker import Worker
from .allocator import return_free_memory
from .in_memory import InMemoryVectors
from .lance_maintenance import (
    add_missing_ngrams,
    compact_and_index,
    create_label_index,
    create_text_index,
    erase_deleted_rows,
    has_rows_without_ngrams,
)
from .lance_notes import drop_notes, read_note, revision_of, write_note
from .lance_search import InMemory, OnDisk, create_searcher, restrict, sql
from .lance_snapshot import SNAPSHOT_NOTE, dump_table, load_snapshot
from .ngrams import expand_query
from .rows import Condition, Row, searchable
from .store import Hit, Space, VectorStore, read_header

_TABLE = "agentskit_vectors"
_TABLE_FOLDER = f"{_TABLE}.lance"
_HEADER = b"agentskit"

_ERASURE_MARKER = ".erasure-pending"  # Lets a later write finish an erasure that was interrupted.
_WRITES_PER_TIDY = 32
_LOCK_SECONDS = 600
_MAX_READ_ATTEMPTS = 5  # A writer may delete the files of the version that is being read.

logger = logging.getLogger("agentskit.memory")

_deferring_stores: ContextVar[tuple[object, ...]] = ContextVar("deferring_stores", default=())


class LanceVectors(VectorStore):
    """A vector store in a folder, which is created at the first write. It needs no server.

    Several processes may share it: writers take turns, and readers see each finished write.
    A write that deletes or replaces text erases it from the files before it returns.
    Up to 32 MiB of vectors are searched exactly, in memory. Beyond that a search scores every
    document with 4-bit vectors, and then rescores twice the number asked for with the full ones.
    """

    def __init__(self, path: StrPath) -> None:
        if not find_spec("lancedb"):  # Importing it takes over a second, so that waits for a use.
            require("lancedb", "lance")
        # LanceDB itself takes such addresses, but the writers' lock needs a file system.
        if scheme := re.match(r"[\w+.-]{2,}://", os.fspath(path)):
            raise ConfigError(
                f"LanceVectors takes a folder on this machine, not a URL such as {scheme[0]}. "
                "To share an index between machines, use PostgresVectors or RedisVectors."
            )
        self.path = settle(path)
        self._place = f"The vector store in {self.path}"
        self._writer = Worker()
        self._opening, self._loading = threading.Lock(), threading.Lock()
        self._database: Any = None
        self._table: Any = None
        self._identity: object = None
        self._searcher: tuple[Any, int, OnDisk | InMemory] | None = None
        self._header = b""
        self._untidy_writes = 0
        self._has_checked_ngrams = False

    async def keyword_search(
        self, query: str, /, *, top_k: int = 5, filter: Filter | None = None
    ) -> list[Document]:
        """The best matches by BM25 for any word of `query`, which is plain text."""

        def fetch(count: int, condition: Condition) -> Awaitable[list[Hit]]:
            return self._read(lambda searcher: searcher.matching(query, count, condition))

        if not self._has_checked_ngrams and expand_query(text := searchable(query)) != text:
            await self._writer.run(self._upgrade_search_text)
        return await self._best(fetch, top_k, filter)

    @contextlib.asynccontextmanager
    async def batch_writes(self) -> AsyncIterator[None]:
        """Erase deleted text once, when the block ends, instead of after each write inside it."""
        token = _deferring_stores.set((*_deferring_stores.get(), self))
        try:
            yield
        finally:
            _deferring_stores.reset(token)
            await self._writer.run(self._finish_erasure)

    async def optimize(self) -> None:
        """Index and merge recent writes, which makes searches quicker, and drop old versions.

        `Index.sync` calls it, and so does every 32nd write.
        """
        await self._writer.run(self._optimize)

    async def keep_note(self, name: str, make: Callable[[], Awaitable[bytes]], /) -> None:
        """Keep what `make` works out from the store, until the next write by any process."""
        table = self.path / _TABLE_FOLDER
        revision = await run_in_thread(revision_of, table)
        await run_in_thread(write_note, table, name, await make(), revision)

    async def note(self, name: str, /) -> bytes | None:
        """What `keep_note` kept, or `None` if there has been a write since. It opens no table."""
        return await run_in_thread(read_note, self.path / _TABLE_FOLDER, name)

    async def copy_to_memory(self) -> InMemoryVectors | None:
        """A copy of the store as it is now, or `None` if it is empty or has over 5,000 documents.

        It is for a short-lived process: the copy is kept on disk until the next write, and reading
        it from there takes less time than importing LanceDB.
        """

        def read_or_create_snapshot() -> bytes:
            directory = self.path / _TABLE_FOLDER
            if (snapshot := read_note(directory, SNAPSHOT_NOTE)) is None:
                revision = revision_of(directory)
                with self._reporting():
                    table = self._open()
                    snapshot = b"" if table is None else dump_table(table, self._header)
                write_note(directory, SNAPSHOT_NOTE, snapshot, revision)
            return snapshot

        snapshot = await run_in_thread(read_or_create_snapshot)
        return await load_snapshot(snapshot, self._place) if snapshot else None

    async def aclose(self) -> None:
        """Finish the writes already begun, and let go of the folder."""
        await self._writer.aclose()
        self._close()

    async def _write(
        self, rows: Sequence[Row], space: Space | None, keys: Sequence[str], doomed: Condition
    ) -> None:
        is_batched = self in _deferring_stores.get()
        await self._writer.run(self._commit, rows, space, keys, doomed, is_batched)

    async def _scan(self, condition: Condition) -> AsyncIterator[Sequence[str]]:
        seen_keys: set[str] = set()

        def read_pages() -> Iterator[list[str]]:
            with self._reporting():
                if (table := self._open()) is not None:
                    # In order, it reads the labels. Loading their index would take longer.
                    search = restrict(table.search().scan_in_order(), condition)
                    for batch in search.select(["key", "record"]).limit(None).to_batches(2048):
                        keys, records = batch["key"].to_pylist(), batch["record"].to_pylist()
                        yield [r for k, r in zip(keys, records, strict=True) if k not in seen_keys]
                        seen_keys.update(keys)

        for attempt in range(1, _MAX_READ_ATTEMPTS + 1):
            pages = read_pages()
            try:
                while (page := await run_in_thread(next, pages, None)) is not None:
                    yield page
                return
            except StorageError:
                if attempt == _MAX_READ_ATTEMPTS:
                    raise

    async def _nearest(
        self, vector: array[float], space: Space, count: int, condition: Condition
    ) -> Sequence[Hit]:
        def search(searcher: OnDisk | InMemory) -> list[Hit]:
            space.check(self._header, self._place)
            return searcher.nearest(vector, count, condition)

        return await self._read(search)

    def _commit(
        self,
        rows: Sequence[Row],
        space: Space | None,
        keys: Sequence[str],
        doomed: Condition,
        is_batched: bool,
    ) -> None:
        with self._reporting():
            if space is None and self._open() is None:
                return
            with self._writing():
                if space and self._open() is None:
                    _create(self.path, space)
                # Before the write, so that a failure here cannot follow a write that took effect.
                if self._untidy_writes >= _WRITES_PER_TIDY:
                    self._tidy(self._open())
                table = self._open()
                if space:
                    space.check(self._header, self._place)
                conditions = filter(None, [[keys] if keys else [], doomed])
                outdated = " OR ".join(f"({sql(condition)})" for condition in conditions)
                self._replace_rows(table, outdated, rows)
                if not is_batched and self._is_erasure_pending():
                    self._tidy(table, erase=True)

    def _replace_rows(self, table: Any, outdated: str, rows: Sequence[Row]) -> None:
        """Delete the rows that match the predicate `outdated` and add `rows`, in one commit."""
        outdated_count = table.count_rows(outdated)
        if not outdated_count and not rows:
            return
        if outdated_count > len(rows) or (outdated_count and _loses_records(table, outdated, rows)):
            (self.path / _ERASURE_MARKER).touch()
        if not rows:
            table.delete(outdated)
        elif outdated_count:
            merge = table.merge_insert("key").when_not_matched_by_source_delete(outdated)
            merge = merge.when_matched_update_all().when_not_matched_insert_all()
            merge.execute(_as_arrow(rows, table.schema))
        else:
            table.add(_as_arrow(rows, table.schema))
        self._untidy_writes += 1
        drop_notes(self.path / _TABLE_FOLDER)

    def _optimize(self) -> None:
        self._finish_erasure()
        with self._reporting():
            table = self._open()
            if table is not None and (self._untidy_writes or _unindexed(table)):
                with self._writing():
                    self._tidy(table)

    def _is_erasure_pending(self) -> bool:
        return (self.path / _ERASURE_MARKER).exists()

    def _finish_erasure(self) -> None:
        with self._reporting():
            if self._is_erasure_pending():
                with self._writing():
                    if self._is_erasure_pending() and (table := self._open()) is not None:
                        self._tidy(table, erase=True)

    def _upgrade_search_text(self) -> None:
        if self._has_checked_ngrams:
            return
        with self._reporting():
            if (table := self._open()) is not None and has_rows_without_ngrams(table):
                if os.access(self.path, os.W_OK):
                    with self._writing():
                        add_missing_ngrams(table)
                        self._tidy(table)
                else:
                    logger.warning(
                        "%s is read-only, so keyword search misses its Chinese, Japanese and Thai "
                        "text. Run such a search once with write access.",
                        self._place,
                    )
        self._has_checked_ngrams = True

    def _tidy(self, table: Any, *, erase: bool = False) -> None:
        return_free_memory()
        if erase:
            erase_deleted_rows(table)
            drop_notes(self.path / _TABLE_FOLDER)  # A crash may have left one with erased text.
            (self.path / _ERASURE_MARKER).unlink()
        else:
            compact_and_index(table)
        self._untidy_writes = 0
        self._close()  # Its caches would keep every index that has just been replaced.
        return_free_memory()

    async def _read(self, search: Callable[[OnDisk | InMemory], list[Hit]]) -> list[Hit]:
        def read() -> list[Hit]:
            with self._reporting():
                return [] if (searcher := self._latest()) is None else search(searcher)

        for _ in range(_MAX_READ_ATTEMPTS - 1):
            with contextlib.suppress(StorageError):
                return await run_in_thread(read)
        return await run_in_thread(read)

    def _latest(self) -> OnDisk | InMemory | None:
        """What searches the newest version, or `None` if nothing was ever stored."""
        with self._loading:
            if (table := self._open()) is None:
                return None
            version, held = table.version, self._searcher
            if held is None or held[:2] != (table, version):
                previous = held[2] if held and held[0] is table else None
                # A row's id changes from one version to the next, so this handle must not move.
                still = self._database.open_table(_TABLE, version=version)
                held = self._searcher = (table, version, create_searcher(still, previous))
            return held[2]

    def _close(self) -> None:
        with self._loading, self._opening:
            self._database = self._table = self._identity = self._searcher = None

    def _open(self) -> Any:
        """The table, or `None` if nothing was ever stored."""
        with self._opening:
            try:
                status = (self.path / _TABLE_FOLDER).stat()
            except FileNotFoundError:
                return None
            # Someone may have deleted the folder and begun afresh, with the same version numbers.
            if (identity := (status.st_ino, status.st_ctime_ns)) != self._identity:
                database = _connect(self.path)
                table = database.open_table(_TABLE)
                self._header = (table.schema.metadata or {}).get(_HEADER, b"")
                read_header(self._header, self._place)
                self._database, self._table, self._identity = database, table, identity
            return self._table

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Be the only writer. LanceDB alone would let two writers each add the same id."""
        from filelock import FileLock

        make_folder(self.path)
        with FileLock(self.path / ".write-lock", timeout=_LOCK_SECONDS):
            yield

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except AgentsKitError:
            raise
        except (OSError, RuntimeError, ValueError) as error:
            raise StorageError(f"{self._place} cannot be used: {error}") from error


def _connect(folder: Path) -> Any:
    # It would warn on standard error of routine work, such as splitting an index.
    os.environ.setdefault("LANCEDB_LOG", "error")
    import lancedb

    return lancedb.connect(folder, read_consistency_interval=timedelta(0))


def _loses_records(table: Any, outdated: str, rows: Sequence[Row]) -> bool:
    """Whether a row that matches the predicate `outdated` is not in `rows` unchanged."""
    records = table.search().where(outdated).select(["record"]).limit(None).to_arrow()["record"]
    return not {row.record for row in rows}.issuperset(records.to_pylist())


def _create(folder: Path, space: Space) -> None:
    """Make the empty table aside and move it in, so that no one sees it without its indexes."""
    draft = folder / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    database = _connect(draft)
    import pyarrow

    columns = {
        **dict.fromkeys(["key", "record", "text"], pyarrow.string()),
        "labels": pyarrow.list_(pyarrow.string()),
        "vector": pyarrow.list_(pyarrow.float32(), space.width),
    }
    schema = pyarrow.schema(columns, metadata={_HEADER: space.encode()})
    table = database.create_table(_TABLE, schema=schema)
    create_text_index(table)
    create_label_index(table)
    (draft / _TABLE_FOLDER).rename(folder / _TABLE_FOLDER)
    shutil.rmtree(draft)


def _unindexed(table: Any) -> int:
    return int(table.index_stats("text_idx").num_unindexed_rows)


def _as_arrow(rows: Sequence[Row], schema: Any) -> Any:
    import pyarrow

    keys, records, texts, labels, vectors = zip(*rows, strict=True)
    buffers = [None, pyarrow.py_buffer(b"".join(vectors))]
    width = len(vectors[0])
    numbers = pyarrow.Array.from_buffers(pyarrow.float32(), len(rows) * width, buffers)
    matrix = pyarrow.FixedSizeListArray.from_arrays(numbers, width)
    return pyarrow.table([keys, records, texts, labels, matrix], schema=schema)
