"""Markdown, as a file format and as the output of the HTML and Office converters."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from .section import Section, format_heading
from .text import decode_text

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_FRONT_MATTER = re.compile(r"\A---\n[\w-]+:.*?\n---$", re.DOTALL | re.MULTILINE)
_HEADING_OR_FENCE = re.compile(r"(#{1,6}) (.*)|(`{3,})[^`]*")


class Heading(NamedTuple):
    """A heading, with the indexes of its first line and of the line after it."""

    level: int
    title: str
    start: int
    end: int


def load_markdown(data: bytes) -> Iterator[Section]:
    """A `Loader` that gives a section for each heading."""
    text = decode_text(data)
    return _split_at_headings(text, parse_headings(text), has_line_numbers=True)


def split_converted_text(text: str) -> Iterator[Section]:
    """A section for each heading of a converter's output, whose lines are not the file's."""
    return _split_at_headings(text, _scan_atx_headings(text), has_line_numbers=False)


def parse_headings(text: str) -> Iterator[Heading]:
    """The top-level headings of any CommonMark text."""
    # The closing dashes of front matter would parse as a setext underline.
    text = _FRONT_MATTER.sub(lambda match: "\n" * match[0].count("\n"), text)
    tokens = _get_block_parser().parse(text)
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            yield Heading(int(token.tag[1]), format_heading(tokens[index + 1].content), *token.map)


@cache
def _get_block_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt().disable("inline")


def _scan_atx_headings(text: str) -> Iterator[Heading]:
    """The converters emit only ATX headings and backtick fences, so no full parse is needed."""
    open_fence = ""
    for index, line in enumerate(text.split("\n")):
        if open_fence:
            open_fence = "" if line == open_fence else open_fence
        elif match := _HEADING_OR_FENCE.fullmatch(line):
            if match[3]:
                open_fence = match[3]
            else:
                yield Heading(len(match[1]), format_heading(match[2]), index, index + 1)


def _split_at_headings(
    text: str, headings: Iterable[Heading], *, has_line_numbers: bool
) -> Iterator[Section]:
    offsets = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    titles: dict[int, str] = {}  # The open headings, by level.
    first_line = body_line = 0

    def create_section(end_line: int) -> Section:
        return Section(
            text[offsets[first_line] : offsets[end_line]],
            "markdown",
            " > ".join(filter(None, titles.values())),
            start=offsets[first_line],
            lines=range(first_line + 1, end_line + 1) if has_line_numbers else (),
        )

    for level, title, start, end in headings:
        # A heading with only a deeper heading under it stays with the text that follows.
        if text[offsets[body_line] : offsets[start]].strip() or level <= max(titles, default=0):
            yield create_section(start)
            first_line = start
        titles = {depth: name for depth, name in titles.items() if depth < level} | {level: title}
        body_line = end
    yield create_section(len(offsets) - 1)
