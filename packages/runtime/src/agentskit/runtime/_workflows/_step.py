"""A workflow's steps: their options, and the operation that calls one."""

import asyncio
import inspect
from annotationlib import Format
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial, update_wrapper
from typing import Any, overload
from weakref import WeakKeyDictionary, WeakValueDictionary

from agentskit.core import ConfigError, OperationFinished, OutcomeUnknown, ToolContext

from .._blocking import call_sync_or_async
from .._inner_calls import create_digest
from ..durable import OperationScope, is_response_lost, operation
from ._exceptions import encode_exception
from ._references import iter_referenced
from ._transport import import_name, pack_argument, unpack_argument
from ._values import ValueCodec, read_type_hints

CONTEXT_PLACEHOLDER = "<context>"  # Recorded in place of an argument that is the run's context.
MAX_RETRY_DELAY_SECONDS = 60.0

_decorated_steps: WeakValueDictionary[str, Step[..., Any]] = WeakValueDictionary()
_referenced_functions: WeakKeyDictionary[Any, dict[str, Callable[..., Any]]] = WeakKeyDictionary()


class Step[**P, R]:
    """A function with the options of `step`. Calling it directly calls the function."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        retry_safe: bool = False,
        retries: int = 0,
        retry_delay: float = 0.2,
        timeout: float | None = None,
        reconcile: Callable[..., Any] | None = None,
        undo: Callable[..., Any] | None = None,
    ) -> None:
        if not callable(function):
            raise ConfigError(
                f"A step is a function, not {function!r}. Pass its arguments after it."
            )
        if retries < 0 or retry_delay < 0 or (timeout is not None and not timeout > 0):
            raise ConfigError(
                "A step needs retries and retry_delay of 0 or more, and timeout above 0."
            )
        self.function, self.retry_safe, self.timeout = function, retry_safe, timeout
        self.retries, self.retry_delay = retries, retry_delay
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.reconcile = self._adapt_function("reconcile", reconcile)
        self.undo = self._adapt_function("undo", undo)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function, outside any run."""
        return self.function(*args, **kwargs)

    @cached_property
    def result_codec(self) -> ValueCodec:
        """Converts the function's return type."""
        return ValueCodec(self._hints.get("return", Any))

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """The function's parameters."""
        try:
            return inspect.signature(self.function, annotation_format=Format.FORWARDREF).parameters
        except ValueError:  # Some built-in functions have no signature.
            return {}

    @cached_property
    def parameter_names(self) -> list[str]:
        """The parameters that `run_step` supplies."""
        return [name for name in self.parameters if name not in self.context_names]

    @cached_property
    def context_names(self) -> list[str]:
        """The parameters that take a `ToolContext`."""
        return [
            name
            for name, hint in self._hints.items()
            if getattr(hint, "__origin__", hint) is ToolContext and name != "return"
        ]

    def _pack_call(self, arguments: Sequence[Any], workflow: Any) -> tuple[str, list[Any]]:
        """The name by which another process finds this step, and `arguments` as JSON."""
        path = _get_import_path(self.function)
        if _decorated_steps.get(path) is not self and (
            "<" in path or _find_referenced(workflow, path) is not self.function
        ):
            raise _create_lookup_error(self.name)
        return path, [pack_argument(*pair) for pair in self._pair_annotations(arguments)]

    def _pair_annotations(self, arguments: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        hints = [self._hints.get(name, Any) for name in self.parameter_names] or [Any]
        return zip(arguments, hints + hints[-1:] * len(arguments), strict=False)

    def _adapt_function(self, option: str, function: Any) -> Step[..., Any] | None:
        if function is None:
            return None
        adapted = function if isinstance(function, Step) else Step(function)
        names = [*self.parameters, "result"]  # The `reconcile` of an `undo` may take it too.
        for name, parameter in adapted.parameters.items():
            is_required = parameter.default is parameter.empty
            if parameter.kind in {parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY} or (
                is_required
                and parameter.kind is not parameter.VAR_KEYWORD
                and name not in names
                and name not in adapted.context_names
            ):
                raise ConfigError(
                    f"The {option}= function of the step {self.name!r} cannot be given {name!r}. "
                    f"Its arguments are passed by name; use those of {[*self.parameters]}."
                )
        return adapted

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return read_type_hints(self.function)


@overload
def step[**P, R](function: Callable[P, R], /) -> Step[P, R]: ...
@overload
def step[**P, R](
    *,
    retry_safe: bool = ...,
    retries: int = ...,
    retry_delay: float = ...,
    timeout: float | None = ...,
    reconcile: Callable[..., Any] | None = ...,
    undo: Callable[..., Any] | None = ...,
) -> Callable[[Callable[P, R]], Step[P, R]]: ...
def step(function: Any = None, /, **options: Any) -> Any:
    """Set the options of a function, sync or async, for `WorkflowContext.run_step`.

    A parameter of type `ToolContext` gets the run's context and the step's idempotency key.

    Args:
        retry_safe: It may run again when a crash or a timeout has left its outcome unknown.
            Otherwise the run pauses as "outcome unknown".
        retries: Further attempts after it raises.
        retry_delay: Seconds before the first retry. It doubles each time, up to a minute.
        timeout: Seconds allowed for one attempt.
        reconcile: Asked when the outcome is unknown, with any of the step's parameters by name.
            It returns the result, or raises `EffectNotApplied`.
        undo: Reverses the step, with any of its parameters and `result`; see `undo_run`.
    """
    if function is None:
        return partial(step, **options)
    decorated = Step(function, **options)
    update_wrapper(decorated, function, updated=())
    _decorated_steps[_get_import_path(function)] = decorated
    return decorated


@operation
async def call_step(
    scope: OperationScope[Any], key: str, target: Step[..., Any] | str, arguments: Sequence[Any]
) -> OperationFinished:
    """Call a step with its retries. A remote executor passes its import path and JSON arguments."""
    target, arguments = resolve_step(target, arguments, scope)
    function: Callable[..., Any] = target.function
    if target.context_names:
        context = create_step_context(scope, key)
        names = dict(zip(target.parameter_names, arguments, strict=False))
        function, arguments = (
            partial(function, **names, **dict.fromkeys(target.context_names, context)),
            (),
        )
    try:
        value = await _call_with_retries(target, partial(call_sync_or_async, function, *arguments))
        try:
            return OperationFinished(target.result_codec.encode(value))
        except ValueError as error:
            raise ConfigError(
                f"The step {key!r} ran, but its result is not JSON: {error}"
            ) from None
    except Exception as error:
        if isinstance(error, OutcomeUnknown) and not target.retry_safe:
            raise
        scope.cache[f"exception/{key}"] = error  # It has the traceback, which a record lacks.
        return OperationFinished(encode_exception(error), is_error=True)


def resolve_step(
    target: Step[..., Any] | str, arguments: Sequence[Any], scope: OperationScope[Any]
) -> tuple[Step[..., Any], Sequence[Any]]:
    """The step and its arguments, from an import path and JSON if a remote executor sent those.

    Anyone who can reach that executor's server can send a path, so it cannot name any function.
    """
    if isinstance(target, Step):
        return target, arguments
    if not (resolved := _decorated_steps.get(target)):
        function = _find_referenced(scope.target, target)
        resolved = Step(function) if function else import_name(target)
    if not isinstance(resolved, Step):
        raise _create_lookup_error(target)
    return resolved, [
        unpack_argument(*pair, scope.context) for pair in resolved._pair_annotations(arguments)
    ]


def create_step_context(scope: OperationScope[Any], key: str) -> ToolContext:
    """The context of each attempt at the step `key`, and of its reconciliation and reversal."""
    run = scope.run
    return ToolContext(
        scope.context, run.session, run.run_id, create_digest(run.run_id, key), None, key
    )


async def _call_with_retries(target: Step[..., Any], call: Callable[[], Awaitable[Any]]) -> Any:
    attempt = 0
    while True:
        try:
            return await (call() if target.timeout is None else _call_with_timeout(target, call))
        except Exception as error:
            if (
                (target.reconcile or target.undo)
                and not target.retry_safe
                and is_response_lost(error)
            ):
                raise OutcomeUnknown(
                    f"The step {target.name!r} failed with {type(error).__name__}. "
                    "It may still have taken effect."
                ) from error
            if attempt == target.retries or (
                isinstance(error, OutcomeUnknown) and not target.retry_safe
            ):
                raise
        await asyncio.sleep(min(target.retry_delay * 2**attempt, MAX_RETRY_DELAY_SECONDS))
        attempt += 1


async def _call_with_timeout(target: Step[..., Any], call: Callable[[], Awaitable[Any]]) -> Any:
    try:
        async with asyncio.timeout(target.timeout) as timeout:
            return await call()
    except TimeoutError:
        if not timeout.expired():
            raise
        message = f"The step {target.name!r} timed out after {target.timeout:g} s."
        raise (TimeoutError if target.retry_safe else OutcomeUnknown)(message) from None


def _find_referenced(workflow: Any, path: str) -> Callable[..., Any] | None:
    """The function at `path`, if the workflow's code refers to it."""
    functions = _referenced_functions.setdefault(workflow, {})
    if path not in functions:  # A global may have been assigned since the last search.
        functions |= {
            _get_import_path(value): value
            for _, value in iter_referenced(workflow.function)
            if inspect.isfunction(value)
        }
    return functions.get(path)


def _create_lookup_error(name: str) -> ConfigError:
    return ConfigError(
        f"A worker in another process cannot find the step {name!r}. Decorate it with @step, or "
        "define it at the top of a module and refer to it by a global name."
    )


def _get_import_path(function: Any) -> str:
    return f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '<object>')}"
