"""Lexical similarity among a query's candidates, vectorized since it runs on every query."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ._queries import UNSPACED_CHARACTER

_MAX_TEXT_LENGTH = 4_000
_PREFIX_LENGTH = 6  # Truncation is a language-independent approximation of stemming.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TEXT_INDEX_MASK = np.uint64(0xFFFF)
_MIN_FREQUENT_COUNT = 16
_BM25_K1 = 1.2
_SEPARATOR, _LETTER, _UNSPACED = range(3)

_Scores = NDArray[np.float64]


def compare_texts(query: str, texts: Sequence[str]) -> tuple[_Scores, _Scores]:
    """Return each text's phrase score for `query`, and the cosine of each pair of `texts`.

    Document frequencies are counted among `texts`, so the terms that all of them share, such as
    stop words and those of the query, have almost no weight.
    """
    hashes, text_indexes = _hash_words([*texts, query])
    is_candidate = text_indexes < len(texts)
    postings = hashes & ~_TEXT_INDEX_MASK | text_indexes.astype(np.uint64)
    return (
        _score_phrases(hashes, text_indexes, len(texts)),
        _compute_cosines(postings[is_candidate], len(texts)),
    )


def _score_phrases(
    hashes: NDArray[np.uint64], text_indexes: NDArray[np.intp], text_count: int
) -> _Scores:
    """Score the texts from 0 to 1 by the word bigrams of the query, which is the last text."""
    is_within_text = text_indexes[:-1] == text_indexes[1:]
    bigrams = (hashes[:-1] * _HASH_MULTIPLIER ^ hashes[1:])[is_within_text]
    text_indexes = text_indexes[1:][is_within_text]
    query_bigrams = np.unique(bigrams[text_indexes == text_count])
    is_match = np.isin(bigrams, query_bigrams) & (text_indexes < text_count)
    counts = np.zeros((text_count, len(query_bigrams)))
    np.add.at(counts, (text_indexes[is_match], query_bigrams.searchsorted(bigrams[is_match])), 1)
    weights = np.log((text_count + 1) / np.maximum(np.count_nonzero(counts, axis=0), 1))
    scores: _Scores = (weights * counts / (counts + _BM25_K1)).sum(axis=1)
    return scores / (scores.max() or 1.0)


def _compute_cosines(occurrences: NDArray[np.uint64], text_count: int) -> _Scores:
    """Return the TF-IDF cosines, with zeros on the diagonal.

    Each of `occurrences` is a word's hash, with the index of its text in the low 16 bits.
    """
    postings, term_frequencies = np.unique(occurrences, return_counts=True)
    text_indexes = (postings & _TEXT_INDEX_MASK).astype(np.intp)
    term_ends = np.flatnonzero(np.diff(postings | _TEXT_INDEX_MASK, append=np.uint64(0))) + 1
    document_frequencies = np.diff(term_ends, prepend=0)
    weights = np.log1p(term_frequencies) * np.repeat(
        np.log((text_count + 1) / document_frequencies), document_frequencies
    )
    weights /= np.sqrt(np.bincount(text_indexes, weights**2))[text_indexes]

    # Pair each posting with the later ones of its term. A dense product would start BLAS threads.
    positions = np.arange(len(postings))
    pair_counts = np.repeat(term_ends, document_frequencies) - positions - 1
    # The most frequent terms would make most of the pairs, and have the least weight.
    is_frequent = document_frequencies > max(text_count // 2, _MIN_FREQUENT_COUNT)
    pair_counts[np.repeat(is_frequent, document_frequencies)] = 0
    left = np.repeat(positions, pair_counts)
    right = np.arange(len(left)) + np.repeat(
        positions + 1 + pair_counts - pair_counts.cumsum(), pair_counts
    )
    cells = text_indexes[left] * text_count + text_indexes[right]
    upper = np.bincount(cells, weights[left] * weights[right], text_count**2)
    upper = upper.reshape(text_count, text_count)
    return np.add(upper, upper.T, dtype=np.float64)


def _hash_words(texts: Sequence[str]) -> tuple[NDArray[np.uint64], NDArray[np.intp]]:
    """Return the hash of each word's prefix, and the index of its text."""
    lowered = [text[:_MAX_TEXT_LENGTH].lower() for text in texts]
    joined = f" {' '.join(lowered)}{' ' * _PREFIX_LENGTH}"
    code_points = np.frombuffer(joined.encode("utf-32-le", "replace"), np.uint32)
    classes = _create_class_table().take(code_points, mode="clip")
    is_boundary = (classes[1:] != classes[:-1]) | (classes[1:] == _UNSPACED)
    boundaries = np.flatnonzero(is_boundary) + 1
    word_indexes = np.flatnonzero(classes[boundaries[:-1]] != _SEPARATOR)
    starts = boundaries[word_indexes]
    lengths = boundaries[word_indexes + 1] - starts
    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(_PREFIX_LENGTH):
        hashes += code_points[offset:].take(starts) * (offset < lengths)
        hashes *= _HASH_MULTIPLIER
    text_ends = np.cumsum([len(text) + 1 for text in lowered])
    word_counts = np.diff(starts.searchsorted(text_ends), prepend=0)
    return hashes, np.repeat(np.arange(len(texts)), word_counts)


@cache
def _create_class_table() -> NDArray[np.uint8]:
    """Return the class of each code point of the Basic Multilingual Plane."""
    characters = "".join(map(chr, range(0x10000)))
    table = np.array([unicodedata.category(c)[0] in "LMN" for c in characters], np.uint8)
    for match in re.finditer(f"{UNSPACED_CHARACTER}+", characters):
        table[match.start() : match.end()] = _UNSPACED
    return table
