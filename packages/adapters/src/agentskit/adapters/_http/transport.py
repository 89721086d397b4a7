"""The seam between this package and an HTTP library."""

from collections.abc import Awaitable, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

MAX_BODY_BYTES = 512 * 2**20


class Decoder(Protocol):
    """Splits a response's body into the JSON of its events, without I/O."""

    stray: bytes
    """The first bytes that were no part of an event."""

    def feed(self, data: bytes) -> list[bytes]:
        """The events that `data` completes."""

    def end(self) -> list[bytes]:
        """The events that the end of the body completes."""


class Response(Protocol):
    """A response whose head has arrived. Header names are looked up in lower case."""

    status: int
    headers: Mapping[str, str]

    def read(self) -> Awaitable[bytes]:
        """Whatever has arrived of the body, or `b""` at its end."""

    def set_read_threshold(self, byte_count: int, /) -> AbstractContextManager[None]:
        """A hint that, in the block, fewer than `byte_count` bytes need not wake the event loop."""

    def interrupt(self) -> bool:
        """If a `read` is waiting, make it raise one of the transport's errors, and say so."""

    def received(self) -> bool:
        """Whether the whole body is known to have left the connection."""

    async def aclose(self) -> None:
        """Keep the connection if the body was received, and drop it if not."""


class Transport(Protocol):
    """Posts JSON to one provider. It adds the credentials, and never retries or redirects."""

    errors: tuple[type[Exception], ...]
    """What it raises for network trouble. `TimeoutError` must be among them."""

    connect_errors: tuple[type[Exception], ...]
    """Those of `errors` that show that the request was not sent."""

    async def send(self, path: str, body: bytes | None) -> Response:
        """POST `body` to `path`, or GET it if `body` is `None`. `path` may have a query."""

    async def aclose(self) -> None:
        """Close the running loop's connections, unless they belong to someone else."""
