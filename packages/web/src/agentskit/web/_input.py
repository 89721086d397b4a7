"""All that a client can ask for. History and instructions are not among it."""

import json
import re
from base64 import b64decode
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.exceptions import HTTPException

from agentskit.core import File, Image, Message, Text

from ._users import User

# Browsers go by the extension: .toml has no type, .ts is a video and, on Windows, .csv is Excel's.
# Models refuse those types, and SVG, yet read the same files as text.
_MAY_BE_TEXT = re.compile(r"application/(?!pdf$).*|video/(mp2t|vnd\.dlna\.mpeg-tts)|image/svg\+xml")


@dataclass(frozen=True, slots=True)
class Say:
    """The user speaks.

    Attributes:
        mode: "repeat" is "new", unless it repeats the message of an unfinished turn.
        id: What the client calls the message.
        earlier_ids: The ids of the messages before it, in the client's view.
        named_turn_id: The turn whose reply the client asks to regenerate, if it names one.
        last_message_id: The last message in the client's view, if it says so.
    """

    message: Message
    mode: Literal["new", "repeat", "edit", "regenerate"] = "new"
    id: str = ""
    earlier_ids: Sequence[str] = ()
    named_turn_id: str = ""
    last_message_id: str = ""


@dataclass(frozen=True, slots=True)
class Answer:
    """The user's answer to one pending call.

    `value` is the reason for "deny", the call's result for "output", and its message for "error".
    """

    kind: Literal["approve", "deny", "output", "error"]
    value: Any = ""


@dataclass(frozen=True, slots=True)
class Decide:
    """The user answers pending calls, by approval id.

    `after_error` is what the request means if these answers were taken and the run then failed.
    `outputs` has the results that the client holds, by call id, for any client-side tool.
    """

    answers: Mapping[str, Answer]
    after_error: Say | Retry | None = None
    outputs: Mapping[str, Answer] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Retry:
    """The user wants the failed or stopped turn continued."""


Action = Say | Decide | Retry


@dataclass(frozen=True, slots=True)
class ActionOptions:
    """What applies to one action.

    Attributes:
        metadata: For a run that it starts.
        abandon_after: Its reply is stopped after this many seconds without a reader.
        state: Replaces the shared state, unless it is `None`.
    """

    user: User
    metadata: Mapping[str, str]
    abandon_after: float | None
    state: Mapping[str, Any] | None


def bad_request(message: str) -> HTTPException:
    """The refusal of a request that cannot be understood."""
    return HTTPException(400, message)


def read_json(body: bytes) -> Any:
    """The value in a request's body."""
    try:
        return json.loads(body)
    except ValueError, RecursionError:
        raise bad_request("The body is not valid JSON, or is nested too deeply.") from None


def chat_id(value: object) -> str:
    """A client's id for a chat, if it is fit for an address and a store's key."""
    if isinstance(value, str) and re.fullmatch(r"[\w-][\w.:-]{0,127}", value, re.ASCII):
        return value
    raise bad_request("A chat's id is 1 to 128 ASCII letters, digits or any of _-.:")


def parse_cursor(value: str | None) -> tuple[float, str] | None:
    """The time and chat id in the `after` parameter of the chat list."""
    if not value:
        return None
    updated_at, _, id = value.partition(":")
    try:
        return float(updated_at), id
    except ValueError:
        raise bad_request('Take "after" from the Link header of the previous page.') from None


def objects(value: object, name: str) -> list[dict[str, Any]]:
    """`value`, if it is a list of JSON objects."""
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return value
    raise bad_request(f'"{name}" must be a list of objects.')


def parse_answer(payload: object) -> Answer:
    """What `{"approved": ..., "reason": ...}` says. Nothing but `true` approves."""
    match payload:
        case {"approved": True}:
            return Answer("approve")
        case {"approved": False, "reason": str(reason)}:
            return Answer("deny", text(reason).text)
        case {"approved": False}:
            return Answer("deny")
    raise bad_request('Answer an approval with {"approved": true} or {"approved": false}.')


def parse_output(value: Any, *, is_error: bool = False) -> Answer:
    """A result that a client supplies, with any half of a surrogate pair replaced."""
    value = read_json(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return Answer("error", str(value)) if is_error else Answer("output", value)


def text(given: str) -> Text:
    """A client's text. JavaScript can cut a character in half, which UTF-8 cannot carry."""
    return Text(given.encode(errors="replace").decode())


def attachment(data: str, media_type: str, name: object = "") -> Image | File:
    """A file from its base64."""
    try:
        content = b64decode(data, validate=True)
    except ValueError:
        raise bad_request("An attached file is not valid base64.") from None
    media_type = media_type or "application/octet-stream"
    if not re.fullmatch(r"[\w.+-]+/[\w.+-]+", media_type, re.ASCII):
        raise bad_request('An attached file needs a media type, such as "image/png".')
    is_text = b"\0" not in content or content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    if is_text and _MAY_BE_TEXT.fullmatch(media_type):
        media_type = "text/plain"
    if media_type.startswith("image/"):
        return Image(content, media_type)
    return File(content, media_type, name=text(name).text if isinstance(name, str) else "")


def user_message(parts: Sequence[Text | Image | File]) -> Message:
    """The user's message, which must say something."""
    if kept := [part for part in parts if not isinstance(part, Text) or part.text.strip()]:
        return Message.user(*kept)
    raise bad_request("The message is empty.")
