"""A call's arguments as lines that leave nothing out, with a diff for a change to a file."""

import json
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from ._text import revealed, revealed_name

ReadFile = Callable[[str], str | None]
"""Gives the text now at a tool's path, or `None` if there is none to show."""

_MOST_COMPARED = 1_000_000  # old lines times new; beyond this, matching them would stall the chat


class Line(NamedTuple):
    """Every line of a value has a gutter, so none can pass for another argument."""

    text: str
    style: str = ""
    gutter: str = ""


def argument_lines(
    tool: str, arguments: Mapping[str, Any], read_file: ReadFile | None = None
) -> Iterator[Line]:
    """All of `arguments`, with invisible characters named."""
    rest = dict(arguments)
    change: tuple[str | None, str] | None = None
    texts = {name for name, value in arguments.items() if isinstance(value, str)}
    if tool == "edit_file" and texts >= {"path", "old", "new"}:
        change = rest.pop("old"), rest.pop("new")
    elif tool == "write_file" and texts >= {"path", "content"}:
        change = read_file(rest["path"]) if read_file else None, rest.pop("content")
    for name, value in rest.items():
        yield from _argument(revealed_name(name), value)
    if change:
        if change[0] is None:
            yield Line("The file's whole content becomes:", "muted")
        yield from _diff(*change)


def _argument(name: str, value: Any) -> Iterator[Line]:
    # Quotes show up an empty string, and spaces at either end.
    is_plain = isinstance(value, str) and value and value == value.strip(" ")
    text = value if is_plain else json.dumps(value, indent=2, ensure_ascii=False, default=str)
    if "\n" in text:
        yield Line(f"{name}:")
        yield from (Line(line, "", "│ ") for line in revealed(text).split("\n"))
    else:
        yield Line(f"{name}: {revealed(text)}")


def _diff(before: str | None, after: str) -> Iterator[Line]:
    old = [] if before is None else revealed(before).split("\n")
    new = revealed(after).split("\n")
    if after.endswith("\n") and (before is None or before.endswith("\n")):
        old, new = old[:-1], new[:-1]
    same = 0
    while same < min(len(old), len(new)) and old[same] == new[same]:
        yield Line(old[same], "muted", "  ")
        same += 1
    old, new = old[same:], new[same:]
    steps: list[Any] = [("replace", 0, len(old), 0, len(new))]
    if len(old) * len(new) <= _MOST_COMPARED:
        steps = SequenceMatcher(None, old, new).get_opcodes()
    for kind, old_start, old_end, new_start, new_end in steps:
        if kind == "equal":
            yield from (Line(line, "muted", "  ") for line in new[new_start:new_end])
        else:
            yield from (Line(line, "removed", "- ") for line in old[old_start:old_end])
            yield from (Line(line, "added", "+ ") for line in new[new_start:new_end])
