"""What every dialect does to write a request."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from agentskit.core import (
    Chunk,
    ConfigError,
    Message,
    Opaque,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
)

from .._attachments import adapt_attachments, has_attachments, omit_attachments
from .._hosts import Host
from .._http.sse import SSEDecoder
from .._http.transport import Decoder
from .._http.whole import WholeDecoder
from .._json import JSON, dumps, loads
from .._profiles import ModelProfile
from .content import drop_none
from .reply import Reply
from .state import ConversationState
from .text_calls import explain_rejected_calls

logger = logging.getLogger("agentskit")

_UNFORCED_CHOICES = {None, "auto", "none"}


class Dialect:
    """One wire format, set up for one model. It holds no state of any request.

    Attributes:
        issuer: Whose opaque data this dialect writes and sends back.
        label: The "provider:model".
        path: Where requests go, below the base address.
        can_resend: Whether a refused request may be repaired and sent again.
    """

    path: str
    reply_type: type[Reply]
    can_resend = True

    def __init__(
        self,
        host: Host,
        model: str,
        profile: ModelProfile,
        issuer: str,
        cache: bool,
        streamed: bool,
    ) -> None:
        self.host = host
        self.profile = profile
        self.streamed = streamed
        self.model = model
        self.label = f"{host.name}:{model}"
        # Behind a gateway, the first part of a model's name is the company that runs it.
        vendor, slash, _ = model.partition("/")
        self.issuer = f"{issuer}/{vendor}" if slash and host.dialect == "chat" else issuer
        self._provider_issuer = issuer
        self.cache = cache
        # An encoding depends on the format and on every rule of the profile.
        self._memo_key = f"{type(self).__name__} {issuer} {self.label} {hash(profile)}"
        self._logged_settings: set[str] = set()

    @cached_property
    def non_streaming_dialect(self) -> Dialect:
        """This dialect, set up to request each reply in one piece."""
        issuer = self._provider_issuer
        return type(self)(self.host, self.model, self.profile, issuer, self.cache, streamed=False)

    def encode(self, request: Request, state: ConversationState) -> bytes:
        """The request's body. What cannot be expressed in it raises `ConfigError`."""
        request = self._adapt_settings(request)
        if omitted_ids := state.omitted_attachments:
            messages = [omit_attachments(message, omitted_ids) for message in request.messages]
            request = replace(request, messages=messages)
        try:
            body = drop_none(self.build_body(request, state))
            return dumps(_merge(body, request.settings.extra) if request.settings.extra else body)
        except TypeError as error:
            raise ConfigError(f"The request cannot be sent as JSON: {error}.") from error

    def has_new_attachments(self, request: Request) -> bool:
        """Whether `encode` may have to convert an image, which takes too long for an event loop."""
        for message in reversed(request.messages):
            if self._memo_key in message.memo:
                break
            if has_attachments(message):
                return True
        return False

    def create_decoder(self, is_event_stream: bool) -> Decoder:
        """A decoder that splits one response's body into events. Some servers always stream."""
        if self.streamed or is_event_stream:
            return SSEDecoder()
        return WholeDecoder(self.convert_to_events)

    def create_reply(self, out: deque[Chunk]) -> Reply:
        """A reader that puts one reply's chunks in `out`."""
        return self.reply_type(out, self.issuer, self.label)

    def build_body(self, request: Request, state: ConversationState) -> JSON:
        """The fields of the body. Those that are `None` are left out."""
        raise NotImplementedError

    def build_message(self, message: Message) -> Sequence[JSON]:
        """What a message becomes, whatever is around it: any number of items."""
        raise NotImplementedError

    def build_tool(self, tool: Tool) -> JSON:
        """A tool's declaration."""
        raise NotImplementedError

    def convert_to_events(self, reply: JSON) -> list[JSON]:
        """The events in which a non-streaming reply could have been streamed."""
        raise NotImplementedError

    def encode_messages(self, messages: Sequence[Message]) -> list[bytes]:
        """The comma-separated items of each message. A message is encoded only once, ever."""
        key = self._memo_key
        return [
            message.memo.get(key) or self._encode_message(messages, index)
            for index, message in enumerate(messages)
        ]

    def encode_tools(self, tools: Sequence[Tool]) -> list[bytes]:
        """The encoded declarations, with each tool encoded only once, ever."""
        key = self._memo_key
        return [
            tool.memo.get(key) or tool.memo.setdefault(key, dumps(self.build_tool(tool)))
            for tool in tools
        ]

    def get_forced_tool_name(self, request: Request) -> str | None:
        """The name of the tool that the model must call, if the settings name one."""
        choice = request.settings.tool_choice
        if choice in _UNFORCED_CHOICES or choice == "required":
            return None
        if not any(tool.name == choice for tool in request.tools):
            raise ConfigError(f"tool_choice is {choice!r}, but the request has no such tool.")
        return choice

    def get_own_payload(self, opaque: Opaque | None) -> Any:
        """The payload, if this provider issued it. No other provider ever sees it."""
        return opaque.payload if opaque and opaque.issuer == self.issuer else None

    def can_enforce_schema(self, request: Request) -> bool:
        """Whether the host can be given the request's output schema to enforce.

        Most servers enforce one with a grammar, under which the model cannot call a tool.
        """
        has_tools = request.tools and request.settings.tool_choice != "none"
        mode = self.profile.output_schema
        is_supported = mode == "always" or (mode == "without_tools" and not has_tools)
        return is_supported and request.output_schema is not None

    def build_system_text(self, request: Request, enforced: bool) -> str:
        """The system text, which states the output schema unless the provider is sure to."""
        if request.output_schema is None or (enforced and self.profile.output_schema == "always"):
            return request.system
        # Without an outline, small models answer with the schema itself.
        names = request.output_schema.get("properties", ())
        outline = ", ".join(f"{dumps(name).decode()}: ..." for name in names) or "..."
        return (
            f"{request.system}\n\nYour final answer must follow this JSON Schema:\n"
            f"{dumps(request.output_schema).decode()}\n"
            f"Write it as one JSON object, with nothing around it: {{{outline}}}"
        ).lstrip()

    def remove_signatures(self, message: Message) -> Message:
        """`message` without the opaque data that this provider issued."""
        parts = [
            replace(part, opaque=None)
            if isinstance(part, Text | Reasoning | ToolCall) and self.get_own_payload(part.opaque)
            else part
            for part in message.parts
            if not (isinstance(part, Opaque) and self.get_own_payload(part))
        ]
        return message if tuple(parts) == message.parts else Message(message.role, tuple(parts))

    def _encode_message(self, messages: Sequence[Message], index: int) -> bytes:
        original = message = messages[index]
        if self._memo_key not in original.memo:
            if message.role == "tool" and index:
                message = explain_rejected_calls(messages[index - 1], message)
            message = adapt_attachments(message, self.profile, self.label)
            original.memo[self._memo_key] = dumps(self.build_message(message))[1:-1]
        encoded: bytes = original.memo[self._memo_key]
        return encoded

    def _adapt_settings(self, request: Request) -> Request:
        """`request` with the settings that the profile accepts."""
        settings, profile = request.settings, self.profile
        is_forced = bool(request.tools) and settings.tool_choice not in _UNFORCED_CHOICES
        temperature, top_p, level = settings.temperature, settings.top_p, settings.reasoning
        if not is_forced and temperature is None and top_p is None and level is None:
            return request
        if is_forced and profile.forced_tool_choice == "without_reasoning":
            level = "none" if level or profile.reasons_by_default else None
        elif is_forced and profile.forced_tool_choice != "always":
            request = self._replace_forced_choice(request)
        level = profile.select_reasoning_level(level)
        is_reasoning = profile.is_reasoning(level)
        if profile.sampling == "never" or (profile.sampling != "always" and is_reasoning):
            temperature = top_p = None
        elif temperature is not None and not profile.top_p_with_temperature:
            top_p = None
        for name, value in {"temperature": temperature, "top_p": top_p}.items():
            if value != getattr(settings, name) and name not in self._logged_settings:
                self._logged_settings.add(name)
                logger.warning(
                    "%s is omitted: %s refuses it with these settings.", name, self.label
                )
        settings = replace(request.settings, temperature=temperature, top_p=top_p, reasoning=level)
        return replace(request, settings=settings)

    def _replace_forced_choice(self, request: Request) -> Request:
        name = self.get_forced_tool_name(request)
        if self.profile.forced_tool_choice == "never":
            raise ConfigError(
                f"{self.label} does not accept tool_choice={request.settings.tool_choice!r}. "
                "Remove that setting, or ask for the call in the prompt with "
                'adapter_for(..., profile={"forced_tool_choice": "instruction"}).'
            )
        target = f"the tool {name}" if name else "one of your tools"
        return replace(
            request,
            messages=[*request.messages, Message.user(f"Respond with a call to {target}.")],
            settings=replace(request.settings, tool_choice=None),
        )


def _merge(body: Mapping[str, Any], extra: Mapping[str, Any]) -> JSON:
    """Objects merge, `None` removes a field, and provider-run tools join the request's own."""
    merged = dict(body)
    for name, value in extra.items():
        ours = merged.get(name)
        if value is None:
            merged.pop(name, None)
        elif isinstance(ours, Mapping) and isinstance(value, Mapping):
            merged[name] = _merge(ours, value)
        elif name in {"tools", "include"} and ours:
            merged[name] = [*loads(dumps(ours)), *value]
        else:
            merged[name] = value
    return merged
