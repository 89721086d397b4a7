"""Live tokens and tool progress, from workers to whoever follows a run, over Redis Streams.

Redis only brings them sooner. The workflow's own events stay the record, so whatever Redis loses
still arrives with the whole reply.
"""

import asyncio
import itertools
import json
from collections.abc import Callable
from typing import Any

from agentskit.core import ConfigError, Event, ToolProgress, codec
from agentskit.core.steps import logger

from ._names import REDIS_STREAM_PREFIX
from ._state import ActivityContext

STREAM_TTL_SECONDS = 600
MAX_STREAM_LENGTH = 10_000
_TIMEOUT_SECONDS = 5
_BLOCK_MILLISECONDS = 2000

type LiveChunk = tuple[str, int, int, Event]
"""A slot's name, the activity's attempt, the event's index in that attempt, and the event."""


def get_step_slot(run_id: str | None, step: int) -> str:
    """The slot of a model call's deltas."""
    return f"{run_id} step {step}"


def get_call_slot(run_id: str | None, call_id: str) -> str:
    """The slot of a tool call's progress."""
    return f"{run_id} call {call_id}"


def import_redis() -> Any:
    """The module `redis.asyncio`."""
    try:
        import redis.asyncio
    except ImportError as error:
        raise ConfigError(
            "Live tokens need the redis extra. In your clone of AgentsKit, run: pip install "
            './packages/core ./packages/runtime ./packages/flow "./packages/temporal[redis]"'
        ) from error
    return redis.asyncio


def _connect(url: str) -> Any:
    timeouts = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
    return import_redis().Redis.from_url(url, retry=None, **timeouts)


class LivePublisher:
    """Sends the chunks of all of a worker's activities. No activity ever waits for Redis."""

    def __init__(self, url: str) -> None:
        self._redis = _connect(url)
        self._unsent: dict[str, list[Any]] = {}
        self._send_task: asyncio.Task[None] | None = None
        self._is_failing = False

    def bind(self, context: ActivityContext, attempt: int) -> Callable[[Event], None]:
        """The function that publishes the events of one attempt at one activity."""
        indexes, run_id = itertools.count(), context.info.run_id
        stream = REDIS_STREAM_PREFIX + context.invocation.id

        def publish(event: Event) -> None:
            slot = (
                get_call_slot(run_id, event.call_id)
                if isinstance(event, ToolProgress)
                else get_step_slot(run_id, context.step)
            )
            chunk = slot, attempt, next(indexes), codec.encode(event)
            self._unsent.setdefault(stream, []).append(chunk)
            if self._send_task is None or self._send_task.done():
                self._send_task = asyncio.create_task(self._send_chunks())

        return publish

    async def aclose(self) -> None:
        """Drop what is unsent, and disconnect."""
        if self._send_task:
            self._send_task.cancel()
            await asyncio.wait([self._send_task])
        await self._redis.aclose()

    async def _send_chunks(self) -> None:
        while self._unsent:
            batch, self._unsent = self._unsent, {}
            commands = self._redis.pipeline(transaction=False)
            for stream, chunks in batch.items():
                commands.xadd(stream, {"chunks": json.dumps(chunks)}, maxlen=MAX_STREAM_LENGTH)
                commands.expire(stream, STREAM_TTL_SECONDS)
            try:
                await commands.execute()
                self._is_failing = False
            except import_redis().RedisError as error:
                if not self._is_failing:
                    logger.warning("Redis failed, so replies will arrive whole: %s", error)
                self._is_failing = True


async def subscribe(url: str, invocation_id: str, receive: Callable[[LiveChunk], None]) -> None:
    """Deliver an invocation's chunks from the first, until cancelled."""
    stream, position, has_warned = REDIS_STREAM_PREFIX + invocation_id, b"0", False
    async with _connect(url) as redis:
        while True:
            try:
                response = await redis.xread({stream: position}, block=_BLOCK_MILLISECONDS)
            except import_redis().RedisError as error:
                if not has_warned:
                    logger.warning("Redis failed, so replies will arrive whole: %s", error)
                has_warned = True
                await asyncio.sleep(1)
                continue
            for position, entry in response[0][1] if response else ():  # noqa: B007
                for slot, attempt, index, record in json.loads(entry[b"chunks"]):
                    receive((slot, attempt, index, codec.decode(record)))
