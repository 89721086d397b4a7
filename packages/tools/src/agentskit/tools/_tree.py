"""Which files under a folder a listing or a search sees."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentskit.core import ToolError

from ._folder import open_folder
from ._gitignore import GitIgnore
from ._root import is_secret
from ._text import load, with_newlines

# Each .gitignore that applies, innermost first, with the folder that it is in.
Rules = tuple[tuple[str, GitIgnore], ...]


class Tree:
    """The files under `start`, less the secret and the ignored. It serves one call.

    Paths are relative to `root` and written with slashes; a folder's ends with one, and the
    root's is empty. Symlinks are never followed.
    """

    def __init__(self, root: Path, start: Path) -> None:
        self.root = root
        self.start = "" if start == root else f"{start.relative_to(root).as_posix()}/"
        self._rules: dict[str, Rules | None] = {"": self._rules_in("")}
        if self._rules_for(self.start) is None:  # It is ignored, but was asked for by name.
            self._rules[self.start] = self._rules_in(self.start)

    def shows(self, path: str) -> bool:
        """Whether a file or folder is one to list."""
        rules = self._rules_for(parent_of(path))
        if rules is None or is_secret(path):
            return False
        for folder, file in rules:
            if (ignored := file.ignores(path[len(folder) :])) is not None:
                return not ignored
        return True

    def entries(self, folder: str) -> list[str]:
        """What is directly in a folder, by name."""
        with open_folder(self.root, folder) as at:
            paths = [folder + name for name in at.names()]
        return sorted(filter(self.shows, paths))

    def files(self) -> Iterator[str]:
        """Every file at any depth, by path. Folders that cannot be read are passed over."""
        waiting = self.entries(self.start)[::-1]
        while waiting:
            path = waiting.pop()
            if not path.endswith("/"):
                yield path
                continue
            with suppress(OSError):
                waiting += reversed(self.entries(path))

    def outer_rules(self) -> list[str]:
        """The folders above `start` whose .gitignore applies in it."""
        return [folder for folder, _ in self._rules[self.start] or () if folder != self.start]

    def _rules_for(self, folder: str) -> Rules | None:
        """The rules in force inside a folder, or `None` if it is itself hidden."""
        if folder not in self._rules:
            outer = self._rules_for(parent_of(folder)) if self.shows(folder) else None
            self._rules[folder] = None if outer is None else self._rules_in(folder) + outer
        return self._rules[folder]

    def _rules_in(self, folder: str) -> Rules:
        with suppress(OSError, ToolError), open_folder(self.root, folder) as at:
            text = load(at, ".gitignore", ".gitignore").text
            return ((folder, GitIgnore(with_newlines(text))),)
        return ()


def parent_of(path: str) -> str:
    """The folder that a file or folder is in."""
    return path[: path.rfind("/", 0, -1) + 1]
