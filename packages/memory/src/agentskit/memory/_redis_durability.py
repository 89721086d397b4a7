"""Telling whether a Redis server keeps every write that it acknowledges."""

import time

from agentskit.core import ConfigError, StorageError

from ._redis_client import RedisClient, text_of

_SYNCED = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}
_RECHECK_SECONDS = 60.0  # A restart or a failover can bring other settings.


class Durability:
    """One store's demand for a server that loses nothing."""

    def __init__(self, client: RedisClient, *, required: bool) -> None:
        self._client, self._required, self._next_check = client, required, 0.0

    async def check(self) -> None:
        """Raise `ConfigError`, naming what to change, unless the server shows safe settings."""
        if self._required and time.monotonic() >= self._next_check:
            await _require_durable(self._client)
            self._next_check = time.monotonic() + _RECHECK_SECONDS


async def _require_durable(client: RedisClient) -> None:
    settings = await _settings(client, "*append*") | await _settings(client, "maxmemory*")
    if hidden := [name for name in (*_SYNCED, "maxmemory-policy") if name not in settings]:
        raise _unchecked(client, f"it does not show {', '.join(hidden)}")
    wanted = dict(_SYNCED)
    # The volatile policies evict only keys that expire, and ours never do.
    if settings["maxmemory-policy"].startswith("allkeys") and settings.get("maxmemory") != "0":
        wanted["maxmemory-policy"] = "noeviction"
    if wrong := [name for name, value in wanted.items() if settings[name] != value]:
        found = ", ".join(f"{name} {settings[name]}" for name in wrong)
        flags = " ".join(f"--{name} {wanted[name]}" for name in wrong)
        raise ConfigError(
            f"{client.place} can lose acknowledged writes, as it has {found}. Start it with "
            f"`{flags}` (if it holds data, apply these with CONFIG SET first), or pass "
            "durable=False to accept such losses."
        )


async def _settings(client: RedisClient, pattern: str) -> dict[str, str]:
    from redis import ResponseError

    try:
        found = text_of(await client.execute("CONFIG", "GET", pattern))
    except StorageError as error:
        if not isinstance(error.__cause__, ResponseError):
            raise
        raise _unchecked(client, "it refuses CONFIG GET") from error
    return found if isinstance(found, dict) else dict(zip(found[::2], found[1::2], strict=True))


def _unchecked(client: RedisClient, reason: str) -> ConfigError:
    return ConfigError(
        f"{client.place} may lose acknowledged writes, and cannot be checked: {reason}. Allow "
        "this user `+config|get`. Or, once its provider confirms that it syncs each write and "
        "evicts nothing, or if you accept losses, pass durable=False to skip this check."
    )
