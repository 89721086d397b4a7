"""Full Python and a shell, confined by Linux namespaces."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from agentskit.core import ConfigError, Execution, ToolError
from agentskit.core.threads import run_in_thread

from ._base import BaseSandbox
from ._bwrap_folder import MOUNT_POINT, SizedFolder
from ._bwrap_process import SCRIPT, program, supervise
from ._limits import DEFAULT_LIMITS, Limits, Output, prlimit
from ._project import Project

# Programs and what they need to start. The rest of /etc describes the host, so it stays out.
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")


class Bubblewrap(BaseSandbox):
    """Runs Python and bash on Linux, with the system's programs and no network.

    Args:
        folder: A project to work on in place, instead of a private folder. It keeps its path,
            its `.git` is read-only, and its secret files cannot be opened.
        read_only: More files and folders to show, at their own paths.
        env: Environment variables. None of this process's own is passed on.
        python: The interpreter, as a path inside the sandbox. By default it is the one that
            runs this program, outside any virtual environment.
    """

    description = "It has no network, so nothing can be installed or fetched."

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        limits: Limits = DEFAULT_LIMITS,
        read_only: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        python: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(read_only, str | os.PathLike):
            raise ConfigError(f"read_only takes a list of paths: read_only=[{read_only!r}].")
        super().__init__(limits)
        self._private = SizedFolder(limits.disk)
        self._read_only = [Path(path).expanduser().absolute() for path in read_only]
        self._project = None if folder is None else Project(Path(folder), self._read_only)
        self.shared = folder is not None
        self._python = Path(python or Path(sys.base_prefix, "bin/python3")).absolute()
        self._env = {
            "PATH": f"{self._python.parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": "/tmp",
            "LC_CTYPE": "C.UTF-8",  # Under LANG each program would load a dozen files, to no end.
            "PYTHONUNBUFFERED": "1",  # Or what was printed before a timeout would be lost.
            **(env or {}),
        }

    async def aclose(self) -> None:
        """Discard the private folder. A project's folder is left as it is."""
        await self._private.aclose()

    async def _run(self, code: str, language: str, limits: Limits) -> Execution:
        # A script imports from beside itself; this one should import from the work folder.
        python = ["env", f"PYTHONPATH=.:{self._env.get('PYTHONPATH', '.')}", str(self._python)]
        command = [*python, SCRIPT] if language == "python" else ["bash", SCRIPT]
        script = code.encode(errors="replace")
        self._check_room()
        return await self._execute(command, script, limits, Output(limits.output))

    # Files are moved by commands inside the sandbox, so a link that the code left behind leads
    # only to what the code could reach itself.

    async def _write(self, path: str, data: bytes) -> None:
        # By way of a draft, so that a file which does not fit leaves the old one as it was.
        script = f"""set -e
            mkdir -p -- "$(dirname -- "$1")"
            file=$(realpath -- "$1")
            test ! -e "$file" || test -w "$file" || {{ echo "It is read-only" >&2; exit 1; }}
            draft=$(dirname "$file")/.{os.urandom(8).hex()}.tmp
            trap 'rm -f "$draft"' EXIT
            cat {SCRIPT} > "$draft"
            test ! -f "$file" || chmod --reference="$file" "$draft"
            mv -T "$draft" "$file"
        """
        self._check_room()
        await self._transfer("write", path, script, data)

    async def _read(self, path: str) -> bytes:
        script = (
            'test -f "$1" || { echo "No such file" >&2; exit 1; }; '
            f'head -c {self.limits.file_size + 1} < "$1"'
        )
        return await self._transfer("read", path, script, b"")

    def _check_room(self) -> None:
        if self._project is None:
            self._private.check_room()

    async def _transfer(self, verb: str, path: str, script: str, data: bytes) -> bytes:
        limits = Limits(file_size=self.limits.file_size)
        command = ["sh", "-c", script, "sh", path]
        output = Output(limits.file_size + 1)
        if (done := await self._execute(command, data, limits, output)).exit_code:
            raise ToolError(f"Cannot {verb} {path!r}: {done.stderr.strip() or 'it timed out'}.")
        return bytes(output.stdout)

    async def _execute(
        self, command: list[str], script: bytes, limits: Limits, output: Output
    ) -> Execution:
        line = await self._confine(command, limits)
        fills_disk = self._project.disk_watch() if self._project else lambda: False
        try:
            return await supervise(line, script, limits, output, fills_disk)
        finally:
            self._private.measure()

    async def _confine(self, command: list[str], limits: Limits) -> list[str]:
        """The `bwrap` command line that runs `command`."""
        line = [program("bwrap"), "--unshare-all", "--unshare-user", "--disable-userns"]
        line += ["--uid", str(os.getuid()), "--gid", str(os.getgid()), "--die-with-parent"]
        line += ["--cap-drop", "ALL", "--hostname", "sandbox", "--clearenv"]
        line += ["--proc", "/proc", "--dev", "/dev"]
        for scratch in ("/tmp", "/dev/shm"):
            line += ["--size", str(limits.memory), "--tmpfs", scratch]
        line += _system_mounts()
        for shown in map(str, self._read_only):
            line += ["--ro-bind", shown, shown]
        if self._project is None:
            entry = await self._private.enter()
            line = [*entry, *line, "--bind", MOUNT_POINT, "/sandbox", "--chdir", "/sandbox"]
        else:
            line += await run_in_thread(self._project.mounts)
        for name, value in self._env.items():
            line += ["--setenv", name, value]
        return [*line, "--", *prlimit(limits), *command]


@cache
def _system_mounts() -> list[str]:
    options = []
    for path in (*_SYSTEM, f"{sys.base_prefix}/bin", f"{sys.base_prefix}/lib"):
        target = Path(path).resolve()
        if path == "/usr" or not target.is_relative_to("/usr"):
            options += ["--ro-bind-try", path, path]
        elif not path.startswith("/usr/"):
            options += ["--symlink", str(target), path]  # Cheaper than one more mount.
    return options
