"""Repairs to words that PDFium reports with a detached accent, or without a space between them."""

import re
import unicodedata
from itertools import pairwise

from .pdf_glyphs import Glyph

_COMBINING_MARKS = dict(
    zip(
        "\xb4\xa8\xb8\u02c6\u02c7\u02d8\u02da\u02dc\u02dd",
        "\u0301\u0308\u0327\u0302\u030c\u0306\u030a\u0303\u030b",
        strict=True,
    )
)
_SPACING_ACCENT = re.compile(f"[{''.join(_COMBINING_MARKS)}]")
_MAX_ACCENT_DISTANCE = 150  # In glyphs. An accent may be drawn after the rest of its line.

_JOINED_WORDS = re.compile(r"(?<![a-zA-Z])[a-zA-Z][a-z]{19}")
_MIN_JOINED_COUNT = 5
_MIN_WORD_GAP = 0.15  # As a multiple of the glyph's height.


def has_spacing_accents(text: str) -> bool:
    """Whether `text` has an accent that is a character of its own, as TeX draws them."""
    return _SPACING_ACCENT.search(text) is not None


def attach_accents(glyphs: list[Glyph]) -> list[Glyph]:
    """Compose each spacing accent with the letter that it is drawn on."""
    glyphs, removed_indexes = glyphs.copy(), set()
    for index, (accent, box) in enumerate(glyphs):
        if not (mark := _COMBINING_MARKS.get(accent)):
            continue
        center = (box.left + box.right) / 2
        point = box._replace(left=center, right=center)
        first, last = max(0, index - _MAX_ACCENT_DISTANCE), min(len(glyphs), index + 3)
        for other in reversed(range(first, last)):
            letter = glyphs[other]
            if letter.box.overlaps(point) and letter.text.isalpha():
                composed = unicodedata.normalize("NFC", letter.text.replace("\u0131", "i") + mark)
                if len(composed) == 1:
                    glyphs[other] = Glyph(composed, letter.box)
                    removed_indexes.add(index)
                    break
    return [glyph for index, glyph in enumerate(glyphs) if index not in removed_indexes]


def has_joined_words(text: str) -> bool:
    """Whether `text` has so few spaces that PDFium has probably missed some."""
    if text.count(" ") * 10 > len(text):
        return False
    return len(_JOINED_WORDS.findall(text)) >= _MIN_JOINED_COUNT


def insert_spaces(glyphs: list[Glyph]) -> list[Glyph]:
    """Insert a space at each gap before a letter. PDFium does so only for a wider one."""
    spaced = glyphs[:1]
    for previous, glyph in pairwise(glyphs):
        box = glyph.box
        is_gap = box.left - previous.box.right > _MIN_WORD_GAP * (box.top - box.bottom)
        if is_gap and glyph.text.isalpha() and not previous.text.isspace():
            spaced.append(Glyph(" ", box._replace(right=box.left)))
        spaced.append(glyph)
    return spaced
