"""Searching files for a pattern.

Where ripgrep is installed it picks out the files worth opening. What is shown from them, and what
is withheld, is decided here either way.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

import regex

from agentskit.core import ToolError

from ._folder import open_folder
from ._ripgrep import candidates
from ._text import BinaryFile, TextFile, TooLarge, load, replace_undecoded_bytes, with_newlines
from ._tree import Tree, parent_of

SECONDS = 30
_LINE_WIDTH = 300
_MAX_SKIPPED_NAMES = 10
_UNREADABLE = (PermissionError, FileNotFoundError, NotADirectoryError)
# What can match in a line, yet not in the whole text, where the line has neighbours.
_SEES_LINE_ENDS = regex.compile(r"\(\?<?!|\\[AZz]")


class Search:
    """One search, which raises `TimeoutError` when its time is up.

    A pattern with no capital letter matches either case.
    """

    def __init__(self, pattern: str) -> None:
        self._deadline = time.monotonic() + SECONDS
        self._any_case = not any(map(str.isupper, regex.sub(r"\\.", "", pattern)))
        self._by_line_only = bool(_SEES_LINE_ENDS.search(pattern))
        try:
            # Unlike `re`, this module can time out, and lets other threads run while it matches.
            self._pattern = regex.compile(pattern, regex.M | (regex.I if self._any_case else 0))
        except regex.error as error:
            raise ToolError(
                f"The pattern is not a regular expression: {error}. "
                "Put a backslash before each of ( ) [ ] { } . * + ? that is meant literally."
            ) from None

    def in_file(self, file: TextFile, name: str) -> Iterator[str]:
        """The matching lines of one file, and a note if it has undecoded bytes."""
        yield from self._in_text(file.text, name)
        if file.has_undecoded_bytes:
            yield f"[{_format_skipped_names([name])}]"

    def _in_text(self, text: str, name: str) -> Iterator[str]:
        """The matching lines, as `path:line:text`."""
        text = with_newlines(text)
        if not text or not (self._by_line_only or self._find(text)):
            return
        for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
            if match := self._find(line):
                start = max(0, min(match.start() - _LINE_WIDTH // 3, len(line) - _LINE_WIDTH))
                end = start + _LINE_WIDTH
                excerpt = "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
                yield f"{name}:{number}:{replace_undecoded_bytes(excerpt)}"

    def in_tree(self, tree: Tree) -> Iterator[str]:
        """The matching lines of every text file, by path, then the files that were not decoded.

        Binary files are named only if no line matches.
        """
        undecoded_paths, binary_paths, has_match = [], [], False
        for parent, paths in groupby(self._candidates(tree), parent_of):
            with suppress(*_UNREADABLE), open_folder(tree.root, parent) as folder:
                for path in paths:
                    try:
                        file = load(folder, path[len(parent) :], path)
                        if file.has_undecoded_bytes:
                            undecoded_paths.append(path)
                        for line in self._in_text(file.text, path):
                            has_match = True
                            yield line
                    except TooLarge as error:
                        yield f"[Not searched: {error}]"
                    except BinaryFile:
                        binary_paths.append(path)
                    except (ToolError, *_UNREADABLE):
                        pass
                    self._time_left()
        if names := undecoded_paths if has_match else undecoded_paths + binary_paths:
            summary = "" if has_match else "The pattern is in none of the text that was decoded. "
            yield f"[{summary}{_format_skipped_names(names)}]"

    def _candidates(self, tree: Tree) -> Iterable[str]:
        found = candidates(tree, self._pattern.pattern, self._any_case, self._time_left())
        return tree.files() if found is None else filter(tree.shows, found)

    def _find(self, text: str) -> regex.Match[str] | None:
        return self._pattern.search(text, timeout=self._time_left())

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left


def _format_skipped_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_SKIPPED_NAMES
    listing = ", ".join(names[:_MAX_SKIPPED_NAMES])
    listing += f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return f"Not fully searched, as binary or not UTF-8: {listing}."
