"""Conversion between A2A parts and the parts of core's messages."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from a2a import types
from a2a.helpers import get_data_parts, new_data_part
from google.protobuf.json_format import ParseError, SerializeToJsonError

from agentskit.core import File, Image, Part, Text

JSON_MEDIA_TYPE = "application/json"


def decode_parts(parts: Iterable[types.Part]) -> Iterator[Text | Image | File]:
    """Core's equivalents of `parts`. A data part becomes JSON text."""
    for part in parts:
        match part.WhichOneof("content"):
            case "text":
                yield Text(part.text)
            case "data":
                value = json.loads(json.dumps(get_data_parts([part])[0]), parse_float=_parse_double)
                yield Text(json.dumps(value, ensure_ascii=False))
            case "raw" | "url" if part.media_type.startswith("image/"):
                yield Image(part.raw, part.media_type, part.url)
            case "raw" | "url":
                media_type = part.media_type or "application/octet-stream"
                yield File(part.raw, media_type, part.url, part.filename)


def encode_parts(parts: Iterable[Part]) -> Iterator[types.Part]:
    """The text, images and files among `parts`. Reasoning and tool calls are not sent."""
    for part in parts:
        if isinstance(part, Text):
            yield create_text_part(part.text)
        elif isinstance(part, Image | File):
            filename = part.name if isinstance(part, File) else ""
            if part.url:
                yield types.Part(url=part.url, media_type=part.media_type, filename=filename)
            else:
                yield types.Part(raw=part.data, media_type=part.media_type, filename=filename)


def create_text_part(text: str, media_type: str = "") -> types.Part:
    """A text part. Lone surrogates, which protobuf rejects, are replaced."""
    return types.Part(text=text.encode(errors="replace").decode(), media_type=media_type)


def create_json_part(text: str) -> types.Part:
    """A data part with the value of `text`, or a text part if a double would round a number."""
    with suppress(ValueError, OverflowError, RecursionError, ParseError, SerializeToJsonError):
        part = new_data_part(value := json.loads(text), JSON_MEDIA_TYPE)
        if get_data_parts([part]) == [value]:
            return part
    return create_text_part(text, JSON_MEDIA_TYPE)


def join_text(parts: Iterable[types.Part], separator: str = "") -> str:
    """The text and data among `parts`, as one string."""
    return separator.join(part.text for part in decode_parts(parts) if isinstance(part, Text))


def _parse_double(literal: str) -> float:
    """Protobuf turns 7 into 7.0, which a model or an `int` parameter should not see."""
    return int(literal.removesuffix(".0")) if literal.endswith(".0") else float(literal)
