"""Names and results, between MCP's forms and ours."""

import hashlib
import json
import re
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any
from urllib.parse import quote

from mcp import types

from agentskit.core import File, Image, Message, Text, ToolError

type Part = Text | Image | File

# What models take. Any other kind would fail the whole next request, so it is only described.
_IMAGE_MEDIA_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}


def create_tool_names(originals: Sequence[str], prefix: str) -> dict[str, str]:
    """A valid, distinct name for each of a server's tools, whatever order they come in."""
    cleaned = {
        name: re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", prefix + name, flags=re.ASCII)
        for name in originals
    }
    uses = Counter(cleaned.values())
    for name, clean in cleaned.items():
        if len(clean) > 64 or (uses[clean] > 1 and clean != prefix + name):
            digest = hashlib.sha256((prefix + name).encode(errors="replace")).hexdigest()
            cleaned[name] = f"{clean[:55]}_{digest[:8]}"
    return cleaned


def convert_tool_result(result: types.CallToolResult) -> list[Part]:
    """What the model is shown of a server's result. An error result raises `ToolError`."""
    parts: list[Part] = []
    if result.structured_content is not None and not _repeats_content(result):
        parts.append(Text(json.dumps(result.structured_content, ensure_ascii=False)))
    for part in map(_convert_block, result.content):
        if isinstance(part, Text) and parts and isinstance(parts[-1], Text):
            part = Text(f"\n{part.text}")
        parts.append(part)
    if result.is_error:
        message = "".join(part.text for part in parts if isinstance(part, Text))
        raise ToolError(message or "The tool failed, and gave no reason.")
    return parts or [Text("[No output.]")]


def convert_resource_result(result: types.ReadResourceResult) -> list[Part]:
    """The contents of a resource, converted like those that a tool returns."""
    blocks: list[Any] = [types.EmbeddedResource(resource=item) for item in result.contents]
    return convert_tool_result(types.CallToolResult(content=blocks))


def convert_prompt_messages(result: types.GetPromptResult) -> list[Message]:
    """A prompt's messages. MCP has one block in each, so those of one role are merged."""
    return [
        Message(role, tuple(convert_tool_result(types.CallToolResult(content=blocks))))
        for role, messages in groupby(result.messages, lambda message: message.role)
        if (blocks := [message.content for message in messages])
    ]


def convert_prompt_result(result: types.GetPromptResult) -> list[Part]:
    """A prompt as a tool's result, with each message's role before it."""
    parts: list[Any] = []
    for message in convert_prompt_messages(result):
        parts += [Text(f"[{message.role}]\n"), *message.parts, Text("\n")]
    return parts or [Text("[No output.]")]


def _repeats_content(result: types.CallToolResult) -> bool:
    """Structured content usually does, but some servers give only a summary beside it."""
    shown: set[str] = set()
    for block in result.content:
        shown.update(_iter_values(block.model_dump(mode="json", exclude_none=True)))
        if isinstance(block, types.TextContent):
            with suppress(ValueError, RecursionError):
                shown.update(_iter_values(json.loads(block.text)))
    return bool(shown) and shown.issuperset(_iter_values(result.structured_content))


def _iter_values(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _iter_values(item)
    elif data is not None:
        yield str(data)


def _convert_block(block: types.ContentBlock) -> Part:
    if isinstance(block, types.TextContent):
        return Text(block.text)
    if isinstance(block, types.ResourceLink):
        return Text(f"[{block.name}]({block.uri}) {block.description or ''}".strip())
    if not isinstance(block, types.EmbeddedResource):
        return _convert_media(block.data, block.mime_type, "")
    return _convert_resource(block.resource)


def _convert_resource(resource: types.TextResourceContents | types.BlobResourceContents) -> Part:
    if isinstance(resource, types.TextResourceContents):
        return Text(f"{resource.uri}:\n{resource.text}")
    return _convert_media(
        resource.blob, resource.mime_type or "application/octet-stream", resource.uri
    )


def _convert_media(encoded: str, media_type: str, uri: str) -> Part:
    try:
        data = b64decode(encoded)
    except ValueError:
        return Text(f"[Damaged {media_type} data.]")
    if media_type in _IMAGE_MEDIA_TYPES:
        return Image(data, media_type)
    if media_type == "application/pdf":
        return File(data, media_type, name=uri.rpartition("/")[2])
    source = f"{uri}:\n" if uri else ""
    if _is_textual(media_type):
        return Text(source + data.decode(errors="replace"))
    return Text(f"{source}[{len(data):,} bytes of {media_type}, which cannot be shown.]")


def create_content_block(part: Part) -> types.ContentBlock:
    """One of our parts, for a client."""
    if isinstance(part, Text):
        return types.TextContent(text=part.text)
    name = part.name if isinstance(part, File) and part.name else "result"
    if part.url:
        return types.ResourceLink(name=name, uri=part.url, mime_type=part.media_type)
    if isinstance(part, Image):
        return types.ImageContent(data=b64encode(part.data).decode(), mime_type=part.media_type)
    if part.media_type.startswith("audio/"):
        return types.AudioContent(data=b64encode(part.data).decode(), mime_type=part.media_type)
    uri = name if "://" in name else f"attachment:///{quote(name)}"
    return types.EmbeddedResource(resource=create_resource_contents(uri, part))


def create_resource_contents(
    uri: str, part: Image | File
) -> types.TextResourceContents | types.BlobResourceContents:
    """The bytes of `part` as a resource: text if they are UTF-8 of a textual media type."""
    if _is_textual(part.media_type):
        with suppress(UnicodeDecodeError):
            text = part.data.decode()
            return types.TextResourceContents(uri=uri, text=text, mime_type=part.media_type)
    blob = b64encode(part.data).decode()
    return types.BlobResourceContents(uri=uri, blob=blob, mime_type=part.media_type)


def _is_textual(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("json", "xml"))
