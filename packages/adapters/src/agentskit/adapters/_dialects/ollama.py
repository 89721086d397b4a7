"""Ollama's native chat API, the only one of its APIs in which truncation can be disabled."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from agentskit.core import (
    Chunk,
    Message,
    Part,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)

from .._http.lines import LineDecoder
from .._json import JSON, UNREADABLE, array, dumps
from .base import Dialect
from .chat import build_function_tool
from .content import (
    drop_none,
    encode_base64,
    flatten_results,
    get_content,
    get_stop_sequences,
    sanitize_tool_name,
)
from .reply import Reply, Reported
from .schema import build_output_schema
from .state import ConversationState

# The form in which the chat dialect stores reasoning, so that either can send it back.
_REASONING_PAYLOAD = {"field": "reasoning", "details": []}


class _Message(Struct, gc=False):
    content: str = ""
    thinking: str = ""
    tool_calls: list[dict[str, Any]] | None = None


class _Event(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


_decode = Decoder(_Event).decode


class OllamaReply(Reply):
    """Ends at the event with `done`."""

    def __init__(self, out: deque[Chunk], issuer: str, label: str) -> None:
        super().__init__(out, issuer, label)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[ToolCall] = []

    def feed(self, events: list[bytes]) -> None:
        for data in events:
            try:
                event = _decode(data)
            except UNREADABLE:
                event = _decode(self.mend(data))
            if event.error:
                raise Reported(data)
            if message := event.message:
                if message.thinking:
                    self._reasoning.append(message.thinking)
                    self.out.append(ReasoningDelta(message.thinking))
                if message.content:
                    self._text.append(message.content)
                    self.out.append(TextDelta(message.content))
                for call in message.tool_calls or ():
                    name, arguments = call["function"]["name"], call["function"].get("arguments")
                    text = dumps(arguments).decode()
                    self._calls.append(self.call(call.get("id") or "", name, text, False))
            if event.done:
                self.finish = "length" if event.done_reason == "length" else "stop"
                self.usage = Usage(event.prompt_eval_count, event.eval_count)
                return self.end()
        return None

    def parts(self) -> Sequence[Part]:
        parts: list[Part] = []
        if self._reasoning:
            parts.append(Reasoning("".join(self._reasoning), self.opaque(_REASONING_PAYLOAD)))
        if self._text:
            parts.append(Text("".join(self._text)))
        return [*parts, *self._calls]


class OllamaDialect(Dialect):
    """`POST /api/chat`. The format has no `tool_choice` or `parallel_tool_calls`."""

    path = "/api/chat"
    reply_type = OllamaReply

    def create_decoder(self, is_event_stream: bool) -> LineDecoder:
        return LineDecoder()  # A non-streaming reply is one such line.

    def build_body(self, request: Request, state: ConversationState) -> JSON:
        settings = request.settings
        options = {
            "num_ctx": self.profile.context_window,
            "num_predict": settings.max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "seed": settings.seed,
            "stop": get_stop_sequences(request),
        }
        body: JSON = {
            "model": self.model,
            "stream": self.streamed,
            "truncate": False,  # Refuse a long prompt, and do not drop its oldest part.
            "shift": False,  # End a reply that fills the window, and do not evict the prompt.
            "options": drop_none(options),
        }
        if level := settings.reasoning:
            body["think"] = level if self.profile.reasoning_levels else level != "none"
        if request.output_schema and self.can_enforce_schema(request):
            body["format"] = build_output_schema(request.output_schema, self.profile)
        messages = self.encode_messages(request.messages)
        if system := self.build_system_text(request, "format" in body):
            messages.insert(0, dumps({"role": "system", "content": system}))
        body["messages"] = array(messages)
        if request.tools and settings.tool_choice != "none":
            body["tools"] = array(self.encode_tools(request.tools))
        return body

    def build_tool(self, tool: Tool) -> JSON:
        return build_function_tool(tool, self.profile)

    def build_message(self, message: Message) -> Sequence[JSON]:
        if message.role == "assistant":
            return self._build_assistant_message(message)
        results, content = flatten_results(message)
        items = [_build_tool_message(result, text) for result, text in results]
        if content := [*content, *get_content(message.parts)]:
            texts = [part.text for part in content if isinstance(part, Text)]
            media = [part for part in content if not isinstance(part, Text)]
            texts += [f"[You cannot access the image at {part.url}]" for part in media if part.url]
            images = [encode_base64(part) for part in media if not part.url] or None
            items.append(drop_none({"role": "user", "content": "\n".join(texts), "images": images}))
        return items

    def _build_assistant_message(self, message: Message) -> Sequence[JSON]:
        calls = [
            {"id": c.id, "function": {"name": sanitize_tool_name(c.name), "arguments": c.arguments}}
            for c in message.tool_calls
        ]
        reasoning = "".join(
            part.text
            for part in message.parts
            if isinstance(part, Reasoning) and self.get_own_payload(part.opaque)
        )
        item = {"content": message.text, "thinking": reasoning or None, "tool_calls": calls or None}
        return [{"role": "assistant", **drop_none(item)}] if message.text or calls else ()


def _build_tool_message(result: ToolResult, text: str) -> JSON:
    name = sanitize_tool_name(result.name)
    return {"role": "tool", "tool_call_id": result.call_id, "tool_name": name, "content": text}
