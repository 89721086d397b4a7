"""Exact edits and their diffs, in time linear in the size of the file."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from agentskit.core import ToolError

from ._pages import PAGE
from ._text import MAX_FILE_BYTES, TextFile, with_newlines

_CONTEXT_LINE_COUNT = 3
_LINE_ENDING = re.compile(r"\r\n?|\n")


class _Change(NamedTuple):
    """The half-open ranges of lines that differ, before and after an edit."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def apply_edit(file: TextFile, name: str, old: str, new: str, replace_all: bool) -> tuple[str, str]:
    """Return the text with `old` replaced by `new`, and a unified diff.

    A line ending in `old` matches any kind of line ending, and those of the file are preserved.
    """
    text, old, new = with_newlines(file.text), with_newlines(old), with_newlines(new)
    if not old:
        raise ToolError("`old` is empty. Quote the text to replace, or use write_file.")
    if old == new:
        raise ToolError("`old` and `new` are the same, so there is nothing to change.")
    if (first := text.find(old)) < 0:
        raise ToolError(f"`old` is not in {name}. Read the file and quote it exactly, spaces too.")
    if not replace_all and (second := text.find(old, first + 1)) >= 0:
        lines = [text.count("\n", 0, offset) + 1 for offset in (first, second)]
        raise ToolError(
            f"`old` is in {name} more than once, first at lines {lines[0]} and {lines[1]}. "
            "Quote more of the text around it, or set replace_all."
        )
    if len(text) + text.count(old) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(f"The edit would make {name} larger than {MAX_FILE_BYTES:,} bytes.")
    segments = text.split(old)
    edited = new.join(segments)
    changes = _find_changes(segments, old.count("\n"), new.count("\n"))
    diff = _format_diff(name, text, edited, changes)
    if "\r" in file.text:
        endings = _list_line_endings(file, segments, old.count("\n"), new.count("\n"))
        edited = "".join(map(str.__add__, edited.split("\n"), chain(endings, [""]), strict=True))
    return edited, diff


def _list_line_endings(
    file: TextFile, segments: list[str], old_count: int, new_count: int
) -> Iterator[str]:
    """Yield the edited text's line endings. A replacement reuses those of the text it replaces."""
    endings, default_ending = iter(_LINE_ENDING.findall(file.text)), file.newline
    for segment in segments[:-1]:
        yield from islice(endings, segment.count("\n"))
        replaced = list(islice(endings, old_count)) or [default_ending]
        yield from (replaced + replaced[-1:] * new_count)[:new_count]
    yield from endings


def _find_changes(segments: list[str], old_count: int, new_count: int) -> list[_Change]:
    """Return the lines that the matches between `segments` touch, merging adjacent ranges."""
    changes: list[_Change] = []
    old_line = new_line = 0
    for segment in segments[:-1]:
        line_count = segment.count("\n")
        old_start, new_start = old_line + line_count, new_line + line_count
        old_line, new_line = old_start + old_count, new_start + new_count
        if changes and old_start <= changes[-1].old_end:
            old_start, _, new_start, _ = changes.pop()
        changes.append(_Change(old_start, old_line + 1, new_start, new_line + 1))
    return changes


def _format_diff(name: str, before: str, after: str, changes: list[_Change]) -> str:
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in (before, after))
    hunks: list[list[_Change]] = []
    for untrimmed in changes:
        change = _trim_common_lines(untrimmed, old, new)
        if change.old_start == change.old_end and change.new_start == change.new_end:
            continue
        if not hunks or change.old_start - hunks[-1][-1].old_end > 2 * _CONTEXT_LINE_COUNT:
            hunks.append([])
        hunks[-1].append(change)
    if not hunks:
        return f"Changed the last line ending of {name}."
    lines = chain.from_iterable(_format_hunk(hunk, old, new) for hunk in hunks)
    if len(diff := "\n".join([f"--- {name}", f"+++ {name}", *islice(lines, PAGE)])) <= PAGE:
        return diff
    return f"Edited {name} between lines {hunks[0][0].new_start + 1} and {hunks[-1][-1].new_end}."


def _trim_common_lines(change: _Change, old: list[str], new: list[str]) -> _Change:
    old_start, old_end, new_start, new_end = change
    old_end, new_end = min(old_end, len(old)), min(new_end, len(new))
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start, new_start = old_start + 1, new_start + 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    return _Change(old_start, old_end, new_start, new_end)


def _format_hunk(changes: list[_Change], old: list[str], new: list[str]) -> Iterator[str]:
    first, last = changes[0], changes[-1]
    leading_count = min(_CONTEXT_LINE_COUNT, first.old_start)
    trailing_lines = old[last.old_end : last.old_end + _CONTEXT_LINE_COUNT]
    old_range = _format_range(first.old_start - leading_count, last.old_end + len(trailing_lines))
    new_range = _format_range(first.new_start - leading_count, last.new_end + len(trailing_lines))
    yield f"@@ -{old_range} +{new_range} @@"
    position = first.old_start - leading_count
    for change in changes:
        yield from (f" {line}" for line in old[position : change.old_start])
        yield from (f"-{line}" for line in old[change.old_start : change.old_end])
        yield from (f"+{line}" for line in new[change.new_start : change.new_end])
        position = change.old_end
    yield from (f" {line}" for line in trailing_lines)


def _format_range(start: int, end: int) -> str:
    # In a unified diff, an empty range is numbered by the line before it.
    return str(end) if end - start == 1 else f"{min(start + 1, end)},{end - start}"
