"""Requests to one MCP server, over as many connections as its callers need."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from mcp import Client, MCPError, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import SessionNotFoundError, UrlElicitationRequiredError
from pydantic import ValidationError

from agentskit.core import ConfigError, OutcomeUnknown, ToolError

from .._blocks import Home
from .connection import Connection
from .deadline import Deadline
from .endpoint import Endpoint
from .errors import (
    ConnectError,
    ConnectionLostError,
    MCPAuthorizationRequired,
    UrlElicitationError,
)
from .exchange import Exchange
from .hooks import call_hook
from .oauth import OAuthSession
from .options import ClientOptions

MAX_CONNECTIONS = 64
MAX_ERROR_CHARS = 2000
UNKNOWN_OUTCOME = "Whether the call took effect is unknown, and it was not sent again."

type Send[T] = Callable[[Client, Connection], Awaitable[T]]


@dataclass(frozen=True)
class Credentials:
    """What identifies a caller to the server."""

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    oauth: OAuthSession | None = None


_NO_CREDENTIALS = Credentials()


class Remote:
    """Callers with different credentials never share a connection, and so never a session."""

    def __init__(self, endpoint: Endpoint, options: ClientOptions) -> None:
        self.name, self.options, self.home = endpoint.name, options, Home()
        self._endpoint = endpoint
        has_credentials = _has_authorization(endpoint.headers) or urlsplit(endpoint.url).username
        self._auth = options.auth if endpoint.url and not has_credentials else None
        self.is_per_caller = bool(options.get_headers or (self._auth and self._auth.is_per_user))
        self._pool: dict[object, Connection] = {}  # Ordered from least to most recently used.
        self._open_connections: set[Connection] = set()
        self._is_closed = False
        if self._auth:  # `finish_authorization` must know the server before its first request.
            self._auth._get_app(endpoint.url)

    async def get_credentials(self, context: Any) -> Credentials:
        """The credentials for a run's `context=`."""
        get_headers = self.options.get_headers
        if not (get_headers or self._auth):
            return _NO_CREDENTIALS
        headers = await call_hook(get_headers, context) if get_headers else {}
        if self._auth is None or _has_authorization(headers):
            return Credentials(headers)
        return Credentials(headers, await self._auth._create_session(self._endpoint.url, context))

    async def read[T](self, context: Any, send: Send[T]) -> T:
        """Send a request that has no effect, from any event loop."""
        credentials = await self.get_credentials(context)
        try:
            return await self.home.run(self.send, credentials, send, Exchange(None))
        except ConnectionLostError:
            return await self.home.run(self.send, credentials, send, Exchange(None))

    async def send[T](
        self,
        credentials: Credentials,
        send: Send[T],
        exchange: Exchange,
        is_retry: bool = False,
    ) -> T:
        """Send a request within the timeout, on the connections' event loop."""
        connection = self._get_connection(credentials)
        connection.request_count += 1
        try:
            if (client := await connection.get_client()) is None:
                raise self._convert_connect_error(connection)
            return await self._send_with_deadline(client, connection, send, exchange)
        except (MCPError, OAuthError, ValidationError) as error:
            converted = self._convert_error(error, connection)
            if is_retry or not isinstance(error, SessionNotFoundError):
                raise converted from None
        finally:
            connection.release()
        # The server rejected the request for its unknown session, so nothing has run.
        return await self.send(credentials, send, exchange, is_retry=True)

    def close(self) -> list[asyncio.Task[None]]:
        """Begin closing every connection, and return the tasks that end when they have."""
        self._is_closed = True
        for connection in self._open_connections:
            connection.close()
        return [connection.task for connection in self._open_connections]

    async def _send_with_deadline[T](
        self, client: Client, connection: Connection, send: Send[T], exchange: Exchange
    ) -> T:
        task, seconds = asyncio.current_task(), self.options.timeout
        assert task
        deadline = Deadline(seconds, task.cancel, [*connection.user_waits, exchange.user_wait])
        connection.transport.protocol_error = ""
        try:
            with connection.router.add_exchange(exchange):
                return await send(client, connection)
        except asyncio.CancelledError:
            if not deadline.is_expired or task.uncancel():
                raise
            connection.retire()
            cause = connection.transport.protocol_error
            message = f"did not answer within {seconds:g} s" + (f": {cause}" if cause else "")
            raise OutcomeUnknown(
                f"The MCP server {self.name} {message}. {UNKNOWN_OUTCOME}"
            ) from None
        finally:
            deadline.cancel()
            connection.router.remove_exchange(exchange)

    def _get_connection(self, credentials: Credentials) -> Connection:
        if self._is_closed:
            raise ConfigError("MCP tools work only inside their `with` or `async with` block.")
        headers, oauth = credentials.headers, credentials.oauth
        key = frozenset(headers.items()), oauth and oauth.auth.user_id
        connection = self._pool.pop(key, None)
        if connection is None or not connection.is_usable:
            if connection:
                connection.retire()
            opened = Connection(self._endpoint, headers, oauth, self.options.connect_timeout)
            self._open_connections.add(connection := opened)
            opened.task.add_done_callback(lambda _: self._open_connections.discard(opened))
        self._pool[key] = connection
        if len(self._pool) > MAX_CONNECTIONS:
            self._pool.pop(next(iter(self._pool))).retire()
        return connection

    def _convert_connect_error(self, connection: Connection) -> Exception:
        error, transport = connection.error, connection.transport
        if isinstance(error, OAuthError):
            return self._convert_error(error, connection)
        cause = transport.redact(str(error.__cause__ or error) or repr(error))[:MAX_ERROR_CHARS]
        if transport.status_code >= 400:
            cause = f"it answered HTTP {transport.status_code}"
        if transport.status_code == 401:
            cause += ". Pass auth=MCPOAuth() to sign in, or a valid token in headers="
        elif transport.protocol_error:
            cause = f"{transport.protocol_error} ({cause})"
        return ConnectError(
            f"The MCP server {self.name} could not be reached: {cause}.",
            [transport.redact(line) for line in list(transport.stderr_lines)],
        )

    def _convert_error(self, error: Exception, connection: Connection) -> Exception:
        server, transport = f"The MCP server {self.name}", connection.transport
        if isinstance(error, AuthorizationRequiredError):
            if self._auth and error.auth and error.challenge:
                self._auth._store_challenge(error.auth, error.challenge)
            advice = "Connect once from a terminal to sign in."
            if self._auth and self._auth.is_per_user:
                advice = "Redirect the user to the URL from MCPOAuth.start_authorization."
            message = f"{server} requires the user's authorization. {advice}"
            return MCPAuthorizationRequired(message, self._endpoint.url)
        if isinstance(error, OAuthError):
            return ToolError(f"{server} was not authorized: {transport.redact(str(error))}.")
        if not isinstance(error, MCPError):
            return ToolError(f"The answer of the MCP server {self.name} is not valid MCP.")
        message = transport.redact(error.message)[:MAX_ERROR_CHARS]
        if _may_have_lost_session(error, transport.status_code):
            connection.retire()
            cause = transport.protocol_error or message
            return ConnectionLostError(f"{server} failed: {cause}. {UNKNOWN_OUTCOME}")
        message = f"{server} reported an error: {message}"
        if requests := _get_url_requests(error):
            return UrlElicitationError(message, requests)
        return ToolError(message)


def _has_authorization(headers: Mapping[str, str]) -> bool:
    return "authorization" in map(str.lower, headers)


def _may_have_lost_session(error: MCPError, status_code: int) -> bool:
    """Servers report a forgotten session in all of these ways, not just the one specified."""
    lost_codes = (
        types.CONNECTION_CLOSED,
        types.REQUEST_TIMEOUT,
        types.INVALID_REQUEST,
        types.PARSE_ERROR,
    )
    return (
        isinstance(error, SessionNotFoundError)
        or error.code in lost_codes
        or (error.code == types.INTERNAL_ERROR and status_code >= 400)
    )


def _get_url_requests(error: MCPError) -> list[types.ElicitRequestURLParams]:
    try:
        return UrlElicitationRequiredError.from_error(error.error).elicitations
    except ValueError, TypeError, AttributeError:  # Another error code, or malformed data.
        return []
