"""The SQLite tables, the triggers that write them, and the migration from format 1."""

import sqlite3

from ._backend import FORMAT, Write, check_format
from ._migration import MIGRATION_PAGE_SIZE, migrate_head
from ._session_index import USER_MESSAGE_MARKER

_CREATE_INDEX = "CREATE TABLE agentskit_index (entry TEXT PRIMARY KEY) WITHOUT ROWID"

# The format has a table, since `user_version` belongs to the application that may share the file.
_CREATE_TABLES = (
    """CREATE TABLE IF NOT EXISTS agentskit_format (
    name TEXT PRIMARY KEY, version INTEGER NOT NULL
)""",
    """CREATE TABLE agentskit_logs (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL,
    version INTEGER NOT NULL DEFAULT 0, size INTEGER NOT NULL DEFAULT 0,
    updated REAL, label TEXT, title TEXT, input_time REAL, entries TEXT, UNIQUE (kind, key)
)""",
    """CREATE TABLE agentskit_batches (
    log INTEGER NOT NULL, version INTEGER NOT NULL, batch TEXT NOT NULL, UNIQUE (log, version)
)""",
    _CREATE_INDEX,
)

# Without its view, a format-1 process that still has the file open can no longer write.
_ALTER_TABLES = (
    "DROP VIEW agentskit_writes",
    "DROP INDEX agentskit_by_status",
    "DROP INDEX agentskit_by_session",
    "ALTER TABLE agentskit_logs ADD title TEXT",
    "ALTER TABLE agentskit_logs ADD input_time REAL",
    "ALTER TABLE agentskit_logs ADD entries TEXT",
    _CREATE_INDEX,
)

_SELECT_ENTRIES = """
SELECT value || new.key
FROM json_each('[' || replace(json_quote(CAST({} AS TEXT)), ' ', '","') || ']') WHERE value <> ''
"""

# A group of writes is one insert into a view: one statement, so the thread reacquires the GIL
# once. These objects are temporary, and so belong to the connection and not to the stored format.
_CREATE_TRIGGERS = (
    f"""
    CREATE TEMP TRIGGER agentskit_reindex AFTER UPDATE OF entries ON agentskit_logs
    WHEN old.entries IS NOT new.entries BEGIN
        DELETE FROM agentskit_index WHERE entry IN ({_SELECT_ENTRIES.format("old.entries")});
        INSERT OR IGNORE INTO agentskit_index {_SELECT_ENTRIES.format("new.entries")};
    END
    """,
    f"""
    CREATE TEMP VIEW agentskit_write_group (kind, "{'", "'.join(Write._fields)}")
    AS SELECT 0{", 0" * len(Write._fields)} WHERE 0
    """,
    """
    CREATE TEMP TRIGGER agentskit_apply_write INSTEAD OF INSERT ON agentskit_write_group BEGIN
        INSERT OR IGNORE INTO agentskit_logs (kind, key)
            SELECT new.kind, new.key WHERE new.expected_version = 0;
        UPDATE agentskit_logs SET version = new.version, updated = new.updated_at,
            label = new.label, input_time = NULL, entries = new.entries,
            size = new.record_count + iif(new.truncate, 0, size),
            title = coalesce(iif(new.truncate, NULL, title), nullif(new.title, ''))
            WHERE kind = new.kind AND key = new.key AND version = new.expected_version;
        SELECT RAISE(ABORT, 'stale') WHERE changes() = 0;
        DELETE FROM agentskit_batches WHERE new.truncate
            AND log = (SELECT id FROM agentskit_logs WHERE kind = new.kind AND key = new.key);
        INSERT INTO agentskit_batches SELECT id, new.version, new.batch FROM agentskit_logs
            WHERE kind = new.kind AND key = new.key AND new.batch <> '';
    END
    """,
)

_SELECT_FORMAT_1_HEADS = """
SELECT id, kind, label, updated, iif(kind = 'session', (
    SELECT batch FROM agentskit_batches WHERE log = head.id AND instr(batch, ?)
    ORDER BY version LIMIT 1
), NULL) FROM agentskit_logs head WHERE id > ? AND label IS NOT NULL ORDER BY id LIMIT ?
"""


def read_format(connection: sqlite3.Connection, location: str) -> int | None:
    """The format version, or `None` if the file has no logs. A newer one raises `StorageError`."""
    if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'agentskit_format'").fetchall():
        query = "SELECT version FROM agentskit_format WHERE name = 'logs'"
        for (version,) in connection.execute(query).fetchall():
            check_format(version, location)
            return int(version)
    return None


def prepare_schema(connection: sqlite3.Connection, location: str) -> None:
    """Create or migrate the tables in one transaction, and create the connection's triggers."""
    with connection:
        if (version := read_format(connection, location)) != FORMAT:
            connection.execute("BEGIN IMMEDIATE")
            version = read_format(connection, location)  # Another process may have been first.
        statements = {None: _CREATE_TABLES, 1: _ALTER_TABLES}.get(version, ())
        for statement in (*statements, *_CREATE_TRIGGERS):
            connection.execute(statement)
        if version == 1:
            _migrate_heads(connection)
        if version != FORMAT:
            connection.execute("REPLACE INTO agentskit_format VALUES ('logs', ?)", [FORMAT])


def _migrate_heads(connection: sqlite3.Connection) -> None:
    last_id = 0
    while rows := connection.execute(
        _SELECT_FORMAT_1_HEADS, (USER_MESSAGE_MARKER, last_id, MIGRATION_PAGE_SIZE)
    ).fetchall():
        # The two unused columns stay, because DROP COLUMN revalidates the application's schema.
        connection.executemany(
            "UPDATE agentskit_logs SET entries = ?, title = ?, status = NULL, session = NULL "
            "WHERE id = ?",
            [(*migrate_head(*row[1:]), row[0]) for row in rows],
        )
        last_id = rows[-1][0]
