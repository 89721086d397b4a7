"""The versioned JSON form of messages, events and core's other values.

A record is an object with the format's version under "v", its class under "type", and every
field that is not at its default. Bytes are base64. Functions and a result's typed `output` are
left out. An error keeps its class and message only if it is one of ours, since others may hold
secrets.
"""

import json
from base64 import b64decode, b64encode
from dataclasses import fields
from functools import cache
from typing import Any

from agentskit import core

from ._errors import AgentsKitError, StorageError

VERSION = 2

# These fields hold users' or providers' JSON, in which a "type" key means nothing to us.
_JSON = {"arguments", "payload", "metadata", "schema", "output_schema", "extra", "value"}


def encode(value: object) -> dict[str, Any]:
    """One of core's values as a JSON object."""
    return {"v": VERSION, **_encode(value)}


def decode(record: Any) -> Any:
    """The value behind a record, given as an object or as JSON text.

    A damaged or newer record raises `StorageError`.
    """
    try:
        if isinstance(record, (str, bytes)):
            record = json.loads(record)
        if record["v"] in {1, VERSION}:
            return _decode(record)
    except Exception as error:
        raise StorageError(f"The record is damaged: {error!r}") from error
    raise StorageError(f"The record has format version {record['v']}. Upgrade agentskit-core.")


def dumps(value: object) -> str:
    """`encode`, as one line of ASCII, which every store can hold."""
    return json.dumps(encode(value), separators=(",", ":"))


@cache
def _get_class(cls: Any) -> Any:
    """A subclass is stored as the class of ours that it extends."""
    return next((base for base in cls.__mro__ if getattr(core, base.__name__, None) is base), None)


_get_fields = cache(fields)


def _encode(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return [_encode(item) for item in value]
    if isinstance(value, bytes):
        return b64encode(value).decode()
    cls = _get_class(type(value))  # type: ignore[arg-type]
    if isinstance(value, BaseException):
        message = str(value) if cls else type(value).__name__
        return {"type": (cls or AgentsKitError).__name__, "message": message}
    record = {"type": cls.__name__}
    for field in _get_fields(cls):
        item = getattr(value, field.name)
        if field.name == "requires_confirmation":
            item = bool(item)  # Leaving a function out would make the tool look ungated.
        if field.name != "output" and item != field.default and not callable(item):
            record[field.name] = item if field.name in _JSON else _encode(item)
    return record


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple([_decode(item) for item in value])
    if not isinstance(value, dict):
        return value
    cls = getattr(core, value["type"])
    if issubclass(cls, AgentsKitError):
        return cls(value["message"])
    _get_fields(cls)  # Raises for any class but a dataclass.
    arguments = {
        key: item if key in _JSON else b64decode(item) if key == "data" else _decode(item)
        for key, item in value.items()
        if key not in {"v", "type"}
    }
    return cls(**arguments)
