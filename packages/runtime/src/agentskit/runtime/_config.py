"""An agent's settings, as the user gives them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Never, Protocol

from agentskit.core import (
    Adapter,
    ChatMemory,
    ConfigError,
    Journal,
    ModelSettings,
    Observer,
    PendingCall,
    Retriever,
    Skill,
    Tool,
    ToolCall,
)

from ._guards import Guard
from ._middleware import ModelMiddleware, ToolMiddleware
from ._signatures import check_callback
from ._window import ContextWindow
from .durable import Limits

if TYPE_CHECKING:
    from typing_extensions import TypeForm


class Toolbox[Context = Any](Protocol):
    """Tools that are looked up for each run, because they change or depend on who asks."""

    async def list_tools(self, context: Context, /) -> Sequence[Tool]:
        """The tools for a run with this `context=`."""


class _ToolFor[Context](Protocol):
    """A `Tool` that accepts `Context`. To pyright, `Tool[Context]` excludes its base classes."""

    @property
    def requires_confirmation(self) -> bool | Callable[[ToolCall, Context], object]: ...


class _Phantom[T](Sequence[Never]):
    """A type without instances."""


# mypy infers from an argument whose type mentions a generic callable only in a second pass. Without
# this union member, one tool or guard that accepts `Any` would override the `context_type`.
type _InferLast[C] = _Phantom[Callable[[C], None]]
type Tools[C = Any] = (
    Toolbox[C] | Iterable[_ToolFor[C] | Toolbox[C] | Iterable[_ToolFor[C]]] | _InferLast[C]
)
type SystemPrompt[C = Any] = str | Callable[[C], str | Awaitable[str]]
type OnConfirm = Callable[[PendingCall], bool | str | Awaitable[bool | str]]


class Delegate(Protocol):
    """An `Agent`, or another runtime with a durable program, such as a remote agent."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...


class _AgentFor[Context](Protocol):
    """An `Agent` that accepts `Context`. To pyright, one without a `context_type` has `None`."""

    @property
    def system_prompt(self) -> SystemPrompt[Context]: ...


@dataclass(frozen=True, eq=False, repr=False)
class AgentConfig[Output = str, Context = Any]:
    """The fields of `Agent`, which documents them."""

    adapter: Adapter
    _: KW_ONLY
    name: str = "agent"
    description: str = ""
    context_type: TypeForm[Context] | None = None
    system_prompt: SystemPrompt[Context] = ""
    tools: Tools[Context] = ()
    skills: Sequence[Skill] = ()
    settings: ModelSettings | None = None
    memory: ChatMemory | None = None
    journal: Journal | None = None
    retriever: Retriever | None = None
    observers: Sequence[Observer] = ()
    delegates: Sequence[Delegate] | Mapping[str, Delegate] = ()
    handoffs: Sequence[_AgentFor[Context] | _AgentFor[None] | str] | _InferLast[Context] = ()
    output_type: TypeForm[Output] = str  # type: ignore[assignment]
    output_validator: (
        Callable[[Output, Context], Output | Awaitable[Output | None] | None] | None
    ) = None
    output_retries: int = 2
    max_steps: int = 25
    max_depth: int = 3
    limits: Limits = Limits()
    guards: Sequence[Guard[Context]] | _InferLast[Context] = ()
    middleware: (
        Sequence[ModelMiddleware[Context] | ToolMiddleware[Context]] | _InferLast[Context]
    ) = ()
    context_window: ContextWindow = ContextWindow()
    on_confirm: OnConfirm | None = None
    planning: bool = False


def check_callbacks(config: AgentConfig[Any]) -> None:
    """Raise `ConfigError` for a prompt, validator, `on_confirm` or guard that a run cannot call."""
    if config.system_prompt and not isinstance(config.system_prompt, str):
        check_callback("A system_prompt= that is not a str", config.system_prompt, "context")
    if config.output_validator is not None:
        check_callback("output_validator=", config.output_validator, "output", "context")
    if config.on_confirm is not None:
        check_callback("on_confirm=", config.on_confirm, "call")
    guards: object = config.guards
    if guards != () and not (
        isinstance(guards, Iterable) and all(isinstance(each, Guard) for each in guards)
    ):
        raise ConfigError(
            "guards= must be a list of Guard objects, such as [Guard(input=function)]. The other "
            "keywords of Guard are tool=, result= and output=."
        )
