"""The little statistics that a report needs."""

import math
from collections.abc import Iterable, Sequence

_Z_95 = 1.959964


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval for a `share` of `count`. It stays honest for few cases, and at 100%."""
    if not count:
        return 0.0, 1.0
    weight = _Z_95**2 / count
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return 0.0 if share == 0 else centre - margin, 1.0 if share == 1 else centre + margin


def percentile(ordered: Sequence[float], rank: float) -> float:
    """The smallest value that `rank` percent of the values do not exceed, or 0 without any."""
    return ordered[max(math.ceil(rank * len(ordered) / 100) - 1, 0)] if ordered else 0.0


def sign_test(better: int, worse: int) -> float:
    """The chance of a split at least this uneven, if each change were a toss of a coin."""
    changes, ways, tail = better + worse, 1, 0
    for count in range(min(better, worse) + 1):
        tail += ways
        ways = ways * (changes - count) // (count + 1)
    return min(2 * tail / (1 << changes), 1.0)


def total(costs: Iterable[float | None]) -> float | None:
    """The sum, unless a part is unknown: without that part it would pass for the whole."""
    parts = list(costs)
    return None if None in parts else math.fsum(filter(None, parts))
