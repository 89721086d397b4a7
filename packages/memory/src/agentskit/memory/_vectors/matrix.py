"""Exact search among the rows of a numpy matrix."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any


def nearest_rows(
    matrices: Sequence[Any], among: Iterable[int] | None, vector: array[float], count: int
) -> Iterable[tuple[int, float]]:
    """The place and dot product of the best `count` rows, of `among` or of all, in any order.

    Rows are numbered as if `matrices` were concatenated.
    """
    import numpy

    # A matrix product can give equal rows different last digits, and so break their tie.
    query = numpy.asarray(vector)
    scores = numpy.concatenate([numpy.einsum("ij,j->i", matrix, query) for matrix in matrices])
    places = numpy.arange(len(scores)) if among is None else numpy.fromiter(among, int)
    scores = scores[places]
    best = scores.argpartition(-count)[-count:] if len(places) > count else slice(None)
    return zip(places[best].tolist(), scores[best].tolist(), strict=True)
