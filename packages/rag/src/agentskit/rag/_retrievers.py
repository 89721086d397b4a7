"""Retrievers that are made of others."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from agentskit.core import ConfigError, Document, Filter, Retriever, ServerError

from ._ranking import DEPTH, TOP_K, by_rank, how_many, together

Reranker = Callable[[str, Sequence[str]], Awaitable[Sequence[float]]]
"""Given a query and texts, gives a score for each text. Higher is closer."""


def fuse(
    *retrievers: Retriever, weights: Sequence[float] | None = None, top_k: int = TOP_K
) -> Retriever:
    """A retriever that asks all of these at once and merges their answers by rank.

    Each gets the filter and the context. If one fails, the call fails.
    """
    weights = [1.0] * len(retrievers) if weights is None else list(weights)
    if not retrievers or len(weights) != len(retrievers) or not all(w > 0 for w in weights):
        raise ConfigError("Give one or more retrievers and, if any, a weight above 0 for each.")
    return _Fused(retrievers, weights, how_many(top_k))


def reranked(
    retriever: Retriever, reranker: Reranker, *, candidates: int = 30, top_k: int = TOP_K
) -> Retriever:
    """A retriever that has `reranker` put the best `candidates` of another in order."""
    return _Reranked(retriever, reranker, how_many(candidates), how_many(top_k))


@dataclass(frozen=True)
class _Fused:
    retrievers: Sequence[Retriever]
    weights: Sequence[float]
    top_k: int

    async def retrieve(
        self,
        query: str,
        /,
        *,
        top_k: int | None = None,
        filter: Filter | None = None,
        context: object = None,
    ) -> list[Document]:
        count = how_many(top_k, self.top_k)
        rankings = await together(
            *(
                retriever.retrieve(query, top_k=max(count, DEPTH), filter=filter, context=context)
                for retriever in self.retrievers
            )
        )
        return [replace(hit, score=score) for hit, score in by_rank(rankings, self.weights)[:count]]


@dataclass(frozen=True)
class _Reranked:
    retriever: Retriever
    reranker: Reranker
    candidates: int
    top_k: int

    async def retrieve(
        self,
        query: str,
        /,
        *,
        top_k: int | None = None,
        filter: Filter | None = None,
        context: object = None,
    ) -> list[Document]:
        count = how_many(top_k, self.top_k)
        hits = await self.retriever.retrieve(
            query, top_k=max(count, self.candidates), filter=filter, context=context
        )
        if not hits:
            return []
        texts = [f"{hit.metadata.get('heading') or ''}\n{hit.content}".lstrip() for hit in hits]
        scores = [float(score) for score in await self.reranker(query, texts)]
        if len(scores) != len(hits) or not all(map(math.isfinite, scores)):
            raise ServerError(
                f"The reranker must give {len(hits)} finite scores, one for each text."
            )
        best = sorted(zip(hits, scores, strict=True), key=lambda pair: -pair[1])
        return [replace(hit, score=score) for hit, score in best[:count]]
