"""A reply that was not streamed, read as if it had been."""

import re
from collections.abc import Callable
from typing import Any

from .._json import UNREADABLE, dumps, loads, loads_leniently
from .sse import SSEDecoder
from .transport import MAX_BODY_BYTES

_EVENT_STREAM_START = re.compile(rb"\s*(data|event|):")


class WholeDecoder:
    """Stands in for `SSEDecoder`: it keeps the body, and at its end gives the events for it."""

    __slots__ = ("_body", "_events_of")
    stray = b""

    def __init__(self, events_of: Callable[[Any], list[Any]]) -> None:
        self._events_of = events_of
        self._body = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Keep `data`. A body that grows past its limit of size raises `ValueError`."""
        self._body += data
        if len(self._body) > MAX_BODY_BYTES:
            raise ValueError(f"it is over {MAX_BODY_BYTES >> 20} MiB")
        return []

    def end(self) -> list[bytes]:
        """The events. Every dialect reports a failure in the same way, streamed or not."""
        if _EVENT_STREAM_START.match(self._body):  # Servers that always stream may not label it.
            return SSEDecoder().feed(bytes(self._body) + b"\n\n")
        try:
            reply = loads(self._body)
        except UNREADABLE:
            reply = loads_leniently(self._body.decode("utf-8", "replace"))
        return list(map(dumps, [reply] if reply.get("error") else self._events_of(reply)))
