"""The inspector as an ASGI app."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from agentskit.core import ConfigError, Journal, RunState
from agentskit.observability import price
from agentskit.web import Protection, authenticate_user

from .._errors import handle_errors
from .._page import create_page_app, with_browser_policy
from .._projection import Pricing
from ._access import AccessPolicy, Auth, CanAct, GetMetadata
from ._actions import RunActions
from ._listing import RunLister
from ._reader import RunReader
from ._routes import create_router

MAX_BODY = 8 * 1024 * 1024


class InspectorApp:
    """An ASGI app that shows a journal's runs in a browser. It can be mounted under any path.

    Args:
        runtimes: The agents, pipelines and workflows whose runs users may change. Without any,
            the inspector is read-only.
        auth: Returns the user behind a request, or `None` to refuse it; plain or async.
        metadata: Returns the metadata that a run must have for a user to see it. By default
            every user sees every run.
        can_act: Whether a user may change a run, given its `RunState`. By default, yes.
        load_context: Gives a run's `context=` from its `RunState`, as for `Worker`.
        import_paths: The "module:name" of each runtime by name, which an exported test imports.
        pricing: The US dollars that one reply costs, or `None` if that is unknown.
        token, hosts, origins: See `Protection`.
    """

    def __init__(
        self,
        journal: Journal,
        runtimes: Sequence[Any] = (),
        *,
        auth: Auth | None = None,
        metadata: GetMetadata | None = None,
        can_act: CanAct | None = None,
        load_context: Callable[[RunState], Any] | None = None,
        import_paths: Mapping[str, str] | None = None,
        pricing: Pricing = price,
        token: str | None = None,
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
    ) -> None:
        if not hasattr(journal, "append_input") or not isinstance(runtimes, Sequence):
            raise ConfigError("Pass a journal and a list: InspectorApp(journal, [agent]).")
        if hosts and not (token or auth):
            raise ConfigError("A server with hosts= is open to others. Give it token= or auth=.")
        reader = RunReader(journal, pricing)
        self._lister, self._actions = RunLister(reader), RunActions(reader, runtimes, load_context)
        policy = AccessPolicy(auth, metadata, can_act)
        app = FastAPI(openapi_url=None, lifespan=self._run_lifespan)
        app.include_router(
            create_router(reader, self._lister, self._actions, policy, import_paths or {})
        )
        page_app = create_page_app("inspector.html", app.router.default)

        async def serve_page(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                await authenticate_user(auth, Request(scope))
            await page_app(scope, receive, send)

        app.router.default = serve_page
        handle_errors(app)
        self._app = with_browser_policy(
            Protection(
                app,
                token=token,
                hosts=hosts,
                origins=origins,
                max_body=MAX_BODY,
                has_auth=auth is not None,
            )
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one request."""
        await self._app(scope, receive, send)

    async def aclose(self) -> None:
        """Give the runs that were continued here 20 s to pause or end, and then interrupt them.

        It is called at shutdown, except in a mounted app, which is not told of that. The journal
        and the runtimes are the caller's to close.
        """
        await self._lister.aclose()
        await self._actions.aclose()

    @asynccontextmanager
    async def _run_lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        await self.aclose()
