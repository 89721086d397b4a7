"""The HTTP transport to a remote agent: the address guard, and a limit on each response."""

from collections.abc import AsyncIterator
from functools import cached_property

import httpx2

from agentskit.core import (
    AuthenticationError,
    BadRequestError,
    NetworkError,
    RateLimitError,
    ServerError,
    ToolError,
)
from agentskit.tools import AddressGuard, GuardedTransport
from agentskit.web import is_loopback

_STATUS_ERRORS = {
    401: (AuthenticationError, "Check token= or headers=."),
    403: (AuthenticationError, "Check token= or headers=."),
    413: (BadRequestError, "The message is too large."),
    429: (RateLimitError, "Retry later."),
}


class ConnectError(NetworkError):
    """No connection was made, so the request was not sent."""


class PeerTransport(httpx2.AsyncHTTPTransport):
    """Sends requests to the origin of `url`, or else to an address that passes `guard`."""

    def __init__(self, url: str, guard: AddressGuard, max_bytes: int) -> None:
        # Each running task holds a connection, so a bounded pool would queue the others.
        super().__init__(limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20))
        self._url, self._guard, self._max_bytes = httpx2.URL(url), guard, max_bytes

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send `request`. The response's body raises once it exceeds `max_bytes`."""
        try:
            response = await self._send_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise ConnectError(f"could not be reached: {error or 'connect timeout'}") from None
        if response.status_code in _STATUS_ERRORS:
            await response.aclose()
            error_type, advice = _STATUS_ERRORS[status := response.status_code]
            raise error_type(f"answered HTTP {status}. {advice}", status)
        if response.headers.get("content-encoding", "identity") != "identity":
            await response.aclose()  # The limit would not apply to the decompressed body.
            raise ServerError("sent a compressed response, despite Accept-Encoding: identity.")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _LimitedStream(response.stream, self._max_bytes)
        return response

    @cached_property
    def _guarded_transport(self) -> GuardedTransport:
        return GuardedTransport(self._guard)

    async def _send_request(self, request: httpx2.Request) -> httpx2.Response:
        url, trusted = request.url, self._url
        is_same_host = url.host == trusted.host or all(map(is_loopback, [url.host, trusted.host]))
        if is_same_host and (url.scheme, url.port) == (trusted.scheme, trusted.port):
            return await super().handle_async_request(request)
        if trusted.scheme == "https" and url.scheme != "https":
            raise BadRequestError("is served over HTTPS, but its card names an endpoint without.")
        try:
            return await self._guarded_transport.handle_async_request(request)
        except ToolError as error:
            raise BadRequestError(
                f"names an endpoint in its card that was refused: {error} "
                "To allow a private host, pass guard=AddressGuard([host])."
            ) from None


class _LimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, max_bytes: int) -> None:
        self._stream, self._max_bytes = stream, max_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        byte_count = 0
        async for chunk in self._stream:
            byte_count += len(chunk)
            if byte_count > self._max_bytes:
                raise ServerError(f"sent a response of over {self._max_bytes:,} bytes (max_bytes).")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
