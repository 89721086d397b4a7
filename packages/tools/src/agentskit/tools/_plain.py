"""Schemas and checks for the everyday types, so that most tools never import pydantic."""

import math
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


class Plain(NamedTuple):
    """A type's schema, and a test for values that are exactly of that type already."""

    schema: dict[str, Any]
    fits: Callable[[Any], bool]


def plain(hint: Any) -> Plain | None:
    """Describe a scalar, or a literal, optional or list of scalars, as pydantic would."""
    origin, members = get_origin(hint), get_args(hint)
    if origin is None and isinstance(hint, type) and hint in _JSON_TYPES:
        fits = _is_finite if hint is float else lambda value: type(value) is hint
        return Plain({"type": _JSON_TYPES[hint]}, fits)
    if origin is Literal and len(members) > 1 and all(type(item) is str for item in members):
        return Plain({"enum": list(members), "type": "string"}, lambda value: value in members)
    inner = plain(members[0]) if members else None
    if inner and origin is list:
        return Plain(
            {"items": inner.schema, "type": "array"},
            lambda value: type(value) is list and all(map(inner.fits, value)),
        )
    if inner and origin in (Union, UnionType) and members[1:] == (NoneType,):
        return Plain(
            {"anyOf": [inner.schema, {"type": "null"}]},
            lambda value: value is None or inner.fits(value),
        )
    return None


def _is_finite(value: Any) -> bool:
    return type(value) is float and math.isfinite(value)
