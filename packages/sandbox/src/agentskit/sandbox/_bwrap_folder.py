"""Bubblewrap's private folder, whose size the kernel limits.

The only sized file system that needs no privilege is a tmpfs, which lasts as long as its mount
namespace. So an idle process holds one open, and each call enters it before it starts `bwrap`.
"""

import os
import signal
import subprocess
import threading
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import ClassVar

from agentskit.core import ToolError
from agentskit.core.threads import run_in_thread

from ._bwrap_process import could_not_start, program
from ._limits import BLOCK

# Covered only in the folder's namespace. Every system has it, and a sandbox makes its own. A
# temporary folder would not do: if a cleaner removed that, the files would go with it.
MOUNT_POINT = "/dev/pts"
_CONTAINER_MEMORY = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]


class SizedFolder:
    """Made on first use. It ends on closing or collection, or however this process ends."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._mount: _Mount | None = None
        self._opening = threading.Lock()

    async def enter(self) -> list[str]:
        """The start of a command line that sees the folder at `MOUNT_POINT`."""
        mount = self._mount or await run_in_thread(self._open)
        if mount.holder.poll() is not None:
            await self.aclose()
            raise ToolError("The sandbox's files are gone. The next call starts an empty one.")
        return mount.entry

    def check_room(self) -> None:
        """Limits on each would not keep a thousand sessions from filling the host together."""
        own = _Mount.used.get(mount.pid, 0) if (mount := self._mount) else 0
        if (others := sum(_Mount.used.values()) - own) and others > _shared_room():
            raise ToolError(
                "Nothing ran, because the files of other sandboxes fill a quarter of this "
                "machine's memory. The program must close some, or lower Limits(disk=...)."
            )

    def measure(self) -> None:
        """Note what the folder holds, after a call."""
        if mount := self._mount:
            with suppress(OSError):
                facts = os.statvfs(f"/proc/{mount.pid}/root{MOUNT_POINT}")
                data = (facts.f_blocks - facts.f_bfree) * facts.f_frsize
                _Mount.used[mount.pid] = max(data, (facts.f_files - facts.f_ffree) * BLOCK)

    async def aclose(self) -> None:
        if self._opening.locked() or self._mount:  # A cancelled call may still be opening it.
            await run_in_thread(self._close)

    def _open(self) -> _Mount:
        with self._opening:
            self._mount = self._mount or _Mount(self._size)
            return self._mount

    def _close(self) -> None:
        with self._opening:
            mount, self._mount = self._mount, None
        if mount:
            mount.end()


class _Mount:
    used: ClassVar[dict[int, int]] = {}
    """The bytes in each of this process's folders, by `pid`."""

    def __init__(self, size: int) -> None:
        nsenter, mount = program("nsenter"), program("mount")
        # bwrap rather than unshare, since some systems let it alone make user namespaces.
        line = [program("bwrap"), "--unshare-user", "--uid", "0", "--gid", "0"]
        line += ["--dev-bind", "/", "/", "--", "/bin/sh", "-c", "echo $$; read _"]
        self.holder = subprocess.Popen(
            line,
            env={},
            cwd="/",
            stdin=_lifeline(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self.holder.stdout
        with self.holder.stdout as output:
            said = output.readline().decode(errors="replace")
        if not said.strip().isdigit():
            self.holder.kill()
            self.holder.wait()
            raise could_not_start(said)
        self.pid = int(said)
        self.end = weakref.finalize(self, _end, self.holder, self.pid, os.getpid())
        self.entry = [nsenter, f"--target={self.pid}", "--user", "--mount"]
        self.entry += ["--preserve-credentials"]
        # An empty file takes no block, so their number needs a limit too.
        options = f"size={size},nr_inodes={size // BLOCK + 1},mode=755,nosuid,nodev"
        line = [*self.entry, mount, "-n", "-t", "tmpfs", "-o", options, "tmpfs", MOUNT_POINT]
        if (done := subprocess.run(line, env={}, capture_output=True, text=True)).returncode:
            self.end()
            raise could_not_start(done.stderr)


def _end(holder: subprocess.Popen[bytes], pid: int, owner: int) -> None:
    _Mount.used.pop(pid, None)
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        with suppress(ProcessLookupError):
            if os.getpgid(pid) == holder.pid:  # Otherwise it has ended, and its id been reused.
                os.kill(pid, signal.SIGKILL)
        holder.wait()


@cache
def _lifeline() -> int:
    """A pipe that is never written to, and that ends when this process does."""
    return os.pipe()[0]


def _shared_room() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit in _CONTAINER_MEMORY:
        with suppress(OSError, ValueError):  # It is missing, or says "max".
            memory = min(memory, int(limit.read_text()))
    return memory // 4
