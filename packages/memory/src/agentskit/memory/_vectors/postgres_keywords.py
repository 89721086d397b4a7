"""BM25 in Postgres, scoring a bounded number of rows however common the query's words are.

Postgres keeps no document frequencies and cannot return matches best first. So the frequencies
of common words are estimated from a sample, and the GIN index selects the candidates: all rows
with a rare word, and the rows with the highest-scoring combinations of common words.
"""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from .store import Hit

Execute = Callable[[str, dict[str, Any]], Awaitable[list[Any]]]
"""Runs an SQL template that has `{table}` and `{passes}` in it, and returns its rows."""

_MAX_TEXT_BYTES = 500_000  # A tsvector cannot exceed a megabyte.
_SAMPLE_SIZE = 512
_CANDIDATE_BUDGET = 1_000
_MAX_COMBINED_WORDS = 8

PLANNER_SETTINGS = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
"""The planner does not count the cost of decompressing `terms` in a sequential scan."""

TERMS_AND_SIZE = """
to_tsvector('english', words) AS lexemes, LATERAL (
    SELECT lexemes || array_to_tsvector(
        coalesce(array_agg(lexeme || ':2') FILTER (WHERE cardinality(positions) >= 2), '{{}}')
        || array_agg(lexeme || ':4') FILTER (WHERE cardinality(positions) >= 4)
    ) AS terms, coalesce(sum(cardinality(positions)), 0) AS size
    FROM unnest(lexemes)
) AS analysis
"""
"""Derives a row's `terms` and `size` from `words`.

A word that occurs at least 2 or 4 times also gets the lexeme `word:2` or `word:4`, which lets
the index select rows by term frequency.
"""

# Keys are hashes, so the first rows by key are a uniform sample, and the last of their keys
# gives an estimate of the row count. The sample keeps only the query's words, to stay in memory.
_STATISTICS = """
WITH requested AS MATERIALIZED (
    SELECT tsvector_to_array(to_tsvector('english', %(words)s)) AS lexemes
), sample AS MATERIALIZED (
    SELECT key, size, ts_filter(setweight(terms, 'A', lexemes), '{{a}}') AS terms, passes
    FROM requested, (
        SELECT key, size, terms, {passes} AS passes FROM {table} ORDER BY key LIMIT %(sample_size)s
    ) AS first_rows
), totals AS MATERIALIZED (
    SELECT count(*)::float AS sample_count, avg(size)::float AS average_size,
        (count(*) FILTER (WHERE passes) + 1.0)::float / (count(*) + 1) AS selectivity,
        CASE WHEN count(*) < %(sample_size)s THEN count(*)::float ELSE greatest(
            count(*), count(*) * 2.0 ^ 48 / (('x' || left(max(key), 12))::bit(48)::bigint + 1)
        )::float END AS row_count
    FROM sample
), estimates AS MATERIALIZED (
    SELECT lexeme, query,
        (SELECT count(*) FROM sample WHERE terms @@ query) * row_count / sample_count AS estimate
    FROM requested, unnest(lexemes) AS lexeme, totals,
        LATERAL (SELECT quote_literal(lexeme)::tsquery AS query OFFSET 0) AS parsed
    WHERE sample_count > 0
)
SELECT lexeme, CASE WHEN estimate > %(budget)s OR sample_count < %(sample_size)s THEN estimate
    ELSE (SELECT count(*) FROM {table} WHERE terms @@ query) END,
    row_count, average_size, selectivity
FROM estimates, totals
"""

_ALL_MATCHES = "(SELECT ctid FROM {table} WHERE terms @@ %(NAME)s::tsquery AND {passes})"
_SHORTEST_MATCHES = f"{_ALL_MATCHES[:-1]} ORDER BY size LIMIT %(NAME_limit)s)"

# k1 = 1.2 and b = 0.75. Marking the query's words in a row and keeping only those is far
# quicker than unnesting all of the row's.
_SCORES = """
SELECT record, score FROM (
    SELECT key, (
        SELECT sum(
            (%(weights)s::float[])[array_position(%(lexemes)s::text[], lexeme)]
            * cardinality(positions) * 2.2
            / (cardinality(positions) + 0.3 + 0.9 * size / %(average_size)s::float)
        )
        FROM unnest(ts_filter(setweight(terms, 'A', %(lexemes)s::text[]), '{{a}}'))
    ) AS score
    FROM {table} WHERE ctid = ANY(ARRAY(CANDIDATES))
    ORDER BY score DESC, key LIMIT %(count)s
) AS best JOIN {table} USING (key)
"""


class _Word(NamedTuple):
    lexeme: str
    weight: float
    fraction: float  # of the rows that contain it


class _CandidateQuery(NamedTuple):
    tsquery: str
    limit: int | None = None  # If set, only this many of the shortest rows are taken.


def extract_words(text: str) -> str:
    """Postgres would take "and/or" for a path, and skip whatever looks like a tag."""
    return re.sub(r"\W+", " ", text.encode()[:_MAX_TEXT_BYTES].decode(errors="ignore"))


async def search_keywords(execute: Execute, words: str, count: int) -> Sequence[Hit]:
    """Return the best `count` rows for `words`, in any order."""
    budget = max(_CANDIDATE_BUDGET, 4 * count)
    parameters = {"words": words, "sample_size": _SAMPLE_SIZE, "budget": budget}
    if not (statistics := [row for row in await execute(_STATISTICS, parameters) if row[1]]):
        return []
    row_count, average_size, selectivity = statistics[0][2:]
    query_words = [
        _Word(
            lexeme, math.log(1 + (max(row_count - n, 0) + 0.5) / (n + 0.5)), min(n / row_count, 1)
        )
        for lexeme, n, *_ in sorted(statistics, key=lambda row: (row[1], row[0]))
    ]
    while True:
        queries = _plan_candidates(query_words, row_count * selectivity, budget)
        parameters = {
            "lexemes": [word.lexeme for word in query_words],
            "weights": [word.weight for word in query_words],
            "average_size": average_size or 1.0,
            "count": count,
        }
        selects = []
        for index, (tsquery, limit) in enumerate(queries):
            parameters |= {f"q{index}": tsquery, f"q{index}_limit": limit}
            selects.append(
                (_SHORTEST_MATCHES if limit else _ALL_MATCHES).replace("NAME", f"q{index}")
            )
        hits = await execute(_SCORES.replace("CANDIDATES", " UNION ".join(selects)), parameters)
        if len(hits) == count or not any(query.limit for query in queries):
            return hits
        budget *= 8  # The estimates were too high, so unscored matches could fill the list.


def _plan_candidates(words: list[_Word], row_count: float, budget: int) -> list[_CandidateQuery]:
    """Choose queries that match a few times `budget` rows. `words` are sorted rarest first."""
    rare_count, unmatched_fraction = 0, 1.0
    for word in words:
        unmatched_fraction *= 1 - word.fraction
        if row_count * (1 - unmatched_fraction) > budget:
            break
        rare_count += 1
    queries = [_CandidateQuery(_join_words(words[:rare_count], "|"))] if rare_count else []
    common_words = words[rare_count : rare_count + _MAX_COMBINED_WORDS]
    if not common_words:
        return queries

    # Take combinations in order of weight, assuming that words occur independently.
    subsets = [
        frozenset(subset)
        for size in range(len(common_words), 0, -1)
        for subset in combinations(common_words, size)
    ]
    subsets.sort(key=lambda subset: -math.fsum(word.weight for word in subset))
    accepted: list[frozenset[_Word]] = []
    expected_count = 0.0
    for subset in subsets:
        fractions = (w.fraction if w in subset else 1 - w.fraction for w in common_words)
        if (expected_count := expected_count + row_count * math.prod(fractions)) > budget:
            break
        accepted = [other for other in accepted if not subset < other] + [subset]
    if accepted:
        tsquery = "|".join(_join_words(sorted(other), "&") for other in accepted)
        queries.append(_CandidateQuery(tsquery, 2 * budget))

    # Of the combination that exceeds the budget, the best rows are short or repeat a word.
    all_words = _join_words(sorted(subset), "&")
    queries.append(_CandidateQuery(all_words, budget // 4))
    for suffix in (":2", ":4"):
        repeated = _join_words(common_words, "|", suffix)
        queries.append(_CandidateQuery(f"{all_words}&({repeated})", budget // 4))
    return queries


def _join_words(words: Sequence[_Word], operator: str, suffix: str = "") -> str:
    # `extract_words` leaves no quote or backslash in a lexeme.
    return operator.join(f"'{word.lexeme}{suffix}'" for word in words)
