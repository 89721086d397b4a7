"""Tools that are left out of requests, and that the model calls through a dispatcher tool.

Only the model sees the dispatcher. A reply is unwrapped before it is recorded, so validation,
guards, approval, events and history all have the real call. Tags mark both kinds of tool, because
they reach a remote executor; docs/adrs/tool.md reserves them.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from agentskit.core import Message, Part, Tool, ToolCall, ToolResult

DEFERRED_TAG = "agentskit:deferred"
DISPATCHER_TAG = "agentskit:dispatcher"


class DeferredTools:
    """Translates between the calls that a run records and those that its model sees.

    Attributes:
        visible_tools: The tools that go into requests.
    """

    def __init__(
        self, tools: Sequence[Tool], dispatcher_name: str, tool_choice: str | None
    ) -> None:
        self._dispatcher_name = dispatcher_name
        self._names = {tool.name for tool in tools if DEFERRED_TAG in tool.tags} - {tool_choice}
        self.visible_tools = tuple(tool for tool in tools if tool.name not in self._names)

    def unwrap_reply(self, reply: Message) -> Message:
        """`reply`, with the real call in place of each well-formed call of the dispatcher."""
        parts = tuple(map(self._unwrap_part, reply.parts))
        return reply if parts == reply.parts else replace(reply, parts=parts)

    def wrap_messages(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        """`messages`, with calls and results of deferred tools as those of the dispatcher."""
        return tuple(map(self._wrap_message, messages))

    def _unwrap_part(self, part: Part) -> Part:
        if not (isinstance(part, ToolCall) and part.name == self._dispatcher_name):
            return part
        name, arguments = part.arguments.get("name"), part.arguments.get("arguments", {})
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        is_valid = isinstance(name, str) and isinstance(arguments, Mapping)
        if is_valid and name in self._names and part.arguments.keys() <= {"name", "arguments"}:
            return replace(part, name=str(name), arguments=arguments)
        return part

    def _wrap_message(self, message: Message) -> Message:
        indexes = [
            index
            for index, part in enumerate(message.parts)
            if isinstance(part, ToolCall | ToolResult) and part.name in self._names
        ]
        if not indexes:
            return message
        # The copy is memoized, so that adapters encode it once.
        key = f"wrapped:{self._dispatcher_name}:{indexes}"
        if key not in message.memo:
            parts = list(message.parts)
            for index in indexes:
                parts[index] = self._wrap_part(parts[index])
            message.memo[key] = replace(message, parts=tuple(parts))
        wrapped: Message = message.memo[key]
        return wrapped

    def _wrap_part(self, part: Part) -> Part:
        if isinstance(part, ToolCall):
            arguments = {"name": part.name, "arguments": part.arguments}
            return replace(part, name=self._dispatcher_name, arguments=arguments)
        assert isinstance(part, ToolResult)
        return replace(part, name=self._dispatcher_name)


def find_deferred_tools(tools: Sequence[Tool], tool_choice: str | None) -> DeferredTools | None:
    """`None` unless `tools` include a dispatcher. A tool that `tool_choice` forces is visible."""
    for tool in tools:
        if DISPATCHER_TAG in tool.tags:
            return DeferredTools(tools, tool.name, tool_choice)
    return None
