"""The default transport."""

import asyncio
import atexit
import socket
import weakref
from collections.abc import AsyncGenerator, Awaitable, Generator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from .address import Address

_PIECE_BYTES = 2**20
# Probes keep a NAT's mapping alive during a silent reply, and fail a dead connection in 90 seconds.
# Each platform has some of these options.
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPALIVE": 30,  # The name of TCP_KEEPIDLE on macOS.
    "TCP_KEEPINTVL": 15,
    "TCP_KEEPCNT": 4,
    "TCP_USER_TIMEOUT": 90_000,  # In milliseconds, for request data that is never acknowledged.
}


class AiohttpTransport:
    """Posts through the running loop's pool of connections."""

    # aiohttp raises RuntimeError for a read from a connection that it has already closed.
    errors: tuple[type[Exception], ...] = (
        aiohttp.ClientError,
        HttpProcessingError,
        OSError,
        RuntimeError,
    )
    connect_errors: tuple[type[Exception], ...] = (
        aiohttp.ClientConnectorError,
        aiohttp.ConnectionTimeoutError,
    )

    def __init__(self, address: Address, connect_timeout: float) -> None:
        self._address = address
        # aiohttp's read timeout would set a timer for every read; `Exchange` needs only one.
        self._timeout = aiohttp.ClientTimeout(total=None, connect=connect_timeout)

    async def send(self, path: str, body: bytes | None) -> AiohttpResponse:
        pool = _pools.get(asyncio.get_running_loop()) or await _Pool.open()
        pool.users.add(self)
        headers = self._address.headers
        data: Any = body
        if body and len(body) >= _PIECE_BYTES:
            data, headers = _in_pieces(body), {**headers, "content-length": str(len(body))}
        response = await pool.session.request(
            "GET" if body is None else "POST",
            self._address.url_of(path),
            data=data,
            headers=headers,
            proxy=self._address.proxy,
            timeout=self._timeout,
            allow_redirects=False,
        )
        # asyncio allocates its largest read anew each time. At its default of 256 KiB, that
        # often has the C library map and unmap memory for every token.
        if response.connection and hasattr(transport := response.connection.transport, "max_size"):
            transport.max_size = 2**16  # type: ignore[union-attr]
        return AiohttpResponse(response)

    async def aclose(self) -> None:
        if pool := _pools.get(asyncio.get_running_loop()):
            pool.users.discard(self)
            if not pool.users:
                await pool.life.aclose()


async def _in_pieces(body: bytes) -> AsyncGenerator[memoryview]:
    """aiohttp warns about a large body given whole, and would copy one given as a file twice."""
    view = memoryview(body)
    for start in range(0, len(body), _PIECE_BYTES):
        yield view[start : start + _PIECE_BYTES]


class AiohttpResponse:
    """A `Response` whose reads go straight to aiohttp."""

    __slots__ = ("_content", "_response", "headers", "received", "status")

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response, self._content = response, response.content
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self.received = response.content.is_eof

    def read(self) -> Awaitable[bytes]:
        error = self._content.exception()
        return self._content.readany() if error is None else self._read_before(error)

    async def _read_before(self, error: BaseException) -> bytes:
        """aiohttp raises ahead of what it has buffered, which a slow reader would thus lose."""
        self._content.set_exception(None)  # type: ignore[arg-type]
        try:
            if unread := self._content.read_nowait():
                return unread
        finally:
            self._content.set_exception(error)
        raise error

    @contextmanager
    def set_read_threshold(self, byte_count: int, /) -> Generator[None]:
        # Unlike `pause_reading`, the socket option also stops the wake-ups beneath TLS.
        transport = self._response.connection and self._response.connection.transport
        connection = transport.get_extra_info("socket") if transport else None
        _set_low_water_mark(connection, byte_count)
        try:
            yield
        finally:
            _set_low_water_mark(connection, 1)

    def interrupt(self) -> bool:
        content = self._content
        if content.is_eof():
            return False
        try:
            content.read_nowait(0)
        except RuntimeError:  # Its only way to tell that a read is waiting.
            content.set_exception(TimeoutError())
            return True
        return False

    async def aclose(self) -> None:
        # aiohttp has already put the connection back if the body came to its end.
        self._response.close()


def _set_low_water_mark(connection: socket.socket | None, byte_count: int) -> None:
    if connection:
        with suppress(AttributeError, OSError):  # The socket is closed, or lacks the option.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, byte_count)


def _create_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    """A socket with TCP keepalive."""
    connection = socket.socket(*address_info[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in _TCP_OPTIONS.items():
        with suppress(AttributeError, OSError):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


class _ResponseHandler(ResponseHandler):
    """aiohttp resumes its parser after each HTTP chunk that is read, even if it was not paused."""

    _is_read_paused = False

    def pause_reading(self) -> None:
        self._is_read_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._is_read_paused:
            self._is_read_paused = False
            super().resume_reading(resume_parser)


class _Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        # Any cap would leave streams waiting for others to end. The idle time outlasts most
        # tool calls and stays under the 60 seconds at which load balancers hang up.
        super().__init__(limit=0, keepalive_timeout=50, socket_factory=_create_socket)
        self._factory: Any = partial(_ResponseHandler, loop=asyncio.get_running_loop())

    def __del__(self, _warnings: object = None) -> None:
        """Stay quiet: the pool of a loop that did not shut down can no longer be closed."""


class _Pool:
    """One event loop's connections, shared by every adapter that runs on it."""

    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=_Connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self.users: weakref.WeakSet[AiohttpTransport] = weakref.WeakSet()
        self.life = self._live(asyncio.get_running_loop())

    @classmethod
    async def open(cls) -> _Pool:
        for loop, stale in list(_pools.items()):
            if loop.is_closed():
                stale.abandon()
        pool = cls()
        await anext(pool.life)
        return pool

    async def _live(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        """Hold the pool open. A loop's only shutdown hook is that it closes its generators."""
        _pools[loop] = self
        try:
            yield
        finally:
            del _pools[loop]
            await self.session.close()

    def abandon(self) -> None:
        """Let go without the loop's help. A detached session has nothing to wait for."""
        self.session.detach()
        with suppress(StopIteration):
            self.life.aclose().send(None)


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


@atexit.register
def _abandon_pools() -> None:
    for pool in list(_pools.values()):
        pool.abandon()
