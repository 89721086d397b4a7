"""Where file-based stores live."""

import os
from pathlib import Path

from agentskit.core import ConfigError

StrPath = str | os.PathLike[str]


def settle(path: StrPath) -> Path:
    """`path` made absolute, so that a later change of directory does not move the store."""
    if os.fspath(path) in ("", ":memory:") or "\0" in os.fspath(path):
        raise ConfigError(
            f"{path!r} is not a path. To keep nothing on disk, use InMemoryMemory, "
            "InMemoryJournal or InMemoryVectors."
        )
    return Path(path).expanduser().absolute()


def make_folder(folder: Path) -> None:
    """Create `folder` and any missing parents, durably, and for this user alone."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """Make the folder's list of names durable, where the system lets a folder be opened."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
