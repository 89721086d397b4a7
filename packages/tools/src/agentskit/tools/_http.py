"""Bounded HTTP requests."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, NamedTuple

import httpcore2  # noqa: F401 (httpx2 would import it later, on the event loop)
import httpx2

from agentskit.core import ToolError
from agentskit.core.redaction import redact_secrets

from ._guard import AddressGuard

_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; AgentsKit)"}
_MOST_REDIRECTS = 10
_API_BYTES = 10_000_000
_ATTEMPTS = 4
_LONGEST_WAIT = 30


class Download(NamedTuple):
    """A response, after redirects."""

    url: str
    media_type: str
    charset: str | None
    body: bytes


class GuardedTransport(httpx2.AsyncHTTPTransport):
    """An httpx2 transport that connects only to addresses that `guard` has approved."""

    def __init__(self, guard: AddressGuard) -> None:
        # A kept connection would be reused for another name at its address, with no TLS check.
        super().__init__(limits=httpx2.Limits(max_keepalive_connections=0))
        self._guard = guard

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        host = request.url.raw_host.decode()
        if request.url.scheme not in ("http", "https") or not host:
            raise ToolError("Only http:// and https:// URLs can be fetched.")
        if not 0 < (request.url.port or 80) < 2**16:
            raise ToolError("The URL's port is not valid.")

        def to(address: str) -> httpx2.Request:
            extensions = {**request.extensions, "sni_hostname": host}
            url = request.url.copy_with(host=address)
            return httpx2.Request(
                request.method,
                url,
                headers=request.headers,
                stream=request.stream,
                extensions=extensions,
            )

        *others, last = await self._guard.resolve(host)
        for address in others:
            try:
                return await super().handle_async_request(to(address))
            except httpx2.ConnectError, httpx2.ConnectTimeout:
                continue
        return await super().handle_async_request(to(last))


async def download(url: str, guard: AddressGuard, max_bytes: int) -> Download:
    """Get a URL that the model chose. The caller sets the deadline."""
    limits = httpx2.Timeout(None, connect=5)
    client = httpx2.AsyncClient(transport=GuardedTransport(guard), headers=_HEADERS, timeout=limits)
    async with _explained("The site"), client:
        request = client.build_request("GET", url)
        # httpx would follow redirects itself, but read their bodies without a limit.
        for _ in range(_MOST_REDIRECTS + 1):
            async with aclosing(await client.send(request, stream=True)) as response:
                if response.next_request:
                    request = response.next_request
                    continue
                if not response.is_success:
                    status = f"{response.status_code} {response.reason_phrase}"
                    raise ToolError(f"{request.url} answered {status}.")
                media_type = response.headers.get("content-type", "").partition(";")[0]
                body = await _read(response, max_bytes)
                charset = response.charset_encoding
                return Download(str(request.url), media_type.strip().lower(), charset, body)
    raise ToolError(f"The URL redirects more than {_MOST_REDIRECTS} times.")


async def call_api(
    service: str, method: str, url: str, *, secret: str, timeout: float, **request: Any
) -> Any:
    """Call a JSON API that the program chose, and keep `secret` out of any error.

    Only a 429 is retried, since only then is it certain that nothing was done.
    """
    attempt = 0
    async with httpx2.AsyncClient(headers=_HEADERS, timeout=None) as client:
        while True:
            async with (
                _explained(service, secret),
                asyncio.timeout(timeout),
                client.stream(method, url, **request) as response,
            ):
                body = await _read(response, _API_BYTES)
            attempt += 1
            if response.status_code != 429 or attempt == _ATTEMPTS:
                break
            if (wait := _retry_after(response, body) or attempt) > _LONGEST_WAIT:
                raise ToolError(f"{service} is rate limited. Try again in {wait:g} s.")
            await asyncio.sleep(wait)
    if not response.is_success:
        words = redact_secrets(" ".join(body.decode(errors="replace").split()), [secret])[:300]
        raise ToolError(f"{service} answered {response.status_code}: {words}")
    try:
        return json.loads(body)
    except ValueError:
        raise ToolError(f"{service} did not answer with JSON. Check its address.") from None


def _retry_after(response: httpx2.Response, body: bytes) -> float | None:
    try:  # Telegram gives it in the body.
        header = response.headers.get("retry-after")
        return float(header or json.loads(body)["parameters"]["retry_after"])
    except ValueError, LookupError, TypeError:
        return None


async def _read(response: httpx2.Response, limit: int) -> bytes:
    """The body, counted as it is decompressed."""
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as pieces:
        async for piece in pieces:
            body += piece
            if len(body) > limit:
                raise ToolError(f"The response is larger than the limit of {limit:,} bytes.")
    return bytes(body)


@asynccontextmanager
async def _explained(service: str, secret: str = "") -> AsyncIterator[None]:
    try:
        yield
    except TimeoutError:
        raise ToolError(f"{service} did not answer in time.") from None
    except (httpx2.InvalidURL, UnicodeError) as error:
        cause = redact_secrets(str(error), [secret])
        raise ToolError(f"The URL or a header is not valid: {cause}") from None
    except httpx2.HTTPError as error:
        cause = redact_secrets(str(error), [secret]) or type(error).__name__
        raise ToolError(f"{service} could not be reached, or broke off: {cause}") from None
