"""Checks that can block or rewrite what goes in, what is done, and what comes out."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from agentskit.core import (
    AgentsKitError,
    ConfigError,
    File,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolError,
    ToolResult,
)
from agentskit.core.steps import logger, result_of

from ._blocking import call_sync_or_async
from ._signatures import check_callback
from .durable import OperationScope, operation

type TextCheck[C = Any] = Callable[[str, C], str | Awaitable[str | None] | None]
type Arguments = Mapping[str, Any]
type CallCheck[C = Any] = Callable[[ToolCall, C], Arguments | Awaitable[Arguments | None] | None]

# Pyright would infer a dataclass's parameter as invariant.
Context = TypeVar("Context", contravariant=True, default=Any)

# The attachments that adapters send as text. A test keeps the two packages in agreement.
_TEXT_MEDIA_TYPES = r"(?i)text/|image/svg\+xml|application/(.*\+)?(json|xml|yaml|x-yaml|toml)\b"


class Blocked(AgentsKitError):
    """Raise this in a guard. For a tool call the model is told why; otherwise the run ends."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Guard(Generic[Context]):
    """Functions, plain or async, that finish before the effect that they guard.

    Each is given a value and the run's `context`. It returns `None` to let the value pass,
    returns a replacement, or raises `Blocked`. Any other exception ends the run.

    Attributes:
        input: Sees the text of each user message in the task, and of each text attachment,
            before anything is stored or sent. It also sees each answer to `ask_user`.
        tool: Sees each valid call before it is put up for approval, and may return other
            arguments, which are validated too.
        result: Sees the text of each tool result, and of each text file in it, before it is
            stored or sent. The effect has happened, so any exception only withholds the result.
        output: Sees the text of each reply before anyone else does, so replies arrive whole
            instead of word by word. It sees any reasoning too, which is left out of the reply
            unless it passes unchanged.
    """

    input: TextCheck[Context] | None = None
    tool: CallCheck[Context] | None = None
    result: TextCheck[Context] | None = None
    output: TextCheck[Context] | None = None

    def __post_init__(self) -> None:
        for name in ("input", "tool", "result", "output"):
            if check := getattr(self, name):
                value_name = "call" if name == "tool" else "text"
                check_callback(f"Guard({name}=)", check, value_name, "context")


@operation
async def guard_input(scope: OperationScope[Any], task: Sequence[Message]) -> Sequence[Message]:
    """The task as the input guards leave it."""
    checks = [guard.input for guard in scope.target.agent.guards if guard.input]
    return [
        await guard_message(checks, message, scope.context) if message.role == "user" else message
        for message in task
    ]


async def guard_message(checks: Sequence[TextCheck], message: Message, context: Any) -> Message:
    """The message as the checks leave it."""
    parts = tuple([part for part in message.parts if await _is_part_allowed(checks, part, context)])
    if message.role != "assistant" or message.text:
        parts = await _guard_parts(checks, parts, context)
    return message if parts == message.parts else replace(message, parts=parts)


async def apply_result_checks(
    checks: Sequence[TextCheck], result: ToolResult, context: Any
) -> ToolResult:
    """The result as the checks leave it. Their exceptions propagate."""
    return replace(result, parts=await _guard_parts(checks, result.parts, context))


async def guard_result(
    checks: Sequence[TextCheck], call: ToolCall, result: ToolResult, context: Any
) -> ToolResult:
    """The result as the checks leave it. It never raises, since the call must be recorded."""
    try:
        return await apply_result_checks(checks, result, context)
    except Exception as error:
        return withhold_result(call, error)


def withhold_result(call: ToolCall, error: Exception) -> ToolResult:
    """The result of a call that has run. A model that is told of a failure would repeat it."""
    if isinstance(error, Blocked | ToolError):
        reason = str(error)
    else:
        logger.error("The result of the tool %r was withheld.", call.name, exc_info=error)
        reason = f"Processing it failed with {type(error).__name__}."
    return result_of(call, ToolError(f"The tool ran, but its result was withheld. {reason}"))


async def guard_call(guards: Sequence[Guard], call: ToolCall, context: Any) -> ToolCall:
    """The call as the guards leave it."""
    for guard in guards:
        if guard.tool:
            arguments = await _apply_check(guard.tool, call, context, call.arguments, Mapping)
            call = replace(call, arguments=arguments)
    return call


async def _guard_parts(
    checks: Sequence[TextCheck], parts: Sequence[Any], context: Any
) -> tuple[Any, ...]:
    """The `Text` parts are checked as one text, whose replacement goes at the first one's index."""
    original = "".join([part.text for part in parts if isinstance(part, Text)])
    if (text := await _apply_text_checks(checks, original, context)) != original:
        first = next((i for i, part in enumerate(parts) if isinstance(part, Text)), 0)
        rest = [part for part in parts[first:] if not isinstance(part, Text)]
        parts = (*parts[:first], Text(text), *rest)
    return tuple([await _guard_attachment(checks, part, context) for part in parts])


async def _guard_attachment(checks: Sequence[TextCheck], part: Part, context: Any) -> Part:
    if not (
        isinstance(part, File | Image)
        and part.data
        and re.match(_TEXT_MEDIA_TYPES, part.media_type)
    ):
        return part
    # A guard must read the characters that the model would, so this decodes as adapters do.
    try:
        is_utf16 = part.data[:2] in {b"\xff\xfe", b"\xfe\xff"}
        original = part.data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        original = part.data.decode("cp1252", "replace")
    text = await _apply_text_checks(checks, original, context)
    return part if text == original else replace(part, data=text.encode(), url="")


async def _is_part_allowed(checks: Sequence[TextCheck], part: Part, context: Any) -> bool:
    """Chats show reasoning. It is signed, so it can be left out but not rewritten."""
    if not isinstance(part, Reasoning) or not part.text:
        return True
    try:
        return await _apply_text_checks(checks, part.text, context) == part.text
    except Blocked:
        return False


async def _apply_text_checks(checks: Sequence[TextCheck], text: str, context: Any) -> str:
    for check in checks:
        text = await _apply_check(check, text, context, text, str)
    return text


async def _apply_check(check: Any, value: Any, context: Any, unchanged: Any, expected: type) -> Any:
    verdict = await call_sync_or_async(check, value, context)
    if verdict is not None and not isinstance(verdict, expected):
        # `return False` looks like a veto, and must not pass as consent.
        raise ConfigError(
            f"A guard returned a {type(verdict).__name__}. Return None to pass, return a "
            f"{expected.__name__} to rewrite, or raise Blocked."
        )
    return unchanged if verdict is None else verdict
