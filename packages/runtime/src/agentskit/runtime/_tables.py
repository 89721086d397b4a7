"""Tables and arrays in results that `@tool` has not converted. Their `str` omits rows."""

import sys
from dataclasses import fields, is_dataclass
from typing import Any

from agentskit.core import File, Image, Text

_LIBRARIES = frozenset(["numpy", "pandas", "polars", "pyarrow"])
_EXPORT_METHODS = ("to_csv", "to_dicts", "to_list", "to_pylist", "tolist")


def expand_tables(value: Any) -> Any:
    """`value`, with each table or array in it as its library exports it."""
    if isinstance(value, str) or sys.modules.keys().isdisjoint(_LIBRARIES):
        return value
    return _expand_value(value)


def _expand_value(value: Any) -> Any:
    if type(value) in {str, int, float} or isinstance(value, Text | Image | File):
        return value
    if isinstance(value, list | tuple):
        return [_expand_value(item) for item in value]
    if isinstance(value, dict):
        return {key: _expand_value(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, Exception):
        return {field.name: _expand_value(getattr(value, field.name)) for field in fields(value)}
    if type(value).__module__.partition(".")[0] in _LIBRARIES:
        # `tolist` would turn nanosecond timestamps into integers.
        if hasattr(value, "__array_interface__") and value.dtype.kind in "Mm":
            value = value.astype(str)
        for name in _EXPORT_METHODS:
            if hasattr(type(value), name):
                return getattr(value, name)()
    return value
