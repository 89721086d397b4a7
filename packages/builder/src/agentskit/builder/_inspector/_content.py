"""A span's inputs and outputs as blocks that the page shows.

Values are formatted here, since JavaScript would round a large integer and reject a NaN.
"""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any

from agentskit.core import (
    Document,
    File,
    Image,
    Message,
    PendingCall,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
)

from ._spans import Span, Timestamp

MAX_TEXT_LENGTH = 200_000
MAX_IMAGE_BYTES = 4 * 1024 * 1024
MAX_SUMMARY_LENGTH = 120

_IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}

type Block = dict[str, Any]


def create_sections(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A section for each of `values` that has something to show."""
    sections = ((label, [*_iter_blocks(value)]) for label, value in values.items())
    return [{"label": label, "blocks": blocks} for label, blocks in sections if blocks]


def format_arguments(arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each argument in full: a string as it is, and any other value as JSON."""
    return [
        {"name": name, "text": _format_value(value), "isText": isinstance(value, str)}
        for name, value in arguments.items()
    ]


def summarize_span(span: Span) -> str:
    """The start of the span's most telling value, for its row."""
    values = {**span.inputs, **span.outputs}
    labels = ("Error", "Reply", "Edited arguments", "Arguments", "Task", "Text", *span.outputs)
    return shorten_text(next(filter(None, (_summarize(values.get(key)) for key in labels)), ""))


def shorten_text(text: str, max_length: int = MAX_SUMMARY_LENGTH) -> str:
    """The start of `text`, on one line."""
    suffix = "…" if len(text) > max_length else ""
    return " ".join(text[:max_length].split()) + suffix


def _summarize(value: Any) -> str:
    match value:
        case None:
            return ""
        case str():
            return value
        case Message():
            return value.text or ", ".join(f"{call.name}()" for call in value.tool_calls)
        case ToolResult():
            return value.text
        case ToolCall() | PendingCall():
            return ", ".join(
                f"{name}: {_summarize(item)[:MAX_SUMMARY_LENGTH]}"
                for name, item in value.arguments.items()
            )
        case (*_, Message() as message):
            return message.text
        case (Document(), *_):
            return ", ".join(document.source or document.id for document in value)
    return json.dumps(value, ensure_ascii=False)


def _iter_blocks(value: Any, title: str = "", is_markdown: bool = False) -> Iterator[Block]:
    match value:
        case None | "":
            pass
        case Timestamp():
            yield {"type": "time", "time": value}
        case str():
            yield _create_text_block(value, title, "markdown" if is_markdown else "text")
        case Message(role, parts):
            for part in parts:
                yield from _iter_part_blocks(part, role if title else "", role == "assistant")
        case ToolResult():
            for part in value.parts:
                yield from _iter_part_blocks(part, title, False)
        case ToolCall(malformed=str(text)):
            yield _create_text_block(text, f"{title} Malformed arguments".strip())
        case ToolCall() | PendingCall():
            if value.arguments or title:
                arguments = format_arguments(value.arguments)
                yield {"type": "arguments", "title": title, "arguments": arguments}
        case Request():
            yield from _iter_blocks(value.system)
            yield from _iter_blocks(", ".join(tool.name for tool in value.tools), "Tools")
        case (Message(), *_):
            for message in value:
                yield from _iter_blocks(message, message.role if len(value) > 1 else "")
        case (Document(), *_):
            for document in value:
                yield _create_text_block(document.content, document.source or document.id)
        case _:
            yield _create_text_block(_format_value(value), title)


def _iter_part_blocks(part: object, title: str, is_markdown: bool) -> Iterator[Block]:
    match part:
        case Text(text):
            yield from _iter_blocks(text, title, is_markdown)
        case Reasoning(text):
            yield from _iter_blocks(text, "Reasoning")
        case ToolCall():
            yield from _iter_blocks(part, f"Call of {part.name}")
        case ToolResult():
            yield from _iter_blocks(part, f"Result of {part.name}")
        case Image(data, media_type) if 0 < len(data) <= MAX_IMAGE_BYTES and (
            media_type in _IMAGE_TYPES
        ):
            url = f"data:{media_type};base64,{b64encode(data).decode()}"
            yield {"type": "image", "title": title, "url": url}
        case Image() | File():
            details = [getattr(part, "name", ""), part.url or f"{len(part.data):,} bytes"]
            yield _create_text_block(", ".join(filter(None, details)), part.media_type)


def _create_text_block(text: str, title: str, block_type: str = "text") -> Block:
    omitted_length = max(0, len(text) - MAX_TEXT_LENGTH)
    text = text[:MAX_TEXT_LENGTH]
    return {"type": block_type, "title": title, "text": text, "omittedLength": omitted_length}


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
