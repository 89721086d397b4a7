"""The HTTP client for OAuth requests, whose addresses an MCP server supplies."""

from collections.abc import Collection

import httpx2
from mcp.client.oauth import OAuthError

from agentskit.core import ToolError

from .._guard import AddressGuard
from .._http import GuardedTransport
from .endpoint import LOOPBACK_HOSTS


def create_oauth_client(guard: AddressGuard, server_urls: Collection[str]) -> httpx2.AsyncClient:
    """A client whose requests must pass `guard`.

    The origins of `server_urls` are exempt, because the application chose them. If one of them
    is on loopback, so is loopback.
    """
    return httpx2.AsyncClient(transport=_OAuthTransport(guard, server_urls))


class _OAuthTransport(GuardedTransport):
    def __init__(self, guard: AddressGuard, server_urls: Collection[str]) -> None:
        super().__init__(guard)
        self._server_urls = [httpx2.URL(url) for url in server_urls]

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if any(_is_exempt(request.url, server_url) for server_url in self._server_urls):
            return await httpx2.AsyncHTTPTransport.handle_async_request(self, request)
        try:
            return await super().handle_async_request(request)
        except ToolError as error:
            advice = "To allow a private host, pass MCPOAuth(guard=AddressGuard([host]))"
            raise OAuthError(f"{error} {advice}", reason="unsafe_url") from None


def _is_exempt(url: httpx2.URL, server_url: httpx2.URL) -> bool:
    if url.host in LOOPBACK_HOSTS:
        return server_url.host in LOOPBACK_HOSTS
    return (url.scheme, url.netloc) == (server_url.scheme, server_url.netloc)
