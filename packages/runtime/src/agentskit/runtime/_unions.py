"""What is needed to tell which member of a union the model meant."""

from collections.abc import Mapping
from itertools import combinations
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin


def unwrap_annotation(annotation: Any) -> Any:
    """The type behind any `type` statement and `Annotated`."""
    if isinstance(annotation, TypeAliasType):
        return unwrap_annotation(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return unwrap_annotation(get_args(annotation)[0])
    return annotation


def list_members(annotation: Any) -> list[Any]:
    """The members of a union, or else the type itself."""
    if get_origin(union := unwrap_annotation(annotation)) is not Union:
        return [annotation]
    return [member for each in get_args(union) for member in list_members(each)]


def find_ambiguous_members(annotation: Any) -> dict[str, Any]:
    """A union's members by name, if one JSON object can fit two of them. Otherwise it is empty."""
    from pydantic import TypeAdapter

    if len(members := list_members(annotation)) < 2:
        return {}
    schemas = [TypeAdapter(member).json_schema() for member in members]
    objects = [schema for schema in schemas if "properties" in schema]
    if not any(_can_overlap(*pair) for pair in combinations(objects, 2)):
        return {}
    by_name: dict[str, Any] = {}
    for index, member in enumerate(members):
        name = getattr(unwrap_annotation(member), "__name__", "value")
        by_name[f"{name}_{index}" if name in by_name else name] = member
    return by_name


def has_object_union(schema: Any) -> bool:
    """Whether `schema` has, at any depth, a choice between several kinds of object."""
    if isinstance(schema, list):
        return any(map(has_object_union, schema))
    if not isinstance(schema, dict):
        return False
    choices = schema.get("anyOf")
    if isinstance(choices, list) and sum(map(_can_hold_object, choices)) > 1:
        return True
    return any(map(has_object_union, schema.values()))


def has_dropped_keys(value: Any, dumped: Any) -> bool:
    """Whether `dumped`, the validated form of `value`, lacks one of its keys at any depth."""
    if isinstance(value, dict) and isinstance(dumped, Mapping):
        return any(key not in dumped or has_dropped_keys(value[key], dumped[key]) for key in value)
    if isinstance(value, list) and isinstance(dumped, list | tuple):
        return any(map(has_dropped_keys, value, dumped, strict=False))
    return False


def _can_hold_object(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return (
        "$ref" in schema or schema.get("type") == "object" or _can_hold_object(schema.get("items"))
    )


def _can_overlap(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    common = first["properties"].keys() & second["properties"].keys()
    if not common >= {*first.get("required", ()), *second.get("required", ())}:
        return False
    constants = [
        [each["properties"][key].get("const") for each in (first, second)] for key in common
    ]
    return not any(None not in pair and pair[0] != pair[1] for pair in constants)
