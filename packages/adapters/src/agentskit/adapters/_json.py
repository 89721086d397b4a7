"""JSON on the wire."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

JSON = dict[str, Any]

UNREADABLE = (ValueError, RecursionError, msgspec.MsgspecError)
"""What decoding raises for text that is not the expected JSON."""

_JOINED_BYTES = 256 * 2**10  # Up to this, one more copy costs less than an object for each item.

loads = msgspec.json.decode


def loads_leniently(text: str) -> Any:
    """For what `loads` refuses: servers write `-Infinity`, and halves of surrogate pairs."""
    return json.loads(text, parse_constant=lambda _: None)


def dumps(value: Any) -> bytes:
    """Compact UTF-8. Half of a surrogate pair, as in an odd file name, becomes U+FFFD."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_without_surrogates(value))


def array(items: Sequence[bytes]) -> list[msgspec.Raw]:
    """An array of values that are encoded already, for `dumps`. Empty items are left out."""
    if sum(map(len, items)) > _JOINED_BYTES:
        return list(map(msgspec.Raw, filter(None, items)))
    return [msgspec.Raw(b",".join(filter(None, items)))]


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return dict(map(_without_surrogates, value.items()))
    return list(map(_without_surrogates, value)) if isinstance(value, list | tuple) else value


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"{type(value).__name__} is not a JSON value")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
