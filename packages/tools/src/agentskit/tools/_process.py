"""Running one command on this machine, and leaving nothing of it behind."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import psutil

from agentskit.core import Execution
from agentskit.core.threads import run_in_thread

# Set for the command and inherited by all that it starts, even a daemon that leaves its group.
_MARK = "AGENTSKIT_COMMAND"
_DRAIN_SECONDS = 1


class _Output(asyncio.SubprocessProtocol):
    """Keeps the start and the end of what is printed; the cause of a failure is usually last."""

    def __init__(self, limit: int) -> None:
        self.over, self.closed = asyncio.Event(), asyncio.Event()
        self._limit, self._cut = limit, 0
        self._kept = bytearray()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - self._limit) > 0:
            del self._kept[self._limit // 2 : self._limit // 2 + excess]
            self._cut += excess

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def process_exited(self) -> None:
        self.over.set()

    def text(self) -> str:
        middle = self._limit // 2
        note = f"\n[{self._cut:,} bytes cut]\n".encode() if self._cut else b""
        return (self._kept[:middle] + note + self._kept[middle:]).decode(errors="replace")


async def run_command(
    command: str, folder: Path, environment: Mapping[str, str], timeout: float, limit: int
) -> Execution:
    """Run a command with no input. Both its streams go to `stdout`, in the order printed.

    However it ends, and if this is cancelled, every process that it started is killed.
    """
    output, mark = _Output(limit), os.urandom(16).hex()

    async def supervise() -> Execution:
        transport, _ = await asyncio.get_running_loop().subprocess_shell(
            lambda: output,
            command,
            executable=None if sys.platform == "win32" else shutil.which("bash"),
            cwd=folder,
            env={**environment, _MARK: mark},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        with closing(transport):
            try:
                timed_out = not await _within(timeout, output.over)
            finally:
                await run_in_thread(_kill_all, transport.get_pid(), mark)
            await _within(_DRAIN_SECONDS, output.closed)
        code = transport.get_returncode()
        return Execution(output.text(), exit_code=-1 if code is None else code, timed_out=timed_out)

    # Cancelled while it is starting a process, asyncio waits for that process's children to end.
    # So the work has a task of its own, which is asked to finish rather than cancelled.
    supervising = asyncio.create_task(supervise())
    try:
        return await asyncio.shield(supervising)
    finally:
        output.over.set()
        await asyncio.wait([supervising])


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _kill_all(group: int, mark: str) -> None:
    # All are stopped before any is killed: a shell that saw its child die would go on to its
    # next command. The search is repeated, since a process may start another before it stops.
    _signal_group(group, "SIGSTOP")
    stopped: set[psutil.Process] = set()
    while found := _marked(mark) - stopped:
        for process in found:
            with suppress(psutil.Error):
                process.suspend()
        stopped |= found
    _signal_group(group, "SIGKILL")
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()


def _signal_group(group: int, name: str) -> None:
    """The group also holds orphans that have emptied their environment, and so have no mark."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.Signals[name])


def _marked(mark: str) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process not in found and process.environ().get(_MARK) == mark:
                found.update([process, *process.children(recursive=True)])
    return found
