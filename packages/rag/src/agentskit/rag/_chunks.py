"""Cutting sections into pieces that an embedder reads whole."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from agentskit.core import ConfigError, Document

from ._loaders import BASE64_DATA, Section

CHUNK_TOKENS = 256

_SAMPLE = 8_000
_WINDOW = 100_000
_MAX_CHARACTERS_PER_TOKEN = 8  # A tokenizer may count a long run of noise as one unknown token.
_LOCATION_FIELDS = ("page", "sheet", "slide", "cell", "message")
_WRAPPED_LINE = re.compile(r"(?<=[^\n.!?:])\n(?![\n*•-])")


def estimate_tokens(text: str) -> int:
    """A count for embedders that do not offer their own."""
    return math.ceil(len(text.encode(errors="replace")) / 4)


def chunk(
    sections: Iterable[Section],
    *,
    source: str = "",
    tokens: int = CHUNK_TOKENS,
    overlap: int = 0,
    count: Callable[[str], int] = estimate_tokens,
) -> list[Document]:
    """Cut sections as `Index` does, into pieces of at most `tokens` by `count`.

    A piece's `start` and `end` are in its metadata, with its `heading`, `page`, `line`, `sheet`,
    `row`, `last_row`, `slide`, `cell` and `message` where the section has them.
    """
    pieces = Chunker(tokens, overlap, count).cut(sections)
    return [
        Document(f"{source}#{number}", piece.text, source, metadata=piece.position)
        for number, piece in enumerate(pieces)
    ]


@dataclass(frozen=True, slots=True)
class Piece:
    """An exact slice of a section. `embedded` is the same, under its heading."""

    text: str
    embedded: str
    position: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Chunker:
    """Cuts at the largest boundary that fits, into pieces of about equal size."""

    tokens: int
    overlap: int
    count: Callable[[str], int] = estimate_tokens

    def __post_init__(self) -> None:
        if self.tokens < 8 or not 0 <= self.overlap <= self.tokens // 2:
            raise ConfigError(
                f"Chunks of {self.tokens} tokens cannot overlap by {self.overlap}. A chunk needs "
                "8 or more, and an overlap is from 0 to half of that."
            )

    def cut(self, sections: Iterable[Section]) -> Iterator[Piece]:
        """The pieces of each section, in order."""
        for section in sections:
            lead = f"{section.heading}\n" if section.heading else ""
            while (spent := self.count(lead) if lead else 0) > self.tokens // 4:
                lead = lead[len(lead) // 8 + 1 :]  # The nearest heading says most.
            text = section.text
            # The splitter would sooner cut at a line's end than at a sentence's. Offsets stay.
            unwrapped = _WRAPPED_LINE.sub(" ", text) if section.layout == "prose" else text
            location = {
                name: value
                for name in _LOCATION_FIELDS
                if (value := getattr(section, name)) is not None
            }
            line_key = "line" if section.sheet is None else "row"
            line = counted = 0
            for start, end in self._text_spans(unwrapped, section.layout, self.tokens - spent):
                position: dict[str, Any] = {"start": section.start + start}
                position["end"] = section.start + end
                if section.heading:
                    position["heading"] = section.heading
                position |= location
                if section.lines:
                    line += text.count("\n", counted, start) - text.count("\n", start, counted)
                    position[line_key], counted = section.lines[line], start
                    if section.sheet is not None:
                        position["last_row"] = section.lines[line + text.count("\n", start, end)]
                yield Piece(text[start:end], lead + text[start:end], position)

    def _text_spans(self, text: str, layout: str, limit: int) -> Iterator[tuple[int, int]]:
        """Cut around pictures in base64, each of which would make thousands of chunks of noise."""
        gaps = (at for file in BASE64_DATA.finditer(text) for at in file.span())
        edges = [0, *gaps, len(text)]
        for first, last in zip(edges[::2], edges[1::2], strict=True):
            for start, end in self._spans(text[first:last], layout, limit):
                yield first + start, first + end

    def _spans(self, text: str, layout: str, limit: int) -> Iterator[tuple[int, int]]:
        """Cut by characters, at the text's own rate of tokens, and cut again what is too long.

        That tokenizes a text about twice. A splitter that counts tokens does so ten times.
        """
        offset, text = len(text) - len(text.lstrip()), text.strip()
        if not text:
            return
        if len(text) > max(_WINDOW, 4 * limit * _MAX_CHARACTERS_PER_TOKEN):
            # The splitter's time grows with the square of a paragraph's length.
            middle = _break_near_middle(text)
            for at, half in ((offset, text[:middle]), (offset + middle, text[middle:])):
                yield from (
                    (at + start, at + end) for start, end in self._spans(half, layout, limit)
                )
            return
        total = self._size(text)
        if total <= limit or len(text) == 1:
            yield offset, offset + len(text)
            return
        from semantic_text_splitter import MarkdownSplitter, TextSplitter

        rate = len(text) / total
        most = max(1, int(limit * rate * 0.95))
        enough = max(1, min(most, len(text) // math.ceil(len(text) / most)))
        overlap = min(int(self.overlap * rate), enough // 2)
        splitter = MarkdownSplitter if layout == "markdown" else TextSplitter
        # The splitter takes valid Unicode only. Each lone surrogate becomes one "?".
        valid = text.encode(errors="replace").decode()
        spans: list[tuple[int, int]] = []
        for at, piece in splitter((enough, most), overlap).chunk_indices(valid):
            for start, end in self._spans(piece, layout, limit):
                first, last = spans[-1] if spans else (0, 0)
                # A scrap, such as a heading before a long paragraph, would match and say nothing.
                scrap = spans and min(last - first, end - start) < most // 5
                if scrap and self._size(text[first : at + end]) <= limit:
                    spans[-1] = (first, at + end)
                else:
                    spans.append((at + start, at + end))
        yield from ((offset + start, offset + end) for start, end in spans)

    def _size(self, text: str) -> float:
        """The tokens in `text`. For one that is surely too long, an estimate from its start."""
        sample = text[: max(_SAMPLE, self.tokens * _MAX_CHARACTERS_PER_TOKEN)]
        estimate = self.count(sample) * len(text) / len(sample)
        return max(estimate, len(text) / _MAX_CHARACTERS_PER_TOKEN)


def _break_near_middle(text: str) -> int:
    middle = len(text) // 2
    found = (text.rfind(gap, middle // 2, middle) for gap in ("\n\n\n", "\n\n", "\n", ". ", " "))
    return next((at + 1 for at in found if at >= 0), middle)
