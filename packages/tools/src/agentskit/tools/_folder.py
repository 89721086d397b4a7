"""A folder held open, so that a path which was checked cannot be led elsewhere afterwards.

Sandboxed code may work under the same root while a file tool runs, and swap any part of a path
for a link. So each part is opened from the one before it, and no link is followed.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

READ = os.O_RDONLY
for _flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"):  # No system has all three.
    READ |= getattr(os, _flag, 0)
# With O_PATH a folder need only be one that can be entered, as for a plain path.
_ENTER = READ | getattr(os, "O_DIRECTORY", 0) | getattr(os, "O_PATH", 0)


class Folder(NamedTuple):
    """Use `prefix + name` with `dir_fd=descriptor`. On Windows, that is a plain path."""

    descriptor: int | None
    prefix: str = ""

    def names(self) -> list[str]:
        """What is in it. A folder's name ends with a slash, but not that of a link to one."""
        if self.descriptor is None:
            return _names(self.prefix)
        readable = os.open(".", READ, dir_fd=self.descriptor)
        try:
            return _names(readable)
        finally:
            os.close(readable)


@contextmanager
def open_folder(root: Path, path: str, *, create: bool = False) -> Iterator[Folder]:
    """The folder at `path`, which is relative to `root`, written with slashes and has no links."""
    if os.open not in os.supports_dir_fd:
        if create:
            (root / path).mkdir(parents=True, exist_ok=True)
        yield Folder(None, f"{root / path}/")
        return
    descriptor = os.open(root, _ENTER)
    try:
        for name in filter(None, path.split("/")):
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
            outer, descriptor = descriptor, os.open(name, _ENTER, dir_fd=descriptor)
            os.close(outer)
        yield Folder(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def open_parent(root: Path, file: Path, *, create: bool = False) -> Iterator[tuple[Folder, str]]:
    """The folder of a real path inside `root`, and its name there."""
    path, _, name = file.relative_to(root).as_posix().rpartition("/")
    with open_folder(root, path, create=create) as folder:
        yield folder, name


def _names(folder: str | int) -> list[str]:
    with os.scandir(folder) as found:
        return [entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in found]
