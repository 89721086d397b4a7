"""Cutting Markdown into pieces that can be drawn one by one.

A piece never changes once the next has begun, and its size is bounded. So a frame of a streaming
reply draws one short piece again, however long the reply has grown.
"""

import re
from typing import NamedTuple

_LONG = 800  # Past this many characters, cut where it does not show.
_TOO_LONG = 2400  # Past this many, cut at the next line, or within a line of this length.

_FENCE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}(?=[^`]*$)|~{3,})(.*)")
_ITEM = re.compile(r"([-*+]|\d+[.)]) ")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|: ]+")


class Piece(NamedTuple):
    """Markdown that stands alone. A `joined` piece continues the block of the one before."""

    text: str
    joined: bool = False


class Cutter:
    """Takes text split anywhere, and gives the same pieces wherever it was split."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._size = 0
        self._joined = False
        self._unfinished = ""
        self._fence = ""  # the marker of the open code block
        self._reopening: list[str] = []  # the lines that open the current code block or table

    @property
    def tail(self) -> Piece:
        """The piece that is still growing."""
        return Piece("\n".join([*self._lines, self._unfinished]), self._joined)

    def feed(self, text: str) -> list[Piece]:
        """Return the pieces that `text` completes."""
        pieces: list[Piece] = []
        *lines, last = (self._unfinished + text).split("\n")
        for line in lines:
            self._add(self._shorten(line, pieces), pieces)
        self._unfinished = self._shorten(last, pieces)
        return pieces

    def _shorten(self, line: str, pieces: list[Piece]) -> str:
        start = 0
        while len(line) - start > _TOO_LONG:
            end = line.rfind(" ", start + _LONG, start + _TOO_LONG) + 1 or start + _TOO_LONG
            self._add(line[start:end], pieces)
            start = end
            pieces.append(self._cut(joined=True))
        return line[start:]

    def _add(self, line: str, pieces: list[Piece]) -> None:
        if self._size:
            starts_block = bool(line[:1].strip()) and not self._lines[-1].strip()
            if starts_block and not self._fence and not _ITEM.match(line):
                pieces.append(self._cut(joined=False))
            elif self._size > _TOO_LONG or (
                self._size > _LONG and (starts_block if self._fence else _ITEM.match(line))
            ):
                pieces.append(self._cut(joined=True))
        self._follow_structure(line)
        self._lines.append(line)
        self._size += len(line) + 1

    def _follow_structure(self, line: str) -> None:
        fence = _FENCE.match(line)
        if self._fence:
            if fence and line.strip() == fence[1] and fence[1].startswith(self._fence):
                self._fence, self._reopening = "", []
        elif fence:
            self._fence, self._reopening = fence[1], [fence[1] + fence[2][:40]]
        elif "|" not in line:
            self._reopening = []
        elif self._lines and not self._reopening and _TABLE_RULE.fullmatch(line.strip()):
            self._reopening = [self._lines[-1], line]

    def _cut(self, *, joined: bool) -> Piece:
        piece = Piece("\n".join([*self._lines, ""]), self._joined)
        self._lines, self._size, self._joined = list(self._reopening), 0, joined
        return piece
