"""Carries a step's arguments to another process, as JSON that keeps their types."""

import pkgutil
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any, NoReturn

from agentskit.core import ConfigError

from ._values import ValueCodec, encode_argument

_COLLECTIONS = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}

_get_codec = lru_cache(maxsize=256)(ValueCodec)


class ContextHandle:
    """`WorkflowContext.context` where only steps have the context. A step gets the real one."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__") or name == "model_dump":  # Encoders probe for these.
            raise AttributeError(name)
        self.__getitem__(name)

    def __getitem__(self, name: object) -> NoReturn:
        raise ConfigError(
            f"Only a step can read {name!r} of run.context here, since `context_for` does I/O. "
            "Pass run.context to a step, and return the value from it."
        )


def pack_argument(value: Any, annotation: Any) -> Any:
    """`value` as tagged JSON. One whose class cannot be imported needs an `annotation`."""
    try:
        return _pack_value(value)
    except LookupError as error:
        data = encode_argument(value)
        if annotation is Any or ValueCodec(annotation).decode(data) != value:
            raise ConfigError(
                f"A worker cannot import the class {error}. Define it at the top of a module, or "
                "annotate the step's parameter with it."
            ) from None
        return "annotated", data


def unpack_argument(packed: Any, annotation: Any, context: Any) -> Any:
    """The value that `pack_argument` was given."""

    def unpack(item: Any) -> Any:
        return unpack_argument(item, annotation, context)

    match packed:
        case ("context",):
            return context
        case ("annotated", data):
            return ValueCodec(annotation).decode(data)
        case ("dict", items):
            return {unpack(key): unpack(item) for key, item in items}
        case ("dataclass", path, items):
            value = object.__new__(_import_class(path))  # `__post_init__` has run already.
            for name, item in items.items():
                object.__setattr__(value, name, unpack(item))
            return value
        case ("object", path, data):
            return _get_codec(_import_class(path)).decode(data)
        case (name, items):
            return _COLLECTIONS[name](map(unpack, items))
    return packed


def import_name(path: str) -> Any:
    """The object at "module:name". A package's `__main__` is refused, as importing it runs it."""
    if ":" not in path or "__main__" in path.partition(":")[0].split(".")[1:]:
        raise ConfigError(f"A worker does not import {path!r}. Define it in another module.")
    return pkgutil.resolve_name(path)


def _import_class(path: str) -> Any:
    if not isinstance(cls := import_name(path), type):
        raise ConfigError(f"{path!r} is not a class, so it is not the type of a step's argument.")
    return cls


def _pack_value(value: Any) -> Any:
    cls: Any = type(value)
    if value is None or cls in (str, int, float, bool):
        return value
    if cls is ContextHandle:
        return ("context",)
    if cls in _COLLECTIONS.values():
        return cls.__name__, [*map(_pack_value, value)]
    if isinstance(value, Mapping):
        return "dict", [(_pack_value(key), _pack_value(item)) for key, item in value.items()]
    path = f"{cls.__module__}:{cls.__qualname__}"
    if "<" in path or "[" in path:  # It is local to a function, or a parametrized generic.
        raise LookupError(path)
    if is_dataclass(cls):
        return "dataclass", path, {f.name: _pack_value(getattr(value, f.name)) for f in fields(cls)}
    return "object", path, _get_codec(cls).encode(value)
