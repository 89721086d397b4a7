"""Recording a step's exception, so that a replay can raise an equivalent one."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from agentskit.core import OutcomeUnknown
from agentskit.core.redaction import redact_secrets

_SCALAR_TYPES = (str, int, float, bool, type(None))


def encode_exception(error: Exception) -> dict[str, Any]:
    """Its classes, message, and scalar arguments and attributes, with secrets redacted."""

    def redact(value: Any) -> Any:
        return redact_secrets(value) if isinstance(value, str) else value

    has_scalar_args = all(type(value) in _SCALAR_TYPES for value in error.args)
    return {
        "types": [_get_class_name(cls) for cls in type(error).__mro__],
        "message": redact(str(error)),
        "args": [redact(value) for value in (error.args if has_scalar_args else [str(error)])],
        "attributes": {k: redact(v) for k, v in vars(error).items() if type(v) in _SCALAR_TYPES},
    }


def decode_exception(data: dict[str, Any]) -> Exception:
    """An instance of the recorded class, or of its nearest base that this process can create.

    Only classes that are already defined are used: a record never causes an import.
    """
    classes = {_get_class_name(cls): cls for cls in _iter_subclasses(Exception)}
    for cls in filter(None, map(classes.get, data["types"])):
        with suppress(Exception):
            error = cls.__new__(cls, *data["args"])  # `__init__` may take other arguments.
            error.args = error.args or tuple(data["args"])
            vars(error).update(data["attributes"])
            str(error)  # It may read an attribute that was not recorded.
            return error
    return Exception(data["message"])


def is_outcome_unknown(data: dict[str, Any]) -> bool:
    """Whether a step that raised the recorded exception may still have taken effect."""
    return any(_get_class_name(cls) in data["types"] for cls in (OutcomeUnknown, TimeoutError))


def _get_class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _iter_subclasses(cls: type[Exception]) -> Iterator[type[Exception]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _iter_subclasses(subclass)
