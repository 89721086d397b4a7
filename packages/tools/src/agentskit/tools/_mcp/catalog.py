"""What one MCP server offers, as tools: its own, and ours for its resources and prompts."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from mcp import Client, MCPError, types
from pydantic import ValidationError

from agentskit.core import ConfigError, Tool, ToolContext, ToolError

from .._server_instructions import append_instructions
from .calls import RemoteFunction
from .connection import Connection
from .convert import (
    convert_prompt_result,
    convert_resource_result,
    convert_tool_result,
    create_tool_names,
)
from .exchange import Exchange
from .labels import label_tool
from .listing import list_all_pages, report_skipped_tool
from .remote import Remote
from .rounds import Operation, RoundSender
from .schema import SchemaValidator

FEATURE_CACHE_SECONDS = 60
MAX_INSTRUCTION_CHARS = 10_000
# A tool's timeout includes waits for `on_confirm`, `on_elicit` and a sign-in. The server's part of
# a call has its own deadline.
USER_WAIT_SECONDS = 3600

_STRING = {"type": "string"}
_NO_ARGUMENTS = {"type": "object", "properties": {}}
# For each feature, the tool that lists it and the one that reads it: name, description, schema.
_FEATURE_TOOLS: dict[str, list[tuple[str, str, dict[str, Any]]]] = {
    "resources": [
        ("list_resources", "List the resources and URI templates", _NO_ARGUMENTS),
        (
            "read_resource",
            "Read one of the resources",
            {"type": "object", "properties": {"uri": _STRING}, "required": ["uri"]},
        ),
    ],
    "prompts": [
        ("list_prompts", "List the prompt templates", _NO_ARGUMENTS),
        (
            "get_prompt",
            "Fill in one of the prompt templates",
            {
                "type": "object",
                "properties": {
                    "name": _STRING,
                    "arguments": {"type": "object", "additionalProperties": _STRING},
                },
                "required": ["name"],
            },
        ),
    ],
}
_LIST_FIELDS = {"resources": ["resources", "resource_templates"], "prompts": ["prompts"]}
_LISTED_KEYS = {"uri", "uri_template", "name", "description", "mime_type", "arguments"}


@dataclass(frozen=True)
class _Listing:
    tools: list[types.Tool]
    features: list[str]  # Those of "resources" and "prompts" that have an entry.
    title: str
    instructions: str


class Catalog:
    """Lists one server's tools for a caller."""

    def __init__(self, remote: Remote) -> None:
        self.remote, self.sender = remote, RoundSender(remote)
        self._cached: tuple[_Listing, list[Tool]] | None = None
        self._features = WeakKeyDictionary[Connection, tuple[float, list[str]]]()

    async def list_tools(self, context: Any) -> list[Tool]:
        """Ask the server what this caller may use."""
        listing = await self.remote.read(context, self._fetch_listing)
        cached = self._cached
        if cached is None or listing != cached[0]:  # Unchanged tools keep their encoded schemas.
            self._cached = cached = listing, self._create_tools(listing)
        return cached[1]

    async def _fetch_listing(self, client: Client, connection: Connection) -> _Listing:
        tools = []
        if client.server_capabilities.tools is not None:
            tools = await list_all_pages(self.remote.name, client.list_tools, "tools")
        expiry_time, features = self._features.get(connection, (0, []))
        if time.monotonic() >= expiry_time:
            # SDKs declare these capabilities for every server, so only a listing is evidence.
            flags = await asyncio.gather(*(_has_entries(client, name) for name in _LIST_FIELDS))
            features = [name for name, flag in zip(_LIST_FIELDS, flags, strict=True) if flag]
            self._features[connection] = time.monotonic() + FEATURE_CACHE_SECONDS, features
        title = client.server_info.name if client.server_info else self.remote.name
        return _Listing(tools, features, title, (client.instructions or "").strip())

    def _create_tools(self, listing: _Listing) -> list[Tool]:
        options = self.remote.options
        entries = {entry.name: entry for entry in listing.tools}
        names = create_tool_names(list(entries), options.prefix)
        tools: dict[str, Tool] = {}
        for entry in entries.values():
            if options.include is None or entry.name in options.include:
                try:
                    tools[entry.name] = self._create_server_tool(names[entry.name], entry)
                except ValueError as error:
                    reason = f"its inputSchema is invalid: {error}"
                    report_skipped_tool(self.remote.name, entry.name, reason)
        for feature in listing.features:
            for key, summary, schema in _FEATURE_TOOLS[feature]:
                if key not in entries and (options.include is None or key in options.include):
                    # Two servers without a prefix must not offer the same name.
                    prefix = options.prefix or f"{listing.title[:40]}_"
                    name = create_tool_names([key], prefix)[key]
                    description = f"{summary} of the MCP server {listing.title[:100]}."
                    if name not in names.values():
                        tool = Tool(name, description, schema, untrusted_output=True)
                        tools[key] = self._bind_feature_tool(tool, key, feature)
        if options.include is not None and not self.remote.is_per_caller:
            for missing in sorted(set(options.include) - tools.keys()):
                raise ConfigError(
                    f"{self.remote.name} has no tool {missing!r} with a valid schema. "
                    f"It lists {list(entries)}."
                )
        return _add_instructions(list(tools.values()), listing)

    def _create_server_tool(self, name: str, entry: types.Tool) -> Tool:
        hints = entry.annotations or types.ToolAnnotations()
        schema = {"properties": {}, **entry.input_schema}
        tool = Tool(name, entry.description or entry.title or "", schema)
        operation = Operation(partial(self._call_tool, entry.name), convert_tool_result)
        is_idempotent = bool(hints.read_only_hint or hints.idempotent_hint)
        tool = label_tool(tool, hints, self.remote.options.is_trusted(entry.name))
        return self._bind_tool(tool, entry.name, operation, is_idempotent)

    def _bind_feature_tool(self, tool: Tool, key: str, feature: str) -> Tool:
        if operation := _READ_OPERATIONS.get(key):
            return self._bind_tool(tool, key, operation, is_idempotent=True)
        tool = self._apply_options(tool, key, is_idempotent=True)
        return replace(tool, function=partial(self._list_feature, feature))

    def _bind_tool(self, tool: Tool, key: str, operation: Operation, is_idempotent: bool) -> Tool:
        tool = self._apply_options(tool, key, is_idempotent)
        on_elicit, timeout = self.remote.options.on_elicit, tool.timeout or 0
        function = RemoteFunction(
            tool.name, operation, self.sender, on_elicit, tool.retry_safe, timeout
        )
        return replace(tool, function=function.call, resume=function.resume)

    def _apply_options(self, tool: Tool, key: str, is_idempotent: bool) -> Tool:
        options = self.remote.options
        is_trusted = options.is_trusted(key)
        return replace(
            tool,
            validate=SchemaValidator(tool.schema).validate,
            requires_confirmation=not is_trusted,
            retry_safe=is_trusted and is_idempotent,  # Only a trusted server's hints count.
            timeout=options.connect_timeout + options.timeout + USER_WAIT_SECONDS,
        )

    async def _call_tool(
        self,
        name: str,
        client: Client,
        arguments: Mapping[str, Any],
        exchange: Exchange,
        retry_options: dict[str, Any],
    ) -> Any:
        send: Callable[[], Awaitable[Any]] = partial(
            client.session.call_tool,
            name,
            dict(arguments),
            progress_callback=exchange.report_progress,
            allow_input_required=True,
            **retry_options,
        )
        try:
            return await send()
        except MCPError as error:
            if error.code != types.HEADER_MISMATCH:
                raise
        # The request was rejected unread. The SDK derives the headers from its latest listing.
        list_page = partial(client.list_tools, cache_mode="refresh")
        await list_all_pages(self.remote.name, list_page, "tools")
        return await send()

    async def _list_feature(self, feature: str, _: object, caller: ToolContext) -> str:
        async def list_entries(client: Client, connection: Connection) -> str:
            entries = []
            for field in _LIST_FIELDS[feature]:
                list_page = getattr(client, f"list_{field}")
                try:
                    entries += await list_all_pages(self.remote.name, list_page, field)
                except MCPError as error:
                    if error.code != types.METHOD_NOT_FOUND:
                        raise
            values = [item.model_dump(include=_LISTED_KEYS, exclude_none=True) for item in entries]
            return connection.transport.redact_tokens(json.dumps(values, ensure_ascii=False))

        try:
            return await self.remote.read(caller.context, list_entries)
        except ConfigError as error:
            raise ToolError(str(error)) from None


async def _has_entries(client: Client, feature: str) -> bool:
    if getattr(client.server_capabilities, feature) is None:
        return False
    for field in _LIST_FIELDS[feature]:
        try:
            page = await getattr(client, f"list_{field}")()
        except MCPError, ValidationError:  # The server's tools still work.
            continue
        if getattr(page, field) or page.next_cursor:
            return True
    return False


def _add_instructions(tools: list[Tool], listing: _Listing) -> list[Tool]:
    """Append the server's instructions to its first tool's description.

    They are the server's text, like the descriptions, and must not gain the authority of the
    system prompt.
    """
    if tools and listing.instructions:
        instructions = listing.instructions[:MAX_INSTRUCTION_CHARS]
        description = append_instructions(tools[0].description, listing.title[:100], instructions)
        tools[0] = replace(tools[0], description=description)
    return tools


def _read_resource(
    client: Client, arguments: Mapping[str, Any], _: Exchange, retry_options: dict[str, Any]
) -> Awaitable[Any]:
    session = client.session
    return session.read_resource(arguments["uri"], allow_input_required=True, **retry_options)


def _get_prompt(
    client: Client, arguments: Mapping[str, Any], _: Exchange, retry_options: dict[str, Any]
) -> Awaitable[Any]:
    return client.session.get_prompt(
        arguments["name"], arguments.get("arguments"), allow_input_required=True, **retry_options
    )


_READ_OPERATIONS = {
    "read_resource": Operation(_read_resource, convert_resource_result),
    "get_prompt": Operation(_get_prompt, convert_prompt_result),
}
