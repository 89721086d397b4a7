"""Keyword search in scripts that put no spaces between words, by character n-grams.

Each n-gram is written as an ASCII token, since the databases' tokenizers drop or split on some
of these characters, depending on their locale.
"""

import re

_IDEOGRAPHS = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA_AND_HANGUL = "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\uac00-\ud7a3"
# Thai, Lao, Myanmar and Khmer. A letter says less than an ideograph, so the n-grams are longer.
_ALPHABETS = "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0edf\u1000-\u103f\u1780-\u17d3"

UNSPACED_CHARACTER = f"[{_IDEOGRAPHS}{_KANA_AND_HANGUL}{_ALPHABETS}]"

_RUN = re.compile(f"(?P<cjk>[{_IDEOGRAPHS}{_KANA_AND_HANGUL}]+)|[{_ALPHABETS}]+")
# In Japanese, one ideograph between kana is a word.
_LONE_IDEOGRAPH = re.compile(f"(?<![{_IDEOGRAPHS}])[{_IDEOGRAPHS}](?![{_IDEOGRAPHS}])")


def expand_document(text: str) -> str:
    """Replace each unspaced run in `text` with every n-gram that a query may ask for."""

    def expand_run(run: re.Match[str]) -> str:
        sizes = (1, 2) if run["cjk"] or len(run[0]) == 1 else (2, 3)
        return _encode([ngram for size in sizes for ngram in _list_ngrams(run[0], size)])

    return text if text.isascii() else _RUN.sub(expand_run, text)


def expand_query(text: str) -> str:
    """Replace each unspaced run in `text` with its longest indexed n-grams."""

    def expand_run(run: re.Match[str]) -> str:
        ngrams = _list_ngrams(run[0], min(len(run[0]), 2 if run["cjk"] else 3))
        return _encode(list(dict.fromkeys(ngrams + _LONE_IDEOGRAPH.findall(run[0]))))

    return _RUN.sub(expand_run, text)


def _list_ngrams(run: str, size: int) -> list[str]:
    return [run[start : start + size] for start in range(len(run) - size + 1)]


def _encode(ngrams: list[str]) -> str:
    # The final digit keeps a stemmer from removing a final "e" or "ed".
    return f" {' '.join(f'u{ngram.encode("utf-16-be").hex()}0' for ngram in ngrams)} "
