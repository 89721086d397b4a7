"""PDF tables that have no rules, found by the alignment of their cells.

A table is rewritten only where plain text would shift a value to another column.
"""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from .grid import Cell, format_grid
from .pdf_glyphs import Box
from .values import is_data, is_typed

# Each of these is a multiple of the line's height.
_MIN_CELL_GAP = 0.7
_MAX_PROSE_CHARACTER_WIDTH = 0.47  # A line that is denser than this has no gap worth measuring.
_MAX_ROW_DISTANCE = 4

_MIN_COLUMN_COUNT = 3
_MAX_COLUMN_COUNT = 50
_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")
_WORD = re.compile(r"(?:[$€£¥] )?\S+")  # Accounts align a currency sign apart from its amount.


class _Span(NamedTuple):
    """A range of the page's text, and its horizontal extent."""

    start: int
    end: int
    left: float
    right: float


type _Row = list[_Span]


def replace_aligned_tables(text: str, get_box: Callable[[int], Box]) -> str:
    """Replace each table in `text` that has an empty or merged cell with a Markdown table.

    `get_box` gives the box of the character at an index of `text`.
    """
    parts, offset = [], 0
    for rows in _find_tables(_read_lines(text, get_box)):
        if grid := _build_grid(rows, text):
            parts += [text[offset : rows[0][0].start], f"\n{format_grid(grid, 0)}\n"]
            offset = rows[-1][-1].end
    return "".join([*parts, text[offset:]])


def _read_lines(text: str, get_box: Callable[[int], Box]) -> list[tuple[Box, _Row]]:
    """The box of each line's first character, and the line's cells."""
    lines: list[tuple[Box, _Row]] = []
    for match in _LINE.finditer(text):
        start, end = match.span()
        box, right = get_box(start), get_box(end - 1).right
        height = box.top - box.bottom
        cells = [_Span(start, end, box.left, right)]
        if right - box.left > _MAX_PROSE_CHARACTER_WIDTH * height * (end - start):
            words = [
                _Span(first, last, get_box(first).left, get_box(last - 1).right)
                for first, last in (word.span() for word in _WORD.finditer(text, start, end))
            ]
            cells = _join_words(words, _MIN_CELL_GAP * height)
        # PDFium may put a cell of one character on a line of its own.
        is_level = lines and abs(lines[-1][0].top - box.top) < height / 4
        if is_level and box.left - lines[-1][1][-1].right >= _MIN_CELL_GAP * height:
            lines[-1][1].extend(cells)
        else:
            lines.append((box, cells))
    return lines


def _find_tables(lines: list[tuple[Box, _Row]]) -> Iterator[list[_Row]]:
    """Each run of lines that have several cells. One line with a single cell does not end it."""
    rows: list[_Row] = []
    previous_top = 0.0
    for box, cells in lines:
        is_adjacent = abs(previous_top - box.top) <= _MAX_ROW_DISTANCE * (box.top - box.bottom)
        if rows and (not is_adjacent or len(cells) == len(rows[-1]) == 1):
            yield rows[:-1] if len(rows[-1]) == 1 else rows
            rows = []
        if rows or len(cells) > 1:
            rows.append(cells)
        previous_top = box.top
    if rows:
        yield rows[:-1] if len(rows[-1]) == 1 else rows


def _join_words(words: list[_Span], min_gap: float) -> _Row:
    cells = words[:1]
    for word in words[1:]:
        if word.left - cells[-1].right >= min_gap:
            cells.append(word)
        else:
            cells[-1] = _Span(cells[-1].start, word.end, cells[-1].left, word.right)
    return cells


def _build_grid(rows: list[_Row], text: str) -> list[list[Cell | None]] | None:
    """The cells by column, or `None` if their alignment is ambiguous or no value would shift."""
    if len(rows) < 2 or not (columns := _find_columns(rows)):
        return None
    grid: list[list[Cell | None]] = []
    has_shifted_value, multi_cell_row_count = False, sum(len(row) > 1 for row in rows)
    for row_index, row in enumerate(rows):
        cells: list[Cell | None] = []
        grid.append(cells)
        is_split = "\n" in text[row[0].start : row[-1].end]
        for ordinal, span in enumerate(row):
            content = " ".join(text[span.start : span.end].split())
            indexes = [i for i, (a, b) in enumerate(columns) if span.left < b and a < span.right]
            if not indexes and is_typed(content):  # It is right-aligned, and its header is not.
                indexes = [i for i, (left, _) in enumerate(columns) if left < span.left][-1:]
            is_merged_value = len(indexes) > 1 and is_data(content)
            if not indexes or indexes[0] < len(cells) or is_merged_value:
                return None
            cells += [None] * (indexes[0] - len(cells))
            cells += [Cell(content, row_index, indexes[0])] * len(indexes)
            if len(row) > 1 and (indexes[0] != ordinal or is_split):
                # Two lines of text often align by chance, as in a page's footer.
                has_shifted_value |= multi_cell_row_count > 2 or is_typed(content)
    is_dense = 2 * sum(map(len, rows)) >= len(rows) * len(columns)
    return grid if has_shifted_value and is_dense else None


def _find_columns(rows: list[_Row]) -> list[tuple[float, float]]:
    """The extent of each column, from the rows that have the most cells."""
    # The header may have no name for the column of row labels.
    header_left = rows[0][0].left
    labels = [row[0] for row in rows if len(row) > 1 and row[0].right < header_left]
    if labels:
        label_right = max(label.right for label in labels)
        rows = [row[1:] if row[0].left < label_right else row for row in rows]
    cell_count = max(map(len, rows))
    groups = [*zip(*(row for row in rows if len(row) == cell_count), strict=True)]
    columns = [
        (min(cell.left for cell in cells), max(cell.right for cell in cells))
        for cells in ([labels, *groups] if labels else groups)
    ]
    is_ordered = all(previous[1] < column[0] for previous, column in pairwise(columns))
    return columns if is_ordered and _MIN_COLUMN_COUNT <= len(columns) <= _MAX_COLUMN_COUNT else []
