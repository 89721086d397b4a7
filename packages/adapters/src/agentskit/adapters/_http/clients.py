"""Transports over a client that the caller owns. No library is imported here."""

import asyncio
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

from agentskit.core import ConfigError
from agentskit.core.redaction import redact_secrets

from .._hosts import Host
from .._json import dumps, loads
from .address import Address, secrets_in
from .transport import Response, Transport

_SDK_DIALECTS = {"openai": {"chat", "responses"}, "anthropic": {"anthropic"}, "google": {"gemini"}}
_HTTPX_DEFAULT_TIMEOUT = 5.0


def borrow(
    client: Any, host: Host, base_url: str | None, api_key: str | None, headers: Mapping[str, str]
) -> tuple[Address, Transport]:
    """The address that `client` will talk to, and a transport over it."""
    classes = {f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(client).__mro__}
    if classes & {"httpx.AsyncClient", "httpx2.AsyncClient"}:
        address = Address(host, base_url or str(client.base_url) or None, api_key, headers)
        address.proxy = None
        address.secrets += secrets_in(client.headers)
        return address, _Httpx(client, address)

    transport: _SDK | _GenAI
    if classes & {"openai.AsyncAPIClient", "anthropic.AsyncAPIClient"}:
        library = "openai" if "openai.AsyncAPIClient" in classes else "anthropic"
        transport = _SDK(client, library, headers)
    elif classes & {"google.Client", "google.AsyncClient"} and hasattr(client, "_api_client"):
        library, transport = "google", _GenAI(client._api_client, headers)
    else:
        raise ConfigError(
            f"client= cannot use a {type(client).__name__}. Pass an httpx or httpx2 AsyncClient, "
            "an async openai or anthropic client such as AsyncOpenAI, or a google.genai.Client."
        )
    if host.dialect not in _SDK_DIALECTS[library]:
        raise ConfigError(f"A client of the {library} library cannot speak to {host.name}.")
    if base_url or api_key:
        raise ConfigError("This client has its own address and key. Set them on the client.")
    address = Address(host, transport.base_url, "", headers)
    address.proxy, address.key_advice = None, "Check the client's credentials."
    address.secrets += [secret for secret in transport.secrets if isinstance(secret, str)]
    return address, transport


class _Borrowed:
    # Clients raise errors from their own, their HTTP and their cloud's libraries.
    errors: tuple[type[Exception], ...] = (Exception,)
    connect_errors: tuple[type[Exception], ...] = ()

    async def aclose(self) -> None:
        """The client is the caller's to close."""


class _Httpx(_Borrowed):
    def __init__(self, client: Any, address: Address) -> None:
        self._client = client
        self._address = address
        self._headers = {k: v for k, v in address.headers.items() if k != "user-agent"}
        self._timeout = timeout = client.timeout
        if timeout.read == _HTTPX_DEFAULT_TIMEOUT:  # Far too short for a model that thinks.
            self._timeout = type(timeout)(None, connect=timeout.connect)

    async def send(self, path: str, body: bytes | None) -> Response:
        url = self._address.url_of(path)
        request = self._client.build_request(
            "GET" if body is None else "POST",
            url,
            content=body,
            headers=self._headers,
            timeout=self._timeout,
        )
        return _HttpxResponse(await self._client.send(request, stream=True, follow_redirects=False))


class _SDK(_Borrowed):
    """The SDK routes and signs the request; its typed models are skipped in both directions."""

    def __init__(self, client: Any, library: str, headers: Mapping[str, str]) -> None:
        self._client = client
        self._prefix = "/v1" if library == "anthropic" else ""
        self._options = {"max_retries": 0, "follow_redirects": False, "headers": dict(headers)}
        if library == "openai":  # Otherwise it would prefer an admin key, if it has one.
            self._options["security"] = {"bearer_auth": True}
        self.base_url = str(client.base_url)
        names = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")
        self.secrets = [getattr(client, name, None) for name in names]

    async def send(self, path: str, body: bytes | None) -> Response:
        import httpx2

        assert body is not None, "SDK clients are used only for POST requests."
        try:
            response = await self._client.post(
                self._prefix + path,
                body=loads(body),  # Azure, Bedrock and Vertex move the model into the URL.
                cast_to=httpx2.Response,
                options=self._options,
                stream=True,
            )
        except Exception as error:
            if isinstance(answer := getattr(error, "response", None), httpx2.Response):
                return _Refusal(
                    answer.status_code, answer.headers, answer.text, answer.request.headers
                )
            return _without_credentials(error)
        if "amazon.eventstream" in response.headers.get("content-type", ""):
            return _HttpxResponse(response, self._unframe(response))
        return _HttpxResponse(response)

    async def _unframe(self, response: Any) -> AsyncGenerator[bytes]:
        """Bedrock's binary frames as server-sent events."""
        async for event in self._client._make_sse_decoder().aiter_bytes(response.aiter_bytes()):
            yield b"data: %b\n\n" % event.data.replace("\n", " ").encode()


class _GenAI(_Borrowed):
    """google-genai has no public way to send a raw request, so this uses its inner client."""

    def __init__(self, api: Any, headers: Mapping[str, str]) -> None:
        self._api = api
        self._options = {"headers": dict(headers)}
        self.base_url = api._http_options.base_url
        self.secrets = [api.api_key]

    async def send(self, path: str, body: bytes | None) -> Response:
        from google.genai.errors import APIError

        assert body is not None, "SDK clients are used only for POST requests."
        path = path[1:]
        if self._api.vertexai and path.startswith("models/"):
            path = f"publishers/google/{path}"
        try:
            request = self._api._build_request("post", path, loads(body), self._options)
            send = type(self._api)._async_request_once
            answer = await send(_Unredirected(self._api), request, True, implicit_retry=False)
        except APIError as error:
            headers = getattr(error.response, "headers", {})
            return _Refusal(error.code, headers, dumps(error.details).decode(), request.headers)
        except Exception as error:
            return _without_credentials(error)
        if hasattr(answer.response_stream, "aiter_bytes"):
            return _HttpxResponse(answer.response_stream)
        from .aiohttp_transport import AiohttpResponse

        return AiohttpResponse(answer.response_stream)


class _Unredirected:
    """A view of google-genai's inner client that follows no redirect, as its key would go along.

    The client has no such option for one request, and is not ours to change.
    """

    def __init__(self, api: Any) -> None:
        self._api = api

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._api, name)
        if name == "_async_client_session_request_args":
            return {**value, "allow_redirects": False}
        if name == "_async_httpx_client":
            send = partial(value.send, follow_redirects=False)
            return SimpleNamespace(build_request=value.build_request, send=send)
        return value


def _without_credentials(error: Exception) -> Response:
    """A 401 if the client could not find or refresh its credentials; else raise the error."""
    if not re.search("credential|authentication|RefreshError", repr(error), re.IGNORECASE):
        raise error
    return _Refusal(401, {}, dumps({"error": str(error)}).decode(), {})


class _HttpxResponse:
    def __init__(self, response: Any, pieces: AsyncGenerator[bytes] | None = None) -> None:
        self._response = response
        self._pieces = pieces or response.aiter_bytes()
        self._wait: asyncio.Timeout | None = None
        self.status: int = response.status_code
        self.headers: Mapping[str, str] = response.headers

    async def read(self) -> bytes:
        try:
            async with asyncio.timeout(None) as self._wait:
                return await anext(self._pieces, b"")
        finally:
            self._wait = None

    def set_read_threshold(self, _byte_count: int, /) -> AbstractContextManager[None]:
        return nullcontext()

    def interrupt(self) -> bool:
        if self._wait:
            self._wait.reschedule(0)
        return self._wait is not None

    def received(self) -> bool:
        return bool(self._response.is_closed)

    async def aclose(self) -> None:
        await self._response.aclose()
        if not self._pieces.ag_running:  # type: ignore[union-attr]
            await self._pieces.aclose()


class _Refusal:
    """A failure that the client has already read. Only `sent` shows a token that it fetched."""

    def __init__(
        self, status: int, headers: Mapping[str, str], body: str, sent: Mapping[str, str]
    ) -> None:
        self.status = status
        self.headers = headers
        self._body = redact_secrets(body, secrets_in(sent)).encode()

    async def read(self) -> bytes:
        body, self._body = self._body, b""
        return body

    def set_read_threshold(self, _byte_count: int, /) -> AbstractContextManager[None]:
        return nullcontext()

    def interrupt(self) -> bool:
        return False

    def received(self) -> bool:
        return True

    async def aclose(self) -> None:
        pass
