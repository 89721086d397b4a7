"""Rescoring a query's candidates by their own text. It needs no further search."""

import re
import unicodedata

from ._queries import UNSPACED_CHARACTER
from ._ranking import Scored

_MAX_RESCORED_COUNT = 100
_PINNED_COUNT = 2
_NEIGHBOR_COUNT = 5
_PHRASE_WEIGHT = 0.1

_TERM = re.compile(r"\w+(?:[-./:]\w+)*")
_LONGEST_PLAIN_NUMBER = 4  # digits; years and amounts are not codes


def rescore_candidates(query: str, scored: Scored) -> Scored:
    """Reorder `scored`, which is sorted by descending score. Scores stay between 0 and 1."""
    if code_scores := _by_codes(query, scored):
        pairs = zip(scored, code_scores, strict=True)
        return _sort_by_score([(hit, (2 * score + extra) / 3) for (hit, score), extra in pairs])
    if len(scored) < 2:
        return scored
    rest = [(hit, score / (1 + _PHRASE_WEIGHT)) for hit, score in scored[_MAX_RESCORED_COUNT:]]
    return _regularize_scores(query, scored[:_MAX_RESCORED_COUNT]) + rest


def _regularize_scores(query: str, scored: Scored) -> Scored:
    """Add a score for the query's phrases, then average each score with its nearest neighbors'.

    Similar passages tend to be relevant to the same queries. That must not displace an exact
    match that resembles nothing else, so the first `_PINNED_COUNT` hits keep their ranks.
    """
    import numpy as np

    from ._similarity import compare_texts

    phrase_scores, similarities = compare_texts(query, [hit.content for hit, _ in scored])
    scores = np.array([score for _, score in scored])
    scores = (scores + _PHRASE_WEIGHT * phrase_scores) / (1 + _PHRASE_WEIGHT)
    cutoffs = np.sort(similarities)[:, -min(_NEIGHBOR_COUNT, len(scored)), None]
    weights = np.where(similarities >= cutoffs, similarities, 0.0)
    totals = weights.sum(axis=1)
    means = np.divide((weights * scores).sum(axis=1), totals, out=scores.copy(), where=totals > 0)
    # Rounding keeps equal texts tied, whatever the order of summation.
    order = np.argsort(-scores.round(9), kind="stable")
    pinned, others = order[:_PINNED_COUNT], order[_PINNED_COUNT:]
    scores[others] = (scores[others] + means[others]) / 2
    scores[pinned] = scores[pinned].clip(min=scores[others].max(initial=0.0))
    return _sort_by_score([(scored[i][0], round(float(scores[i]), 9)) for i in order.tolist()])


def _sort_by_score(scored: Scored) -> Scored:
    return sorted(scored, key=lambda pair: -pair[1])


def _by_codes(query: str, scored: Scored) -> list[float]:
    """The share of the query's codes that each candidate spells out, or nothing if none has any.

    Embedders hardly tell "INV-2026-0311" from its neighbours, and to BM25 "2.1.3" is "3.2.1".
    """
    codes = [
        (term, re.compile(rf"(?<!\d)(?<!\d\.){re.escape(term)}(?!\w|\.\d)"))
        for term in set(_TERM.findall(_folded(query)))
        if _is_code(term)
    ]
    if not codes:
        return []
    texts = (_folded(f"{hit.metadata.get('heading') or ''}\n{hit.content}") for hit, _ in scored)
    shares = [
        sum(code in text and bool(whole.search(text)) for code, whole in codes) / len(codes)
        for text in texts
    ]
    return shares if any(shares) else []


def _is_code(term: str) -> bool:
    if term.isdigit():
        return len(term) > _LONGEST_PLAIN_NUMBER
    return len(term) > 3 and any(map(str.isdigit, term))


def _folded(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).lower()
    return text if text.isascii() else re.sub(UNSPACED_CHARACTER, " ", text)
