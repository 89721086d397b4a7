"""Opening the journal that a command line names, without ever creating one."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from ._terminal import one_line

if TYPE_CHECKING:
    import sqlite3

    from agentskit.core import Journal

_NO_JOURNAL = "holds no journal. Name the place that the agent's journal= writes to."
_FORMAT_QUERY = "SELECT version FROM agentskit_format WHERE name = 'logs'"
_NEEDS_UPGRADE = (
    "The journal has format 1. Reading it upgrades it, after which processes of the older version "
    "can no longer write to it. Stop those, and pass --upgrade."
)

upgrade_option = click.option(
    "--upgrade",
    is_flag=True,
    help="Upgrade a journal of format 1 in place. Older processes can then no longer write to it.",
)


@asynccontextmanager
async def open_journal(
    address: str,
    prefix: str | None,
    may_upgrade: bool = True,
    on_copy: Callable[[], None] = lambda: None,
) -> AsyncIterator[Journal]:
    """The journal in a SQLite file, or at a Redis or Postgres URL.

    Unless `may_upgrade`, a store of format 1 stays as it is: a SQLite file is read from a
    temporary copy, which calls `on_copy`, and a server is refused.
    """
    from agentskit import memory

    scheme = address.partition("://")[0].lower() if "://" in address else None
    journal: memory.SQLiteJournal | memory.RedisJournal | memory.PostgresJournal
    async with AsyncExitStack() as stack:
        if scheme in {"redis", "rediss", "unix"}:
            # Whether that Redis will do was for the agent that writes there to decide.
            journal = memory.RedisJournal(address, prefix=prefix or "agentskit", durable=False)
            if not may_upgrade and await _read_redis_format(address, prefix or "agentskit") == b"1":
                raise click.ClickException(_NEEDS_UPGRADE)
        elif prefix:
            raise click.UsageError("--prefix is for a Redis journal only.")
        elif scheme in {"postgres", "postgresql"}:
            journal = memory.PostgresJournal(address)
            if await _read_postgres_format(address) == 1 and not may_upgrade:
                raise click.ClickException(_NEEDS_UPGRADE)
        elif scheme is None:
            path = Path(address).expanduser()
            if _read_sqlite_format(path) == 1 and not may_upgrade:
                path = _copy_sqlite_file(path, Path(stack.enter_context(TemporaryDirectory())))
                on_copy()
            journal = memory.SQLiteJournal(path)
        else:  # The address is not shown, as it may hold a password.
            raise click.UsageError(
                "A journal is a SQLite file's path, or a redis:// or postgresql:// URL."
            )
        yield await stack.enter_async_context(aclosing(journal))


@contextmanager
def _connect_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    import sqlite3

    try:
        # Not read-only, which would leave the log files of a database in WAL mode behind.
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        message = f"Cannot read {one_line(str(path))} as a SQLite journal: {error}."
        raise click.ClickException(message) from None


def _read_sqlite_format(path: Path) -> int | None:
    name = one_line(str(path))
    if not path.is_file():
        raise click.ClickException(f"There is no file {name}. Name the agent's SQLite journal.")
    with _connect_sqlite(path) as database:
        query = "SELECT 1 FROM sqlite_master WHERE name = 'agentskit_logs'"
        if not database.execute(query).fetchone():
            raise click.ClickException(f"{name} {_NO_JOURNAL}")
        return next((int(version) for (version,) in database.execute(_FORMAT_QUERY)), None)


def _copy_sqlite_file(path: Path, directory: Path) -> Path:
    with _connect_sqlite(path) as database:
        database.execute("VACUUM INTO ?", [str(directory / path.name)])
    return directory / path.name


async def _read_postgres_format(url: str) -> int | None:
    import psycopg

    try:
        async with await psycopg.AsyncConnection.connect(url, connect_timeout=10) as connection:
            cursor = await connection.execute("SELECT to_regclass('agentskit_logs') NOTNULL")
            if await cursor.fetchone() != (True,):
                raise click.ClickException(f"That database {_NO_JOURNAL}")
            row = await (await connection.execute(_FORMAT_QUERY)).fetchone()
    except psycopg.OperationalError as error:
        raise click.ClickException(f"Cannot reach Postgres: {one_line(str(error))}") from None
    except psycopg.Error:  # Its message may quote the URL, password and all.
        raise click.ClickException("The Postgres URL is not valid.") from None
    return row[0] if row else None


async def _read_redis_format(url: str, prefix: str) -> object:
    from redis import RedisError
    from redis.asyncio import Redis

    try:
        async with Redis.from_url(url, socket_timeout=10, socket_connect_timeout=10) as client:
            return await client.get(f"{prefix}:format")
    except RedisError as error:
        raise click.ClickException(f"Cannot reach Redis: {one_line(str(error))}") from None
