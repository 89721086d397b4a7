"""`@tool`, which makes a tool from a function."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Protocol,
    Self,
    TypedDict,
    Unpack,
    overload,
)

from agentskit.core import ConfigError, Tool, ToolCall, ToolContext
from agentskit.core.threads import run_in_thread

from ._effects import EffectFunction
from ._results import convert_result
from ._signature import Signature
from ._threads import iterate_in_thread

if TYPE_CHECKING:
    from ._context_types import ContextAt0, ContextAt1, ContextAt2, ContextAt3, ContextAt4


class ToolOptions(TypedDict, total=False):
    """The fields of `Tool` that a function does not settle."""

    name: str
    description: str
    requires_confirmation: bool | Callable[[ToolCall, Any], bool | Awaitable[bool]]
    retry_safe: bool
    timeout: float | None
    setup: Callable[[], Awaitable[object]] | None
    teardown: Callable[[], Awaitable[object]] | None
    tags: tuple[str, ...]
    reconcile: Callable[..., Any] | None
    undo: Callable[..., Any] | None
    untrusted_output: bool
    sink_arguments: Sequence[str]


@dataclass(frozen=True)
class FunctionTool[**P, R, Context = Any](Tool[Context]):
    """A tool that can still be called as the function that it was made from.

    A direct call is the function's alone: nothing is validated and no approval is asked for.
    """

    wrapped: Callable[P, R] = field(kw_only=True, repr=False)
    signature: Signature = field(kw_only=True, repr=False, compare=False)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function itself."""
        return self.wrapped(*args, **kwargs)

    def __hash__(self) -> int:
        return hash(self.name)

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__[**Rest](
        self: FunctionTool[Concatenate[Any, Rest], R, Context], instance: object, owner: type, /
    ) -> FunctionTool[Rest, R, Context]: ...
    def __get__(self, instance: object, owner: type, /) -> Any:
        """Bind a decorated method to its object."""
        if instance is None or not self.signature.needs_instance or inspect.ismethod(self.wrapped):
            return self
        method = MethodType(self.wrapped, instance)
        effect_functions: dict[str, Any] = {
            option: each.bind_instance(instance)
            for option in ("reconcile", "undo")
            if isinstance(each := getattr(self, option), EffectFunction)
        }
        function = _runner(method, self.signature)
        return replace(self, wrapped=method, function=function, **effect_functions)


class _Decorator(Protocol):
    @overload
    def __call__[**P, R, C = Any](self, f: ContextAt0[P, R, C], /) -> FunctionTool[P, R, C]: ...
    @overload
    def __call__[**P, R, C = Any](self, f: ContextAt1[P, R, C], /) -> FunctionTool[P, R, C]: ...
    @overload
    def __call__[**P, R, C = Any](self, f: ContextAt2[P, R, C], /) -> FunctionTool[P, R, C]: ...
    @overload
    def __call__[**P, R, C = Any](self, f: ContextAt3[P, R, C], /) -> FunctionTool[P, R, C]: ...
    @overload
    def __call__[**P, R, C = Any](self, f: ContextAt4[P, R, C], /) -> FunctionTool[P, R, C]: ...
    @overload
    def __call__[**P, R](self, function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool[**P, R, C = Any](
    function: ContextAt0[P, R, C], /, **options: Unpack[ToolOptions]
) -> FunctionTool[P, R, C]: ...
@overload
def tool[**P, R, C = Any](
    function: ContextAt1[P, R, C], /, **options: Unpack[ToolOptions]
) -> FunctionTool[P, R, C]: ...
@overload
def tool[**P, R, C = Any](
    function: ContextAt2[P, R, C], /, **options: Unpack[ToolOptions]
) -> FunctionTool[P, R, C]: ...
@overload
def tool[**P, R, C = Any](
    function: ContextAt3[P, R, C], /, **options: Unpack[ToolOptions]
) -> FunctionTool[P, R, C]: ...
@overload
def tool[**P, R, C = Any](
    function: ContextAt4[P, R, C], /, **options: Unpack[ToolOptions]
) -> FunctionTool[P, R, C]: ...
@overload
def tool[**P, R](
    function: Callable[P, R], /, **options: Unpack[ToolOptions]
) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool from a function, generator, method or partial, plain or async.

    The name, description and schema come from the function's name, docstring and type hints;
    `options` are fields of `Tool`. A `ToolContext` parameter is filled in, and hidden from the
    model. A plain function runs in a thread of its own, with the caller's context variables; if
    the call is cancelled, the thread runs on and its result is dropped.

    `reconcile` and `undo` take any of the function's parameters by name, and `undo` also `result`.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if isinstance(function, Tool):
        if isinstance(function, FunctionTool):
            _adapt_effect_functions(function.wrapped, options)
        _validate_sink_arguments(function.schema, options)
        return replace(function, **options)
    if not callable(function) or isinstance(function, type):
        raise ConfigError(f"{function!r} is not a function. To name a tool, use @tool(name=...).")
    signature = Signature(function)
    _adapt_effect_functions(function, options)
    _validate_sink_arguments(signature.schema, options)
    options.setdefault("name", signature.name)
    options.setdefault("description", signature.description)
    return FunctionTool(
        schema=signature.schema,
        function=_runner(function, signature),
        validate=signature.validate,
        wrapped=function,
        signature=signature,
        **options,
    )


def _adapt_effect_functions(function: Callable[..., Any], options: Any) -> None:
    for option in ("reconcile", "undo"):
        if options.get(option) is not None:
            options[option] = EffectFunction(option, options[option], function)


def _validate_sink_arguments(schema: Mapping[str, Any], options: ToolOptions) -> None:
    names, parameters = options.get("sink_arguments", ()), [*schema.get("properties", ())]
    if isinstance(names, str) or any(name not in parameters for name in names):
        raise ConfigError(
            f"sink_arguments is {names!r}; it must be a list of the tool's parameters, "
            f"which are {parameters}."
        )
    if "sink_arguments" in options:
        options["sink_arguments"] = tuple(names)


def _runner(function: Callable[..., Any], signature: Signature) -> Callable[..., Any]:
    """`function`, in the form that `Tool.function` takes."""
    call = signature.call

    async def run_async(arguments: Any, context: ToolContext) -> Any:
        return convert_result(await call(function, arguments, context))

    async def run_plain(arguments: Any, context: ToolContext) -> Any:
        value = await run_in_thread(call, function, arguments, context)
        # A plain decorator around an async function hands back a coroutine.
        return convert_result(await value if inspect.isawaitable(value) else value)

    async def run_generator(arguments: Any, context: ToolContext) -> AsyncIterator[Any]:
        values = call(function, arguments, context)
        if inspect.isgenerator(values):
            values = iterate_in_thread(values)
        async with aclosing(values):
            async for value in values:
                yield convert_result(value)

    if inspect.iscoroutinefunction(signature.target):
        return run_async
    inner = inspect.unwrap(signature.target)
    if inspect.isasyncgenfunction(inner) or inspect.isgeneratorfunction(inner):
        return run_generator
    return run_plain
