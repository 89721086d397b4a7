"""What a function takes: as a schema for the model, and as a check on what the model sends."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from inspect import Parameter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin, get_type_hints

from agentskit.core import ConfigError, ToolCall, ToolContext

from ._docstrings import parse_docstring
from ._plain import plain

if TYPE_CHECKING:
    from ._model import ArgumentModel


class Signature:
    """A callable's name, description and parameters, as the model sees them.

    Attributes:
        target: The function behind any partial or callable object.
        needs_instance: It is a method still in its class body, whose `self` is hidden.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        # What a partial has bound is the program's choice: the model can neither see nor change it.
        named, self._bound = function, set[str]()
        while isinstance(named, partial):
            self._bound |= named.keywords.keys()
            named = named.func
        self.target: Any = named if inspect.isroutine(named) else type(named).__call__
        self.name: str = getattr(named, "__name__", type(named).__name__)

        declared = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
        text = inspect.getdoc(named) or ""
        self.description, notes = parse_docstring(text, declared.keys() | self._bound)
        visible = [item for item in declared.values() if item.name not in self._bound]
        self.needs_instance = bool(visible) and visible[0].name == "self"
        visible = self._with_hints(visible[self.needs_instance :])

        self._positional = [item for item in visible if item.kind is item.POSITIONAL_ONLY]
        self._contexts = [item.name for item in visible if _is_context(item.annotation)]
        self._extra = next((i.annotation for i in visible if i.kind is i.VAR_KEYWORD), None)
        if any(item.kind is item.VAR_POSITIONAL for item in visible):
            raise ConfigError(f"A model names its arguments, so {self.name} cannot take *args.")
        self._parameters = [
            item
            for item in visible
            if item.kind is not item.VAR_KEYWORD and item.name not in self._contexts
        ]
        self._required = {item.name for item in self._parameters if item.default is item.empty}
        self._fits: dict[str, Callable[[Any], bool]] | None = None
        self.schema = self._plain_schema() or self._rich_schema()
        for name, schema in self.schema["properties"].items():
            if notes.get(name):
                schema.setdefault("description", notes[name])

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments, which share nothing mutable with `arguments`."""
        if self._is_valid_as_is(arguments):
            return {name: _copy(value) for name, value in arguments.items()}
        values = self._model.validate(arguments)
        return {name: value for name, value in values.items() if name not in self._bound}

    def needs_model(self, call: ToolCall) -> bool:
        """Whether `validate` would first have to do what `build_model` does."""
        return "_model" not in self.__dict__ and not self._is_valid_as_is(call.arguments)

    def build_model(self) -> None:
        """Import pydantic, which validates whatever is not of exactly the declared types."""
        with suppress(Exception):  # `validate` raises it again.
            self._model  # noqa: B018

    def call(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], context: ToolContext
    ) -> Any:
        """Call `function` with validated arguments, and the context if it asks for one."""
        if not self._contexts and not self._positional:
            return function(**arguments)
        named = {**arguments, **dict.fromkeys(self._contexts, context)}
        return function(*[named.pop(item.name, item.default) for item in self._positional], **named)

    def _is_valid_as_is(self, arguments: Mapping[str, Any]) -> bool:
        if (fits := self._fits) is None or not self._required <= arguments.keys():
            return False
        return all(name in fits and fits[name](value) for name, value in arguments.items())

    @cached_property
    def _model(self) -> ArgumentModel:
        from ._model import ArgumentModel

        return ArgumentModel(self._parameters, self._extra)

    def _plain_schema(self) -> dict[str, Any] | None:
        if self._extra is not None:
            return None
        properties, fits = {}, {}
        for item in self._parameters:
            if (described := plain(item.annotation)) is None:
                return None
            properties[item.name], fits[item.name] = described
            if item.default is not item.empty:
                if not described.fits(item.default):
                    return None
                described.schema["default"] = _copy(item.default)
        self._fits = fits
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        if self._required:
            schema["required"] = [name for name in properties if name in self._required]
        return schema

    def _rich_schema(self) -> dict[str, Any]:
        from pydantic import PydanticUserError

        try:
            return self._model.schema()
        except PydanticUserError as error:
            raise ConfigError(
                f"A parameter of {self.name} has a type that a model cannot write as JSON. Bind it "
                f"with functools.partial, or pass it through a ToolContext. {error.message}"
            ) from error

    def _with_hints(self, parameters: list[Parameter]) -> list[Parameter]:
        # Only these hints are resolved: the return type may be imported just for type checkers.
        hints = {i.name: Any if i.annotation is i.empty else i.annotation for i in parameters}
        holder = SimpleNamespace(__annotations__=hints)
        module = getattr(inspect.unwrap(self.target), "__globals__", {})
        try:
            try:
                hints = get_type_hints(holder, module, include_extras=True)
            except NameError:
                hints = get_type_hints(holder, module, _callers_names(), include_extras=True)
        except NameError as error:
            raise ConfigError(
                f"The type hints of {self.name} cannot be read: {error}. "
                "Define or import that name before the tool, outside `if TYPE_CHECKING`."
            ) from error
        return [item.replace(annotation=hints[item.name]) for item in parameters]


def _callers_names() -> dict[str, Any]:
    """The local names where the tool is being defined, which quoted hints may refer to."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return dict(frame.f_locals)


def _is_context(hint: Any) -> bool:
    origin = get_origin(hint)
    if origin in (Union, Annotated):
        return any(map(_is_context, get_args(hint)))
    return (origin or hint) is ToolContext


def _copy(value: Any) -> Any:
    return [_copy(item) for item in value] if type(value) is list else value
