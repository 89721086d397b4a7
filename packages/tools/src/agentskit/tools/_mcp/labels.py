"""Whether a server's tool is a source of untrusted content or a sink, from its annotations."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcp import types

from agentskit.core import Tool

_URL_WORDS = {"url", "uri", "href", "link", "endpoint", "webhook", "host", "hostname", "domain"}
_ADDRESS_WORDS = _URL_WORDS | {
    *("to", "cc", "bcc", "recipient", "email", "address", "phone", "participant", "attendee"),
    *("channel", "chat", "user", "username", "account", "iban", "destination", "target"),
    *("owner", "repo", "repository"),
}


def label_tool(tool: Tool, hints: types.ToolAnnotations, is_trusted: bool) -> Tool:
    """`tool` with its labels. MCP's default is an open world, which only a trusted hint changes.

    Annotations do not say which argument is the target, so names and formats decide. If none looks
    like one, all are, provided that the server itself says that the tool writes to the open world.
    """
    if is_trusted and hints.open_world_hint is False:
        return tool
    is_read_only = is_trusted and hints.read_only_hint
    words, properties = _URL_WORDS if is_read_only else _ADDRESS_WORDS, tool.schema["properties"]
    names = [name for name in properties if words & _list_words(name, properties[name])]
    if not names and hints.open_world_hint and not is_read_only:
        names = [*properties]
    return replace(tool, untrusted_output=True, sink_arguments=tuple(names))


def _list_words(name: str, schema: Any) -> set[str]:
    """The words of a parameter's name and format, in the singular too."""
    text = f"{name} {schema.get('format', '') if isinstance(schema, Mapping) else ''}"
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]
    return {*words, *(word.removesuffix("s") for word in words)}
