"""A connection to a SQLite file, used on a dedicated thread."""

import asyncio
import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentskit.core import StorageError

from ._backend import TIMEOUT, UnavailableError
from ._fork import create_fork_safe_lock
from ._paths import make_folder
from ._sqlite_schema import prepare_schema, read_format
from ._worker import Worker

# SQLite's own wait backs off to ten attempts a second, which a busy writer can starve. It also
# does not cover the switch to WAL. So the whole transaction is retried at this interval instead.
_BUSY_RETRY_SECONDS = 0.002

_PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;  -- On macOS a plain fsync stops at the drive's cache.
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
-- A short WAL is soon reused, and syncing an overwrite costs less than syncing growth.
PRAGMA wal_autocheckpoint = 200;
"""

# Closing any descriptor of a file drops all of the process's locks on it, so no thread may
# connect while another is creating the file. Of two connections that close at once, neither
# would checkpoint the WAL.
_descriptor_lock = threading.Lock()


class SQLiteClient:
    """Runs functions on the file's connection, in order. Cancellation waits for them."""

    def __init__(self, path: Path) -> None:
        self._database = database = _Database(path)
        # SQLite keeps its lock state in process memory, but a child inherits no file locks. With
        # an inherited connection it would wait forever or write unprotected, so a fork closes it.
        self._lock = lock = create_fork_safe_lock(database.close)

        def close_database() -> None:
            with lock:
                database.close()

        self._worker = Worker(close_database)

    def run[T](self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Call `function(connection, *args)`, which must be atomic, or raise `StorageError`."""
        return self._worker.run(self._call_with_connection, function, args)

    async def aclose(self) -> None:
        await self._worker.aclose()

    def _call_with_connection[T](self, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        database, deadline = self._database, time.monotonic() + TIMEOUT
        while True:
            with self._lock:
                try:
                    return function(database.connection or database.open(), *args)
                except (sqlite3.Error, OSError) as error:
                    is_busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                    if not is_busy or time.monotonic() > deadline:
                        database.close()
                        error_type = UnavailableError if is_busy else StorageError
                        message = f"Cannot use the SQLite file {database.path}: {error}"
                        raise error_type(message) from error
            time.sleep(_BUSY_RETRY_SECONDS)


class _Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.connection: sqlite3.Connection | None = None

    def open(self) -> sqlite3.Connection:
        make_folder(self.path.parent)
        with _descriptor_lock, contextlib.suppress(FileExistsError):
            # SQLite gives its WAL files the same mode.
            os.close(os.open(self.path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
        self.connection = connection = sqlite3.connect(
            self.path, timeout=_BUSY_RETRY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            # Damaged text must reach the checksum, which can say where it is.
            connection.text_factory = lambda data: data.decode("ascii", "replace")
            read_format(connection, str(self.path))  # A newer file must not be changed at all.
            connection.executescript(_PRAGMAS)
            prepare_schema(connection, str(self.path))
        except BaseException:
            self.close()
            raise
        return connection

    def close(self) -> None:
        if self.connection:
            with _descriptor_lock:
                self.connection.close()
            self.connection = None
