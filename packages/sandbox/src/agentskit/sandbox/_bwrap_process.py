"""Runs one `bwrap` process and holds it to its limits."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from agentskit.core import ConfigError, Execution

from ._limits import KILLED, Limits, Output, Stream

SCRIPT = "/run/script"
_WATCH_INTERVAL = 0.05


def program(name: str) -> str:
    """The path of one of the host's programs that a sandbox is started with."""
    if (path := shutil.which(name)) is None:
        raise ConfigError(
            f"Bubblewrap needs Linux and the {name} program: sudo apt install bubblewrap "
            "util-linux mount. On other systems use Monty or E2B."
        )
    return path


def could_not_start(cause: str) -> ConfigError:
    return ConfigError(
        f"The sandbox could not start, so nothing ran: {cause.strip()}\n"
        "It needs bubblewrap 0.8 or later, and permission to create user namespaces."
    )


async def supervise(
    command: list[str],
    script: bytes,
    limits: Limits,
    output: Output,
    fills_disk: Callable[[], bool],
) -> Execution:
    """Run a `bwrap` command line, with `script` at `SCRIPT`. No process in it outlives the call."""
    with TemporaryFile() as source, TemporaryFile() as status_file:
        source.write(script)
        source.seek(0)
        status = status_file.fileno()
        with _start(command, source.fileno(), status) as process:
            # bwrap holds both pipes until it exits, so the wait that ends this block is brief.
            pipes = [_copy(process.stdout, output.stdout), _copy(process.stderr, output.stderr)]
            try:
                breach = await _watch(pipes, status, limits, fills_disk)
            finally:
                await _end(process, pipes)
        if breach:
            if breach != "time":
                output.stderr.write(f"\nThe code was stopped at its {breach} limit.")
            return output.finish(KILLED, timed_out=breach == "time")
        if (code := process.returncode) > 0 and _reported(status, "exit-code") is None:
            raise could_not_start(str(output.stderr))
        return output.finish(code if code >= 0 else 128 - code)


def _start(command: list[str], source: int, status: int) -> subprocess.Popen[bytes]:
    options = ["--json-status-fd", str(status), "--file", str(source), SCRIPT]
    for mount in ("/proc", "/dev", "/"):  # Last, since mount points are made in them.
        options += ["--remount-ro", mount]
    split = command.index("--")
    # Not asyncio's, which starts a thread for each process and can be cancelled half way.
    return subprocess.Popen(
        [*command[:split], *options, *command[split:]],
        env={},  # The first process inside is a copy of bwrap, whose environment can be read.
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=(status, source),
        start_new_session=True,  # Leaves it no terminal to type into, and a group to kill.
    )


def _copy(pipe: IO[bytes] | None, stream: Stream) -> asyncio.Future[None]:
    """Copy as data arrives. The future is done when every writer has gone."""
    assert pipe is not None
    loop, descriptor = asyncio.get_running_loop(), pipe.fileno()
    closed: asyncio.Future[None] = loop.create_future()

    def read() -> None:
        if data := os.read(descriptor, 64 * 1024):
            stream.write(data)
        else:
            loop.remove_reader(descriptor)
            closed.set_result(None)

    loop.add_reader(descriptor, read)
    return closed


async def _end(process: subprocess.Popen[bytes], pipes: list[asyncio.Future[None]]) -> None:
    if all(pipe.done() for pipe in pipes):
        return
    # The group holds the namespace's first process, which takes the rest with it.
    os.killpg(process.pid, signal.SIGKILL)
    try:
        await asyncio.wait(pipes)
    finally:
        for pipe in filter(None, [process.stdout, process.stderr]):
            asyncio.get_running_loop().remove_reader(pipe)


async def _watch(
    pipes: list[asyncio.Future[None]], status: int, limits: Limits, fills_disk: Callable[[], bool]
) -> str | None:
    """Wait for the end, or name the first limit that is passed.

    The kernel limits each process's memory but not their sum, and exempts root from the limit
    on processes, so both are also measured here.
    """
    loop = asyncio.get_running_loop()
    deadline = loop.time() + limits.timeout
    while (left := deadline - loop.time()) > 0:
        _, still_open = await asyncio.wait(pipes, timeout=min(left, _WATCH_INTERVAL))
        if not still_open:
            return None
        if breach := _over_limit(_reported(status, "child-pid"), limits):
            return breach
        if fills_disk():
            return "disk"
    return "time"


def _reported(status: int, key: str) -> int | None:
    found = re.search(rf'"{key}": *(\d+)', os.pread(status, 4096, 0).decode())
    return int(found[1]) if found else None


def _over_limit(first: int | None, limits: Limits) -> str | None:
    root = Path(f"/proc/{first}/root")
    tasks = kilobytes = 0
    with suppress(OSError):  # It has not started, or has just ended.
        # Until bwrap has changed its root, that path leads to the host's own processes.
        if not (root / "proc/1/ns/pid").samefile(f"/proc/{first}/ns/pid"):
            return None
        for process in (root / "proc").glob("[0-9]*"):
            with suppress(OSError):
                facts = (process / "status").read_bytes()
                tasks += sum(map(int, re.findall(rb"\nThreads:\s+(\d+)", facts)))
                kilobytes += sum(map(int, re.findall(rb"\nRss(?:Anon|Shmem):\s+(\d+)", facts)))
            if tasks > limits.processes:
                return "process"
    return "memory" if kilobytes * 1024 > limits.memory else None
