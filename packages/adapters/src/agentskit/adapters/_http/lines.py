"""Newline-delimited JSON, without I/O."""

from .sse import MAX_EVENT_BYTES
from .transport import MAX_BODY_BYTES


class LineDecoder:
    """Turns response bytes, split anywhere, into non-empty lines."""

    __slots__ = ("_tail", "_total_bytes")
    stray = b""

    def __init__(self) -> None:
        self._tail = bytearray()
        self._total_bytes = 0

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. A line or body over its limit raises `ValueError`."""
        *lines, tail = data.split(b"\n")
        if lines and self._tail:
            lines[0] = b"".join((self._tail, lines[0]))
            self._tail.clear()
        self._tail += tail
        self._total_bytes += len(data)
        if self._total_bytes > MAX_BODY_BYTES:
            raise ValueError(f"it is over {MAX_BODY_BYTES >> 20} MiB")
        if len(self._tail) > MAX_EVENT_BYTES:
            raise ValueError(f"an event is over {MAX_EVENT_BYTES >> 20} MiB")
        return [line for line in lines if line.strip()]

    def end(self) -> list[bytes]:
        """The last line, if the body ended without a newline."""
        return self.feed(b"\n")
