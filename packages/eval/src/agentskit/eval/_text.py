"""Values as JSON and as text that is safe to show."""

import json
import re
from collections.abc import Mapping
from typing import Any

# Escape codes steer a terminal, direction marks reorder a line, and XML forbids most of the rest.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class FloatLiteral(float):
    """A number that keeps its source text, in which `3.10` differs from `3.1`."""

    text: str


def parse_float(text: str) -> float:
    """Parse a JSON number, as a `FloatLiteral` if its trailing zeros or digits would be lost."""
    if repr(value := float(text)) == text or "e" in text.lower():
        return value
    literal = FloatLiteral(value)
    literal.text = text
    return literal


def as_json(value: Any) -> Any:
    """`value` made of JSON's types only. Models and dataclasses become mappings."""
    if value is None or type(value) in (str, int, float, bool, FloatLiteral):
        return value
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    value = value.text if isinstance(value, FloatLiteral) else as_json(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def inert(text: str) -> str:
    """`text` without control characters, other than tabs and line feeds."""
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def brief(value: Any, width: int = 80) -> str:
    """`value` on one inert line of at most `width` characters."""
    line = " ".join(inert(as_text(value)[: width * 4]).split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def duration(seconds: float) -> str:
    """A time, in the unit that suits it."""
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def dollars(cost: float | None) -> str:
    """A cost, with enough digits that a small one is not shown as zero."""
    return "unknown" if cost is None else f"${cost:.{6 if 0 < cost < 0.01 else 4}f}"


def percent(share: float) -> str:
    """A share, never rounded to none or all."""
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < share < 1 else f"{share:.0%}"
