"""Reaching a Postgres server. Nothing here knows what is stored."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Protocol

from agentskit.core import ConfigError

from ._backend import TIMEOUT
from ._servers import CONNECTIONS, Disconnected, PerLoop, reporting, require

if TYPE_CHECKING:
    from psycopg import AsyncConnection


# The classes of SQLSTATE for a lost connection, a shutdown, and a transaction to be tried again.
_TRANSIENT = ("08", "57P", "40001", "40P01")


class ConnectionSource(Protocol):
    """Lends connections, as `psycopg_pool.AsyncConnectionPool` does, and commits on return."""

    def connection(self) -> AbstractAsyncContextManager[AsyncConnection[Any]]:
        """Borrow a connection."""


class _Pool:
    """Connections in autocommit. Unlike psycopg's pool, it has no tasks that need closing."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: list[AsyncConnection[Any]] = []
        self._slots = asyncio.Semaphore(CONNECTIONS)

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[AsyncConnection[Any]]:
        from psycopg import AsyncConnection

        async with self._slots:
            if self._idle:
                connection = self._idle.pop()
            else:
                connection = await AsyncConnection.connect(self._url, autocommit=True)
            try:
                yield connection
            except BaseException:
                if connection.broken:
                    await self.aclose()  # The idle connections are probably dead too.
                await connection.close()
                raise
            self._idle.append(connection)

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().close()


_pools = PerLoop(_Pool)


class PostgresClient:
    """A database, given by its URL or by the caller's own pool, which is never closed."""

    def __init__(self, url: str | None, client: ConnectionSource | None) -> None:
        require("psycopg", "postgres")
        if (url is None) == (client is None):
            raise ConfigError("Give either a URL, such as postgresql://localhost/app, or client=.")
        if client is not None and not callable(getattr(client, "connection", None)):
            raise ConfigError("client= takes a psycopg_pool.AsyncConnectionPool. A URL works too.")
        self._url, self._client = url or "", client
        self.place = "Postgres, through the given pool" if client else _describe(self._url)

    async def use[T](
        self, work: Callable[[AsyncConnection[Any]], Awaitable[T]], timeout: float | None = TIMEOUT
    ) -> T:
        """Run `work` once on a borrowed connection, which may or may not be in autocommit.

        Trouble raises `StorageError`, or its kind `Disconnected`.
        """
        import psycopg

        source = self._client or await _pools.get(self._url)
        with reporting(self.place, (OSError,), psycopg.Error):
            try:
                async with asyncio.timeout(timeout), source.connection() as connection:
                    # Behind a pooler in transaction mode, the next statement may run on a server
                    # connection that lacks this one's prepared statements.
                    threshold, connection.prepare_threshold = connection.prepare_threshold, None
                    try:
                        return await work(connection)
                    finally:
                        connection.prepare_threshold = threshold
            except psycopg.OperationalError as error:
                if error.sqlstate is None or error.sqlstate.startswith(_TRANSIENT):
                    raise Disconnected(f"Cannot use {self.place}: {error}") from error
                raise

    async def aclose(self) -> None:
        await _pools.aclose(self._url)


async def fetch(
    connection: AsyncConnection[Any], query: str, parameters: Any = None
) -> list[tuple[Any, ...]]:
    """A query's rows as tuples, whichever row factory the connection has."""
    from psycopg.rows import tuple_row

    cursor = await connection.cursor(row_factory=tuple_row).execute(query, parameters)
    return await cursor.fetchall()


def _describe(url: str) -> str:
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    with contextlib.suppress(ProgrammingError):  # Its message may quote the password.
        settings = conninfo_to_dict(url)
        host, port, database = (
            str(settings.get(name) or os.environ.get(variable, default))
            for name, variable, default in (
                ("host", "PGHOST", "localhost"),
                ("port", "PGPORT", "5432"),
                ("dbname", "PGDATABASE", ""),
            )
        )
        # An unescaped password can spill into what would be shown as the host or database.
        if "@" not in host + database and not port.strip("0123456789,"):
            return f"Postgres at {host}:{port}/{database}"
    raise ConfigError(
        "The Postgres URL is not valid. Write it as postgresql://user:password@host:5432/database, "
        "with any special characters of the password percent-encoded."
    )
