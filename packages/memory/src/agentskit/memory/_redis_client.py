"""Reaching a Redis server. Nothing here knows what is stored."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from agentskit.core import ConfigError

from ._backend import TIMEOUT
from ._servers import CONNECTIONS, PerLoop, reporting, require

if TYPE_CHECKING:
    from redis.asyncio import Redis


class _Pool:
    def __init__(self, url: str) -> None:
        from redis.asyncio import BlockingConnectionPool, Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        self._connections = BlockingConnectionPool.from_url(
            url,
            max_connections=CONNECTIONS,
            timeout=TIMEOUT,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT / 3,
            retry=Retry(NoBackoff(), 0),  # Only the caller knows what is safe to repeat.
        )
        self.client = Redis(connection_pool=self._connections)

    async def aclose(self) -> None:
        await self._connections.disconnect(inuse_connections=False)


_pools = PerLoop(_Pool)


class RedisClient:
    """A server, given by its URL or by the caller's own client, which is never closed."""

    def __init__(self, url: str | None, client: Redis | None) -> None:
        redis = require("redis.asyncio", "redis")
        if (url is None) == (client is None):
            raise ConfigError("Give either a URL, such as redis://localhost:6379/0, or client=.")
        if client is not None and not isinstance(client, redis.Redis):
            raise ConfigError("client= takes a redis.asyncio.Redis. A URL works too.")
        self._url, self._client = url or "", client
        settings = client.get_connection_kwargs() if client else _parse(self._url)
        host = f"{settings.get('host', 'localhost')}:{settings.get('port', 6379)}"
        self.place = f"Redis at {settings.get('path') or host}/{settings.get('db', 0)}"

    async def execute(self, *command: Any) -> Any:
        """Send one command, once. Trouble raises `StorageError`, or its kind `Disconnected`."""
        import redis

        lost = (redis.ConnectionError, redis.TimeoutError, OSError)
        with reporting(self.place, lost, redis.RedisError):
            client = self._client or (await _pools.get(self._url)).client
            try:
                return await client.execute_command(*command)
            except redis.AuthenticationError as error:
                raise redis.RedisError(error) from error  # Trying again cannot help.
            except redis.ConnectionError:
                await self.aclose()  # The idle connections are probably dead too.
                raise

    async def aclose(self) -> None:
        await _pools.aclose(self._url)


def text_of(reply: Any) -> Any:
    """A reply with strings for bytes, whichever the client is set to give."""
    if isinstance(reply, list):
        return [text_of(item) for item in reply]
    if isinstance(reply, dict):
        return {text_of(name): text_of(item) for name, item in reply.items()}
    return reply.decode("ascii", "replace") if isinstance(reply, bytes) else reply


def _parse(url: str) -> Any:
    from redis.asyncio.connection import parse_url

    try:
        parts = urlsplit(url)
        # An unescaped password can spill into what would be shown as the host or path.
        if "@" not in parts.path + parts.fragment and (
            parts.username is not None or "@" not in url
        ):
            return parse_url(url)
    except ValueError:
        pass  # Its message may quote the password.
    raise ConfigError(
        "The Redis URL is not valid. Write it as redis://user:password@host:6379/0, with any "
        "special characters of the password percent-encoded."
    )
