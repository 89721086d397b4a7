"""Running the app on a port."""

import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from agentskit.core import ConfigError
from agentskit.web import is_loopback


async def serve(
    app: FastAPI,
    *,
    host: str = "127.0.0.1",
    port: int = 3001,
    on_ready: Callable[[str], object] = print,
) -> None:
    """Serve `create_app`'s app until cancelled or signalled. `on_ready` gets its URL.

    Port 0 picks a free one. Executions that are unfinished at the end go on at the next start.
    """
    if not is_loopback(host) and app.state.token is None:
        raise ConfigError(f"Others can reach {host}, so a token is needed: set AGENTSKIT_TOKEN.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(f"Cannot listen: {error.strerror}. Choose another --port.") from None
    # asyncio only does this for sockets that name TCP as their protocol. Connections inherit it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        lifespan="off",  # It is entered below, so that its errors reach the caller.
        ws="none",
        log_level="warning",  # An access log would show the token in a URL.
        timeout_graceful_shutdown=5,
    )
    with listener:
        name = f"[{host}]" if family == socket.AF_INET6 else host
        url = f"http://{name}:{listener.getsockname()[1]}"
        await _Server(config).run_app(app, listener, lambda: on_ready(url))


class _Server(uvicorn.Server):
    async def run_app(
        self, app: FastAPI, listener: socket.socket, on_ready: Callable[[], object]
    ) -> None:
        # uvicorn raises a caught signal again as this block ends, so the app must close inside it.
        with self.capture_signals():
            async with app.router.lifespan_context(app):
                self.config.load()
                self.lifespan = self.config.lifespan_class(self.config)
                await self.startup([listener])
                try:
                    on_ready()
                    await self.main_loop()
                finally:
                    app.state.close_streams()  # Shutting down waits for open responses.
                    await self.shutdown([listener])
