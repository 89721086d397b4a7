"""Stores in a SQLite file, which any number of stores and processes may share."""

import json
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

from ._backend import (
    STAMP_LENGTH,
    Head,
    IndexRange,
    Input,
    Kind,
    Read,
    Tail,
    Write,
    advance_wake_entries,
)
from ._cache import CACHE_BYTES
from ._chat_store import MemoryStore
from ._journal_store import JournalStore
from ._paths import StrPath, settle
from ._sqlite_client import SQLiteClient


class SQLiteMemory(MemoryStore):
    """Chat memory in a SQLite file on a local disk, created on first use."""

    def __init__(self, path: StrPath, *, cache_bytes: int = CACHE_BYTES) -> None:
        super().__init__(_SQLiteBackend(settle(path), self._kind), cache_bytes)


class SQLiteJournal(JournalStore):
    """A journal in a SQLite file on a local disk, created on first use."""

    def __init__(self, path: StrPath, *, cache_bytes: int = CACHE_BYTES) -> None:
        super().__init__(_SQLiteBackend(settle(path), self._kind), cache_bytes)


# Fetching a row reacquires the GIL, which takes milliseconds while the event loop is busy. So
# batches and index entries are concatenated, and an unchanged log yields no row.
_READ_LOGS = f"""
SELECT ordinal, head.version, size, updated, label, title, input_time, (
    SELECT group_concat(text, char(10)) FROM (
        SELECT iif(version = start, substr(batch, 1, {STAMP_LENGTH}), batch) AS text
        FROM agentskit_batches WHERE log = head.id AND version >= start ORDER BY version
    )
), (SELECT max(version) FROM agentskit_batches WHERE log = head.id AND start IS NOT NULL)
FROM (
    SELECT key AS ordinal, json_extract(value, '$[0]') AS log_key,
        json_extract(value, '$[1]') AS start, json_extract(value, '$[2]') AS known_version
    FROM json_each(?)
) LEFT JOIN agentskit_logs head ON kind = ? AND head.key = log_key
WHERE coalesce(head.version, 0) <> known_version
"""

_SCAN_INDEX = """
SELECT group_concat((
    SELECT group_concat(entry, ' ') FROM (
        SELECT entry FROM agentskit_index
        WHERE entry > json_extract(value, '$[0]') AND entry < json_extract(value, '$[1]')
        ORDER BY entry LIMIT ?
    )
), ' ') FROM json_each(?)
"""

_MAX_CHECKPOINT_WAIT_SECONDS = 1.0
_WRITE_PLACEHOLDERS = f"(?{',?' * len(Write._fields)})"
_SELECTED_LOGS = "kind = ? AND key IN (SELECT value FROM json_each(?))"


class _SQLiteBackend:
    def __init__(self, path: Path, kind: Kind) -> None:
        self.location = str(path)
        self._kind = kind
        self._client = SQLiteClient(path)

    async def read_logs(self, reads: Sequence[Read]) -> list[Tail | None]:
        return await self._client.run(_read_logs, self._kind, reads)

    async def write_logs(self, writes: Sequence[Write]) -> list[bool]:
        return await self._client.run(_write_logs, self._kind, writes)

    async def append_input(self, request: Input) -> bool:
        return await self._client.run(_append_input, request)

    async def scan_index(self, ranges: Sequence[IndexRange], limit: int) -> list[str]:
        return await self._client.run(_scan_index, ranges, limit)

    async def erase_logs(
        self, keys: Sequence[str], required_entries: Sequence[str], version_step: int
    ) -> int | None:
        arguments = (self._kind, keys, required_entries, version_step)
        if deleted_count := await self._client.run(_erase_logs, *arguments):
            await self._client.run(_truncate_wal)
        return deleted_count

    async def aclose(self) -> None:
        await self._client.aclose()


def _read_logs(
    connection: sqlite3.Connection, kind: Kind, reads: Sequence[Read]
) -> list[Tail | None]:
    tails: list[Tail | None] = [None] * len(reads)
    for index, *fields, text, cursor in connection.execute(_READ_LOGS, (json.dumps(reads), kind)):
        head = Head() if fields[0] is None else Head(*fields)
        tails[index] = Tail(head, text.split("\n") if text else (), cursor or 0)
    return tails


def _write_logs(connection: sqlite3.Connection, kind: Kind, writes: Sequence[Write]) -> list[bool]:
    if _insert_writes(connection, kind, writes):
        return [True] * len(writes)
    if len(writes) == 1:
        return [False]
    with connection:  # One stale write aborted the statement.
        connection.execute("BEGIN IMMEDIATE")
        return _bisect_writes(connection, kind, writes)


def _bisect_writes(
    connection: sqlite3.Connection, kind: Kind, writes: Sequence[Write]
) -> list[bool]:
    """Apply the current ones among `writes`, of which at least one is stale."""
    results = []
    for half in (writes[: len(writes) // 2], writes[len(writes) // 2 :]):
        if (is_applied := _insert_writes(connection, kind, half)) or len(half) == 1:
            results += [is_applied] * len(half)
        else:
            results += _bisect_writes(connection, kind, half)
    return results


def _insert_writes(connection: sqlite3.Connection, kind: Kind, writes: Sequence[Write]) -> bool:
    """Apply all of `writes`, or none if one is stale."""
    parameters: list[object] = []
    for write in writes:
        parameters.append(kind)
        parameters += write
    rows = ",".join([_WRITE_PLACEHOLDERS] * len(writes))
    try:
        connection.execute(f"INSERT INTO agentskit_write_group VALUES {rows}", parameters)
    except sqlite3.IntegrityError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_CONSTRAINT_TRIGGER:
            raise
        return False
    return True


def _append_input(connection: sqlite3.Connection, request: Input) -> bool:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        rows = connection.execute(
            "SELECT id, version + ?, entries FROM agentskit_logs "
            "WHERE kind = 'run' AND key = ? AND label IS NOT NULL",
            (request.version_step, request.key),
        ).fetchall()
        for log_id, version, entries in rows:
            connection.execute(
                "UPDATE agentskit_logs SET version = ?, size = size + 1, entries = ?, "
                "input_time = min(coalesce(input_time, ?), ?) WHERE id = ?",
                (
                    version,
                    advance_wake_entries(entries or "", request.position),
                    request.time,
                    request.time,
                    log_id,
                ),
            )
            insert = "INSERT INTO agentskit_batches VALUES (?, ?, ?)"
            connection.execute(insert, (log_id, version, request.batch))
    return bool(rows)


def _scan_index(
    connection: sqlite3.Connection, ranges: Sequence[IndexRange], limit: int
) -> list[str]:
    [(text,)] = connection.execute(_SCAN_INDEX, (limit, json.dumps(ranges)))
    return text.split() if text else []


def _erase_logs(
    connection: sqlite3.Connection,
    kind: Kind,
    keys: Sequence[str],
    required_entries: Sequence[str],
    version_step: int,
) -> int | None:
    selection = (kind, json.dumps(keys))
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if connection.execute(
            "SELECT 1 FROM json_each(?) WHERE value NOT IN (SELECT entry FROM agentskit_index)",
            [json.dumps(required_entries)],
        ).fetchall():
            return None
        connection.execute(
            "DELETE FROM agentskit_batches "
            f"WHERE log IN (SELECT id FROM agentskit_logs WHERE {_SELECTED_LOGS})",
            selection,
        )
        return connection.execute(
            "UPDATE agentskit_logs SET version = version + ?, size = 0, updated = 0, label = NULL, "
            f"title = NULL, input_time = NULL, entries = NULL WHERE {_SELECTED_LOGS} "
            "AND (label IS NOT NULL OR entries IS NOT NULL OR size <> 0)",
            (version_step, *selection),
        ).rowcount


def _truncate_wal(connection: sqlite3.Connection) -> None:
    """`secure_delete` zeroes deleted text in the database, but the WAL has the earlier pages.

    Another connection's long transaction prevents this. A later checkpoint then overwrites them.
    """
    deadline = time.monotonic() + _MAX_CHECKPOINT_WAIT_SECONDS
    while time.monotonic() < deadline:
        [(is_busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if not is_busy:
            return
        time.sleep(0.002)
