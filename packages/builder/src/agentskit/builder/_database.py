"""The SQLite file: its schema, and access to it that never blocks the event loop."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agentskit.core import ConfigError, StorageError
from agentskit.core.threads import run_in_thread

Connection = sqlite3.Connection

# Each entry takes the schema one version further, and is never edited once released. Times are
# Unix milliseconds. `executions` holds nothing large, so that lists and metrics stay quick.
MIGRATIONS = [
    """
    CREATE TABLE pipelines (
        id TEXT PRIMARY KEY, position INTEGER NOT NULL UNIQUE, name TEXT NOT NULL,
        description TEXT NOT NULL, revision INTEGER NOT NULL, node_count INTEGER NOT NULL,
        created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL
    );
    CREATE TABLE revisions (
        pipeline_id TEXT NOT NULL, revision INTEGER NOT NULL, name TEXT NOT NULL,
        node_count INTEGER NOT NULL, updated_at INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (pipeline_id, revision)
    );
    CREATE TABLE executions (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, run_id TEXT NOT NULL,
        pipeline_id TEXT NOT NULL, pipeline_name TEXT NOT NULL, pipeline_revision INTEGER NOT NULL,
        rerun_of TEXT, status TEXT NOT NULL, input_preview TEXT NOT NULL,
        total_input_tokens INTEGER NOT NULL, total_output_tokens INTEGER NOT NULL,
        total_cost_usd REAL, duration_ms INTEGER NOT NULL, started_at INTEGER NOT NULL,
        completed_at INTEGER, error TEXT
    );
    CREATE INDEX executions_by_run ON executions (run_id);
    CREATE INDEX executions_by_pipeline ON executions (pipeline_id);
    CREATE INDEX executions_by_status ON executions (status);
    CREATE INDEX executions_by_both ON executions (pipeline_id, status);
    CREATE INDEX executions_by_time ON executions (
        started_at, pipeline_id, status, duration_ms, total_input_tokens, total_output_tokens,
        total_cost_usd
    );
    CREATE TABLE execution_texts (id TEXT PRIMARY KEY, input TEXT NOT NULL, output TEXT);
    CREATE TABLE execution_nodes (
        execution_id TEXT NOT NULL, node_id TEXT NOT NULL, state TEXT NOT NULL,
        PRIMARY KEY (execution_id, node_id)
    );
    CREATE TABLE events (
        execution_id TEXT NOT NULL, last_id INTEGER NOT NULL, frames BLOB NOT NULL,
        PRIMARY KEY (execution_id, last_id)
    );
    """,
    "CREATE TABLE cancellations (execution_id TEXT PRIMARY KEY, run_id TEXT NOT NULL)",
    # Version 2 did not record which tools a node had started, so all of its tools stand for them.
    """
    UPDATE execution_nodes SET state = json_set(
        state,
        '$.key', coalesce(json_extract(state, '$.result.key'), ''),
        '$.shown.denied', json(iif(
            json_extract(state, '$.shown.error') LIKE 'It was denied.%', 'true', 'false'
        )),
        '$.effects', json(iif(json_extract(state, '$.result.had_effects'), coalesce((
            SELECT json_extract(node.value, '$.tools')
            FROM executions, revisions, json_each(body, '$.nodes') AS node
            WHERE executions.id = execution_id AND revisions.pipeline_id = executions.pipeline_id
                AND revision = pipeline_revision AND json_extract(node.value, '$.id') = node_id
        ), '[]'), '[]'))
    );
    ALTER TABLE executions ADD COLUMN denied INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN reused INTEGER NOT NULL DEFAULT 0;
    UPDATE executions SET denied = coalesce((
        SELECT min(json_extract(state, '$.shown.denied')) FROM execution_nodes
        WHERE execution_id = id AND json_extract(state, '$.shown.status') = 'failed'
    ), 0) WHERE status = 'failed';
    UPDATE executions SET reused = coalesce((
        SELECT min(json_extract(state, '$.shown.reused')) FROM execution_nodes
        WHERE execution_id = id AND json_extract(state, '$.shown.status') = 'completed'
    ), 0) WHERE status = 'completed' AND rerun_of IS NOT NULL;
    DROP INDEX executions_by_time;
    CREATE INDEX executions_by_time ON executions (
        started_at, pipeline_id, status, duration_ms, total_input_tokens, total_output_tokens,
        total_cost_usd, denied, reused
    )
    """,
]


class Database:
    """One server's hold on its file. A second server is refused, as both would resume its runs."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._lock = FileLock(f"{self.path}.lock", thread_local=False)
        self._local = threading.local()
        self._connections: list[Connection] = []
        self._queued: list[tuple[Callable[[Connection], Any], asyncio.Future[Any]]] = []
        self._committing: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Take the file, creating or migrating it as needed."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
            with suppress(FileExistsError):  # It holds prompts and answers, so it is private.
                self.path.touch(0o600, exist_ok=False)
        except Timeout:
            message = f"Another builder is using {self.path}. Stop it, or choose another --db."
            raise ConfigError(message) from None
        except OSError as error:
            self._lock.release()
            raise StorageError(f"Cannot use {self.path}: {error}") from error
        self._writer = ThreadPoolExecutor(1, "agentskit-builder-write")
        self._readers = ThreadPoolExecutor(2, "agentskit-builder-read")
        try:
            await self._on(self._writer, self._migrate)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """Finish the writes under way, and let go of the file."""
        if self._committing:
            await self._committing
        for threads in (self._readers, self._writer):
            await run_in_thread(threads.shutdown)
        while self._connections:
            self._connections.pop().close()
        self._lock.release()

    async def read[T](self, query: Callable[..., T], *arguments: Any) -> T:
        """Call `query(connection, *arguments)` on one snapshot."""

        def snapshot(db: Connection) -> T:
            with db:
                db.execute("BEGIN")
                return query(db, *arguments)

        return await self._on(self._readers, snapshot)

    async def write[T](self, change: Callable[..., T], *arguments: Any) -> T:
        """Call `change(connection, *arguments)`, all or nothing, and wait until it is durable.

        Changes apply in the order of the calls. Those that wait together share one commit.
        """
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queued.append((lambda db: change(db, *arguments), done))
        self._committing = self._committing or asyncio.create_task(self._commit_queued())
        return await done

    async def _commit_queued(self) -> None:
        while batch := self._queued:
            self._queued = []
            try:
                outcomes = await self._on(self._writer, _commit, [change for change, _ in batch])
            except StorageError as error:
                outcomes = [error] * len(batch)
            for (_, done), outcome in zip(batch, outcomes, strict=True):
                if not done.cancelled():
                    failed = isinstance(outcome, Exception)
                    (done.set_exception if failed else done.set_result)(outcome)
        self._committing = None

    async def _on[T](
        self, threads: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any
    ) -> T:
        def connected() -> T:
            try:
                return work(getattr(self._local, "db", None) or self._connect(), *arguments)
            except sqlite3.Error as error:
                raise StorageError(f"Cannot use the database {self.path}: {error}") from error

        return await asyncio.get_running_loop().run_in_executor(threads, connected)

    def _connect(self) -> Connection:
        db = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
        self._connections.append(db)
        db.row_factory = sqlite3.Row
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")
        db.execute("PRAGMA secure_delete = ON")
        self._local.db = db
        return db

    def _migrate(self, db: Connection) -> None:
        [version] = db.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise StorageError(
                f"{self.path} has schema version {version}, and this server knows "
                f"{len(MIGRATIONS)}. Upgrade agentskit-builder, or choose another --db."
            )
        db.execute("PRAGMA journal_mode = WAL").fetchall()
        for reached, script in enumerate(MIGRATIONS[version:], version + 1):
            db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {reached}; COMMIT")


def _commit(db: Connection, changes: list[Callable[[Connection], Any]]) -> list[Any]:
    outcomes = []
    with db:
        db.execute("BEGIN IMMEDIATE")
        for change in changes:
            db.execute("SAVEPOINT change")
            try:
                outcomes.append(change(db))
            except sqlite3.Error:
                raise
            except Exception as refusal:
                db.execute("ROLLBACK TO change")
                outcomes.append(refusal)
            db.execute("RELEASE change")
    return outcomes
