"""The JSON form of a workflow's values, and their restoration to annotated types."""

import inspect
import json
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, get_type_hints

import pydantic.fields  # noqa: F401 (pydantic would import it later, on the event loop)
from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from agentskit.core import ConfigError


class ValueCodec:
    """Converts values of one type. Both directions raise `ValueError` for a value that misfits."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation

    def encode(self, value: Any) -> Any:
        """`value` as JSON."""
        if type(value) is self.annotation and self.annotation in (str, int, bool):
            return value
        if self._has_secret_type:
            raise ConfigError(
                f"The type {self.annotation!r} has a secret field, which would be stored as "
                "asterisks. Return an id, and look the secret up in the step that uses it."
            )
        return self._adapter.dump_python(
            value, mode="json", by_alias=True, round_trip=True, warnings=False
        )

    def decode(self, data: Any) -> Any:
        """The value behind `data`. It shares nothing mutable with `data`."""
        if type(data) is self.annotation and self.annotation in (str, int, float, bool):
            return data
        text = json.dumps(data)
        try:
            return self._adapter.validate_json(text)
        except ValueError:
            if "\\ud" not in text:
                raise
            # Pydantic's JSON parser refuses a lone surrogate, which a file name may have.
            return self._adapter.validate_python(json.loads(text))

    @cached_property
    def _has_secret_type(self) -> bool:
        return _has_secret_type(self._adapter)

    @cached_property
    def _adapter(self) -> Any:
        try:
            return _get_cached_adapter(self.annotation)
        except TypeError:  # `Annotated` may hold an unhashable value.
            return _create_adapter(self.annotation)


@lru_cache(maxsize=512)
def _has_secret_type(adapter: Any) -> bool:
    return "pydantic.types.Secret" in repr(adapter.core_schema)


def _create_adapter(annotation: Any) -> Any:
    config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
    )
    try:
        try:
            return TypeAdapter(annotation, config=config)
        except PydanticUserError as error:
            if error.code != "type-adapter-config-unused":
                raise
            return TypeAdapter(annotation)  # A model or dataclass has its own config.
    except PydanticUserError:
        raise ConfigError(
            f"The type {annotation!r} cannot be stored as JSON. Use a pydantic model, "
            "a dataclass or a JSON value."
        ) from None


# An undecorated function gets a new `Step` in each run.
_get_cached_adapter = lru_cache(maxsize=512)(_create_adapter)


def read_type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    """The hints of `function`. One that cannot be resolved is `Any`."""
    while isinstance(function, partial):
        function = function.func
    target = function if inspect.isroutine(function) else type(function).__call__
    hints = get_type_hints(target, include_extras=True, format=Format.FORWARDREF)
    return {name: Any if hasattr(hint, "__forward_arg__") else hint for name, hint in hints.items()}


def encode_argument(value: Any) -> Any:
    """`value` as JSON that is the same in every process. An opaque object becomes its type name."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, set | frozenset):
        return sorted(map(encode_argument, value), key=json.dumps)
    if isinstance(value, list | tuple):
        return [encode_argument(item) for item in value]
    if isinstance(value, Mapping):
        return {_encode_key(key): encode_argument(item) for key, item in value.items()}
    # The fields are encoded here, as pydantic would keep a set's order, which varies by process.
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: encode_argument(getattr(value, field.name)) for field in fields(value)}
    if hasattr(type(value), "model_dump"):
        return encode_argument(value.model_dump(by_alias=True, round_trip=True, warnings=False))
    if hasattr(type(value), "__next__"):  # Encoding it would consume it.
        return _describe_opaque(value)
    return to_jsonable_python(
        value, bytes_mode="base64", inf_nan_mode="strings", fallback=_describe_opaque
    )


def _encode_key(key: Any) -> str:
    return encoded if isinstance(encoded := encode_argument(key), str) else json.dumps(encoded)


def _describe_opaque(value: object) -> str:
    return f"<{type(value).__name__}>"
