"""Stores in Redis. Each request is one script, which Redis runs atomically."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, get_args

from agentskit.core import StorageError

from . import _redis_scripts as scripts
from ._backend import FORMAT, Head, IndexRange, Input, Kind, Read, Tail, Write, check_format
from ._cache import CACHE_BYTES
from ._chat_store import MemoryStore
from ._journal_store import JournalStore
from ._migration import migrate_head
from ._redis_client import RedisClient, text_of
from ._redis_durability import Durability
from ._servers import reconnecting, retry_guarded_writes, retry_write
from ._worker import to_the_end

if TYPE_CHECKING:
    from redis.asyncio import Redis


class RedisMemory(MemoryStore):
    """Chat memory in Redis, under keys that start with `prefix`.

    Give a URL or your own `client`, which is never closed. The server must show that it syncs
    each write and evicts nothing. Otherwise a load or a write raises `ConfigError` with the
    settings to change. `durable=False` skips that check.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        client: Redis | None = None,
        prefix: str = "agentskit",
        durable: bool = True,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        backend = _RedisBackend(RedisClient(url, client), prefix, self._kind, durable)
        super().__init__(backend, cache_bytes)


class RedisJournal(JournalStore):
    """A journal in Redis, under keys that start with `prefix`.

    Give a URL or your own `client`, which is never closed. `durable` is as in `RedisMemory`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        client: Redis | None = None,
        prefix: str = "agentskit",
        durable: bool = True,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        backend = _RedisBackend(RedisClient(url, client), prefix, self._kind, durable)
        super().__init__(backend, cache_bytes)


class _RedisBackend:
    def __init__(self, client: RedisClient, prefix: str, kind: Kind, durable: bool) -> None:
        self.location = client.place
        self._client, self._prefix, self._kind = client, prefix, kind
        self._durability = Durability(client, required=durable)

    async def read_logs(self, reads: Sequence[Read]) -> list[Tail | None]:
        # A lost turn would go unnoticed, and a run must be refused before its tools, not after.
        if any(read.start is not None for read in reads):
            await reconnecting(self._durability.check)
        payload = json.dumps([(key, start, str(version)) for key, start, version in reads])
        replies = await reconnecting(lambda: self._run_script(scripts.READ_LOGS, payload))
        return [_parse_tail(*reply) if reply else None for reply in replies]

    async def write_logs(self, writes: Sequence[Write]) -> list[bool | StorageError]:
        arguments = [str(field) for write in writes for field in write]

        async def send_writes() -> list[Sequence[str] | StorageError]:
            return [
                StorageError(f"Cannot use {self.location}: {reply}")
                if isinstance(reply, str)
                else list(reply)
                for reply in await self._run_write_script(scripts.WRITE_LOGS, *arguments)
            ]

        return await retry_guarded_writes(writes, send_writes, self.location)

    async def append_input(self, request: Input) -> bool:
        script = scripts.APPEND_INPUT
        return bool(await to_the_end(retry_write(lambda: self._run_write_script(script, *request))))

    async def scan_index(self, ranges: Sequence[IndexRange], limit: int) -> list[str]:
        payload = json.dumps(ranges)
        pages = await reconnecting(lambda: self._run_script(scripts.SCAN_INDEX, payload, limit))
        return list(chain.from_iterable(pages))

    async def erase_logs(
        self, keys: Sequence[str], required_entries: Sequence[str], version_step: int
    ) -> int | None:
        arguments = (scripts.ERASE_LOGS, json.dumps(keys), json.dumps(required_entries))
        count: int | None = await to_the_end(
            retry_write(lambda: self._run_write_script(*arguments, version_step))
        )
        return count

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _run_write_script(self, script: str, *arguments: object) -> Any:
        await self._durability.check()
        return await self._run_script(script, *arguments)

    async def _run_script(self, script: str, *arguments: object) -> Any:
        while True:
            version, result = await self._evaluate_script(script, self._kind, *arguments)
            if version == str(FORMAT):
                return result
            if version != scripts.MIGRATING:
                check_format(version, self.location)
            await self._migrate_heads()

    async def _evaluate_script(self, script: str, kind: Kind, *arguments: object) -> Any:
        # Sent whole each time: it is short, and a restart empties the server's script cache.
        command = ("EVAL", script, 1, f"{self._prefix}:format", f"{self._prefix}:{kind}:")
        return json.loads(text_of(await self._client.execute(*command, *arguments)))

    async def _migrate_heads(self) -> None:
        """Index the heads of both kinds, a page at a time. Any number of processes may join in."""
        await self._durability.check()
        for kind in get_args(Kind):
            page: list[object] = []
            while heads := await self._evaluate_script(scripts.MIGRATE, kind, json.dumps(page)):
                page = [(key, *migrate_head(kind, *fields)) for key, *fields in heads]
        await self._evaluate_script(scripts.FINISH_MIGRATION, self._kind)


def _parse_tail(fields: list[Any], batch_count: int, batches: Sequence[str]) -> Tail:
    try:
        version, record_count, updated_at, label, title, input_time = fields
        if not (version or batch_count):
            return Tail(Head())
        head = Head(
            int(version),
            int(record_count),
            float(updated_at),
            label or None,
            title or None,
            float(input_time) if input_time else None,
        )
    except ValueError:
        head = Head()
    if not head.version:  # Batches without a head, as after an eviction, or an unreadable head.
        head = Head(record_count=-1, label="")
    return Tail(head, list(batches), max(batch_count - 1, 0))
