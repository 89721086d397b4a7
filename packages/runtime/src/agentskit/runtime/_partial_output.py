"""Reading an unfinished JSON answer as an incomplete value of its `output_type`."""

from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from functools import lru_cache
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter
from pydantic_core import from_json, to_json

from ._output import OutputType
from ._unions import list_members, unwrap_annotation

_get_adapter: Any = lru_cache(maxsize=256)(TypeAdapter)
_get_hints = lru_cache(maxsize=256)(get_type_hints)


def parse_partial_output(output_type: OutputType, text: str) -> Any:
    """What `text` holds so far, or `None` if nothing can be shown yet."""
    text = text.lstrip().removeprefix("```").removeprefix("json")
    if text[-1:].isdigit() or text.endswith("."):
        text = text.rstrip("0123456789.")  # The 3 of 350 would be a wrong value.
    try:
        value, annotation = (
            from_json(text, allow_partial="trailing-strings"),
            output_type.annotation,
        )
    except ValueError:
        return None
    if output_type.is_wrapped and isinstance(value, dict) and value.keys() <= {"type", "value"}:
        annotation = output_type.tagged_members.get(str(value.get("type")), annotation)
        value = value.get("value")
    return _construct_value(annotation, value) if value else None


def _construct_value(annotation: Any, value: Any) -> Any:
    """Objects are built without validation, since their validators expect every field."""
    if isinstance(value, dict | list):
        members = [unwrap_annotation(member) for member in list_members(annotation)]
        members = [member for member in members if _can_hold(member, value)]
        if len(members) > 1:
            return None  # The member is not known yet.
        if members:
            return _construct_container(members[0], value)
    with suppress(ValueError, TypeError, PydanticUserError):
        return _get_adapter(annotation).validate_json(to_json(value))
    return None


def _construct_container(cls: Any, value: Any) -> Any:
    if _is_subclass(cls, RootModel):
        return cls.model_construct(_construct_value(cls.model_fields["root"].annotation, value))
    if (declared := _list_fields(cls)) is None:
        item_type = (get_args(cls) or [Any])[-1]
        if isinstance(value, dict):
            return {key: _construct_value(item_type, item) for key, item in value.items()}
        items = [_construct_value(item_type, item) for item in value]
        return items[:-1] if items and items[-1] is None else items
    values = {
        name: _construct_value(hint, value[key])
        for key, (name, hint) in declared.items()
        if key in value
    }
    if is_typeddict(cls):
        return values
    if _is_subclass(cls, BaseModel):
        required = [name for name, field in cls.model_fields.items() if field.is_required()]
        return cls.model_construct(**dict.fromkeys(required) | values)
    instance = object.__new__(cls)
    for field in fields(cls):
        default = None if field.default is MISSING else field.default
        default = default if field.default_factory is MISSING else field.default_factory()
        object.__setattr__(instance, field.name, values.get(field.name, default))
    return instance


def _can_hold(cls: Any, value: Any) -> bool:
    if _is_subclass(cls, RootModel):
        return True
    if (declared := _list_fields(cls)) is None:
        return (get_origin(cls) or cls) is type(value)
    return isinstance(value, dict) and (not value or not declared.keys().isdisjoint(value))


def _list_fields(cls: Any) -> dict[str, tuple[str, Any]] | None:
    """The name and type of each field, by JSON key. It is `None` if `cls` has no fields."""
    if _is_subclass(cls, BaseModel):
        return {
            field.alias or name: (name, field.annotation)
            for name, field in cls.model_fields.items()
        }
    if is_dataclass(cls) or is_typeddict(cls):
        with suppress(NameError):  # A quoted local name.
            return {name: (name, hint) for name, hint in _get_hints(cls).items()}
    return None


def _is_subclass(cls: Any, base: type) -> bool:
    return isinstance(cls, type) and issubclass(cls, base)
