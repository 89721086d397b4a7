"""Filters that depend on who asks, and filters that narrow one another."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from agentskit.core import ConfigError, Filter

FilterSource = Filter | Callable[[Any], Filter] | None
"""A filter, or a function from the run's `context` to one."""


def resolve(context: object, *sources: FilterSource) -> dict[str, list[Any]] | None:
    """One filter that passes only what all of `sources` pass, with a list for every key."""
    merged: dict[str, list[Any]] = {}
    for source in sources:
        if source is None:
            continue
        filter = source(context) if callable(source) else source
        if not isinstance(filter, Mapping):
            # A function that forgot to return must not show everyone everything.
            raise ConfigError(
                f"A filter must be a mapping, not {type(filter).__name__}. To pass every "
                "document, give {}."
            )
        for key, wanted in filter.items():
            values = _values(key, wanted)
            merged[key] = [v for v in values if key not in merged or _among(v, merged[key])]
    return merged or None


def passes(metadata: Mapping[str, Any], filter: Filter) -> bool:
    """Whether metadata passes a filter that `resolve` gave."""
    return all(key in metadata and _among(metadata[key], filter[key]) for key in filter)


def _values(key: str, wanted: Any) -> list[Any]:
    values = list(wanted) if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
    for value in values:
        finite = isinstance(value, float) and math.isfinite(value)
        if not (finite or value is None or isinstance(value, str | int)):
            raise ConfigError(
                f"The filter on {key!r} is not supported: {type(value).__name__} is neither a "
                "JSON scalar to equal nor a list of them to be one of."
            )
    return values


def _among(value: Any, values: list[Any]) -> bool:
    # In Python True equals 1, and in JSON it does not.
    return value in values and any(
        value == other and isinstance(value, bool) == isinstance(other, bool) for other in values
    )
