"""What sandboxed code may use, and output that is kept within its limit."""

import math
from dataclasses import dataclass, fields

from agentskit.core import ConfigError, Execution

BLOCK = 4096  # The least that a file or folder counts for, against `Limits.disk`.
KILLED = 137  # What a shell reports for SIGKILL.


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The limits of one run of code.

    Attributes:
        timeout: Seconds, unless the call gives its own.
        memory: Bytes.
        processes: Processes and threads alive at once.
        output: Bytes kept of stdout, and of stderr: the start and the end. The code runs on.
        file_size: Bytes in one file, whoever writes it.
        disk: Bytes in the private folder, over all runs. In E2B the template settles this.
    """

    timeout: float = 30.0
    memory: int = 1024 * 1024 * 1024
    processes: int = 256
    output: int = 64 * 1024
    file_size: int = 256 * 1024 * 1024
    disk: int = 512 * 1024 * 1024

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            kind, word = (int | float, "number") if name == "timeout" else (int, "whole number")
            if not isinstance(value, kind) or not 0 < value < math.inf:
                raise ConfigError(f"The limit {name!r} must be a {word} above 0, not {value!r}.")


DEFAULT_LIMITS = Limits()


def prlimit(limits: Limits) -> list[str]:
    """The start of a Linux command line that has the kernel enforce `limits`."""
    return [
        "prlimit",
        # Not the address space, of which Node, Go and Java reserve far more than they use.
        f"--data={limits.memory}",
        f"--nproc={limits.processes}",
        f"--fsize={limits.file_size}",
        "--core=0",
        "--",
    ]


class Stream:
    """Keeps the two ends of a stream, since a failure is usually explained at the end."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = bytearray()
        self.dropped = 0

    def write(self, data: bytes | str) -> None:
        self._kept += data.encode(errors="replace") if isinstance(data, str) else data
        if (excess := len(self._kept) - self._limit) > 0:
            middle = self._limit // 2
            del self._kept[middle : middle + excess]
            self.dropped += excess

    def __bytes__(self) -> bytes:
        if not self.dropped:
            return bytes(self._kept)
        middle = self._limit // 2
        mark = b"\n[%d bytes cut]\n" % self.dropped
        return b"".join([self._kept[:middle], mark, self._kept[middle:]])

    def __str__(self) -> str:
        return bytes(self).decode(errors="replace")


class Output:
    """What one run prints."""

    def __init__(self, limit: int) -> None:
        self.stdout = Stream(limit)
        self.stderr = Stream(limit)

    def finish(self, exit_code: int, *, timed_out: bool = False) -> Execution:
        truncated = bool(self.stdout.dropped or self.stderr.dropped)
        return Execution(str(self.stdout), str(self.stderr), exit_code, timed_out, truncated)
