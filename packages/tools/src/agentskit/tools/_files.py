"""Tools for the files under one folder.

Descriptions are short and parameters few, so that small models can use them.
"""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from agentskit.core import Tool, ToolError

from ._edit import apply_edit
from ._folder import Folder, open_parent
from ._function import tool
from ._pages import PAGE
from ._root import Root
from ._text import TextFile, load, replace_undecoded_bytes, store, with_newlines

# A turn's calls run at once, and two edits of one file must not both start from the same text.
_write_locks: dict[int, threading.Lock] = {}  # By pid: a forked child may inherit a held lock.


def filesystem(root: str | os.PathLike[str], write: bool = False) -> list[Tool]:
    """`read_file`, `list_files` and `grep` for `root`; with `write`, `write_file` and `edit_file`.

    No path leads outside `root`, even through a symlink, and files that usually hold credentials
    are withheld from every tool.
    """
    files = _Files(Root(root))
    tools: list[Tool] = [files.read_file, files.list_files, files.grep]
    return [*tools, files.write_file, files.edit_file] if write else tools


class _Files:
    def __init__(self, root: Root) -> None:
        self._root = root

    @tool(retry_safe=True)
    def read_file(self, path: str, start_line: int = 1, end_line: int | None = None) -> str:
        """Read a text file."""
        with self._file(path) as (folder, name):
            file = load(folder, name, path)
        if not (text := with_newlines(file.text)):
            return f"[{path} is empty.]"
        total, first = text.count("\n") + (not text.endswith("\n")), max(start_line, 1)
        last = total if end_line is None else min(end_line, total)
        if first > last or start_line < 0:
            raise ToolError(f"{path} has lines 1 to {total}. Ask for a range within them.")
        begin = _after_lines(text, 0, first - 1)
        shown = text[begin : _after_lines(text, begin, min(last - first, PAGE) + 1)]
        note = ""
        if len(shown) > PAGE:
            if whole := shown[: shown.rfind("\n", 0, PAGE) + 1]:
                shown, last = whole, first + whole.count("\n") - 1
                note = f"[Lines {first} to {last} of {total}. Go on with start_line={last + 1}.]"
            else:
                shown = shown[:PAGE]
                note = f"\n[Line {first} of {total} is cut here. Use grep to search the rest.]"
        if (visible := replace_undecoded_bytes(shown)) != shown:
            note += "\n[The file is not UTF-8. Each \ufffd is a byte that could not be decoded.]"
        return visible + note

    @tool(retry_safe=True)
    def list_files(self, path: str = ".", recursive: bool = False) -> str:
        """List the files in a folder."""
        from ._tree import Tree

        with self._open(path) as folder:
            if folder.is_file():
                raise ToolError(f"{path} is a file. Use read_file to read it.")
            tree = Tree(self._root.folder, folder)
            paths = tree.files() if recursive else tree.entries(tree.start)
            return _first_page(paths, "List a folder further down") or "[No files.]"

    @tool(retry_safe=True)
    def grep(self, pattern: str, path: str = ".") -> str:
        """Search all files for a word or regular expression, to find which files mention it."""
        from ._grep import Search
        from ._tree import Tree

        search = Search(pattern)
        with self._open(path) as place:
            if place.is_dir():
                lines = search.in_tree(Tree(self._root.folder, place))
            else:
                with open_parent(self._root.folder, place) as (folder, name):
                    lines = search.in_file(load(folder, name, path), path)
            return _first_page(lines, "Narrow the pattern or the path") or "[No matches.]"

    @tool
    def write_file(self, path: str, content: str) -> str:
        """Create a text file, or replace all of its content."""
        with _get_write_lock(), self._file(path, create=True) as (folder, name):
            try:
                before, done = load(folder, name, path), "Replaced"
            except FileNotFoundError:
                before, done = TextFile(""), "Created"
            if before.has_undecoded_bytes:
                raise ToolError(
                    f"{path} is not UTF-8, and replacing it would lose the characters that could "
                    "not be decoded. Use edit_file, or write a new file."
                )
            if before.newline != "\n":  # The model was shown the file with LF.
                content = with_newlines(content, before.newline)
            store(folder, name, before.encode(content))
        return f"{done} {path}."

    @tool
    def edit_file(self, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace the exact text `old`, which must occur once in the file, with `new`."""
        with _get_write_lock(), self._file(path) as (folder, name):
            before = load(folder, name, path)
            if before.has_undecoded_bytes and not (old + new).isascii():
                raise ToolError(
                    f"{path} is not UTF-8 and its encoding is unknown, so `old` and `new` may "
                    "have only ASCII characters. Nothing was written."
                )
            if before.may_split_character(old):
                raise ToolError(
                    f"{path} is not UTF-8, and a match of `old` follows a non-ASCII byte, so it "
                    "may start inside a two-byte character. Nothing was written. Start `old` at "
                    "another position, or convert the file to UTF-8."
                )
            text, diff = apply_edit(before, path, old, new, replace_all)
            store(folder, name, before.encode(text))
        return replace_undecoded_bytes(diff)

    @contextmanager
    def _file(self, path: str, *, create: bool = False) -> Iterator[tuple[Folder, str]]:
        with self._open(path) as file, open_parent(self._root.folder, file, create=create) as found:
            yield found

    @contextmanager
    def _open(self, path: str) -> Iterator[Path]:
        """The real path, in a block whose failures are put in the model's terms."""
        try:
            yield self._root.resolve(path)
        except FileNotFoundError:
            raise ToolError(f"{path} does not exist. Use list_files to see what does.") from None
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from None
        except UnicodeEncodeError:
            raise ToolError("The path is not valid Unicode.") from None


def _after_lines(text: str, position: int, count: int) -> int:
    for _ in range(count):
        position = text.find("\n", position) + 1 or len(text)
    return position


def _first_page(lines: Iterable[str], remedy: str) -> str:
    shown, size = [], 0
    try:
        for line in lines:
            if (size := size + len(line) + 1) > PAGE:
                shown.append(f"[There is more. {remedy}.]")
                break
            shown.append(line)
    except TimeoutError:
        shown.append(f"[The search ran out of time, so there may be more. {remedy}.]")
    return re.sub("[\udc80-\udcff]", "\ufffd", "\n".join(shown))  # A file name may not be UTF-8.


def _get_write_lock() -> threading.Lock:
    return _write_locks.setdefault(os.getpid(), threading.Lock())
