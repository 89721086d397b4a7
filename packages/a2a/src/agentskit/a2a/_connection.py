"""The SDK's client for one remote agent, with a deadline and core's errors."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from http.cookiejar import DefaultCookiePolicy
from typing import Any

import httpx2
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.utils import errors
from a2a.utils.constants import TransportProtocol
from google.protobuf.json_format import ParseError
from opentelemetry import propagate

from agentskit.core import BadRequestError, NetworkError, ProviderError, ServerError
from agentskit.core.redaction import redact_secrets
from agentskit.runtime.remote import call_sync_or_async
from agentskit.tools import AddressGuard

from ._transport import PeerTransport

MAX_ERROR_LENGTH = 500
type Headers = Mapping[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class ConnectionConfig:
    """The fields of `RemoteAgent` that say how to reach it."""

    url: str
    _: KW_ONLY
    name: str = "remote"
    token: str | None = None
    headers: Headers | Callable[[Any], Headers | Awaitable[Headers]] = field(default_factory=dict)
    guard: AddressGuard = field(default_factory=AddressGuard)
    timeout: float = 600.0
    idle_timeout: float = 60.0
    max_bytes: int = 50_000_000


@dataclass(frozen=True, slots=True)
class Peer:
    """A remote agent's card, a client for it, and the headers of the current call."""

    card: types.AgentCard
    client: Client
    context: ClientCallContext


class Connection:
    """Holds a connection pool and a client for each event loop."""

    def __init__(self, config: ConnectionConfig) -> None:
        self._config = config
        self._pools: dict[asyncio.AbstractEventLoop, httpx2.AsyncClient] = {}
        self._clients: dict[httpx2.AsyncClient, tuple[types.AgentCard, Client]] = {}

    @asynccontextmanager
    async def open_peer(self, run_context: Any) -> AsyncIterator[Peer]:
        """A block that must end within `timeout`. Any fault of the peer is a `ProviderError`."""
        config, headers = self._config, await self._create_headers(run_context)
        secrets = [word for value in headers.values() for word in value.split()[-1:]]
        propagate.inject(headers)
        try:
            async with asyncio.timeout(config.timeout):
                pool = self._get_pool()
                if not (discovered := self._clients.get(pool)):
                    discovered = await _create_client(pool, config.url, headers)
                    self._clients[pool] = discovered
                yield Peer(*discovered, ClientCallContext(service_parameters=headers))
        except (
            *(ProviderError, errors.A2AError, httpx2.HTTPError, httpx2.InvalidURL, TimeoutError),
            *(ParseError, ValueError, TypeError, RecursionError),
            SystemError,  # Protobuf raises this for a lone surrogate in an enum's name.
        ) as error:
            self._clients = {}  # The agent may have moved.
            converted = self._convert_error(error)
            detail = redact_secrets(str(converted), secrets)[:MAX_ERROR_LENGTH]
            message = f"The remote agent {config.name!r} {detail}"
            raise type(converted)(message, converted.status) from None

    async def cancel_task(self, task_id: str, run_context: Any) -> None:
        """Cancel a remote task, unless it has ended."""
        async with self.open_peer(run_context) as peer:
            with suppress(errors.TaskNotCancelableError, errors.TaskNotFoundError):
                request = types.CancelTaskRequest(id=task_id)
                await peer.client.cancel_task(request, context=peer.context)

    async def aclose(self) -> None:
        """Close the connections of the running event loop."""
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.aclose()

    def _get_pool(self) -> httpx2.AsyncClient:
        config, loop = self._config, asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools = {key: pool for key, pool in self._pools.items() if not key.is_closed()}
            self._clients = {}
            self._pools[loop] = pool = httpx2.AsyncClient(
                transport=PeerTransport(config.url, config.guard, config.max_bytes),
                headers={"accept-encoding": "identity"},
                timeout=config.idle_timeout,
            )
            pool.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # Users share it.
            return pool
        return self._pools[loop]

    async def _create_headers(self, run_context: Any) -> dict[str, str]:
        source, token = self._config.headers, self._config.token
        headers = await call_sync_or_async(source, run_context) if callable(source) else source
        return ({"Authorization": f"Bearer {token}"} if token else {}) | dict(headers)

    def _convert_error(self, error: Exception) -> ProviderError:
        """An error whose message continues "The remote agent NAME"."""
        config, cause = self._config, error.__cause__ or error
        if isinstance(error, ProviderError):
            return error
        if isinstance(error, TimeoutError):
            return NetworkError(f"did not finish within {config.timeout:g} s (timeout).")
        if isinstance(cause, httpx2.TimeoutException):
            return NetworkError(f"sent nothing for {config.idle_timeout:g} s (idle_timeout).")
        if isinstance(cause, httpx2.TransportError):
            return NetworkError(f"closed the connection: {cause or type(cause).__name__}")
        if isinstance(error, errors.InternalError):
            return ServerError(f"reported an internal error: {error}")
        if isinstance(error, errors.A2AError) and not isinstance(
            error, A2AClientError | errors.InvalidAgentResponseError
        ):
            return BadRequestError(f"rejected the request: {error}")
        return ServerError(f"sent an invalid response: {error}")


async def _create_client(
    pool: httpx2.AsyncClient, url: str, headers: Headers
) -> tuple[types.AgentCard, Client]:
    card = await A2ACardResolver(pool, url).get_agent_card(http_kwargs={"headers": headers})
    bindings = [TransportProtocol.JSONRPC.value, TransportProtocol.HTTP_JSON.value]
    config = ClientConfig(httpx_client=pool, supported_protocol_bindings=bindings)
    return card, ClientFactory(config).create(card)
