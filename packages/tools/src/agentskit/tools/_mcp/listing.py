"""Reading a server's lists: all pages, within limits, and without its malformed tools."""

import logging
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

import anyio
from mcp import types
from mcp.types.methods import validate_server_result
from pydantic import ValidationError

from agentskit.core import ToolError

from .transports import MAX_MESSAGE_BYTES

logger = logging.getLogger("agentskit.mcp")

MAX_PAGES = 1000


async def list_all_pages(
    server_name: str, list_page: Callable[..., Awaitable[Any]], field: str
) -> list[Any]:
    """The items in `field` of every page."""
    items: list[Any] = []
    cursor, byte_count = None, 0
    for _ in range(MAX_PAGES):
        page = await list_page(cursor=cursor)
        items += getattr(page, field)
        if not (cursor := page.next_cursor):
            return items
        if (byte_count := byte_count + len(page.model_dump_json())) > MAX_MESSAGE_BYTES:
            break
    raise ToolError(
        f"The MCP server {server_name} lists more {field} than the limit of {MAX_PAGES} pages "
        f"or {MAX_MESSAGE_BYTES:,} bytes."
    )


@lru_cache(maxsize=1024)  # Tools are listed for every run, and one warning is enough.
def report_skipped_tool(server_name: str, tool_name: str, reason: str) -> None:
    """Log that a tool is not offered."""
    logger.warning(
        "The tool %r of the MCP server %s is skipped: %s", tool_name, server_name, reason
    )


class ToolListFilter:
    """A read stream that repairs or removes each malformed tool of a `tools/list` result.

    The SDK validates a result as a whole, so one such tool would disable the server. Its client
    middleware could do this, but adds a cost to every call.
    """

    def __init__(self, stream: Any, server_name: str, get_version: Callable[[], str]) -> None:
        self._stream, self._server_name, self._get_version = stream, server_name, get_version

    @property
    def last_context(self) -> Any:
        """The context of the request that the latest message belongs to, which the SDK reads."""
        return getattr(self._stream, "last_context", None)

    async def __aenter__(self) -> ToolListFilter:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()

    def __aiter__(self) -> ToolListFilter:
        return self

    async def __anext__(self) -> Any:
        try:
            item = await self._stream.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None
        if type(message := getattr(item, "message", None)) is types.JSONRPCResponse:
            result = message.result
            if isinstance(result.get("tools"), list) and self._find_error(result):
                self._repair_result(result)
        return item

    def _repair_result(self, result: dict[str, Any]) -> None:
        if not self._find_error({**result, "tools": []}):
            tools = [self._repair_tool(result, tool) for tool in result["tools"]]
            result["tools"] = [tool for tool in tools if tool]

    def _repair_tool(self, result: dict[str, Any], tool: Any) -> dict[str, Any] | None:
        tool = tool if isinstance(tool, dict) else {}
        if isinstance(schema := tool.get("inputSchema") or {}, dict):
            tool["inputSchema"] = {"type": "object", **schema}
        essential = {key: tool.get(key) for key in ("name", "description", "inputSchema")}
        for candidate in (tool, essential):
            if not (error := self._find_error({**result, "tools": [candidate]})):
                return candidate
        report_skipped_tool(self._server_name, str(tool.get("name"))[:128], error)
        return None

    def _find_error(self, result: dict[str, Any]) -> str:
        try:
            validate_server_result("tools/list", self._get_version(), result)
        except ValidationError as error:
            details = error.errors()[0]
            return f"{'.'.join(map(str, details['loc'][2:]))}: {details['msg']}"
        return ""
