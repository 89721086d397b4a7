"""Deciding which of a node's edges its output takes. Nothing here evaluates code or patterns."""

import json
import math
import reprlib
from collections.abc import Iterable
from typing import Any

from ._pipeline import Condition, Edge

NUMERIC = ("greaterThan", "lessThan")

# Asked for one word, models also write "**Yes.**" and the like.
_DRESSING = " \t\r\n\"'`*"


def is_taken(edge: Edge, output: str, siblings: Iterable[Edge]) -> bool:
    """Whether `output` travels along `edge`. `siblings` are the forward edges from its source.

    An output that cannot be tested raises `ValueError`, since either answer would be a guess.
    """
    try:
        if not edge.condition or edge.condition.op != "otherwise":
            return not edge.condition or _holds(edge.condition, output)
        others = (other.condition for other in siblings if other.condition)
        return not any(_holds(other, output) for other in others if other.op != "otherwise")
    except ValueError as error:
        raise ValueError(
            f"A condition cannot test the output of {edge.source!r}: {error}. "
            "Change that node's prompt, or the condition."
        ) from None


def number_in(text: str) -> float:
    """The finite number that `text` spells, or `ValueError`."""
    try:
        if math.isfinite(number := float(_bare(text))):
            return number
    except ValueError:
        pass
    raise ValueError(f"{reprlib.repr(text)} is not a number")


def _holds(condition: Condition, output: str) -> bool:
    text = format_value(parse_field(output, condition.field)) if condition.field else output
    value = condition.value
    match condition.op:
        case "greaterThan":
            return number_in(text) > number_in(value)
        case "lessThan":
            return number_in(text) < number_in(value)
        case "startsWith":
            return text.lstrip(_DRESSING).casefold().startswith(value.strip(_DRESSING).casefold())
        case "equals" | "notEquals":
            return (_bare(text) == _bare(value)) == (condition.op == "equals")
        case _:
            return (value.strip().casefold() in text.casefold()) == (condition.op == "contains")


def _bare(text: str) -> str:
    return text.lstrip(_DRESSING).rstrip(f"{_DRESSING}.!").casefold()


def parse_field(output: str, path: str | None) -> Any:
    """The JSON value in `output`, or the one at the dotted `path` in it, or `ValueError`."""
    unfenced = output.strip().removeprefix("```json").strip("`")
    try:
        value: Any = json.loads(unfenced)
    except ValueError, RecursionError:
        raise ValueError(f"{reprlib.repr(output)} is not JSON") from None
    try:
        for step in path.split(".") if path else ():
            value = value[int(step) if isinstance(value, list) else step]
    except LookupError, TypeError, ValueError:
        raise ValueError(f"it has no field {path!r}") from None
    return value


def format_value(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
