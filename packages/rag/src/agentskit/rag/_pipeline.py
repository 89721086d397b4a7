"""Reading, embedding and writing, side by side and a bounded number of chunks at a time."""

import asyncio
import math
import time
from array import array
from collections.abc import Callable, Iterator, Sequence

from agentskit.core import (
    AuthenticationError,
    ConfigError,
    Embedder,
    ProviderError,
    QuotaError,
    VectorMemory,
)
from agentskit.core.threads import run_in_thread

from ._drafts import DOCUMENT, Draft
from ._reports import EmbeddingError

_GROUP = 256
# A write has a fixed cost, so what a quick embedder gives is gathered, up to either limit.
_WRITE_CHUNKS, _WRITE_SECONDS = 1024, 0.5
_FAILURES_IN_A_ROW = 5

_Embedded = list[tuple[Draft, list["array[float]"]]]


class Pipeline:
    """Stores drafts. Each write holds whole documents, so none is ever half replaced.

    `on_stored` is given the drafts of each write once it is done, and `on_embedded` the number
    of chunks in each call to the embedder.
    """

    def __init__(
        self,
        vectors: VectorMemory,
        embedder: Embedder,
        on_stored: Callable[[Sequence[Draft]], None] = lambda _: None,
        on_embedded: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._vectors, self._embedder = vectors, embedder
        self._on_stored, self._on_embedded = on_stored, on_embedded
        self._failed: list[str] = []
        self._cause: Exception | None = None
        self._stopped = False
        self._waiting: _Embedded = []
        self._writing: asyncio.Task[None] | None = None
        self._written_at = -math.inf

    async def run(self, drafts: Iterator[Draft | None]) -> None:
        """Store every draft. `None` stands for a file that needed no work.

        The iterator is advanced on a thread. A document that the embedder refuses is passed
        over, and `EmbeddingError` is raised at the end; if the embedder is down, at once.
        """
        reading = asyncio.create_task(run_in_thread(_next_group, drafts))
        try:
            while not self._stopped and (group := await reading) is not None:
                reading = asyncio.create_task(run_in_thread(_next_group, drafts))
                self._waiting += await self._embed_group(group)
                size = sum(len(vectors) or 1 for _, vectors in self._waiting)
                if size >= _WRITE_CHUNKS or time.monotonic() - self._written_at >= _WRITE_SECONDS:
                    await self._begin_write()
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
            await (await self._begin_write())  # Even when cancelled: these vectors are paid for.
        if self._cause:
            raise _embedding_error(self._failed, self._cause) from self._cause

    async def _begin_write(self) -> asyncio.Task[None]:
        """Start to store what is waiting, once the write before has ended."""
        if self._writing:
            await self._writing
        self._writing = asyncio.create_task(self._write(self._waiting))
        self._waiting, self._written_at = [], time.monotonic()
        return self._writing

    async def _embed_group(self, group: list[Draft]) -> _Embedded:
        try:
            return await self._embed(group)
        except ConfigError:
            raise
        except Exception as error:
            if len(group) == 1 or _is_outage(error):
                self._note(group, error)
                return []
        embedded: _Embedded = []
        failures = 0
        for draft in group:  # one at a time, to find which the embedder refuses
            alone = await self._embed_group([draft])
            embedded += alone
            failures = 0 if alone else failures + 1
            if self._stopped or failures == _FAILURES_IN_A_ROW:
                self._stopped = True
                break
        return embedded

    def _note(self, drafts: list[Draft], error: Exception) -> None:
        self._failed += [draft.source for draft in drafts if draft.texts]
        self._cause, self._stopped = error, _is_outage(error)

    async def _embed(self, group: list[Draft]) -> _Embedded:
        texts = [text for draft in group for text in draft.texts]
        vectors: list[array[float]] = []
        # A group is cut only where one long document makes it much larger than usual.
        for start in range(0, len(texts), 2 * _GROUP):
            batch = texts[start : start + 2 * _GROUP]
            found = await self._embedder.embed(batch)
            if len(found) != len(batch):
                raise ValueError(f"it gave {len(found)} vectors for {len(batch)} texts")
            vectors += [array("f", vector) for vector in found]  # an eighth of a list's size
            self._on_embedded(len(batch))
        remaining = iter(vectors)
        return [(draft, [next(remaining) for _ in draft.texts]) for draft in group]

    async def _write(self, embedded: _Embedded) -> None:
        drafts = [draft for draft, _ in embedded]
        if drafts:
            await self._vectors.store(
                [chunk for draft in drafts for chunk in draft.chunks],
                [vector for _, vectors in embedded for vector in vectors],
                model=self._embedder.model,
                replace={DOCUMENT: [draft.key for draft in drafts]},
            )
        self._on_stored(drafts)


def _next_group(drafts: Iterator[Draft | None]) -> list[Draft] | None:
    """The next drafts, or `None` at the end. It returns often, so that it can be cancelled."""
    group: list[Draft] = []
    size = seen = 0
    for draft in drafts:
        seen += 1
        if draft:
            group.append(draft)
            size += len(draft.chunks)
        if size >= _GROUP or seen >= 4 * _GROUP:
            break
    return group if seen else None


def _is_outage(error: Exception) -> bool:
    """Whether other documents would fail in the same way."""
    if isinstance(error, AuthenticationError | QuotaError):
        return True
    return isinstance(error, ProviderError) and error.retryable


def _embedding_error(sources: list[str], cause: Exception) -> EmbeddingError:
    more = f" and {len(sources) - 5:,} more" if len(sources) > 5 else ""
    error = EmbeddingError(
        f"Could not embed {', '.join(sources[:5])}{more}: {str(cause).rstrip('.') or repr(cause)}. "
        "Earlier versions are still searchable, and trying again continues from here."
    )
    error.sources = tuple(sources)
    if isinstance(cause, ProviderError):
        error.status, error.retry_after = cause.status, cause.retry_after
        error.retryable = cause.retryable
    return error
