"""Running an app on a port, inside the caller's event loop."""

import socket
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from agentskit.core import ConfigError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

_GRACE_SECONDS = 5


async def serve(
    app: ASGIApp,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    on_ready: Callable[[str], object] = print,
    on_stop: Callable[[], Awaitable[object]] | None = None,
) -> None:
    """Serve `app` with uvicorn. SIGINT or SIGTERM makes it return, so the caller can clean up.

    The app's lifespan is not run, and there is no access log, which would show a token.

    Args:
        port: 0 picks a free one.
        on_ready: Is given the server's URL once it accepts connections.
        on_stop: Ends the app's open streams, which shutting down would otherwise wait for.
            By default it is the app's `aclose`, if it has one.
    """
    try:
        import uvicorn
    except ImportError:
        raise ConfigError(
            "Serving needs the `serve` extra. In a clone of AgentsKit, run: "
            'pip install ./packages/core "./packages/web[serve]"'
        ) from None

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: object) -> None:
            # uvicorn's own handler raises the signal again, which would skip the caller's clean-up.
            self.force_exit, self.should_exit = self.should_exit, True

        async def main_loop(self) -> None:
            name = f"[{host}]" if ":" in host else host
            try:
                on_ready(f"http://{name}:{listener.getsockname()[1]}")
                await super().main_loop()
            finally:
                for accepting in self.servers:
                    accepting.close()
                if end_streams := on_stop or getattr(app, "aclose", None):
                    await end_streams()
                if not self.should_exit:  # It was cancelled, and uvicorn would leave all open.
                    await self.shutdown()

    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    with _listen(host, port) as listener:
        await Server(config).serve([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"Cannot listen: {error.strerror}. Choose another port.") from None
    # Connections inherit this. Without it a token can wait for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
