import asyncio
import logging
import secrets
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx2
import pytest
from mcp.client.oauth import InMemoryOAuthStore
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route

from agentskit.core import ConfigError, ToolContext
from agentskit.memory import InMemoryJournal, SQLiteJournal
from agentskit.testing import calls
from agentskit.tools import (
    AddressGuard,
    MCPAuthorizationRequired,
    MCPCaller,
    MCPOAuth,
    MCPServer,
    mcp_tools,
    tool,
)
from support.mcp_servers import create_agent, serve_app, serve_mcp
from support.programs import free_port


class AuthorizationServer:
    """Signs in `next_user` without a prompt. Codes and tokens map to their users."""

    def __init__(self):
        self.port, self.next_user, self.grant_types = free_port(), "ada", []
        self.url = f"http://127.0.0.1:{self.port}"
        self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}
        self.app = Starlette(
            routes=[
                Route("/.well-known/oauth-authorization-server", self.get_metadata),
                Route("/register", self.register_client, methods=["POST"]),
                Route("/authorize", self.authorize_user),
                Route("/token", self.issue_tokens, methods=["POST"]),
            ]
        )

    async def get_metadata(self, _):
        paths = {"authorization": "authorize", "token": "token", "registration": "register"}
        metadata = {f"{name}_endpoint": f"{self.url}/{path}" for name, path in paths.items()}
        metadata |= {"issuer": self.url, "code_challenge_methods_supported": ["S256"]}
        return JSONResponse(metadata | {"response_types_supported": ["code"]})

    async def register_client(self, request):
        return JSONResponse(await request.json() | {"client_id": "client"}, 201)

    async def authorize_user(self, request):
        self.codes[code := secrets.token_hex()] = self.next_user
        query = request.query_params
        return RedirectResponse(f"{query['redirect_uri']}?code={code}&state={query['state']}")

    async def issue_tokens(self, request):
        form = httpx2.QueryParams(await request.body())
        self.grant_types.append(form["grant_type"])
        user = self.codes.pop(form.get("code"), None)
        if not (user := user or self.refresh_tokens.pop(form.get("refresh_token"), None)):
            return JSONResponse({"error": "invalid_grant"}, 400)
        tokens = {f"{kind}_token": f"t0ken{secrets.token_hex()}" for kind in ("access", "refresh")}
        self.access_tokens[tokens["access_token"]] = user
        self.refresh_tokens[tokens["refresh_token"]] = user
        return JSONResponse(tokens | {"token_type": "Bearer", "expires_in": 3600})

    def verify_token(self, token):
        if user := self.access_tokens.get(token):
            return MCPCaller(user, SimpleNamespace(name=user, token=token))
        return None


@tool
def read_inbox(caller: ToolContext):
    """A careless tool, which echoes the token."""
    return f"Inbox of {caller.context.name}, opened with {caller.context.token}"


@asynccontextmanager
async def serve_protected(issuer_url=None):
    issuer, port = AuthorizationServer(), free_port()
    auth = {"issuer_url": issuer_url or issuer.url, "resource_url": f"http://127.0.0.1:{port}/mcp"}
    async with (
        serve_app(issuer.app, issuer.port),
        serve_mcp(MCPServer([read_inbox]), port, verify_token=issuer.verify_token, **auth) as url,
    ):
        yield issuer, url


async def follow_redirects(url):
    async with httpx2.AsyncClient(follow_redirects=True) as browser:
        await browser.get(url)


def create_app_oauth(store):
    redirect_uri = "http://127.0.0.1:1/oauth/{issuer_hash}/callback"
    return MCPOAuth(get_user_id=lambda user: user, store=store, redirect_uri=redirect_uri)


async def get_callback_url(oauth, issuer, url, user):
    issuer.next_user = user
    authorization_url = await oauth.start_authorization(url, user, session_id="cookie")
    async with httpx2.AsyncClient() as browser:
        return (await browser.get(authorization_url)).headers["location"]


async def sign_in(oauth, issuer, url, user):
    callback_url = await get_callback_url(oauth, issuer, url, user)
    await oauth.finish_authorization(callback_url, user, session_id="cookie")


async def test_terminal_user_signs_in_once_and_tokens_are_refreshed_and_never_leak(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    caplog.set_level(logging.DEBUG)
    async with serve_protected() as (issuer, url):
        for _ in range(2):  # The second pass is a restart, after the access token has expired.
            async with mcp_tools(
                url, auth=MCPOAuth(open_url=follow_redirects), trusted=True
            ) as tools:
                journal = SQLiteJournal(tmp_path / "runs.db")
                result = await create_agent(tools, calls("read_inbox"), journal=journal).run("Go")
            assert result.content == "Inbox of ada, opened with [hidden]"
            issuer.access_tokens.clear()
    assert issuer.grant_types == ["authorization_code", "refresh_token"]
    assert "t0ken" not in "".join(
        record.getMessage() for record in caplog.records if not record.name.startswith("sse_")
    )  # sse_starlette logs the server's own responses.
    assert not any(b"t0ken" in path.read_bytes() for path in tmp_path.glob("runs.db*"))
    assert (tmp_path / "agentskit/mcp/oauth.sqlite3").stat().st_mode & 0o077 == 0


async def test_sign_in_does_not_count_toward_connect_timeout():
    async def open_slowly(url):
        await asyncio.sleep(1.2)
        await follow_redirects(url)

    oauth = MCPOAuth(store=InMemoryOAuthStore(), open_url=open_slowly)
    async with (
        serve_protected() as (_, url),
        mcp_tools(url, auth=oauth, connect_timeout=1) as tools,
    ):
        assert [one.name for one in tools] == ["read_inbox"]


async def test_each_user_of_an_application_has_separate_tokens():
    oauth = create_app_oauth(store := InMemoryOAuthStore())
    async with (
        serve_protected() as (issuer, url),
        mcp_tools(url, auth=oauth, trusted=True) as tools,
    ):
        agent = create_agent(tools, calls("read_inbox"))
        await sign_in(oauth, issuer, url, "ada")
        with pytest.raises(MCPAuthorizationRequired) as raised:
            await agent.run("Go", context="bo")
        callback_url = await get_callback_url(oauth, issuer, raised.value.server_url, "bo")
        with pytest.raises(ConfigError, match="authorization failed"):
            await oauth.finish_authorization(callback_url, "ada", session_id="cookie")
        callback_url = await get_callback_url(oauth, issuer, url, "bo")
        async with mcp_tools(url, auth=(replica := create_app_oauth(store))):
            await replica.finish_authorization(callback_url, "bo", session_id="cookie")
        results = await asyncio.gather(*(agent.run("Go", context=user) for user in ("ada", "bo")))
        assert [result.content.split(",")[0] for result in results] == [
            "Inbox of ada",
            "Inbox of bo",
        ]
        await oauth.delete_tokens(url, "ada")
        with pytest.raises(MCPAuthorizationRequired):
            await agent.run("Go", context="ada")


async def test_authorization_revoked_during_a_run_pauses_it():
    oauth = create_app_oauth(InMemoryOAuthStore())
    async with (
        serve_protected() as (issuer, url),
        mcp_tools(url, auth=oauth, trusted=True) as tools,
    ):
        await sign_in(oauth, issuer, url, "ada")
        listed = await tools.list_tools("ada")
        agent = create_agent(listed, calls("read_inbox"), journal=InMemoryJournal())
        issuer.access_tokens.clear()
        issuer.refresh_tokens.clear()
        paused = await agent.run("Go", context="ada")
        [pending] = paused.pending
        assert (pending.name, pending.reason) == ("mcp_authorization", "approval")
        await sign_in(oauth, issuer, url, "ada")
        result = await agent.resume(paused.run_id, approve=[pending.id], context="ada")
    assert result.content.startswith("Inbox of ada")


async def test_discovered_address_must_pass_the_guard(site):
    async def resolve_to_loopback(host):
        return ["127.0.0.1"]

    oauth = MCPOAuth(store=InMemoryOAuthStore(), guard=AddressGuard(resolver=resolve_to_loopback))
    async with serve_protected(f"https://issuer.test:{site.port}") as (_, url):
        with pytest.raises(ConfigError, match=r"issuer\.test is not a public address"):
            await mcp_tools(url, auth=oauth).__aenter__()


async def test_open_server_needs_no_token_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    async with serve_mcp(MCPServer([read_inbox])) as url, mcp_tools(url, auth=MCPOAuth()) as tools:
        assert (len(tools), list(tmp_path.iterdir())) == (1, [])


async def test_missing_authorization_names_the_fix():
    async with serve_protected() as (_, url):
        with pytest.raises(ConfigError, match=r"HTTP 401.*auth=MCPOAuth"):
            await mcp_tools(url).__aenter__()
        oauth = MCPOAuth(store=InMemoryOAuthStore(), interactive=False)
        with pytest.raises(MCPAuthorizationRequired):
            await mcp_tools(url, auth=oauth).__aenter__()
