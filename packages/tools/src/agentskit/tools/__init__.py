"""Tools for agents: your own functions, files, shell, web, Telegram and MCP."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._function import FunctionTool, tool

if TYPE_CHECKING:
    from ._ask_user import create_ask_user_tool
    from ._browser import browser
    from ._fetch import fetch
    from ._files import filesystem
    from ._guard import AddressGuard
    from ._http import GuardedTransport as GuardedTransport  # `*` must work without httpx2.
    from ._mcp.caller import MCPCaller
    from ._mcp.client import MCPTools, mcp_servers, mcp_tools
    from ._mcp.elicitation import elicit
    from ._mcp.errors import MCPAuthorizationRequired
    from ._mcp.oauth import MCPOAuth
    from ._mcp.server import MCPServer
    from ._search import web_search
    from ._shell import shell
    from ._telegram import telegram
    from ._tool_search import ToolSearch

__all__ = [
    "AddressGuard",
    "FunctionTool",
    "MCPAuthorizationRequired",
    "MCPCaller",
    "MCPOAuth",
    "MCPServer",
    "MCPTools",
    "ToolSearch",
    "browser",
    "create_ask_user_tool",
    "elicit",
    "fetch",
    "filesystem",
    "mcp_servers",
    "mcp_tools",
    "shell",
    "telegram",
    "tool",
    "web_search",
]

# A program that only defines its own tools should not pay for the built-in ones.
_MODULES = {
    "AddressGuard": "_guard",
    "GuardedTransport": "_http",
    "MCPAuthorizationRequired": "_mcp.errors",
    "MCPCaller": "_mcp.caller",
    "MCPOAuth": "_mcp.oauth",
    "MCPServer": "_mcp.server",
    "MCPTools": "_mcp.client",
    "ToolSearch": "_tool_search",
    "browser": "_browser",
    "create_ask_user_tool": "_ask_user",
    "elicit": "_mcp.elicitation",
    "fetch": "_fetch",
    "filesystem": "_files",
    "mcp_servers": "_mcp.client",
    "mcp_tools": "_mcp.client",
    "shell": "_shell",
    "telegram": "_telegram",
    "web_search": "_search",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
