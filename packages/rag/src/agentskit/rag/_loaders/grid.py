"""Tables with merged cells, rendered as Markdown in which every value is under its own column."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .section import create_size_error
from .values import is_data

MAX_TABLE_CELLS = 2_000_000
"""The most cells in all tables of one document, counting each position that a span covers."""

_MAX_INFERRED_HEADER_ROWS = 3
_MAX_REPEATED_LENGTH = 100
_PART_LENGTH = 450  # In characters. A part and its header fit one chunk, even if all are digits.
_UNESCAPED_PIPE = re.compile(r"(?<!\\)\|")


@dataclass(frozen=True, slots=True, eq=False)
class Cell:
    """A table cell. A merged cell is one object at each position that it covers."""

    text: str
    row: int
    column: int

    def get_text_at(self, row: int, column: int) -> str:
        """The text to show at a position. A long text is whole only at the cell's origin."""
        if len(self.text) <= _MAX_REPEATED_LENGTH or (row, column) == (self.row, self.column):
            return self.text
        return f"{self.text[:_MAX_REPEATED_LENGTH]}…"


type Grid = Sequence[Sequence[Cell | None]]


class CellBudget:
    """Enforces `MAX_TABLE_CELLS` across the tables of one document."""

    def __init__(self) -> None:
        self._cell_count = 0

    def reserve_cells(self, cell_count: int) -> None:
        """Count cells before they are allocated. Raises `UnreadableFile` past the limit."""
        self._cell_count += cell_count
        if self._cell_count > MAX_TABLE_CELLS:
            raise create_size_error(f"{MAX_TABLE_CELLS:,} table cells")


def format_grid(grid: Grid, header_row_count: int, *, inline: bool = False) -> str:
    """Render `grid` as Markdown tables that repeat the header, or on one line if `inline`.

    `header_row_count` is the number of rows that the document marks as a header, which may be 0.
    """
    # A column in which no text starts is padding, as is a row in which none does.
    origins = {cell for row in grid for cell in row if cell and cell.text}
    row_indexes = sorted({cell.row for cell in origins})
    column_indexes = sorted({cell.column for cell in origins})
    rows = [_expand_row(grid[index], index, column_indexes) for index in row_indexes]
    if inline:
        return "; ".join(", ".join(filter(None, row)) for row in rows)
    if not rows:
        return ""
    marked_count = sum(index < header_row_count for index in row_indexes)
    if not marked_count and any(map(is_data, rows[0])):  # Repeating it would make it a header.
        return "\n".join([format_header(rows[:1]), *map(format_row, rows[1:])])
    header_end = marked_count if 0 < marked_count < len(rows) else 1
    # A caption row, or a row that groups columns, is followed by the row that names them.
    while (
        header_end < min(_MAX_INFERRED_HEADER_ROWS, len(rows) - 1)
        and _spans_columns(grid[row_indexes[header_end - 1]], column_indexes)
        and not any(map(is_data, rows[header_end]))
    ):
        header_end += 1
    header = format_header(rows[:header_end])
    lines = [format_row(row) for row in rows[header_end:]]
    parts = ["\n".join([header, *lines[part]]) for part in partition_lines(lines, len(header))]
    return "\n\n".join(parts)


def format_header(rows: Sequence[Sequence[str]]) -> str:
    """The first row, the delimiter row, and any further header rows."""
    first, *others = map(format_row, rows)
    return "\n".join([first, "|" + " --- |" * len(rows[0]), *others])


def format_row(cells: Sequence[str]) -> str:
    """One row of a Markdown table."""
    escaped = [_UNESCAPED_PIPE.sub(r"\\|", cell) if "|" in cell else cell for cell in cells]
    return f"| {' | '.join(escaped)} |"


def partition_lines(lines: Sequence[str], header_length: int) -> Iterator[slice]:
    """Slices of `lines` that each fit one chunk with a header. Headers at most double the text."""
    start = length = 0
    for index, line in enumerate(lines):
        if length + len(line) > _PART_LENGTH - header_length and length > header_length:
            yield slice(start, index)
            start, length = index, 0
        length += len(line) + 1
    yield slice(start, None)


def _expand_row(row: Sequence[Cell | None], index: int, columns: Sequence[int]) -> list[str]:
    cells = [row[column] if column < len(row) else None for column in columns]
    if cells[0] and all(cell is cells[0] for cell in cells):  # A caption across the table.
        return [cells[0].text] + [""] * (len(cells) - 1)
    return [
        cell.get_text_at(index, column) if cell else ""
        for cell, column in zip(cells, columns, strict=True)
    ]


def _spans_columns(row: Sequence[Cell | None], columns: Sequence[int]) -> bool:
    cells = [
        cell for column in columns if column < len(row) and (cell := row[column]) and cell.text
    ]
    return len(set(cells)) < len(cells)
