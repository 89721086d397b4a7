"""One provider as this package calls it: timeouts, typed errors and the retry policy."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from agentskit.core import (
    AuthenticationError,
    BadRequestError,
    ConfigError,
    ContextOverflowError,
    NetworkError,
    ProviderError,
    QuotaError,
    RateLimitError,
    ServerError,
)
from agentskit.core.threads import run_in_thread

from .._hosts import Host
from .._limits.base import LoopLocks
from .address import Address
from .errors import RejectedToolCallError, Report, quote
from .transport import MAX_BODY_BYTES, Response, Transport

MAX_RETRY_AFTER = 60.0
DEFAULT_IDLE_TIMEOUT = 300.0
# For a non-streaming reply, or long reasoning. The anthropic SDK allows this for 128,000 tokens.
DEFAULT_SILENT_REPLY_TIMEOUT = 3600.0
_MAX_ERROR_BYTES = 64 * 2**10
_ERROR_BODY_SECONDS = 2.0
_LINGER_SECONDS = 0.1
_TICKS = 16

_ADVICE = {
    QuotaError: "Add credit, or wait for the quota to renew.",
    RateLimitError: "Send fewer requests, as RateLimitedAdapter does, or raise retries=.",
    ContextOverflowError: "Shorten the conversation, or use a model with a larger window.",
}

_import_locks = LoopLocks()


class Endpoint:
    """A provider's address, credentials and limits. Safe to share between tasks and loops.

    `adapter_for` describes the arguments.

    Attributes:
        is_direct: Whether no gateway, proxy or client is known to be in between. Any of those
            may close a silent connection after a timeout of its own.
        requires_streaming: Set once the server has refused or abandoned a non-streaming request.
    """

    def __init__(
        self,
        host: Host,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        client: Any = None,
        retries: int = 2,
        connect_timeout: float = 10.0,
        idle_timeout: float | None = None,
    ) -> None:
        if retries < 0 or connect_timeout <= 0 or (idle_timeout is not None and idle_timeout <= 0):
            raise ConfigError("Timeouts must be above zero, and retries cannot be negative.")
        self.host = host
        self.retries = retries
        self.idle_timeout = idle_timeout or DEFAULT_IDLE_TIMEOUT
        self.silent_reply_timeout = idle_timeout or DEFAULT_SILENT_REPLY_TIMEOUT
        self.is_direct = self.requires_streaming = False
        self._connect_timeout = connect_timeout
        self._transport: Transport | None = None
        if client is not None:
            from .clients import borrow

            self.address, self._transport = borrow(client, host, base_url, api_key, headers or {})
            return
        self.address = address = Address(host, base_url, api_key, headers or {})
        self.is_direct = (address.is_default or address.is_loopback) and not address.proxy
        if self.address.lacks_key:
            raise ConfigError(f"There is no key for {host.name}. {self.address.key_advice}")
        if not (self.address.proxy or "http").startswith("http"):
            raise ConfigError(
                "Only http and https proxies work by default. For a SOCKS proxy, "
                "pass client=httpx.AsyncClient() with httpx[socks] installed."
            )

    async def load_transport(self) -> Transport:
        """The HTTP library, which is imported at the first request."""
        if self._transport is None:
            module = await _import_aiohttp_transport()
            self._transport = self._transport or module.AiohttpTransport(
                self.address, self._connect_timeout
            )
        return self._transport

    async def aclose(self) -> None:
        """Let go of the running loop's connections. The next request opens new ones."""
        if self._transport:
            await self._transport.aclose()

    async def fetch(self, path: str, body: bytes | None) -> bytes:
        """The complete response to one attempt at a request. Raises `ProviderError`."""
        exchange, chunks = Exchange(self, self.idle_timeout), []
        try:
            await exchange.send(path, body)
            while chunk := await exchange.read():
                chunks.append(chunk)
        finally:
            await exchange.aclose()
        return b"".join(chunks)

    def retry_delay(self, error: ProviderError, attempts: int) -> float | None:
        """Seconds to wait after `attempts` failed tries, or `None` to give up."""
        from random import uniform

        if not error.retryable or attempts > self.retries:
            return None
        if error.retry_after is None:
            return 0.5 * 2.0 ** min(attempts - 1, 4) * uniform(0.5, 1)
        # A long wait is the caller's decision, and the error tells them how long.
        return error.retry_after * uniform(1, 1.2) if error.retry_after <= MAX_RETRY_AFTER else None

    def refusal(
        self, body: bytes, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> ProviderError:
        """The error for a failure that the provider reported, by status or inside a stream."""
        report = Report(body, status, headers or {})
        kind = report.kind()
        advice = _ADVICE.get(kind, "")
        if kind.retryable and (report.retry_after or 0) > MAX_RETRY_AFTER:
            advice = f"It asks for a wait of {report.retry_after:.0f} seconds."
        elif report.status == 407:
            advice = "Check the login in the proxy variable."
        elif kind is AuthenticationError:
            advice = self.address.key_advice
        elif status and status < 400:
            kind, advice = BadRequestError, "Redirects are not followed. Use the final address."
        elif report.status == 404 and not report.mentions("model"):
            advice = "Check the address, which often ends in /v1, and the model's name."
        elif report.status == 404 and self.host.name == "ollama":
            advice = "Check the model's name, or fetch it with `ollama pull`."
        elif report.status == 404:
            advice = "Check the model's name."
        what = f"answered {status}" if status else "reported an error"
        if kind is ContextOverflowError and self.host.name == "ollama":
            advice = 'Shorten the conversation, or raise profile={"context_window": ...}.'
        message = self._line(what, report.words, advice)
        if report.rejected_generation is not None:
            return RejectedToolCallError(message, report.status, report.rejected_generation)
        return kind(message, report.status, report.retry_after)

    def unreadable(self, detail: str) -> ServerError:
        """The error for a response that is not in the provider's format."""
        advice = "If it keeps happening, check the address and any proxy."
        return ServerError(self._line("sent an unreadable reply", detail, advice))

    def broken(self, detail: str) -> NetworkError:
        """The error for a response that stopped before its end."""
        return NetworkError(self._line("broke off its reply", detail, "Try again."))

    def unreachable(self, detail: str) -> NetworkError:
        """The error for a request that got no response."""
        advice = "Check the address and the network."
        if self.address.proxy:
            advice = "Check the address and the proxy variables."
        elif self.host.kind == "server":
            advice = f"Start the server, or set {self.host.url_variable} to its address."
        return NetworkError(self._line("could not be reached", detail, advice))

    def stalled(self, timeout: float) -> NetworkError:
        """The error for a provider that has gone silent."""
        what = f"sent nothing for {timeout:g} seconds"
        return NetworkError(self._line(what, "", "If the model is that slow, raise idle_timeout=."))

    def _line(self, what: str, detail: str, advice: str) -> str:
        detail = quote(detail, self.address.secrets)
        line = f"{self.host.name} at {self.address.place} {what}{detail and ': '}{detail}."
        return f"{line} {advice}".rstrip()


async def _import_aiohttp_transport() -> ModuleType:
    """The import would block the event loop for 0.1 seconds, so one thread does it."""
    name = f"{__package__}.aiohttp_transport"
    async with _import_locks.get_lock():
        if not hasattr(sys.modules.get(name), "AiohttpTransport"):
            await run_in_thread(import_module, name)
    return import_module(name)


class Exchange:
    """One try at a request. `send` and `read` raise `ProviderError`; always `aclose` it.

    Silence is noticed without a timer or a clock reading for each token: one timer counts slow
    ticks, and each read sets the count back to zero.
    """

    __slots__ = (
        "_endpoint",
        "_idle_timeout",
        "_receive",
        "_response",
        "_size",
        "_stalled",
        "_ticks",
        "_timer",
        "_transport_errors",
        "is_sent",
    )
    _receive: Callable[[], Awaitable[bytes]]

    def __init__(self, endpoint: Endpoint, idle_timeout: float) -> None:
        self._endpoint = endpoint
        self._idle_timeout = idle_timeout
        self._response: Response | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._ticks = 0
        self._stalled = False
        self._size = 0
        self.is_sent = True  # Unless connecting fails.

    async def send(
        self,
        path: str,
        body: bytes | None,
        on_response: Callable[[int, Mapping[str, str]], None] | None = None,
    ) -> None:
        """Send `body`, and return once a successful response has begun."""
        endpoint = self._endpoint
        transport = await endpoint.load_transport()
        self._transport_errors = transport.errors
        try:
            async with asyncio.timeout(self._idle_timeout) as wait:
                self._response = response = await transport.send(path, body)
        except transport.errors as cause:
            self._stalled = wait.expired()
            self.is_sent = not isinstance(cause, transport.connect_errors)
            failure = self.explain(cause)
        else:
            self._receive = response.read
            if on_response:
                on_response(response.status, response.headers)
            if not response.received():
                self._tick()
            if response.status >= 300:
                raise endpoint.refusal(await self._read_error(), response.status, response.headers)
            if "html" in response.headers.get("content-type", ""):
                page = Report(await self._read_error(), None, {})
                raise endpoint.unreadable(f"a web page, saying: {page.words}")
            return
        raise failure  # Outside the handler, since a library's error can hold the request's key.

    @property
    def is_event_stream(self) -> bool:
        """Whether the response's content type is that of server-sent events."""
        headers = self._response.headers if self._response else {}
        return "event-stream" in headers.get("content-type", "")

    @property
    def is_stalled(self) -> bool:
        """Whether the provider has exceeded the idle timeout."""
        return self._stalled

    def receive(self) -> Awaitable[bytes]:
        """Whatever has arrived of the body, or `b""` at its end. Pass its errors to `explain`."""
        self._ticks = 0
        return self._receive()

    async def defer_read(self, seconds: float, max_bytes: int) -> None:
        """Let the body accumulate for `seconds`, unless it is complete."""
        if (response := self._response) and not response.received():
            with response.set_read_threshold(max_bytes):
                await asyncio.sleep(seconds)

    async def read(self) -> bytes:
        """`receive`, with typed errors and a limit of size, for a body that is wanted whole."""
        try:
            data = await self.receive()
        except Exception as cause:
            failure = self.explain(cause)
        else:
            self._size += len(data)
            if self._size <= MAX_BODY_BYTES:
                return data
            failure = self._endpoint.unreadable(f"it is over {MAX_BODY_BYTES >> 20} MiB")
        raise failure

    def explain(self, cause: Exception) -> ProviderError:
        """The typed error for a transport's. Any other error is a fault, and is raised again."""
        if not isinstance(cause, self._transport_errors):
            raise cause
        if self._stalled:
            return self._endpoint.stalled(self._idle_timeout)
        # A URL in the library's words may carry a login or a key.
        words = str(cause).split()
        detail = " ".join(word for word in words if "://" not in word) or type(cause).__name__
        return (self._endpoint.broken if self._response else self._endpoint.unreachable)(detail)

    async def aclose(self, *, linger: bool = False) -> None:
        """Free the connection. `linger` waits a moment for the body's end, to allow reuse."""
        if self._timer:
            self._timer.cancel()
        if response := self._response:
            try:
                if linger and not response.received():
                    with suppress(TimeoutError, ProviderError):
                        async with asyncio.timeout(_LINGER_SECONDS):
                            while await self.read():
                                pass
            finally:
                self._response = None
                await response.aclose()

    async def _read_error(self) -> bytes:
        body = b""
        with suppress(TimeoutError, ProviderError):  # The status alone still says much.
            async with asyncio.timeout(_ERROR_BODY_SECONDS):
                while len(body) < _MAX_ERROR_BYTES and (data := await self.read()):
                    body += data
        return body

    def _tick(self) -> None:
        self._ticks += 1
        if self._ticks > _TICKS and self._response and self._response.interrupt():
            self._stalled = True
        else:
            interval = self._idle_timeout / _TICKS
            self._timer = asyncio.get_running_loop().call_later(interval, self._tick)
