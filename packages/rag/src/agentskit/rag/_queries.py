"""What is searched for, given what was asked."""

import re

_MAX_QUERY = 2_000  # characters; every embedder takes this many

# English pronouns, determiners, auxiliaries, prepositions and conjunctions. Many, such as "what"
# and "my", are common in questions and rare in documents, so BM25 would weigh them heavily.
_GRAMMAR = """
a about after all also am among an and any anybody anyone anything are as at be because been
before being between both but by can could did do does doing during each either else for from had
has have having he her here hers him his how i if in into is it its just me might more most much
must my no nor not of on onto or other our ours please s shall she should so some somebody someone
something such t than that the their theirs them then there these they this those through to too
upon us very was we were what when where whether which while who whom whose why will with would you
your yours
"""
STOP_WORDS = frozenset(_GRAMMAR.split())

_IDEOGRAPHS = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_CJK = f"{_IDEOGRAPHS}\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\uac00-\ud7a3"
# Thai, Lao, Myanmar and Khmer.
_ALPHABETS = "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0edf\u1000-\u103f\u1780-\u17d3"
UNSPACED_CHARACTER = f"[{_CJK}{_ALPHABETS}]"
"""A pattern for one character of a script that puts no spaces between words."""


def list_phrases(query: str) -> list[str]:
    """Return what to look up for `query`: its words, and the n-grams of its unspaced runs.

    These are the n-grams that agentskit-memory's own keyword search uses.
    """
    phrases = re.findall(r"\w+", re.sub(UNSPACED_CHARACTER, " ", query))
    for characters, max_size in ((_CJK, 2), (_ALPHABETS, 3)):
        for run in re.findall(f"[{characters}]+", query):
            size = min(len(run), max_size)
            phrases += [run[start : start + size] for start in range(len(run) - size + 1)]
    # In Japanese, one ideograph between kana is a word.
    phrases += [run for run in re.findall(f"[{_IDEOGRAPHS}]+", query) if len(run) == 1]
    return list(dict.fromkeys(phrases))


def shorten(query: str) -> str:
    """A long query's two ends, since a question comes before or after what is pasted with it."""
    half = _MAX_QUERY // 2
    return query if len(query) <= _MAX_QUERY else f"{query[:half]} {query[-half:]}"


def key_words(query: str) -> str:
    """The query without its grammar. A word in capitals, such as "US" or "WHO", is a name."""

    def kept(found: re.Match[str]) -> str:
        word = found[0]
        is_name = len(word) > 1 and word.isupper() and not shouted
        return "" if word.lower() in STOP_WORDS and not is_name else word

    shouted = query.isupper() and " " in query
    return re.sub(r"\w+", kept, query)
