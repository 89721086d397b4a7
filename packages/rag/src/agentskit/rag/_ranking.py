"""Making one ranking of several."""

import asyncio
from collections.abc import Awaitable, Sequence

from agentskit.core import ConfigError, Document

TOP_K = 5
DEPTH = 50
"""How many candidates each search contributes, unless more results than that are asked for."""

Scored = list[tuple[Document, float]]


def blend(by_meaning: Sequence[Document], by_keyword: Sequence[Document], depth: int) -> Scored:
    """Average the two scores, each scaled so that its best is 1 and its last candidate 0.

    Unlike fusion by rank, this keeps how far a hit is ahead: the only chunk with a rare word
    stands out, and a near tie is left for the other search to settle.
    """
    meaning, keyword = _scaled(by_meaning), _scaled(by_keyword, complete=len(by_keyword) < depth)
    documents = {hit.id: hit for hit in [*by_keyword, *by_meaning]}
    totals = {id: (meaning.get(id, 0.0) + keyword.get(id, 0.0)) / 2 for id in documents}
    # Between equals, a chunk that has a word of the query goes first.
    order = sorted(totals, key=lambda id: (-totals[id], id not in keyword, id))
    return [(documents[id], totals[id]) for id in order]


def _scaled(hits: Sequence[Document], *, complete: bool = False) -> dict[str, float]:
    """Scores from 0 to 1. A `complete` list has all that score above zero, so zero is its floor."""
    scores = {hit.id: hit.score or 0.0 for hit in hits}
    best = max(scores.values(), default=0.0)
    floor = 0.0 if complete else min(scores.values(), default=0.0)
    return {id: (s - floor) / (best - floor) if best > floor else 1.0 for id, s in scores.items()}


def by_rank(rankings: Sequence[Sequence[Document]], weights: Sequence[float]) -> Scored:
    """Reciprocal rank fusion, for rankings whose scores have nothing in common."""
    totals: dict[tuple[str, str], float] = {}
    documents: dict[tuple[str, str], Document] = {}
    for hits, weight in zip(rankings, weights, strict=True):
        for rank, hit in enumerate(hits, 1):
            key = (hit.id, hit.content)  # Two retrievers may give one id to different texts.
            documents.setdefault(key, hit)
            totals[key] = totals.get(key, 0.0) + weight / (60 + rank)
    order = sorted(totals, key=lambda key: (-totals[key], key))
    return [(documents[key], totals[key]) for key in order]


async def together(*searches: Awaitable[Sequence[Document]]) -> list[Sequence[Document]]:
    """Run searches at once. The first failure cancels the others, and is raised as it is."""
    tasks = [asyncio.ensure_future(search) for search in searches]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


def how_many(top_k: int | None, default: int = TOP_K) -> int:
    """The number of results to give."""
    if top_k is not None and (not isinstance(top_k, int) or top_k < 0):
        raise ConfigError(f"top_k must be a whole number, 0 or more, not {top_k!r}.")
    return default if top_k is None else top_k
