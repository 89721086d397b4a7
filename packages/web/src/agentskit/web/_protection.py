"""What every server of ours checks before it looks at a request."""

import hashlib
import hmac
import re
from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentskit.core import ConfigError

MAX_BODY = 20 * 1024 * 1024


class Protection:
    """ASGI middleware that checks a request's Host, Origin, token and size.

    By default it admits only this machine, under a loopback name, and no other site's pages.
    Refusals are plain text that names the fix.

    Args:
        token: A secret that admits any machine, sent as `Authorization: Bearer`. A browser that
            opens `?token=...` gets it as a cookie, and is sent on to the address without it.
        hosts: The server's names besides loopback ones, without ports. With a token and no
            `hosts`, any name will do.
        origins: Other sites whose pages may call the server, such as "http://localhost:3000".
            They are given CORS headers.
        max_body: The most bytes in a request's body; more gets 413.
        has_auth: The app authenticates its callers itself, so other machines need no token.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        token: str | None = None,
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        max_body: int = MAX_BODY,
        has_auth: bool = False,
    ) -> None:
        if token is not None and not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
            raise ConfigError("A token is one or more ASCII letters, digits or any of ._~+/=-")
        if isinstance(hosts, str) or isinstance(origins, str):
            raise ConfigError("hosts= and origins= take a list, not one string.")
        self._hosts = {host.lower() for host in hosts}
        self._origins = [origin.lower().rstrip("/") for origin in origins]
        for host in self._hosts:
            if _without_port(host) != host or re.search("[/*]", host):
                raise ConfigError(f"Give a host as a plain name like example.com, not {host!r}.")
        for origin in self._origins:
            if not re.fullmatch(r"[a-z-]+://[^/*]+", origin):
                raise ConfigError(f"Give an origin like https://example.com, not {origin!r}.")
        self._app, self._token, self._max_body, self._has_auth = app, token, max_body, has_auth
        # Browsers share cookies between ports, so each token has a cookie of its own.
        self._cookie = "agentskit-" + hashlib.sha256((token or "").encode()).hexdigest()[:4]
        self._entry: ASGIApp = self._admit
        if origins:
            self._entry = CORSMiddleware(
                self._admit, self._origins, ["*"], ["*"], allow_credentials=True
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request on, or answer it with a refusal."""
        await (self._app if scope["type"] == "lifespan" else self._entry)(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection, app = HTTPConnection(scope), self._app
        try:
            self._check_addresses(connection)
            if welcome := self._check_token(connection):
                app = welcome
            elif scope["type"] == "http":
                receive = _replay(await self._read_body(Request(scope, receive)), receive)
        except ClientDisconnect:
            return
        except HTTPException as refusal:
            if scope["type"] == "websocket":
                await send({"type": "websocket.close", "code": 1008})
                return
            app = PlainTextResponse(refusal.detail, refusal.status_code, refusal.headers)
        await app(scope, receive, send)

    def _check_addresses(self, connection: HTTPConnection) -> None:
        host = connection.headers.get("host", "").lower()
        name = _without_port(host)
        # A hostile site can point its own name at this server, but it cannot learn the token.
        any_name = self._token and not self._hosts
        if not (any_name or name in self._hosts or is_loopback(name)):
            raise HTTPException(403, "This is not one of the server's names. Add it to hosts.")
        origin = connection.headers.get("origin", "").lower()
        if origin and origin not in (f"http://{host}", f"https://{host}", *self._origins):
            raise HTTPException(403, "Pages of that site may not call here. Add it to origins.")
        client = connection.client  # There is none on a Unix socket.
        if not (self._token or self._has_auth or not client or is_loopback(client.host)):
            raise HTTPException(403, "To serve other machines, set a token or an auth hook.")

    def _check_token(self, connection: HTTPConnection) -> Response | None:
        """Refuse a caller who lacks the token. One who has it in the address gets a cookie."""
        if not (token := self._token):
            return None
        query = connection.query_params
        if connection.scope.get("method") == "GET" and _same(query.get("token", ""), token):
            rest = urlencode([item for item in query.multi_items() if item[0] != "token"])
            # Only the last segment is named, so the redirect stays on this site behind any proxy.
            page = connection.scope["path"].rpartition("/")[2]
            welcome = RedirectResponse(f"./{page}?{rest}".rstrip("?"), 303)
            secure = connection.scope.get("scheme") == "https"
            welcome.set_cookie(self._cookie, token, secure=secure, httponly=True, samesite="lax")
            return welcome
        scheme, _, given = connection.headers.get("authorization", "").partition(" ")
        in_header = scheme.lower() == "bearer" and _same(given, token)
        if in_header or _same(connection.cookies.get(self._cookie, ""), token):
            return None
        advice = "Open the address with ?token=... at its end, or send Authorization: Bearer ..."
        raise HTTPException(401, advice, {"www-authenticate": "Bearer"})

    async def _read_body(self, request: Request) -> bytes:
        """The whole body, so that the app never starts on one that turns out too large."""
        too_large = f"The request is over the limit of {self._max_body:,} bytes (max_body)."
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > self._max_body:
            raise HTTPException(413, too_large)
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > self._max_body:
                raise HTTPException(413, too_large)
        return bytes(body)


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine. Nothing is looked up."""
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host)


def _same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(), token.encode())


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
