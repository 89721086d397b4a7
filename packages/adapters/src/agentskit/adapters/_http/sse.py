"""Server-sent events, without I/O."""

from .transport import MAX_BODY_BYTES

MAX_EVENT_BYTES = 32 * 2**20  # Room for a generated image, in base64.
_MAX_STRAY_BYTES = 8 * 2**10
_OTHER_FIELDS = (b"event:", b":", b"id:", b"retry:")
_BOM = b"\xef\xbb\xbf"
_CR, _LF = b"\r\n"


class SSEDecoder:
    """Turns response bytes, split anywhere, into the data of each event.

    Event names are dropped, since every dialect repeats them in the data.

    Attributes:
        stray: The first lines that were no part of an event. A server that fails midway may
            write plain JSON into its stream, and this is then the only account of the failure.
    """

    __slots__ = ("_after_cr", "_data", "_size", "_tail", "_total", "stray")

    def __init__(self) -> None:
        self.stray = b""
        self._tail = bytearray()
        self._after_cr = False
        self._data: bytes | bytearray | None = None
        self._size = 0
        self._total = 0

    def feed(self, data: bytes) -> list[bytes]:
        """The events that `data`, which is not empty, completes.

        An event or a body that grows past its limit of size raises `ValueError`.
        """
        if self._after_cr and data[0] == _LF:
            data = data[1:]
            if not data:
                self._after_cr = False
                return []
        # Lines are split as bytes: a read can end inside a character, and only CR and LF count.
        lines = data.splitlines()
        last = data[-1]
        self._after_cr = last == _CR
        unfinished = b"" if last in b"\r\n" else lines.pop()
        if self._tail and lines:
            lines[0] = b"".join((self._tail, lines[0]))
            self._tail.clear()
        self._tail += unfinished

        events: list[bytes] = []
        draft = self._data
        for line in lines:
            if not line:
                if draft:
                    events.append(draft if type(draft) is bytes else bytes(draft))
                draft = None
            elif draft is None and line[:6] == b"data: ":
                draft = line[6:]
            elif line[:6] != b"event:":
                draft = self._add_rare_line(draft, line)
        self._data = draft

        self._size += len(data)
        if self._size > MAX_EVENT_BYTES:  # Only now can one event be too large.
            self._total += self._size
            self._size = len(self._tail) + len(draft or b"")
            self._total -= self._size
            if self._total > MAX_BODY_BYTES:
                raise ValueError(f"it is over {MAX_BODY_BYTES >> 20} MiB")
            if max([self._size, *map(len, events)]) > MAX_EVENT_BYTES:
                raise ValueError(f"an event is over {MAX_EVENT_BYTES >> 20} MiB")
        return events

    def end(self) -> list[bytes]:
        """The event, if any, that the body ended in the middle of."""
        return self.feed(b"\n\n\n")

    def _add_rare_line(
        self, draft: bytes | bytearray | None, line: bytes
    ) -> bytes | bytearray | None:
        line = line.removeprefix(_BOM)
        name, _, value = line.partition(b":")
        if name != b"data":
            if not line.startswith(_OTHER_FIELDS):
                self.stray += line[: _MAX_STRAY_BYTES - len(self.stray)]
            return draft
        value = value.removeprefix(b" ")
        if draft is None:
            return value
        # Growing in place keeps an event of many lines linear.
        draft = draft if isinstance(draft, bytearray) else bytearray(draft)
        draft += b"\n" + value
        return draft
