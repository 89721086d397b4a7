"""JSON as clients are sent it."""

import json

_encode_strictly = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=str).encode


def to_json(value: object) -> str:
    """One line of ASCII that JavaScript can parse, so NaN and infinity become strings."""
    try:
        return _encode_strictly(value)
    except ValueError:
        return _encode_strictly(json.loads(json.dumps(value, default=str), parse_constant=str))
