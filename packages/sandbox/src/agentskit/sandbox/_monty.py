"""The default sandbox: Monty, a Python interpreter that has no way to reach the host."""

import os
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from agentskit.core import Execution, ToolError
from agentskit.core.threads import run_in_thread

from ._base import BaseSandbox, PrivateFolder
from ._limits import BLOCK, DEFAULT_LIMITS, Limits

DIALECT = (
    "It is a subset of Python, with no network, processes or third-party packages. Modules "
    "include json, re, math, datetime, csv, statistics, decimal, random, collections, itertools, "
    "dataclasses, pathlib and asyncio."
)


class Monty(BaseSandbox):
    """Runs a subset of Python on any system, with no server. It has no shell.

    Scripts run in a pool of worker processes that all instances share, so an instance costs no
    more than its folder. At most 64 run at once, and the rest wait for their turn.
    """

    languages = ("python",)
    description = DIALECT

    def __init__(self, *, limits: Limits = DEFAULT_LIMITS) -> None:
        super().__init__(limits)
        self._folder = PrivateFolder()

    async def aclose(self) -> None:
        """Discard the private folder. If the sandbox is used again, it starts empty."""
        await self._folder.aclose()

    async def _run(self, code: str, language: str, limits: Limits) -> Execution:
        if f"{__package__}._interpreter" not in sys.modules:  # It would stall the event loop.
            await run_in_thread(import_module, "._interpreter", __package__)
        from ._interpreter import Script

        # The interpreter limits only what one run writes, so it is told how much room is left.
        folder = self._folder.path
        room = await run_in_thread(self._room) if any(folder.iterdir()) else limits.disk
        limits = replace(limits, file_size=max(1, min(limits.file_size, room)))
        return await Script(limits, folder=folder).run(code)

    async def _write(self, path: str, data: bytes) -> None:
        def write(file: Path) -> None:
            if len(data) > self._room() + (file.stat().st_size if file.is_file() else 0):
                raise ToolError(f"{path!r} does not fit in Limits(disk={self.limits.disk}).")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)

        try:
            await run_in_thread(write, self._locate(path))
        except OSError as error:
            raise ToolError(f"Cannot write {path!r}: {error.strerror}.") from None

    async def _read(self, path: str) -> bytes:
        try:
            return await run_in_thread(self._locate(path).read_bytes)
        except OSError as error:
            raise ToolError(f"Cannot read {path!r}: {error.strerror}.") from None

    def _room(self) -> int:
        room = self.limits.disk
        for parent, folders, files in os.walk(self._folder.path):
            for name in folders + files:
                with suppress(OSError):  # A run beside this one has removed it.
                    room -= max(BLOCK, Path(parent, name).stat().st_size)
        return room

    def _locate(self, path: str) -> Path:
        # Monty cannot make links, but Windows has more ways to spell "outside" than "../".
        folder = self._folder.path.resolve()
        if not (file := (folder / path).resolve()).is_relative_to(folder):
            raise ToolError(f"{path!r} is outside the work folder.")
        return file
