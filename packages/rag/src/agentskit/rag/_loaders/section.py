"""What a loader returns, and what it raises."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from agentskit.core import AgentsKitError

MAX_TEXT = 20_000_000
"""The most characters that one document may hold: some 7,000 pages."""

MAX_HEADING_LENGTH = 120


class UnreadableFile(AgentsKitError):
    """A file gives no text. The message has the cause and the fix; `sync` adds the name."""


@dataclass(frozen=True, slots=True)
class Section:
    """A run of text that no chunk crosses, such as a page or what stands under a heading.

    Attributes:
        layout: Where it is best cut: between "prose" sentences, "markdown" blocks or "lines".
        heading: The headings above it, joined by " > ".
        page: Its page, from 1. A page with no text is reported as probably scanned.
        start: Its offset in characters, in the text of its page or else of its file.
        lines: The line of the file, or row of the sheet, that each of its lines comes from.
        sheet: The name of its worksheet.
        slide: Its slide, from 1.
        cell: Its notebook cell, from 1.
        message: The subject, sender and date of its e-mail message.
        omissions: Content of the file that no section holds, such as "2 pictures". The sync's
            report names the omissions of all sections.
    """

    text: str
    layout: Literal["prose", "markdown", "lines"] = "prose"
    heading: str = ""
    page: int | None = None
    start: int = 0
    lines: Sequence[int] = ()
    sheet: str | None = None
    slide: int | None = None
    cell: int | None = None
    message: str | None = None
    omissions: Sequence[str] = ()


Loader = Callable[[bytes], Iterable[Section]]
"""Turns a file's bytes into sections. It runs on a thread, and may raise `UnreadableFile`."""


def attach_omissions(sections: Iterable[Section], omissions: Iterable[str]) -> list[Section]:
    """Record `omissions` on the first section. `sections` is consumed first, and may add some."""
    first, *others = list(sections) or [Section("")]
    return [replace(first, omissions=tuple(dict.fromkeys(omissions))), *others]


def format_count(count: int, noun: str) -> str:
    """A count with its noun: "1 picture" or "2 pictures"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_heading(text: str) -> str:
    """`text` on one line, truncated to `MAX_HEADING_LENGTH`."""
    return " ".join(text.split())[:MAX_HEADING_LENGTH]


def create_size_error(limit: str) -> UnreadableFile:
    """The error for a file that exceeds `limit`, such as "50 MiB of XML"."""
    return UnreadableFile(f"It is too large: it holds over {limit}. Split it into smaller files.")


def check_text_length(length: int) -> None:
    """Raise `UnreadableFile` if `length` exceeds `MAX_TEXT`."""
    if length > MAX_TEXT:
        raise create_size_error(f"{MAX_TEXT:,} characters")
