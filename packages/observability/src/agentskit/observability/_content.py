"""What users, models and tools wrote, made fit to leave the process: no keys, and a bounded size.

Messages take the form of the OpenTelemetry GenAI conventions.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from agentskit.core import (
    Done,
    File,
    Image,
    Message,
    OperationFinished,
    OperationStarted,
    Part,
    Reasoning,
    RunFinished,
    RunStarted,
    Text,
    ToolCall,
    ToolFinished,
    ToolResult,
    ToolStarted,
)
from agentskit.core.redaction import compile_secret_pattern

from ._operations import Operation

MAX_TEXT_CHARS = 16_000
MAX_MESSAGES_CHARS = 64_000
MAX_DEPTH = 20  # A collector rejects a whole batch if protobuf nests over 100 levels, 3 for each.

_HIDDEN = "[hidden]"
_LONGEST_KEY = 4_000
_SECRET_ARGUMENT_NAME = re.compile(r"(?i)(api.?key|_key|secret|token|password|authorization)$")


class Content:
    """Hides well-known shapes of key, and the secrets that are in the environment when made."""

    def __init__(self) -> None:
        self._secret = compile_secret_pattern()
        self._memo_key = f"observability/{hash(self._secret.pattern)}"

    def text(self, text: str) -> str:
        """`text` without keys, cut to size, and valid as UTF-8."""
        # Keys are hidden before the cut, which could otherwise leave half of one.
        shown = self._secret.sub(_HIDDEN, text[: MAX_TEXT_CHARS + _LONGEST_KEY])
        if len(text) > MAX_TEXT_CHARS:
            shown = f"{shown[:MAX_TEXT_CHARS]} [cut from {len(text)} characters]"
        return shown.encode("utf-8", "replace").decode()

    def input_of(self, operation: Operation) -> str:
        """An agent's task, or a tool's or step's arguments as JSON."""
        match operation.opening:
            case RunStarted(messages=messages):
                return self.text(next((m.text for m in messages if m.role == "user"), ""))
            case ToolStarted(call) | OperationStarted(call):
                return self.text(_json(self._value(call.arguments)))
        return ""

    def output_of(self, operation: Operation) -> str:
        """The text of an answer, a reply, or a tool's or step's result."""
        match operation.closing:
            case RunFinished(result):
                return self.text(result.content)
            case Done(message):
                return self.text(message.text)
            case ToolFinished(tool_result):
                return self.text(tool_result.text)
            case OperationFinished(value, is_error=False):
                return self.text(_json(self._value(value)))
        return ""

    def messages(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """The latest of `messages` that fit. Each is converted only once."""
        kept: list[dict[str, Any]] = []
        char_budget = MAX_MESSAGES_CHARS
        for message in reversed(messages):
            if self._memo_key not in message.memo:
                value = self._message(message)
                message.memo[self._memo_key] = value, len(_json(value))
            value, char_count = message.memo[self._memo_key]
            char_budget -= char_count
            if char_budget < 0 and kept:
                break
            kept.append(value)
        return kept[::-1]

    def instructions(self, system: str) -> list[dict[str, Any] | None]:
        """A system prompt, as parts."""
        return [self._part(Text(system))]

    def convert_object(self, value: Mapping[str, Any]) -> Any:
        """`value` without keys. If it is too long, the start of its JSON."""
        converted = self._value(value)
        text = _json(converted)
        return converted if len(text) <= MAX_TEXT_CHARS else self.text(text)

    def convert_result(self, result: ToolResult) -> Any:
        """A tool's result: an object if its text is one in JSON, otherwise the text."""
        if result.text.startswith("{") and len(result.text) <= MAX_TEXT_CHARS:
            with suppress(ValueError, RecursionError):
                return self.convert_object(json.loads(result.text))
        return self.text(result.text)

    def _message(self, message: Message) -> dict[str, Any]:
        return {"role": message.role, "parts": list(filter(None, map(self._part, message.parts)))}

    def _part(self, part: Part) -> dict[str, Any] | None:
        match part:
            case Text(text):
                return {"type": "text", "content": self.text(text)}
            case Reasoning(text) if text:
                return {"type": "reasoning", "content": self.text(text)}
            case ToolCall(call_id, name, arguments):
                call = {"id": call_id, "name": name, "arguments": arguments}
                return {"type": "tool_call", **self._value(call)}
            case ToolResult(call_id):
                response = self.text(part.text)
                return {"type": "tool_call_response", "id": call_id, "response": response}
            case Image() | File():  # Its bytes are large, and its address may be signed.
                return {"type": "text", "content": f"[{part.media_type}]"}
        return None

    def _value(self, value: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            return "[nested too deeply]"
        if isinstance(value, Mapping):
            return {
                self.text(str(key)): _HIDDEN
                if _SECRET_ARGUMENT_NAME.search(str(key))
                else self._value(item, depth + 1)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._value(item, depth + 1) for item in value]
        if value is None or type(value) in (bool, float):
            return value
        return value if type(value) is int and value.bit_length() < 64 else self.text(str(value))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
