"""The ASGI app: the SDK's routes, behind the web chat's protections."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from a2a.server.context import ServerCallContext
from a2a.server.routes import (
    DefaultServerCallContextBuilder,
    create_agent_card_routes,
    create_jsonrpc_routes,
    create_rest_routes,
)
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from agentskit.core import ConfigError, PendingCall, Runtime
from agentskit.runtime.remote import call_sync_or_async
from agentskit.tools import AddressGuard
from agentskit.web import MAX_BODY, Protection, User, authenticate_user

from ._card import JSONRPC_PATH, REST_PATH, add_interfaces, create_card
from ._handler import RuntimeRequestHandler
from ._service import Caller, TaskService
from ._store import JournalTaskStore
from ._tasks import create_caller_key


class A2AApp:
    """An ASGI app that serves a `Runtime` over A2A 1.0, by JSON-RPC and HTTP+JSON.

    A task is a run, and a context is a session. If the runtime has a journal, that is the only
    store: tasks survive a restart, and any number of processes can serve them.

    Args:
        auth: Names the caller of a request, as in `ChatApp`. A caller sees only its own tasks and
            contexts. Without it, all callers are one user.
        can_approve: Says whether a caller may decide on a pending call of its task; sync or async.
            Anything but `True` rejects the message. By default it may.
        card: Fields of the agent card, in its JSON form, that replace the defaults.
        url: The app's public address, for the card. By default it is the request's.
        guard: Checks the URLs of files in a message. By default they must be public.
        max_tasks: The most tasks that run at once. Without a journal, also the most that are kept.
        fallback: An app that serves every other path, such as a `ChatApp`. It is closed with this.
        token, hosts, origins, max_body: See `agentskit.web.Protection`.
    """

    def __init__(
        self,
        runtime: Runtime[Any],
        *,
        auth: Callable[[Request], str | User | Awaitable[str | User | None] | None] | None = None,
        can_approve: Callable[[User, PendingCall], bool | Awaitable[bool]] | None = None,
        card: Mapping[str, Any] | None = None,
        url: str | None = None,
        guard: AddressGuard | None = None,
        max_tasks: int = 2000,
        fallback: ASGIApp | None = None,
        token: str | None = None,
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        max_body: int = MAX_BODY,
    ) -> None:
        if hosts and not (token or auth):
            raise ConfigError("A server with hosts= is open to others. Give it token= or auth=.")
        if not hasattr(runtime, "memory"):
            raise ConfigError(f"A2AApp serves a Runtime, such as an Agent, not {runtime!r}.")
        self._auth, self._url, self._fallback = auth, url, fallback
        self._can_approve = can_approve
        self._service = TaskService(runtime, max_tasks)
        is_durable = isinstance(self._service.store, JournalTaskStore)
        self._card = create_card(
            runtime, card or {}, is_durable=is_durable, has_auth=bool(auth or token)
        )
        handler = RuntimeRequestHandler(self._service, self._card, guard or AddressGuard())
        builder = _CallerContextBuilder()
        sdk_routes = [
            *create_jsonrpc_routes(handler, JSONRPC_PATH, builder),
            *create_jsonrpc_routes(handler, f"{JSONRPC_PATH}/", builder),
            *create_rest_routes(handler, builder, path_prefix=REST_PATH),
        ]
        # This omits the SDK's mount for tenants, which would match every path.
        routes = [self._require_caller(route) for route in sdk_routes if isinstance(route, Route)]
        routes.append(Route(AGENT_CARD_WELL_KNOWN_PATH, self._get_card))
        self._app = Protection(
            Starlette(routes=routes, lifespan=self._run_lifespan),
            token=token,
            hosts=hosts,
            origins=origins,
            max_body=max_body,
            has_auth=auth is not None,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one request."""
        app: ASGIApp = self._app
        if self._fallback and scope["type"] != "lifespan":
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            if path != AGENT_CARD_WELL_KNOWN_PATH and not f"{path}/".startswith(f"{JSONRPC_PATH}/"):
                app = self._fallback
        await app(scope, receive, send)

    async def aclose(self) -> None:
        """Interrupt the running tasks. The runtime and its stores are the caller's to close.

        It is called at shutdown, except in a mounted app, which gets no lifespan events.
        """
        await self._service.aclose()
        if close_fallback := getattr(self._fallback, "aclose", None):
            await close_fallback()

    @asynccontextmanager
    async def _run_lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        await self.aclose()

    def _require_caller(self, route: Route) -> Route:
        async def handle_request(request: Request) -> Response:
            user = await authenticate_user(self._auth, request)
            options = {} if user.context is None else {"context": user.context}
            key, can_decide = create_caller_key(user.id), partial(self._can_decide, user)
            request.state.a2a_caller = Caller(key, options, can_decide, request.headers)
            return await route.endpoint(request)  # type: ignore[no-any-return]

        return Route(route.path, handle_request, methods=route.methods)

    async def _can_decide(self, user: User, call: PendingCall) -> bool:
        hook = self._can_approve
        return hook is None or await call_sync_or_async(hook, user, call) is True

    async def _get_card(self, request: Request) -> Response:
        root_url = request.url.replace(path=request.scope.get("root_path", ""), query="")
        card = add_interfaces(self._card, self._url or str(root_url))
        [route] = create_agent_card_routes(card, cache_control="private, max-age=300")
        return await route.endpoint(request)  # type: ignore[no-any-return]


class _CallerContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["caller"] = request.state.a2a_caller
        return context
