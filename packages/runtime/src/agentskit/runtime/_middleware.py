"""Middleware: the user's code around each model call and each tool call."""

import asyncio
import inspect
import operator
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from agentskit.core import (
    Adapter,
    ConfigError,
    Done,
    Emit,
    Event,
    Message,
    Opaque,
    OutcomeUnknown,
    Request,
    TextDelta,
    ToolCall,
    ToolError,
    ToolResult,
    Usage,
)
from agentskit.core.steps import read_reply, result_of

from ._guards import Blocked, withhold_result
from ._signatures import check_callback
from .durable import OperationScope, ignore_event

CallModel = Callable[[Request], Awaitable[Done]]
CallTool = Callable[[ToolCall], Awaitable[ToolResult]]


class ModelMiddleware[Context = Any](Protocol):
    """Wraps each model call of an agent."""

    async def wrap_model_call(
        self, request: Request, context: Context, call_next: CallModel, /
    ) -> Done:
        """Return the reply, usually that of `await call_next(request)`."""


class ToolMiddleware[Context = Any](Protocol):
    """Wraps each tool call of an agent, once it is valid and approved."""

    async def wrap_tool_call(
        self, call: ToolCall, context: Context, call_next: CallTool, /
    ) -> ToolResult:
        """Return the result, usually that of `await call_next(call)`."""


def list_wrappers(middleware: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The `wrap_model_call` and the `wrap_tool_call` methods, the outermost first."""
    wrappers: dict[str, list[Any]] = {"wrap_model_call": [], "wrap_tool_call": []}
    for item in middleware:
        name = getattr(item, "__name__", type(item).__name__)
        methods = {key: getattr(item, key) for key in wrappers if hasattr(item, key)}
        if not methods or isinstance(item, type):
            raise ConfigError(
                f"The middleware {name!r} must be an instance with {' or '.join(wrappers)}."
            )
        for key, method in methods.items():
            if not inspect.iscoroutinefunction(method):
                raise ConfigError(f"{name}.{key} must await call_next. Define it with `async def`.")
            value_name = "request" if key == "wrap_model_call" else "call"
            check_callback(f"{name}.{key}", method, value_name, "context", "call_next")
            wrappers[key].append(method)
    return wrappers["wrap_model_call"], wrappers["wrap_tool_call"]


async def call_model_through(
    wrappers: Sequence[Any],
    scope: OperationScope[Any],
    request: Request,
    adapter: Adapter,
    emit: Emit,
) -> Done:
    """The reply that `wrappers` return, with the usage of every model call that they made."""
    usages: list[Usage] = []
    has_streamed = False

    async def emit_delta(event: Event) -> None:
        nonlocal has_streamed
        has_streamed = True
        await emit(event)

    async def call_model(request: Request) -> Done:
        # The deltas of a second reply would be appended to those of the first.
        is_silent = has_streamed or emit is ignore_event
        done = await read_reply(adapter.stream(request), ignore_event if is_silent else emit_delta)
        usages.append(done.usage)
        return done

    # Each message is copied once for a run, so that the adapter also encodes it only once.
    copies = scope.cache.setdefault("message copies", {})
    for message in request.messages:
        if id(message) not in copies:
            copies[id(message)] = message, _copy_message(message)
    request = replace(request, messages=tuple([copies[id(m)][1] for m in request.messages]))
    done: Done = await _build_chain(wrappers, scope.context, call_model, Done)(request)
    if not has_streamed and (text := done.message.text):
        await emit(TextDelta(text))
    usage = sum(usages[1:], usages[0]) if usages else done.usage
    return Done(_copy_message(done.message), done.finish, usage, done.model)


async def call_tool_through(
    wrappers: Sequence[Any], context: Any, call: ToolCall, run_tool: CallTool
) -> ToolResult:
    """The result that `wrappers` return. They cannot hide or repeat an unknown outcome."""
    unknown_outcome: OutcomeUnknown | None = None
    has_run = False

    async def call_tool(next_call: ToolCall) -> ToolResult:
        nonlocal unknown_outcome, has_run
        if (next_call.id, next_call.name) != (call.id, call.name):
            raise ConfigError("Middleware may change a call's arguments, but not its id or name.")
        if unknown_outcome:
            raise unknown_outcome
        try:
            result = await run_tool(next_call)
        except OutcomeUnknown as error:
            unknown_outcome = error
            raise
        except asyncio.CancelledError:  # A middleware's own timeout does this.
            unknown_outcome = OutcomeUnknown("The tool was cancelled, so its outcome is unknown.")
            raise
        has_run = True
        return result

    chain = _build_chain(wrappers, context, call_tool, ToolResult)
    try:
        result: ToolResult = await chain(replace(call, arguments=deepcopy(call.arguments)))
    except OutcomeUnknown:
        raise
    except Exception as error:
        refusal = ToolError(str(error)) if isinstance(error, Blocked) else error
        result = withhold_result(call, error) if has_run else result_of(call, refusal)
    if unknown_outcome:
        raise unknown_outcome
    if (result.call_id, result.name) != (call.id, call.name):  # It comes from a cache.
        result = replace(result, call_id=call.id, name=call.name)
    return result


def _build_chain(wrappers: Sequence[Any], context: Any, innermost: Any, result_type: type) -> Any:
    async def call_wrapper(wrapper: Any, call_next: Any, value: Any) -> Any:
        if not isinstance(result := await wrapper(value, context, call_next), result_type):
            raise ConfigError(
                f"{wrapper.__qualname__} returned a {type(result).__name__}. Return a "
                f"{result_type.__name__}, such as the result of `await call_next(...)`."
            )
        return result

    for wrapper in reversed(wrappers):
        innermost = partial(call_wrapper, wrapper, innermost)
    return innermost


def _copy_message(message: Message) -> Message:
    """`message` without shared mutable values. A journal's cached records hold the originals."""
    parts = [
        replace(part, arguments=deepcopy(part.arguments))
        if isinstance(part, ToolCall) and not part.opaque
        else deepcopy(part)
        if isinstance(part, Opaque) or getattr(part, "opaque", None)
        else part
        for part in message.parts
    ]
    if all(map(operator.is_, parts, message.parts, strict=True)):
        return message
    return replace(message, parts=tuple(parts))
