"""Git's ignore patterns.

A pattern is asked about one file or folder, never about what lies inside it. Libraries that match
whole paths at once get negations wrong: after `!docs/` they un-ignore everything in that folder.
"""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class GitIgnore:
    """The patterns of a file whose lines end in LF."""

    def __init__(self, text: str) -> None:
        self._patterns = list(_parse(text))[::-1]  # The last one that matches wins.
        # Most names match no pattern, and one expression can say so.
        self._any_name = re.compile("|".join(item.name.pattern for item in self._patterns))

    def ignores(self, path: str) -> bool | None:
        """The verdict, if any, on a path below this file's folder. A folder's ends in a slash."""
        *folders, name = path.removesuffix("/").split("/")
        if self._any_name.match(name):
            for pattern in self._patterns:
                if pattern.matches(folders, name, path.endswith("/")):
                    return pattern.ignores
        return None


class _Pattern(NamedTuple):
    """One line of a .gitignore. In `folders`, `None` stands for any number of them."""

    ignores: bool
    folders_only: bool
    folders: Sequence[re.Pattern[str] | None]
    name: re.Pattern[str]

    def matches(self, folders: Sequence[str], name: str, is_folder: bool) -> bool:
        if (self.folders_only and not is_folder) or not self.name.match(name):
            return False
        reached = {0}
        for step in self.folders:
            if step is None:
                reached = set(range(min(reached), len(folders) + 1)) if reached else reached
            else:
                reached = {
                    at + 1 for at in reached if at < len(folders) and step.match(folders[at])
                }
        return len(folders) in reached


def _parse(text: str) -> Iterator[_Pattern]:
    for line in text.split("\n"):
        trimmed = line.rstrip(" ")
        line = f"{trimmed} " if trimmed.endswith("\\") and trimmed != line else trimmed
        body = line.removeprefix("!").removesuffix("/")
        if line.startswith("#") or not body:
            continue
        names = body.removeprefix("/").split("/") if "/" in body else ["**", body]
        steps = [None if len(name) > 1 and not name.strip("*") else _glob(name) for name in names]
        # A final ** means all that is inside a folder, but not the folder.
        folders, name = (steps[:-1], steps[-1]) if steps[-1] else (steps, _glob("*"))
        yield _Pattern(not line.startswith("!"), line.endswith("/"), folders, name)


def _glob(name: str) -> re.Pattern[str]:
    def as_fnmatch(match: re.Match[str]) -> str:
        escaped = match[1]
        return "[!" if escaped is None else f"[{escaped}]" if escaped in "*?[" else escaped

    return re.compile(fnmatch.translate(re.sub(r"\\(.)|\[\^", as_fnmatch, name)))
