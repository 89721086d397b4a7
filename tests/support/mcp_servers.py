"""MCP servers on loopback, in the test's own event loop."""

import asyncio
from contextlib import asynccontextmanager

from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter
from agentskit.tools._mcp.http import serve
from support.programs import free_port


@asynccontextmanager
async def serve_app(app, port=None):
    """Serve an ASGI app, and yield the URL of its /mcp route."""
    task = asyncio.create_task(serve(app, "127.0.0.1", port := port or free_port()))
    await asyncio.sleep(0)  # It is listening before it first waits.
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        task.cancel()
        await asyncio.wait([task])


def serve_mcp(server, port=None, **auth):
    """`serve_app` for one of our `MCPServer`s."""
    return serve_app(server.asgi_app(**auth), port)


def create_agent(tools, *tool_calls, **options):
    """An agent that makes `tool_calls`, and then replies with the text of their results."""

    def generate_reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "\n".join(result.text for result in last.parts)
        return list(tool_calls)

    return Agent(ScriptedAdapter(generate_reply), tools=[tools], **options)
