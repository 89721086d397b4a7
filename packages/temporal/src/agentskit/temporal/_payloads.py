"""The versioned JSON form of everything that enters a workflow's history.

A tuple is an array. Every other container or object is wrapped in a tag, so a user's or a model's
JSON is never mistaken for one of ours. Core's values are in core's codec.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from agentskit.core import AgentsKitError, Message, Request, StorageError, Tool, codec
from agentskit.core.redaction import redact_secrets
from agentskit.runtime import Blocked, OutputError
from agentskit.runtime.durable import Decision, RunCancelled
from agentskit.runtime.remote import decode_exception, encode_exception

from . import _state
from ._format1 import convert_object

VERSION = 2
MAX_CACHED_TEXT_LENGTH = 16 * 1024

_CLASSES: dict[str, Any] = {
    "ActivityContext": _state.ActivityContext,
    "Checkpoint": _state.Checkpoint,
    "Decision": Decision,
    "Invocation": _state.Invocation,
    "ParentLink": _state.ParentLink,
    "Request": Request,  # Not left to core's codec, so that its messages are encoded only once.
    "VariantName": _state.VariantName,
    "WorkflowState": _state.WorkflowState,
}
_TAGS = {cls: tag for tag, cls in _CLASSES.items()}
# Core's codec knows only the base classes of these.
_ERRORS = {"Blocked": Blocked, "OutputError": OutputError, "RunCancelled": RunCancelled}
_ERROR_ATTRIBUTES = ("run_id", "status", "retry_after", "result", "limit")
_METADATA = {"encoding": b"json/plain"}  # Temporal's own tools can show this encoding.

_dump_json = json.JSONEncoder(separators=(",", ":"), default=dict).encode
# A message or tool that is decoded only once also keeps its adapter's encoding in its `memo`.
_decode_cached = lru_cache(maxsize=2048)(codec.decode)


@dataclass(frozen=True, slots=True)
class UserException:
    """Is decoded as `error`, with its class and redacted message, which are otherwise withheld."""

    error: Exception


def encode_payload(value: Any) -> RawValue:
    """`value` as a payload."""
    data = _dump_json({"v": VERSION, "value": _encode_value(value)}).encode()
    return RawValue(Payload(metadata=_METADATA, data=data))


def decode_payload(raw: RawValue) -> Any:
    """The value in a payload. A damaged or newer one raises `StorageError`."""
    try:
        record = json.loads(raw.payload.data)
        if record["v"] in {1, VERSION}:
            return _decode_value(record["value"], record["v"])
    except StorageError:
        raise
    except Exception as error:
        raise StorageError(f"A workflow's payload is damaged: {error!r}") from error
    raise StorageError(f"A payload has format version {record['v']}. Upgrade agentskit-temporal.")


def _encode_value(value: Any) -> Any:
    cls = type(value)
    if cls is Message or cls is Tool:  # Each is sent again at every later step.
        if "temporal" not in value.memo:
            value.memo["temporal"] = {"core": codec.dumps(value)}
        return value.memo["temporal"]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return [_encode_value(item) for item in value]
    if isinstance(value, list):
        return {"list": [_encode_value(item) for item in value]}
    if cls in _TAGS:
        return {_TAGS[cls]: {f.name: _encode_value(getattr(value, f.name)) for f in fields(value)}}
    if isinstance(value, Mapping):
        return {"map": {key: _encode_value(item) for key, item in value.items()}}
    if cls is UserException:
        return {"exception": encode_exception(value.error)}
    if isinstance(value, BaseException):
        return {"error": _encode_error(value)}
    return {"core": codec.encode(value)}


def _decode_value(value: Any, version: int) -> Any:
    if isinstance(value, list):
        return tuple([_decode_value(item, version) for item in value])
    if not isinstance(value, dict):
        return value
    [(tag, body)] = value.items()
    if tag == "core":
        is_cacheable = isinstance(body, str) and len(body) <= MAX_CACHED_TEXT_LENGTH
        return _decode_cached(body) if is_cacheable else codec.decode(body)
    if tag == "list":
        return [_decode_value(item, version) for item in body]
    if tag == "exception":
        return decode_exception(body)
    if tag == "error":
        return _decode_error(body, version)
    if version == 1 and tag in {"Node", "Pipeline"}:
        return body
    items = {key: _decode_value(item, version) for key, item in body.items()}
    if tag == "map":
        return items
    return convert_object(tag, items) if version == 1 else _CLASSES[tag](**items)


def _encode_error(error: BaseException) -> dict[str, Any]:
    record = codec.encode(error)  # Of an error that is not ours, this keeps only the class name.
    if isinstance(error, AgentsKitError):
        record["message"] = redact_secrets(record["message"])
        attributes = {name: vars(error).get(name) for name in _ERROR_ATTRIBUTES}
    else:
        record["message"] = f"The worker failed with {record['message']}. Its log has the cause."
        attributes = {"run_id": vars(error).get("run_id")}
    subclass = next((name for name, cls in _ERRORS.items() if isinstance(error, cls)), None)
    encoded = {name: _encode_value(item) for name, item in attributes.items() if item is not None}
    return {"record": record, "subclass": subclass, "facts": encoded}


def _decode_error(body: Mapping[str, Any], version: int) -> Any:
    error = codec.decode(body["record"])
    if body["subclass"]:
        error = _ERRORS[body["subclass"]](str(error))
    for name, item in body["facts"].items():
        setattr(error, name, _decode_value(item, version))
    return error
