"""What a conversation is made of: frozen messages, their typed parts, and retrieved documents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self


@dataclass(frozen=True, slots=True)
class Opaque:
    """Provider data that only its issuer understands, such as a signature or a provider-run tool.

    It stands alone as a part, or rides on another part. It survives storage, and an adapter
    sends it back only when `issuer` is its own. `payload` is any JSON value.
    """

    issuer: str
    payload: Any


@dataclass(frozen=True, slots=True)
class Citation:
    """A source that the provider gives for a piece of text."""

    source: str
    title: str = ""
    quote: str = ""


@dataclass(frozen=True, slots=True)
class Text:
    """Plain text."""

    text: str
    citations: tuple[Citation, ...] = ()
    opaque: Opaque | None = None


@dataclass(frozen=True, slots=True)
class Reasoning:
    """What the model thought before it answered. The text is empty when the provider hides it."""

    text: str
    opaque: Opaque | None = None


@dataclass(frozen=True, slots=True)
class Image:
    """A picture, given as `data` or as a `url` for the provider to fetch."""

    data: bytes = b""
    media_type: str = "image/png"
    url: str = ""


@dataclass(frozen=True, slots=True)
class File:
    """A document or an audio clip, given as `data` or as a `url` for the provider to fetch."""

    data: bytes = b""
    media_type: str = "application/pdf"
    url: str = ""
    name: str = ""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """The model's request to run a tool. It is both a part of a message and a chunk of a stream.

    When the model's arguments were not a whole JSON object, `malformed` holds them as written,
    `arguments` is empty, and the tool is never run.
    """

    id: str
    name: str
    arguments: Mapping[str, Any]
    malformed: str | None = None
    opaque: Opaque | None = None


@dataclass(frozen=True, slots=True)
class UntrustedLabel:
    """Marks text that holds untrusted content, or that was written after some had come in.

    Attributes:
        sources: The latest calls that brought the content in, such as `fetch(url="...")`.
        trusted_texts: For a child run's task, what names targets in its place.
        urls: The URLs in the text that its writer had been given. `None` for a source's own output.
    """

    sources: tuple[str, ...]
    trusted_texts: tuple[str, ...] = ()
    urls: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The answer to one `ToolCall`.

    `reason` is set on an error that the tool itself did not report: the call was denied, was
    stopped before it ran, or was interrupted and may have taken effect.
    """

    call_id: str
    name: str
    parts: tuple[Text | Image | File, ...]
    is_error: bool = False
    reason: Literal["denied", "not run", "outcome unknown"] | None = None
    untrusted: UntrustedLabel | None = None

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return _text_of(self.parts)


Part = Text | Reasoning | Image | File | ToolCall | ToolResult | Opaque


@dataclass(frozen=True)
class Message:
    """One speaker's contribution.

    A `tool` message holds the results of the assistant message before it, in call order.
    Instructions are not messages: they travel as `Request.system`. `run_id` is set when the
    message is stored, and names the run whose turn it belongs to. In a run with handoffs,
    a reply's `agent_name` is its author.
    """

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    run_id: str | None = None
    agent_name: str = ""

    @classmethod
    def user(cls, *parts: str | Part) -> Self:
        """A user's message; strings become `Text`."""
        return cls("user", _as_parts(parts))

    @classmethod
    def assistant(cls, *parts: str | Part) -> Self:
        """A model's message; strings become `Text`."""
        return cls("assistant", _as_parts(parts))

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return _text_of(self.parts)

    @cached_property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls in this message, in order."""
        return tuple([part for part in self.parts if isinstance(part, ToolCall)])

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Room for values derived from this message, so that each is worked out once.

        Adapters keep the message's wire form here, under a key that names everything else the
        form depends on. It is not compared, shown or stored.
        """
        return {}


# Metadata that a document must have. A scalar means "equals", a list means "is one of", and every
# key must match. A store raises `ConfigError` for anything else.
Filter = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Document:
    """A piece of text, with enough about its origin to cite it.

    `metadata` is JSON and holds the position, such as `page` or `heading`. A higher `score` is
    a closer match.
    """

    id: str
    content: str
    source: str = ""
    score: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


def _as_parts(parts: Sequence[str | Part]) -> tuple[Part, ...]:
    return tuple([Text(part) if isinstance(part, str) else part for part in parts])


def _text_of(parts: Sequence[Part]) -> str:
    return "".join([part.text for part in parts if isinstance(part, Text)])
