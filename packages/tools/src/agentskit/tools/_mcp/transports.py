"""The SDK's transports, with a limit on the size of a message."""

import codecs
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from encodings import utf_8
from typing import Any

import anyio
import httpx2
from mcp import StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentskit.core.redaction import redact_secrets
from agentskit.core.threads import run_in_thread

from .._pipes import open_pipe
from .endpoint import Endpoint

logger = logging.getLogger("agentskit.mcp")

MAX_MESSAGE_BYTES = 32_000_000  # The SDK's 1 MB for an SSE event would refuse a screenshot.
MIN_SECRET_CHARS = 8
OVERSIZED_MESSAGE = f"it sent a message larger than the limit of {MAX_MESSAGE_BYTES:,} bytes"

_CODEC_NAME = "agentskit_mcp_stdout"
_current_transport = ContextVar["Transport | None"]("mcp_transport", default=None)


class Transport:
    """Opens the streams to one server, and records what the SDK's errors leave out.

    Attributes:
        status_code: That of the latest POST.
        protocol_error: What was wrong with the server's latest unreadable output.
        tokens: The latest credentials in an `Authorization` header.
    """

    def __init__(
        self, endpoint: Endpoint, headers: Mapping[str, str], auth: httpx2.Auth | None
    ) -> None:
        self.status_code = 0
        self.protocol_error = ""
        self.tokens: deque[str] = deque(maxlen=4)
        self.stderr_lines: deque[str] = deque(maxlen=10)
        self.has_exited: Callable[[], bool] = lambda: False
        self._endpoint, self._headers, self._auth = endpoint, {**endpoint.headers, **headers}, auth

    def open_streams(self) -> Any:
        """An async context manager for the SDK's `Client`. Call it in a task of its own."""
        _current_transport.set(self)
        return self._open_http() if self._endpoint.url else self._open_stdio()

    def redact(self, text: str) -> str:
        """An error message or log line without the server's credentials or other secrets."""
        values = [self._endpoint.url, *self._headers.values(), *self._endpoint.env.values()]
        secrets = [word for word in " ".join(values).split() if len(word) >= MIN_SECRET_CHARS]
        return redact_secrets(text, [*secrets, *self.tokens])

    def redact_tokens(self, text: str) -> str:
        """A result without the tokens, which a server may echo. All other text is kept."""
        for token in self.tokens:
            text = text.replace(token, "[hidden]")
        return text

    @asynccontextmanager
    async def _open_stdio(self) -> AsyncIterator[Any]:
        program, *arguments = self._endpoint.command
        server = StdioServerParameters(
            command=program,
            args=arguments,
            env=dict(self._endpoint.env),
            cwd=os.fspath(self._endpoint.cwd) if self._endpoint.cwd else None,
            encoding=_CODEC_NAME,
        )
        read_descriptor, write_descriptor = os.pipe()
        reader = threading.Thread(target=self._log_stderr, args=[read_descriptor], daemon=True)
        reader.start()
        try:
            with os.fdopen(write_descriptor, "w") as stderr:
                async with stdio_client(server, stderr) as streams:
                    read_stream: Any = streams[0]
                    self.has_exited = lambda: not read_stream.statistics().open_send_streams
                    yield streams
        finally:
            with anyio.CancelScope(shield=True):
                await run_in_thread(reader.join, 0.5)

    def _log_stderr(self, descriptor: int) -> None:
        """Keep the server's stderr off the terminal, where it would corrupt a chat."""
        with open_pipe(descriptor) as stderr:  # os.fdopen would hang a gevent process.
            while line := stderr.readline(2000):
                self.stderr_lines.append(line.rstrip())
                if logger.isEnabledFor(logging.DEBUG):
                    logger.debug("%s: %s", self._endpoint.name, self.redact(line.rstrip()))

    @asynccontextmanager
    async def _open_http(self) -> AsyncIterator[Any]:
        url = self._endpoint.url
        if self._endpoint.sse:
            async with sse_client(
                url, httpx_client_factory=self._create_client, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams:
                yield streams
            return
        async with (
            self._create_client() as client,
            streamable_http_client(
                url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def _create_client(self, *_: Any, **__: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={**self._headers, "Accept-Encoding": "identity"},
            auth=self._auth,
            timeout=httpx2.Timeout(10, read=None, pool=None),  # Each request has a deadline.
            event_hooks={"response": [self._inspect_response]},
        )

    async def _inspect_response(self, response: httpx2.Response) -> None:
        request = response.request
        if request.method == "POST":
            self.status_code = response.status_code
        token = request.headers.get("authorization", "").rpartition(" ")[2]
        if len(token) >= MIN_SECRET_CHARS and token not in self.tokens:
            self.tokens.append(token)
        if response.headers.get("content-encoding", "identity") != "identity":
            # The size of a decompressed body cannot be limited here.
            self.protocol_error = "it compressed a response despite Accept-Encoding: identity"
            raise httpx2.DecodingError(self.protocol_error)
        content_type = response.headers.get("content-type", "").lower()
        if not (response.is_success and content_type.startswith("text/event-stream")):
            response.stream = _BoundedStream(response.stream, self)


class _BoundedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, transport: Transport) -> None:
        self._stream, self._transport = stream, transport

    async def __aiter__(self) -> AsyncIterator[bytes]:
        byte_count = 0
        async for chunk in self._stream:
            if (byte_count := byte_count + len(chunk)) > MAX_MESSAGE_BYTES:
                self._transport.protocol_error = OVERSIZED_MESSAGE
                raise httpx2.ReadError(OVERSIZED_MESSAGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class _BoundedLineDecoder(utf_8.IncrementalDecoder):
    """UTF-8 with a limit on a line's length.

    `stdio_client` buffers a line without a limit, and its `encoding` is the only parameter that
    gives access to the bytes.
    """

    _line_bytes = 0

    def decode(self, input: Any, final: bool = False) -> str:
        newline_index = input.find(b"\n")
        self._line_bytes += len(input) if newline_index < 0 else newline_index
        if self._line_bytes > MAX_MESSAGE_BYTES:
            if transport := _current_transport.get():
                transport.protocol_error = OVERSIZED_MESSAGE
            raise anyio.ClosedResourceError  # The SDK closes the session, and logs nothing.
        if newline_index >= 0:
            self._line_bytes = len(input) - input.rfind(b"\n") - 1
        return super().decode(input, final)


def _find_codec(name: str) -> codecs.CodecInfo | None:
    if name != _CODEC_NAME:
        return None
    base = codecs.lookup("utf-8")
    return codecs.CodecInfo(base.encode, base.decode, incrementaldecoder=_BoundedLineDecoder)


def _filter_parse_error(record: logging.LogRecord) -> bool:
    """Replace the SDK's traceback for unreadable output, which quotes it, by `protocol_error`."""
    transport = _current_transport.get()
    if transport and record.exc_info and isinstance(record.exc_info[1], ValueError):
        transport.protocol_error = "it sent output that is not JSON-RPC"
        return False
    return True


codecs.register(_find_codec)
for _module in ("stdio", "sse", "streamable_http"):
    logging.getLogger(f"mcp.client.{_module}").addFilter(_filter_parse_error)
