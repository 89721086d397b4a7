"""Reading a stream in batches, when nothing displays its deltas."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import replace
from itertools import groupby

from agentskit.core import Adapter, Chunk, ReasoningDelta, Request, TextDelta

# Waking the event loop costs far more than decoding a token, so reads are spaced out. The interval
# is a fraction of the stream's age, which bounds the delay that it adds to the reply's end.
INTERVAL_FRACTION = 0.02
MIN_INTERVAL_SECONDS = 0.02
MAX_INTERVAL_SECONDS = 0.25
MAX_BATCH_BYTES = 32 * 2**10

# True while a wrapper opens a stream whose deltas it only monitors.
is_monitored: ContextVar[bool] = ContextVar("is_monitored", default=False)


def is_batchable(request: Request) -> bool:
    """Whether nothing needs the deltas of `request` singly. Call it while a stream is opened."""
    return not request.stream or is_monitored.get()


async def open_monitored_stream(
    stack: AsyncExitStack, adapter: Adapter, request: Request, is_batched: bool
) -> AsyncIterator[Chunk]:
    """Enter a stream on `stack` that has deltas, even if `request.stream` is false."""
    with is_monitored.set(is_batched):
        return await stack.enter_async_context(adapter.stream(replace(request, stream=True)))


def compute_read_interval(stream_seconds: float) -> float:
    """The seconds to wait before the next read of a stream that is `stream_seconds` old."""
    interval = stream_seconds * INTERVAL_FRACTION
    return min(interval, MAX_INTERVAL_SECONDS) if interval >= MIN_INTERVAL_SECONDS else 0.0


def merge_deltas(chunks: deque[Chunk]) -> None:
    """Join adjacent deltas of text, and of reasoning, in place."""
    merged: list[Chunk] = []
    for chunk_type, group in groupby(chunks, type):
        if chunk_type is TextDelta or chunk_type is ReasoningDelta:
            merged.append(chunk_type("".join([delta.text for delta in group])))  # type: ignore[union-attr]
        else:
            merged += group
    chunks.clear()
    chunks += merged
