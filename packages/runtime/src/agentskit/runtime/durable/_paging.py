"""Concurrent requests to a store, which serves them with few round trips and commits."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import batched

PAGE_SIZE = 64


async def map_in_pages[T, R](function: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    """`function` of each item, in order. The first error is raised once its page has finished."""
    results: list[R] = []
    for page in batched(items, PAGE_SIZE, strict=False):
        for outcome in await asyncio.gather(*map(function, page), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            results.append(outcome)
    return results
