"""Notifying clients that a resource has changed."""

import asyncio
from contextlib import suppress
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ResourceUpdated

MAX_SUBSCRIPTIONS = 10_000
SEND_TIMEOUT_SECONDS = 5


class ResourceSubscriptions:
    """Serves `subscriptions/listen`, and `resources/subscribe` for revisions before 2026-07-28."""

    def __init__(self) -> None:
        self._bus = InMemorySubscriptionBus()
        # By URI and session id, oldest first. A handler is not told when its session ends.
        self._sessions: dict[tuple[str, str], ServerSession] = {}

    def get_handlers(self) -> dict[str, Any]:
        """Keyword arguments for the SDK's `Server`."""
        return {
            "on_subscriptions_listen": ListenHandler(self._bus),
            "on_subscribe_resource": self._subscribe,
            "on_unsubscribe_resource": self._unsubscribe,
        }

    async def publish_update(self, uri: str) -> None:
        """Notify the subscribers of `uri`."""
        await self._bus.publish(ResourceUpdated(uri=uri))
        sessions = [session for key, session in self._sessions.items() if key[0] == uri]
        await asyncio.gather(*(_send_update(session, uri) for session in sessions))

    async def _subscribe(
        self, request: ServerRequestContext[Any], params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        self._sessions[params.uri, _get_session_id(request)] = request.session
        if len(self._sessions) > MAX_SUBSCRIPTIONS:
            del self._sessions[next(iter(self._sessions))]
        return types.EmptyResult()

    async def _unsubscribe(
        self, request: ServerRequestContext[Any], params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        self._sessions.pop((params.uri, _get_session_id(request)), None)
        return types.EmptyResult()


def _get_session_id(request: ServerRequestContext[Any]) -> str:
    return str(getattr(request.request, "headers", {}).get("mcp-session-id", "stdio"))


async def _send_update(session: ServerSession, uri: str) -> None:
    with suppress(MCPError, TimeoutError):  # One stalled client must not hold up the application.
        async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
            await session.send_resource_updated(uri)
