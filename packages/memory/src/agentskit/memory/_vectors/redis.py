"""Vectors in a Redis vector set. Each write and each search is one script, and so atomic."""

import json
import secrets
from array import array
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

from agentskit.core import StorageError

from .._redis_client import RedisClient
from .._redis_durability import Durability
from .._servers import reconnecting
from .._worker import to_the_end
from .changes import MAX_LOGGED_KEYS, MAX_LOGGED_WRITES, LoggedVectorStore, LoggedWrite
from .rows import FIELD_LENGTH, Condition, Row
from .store import Hit, Space, read_header

if TYPE_CHECKING:
    from redis.asyncio import Redis

_PAGE = 500
_LOG_PAGE = 8

# `index` is a sorted set of "label:key", so the keys with a label are one range of it. Every
# script answers with the header first, and does nothing if that is not the one expected.
_PRELUDE = """
local head, records, vectors, labels, index, log = unpack(KEYS)
if type(redis.pcall('VCARD', vectors)) ~= 'number' then return {} end
local header = redis.call('HGET', head, 'header') or ''
if header ~= '' and header ~= ARGV[1] then return {header} end
local function passing(condition)
    local found
    for _, wanted in ipairs(condition) do
        local kept = {}
        for _, label in ipairs(wanted) do
            local range = redis.call('ZRANGEBYLEX', index, '[' .. label .. ':', '(' .. label .. ';')
            for _, member in ipairs(range) do
                local key = string.sub(member, #label + 2)
                if not found or found[key] then kept[key] = true end
            end
        end
        found = kept
    end
    return found or {}
end
"""

# Searches are exact, so the graph that Redis builds for approximate ones is kept small.
_WRITE = f"""
local changed = {{}}
local function remove(key)
    changed[#changed + 1] = key
    local held = redis.call('HGET', labels, key)
    if not held then return end
    for label in string.gmatch(held, '%S+') do redis.call('ZREM', index, label .. ':' .. key) end
    redis.call('HDEL', labels, key)
    redis.call('HDEL', records, key)
    redis.call('VREM', vectors, key)
end
if ARGV[1] == '' then return {{header}} end
local previous = redis.call('HGET', head, 'revision') or ''
redis.call('HSET', head, 'header', ARGV[1], 'revision', ARGV[2])
for _, key in ipairs(cjson.decode(ARGV[3])) do remove(key) end
for key in pairs(passing(cjson.decode(ARGV[4]))) do remove(key) end
if #changed <= {MAX_LOGGED_KEYS} then
    redis.call('LPUSH', log, previous .. ' ' .. ARGV[2] .. ' ' .. table.concat(changed, ' '))
    redis.call('LTRIM', log, 0, {MAX_LOGGED_WRITES - 1})
end
for at = 5, #ARGV, 4 do
    local key, record, vector, attributes = unpack(ARGV, at, at + 3)
    redis.call(
        'VADD', vectors, 'FP32', vector, key, 'NOQUANT', 'M', 4, 'EF', 8, 'SETATTR', attributes
    )
    local held = {{}}
    for _, label in pairs(cjson.decode(attributes)) do
        held[#held + 1] = label
        redis.call('ZADD', index, 0, label .. ':' .. key)
    end
    redis.call('HSET', labels, key, table.concat(held, ' '))
    redis.call('HSET', records, key, record)
end
return {{header}}
"""

_KEYS = """
local condition, found = cjson.decode(ARGV[2]), {}
if #condition == 0 then return {header, redis.call('HKEYS', records)} end
for key in pairs(passing(condition)) do found[#found + 1] = key end
return {header, found}
"""

_SEARCH = """
local count, found = math.min(tonumber(ARGV[3]), redis.call('VCARD', vectors)), {}
if count == 0 then return {header, found} end
local hits = redis.call(
    'VSIM', vectors, 'FP32', ARGV[2], 'WITHSCORES', 'TRUTH', 'COUNT', count, unpack(ARGV, 4)
)
for at = 1, #hits, 2 do
    found[#found + 1] = {redis.call('HGET', records, hits[at]), hits[at + 1]}
end
return {header, found}
"""


class RedisVectors(LoggedVectorStore):
    """A vector store in Redis 8 or later, under keys that start with `prefix`.

    Give a URL or your own `client`, which is never closed. `name` tells several stores apart.
    Searches are exact. The server must show that it syncs each write and evicts nothing, or each
    use raises `ConfigError` with the settings to change. `durable=False` skips that check.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        name: str = "default",
        client: Redis | None = None,
        prefix: str = "agentskit",
        durable: bool = True,
    ) -> None:
        self._client = RedisClient(url, client)
        self._durability = Durability(self._client, required=durable)
        self._place = f"The vector store {name!r} in {self._client.place}"
        parts = ("head", "records", "vectors", "labels", "index", "log")
        self._keys = [f"{prefix}:vectors:{{{name}}}:{part}" for part in parts]

    async def revision(self) -> object:
        """A value that changes with every write, whichever process makes it."""
        return _decode(await self._execute("HGET", self._keys[0], "revision") or "")

    async def aclose(self) -> None:
        """Close this loop's idle connections. It stays usable, and a script need not call this."""
        await self._client.aclose()

    async def _write(
        self, rows: Sequence[Row], space: Space | None, keys: Sequence[str], doomed: Condition
    ) -> None:
        arguments: list[str | bytes] = [secrets.token_hex(8), json.dumps(keys), json.dumps(doomed)]
        for row in rows:
            attributes = {label[:FIELD_LENGTH]: label for label in row.labels[1:]}
            arguments += [row.key, row.record, row.vector.tobytes(), json.dumps(attributes)]
        await to_the_end(self._run(_WRITE, space, *arguments))

    async def _scan(self, condition: Condition) -> AsyncIterator[Sequence[str | bytes]]:
        keys = await self._run(_KEYS, None, json.dumps(condition))
        for start in range(0, len(keys), _PAGE):
            yield list(filter(None, await self._get_records(keys[start : start + _PAGE])))

    async def _iter_log(self) -> AsyncIterator[LoggedWrite]:
        for start in range(0, MAX_LOGGED_WRITES, _LOG_PAGE):
            entries = await self._execute("LRANGE", self._keys[5], start, start + _LOG_PAGE - 1)
            for entry in entries:
                previous_revision, revision, keys = _decode(entry).split(" ", 2)
                yield LoggedWrite(previous_revision, revision, keys.split())
            if len(entries) < _LOG_PAGE:
                return

    async def _get_records(self, keys: Sequence[str]) -> Sequence[str | bytes | None]:
        records = []
        for start in range(0, len(keys), _PAGE):
            records += await self._execute("HMGET", self._keys[1], *keys[start : start + _PAGE])
        return records

    async def _nearest(
        self, vector: array[float], space: Space, count: int, condition: Condition
    ) -> Sequence[Hit]:
        tests = [f".{labels[0][:FIELD_LENGTH]} in {json.dumps(labels)}" for labels in condition]
        only = ["FILTER", " and ".join(tests)] if tests else []
        hits = await self._run(_SEARCH, space, vector.tobytes(), count, *only)
        # Redis gives a similarity from 0 to 1.
        return [(record, 2 * float(similarity) - 1) for record, similarity in hits]

    async def _run(self, script: str, space: Space | None, *arguments: object) -> Any:
        """Run a script on a store of this space, or of the one that it has."""
        if space is None and (held := await self._execute("HGET", self._keys[0], "header")):
            space = read_header(held, self._place)
        header = space.encode() if space else ""
        keys = (len(self._keys), *self._keys)
        answer = await self._execute("EVAL", _PRELUDE + script, *keys, header, *arguments)
        if not answer:
            raise StorageError(
                f"{self._place} cannot use vector sets. They need Redis 8 or later, and a user "
                "who may run their commands."
            )
        if space and answer[0]:
            space.check(answer[0], self._place)
        return answer[1] if len(answer) > 1 else []

    async def _execute(self, *command: object) -> Any:
        # Reads too: with one key evicted, a search would silently miss documents.
        await reconnecting(self._durability.check)
        # A write that is repeated leaves the same documents.
        return await reconnecting(lambda: self._client.execute(*command))


def _decode(value: str | bytes) -> str:
    """The caller's own client may or may not decode responses."""
    return value if isinstance(value, str) else value.decode()
