"""What a model is sent, tools included, and what it sends back."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ._errors import ConfigError, ProviderError
from ._messages import Message, ToolCall, ToolResult


@dataclass(frozen=True, slots=True)
class ToolContext[Context = Any]:
    """What a tool may know about the call that it serves. The model sees none of it.

    Attributes:
        context: What the caller passed as `context=`, usually who is asking. Never stored.
        idempotency_key: The same each time this call is attempted, and unique to it.
        call: Runs another tool as part of this call, through validation, approval and the
            journal. If that pauses the run, the outer tool is unwound and later started again,
            and its finished inner calls then return their recorded results; so the outer tool
            must be `retry_safe` or have `resume`. `None` where the runtime cannot do this.
    """

    context: Context = field(default=None, repr=False)  # type: ignore[assignment]
    session: str | None = None
    run_id: str = ""
    idempotency_key: str = ""
    call: Callable[[Tool, Mapping[str, Any]], Awaitable[ToolResult]] | None = None
    call_id: str = ""


@dataclass(frozen=True)
class Tool[Context = Any]:
    """Something that the model can ask for. `@agentskit.tools.tool` makes one from a function.

    Attributes:
        schema: The JSON Schema of the arguments. By default there are none.
        function: Called as `function(arguments, context)`. It is a coroutine function, or an
            async generator whose last value is the result and whose earlier ones are progress.
            Without one, the run pauses until the caller supplies the result.
        validate: Turns the model's arguments into the function's, or raises `ToolError`.
            Without one, `Agent` checks them against `schema`.
        requires_confirmation: The call waits for an explicit yes. A sync or async
            `function(call, context)` decides for each valid call: `False` lets it run. A chat on
            a bare adapter does not call the function, and always asks.
        retry_safe: The call may run again, with the same idempotency key, when a crash has left
            its outcome unknown.
        timeout: Seconds allowed for one call, in place of the agent's limit.
        setup: Awaited once, before the first call.
        teardown: Awaited when the agent is closed.
        tags: Labels for your own use. The prefix `agentskit:` is reserved.
        resume: Lets a tool that is not `retry_safe` pause through `ToolContext.call`. Once one of
            its inner calls has a recorded result, it is started again with this in place of
            `function`. From that call on, its effects must be inner calls.
        reconcile: Called like `function` when a call's outcome is unknown. It returns the result,
            or raises `agentskit.runtime.EffectNotApplied`. Any other exception means "cannot tell".
        undo: Reverses a completed call, as `undo(arguments, context, result)`; see `undo_run`.
        untrusted_output: Its results may hold text that an attacker wrote.
        sink_arguments: The arguments that say where its effect goes. After untrusted output, a
            value that the user did not name needs approval.
    """

    name: str
    description: str = ""
    schema: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    function: Callable[[Any, ToolContext[Context]], Awaitable[Any] | AsyncIterator[Any]] | None = (
        None
    )
    validate: Callable[[Mapping[str, Any]], Any] | None = None
    requires_confirmation: bool | Callable[[ToolCall, Context], bool | Awaitable[bool]] = False
    retry_safe: bool = False
    timeout: float | None = None
    setup: Callable[[], Awaitable[object]] | None = None
    teardown: Callable[[], Awaitable[object]] | None = None
    tags: tuple[str, ...] = ()
    resume: Callable[[Any, ToolContext], Awaitable[Any] | AsyncIterator[Any]] | None = None
    reconcile: Callable[[Any, ToolContext], Awaitable[Any]] | None = None
    undo: Callable[[Any, ToolContext, ToolResult], Awaitable[Any]] | None = None
    untrusted_output: bool = False
    sink_arguments: Sequence[str] = ()

    def __post_init__(self) -> None:
        _check_name(self.name)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Room for values derived from this tool; see `Message.memo`."""
        return {}


def _check_name(name: str) -> None:
    if not re.fullmatch(r"(?a)[A-Za-z_][\w-]{0,63}", name):
        raise ConfigError(
            f"{name!r} is not a valid name. Use 1 to 64 ASCII letters, digits, _ or -, "
            "and start with a letter or _."
        )


@dataclass(frozen=True, slots=True)
class ModelSettings:
    """Settings that most models share. `None` leaves the choice to the provider.

    Attributes:
        reasoning: How hard to think: "none", "low", "medium", "high", or a provider's own level.
        tool_choice: "auto", "none", "required", or the name of the tool to call.
        extra: Merged into the request body as it is, for whatever else a provider accepts.
    """

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    seed: int | None = None
    reasoning: str | None = None
    tool_choice: str | None = None
    parallel_tool_calls: bool | None = None
    extra: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Skill:
    """A way of working that an agent can take on.

    Attributes:
        prompt: Added to the agent's own on every request.
        examples: Pairs of user text and ideal answer, sent as few-shot turns and never stored.
        tools: Names of tools that the skill needs the agent to have.
        delegates: Names of delegates that the skill needs the agent to have.
        settings: Model settings, which apply unless the run gives its own.
        on_activate: Builds the tools that the skill brings. It must be safe to repeat.
        metadata: JSON values for your own use.
    """

    name: str
    description: str
    prompt: str = ""
    examples: Sequence[tuple[str, str]] = ()
    tools: Sequence[str] = ()
    delegates: Sequence[str] = ()
    settings: ModelSettings | None = None
    on_activate: Callable[[], Sequence[Tool]] | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_name(self.name)
        if not self.description.strip():
            raise ConfigError(f"The skill {self.name!r} needs a description.")


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that a model needs for one reply.

    `output_schema` is a JSON Schema, with an object at its root, for the final answer's text.
    The model may still call tools first. `stream=False` is a hint that nothing consumes the
    deltas, so the adapter may deliver them late and merged.
    """

    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[Tool] = ()
    settings: ModelSettings = ModelSettings()
    output_schema: Mapping[str, Any] | None = None
    stream: bool = True


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. Input includes cache reads and writes; output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(*[getattr(self, name) + getattr(other, name) for name in Usage.__slots__])

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class TextDelta:
    """The next piece of the answer."""

    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """The next piece of the model's reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class ToolCallDelta:
    """The next fragment of a tool call's JSON arguments, for display only.

    The complete `ToolCall` follows under the id `call_id`, unless the reply fails or is retried.
    """

    call_id: str
    name: str
    text: str


# Why a reply ended. "length" is the token limit, "refusal" includes safety stops, and "pause" means
# that the provider wants to be called again to continue.
Finish = Literal["stop", "tool_calls", "length", "refusal", "pause"]


@dataclass(frozen=True, slots=True)
class Record:
    """The base of the events that a journal stores. A runtime sets these fields as it records one.

    Attributes:
        key: Names the step that the record belongs to.
        time: The Unix time at which it was recorded; 0 in records of format version 1.
    """

    key: str = field(default="", kw_only=True, compare=False, repr=False)
    time: float = field(default=0.0, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Done(Record):
    """A reply's last chunk, with the whole message. `model` is the "provider:model" behind it."""

    message: Message
    finish: Finish = "stop"
    usage: Usage = Usage()
    model: str = ""


@dataclass(frozen=True, slots=True)
class Failed:
    """The last chunk of a reply that broke. Text that came before it is not an answer."""

    error: ProviderError


Chunk = TextDelta | ReasoningDelta | ToolCallDelta | ToolCall | Done | Failed
