"""Stores in Postgres. Each request is one statement, and so atomic and one round trip."""

import json
from collections.abc import Sequence
from typing import Any

from agentskit.core import StorageError

from ._backend import Head, IndexRange, Input, Kind, Read, Tail, Write
from ._cache import CACHE_BYTES
from ._chat_store import MemoryStore
from ._journal_store import JournalStore
from ._postgres_client import ConnectionSource, PostgresClient, fetch
from ._postgres_schema import is_schema_current, prepare_schema
from ._servers import reconnecting, retry_guarded_writes, retry_write
from ._worker import to_the_end


class PostgresMemory(MemoryStore):
    """Chat memory in Postgres, in `agentskit_*` tables that are created on first use.

    Give a URL, or as `client` your own `AsyncConnectionPool`, which is never closed.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        client: ConnectionSource | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        super().__init__(_PostgresBackend(PostgresClient(url, client), self._kind), cache_bytes)


class PostgresJournal(JournalStore):
    """A journal in Postgres, in `agentskit_*` tables that are created on first use.

    Give a URL, or as `client` your own `AsyncConnectionPool`, which is never closed.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        client: ConnectionSource | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        super().__init__(_PostgresBackend(PostgresClient(url, client), self._kind), cache_bytes)


_WRITE_LINE = "\t".join(["%s"] * len(Write._fields))


class _PostgresBackend:
    def __init__(self, client: PostgresClient, kind: Kind) -> None:
        self.location = client.place
        self._client = client
        self._kind = kind
        self._is_prepared = False

    async def read_logs(self, reads: Sequence[Read]) -> list[Tail | None]:
        query = "SELECT * FROM agentskit_read(%s, %s)"
        rows = await reconnecting(lambda: self._fetch_rows(query, self._kind, json.dumps(reads)))
        tails: list[Tail | None] = [None] * len(reads)
        for index, *fields, text, cursor in rows:
            head = Head() if fields[0] is None else Head(*fields)
            tails[index] = Tail(head, text.split("\n") if text else (), cursor or 0)
        return tails

    async def write_logs(self, writes: Sequence[Write]) -> list[bool | StorageError]:
        # Every transaction locks heads in order of key, which prevents deadlocks.
        order = sorted(range(len(writes)), key=lambda index: writes[index].key)
        lines = "\n".join([_WRITE_LINE % writes[index] for index in order])

        async def send_writes() -> list[list[str]]:
            [(text,)] = await self._fetch_rows("SELECT agentskit_write(%s, %s)", self._kind, lines)
            return [trail.split() for _, trail in sorted(zip(order, text.split("\n"), strict=True))]

        return await retry_guarded_writes(writes, send_writes, self.location)

    async def append_input(self, request: Input) -> bool:
        query = "SELECT agentskit_append_input(%s, %s, %s, %s, %s, %s)"
        [(exists,)] = await to_the_end(retry_write(lambda: self._fetch_rows(query, *request)))
        return bool(exists)

    async def scan_index(self, ranges: Sequence[IndexRange], limit: int) -> list[str]:
        query = "SELECT agentskit_scan(%s, %s)"
        [(text,)] = await reconnecting(lambda: self._fetch_rows(query, json.dumps(ranges), limit))
        return text.split() if text else []

    async def erase_logs(
        self, keys: Sequence[str], required_entries: Sequence[str], version_step: int
    ) -> int | None:
        query = "SELECT agentskit_erase(%s, %s, %s, %s)"
        parameters = (self._kind, list(keys), list(required_entries), version_step)
        [(count,)] = await to_the_end(retry_write(lambda: self._fetch_rows(query, *parameters)))
        return None if count is None else int(count)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _fetch_rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        use = self._client.use
        if not self._is_prepared:
            if not await use(lambda connection: is_schema_current(connection, self.location)):
                # A migration takes time in proportion to the number of logs.
                await use(lambda connection: prepare_schema(connection, self.location), None)
            self._is_prepared = True
        return await use(lambda connection: fetch(connection, query, parameters))
