"""A trace continues from an agent, through an MCP call, into the agent that the server runs."""

import sys
from contextlib import closing

import pytest
from opentelemetry.sdk.trace import TracerProvider

from agentskit.observability import otlp
from agentskit.testing import calls
from agentskit.tools import mcp_tools
from support.mcp_servers import create_agent

SERVER = """
import asyncio, sys
from agentskit.observability import otlp
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter
from agentskit.tools import MCPServer, tool

observer = otlp(sys.argv[1], metrics=False)
agent = Agent(ScriptedAdapter(["Hi"]), name="remote", observers=[observer])
flush = tool(lambda: observer.flush(), name="flush")
asyncio.run(MCPServer([flush], agents={"ask": agent}).serve_stdio())
"""


@pytest.mark.parametrize("has_provider", [False, True])
def test_trace_continues_across_an_mcp_call(collector, has_provider):
    options = {"tracer_provider": TracerProvider()} if has_provider else {}
    with (
        mcp_tools([sys.executable, "-c", SERVER, collector.url], trusted=True) as tools,
        closing(otlp(collector.url, metrics=False, **options)) as observer,
    ):
        create_agent(tools, calls("ask", task="Go"), observers=[observer]).run_sync("Go")
        create_agent(tools, calls("flush")).run_sync("Go")
    assert collector.tree() == [
        "invoke_agent agent",
        "  chat model",
        "  execute_tool ask",
        "    invoke_agent remote",
        "      chat model",
        "  chat model",
    ]
