"""Conversions of messages and settings that several dialects share."""

import re
from base64 import b64encode
from collections.abc import Sequence

from agentskit.core import File, Image, Message, Part, Request, Text, ToolResult

from .._json import JSON, dumps

_TEXT_MEDIA_TYPES = r"(?i)text/|image/svg\+xml|application/(.*\+)?(json|xml|yaml|x-yaml|toml)\b"
_INVALID_NAME_CHARACTER = re.compile(r"[^\w-]", re.ASCII)


def is_text_media_type(media_type: str) -> bool:
    """Whether a file of `media_type` is sent as text."""
    return bool(re.match(_TEXT_MEDIA_TYPES, media_type))


def drop_none(fields: JSON) -> JSON:
    """The fields that are not `None`."""
    return {name: value for name, value in fields.items() if value is not None}


def get_stop_sequences(request: Request) -> Sequence[str] | None:
    """The stop sequences. A lone string is one of them, not one for each of its letters."""
    stop = request.settings.stop
    return [stop] if stop and isinstance(stop, str) else stop or None


def get_content(parts: Sequence[Part]) -> list[Text | Image | File]:
    """The parts that a user or a tool can send. A text file becomes text, which all models take."""
    content: list[Text | Image | File] = []
    for part in parts:
        if isinstance(part, File) and not part.url and is_text_media_type(part.media_type):
            content.append(_as_text(part))
        elif isinstance(part, Image | File) or (isinstance(part, Text) and part.text):
            content.append(part)
    return content


def get_tool_results(message: Message) -> list[ToolResult]:
    """A message's tool results, in order."""
    return [part for part in message.parts if isinstance(part, ToolResult)]


def split_result(result: ToolResult) -> tuple[str, list[Image | File]]:
    """A result's text, and its media."""
    content = get_content(result.parts)
    text = "\n".join([part.text for part in content if isinstance(part, Text)])
    return text, [part for part in content if not isinstance(part, Text)]


def flatten_results(
    message: Message,
) -> tuple[list[tuple[ToolResult, str]], list[Text | Image | File]]:
    """For formats whose tool messages hold only text: each result with its text, and the media.

    The media, labelled by call, belong in a user message that follows the results.
    """
    results: list[tuple[ToolResult, str]] = []
    content: list[Text | Image | File] = []
    for result in get_tool_results(message):
        text, media = split_result(result)
        if media:
            text = f"{text}\nThe rest of this result is in the next message.".lstrip()
            content += [Text(f"From the call to {result.name}:"), *media]
        results.append((result, f"Error: {text}" if result.is_error else text))
    return results, content


def encode_base64(part: Image | File) -> str:
    """A part's data, in base64."""
    return b64encode(part.data).decode()


def get_url(part: Image | File) -> str:
    """A part's URL, or its data as one."""
    return part.url or f"data:{part.media_type};base64,{encode_base64(part)}"


def get_file_name(part: File) -> str:
    """OpenAI requires a name, and goes by its extension."""
    return part.name or f"document.{part.media_type.rpartition('/')[2]}"


def sanitize_tool_name(name: str) -> str:
    """A called tool's name, made valid: a model can invent one that no provider takes back."""
    return _INVALID_NAME_CHARACTER.sub("_", name[:64]) or "unnamed"


def sanitize_call_id(call_id: str, pattern: str, length: int = 24) -> str:
    """`call_id`, or a stable stand-in if it comes from a provider with other rules."""
    if re.fullmatch(pattern, call_id, re.ASCII):
        return call_id
    from hashlib import sha256

    return sha256(dumps(call_id)).hexdigest()[:length]


def _as_text(file: File) -> Text:
    subject = f"The file {file.name or 'attached'}"
    wide = file.data[:2] in {b"\xff\xfe", b"\xfe\xff"}
    try:
        return Text(f"{subject} holds:\n{file.data.decode('utf-16' if wide else 'utf-8-sig')}")
    except UnicodeDecodeError:
        # Raising would end the conversation for good, since the file stays in its history.
        text = file.data.decode("cp1252", "replace")
        return Text(f"{subject} is not Unicode. Read as Windows-1252, it holds:\n{text}")
