"""The part of the sandbox contract that is the same in every backend."""

import os
import posixpath
import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from agentskit.core import ConfigError, Execution, ToolError
from agentskit.core.threads import run_in_thread

from ._limits import Limits

MAX_CODE = 1_000_000


class BaseSandbox(ABC):
    """Checks each request, and leaves the work to a backend."""

    languages: ClassVar[tuple[str, ...]] = ("python", "shell")
    description: str
    """What a model should know before it writes code for this sandbox."""
    shared = False
    """Whether its files are meant for every user of an agent, as a project's are."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits

    async def run(
        self, code: str, /, *, language: str = "python", timeout: float | None = None
    ) -> Execution:
        """Run a script in the work folder. Files outlast it; variables and processes do not.

        Code that fails or meets a limit is reported in the result. Cancelling stops the code.
        """
        if language not in self.languages:
            raise ConfigError(
                f"{type(self).__name__} cannot run {language!r}, only "
                f"{' and '.join(self.languages)}. Bubblewrap and E2B run 'python' and 'shell'."
            )
        check_code(code)
        limits = self.limits if timeout is None else replace(self.limits, timeout=timeout)
        return await self._run(code, language, limits)

    async def write_file(self, path: str, data: bytes, /) -> None:
        """Put a file in the work folder, making its parents. A refusal is a `ToolError`."""
        self._check_size(path, data)
        await self._write(_inside(path), data)

    async def read_file(self, path: str, /) -> bytes:
        """Fetch a file from the work folder. A missing or refused one is a `ToolError`."""
        data = await self._read(_inside(path))
        self._check_size(path, data)
        return data

    @abstractmethod
    async def aclose(self) -> None:
        """Discard the private folder. If the sandbox is used again, it starts empty."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @abstractmethod
    async def _run(self, code: str, language: str, limits: Limits) -> Execution: ...

    @abstractmethod
    async def _write(self, path: str, data: bytes) -> None: ...

    @abstractmethod
    async def _read(self, path: str) -> bytes:
        """The file, of which at most one byte past the size limit need be read."""

    def _check_size(self, path: str, data: bytes) -> None:
        if len(data) > self.limits.file_size:
            raise ToolError(f"{path!r} is over Limits(file_size={self.limits.file_size}).")


class PrivateFolder:
    """A temporary folder, made on first use and removed on closing, collection or exit."""

    def __init__(self) -> None:
        self._path: Path | None = None

    @property
    def path(self) -> Path:
        if self._path is None:
            # Not a TemporaryDirectory, which warns if left open and goes when a forked child exits.
            parent = tempfile.mkdtemp(prefix="agentskit-")
            self._remove = weakref.finalize(self, _remove, parent, os.getpid())
            # One level down, so that code cannot open its folder to the host's other users.
            self._path = Path(parent, "work")
            self._path.mkdir()
        return self._path

    async def aclose(self) -> None:
        if self._path is not None:
            self._path = None
            await run_in_thread(self._remove)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def check_code(code: str) -> None:
    if len(code) > MAX_CODE:
        raise ToolError(f"The code is over {MAX_CODE:,} characters. Put its data in a file.")


def _inside(path: str) -> str:
    normal = posixpath.normpath(path)
    if "\0" in path or normal.split("/")[0] in {"", ".", ".."}:
        raise ToolError(f"{path!r} is not a file in the work folder. Give a path relative to it.")
    return normal
