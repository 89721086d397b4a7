"""Writing a new project: all of it or none, and over nothing."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from agentskit.core import ConfigError, StorageError

from ._kinds import KINDS
from ._names import names_for
from ._render import render


@dataclass(frozen=True, slots=True)
class Project:
    """What `scaffold` made. `name` is the distribution's, and `files` are relative to `folder`."""

    folder: Path
    name: str
    module: str
    files: tuple[Path, ...]


def scaffold(
    kind: str,
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    source: str | None = None,
) -> Project:
    """Write a project of one of the `KINDS` into `folder`, which is made if it is not there.

    Nothing is installed and no file is replaced. After an error or Ctrl-C, what was written is
    removed.

    Args:
        name: The project's name. By default it is the folder's.
        source: A clone of AgentsKit, or `git+URL[@REVISION]`, for the project to install it
            from. By default it is wherever this installation came from.

    Raises:
        ConfigError: The kind, name or source will not do, or a file is in the way.
        StorageError: The folder cannot be written.
    """
    if kind not in KINDS:
        raise ConfigError(f"There is no scaffold {kind!r}. Choose from {', '.join(KINDS)}.")
    folder = Path(folder)
    # Unlike resolve(), this keeps the name of a link, which is the one that the user chose.
    names = names_for(Path(os.path.abspath(folder)).name if name is None else name)  # noqa: PTH100
    files = render(kind, names, source)
    if taken := [str(path) for path in files if os.path.lexists(folder / path)]:
        raise ConfigError(
            f"{folder.absolute()} already has {', '.join(taken)}. Nothing was written. "
            "Choose another folder, or move what is in the way."
        )
    try:
        _write(folder, files)
    except OSError as error:
        raise StorageError(
            f"Cannot write {error.filename or folder}: {error.strerror}. Nothing was left behind."
        ) from error
    return Project(folder, names.distribution, names.module, tuple(files))


def _write(folder: Path, files: Mapping[Path, str]) -> None:
    with ExitStack() as undo:
        for relative, text in files.items():
            path = folder / relative
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    undo.callback(_quietly, parent.rmdir)
            with path.open("xb") as file:  # "x" also spares a file that has only just appeared.
                undo.callback(_quietly, path.unlink)
                file.write(text.encode())
        undo.pop_all()


def _quietly(remove: Callable[[], None]) -> None:
    """A folder in which someone else has put a file stays, and the first error is the one told."""
    with suppress(OSError):
        remove()
