"""Counting the tokens of requests, and truncating their text."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from agentskit.core import (
    File,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)

type TokenCounter = Callable[[str], int]

_TRUNCATION_MARKER = r"\n\[\d{1,20} more characters were cut\]"
_FRAMING_TOKENS = 4
_MEDIA_TOKENS = 1600  # A full-size image or a page, at the providers that charge the most.


def truncate_result(result: ToolResult, max_chars: int) -> ToolResult:
    """`result` with at most `max_chars` characters of text, and a marker. It is idempotent."""
    excess = sum([len(part.text) for part in result.parts if isinstance(part, Text)]) - max_chars
    if excess <= 0 or re.fullmatch(_TRUNCATION_MARKER, result.text[max_chars : max_chars + 64]):
        return result
    text = Text(f"{result.text[:max_chars]}\n[{excess} more characters were cut]")
    media = (part for part in result.parts if not isinstance(part, Text))
    return replace(result, parts=(text, *media))


def truncate_text(text: str, max_tokens: int, count: TokenCounter) -> str:
    """The start of `text` that fits in `max_tokens`, and at least one character."""
    while len(text) > 1 and (tokens := count(text)) > max_tokens:
        text = text[: max(len(text) * max_tokens // tokens, 1)]
    return text


def format_part(part: Part) -> str:
    """`part` as text for a model to read. `Opaque` data has none."""
    if isinstance(part, ToolCall):
        return f"{part.name}({json.dumps(dict(part.arguments), ensure_ascii=False)})"
    if isinstance(part, Image | File):
        return f"[{part.media_type}]"
    return "" if isinstance(part, Opaque) else part.text


def count_message_tokens(message: Message, count: TokenCounter) -> int:
    """The tokens of `message`, memoized."""
    counter, tokens = message.memo.get("tokens", (None, 0))
    if counter != count:
        tokens = _count_part_tokens(message.parts, count)
        message.memo["tokens"] = count, tokens
    return int(tokens)


def count_request_tokens(request: Request, count: TokenCounter) -> int:
    """The tokens of `request`, with its instructions and schemas."""
    tokens = count(request.system) + sum([_count_tool_tokens(t, count) for t in request.tools])
    if request.output_schema:
        tokens += count(json.dumps(request.output_schema, ensure_ascii=False, default=dict))
    return tokens + sum([count_message_tokens(message, count) for message in request.messages])


def _count_tool_tokens(tool: Tool, count: TokenCounter) -> int:
    counter, tokens = tool.memo.get("tokens", (None, 0))
    if counter != count:
        definition = tool.name, tool.description, tool.schema
        tokens = count(json.dumps(definition, ensure_ascii=False, default=dict))
        tool.memo["tokens"] = count, tokens
    return int(tokens)


def _count_part_tokens(parts: Sequence[Part], count: TokenCounter) -> int:
    tokens = _FRAMING_TOKENS
    for part in parts:
        if isinstance(part, (Text, Reasoning)):
            tokens += count(part.text)
        elif isinstance(part, ToolCall):  # `repr` is as long as JSON, and several times faster.
            tokens += _FRAMING_TOKENS + count(f"{part.name}{part.arguments!r}")
        elif isinstance(part, ToolResult):
            tokens += _count_part_tokens(part.parts, count)
        elif not isinstance(part, Opaque):
            tokens += _MEDIA_TOKENS
        elif not part.issuer.startswith("agentskit"):  # Our own stored state is never sent.
            tokens += count(str(part.payload))
    return tokens
