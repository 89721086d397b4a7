"""A function's arguments as a pydantic model, for rich types and for explaining mistakes."""

import json
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from agentskit.core import ToolError

_MOST_MISTAKES = 10
_NOT_RUN = "The tool was not run, because its arguments are invalid."


class _Untitled(GenerateJsonSchema):
    """A field's title repeats its name, and would cost tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class ArgumentModel:
    """Validates arguments as the JSON that they came from."""

    def __init__(self, parameters: Sequence[Parameter], extra: Any = None) -> None:
        # Fields go by position, since a parameter may be called `schema`, `copy` or `_id`.
        self._parameters = {f"field_{index}": item for index, item in enumerate(parameters)}
        fields: dict[str, Any] = {
            key: (
                Annotated[item.annotation, Field(alias=item.name)],
                ... if item.default is item.empty else item.default,
            )
            for key, item in self._parameters.items()
        }
        if extra is not None:
            fields["__pydantic_extra__"] = dict[str, extra]
        config = ConfigDict(extra="forbid" if extra is None else "allow", allow_inf_nan=False)
        self._model = create_model("Arguments", __config__=config, **fields)

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        schema: dict[str, Any] = self._model.model_json_schema(schema_generator=_Untitled)
        del schema["title"]
        return schema

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """New values of the parameters' types, or a `ToolError` that lists the mistakes."""
        try:
            checked = self._model.model_validate_json(json.dumps(dict(arguments), default=str))
        except ValidationError as error:
            raise ToolError(self._explain(error)) from None
        values = {item.name: getattr(checked, key) for key, item in self._parameters.items()}
        values |= checked.model_extra or {}
        for place in _booleans_made_numbers(arguments, values):
            raise ToolError(f"{_NOT_RUN}\n- {'.'.join(place)}: Give a number, not true or false.")
        return values

    def _explain(self, error: ValidationError) -> str:
        lines = [_NOT_RUN]
        for mistake in error.errors()[:_MOST_MISTAKES]:
            problem = f"{mistake['msg']}, but got {reprlib.repr(mistake['input'])}"
            if mistake["type"] == "missing":
                problem = "This argument is required"
            elif mistake["type"] == "extra_forbidden" and len(mistake["loc"]) == 1:
                names = ", ".join(item.name for item in self._parameters.values())
                problem = f"There is no such argument. The tool takes: {names or 'none'}"
            lines.append(f"- {'.'.join(map(str, mistake['loc'])) or 'arguments'}: {problem}.")
        if error.error_count() > _MOST_MISTAKES:
            lines.append(f"- And {error.error_count() - _MOST_MISTAKES} more.")
        return "\n".join(lines)


def _booleans_made_numbers(given: Any, made: Any) -> Iterator[tuple[str, ...]]:
    """Where pydantic has read `true` as 1. Unlike "7" for 7, that is not what the model meant."""
    pairs: Iterable[tuple[Any, tuple[Any, Any]]] = ()
    if type(given) is bool and type(made) in (int, float):
        yield ()
    elif isinstance(given, Mapping):
        fields = made if isinstance(made, Mapping) else getattr(made, "__dict__", {})
        pairs = ((key, (value, fields.get(key))) for key, value in given.items())
    elif isinstance(given, list) and isinstance(made, list | tuple):
        pairs = enumerate(zip(given, made, strict=False))
    for key, pair in pairs:
        yield from ((str(key), *place) for place in _booleans_made_numbers(*pair))
