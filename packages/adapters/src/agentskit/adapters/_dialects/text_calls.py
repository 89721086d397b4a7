"""Tool calls that a model wrote as text, or that its host rejected.

Such a call is never executed: text can quote a call from a document. It becomes a malformed
`ToolCall`, which the agent loop returns to the model for correction.
"""

import os
import re
from collections.abc import Collection
from dataclasses import replace

from agentskit.core import Message, Opaque, Text, ToolCall, ToolResult

CALL_MARKERS = (
    *("<tool_call>", "<tool_calls>", "<function=", "<function_call>", "<function_calls>"),
    *("<|tool_call", "<|python_tag|>", "[TOOL_CALLS]"),
)
TEXT_CALL_REASON = (
    "the call was written as text. Use the tool-calling interface, not the text of your reply"
)
INVALID_CALL_REASON = (
    "the provider could not parse the call, or it does not match the tool's schema"
)

_ISSUER = "agentskit"
_MAX_NAME_OFFSET = 2000
_NAME_PATTERN = (
    r"""["']name["']\s*:\s*["']([\w.-]+)|<function=([\w.-]+)|\bname="([\w.-]+)"|"""
    r"^(?:<[^<>]*>|\[TOOL_CALLS\])+\s*([\w.-]+)\s*(?:\[ARGS\]|<arg_key>|[{(])"
)


def find_tool_name(text: str) -> str | None:
    """The name of the tool that `text` calls, in any of the common chat templates."""
    match = re.search(_NAME_PATTERN, text[:_MAX_NAME_OFFSET])
    return match[match.lastindex] if match and match.lastindex else None


def create_rejected_call(text: str, reason: str, tool_names: Collection[str]) -> ToolCall:
    """A malformed call that holds the model's `text`, and the `reason` to give the model."""
    words = re.findall(r"[\w-]+", text[:_MAX_NAME_OFFSET])
    name = find_tool_name(text) or next((word for word in words if word in tool_names), "unknown")
    call_id = f"call_{os.urandom(12).hex()}"
    return ToolCall(call_id, name, {}, text, Opaque(_ISSUER, {"rejection_reason": reason}))


def explain_rejected_calls(reply: Message, results: Message) -> Message:
    """`results` with the real reason in the result of each rejected call of `reply`.

    The agent loop knows only that such a call is malformed, which would mislead the model.
    """
    explanations = {
        part.id: f"The tool was not run: {part.opaque.payload['rejection_reason']}. "
        f"You wrote: {part.malformed}"
        for part in reply.parts
        if type(part) is ToolCall and part.opaque and part.opaque.issuer == _ISSUER
    }
    if not explanations:
        return results
    parts = [
        replace(part, parts=(Text(explanations[part.call_id]),))
        if isinstance(part, ToolResult) and part.is_error and part.call_id in explanations
        else part
        for part in results.parts
    ]
    return Message(results.role, tuple(parts))
