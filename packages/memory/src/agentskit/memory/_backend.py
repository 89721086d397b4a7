"""The primitive that each backend implements: versioned append-only logs and an ordered index.

A log is a head and a sequence of batches, one for each write that had records. The index is one
sorted set of strings, each ending in the key of the log that owns it. Keys, labels, batches and
index entries are printable ASCII and opaque to a backend, so they mean the same everywhere.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from agentskit.core import StorageError

FORMAT = 2
TIMEOUT = 30.0
"""The seconds that a store waits for a lock or a server."""

KEY_LENGTH = 32
POSITION_LENGTH = 16
STAMP_LENGTH = 32
"""A batch's first characters hold its checksum and a unique number, and so identify it."""

WAKE_PREFIX = "w"
"""Starts the index entries that `JournalBackend.append_input` moves."""

Kind = Literal["session", "run"]

IndexRange = tuple[str, str]
"""Exclusive lower and upper bounds."""


class Head(NamedTuple):
    """A log's summary. A deleted log keeps a head with no label, which preserves its version.

    Attributes:
        input_time: The earliest time of the inputs appended since the last `Write`.
    """

    version: int = 0
    record_count: int = 0
    updated_at: float = 0.0
    label: str | None = None
    title: str | None = None
    input_time: float | None = None


class Read(NamedTuple):
    """A request for a log's head and, unless `start` is `None`, its batches.

    Attributes:
        start: 0 for every batch, or a `Tail.cursor`. The batch at a cursor is returned first,
            and may be truncated to `STAMP_LENGTH`.
        known_version: The result is `None` if the log still has this version.
    """

    key: str
    start: int | None = None
    known_version: int = 0


class Tail(NamedTuple):
    """A head and the end of its log, from one instant. `cursor` locates the last batch."""

    head: Head
    batches: Sequence[str] = ()
    cursor: int = 0


class Write(NamedTuple):
    """One atomic change, applied only if the log has `expected_version`.

    Attributes:
        truncate: Delete the earlier batches and title first.
        batch: Empty if there are no records.
        title: Stored unless it is empty or the log already has one.
        entries: Replaces the log's index entries. They are separated by spaces and lack the key.
    """

    key: str
    expected_version: int
    version: int
    truncate: bool
    batch: str
    record_count: int
    updated_at: float
    label: str
    title: str
    entries: str


class Input(NamedTuple):
    """A one-record batch for a log whose version is `seen_version` or later."""

    key: str
    seen_version: int
    version_step: int
    batch: str
    time: float
    position: str


class Backend(Protocol):
    """Logs of one kind in one location. A failure raises `StorageError`."""

    location: str
    """Names the store in errors, and holds no secret."""

    async def read_logs(self, reads: Sequence[Read]) -> Sequence[Tail | StorageError | None]:
        """One result for each read. A log that was never written has version 0."""

    async def write_logs(self, writes: Sequence[Write]) -> Sequence[bool | StorageError]:
        """Durably apply `writes` in one commit. The result for a stale one is `False`."""

    async def scan_index(self, ranges: Sequence[IndexRange], limit: int) -> list[str]:
        """The first `limit` entries of each range, from one instant, in any order."""

    async def erase_logs(
        self, keys: Sequence[str], required_entries: Sequence[str], version_step: int
    ) -> int | None:
        """Atomically delete logs, and count those that existed. Cancellation waits.

        If any of `required_entries` is not in the index, change nothing and return `None`.
        """

    async def aclose(self) -> None:
        """Release connections and threads. The next call opens them again."""


class JournalBackend(Backend, Protocol):
    """A backend that also accepts writes without a version guard."""

    async def append_input(self, request: Input) -> bool:
        """Append the batch exactly once, unless the log does not exist. Cancellation waits.

        This also lowers `Head.input_time`, and applies `advance_wake_entries`.
        """


class UnavailableError(StorageError):
    """A server or a lock did not respond, so other requests would fail in the same way."""


def advance_wake_entries(entries: str, position: str) -> str:
    """`entries`, with each wake entry moved to `position` unless it is earlier."""
    return " ".join(
        min(entry, entry[:-POSITION_LENGTH] + position) if entry.startswith(WAKE_PREFIX) else entry
        for entry in entries.split()
    )


def check_format(version: object, location: str) -> None:
    """Refuse a store whose format this release can neither use nor migrate."""
    if str(version) not in ("1", str(FORMAT)):
        raise StorageError(
            f"{location} has format version {version}, and this release reads up to version "
            f"{FORMAT}. It was left untouched. Upgrade agentskit-memory to use a newer format."
        )
