"""The reading order of PDF lines that have right-to-left text, derived from glyph positions.

PDFium's own order depends on how the producer wrote the line, and reverses ligatures and words.
"""

import math
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator
from functools import cache
from itertools import groupby, pairwise

from .pdf_glyphs import Box, Glyph

RIGHT_TO_LEFT = re.compile("[\u05d0-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")

_MIN_WORD_GAP, _MIN_INFERRED_WORD_GAP = 0.18, 0.1  # As fractions of the line's height.
_PRESENTATION_FORM = re.compile("[\ufb1d-\ufdff\ufe70-\ufefc]")
# These match a string with one class for each glyph: see `_classify_glyph`.
_LEFT_TO_RIGHT_RUN = re.compile(r"(?:N+(?:SN+)*)?L(?:[^R]*[LN])?%?|\$?N+(?:SN+)*[%$]?|.")
_RIGHT_TO_LEFT_RUN = re.compile(r"R(?:[^L]*R)?|.")
_GLYPH_CLASSES = {"R": "R", "AL": "R", "L": "L", "EN": "N", "AN": "N", "CS": "S", "ES": "S"}
_BRACKET_PAIRS = {bracket: pair for pair in ("()", "[]", "{}") for bracket in pair}


def reorder_glyphs(glyphs: list[Glyph]) -> list[Glyph]:
    """Put each horizontal line that has right-to-left text in logical order."""
    classes = [_classify_glyph(glyph) for glyph in glyphs]
    is_right_to_left_page = classes.count("R") >= classes.count("L")
    ordered: list[Glyph] = []
    for line in _split_lines(glyphs):
        if any(RIGHT_TO_LEFT.search(glyph.text) for glyph in line):
            line = [Glyph(_restore_ligature(glyph.text), glyph.box) for glyph in line]
            if _is_horizontal(line):
                line = _convert_to_logical_order(_sort_visually(line), is_right_to_left_page)
        ordered += [*line, Glyph("\n", line[-1].box)]
    return ordered


def _split_lines(glyphs: list[Glyph]) -> Iterator[list[Glyph]]:
    """PDFium's lines, joined where it broke one because the text moved left."""
    line: list[Glyph] = []
    for is_break, group in groupby(glyphs, lambda glyph: not glyph.text.strip("\r\n")):
        if not is_break:
            fragment = list(group)
            if line and not _share_line(_get_tallest_box(line[-20:]), _get_tallest_box(fragment)):
                yield line
                line = []
            line += [Glyph(" ", fragment[0].box._replace(right=fragment[0].box.left))] * bool(line)
            line += fragment
    if line:
        yield line


def _get_tallest_box(glyphs: list[Glyph]) -> Box:
    return max((glyph.box for glyph in glyphs), key=lambda box: box.top - box.bottom)


def _is_horizontal(line: list[Glyph]) -> bool:
    _, bottom, _, top = _get_tallest_box(line)
    height = top - bottom
    return all(bottom - height / 2 <= box.top and box.bottom <= top + height / 2 for _, box in line)


def _share_line(first: Box, second: Box) -> bool:
    overlap = min(first.top, second.top) - max(first.bottom, second.bottom)
    return overlap * 2 >= min(first.top - first.bottom, second.top - second.bottom)


def _restore_ligature(text: str) -> str:
    """PDFium reverses the characters of a glyph, unless it expanded a presentation form."""
    if len(text) > 1 and all(
        unicodedata.bidirectional(item) in ("R", "AL", "NSM") for item in text
    ):
        ligatures = _get_presentation_ligatures()
        is_in_order = text in ligatures and text[::-1] not in ligatures
        text = text if is_in_order or _is_mark(text[-1]) else text[::-1]
    return _PRESENTATION_FORM.sub(lambda form: unicodedata.normalize("NFKC", form[0]), text)


@cache
def _get_presentation_ligatures() -> set[str]:
    return {unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB1D, 0xFEFD)}


def _is_mark(text: str) -> bool:
    return all(unicodedata.category(character) == "Mn" for character in text)


def _get_center(glyph: Glyph) -> float:
    return (glyph.box.left + glyph.box.right) / 2


def _sort_visually(line: list[Glyph]) -> list[Glyph]:
    """Left to right, with each mark joined to its letter and a space in each gap."""
    # The spaces that PDFium infers have no width, and are placed by its own order.
    visible = [glyph for glyph in line if glyph.box.right > glyph.box.left or glyph.text.strip()]
    bases: list[Glyph] = []
    detached_marks = []
    for text, box in visible:
        if not _is_mark(text):
            bases.append(Glyph(text, box))
        elif bases and math.isclose(box.right, bases[-1].box.left, abs_tol=0.01):
            # PDFium divides a cluster's box among its characters, from right to left.
            bases[-1] = Glyph(bases[-1].text + text, bases[-1].box._replace(left=box.left))
        else:
            detached_marks.append(Glyph(text, box))
    if not bases:
        return line
    bases.sort(key=_get_center)
    left_edges = [glyph.box.left for glyph in bases]
    for mark in detached_marks:
        index = max(0, bisect(left_edges, _get_center(mark)) - 1)
        bases[index] = Glyph(bases[index].text + mark.text, bases[index].box)
    return _insert_spaces(bases, line)


def _insert_spaces(visual_line: list[Glyph], original_line: list[Glyph]) -> list[Glyph]:
    """Separate words at wide gaps, and at narrow ones where PDFium inferred a space."""
    _, bottom, _, top = _get_tallest_box(visual_line)
    inferred_boundaries = {
        neighbor.box
        for index, (text, box) in enumerate(original_line)
        if text == " " and box.left == box.right
        for neighbor in original_line[max(0, index - 1) : index + 2]
    }
    spaced = visual_line[:1]
    for left, right in pairwise(visual_line):
        gap = right.box.left - left.box.right
        is_inferred = left.box in inferred_boundaries or right.box in inferred_boundaries
        is_word_boundary = (
            gap > _MIN_WORD_GAP * (top - bottom)
            or (is_inferred and gap > _MIN_INFERRED_WORD_GAP * (top - bottom))
            # Microsoft Word draws the space after a Latin word or a number on its other side.
            or (_classify_glyph(left) == "R" and _classify_glyph(right) in "LN")
        )
        if is_word_boundary and left.text.strip() and right.text.strip():
            spaced.append(Glyph(" ", right.box))
        spaced.append(right)
    return spaced


def _classify_glyph(glyph: Glyph) -> str:
    """R, L, N for a digit, S for a number separator, % or $ for a unit, and a space otherwise."""
    character = glyph.text.strip()[:1] or " "
    if character == "%" or unicodedata.category(character) == "Sc":
        return "%" if character == "%" else "$"
    return _GLYPH_CLASSES.get(unicodedata.bidirectional(character), " ")


def _convert_to_logical_order(line: list[Glyph], is_right_to_left_page: bool) -> list[Glyph]:
    """Invert the Unicode bidirectional algorithm, for two levels of embedding."""
    classes = "".join(map(_classify_glyph, line))
    letters = re.sub("[^RL]", "", classes)
    # A line with the same direction at both ends has that direction.
    if letters[:1] == "R" if letters[:1] == letters[-1:] else is_right_to_left_page:
        return _reverse_runs(line, classes)
    return [
        glyph
        for run in _RIGHT_TO_LEFT_RUN.finditer(classes)
        for glyph in _reverse_runs(line[run.start() : run.end()], run[0])
    ]


def _reverse_runs(line: list[Glyph], classes: str) -> list[Glyph]:
    runs = [line[run.start() : run.end()] for run in _LEFT_TO_RIGHT_RUN.finditer(classes)]
    glyphs = [glyph for run in reversed(runs) for glyph in run]
    # Producers disagree on whether a mirrored bracket maps to its shape or to its meaning.
    for index, (text, box) in enumerate(glyphs):
        if pair := _BRACKET_PAIRS.get(text):
            follows_word = index > 0 and glyphs[index - 1].text[0].isalnum()
            precedes_word = index + 1 < len(glyphs) and glyphs[index + 1].text[0].isalnum()
            if follows_word != precedes_word:
                glyphs[index] = Glyph(pair[follows_word], box)
    return glyphs
