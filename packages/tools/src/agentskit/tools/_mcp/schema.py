"""Validating values against a JSON Schema that another program wrote."""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError
from pydantic import TypeAdapter

from agentskit.core import ToolError

MAX_REPORTED_ERRORS = 10
MAX_ERROR_CHARS = 300
MAX_UNSUPPORTED_PATTERNS = 100

_SCALAR_TYPES: dict[str, type] = {"integer": int, "number": float, "boolean": bool}

type _Coercion = tuple[list[str | int], Any]  # A path in the instance, and its new value.


class SchemaValidator:
    """Validates as JSON Schema specifies, after the coercions that `@tool` applies.

    Raises:
        ValueError: `schema` is invalid, or has a `$ref` to another document. None is fetched.
    """

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = schema
        self._validator = _get_validator(json.dumps(dict(schema)))

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A coerced copy of `arguments`. Raises `ToolError` with the validation errors."""
        values: dict[str, Any] = _copy_json(arguments, self._schema)
        try:
            if self._validator.is_valid(values):
                return values
            for error in list(self._validator.iter_errors(values)):
                for path, value in _find_coercions([error]) or ():
                    _get_item(values, path[:-1])[path[-1]] = value
            errors = list(self._validator.iter_errors(values))
        except ValueError as error:  # A lone surrogate, or a value that is not JSON.
            raise ToolError(f"The arguments are not valid JSON: {error}") from None
        if errors:
            raise ToolError("\n".join(map(_format_error, errors[:MAX_REPORTED_ERRORS])))
        return values

    def is_valid(self, value: Any) -> bool:
        """Whether `value` is valid without coercion."""
        try:
            return bool(self._validator.is_valid(value))
        except ValueError:
            return False


@lru_cache(maxsize=4096)  # Callers with different listings still share most schemas.
def _get_validator(schema_json: str) -> Any:
    schema = json.loads(schema_json)
    try:
        return _compile(schema, jsonschema_rs.validator_for)
    except ValueError as error:
        schema.pop("$schema", None)
        try:  # Many generators emit draft 7 without declaring it.
            return _compile(schema, jsonschema_rs.Draft7Validator)
        except ValueError:
            raise error from None


def _compile(schema: dict[str, Any], create_validator: Any) -> Any:
    """A validator. A `pattern` that the regex engine rejects is left for the peer to enforce."""
    for _ in range(MAX_UNSUPPORTED_PATTERNS):
        try:
            return create_validator(schema, offline=True)
        except ValidationError as error:
            is_pattern = getattr(error.kind, "format", None) == "regex"
            if not (is_pattern and _remove_pattern(schema, error.instance)):
                raise ValueError(error.message[:MAX_ERROR_CHARS]) from None
    raise ValueError(f"more than {MAX_UNSUPPORTED_PATTERNS} patterns are not regular expressions")


def _remove_pattern(node: Any, pattern: Any) -> bool:
    """Delete each `"pattern": pattern` under `node`, and return whether there was one."""
    if isinstance(node, list):
        return sum(_remove_pattern(item, pattern) for item in node) > 0
    if not isinstance(node, dict):
        return False
    if is_match := node.get("pattern") == pattern:
        del node["pattern"]
    return _remove_pattern(list(node.values()), pattern) or is_match


def _copy_json(value: Any, schema: Any) -> Any:
    """A deep copy, with 7 for 7.0 where `schema` declares an integer."""
    if type(value) in (str, int, bool):
        return value
    schema = schema if isinstance(schema, Mapping) else {}
    if isinstance(value, Mapping):
        properties = schema.get("properties", {})
        return {key: _copy_json(item, properties.get(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy_json(item, schema.get("items")) for item in value]
    if isinstance(value, float) and value.is_integer() and "integer" in schema.get("type", ()):
        return int(value)
    return value


def _find_coercions(errors: Iterable[ValidationError]) -> list[_Coercion] | None:
    """The coercions that fix all of `errors`, or `None`. A union takes its first such branch."""
    coercions: list[_Coercion] = []
    for error in errors:
        if branches := getattr(error.kind, "context", None):
            fix = next(filter(None, map(_find_coercions, branches)), None)
        else:
            value = _parse_scalar(error.instance, getattr(error.kind, "types", ()))
            fix = None if value is None else [(error.instance_path, value)]
        if fix is None:
            return None
        coercions += fix
    return coercions


def _parse_scalar(value: Any, type_names: Iterable[str]) -> int | float | bool | None:
    for type_name, scalar_type in _SCALAR_TYPES.items():
        if type_name in type_names and not isinstance(value, bool):
            with suppress(ValueError, OverflowError):
                if math.isfinite(parsed := _get_adapter(scalar_type).validate_python(value)):
                    return parsed  # type: ignore[no-any-return]
    return None


@cache
def _get_adapter(scalar_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(scalar_type)


def _get_item(values: Any, path: Iterable[str | int]) -> Any:
    for key in path:
        values = values[key]
    return values


def _format_error(error: ValidationError) -> str:
    path = ".".join(map(str, ["$", *error.instance_path]))
    return f"The arguments are invalid at {path}: {error.message[-MAX_ERROR_CHARS:]}"
