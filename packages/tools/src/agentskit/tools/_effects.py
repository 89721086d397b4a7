"""Adapts the `reconcile=` and `undo=` functions of `@tool` to the form that `Tool` takes."""

import inspect
import json
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from types import MethodType, SimpleNamespace
from typing import Any, Self, get_type_hints

from agentskit.core import ConfigError, Text, ToolContext, ToolError, ToolResult
from agentskit.core.threads import run_in_thread

from ._results import convert_result


class EffectFunction:
    """Calls a function with those of a tool's arguments that it names.

    If the function is itself a tool, its `retry_safe`, `timeout` and `reconcile` are kept.

    Args:
        option: "reconcile" or "undo". Only an `undo` function can take `result`.
    """

    def __init__(
        self,
        option: str,
        function: Any,
        tool_function: Callable[..., Any],
    ) -> None:
        self.retry_safe: bool = getattr(function, "retry_safe", False)
        self.timeout: float | None = getattr(function, "timeout", None)
        reconcile = getattr(getattr(function, "reconcile", None), "function", None)
        self.reconcile: EffectFunction | None = (
            EffectFunction(option, reconcile, tool_function) if reconcile else None
        )
        self.function = getattr(function, "wrapped", function)
        if not callable(self.function):
            raise ConfigError(f"{option}= takes a function, not {function!r}.")
        self._tool_function = tool_function
        self._parameters, declared = _get_parameters(self.function), _get_parameters(tool_function)
        self._defaults = {n: p.default for n, p in declared.items() if p.default is not p.empty}
        self._context_names = [
            name
            for name in self._parameters
            if _is_context(self._parameters[name]) or _is_context(declared.get(name))
        ]
        self._takes_result = option == "undo" and "result" in self._parameters.keys() - declared
        known_names = {*declared, *self._context_names, *["result"] * self._takes_result}
        for name, parameter in self._parameters.items():
            is_variadic = parameter.kind in {parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL}
            if name not in known_names and parameter.default is parameter.empty and not is_variadic:
                raise ConfigError(
                    f"The {option}= function has the parameter {name!r}, which its tool lacks. "
                    f"Use names from {[*declared, *['result'] * (option == 'undo')]}."
                )

    def bind_instance(self, instance: object) -> Self:
        """A copy for a tool that is a method of `instance`."""
        bound = copy(self)
        if "self" in self._parameters:
            bound.function = MethodType(self.function, instance)
        bound.reconcile = self.reconcile and self.reconcile.bind_instance(instance)
        return bound

    async def __call__(
        self, arguments: Mapping[str, Any], context: ToolContext, result: ToolResult | None = None
    ) -> Any:
        """Call the function, in a thread of its own if it is sync."""
        takes_all = any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())
        values = {name: v for name, v in self._defaults.items() if name in self._parameters}
        values |= {n: v for n, v in arguments.items() if takes_all or n in self._parameters}
        values |= dict.fromkeys(self._context_names, context)
        if self._takes_result and result:
            values["result"] = self._restore_result(result)
        positional = [
            values.pop(name)
            for name, parameter in self._parameters.items()
            if parameter.kind is parameter.POSITIONAL_ONLY and name in values
        ]
        if inspect.iscoroutinefunction(self.function):
            value = self.function(*positional, **values)
        else:
            value = await run_in_thread(self.function, *positional, **values)
        return convert_result(await value if inspect.isawaitable(value) else value)

    def _restore_result(self, result: ToolResult) -> Any:
        """The recorded text as the type of `result`, or else as the tool's return type."""
        if result.is_error:
            raise ToolError("The call was applied, but a guard has withheld its result.")
        if not all(isinstance(part, Text) for part in result.parts):
            return list(result.parts)
        hint = _get_hint(self.function, "result") or _get_hint(self._tool_function, "return")
        if hint is str or (hint is None and not _is_encoded_value(result.text)):
            return result.text
        from pydantic import PydanticUserError, TypeAdapter

        with suppress(ValueError, PydanticUserError):
            return TypeAdapter(hint or Any).validate_json(result.text)
        with suppress(ValueError, PydanticUserError):  # A date, for one, is recorded unquoted.
            return TypeAdapter(hint or Any).validate_json(json.dumps(result.text))
        with suppress(ValueError):  # The return type of a generator is not that of its result.
            return json.loads(result.text)
        return result.text


def _is_encoded_value(text: str) -> bool:
    """Whether a result other than a string is recorded as `text`. "1e5", for one, is a string."""
    try:
        value = json.loads(text)
    except ValueError:
        return False
    return not isinstance(value, str) and json.dumps(value, ensure_ascii=False) == text


def _get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def _is_context(parameter: inspect.Parameter | None) -> bool:
    """By name, so that it also works for quoted, generic and optional hints."""
    return parameter is not None and ToolContext.__name__ in str(parameter.annotation)


def _get_hint(function: Callable[..., Any], name: str) -> Any:
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    hint = (
        signature.return_annotation if name == "return" else signature.parameters[name].annotation
    )
    if hint is signature.empty:
        return None
    holder = SimpleNamespace(__annotations__={name: hint})
    try:
        return get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))[name]
    except NameError:
        return None
