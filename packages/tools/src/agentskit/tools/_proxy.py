"""A SOCKS5 proxy on loopback that asks the address guard before every connection.

Intercepting a browser's requests would miss redirects, workers and web sockets, and would let it
look a name up again after the check. A proxy sees every connection, and makes it itself.
"""

import asyncio
from asyncio import StreamReader, StreamWriter
from collections import OrderedDict
from contextlib import closing, suppress
from ipaddress import ip_address

from agentskit.core import ToolError

from ._guard import AddressGuard

_CONNECT = b"\x05\x01\x00"
_IPV4, _NAME = 1, 3
_GRANTED, _REFUSED = (bytes([5, status, 0, _IPV4, *bytes(6)]) for status in (0, 2))
_CONNECT_SECONDS = 5
_MOST_REMEMBERED = 256


class GuardedProxy:
    """Listens while its block lasts. `refusals` says why recent hosts were not reached."""

    def __init__(self, guard: AddressGuard) -> None:
        self.refusals: OrderedDict[str, str] = OrderedDict()
        self._guard = guard
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> GuardedProxy:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError):
            async with asyncio.timeout(_CONNECT_SECONDS):
                host, port = await _read_request(reader, writer)
            try:
                far_reader, far_writer = await self._connect(host, port)
            except ToolError as error:
                self.refusals[host] = str(error)
                if len(self.refusals) > _MOST_REMEMBERED:
                    self.refusals.popitem(last=False)
                writer.write(_REFUSED)
                return
            self.refusals.pop(host, None)
            writer.write(_GRANTED)
            await asyncio.gather(_relay(reader, far_writer), _relay(far_reader, writer))

    async def _connect(self, host: str, port: int) -> tuple[StreamReader, StreamWriter]:
        for address in await self._guard.resolve(host):
            with suppress(OSError):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return await asyncio.open_connection(address, port)
        raise ToolError(f"{host} does not accept connections on port {port}.")


async def _read_request(reader: StreamReader, writer: StreamWriter) -> tuple[str, int]:
    version, methods = await reader.readexactly(2)
    if version != 5:
        raise ValueError("This is not SOCKS5.")
    await reader.readexactly(methods)
    writer.write(b"\x05\x00")
    if await reader.readexactly(3) != _CONNECT:
        raise ValueError("Only TCP connections are relayed.")
    (kind,) = await reader.readexactly(1)
    if kind == _NAME:
        host = (await reader.readexactly(ord(await reader.readexactly(1)))).decode("ascii")
    else:
        host = str(ip_address(await reader.readexactly(4 if kind == _IPV4 else 16)))
    return host, int.from_bytes(await reader.readexactly(2))


async def _relay(source: StreamReader, sink: StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(65536):
            sink.write(data)
            await sink.drain()
