"""`ToolSearch`: many tools behind two, so that their definitions are loaded on demand."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

from agentskit.core import ConfigError, Tool, ToolContext, ToolError
from agentskit.core.threads import run_in_thread

from ._server_instructions import split_instructions
from ._tool_index import ToolIndex

# The runtime leaves deferred tools out of requests, and unwraps the dispatcher's calls.
DEFERRED_TAG = "agentskit:deferred"
DISPATCHER_TAG = "agentskit:dispatcher"
MAX_CACHED_CATALOGS = 64
MAX_LISTED_NAMES = 300

_SEARCH_DESCRIPTION = (
    "You have many more tools than are listed here. Search for them by keywords or exact name "
    "before you conclude that you cannot do something. Call a result with call_tool."
)
_SEARCH_SCHEMA = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "Such as: refund order"}},
    "required": ["query"],
    "additionalProperties": False,
}


async def _reject_call(arguments: Mapping[str, Any], _: ToolContext) -> NoReturn:
    raise ToolError(
        f"call_tool has no tool {arguments['name']!r}. Find its name with search_tools, or call "
        "it directly if it is listed."
    )


_DISPATCHER = Tool(
    "call_tool",
    "Call a tool that search_tools has returned.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "arguments": {
                "type": "object",
                "description": "As that tool's parameters specify.",
                "additionalProperties": True,
            },
        },
        "required": ["name", "arguments"],
        "additionalProperties": False,
    },
    _reject_call,
    retry_safe=True,
    tags=(DISPATCHER_TAG,),
)


class ToolSearch:
    """A toolbox that sends the model `search_tools` and `call_tool` instead of all of `tools`.

    The request's tools never change, so the provider's prompt cache stays valid. Each call is
    validated, guarded, approved and recorded under the real tool's name.

    Args:
        tools: Tools, lists of tools, and toolboxes such as `mcp_tools`.
        top_k: The maximum number of definitions that one search returns.
    """

    def __init__(self, tools: Any, *, top_k: int = 5) -> None:
        if not isinstance(top_k, int) or top_k < 1:
            raise ConfigError(f"top_k={top_k!r} must be an integer of at least 1.")
        self._sources, self._top_k = list(_iter_sources(tools)), top_k
        _validate_names([source for source in self._sources if isinstance(source, Tool)])
        # A catalog refers to its original tools, so their ids are not reused while it is cached.
        self._catalogs: dict[tuple[int, ...], tuple[list[Tool], list[Tool]]] = {}

    async def list_tools(self, context: Any, /) -> Sequence[Tool]:
        """See `Toolbox`."""
        tools: list[Tool] = []
        for source in self._sources:
            tools += [source] if isinstance(source, Tool) else await source.list_tools(context)
        key = tuple(map(id, tools))
        if (catalog := self._catalogs.get(key)) is None:
            _validate_names(tools)
            if len(self._catalogs) >= MAX_CACHED_CATALOGS:
                self._catalogs.clear()
            search_tool = _create_search_tool(tools, self._top_k)
            catalog = tools, [search_tool, _DISPATCHER, *map(_defer_tool, tools)]
            self._catalogs[key] = catalog
        return catalog[1]


def _create_search_tool(tools: Sequence[Tool], top_k: int) -> Tool:
    get_index = cache(lambda: ToolIndex(tools))

    async def search_tools(arguments: Mapping[str, Any], _: ToolContext) -> object:
        query = arguments["query"]
        if matches := await run_in_thread(lambda: get_index().search_tools(query, top_k)):
            return [
                {
                    "name": tool.name,
                    "description": split_instructions(tool.description)[0],
                    "parameters": tool.schema,
                }
                for tool in matches
            ]
        names = ", ".join(tool.name for tool in tools[:MAX_LISTED_NAMES])
        return f"No tool matches. Search with other keywords, or for one of these names: {names}"

    # A server's instructions apply before any of its tools is found, so they stay in the request.
    instructions = dict.fromkeys(split_instructions(tool.description)[1] for tool in tools)
    description = "\n\n".join(filter(None, [_SEARCH_DESCRIPTION, *instructions]))
    return Tool("search_tools", description, _SEARCH_SCHEMA, search_tools, retry_safe=True)


def _defer_tool(tool: Tool) -> Tool:
    """The copy is memoized, so that its `setup` runs once."""
    if "deferred" not in tool.memo:
        tool.memo["deferred"] = replace(tool, tags=(*tool.tags, DEFERRED_TAG))
    deferred: Tool = tool.memo["deferred"]
    return deferred


def _iter_sources(value: Any) -> Iterator[Any]:
    if isinstance(value, Tool) or hasattr(value, "list_tools"):
        yield value
    elif isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        for item in value:
            yield from _iter_sources(item)
    else:
        name = getattr(value, "__name__", type(value).__name__)
        raise ConfigError(f"ToolSearch takes tools and toolboxes, not {name!r}. Add @tool to it.")


def _validate_names(tools: Sequence[Tool]) -> None:
    names = Counter(["search_tools", _DISPATCHER.name, *(tool.name for tool in tools)])
    [(name, count)] = names.most_common(1)
    if count > 1:
        raise ConfigError(
            f"ToolSearch has two tools named {name!r}, counting its own search_tools and "
            "call_tool. Rename one with @tool(name=...), or an MCP server's with prefix=."
        )
