"""The index: a store and an embedder, kept in step with folders and texts."""

import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, Literal, Protocol, runtime_checkable

from agentskit.core import ConfigError, Document, Embedder, Filter, VectorMemory
from agentskit.core.threads import run_in_thread

from ._chunks import CHUNK_TOKENS, Chunker
from ._drafts import FACT_ID, USER, digest, draft_of, encode_metadata, file_key, without_bookkeeping
from ._feedback import rescore_candidates
from ._filters import FilterSource, resolve
from ._folder import list_folder
from ._keywords import KeywordMirror, KeywordSearch
from ._known import known_files, note_files, noted_files
from ._loaders import LOADERS, Loader, Section
from ._loaders.section import MAX_TEXT
from ._pipeline import Pipeline
from ._queries import key_words, shorten
from ._ranking import DEPTH, TOP_K, Scored, blend, how_many, together
from ._reports import Progress, SyncReport
from ._sync import Sync, delete_documents

_WORTH_OPTIMIZING = 100  # chunks; a store searches a few unindexed ones quickly enough


@runtime_checkable
class _TokenLimited(Protocol):
    async def token_limit(self) -> tuple[int, Callable[[str], int]]:
        """How many tokens of a text the embedder reads, and a function that counts them."""


@runtime_checkable
class _Optimizable(Protocol):
    async def optimize(self) -> None:
        """Tidy the store after many writes."""


@runtime_checkable
class _BatchesWrites(Protocol):
    def batch_writes(self) -> AbstractAsyncContextManager[None]:
        """Postpone the cleanup after each write until the block ends."""


def _batch_writes[**P, T](
    method: Callable[Concatenate[Index, P], Awaitable[T]],
) -> Callable[Concatenate[Index, P], Coroutine[Any, Any, T]]:
    """Run a method of `Index` inside its store's `batch_writes`, if the store has one."""

    @wraps(method)
    async def run_batch(index: Index, /, *args: P.args, **kwargs: P.kwargs) -> T:
        vectors = index.vectors
        async with vectors.batch_writes() if isinstance(vectors, _BatchesWrites) else nullcontext():
            return await method(index, *args, **kwargs)

    return run_batch


class Index:
    """A `Retriever` over folders and texts. It does no I/O until it is used.

    All of its state is in `vectors`, so any number of processes can share one index.

    Args:
        top_k: How many chunks a search gives, unless the call says.
        filter: Applies to every search, and a call's own filter can only narrow it. It may be
            a function of the run's `context`.
        mode: Search by meaning and by keyword, or by one of them.
        threshold: The cosine similarity that a match by meaning must exceed. Without one, the
            nearest chunks are given however far they are.
        chunk_tokens: The most in a chunk. An embedder that states a lower limit gets that.
        chunk_overlap: Up to how many tokens a chunk repeats of the one before.
        loaders: More formats, or other ways to read the usual ones, by suffix.
    """

    def __init__(
        self,
        vectors: VectorMemory,
        embedder: Embedder,
        *,
        top_k: int = TOP_K,
        filter: FilterSource = None,
        mode: Literal["hybrid", "vector", "keyword"] = "hybrid",
        threshold: float | None = None,
        chunk_tokens: int = CHUNK_TOKENS,
        chunk_overlap: int = 0,
        loaders: Mapping[str, Loader] | None = None,
    ) -> None:
        if not (hasattr(vectors, "search") and hasattr(embedder, "embed")):
            raise ConfigError(
                "Give a vector store and then an embedder, as in "
                'Index(LanceVectors("index"), embedder_for("local")).'
            )
        if mode not in ("hybrid", "vector", "keyword"):
            raise ConfigError(f'mode is "hybrid", "vector" or "keyword", not {mode!r}.')
        self.vectors, self.embedder = vectors, embedder
        self._top_k, self._filter = how_many(top_k), filter
        self._mode, self._threshold = mode, threshold
        self._sizes = Chunker(chunk_tokens, chunk_overlap)
        own = {f".{key.lower().lstrip('.')}": loader for key, loader in (loaders or {}).items()}
        self._loaders = LOADERS | own
        self._keywords = vectors if isinstance(vectors, KeywordSearch) else KeywordMirror(vectors)

    @property
    def has_filter(self) -> bool:
        """Whether a `filter` applies to every search."""
        return self._filter is not None

    @_batch_writes
    async def sync(
        self,
        folder: str | os.PathLike[str],
        /,
        *,
        name: str | None = None,
        metadata: Mapping[str, Any] | Callable[[str], Mapping[str, Any]] | None = None,
        exclude: Sequence[str] = (),
        on_progress: Callable[[Progress], object] = lambda _: None,
    ) -> SyncReport:
        """Index what is new or changed in `folder`, and remove what has gone from it.

        Other folders and added texts are left alone. If it is cancelled or killed, each file is
        in its old version or its new one, and the next sync goes on from there. A file that
        cannot be read is named in the report and in the log, and the rest go on.

        Args:
            name: What the index knows the folder by. The default is its real path.
            metadata: For every file, or a function from a file's path in the folder to its own.
            exclude: Patterns, such as "drafts" or "*.py", for names or paths to leave out.

        Raises:
            ConfigError: The folder is missing, or looks unmounted. Nothing was removed.
            EmbeddingError: Some files could not be embedded, and keep their old versions.
        """
        root, store = _real(folder), getattr(self.vectors, "path", None)
        patterns = [exclude] if isinstance(exclude, str) else exclude
        listing = await run_in_thread(
            list_folder, root, self._loaders, patterns, store and _real(store)
        )
        noted = await noted_files(self.vectors)
        report = await Sync(
            self.vectors,
            self.embedder,
            self._loaders,
            f"{self.embedder.model}:{self._sizes.tokens}:{self._sizes.overlap}:",
            self._chunker,
            str(root) if name is None else name,
            listing,
            await known_files(self.vectors) if noted is None else noted,
            metadata if callable(metadata) else lambda _: metadata or {},
            on_progress,
        ).run()
        # Only a sync that reached its end leaves a note, so a store that has one is tidy.
        if noted is None or report.added or report.updated or report.removed:
            await self._optimize()
            await note_files(self.vectors)
        return report

    @_batch_writes
    async def forget(self, folder: str | os.PathLike[str], /) -> None:
        """Remove all that came from a folder, given by its `name` or path. It need not exist."""
        known = await known_files(self.vectors)
        name = folder if isinstance(folder, str) and folder in known else str(_real(folder))
        if name not in known:
            raise ConfigError(f"The index has nothing from {name}. Its folders are {list(known)}.")
        await delete_documents(self.vectors, [file_key(name, source) for source in known[name]])

    @_batch_writes
    async def add(
        self,
        texts: str | Document | Iterable[str | Document],
        /,
        *,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Chunk and index texts, and give their ids.

        A `Document` replaces the one with its id, as a whole. A string's id is a hash of it and
        `metadata`, so adding it twice stores it once. A document's own metadata goes over
        `metadata`. Failure raises as in `sync`.
        """
        items = [texts] if isinstance(texts, str | Document) else texts
        documents = [_as_document(item, metadata or {}) for item in items]
        chunker = await self._chunker()
        drafts = (
            draft_of(id, text.source or id, chunker.cut([Section(text.content)]), text.metadata)
            for id, text in {document.id: document for document in documents}.items()
        )
        batches: list[int] = []
        await Pipeline(self.vectors, self.embedder, on_embedded=batches.append).run(drafts)
        if sum(batches) >= _WORTH_OPTIMIZING:
            await self._optimize()
        return [document.id for document in documents]

    @_batch_writes
    async def remove(self, ids: str | Iterable[str], /) -> None:
        """Remove texts that were added. An unknown id is passed over."""
        await delete_documents(self.vectors, [ids] if isinstance(ids, str) else list(ids))

    async def retrieve(
        self,
        query: str,
        /,
        *,
        top_k: int | None = None,
        filter: FilterSource = None,
        context: object = None,
    ) -> list[Document]:
        """The best chunks for a plain-text query, best first.

        Of a query over 2,000 characters, the first and last 1,000 are used. Hybrid scores run
        from 0 to 1, and compare the hits of one query only.
        """
        count, only = how_many(top_k, self._top_k), resolve(context, self._filter, filter)
        if not isinstance(query, str):
            raise ConfigError(f"A query is a string, not {type(query).__name__}.")
        if not query.strip() or not count or not all((only or {}).values()):
            return []
        query = shorten(query)
        if self._mode == "hybrid":
            scored: Iterable[tuple[Document, float | None]]
            scored = await self._hybrid(query, max(count, DEPTH), only)
        else:
            search = self._by_meaning if self._mode == "vector" else self._by_keyword
            scored = [(hit, hit.score) for hit in await search(query, count, only)]
        if USER not in (only or ()):  # A user's facts are only for a search that names the user.
            scored = (pair for pair in scored if FACT_ID not in pair[0].metadata)
        return [without_bookkeeping(hit, score) for hit, score in islice(scored, count)]

    async def _hybrid(self, query: str, depth: int, only: Filter | None) -> Scored:
        by_meaning, by_keyword = await together(
            self._by_meaning(query, depth, only), self._by_keyword(query, depth, only)
        )
        return await run_in_thread(rescore_candidates, query, blend(by_meaning, by_keyword, depth))

    async def _by_meaning(self, query: str, count: int, only: Filter | None) -> Sequence[Document]:
        (vector,) = await self.embedder.embed([query], query=True)
        return await self.vectors.search(
            vector, model=self.embedder.model, top_k=count, threshold=self._threshold, filter=only
        )

    async def _by_keyword(self, query: str, count: int, only: Filter | None) -> Sequence[Document]:
        if not (words := key_words(query).strip()):
            return []
        return await self._keywords.keyword_search(words, top_k=count, filter=only)

    async def _optimize(self) -> None:
        if isinstance(self.vectors, _Optimizable):
            await self.vectors.optimize()

    async def _chunker(self) -> Chunker:
        if not isinstance(self.embedder, _TokenLimited):
            return self._sizes
        limit, count = await self.embedder.token_limit()
        tokens = min(limit, self._sizes.tokens)
        return Chunker(tokens, min(self._sizes.overlap, tokens // 2), count)


def _real(path: str | os.PathLike[str]) -> Path:
    if not os.fspath(path):  # An unset variable must not index the current folder.
        raise ConfigError('The folder\'s path is empty. For the current folder, give ".".')
    return Path(path).expanduser().resolve()


def _as_document(item: str | Document, shared: Mapping[str, Any]) -> Document:
    if isinstance(item, str):
        item = Document(digest(encode_metadata(shared, "a text") + item), item)
    if not isinstance(item, Document):
        raise ConfigError(f"Give strings or Documents, not {type(item).__name__}.")
    if len(item.content) > MAX_TEXT:
        raise ConfigError(f"{item.id!r} holds over {MAX_TEXT:,} characters. Split it.")
    metadata = {**shared, **item.metadata}
    encode_metadata(metadata, repr(item.id))
    return Document(item.id, item.content, item.source, metadata=metadata)
