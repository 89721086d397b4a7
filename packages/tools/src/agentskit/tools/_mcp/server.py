"""Offering tools, agents, resources and prompts to MCP clients."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack
from urllib.parse import quote

from agentskit.core import AgentsKitError, ConfigError, Runtime, Tool, ToolContext, ToolError

from .._extras import require
from .._function import tool
from .caller import MCPCaller, current_caller
from .endpoint import LOOPBACK_HOSTS

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from .host import Confirm

AGENT_TIMEOUT_SECONDS = 3600
MIN_STATE_KEY_BYTES = 32


class AuthOptions(TypedDict, total=False):
    """How an HTTP server authenticates; `MCPServer.asgi_app` describes the fields."""

    token: str | None
    verify_token: Callable[[str], MCPCaller | Awaitable[MCPCaller | None] | None] | None
    issuer_url: str | None
    resource_url: str | None


class MCPServer:
    """An MCP server for tools, agents, resources and prompts.

    Args:
        tools: Tools, and lists of them.
        agents: Runtimes, each offered under its key as a tool that takes a `task`, and a
            `session` if it has a memory. Sessions are stored as "mcp:<session>".
        resources: Functions by URI or URI template. A template's variables are the parameters.
        prompts: Functions that return text, parts or messages.
        annotations: MCP's hints by tool name, such as `{"search": {"readOnlyHint": True}}`.
        on_confirm: Decides each gated call, and only `True` approves. Without it the client's
            user is asked through elicitation, and a client that lacks elicitation is refused.
        context: What tools and agents get as `context=`, unless `verify_token` gives another.
        timeout: Seconds for a call of a tool that sets no limit of its own.
        state_key: A secret of at least 32 bytes that encrypts the state of a call that waits for
            input. Replicas must share it. By default each process generates its own.
    """

    def __init__(
        self,
        tools: Sequence[Tool | Sequence[Tool]] = (),
        *,
        agents: Mapping[str, Runtime[Any]] | None = None,
        resources: Mapping[str, Callable[..., Any]] | None = None,
        prompts: Sequence[Callable[..., Any]] = (),
        annotations: Mapping[str, Mapping[str, Any]] | None = None,
        name: str = "agentskit",
        version: str = "1.0",
        instructions: str | None = None,
        on_confirm: Confirm | None = None,
        context: Any = None,
        timeout: float = 300,
        state_key: str | None = None,
    ) -> None:
        require("mcp")
        from .handlers import Handlers
        from .host import Host

        if state_key is not None and len(state_key.encode()) < MIN_STATE_KEY_BYTES:
            raise ConfigError("state_key= must have at least 32 bytes: secrets.token_hex(32).")
        served = [one for item in tools for one in ([item] if isinstance(item, Tool) else item)]
        served += [_create_agent_tool(key, agent) for key, agent in (agents or {}).items()]
        self._handlers = Handlers(
            Host(on_confirm, timeout), context, served, annotations or {}, resources or {}, prompts
        )
        self._create_server = partial(
            self._handlers.create_server, name, version, instructions, state_key
        )

    async def serve_stdio(self) -> None:
        """Serve the process that started this one, until it closes our input."""
        from mcp.server.stdio import stdio_server

        server = self._create_server()
        async with stdio_server() as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())

    async def serve_http(
        self, host: str = "127.0.0.1", port: int = 8000, **auth: Unpack[AuthOptions]
    ) -> None:
        """Serve `asgi_app(host, **auth)` at /mcp, until interrupted or cancelled."""
        from .http import serve

        await serve(self.asgi_app(host, **auth), host, port)

    def asgi_app(self, host: str = "127.0.0.1", **auth: Unpack[AuthOptions]) -> ASGIApp:
        """The server as an ASGI app, whose lifespan must be run, for a listener bound to `host`.

        On loopback it checks Host and Origin. Anywhere else it needs one of the first two:

        - `token`: one bearer token, whose holders all count as one caller.
        - `verify_token`: a sync or async function of each request's bearer token. It returns an
          `MCPCaller`, or `None` to refuse. It must check the token's expiry and audience.
        - `issuer_url`, `resource_url`: your authorization server and this server's public URL.
          They are published, so that an OAuth client can sign in.
        """
        from .server_auth import TokenVerifier, create_auth_settings

        for name in auth.keys() - AuthOptions.__annotations__.keys():
            raise ConfigError(f"{name}= is not one of {list(AuthOptions.__annotations__)}.")
        token, verify_token = auth.get("token"), auth.get("verify_token")
        is_open = token is None and verify_token is None
        if token == "" or (is_open and (host not in LOOPBACK_HOSTS or auth.get("issuer_url"))):
            raise ConfigError(
                f"Anyone who can reach {host!r} could run these tools. "
                "Pass token= or verify_token=."
            )
        if is_open:
            return self._create_server().streamable_http_app(host=host)
        return self._create_server().streamable_http_app(
            host=host,
            auth=create_auth_settings(auth.get("issuer_url"), auth.get("resource_url")),
            token_verifier=TokenVerifier(token, verify_token),
        )

    async def notify_resource_updated(self, uri: str) -> None:
        """Tell the clients that have subscribed to `uri` that it has changed."""
        await self._handlers.subscriptions.publish_update(uri)


def _create_agent_tool(name: str, agent: Runtime[Any]) -> Tool:
    async def run_in_session(task: str, caller: ToolContext, session: str | None = None) -> Any:
        """Run a task.

        Args:
            task: What to do, with all that is needed to do it.
            session: A name for the conversation. Give the same one again to continue it.
        """
        stored_session = _get_session_prefix() + session if session else None
        try:
            result = await agent.run(task, session=stored_session, context=caller.context)
        except AgentsKitError as error:
            raise ToolError(f"The agent failed: {error}") from error
        if result.status == "paused":
            pending = ", ".join(f"{call.name} ({call.reason})" for call in result.pending)
            raise ToolError(f"Run {result.run_id} is paused until its owner decides: {pending}.")
        if result.finish in {"length", "refusal"}:  # MCP has no finish reason.
            raise ToolError(f"The answer is incomplete ({result.finish}): {result.content}")
        return result.output

    async def run_task(task: str, caller: ToolContext) -> Any:
        return await run_in_session(task, caller)

    description = getattr(agent, "description", "") or f"Give a task to the agent {name}."
    function: Any = run_task if agent.memory is None else run_in_session
    return tool(function, name=name, description=description, timeout=AGENT_TIMEOUT_SECONDS)


def _get_session_prefix() -> str:
    """Keeps a client out of the application's own sessions, and out of other users'."""
    caller = current_caller.get()
    return f"mcp-user:{quote(caller.user_id, safe='')}:" if caller else "mcp:"
