"""The rows of a CSV file or a worksheet, written so that any chunk can be read alone.

Neither format marks its header. Values are labelled with column names only on evidence that a row
is one, since a wrong label is a wrong statement. Otherwise rows are written as a Markdown table.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, zip_longest
from typing import NamedTuple

from .grid import format_header, format_row, partition_lines
from .section import Section, check_text_length, format_heading
from .values import is_data, is_period, is_typed

SAMPLE_ROW_COUNT = 50

_MAX_COLUMN_NAME_LENGTH = 60
_COLUMN_NAME_WORDS = """
    account address amount answer author category city class code color comment company content
    country currency customer date definition department description email id input item key label
    language location message name note output owner phone price priority product quantity question
    region role source state status subject team term text title topic type unit url user value
    antwort beschreibung datum frage ort preis nom prénom ville réponse nombre ciudad pregunta
    respuesta descripción nome cidade pergunta resposta naam 名前 氏名 名称 姓名 问题 имя название
"""
_COMMON_COLUMN_NAMES = frozenset(_COLUMN_NAME_WORDS.split())


class Row(NamedTuple):
    """A row that has text, with its line in the file or its row number in the sheet."""

    number: int
    cells: Sequence[str]
    follows_gap: bool  # Whether the row above it is empty.


def format_records(rows: Sequence[Row]) -> Iterator[Section]:
    """A section for each table in `rows`. The rows above a table's header are its heading."""
    offset = 0
    for table in _split_tables(rows):
        title_count = _count_title_rows(table)
        titles = [(row.number, _join_values(row)) for row in table[:title_count]]
        heading = format_heading(" ".join(title for _, title in titles))
        start, numbers, lines = offset, [], []
        for number, line in chain(titles, _format_table(table[title_count:])):
            numbers.append(number)
            lines.append(line)
            check_text_length(offset := offset + len(line) + 1)
        yield Section("\n".join(lines), "lines", heading, start=start, lines=numbers)


def _split_tables(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Split where empty rows are followed by another header, with or without a title above it."""
    start = 0
    for index in range(1, len(rows)):
        if not rows[index].follows_gap:
            continue
        before = rows[max(start, index - 5) : index]
        after = rows[index : index + 8]
        # An empty row under a title or a header separates nothing.
        if sum(_count_values(row.cells) > 1 for row in before) < 2:
            continue
        after = after[_count_title_rows(after) :]
        if _starts_new_table(before[-1], after):
            yield rows[start:index]
            start = index
    if rows:
        yield rows[start:]


def _starts_new_table(previous: Row, rows: Sequence[Row]) -> bool:
    if _count_values(rows[0].cells) < 2 or len(rows) < 2:
        return False
    if _count_column_names(rows[0].cells) >= 2:
        return True
    return _has_header(rows) and not any(
        is_typed(old) and is_data(new)
        for old, new in zip(previous.cells, rows[0].cells, strict=False)
    )


def _count_title_rows(rows: Sequence[Row]) -> int:
    """The rows above the header, which is at or next to the first row that is mostly filled."""
    sample = [row.cells for row in rows[:SAMPLE_ROW_COUNT]]
    counts = list(map(_count_values, sample))
    index = next(index for index, count in enumerate(counts) if count * 2 > max(counts))
    if index and any(map(is_data, sample[index])):
        # A header may leave many columns unnamed.
        index -= counts[index - 1] > 1 and not any(map(is_data, sample[index - 1]))
    elif len(sample) > index + 2 and not _has_grouped_header(rows[index : index + 3]):
        first, second = sample[index : index + 2]
        # A header's first cell is often empty, so that one does not count.
        if _count_values(second[1:]) > _count_values(first[1:]) and not any(map(is_typed, second)):
            index += _has_header(rows[index + 1 : SAMPLE_ROW_COUNT])
    return index - (index > 0 and _has_grouped_header(rows[index - 1 : index + 2]))


def _has_grouped_header(rows: Sequence[Row]) -> bool:
    """Whether the first row has names that span several of the column names in the second."""
    if len(rows) < 3:
        return False
    first, second, third = (row.cells for row in rows[:3])
    if any(map(is_data, [*first, *second])) or _count_values(first) < 2:
        return False
    # The corner cell is merged with a neighbor or is empty, and the second row is not data.
    is_corner_merged = first[0] in ("", second[0], first[1])
    if second[0] and not (is_corner_merged and (any(map(is_data, third)) or _has_header(rows[1:]))):
        return False
    columns = zip_longest(first, second, fillvalue="")
    return any(
        left_group and group in ("", left_group) and left_name and name and left_name != name
        for (left_group, left_name), (group, name) in pairwise(columns)
    )


def _merge_header_rows(rows: Sequence[Row]) -> Sequence[Row]:
    """Join a two-row header: "2026" over "Q1" and "Q2" gives "2026 Q1" and "2026 Q2"."""
    if not _has_grouped_header(rows):
        return rows
    names, open_group = [], ""
    for group, name in zip_longest(rows[0].cells, rows[1].cells, fillvalue=""):
        open_group = group or (open_group if name else "")
        names.append(name if name == open_group else f"{open_group} {name}".strip())
        open_group = open_group if name else ""
    merged = [rows[0]._replace(cells=names), *rows[2:]]
    return merged if _has_header(merged) or _has_header(rows[1:]) else rows


def _has_header(rows: Sequence[Row]) -> bool:
    """Whether the first row differs from the others as column names do from values."""
    first, *body = (row.cells for row in rows[:SAMPLE_ROW_COUNT])
    if not body or any(len(name) > _MAX_COLUMN_NAME_LENGTH for name in first):
        return False
    # The labels of a form end in a colon, and do not name the columns below them.
    if sum(name.endswith(":") for name in first) > 1 and not all(first):
        return False
    if _is_key_value_list(first, body):
        return False
    periods = list(filter(is_period, first))
    has_period_columns = len(periods) > 1 and not any(is_period(v) for v in body[0][1:])
    evidence = has_period_columns + _count_column_names(first)
    for name, column in zip(first, zip_longest(*body, fillvalue=""), strict=False):
        values = list(filter(None, column))
        if not name or not values or (has_period_columns and is_period(name)):
            continue
        is_typed_column = sum(map(is_typed, values)) * 2 > len(values)
        if is_typed_column and is_typed(name):
            return False
        if name in values and not is_typed_column:
            evidence -= 1
        elif is_typed_column or (name.islower() and all(value[0].isupper() for value in values)):
            evidence += 1
    return evidence > 0


def _is_key_value_list(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether the names run down the first of two columns: "Customer, Acme", "Amount, 5"."""
    if len(first) != 2 or _count_column_names(first[1:]):
        return False
    keys = [cells[0] for cells in body]
    return first[0].endswith(":") or _count_column_names(keys) * 2 >= len(keys)


def _format_table(rows: Sequence[Row]) -> Iterator[tuple[int, str]]:
    """Each line of text, after the number of the row that it is cited by."""
    rows = _merge_header_rows(_merge_header_rows(rows))  # A header has up to three rows.
    first, body = rows[0], rows[1:]
    if not body or all(len(row.cells) == 1 for row in rows):
        yield from ((row.number, _join_values(row)) for row in rows)
    elif _has_header(rows):
        labels = [f"{name}: " if name else "" for name in first.cells]
        used_columns: set[int] = set()
        for row in body:
            used_columns.update(index for index, value in enumerate(row.cells) if value)
        if any(name and index not in used_columns for index, name in enumerate(first.cells)):
            yield first.number, _join_values(first)  # No label would show an empty column's name.
        for row in body:
            pairs = zip_longest(labels[: len(row.cells)], row.cells, fillvalue="")
            yield row.number, "; ".join([label + value for label, value in pairs if value])
    else:
        # The first row may still be a header, so it is repeated unless it has typed values.
        is_data_row = any(map(is_data, first.cells))
        header = (
            [format_row(first.cells)] if is_data_row else format_header([first.cells]).split("\n")
        )
        lines = [format_row(row.cells) for row in body]
        yield from ((first.number, line) for line in header)
        for part in partition_lines(lines, sum(map(len, header))):
            if part.start and not is_data_row:
                yield from ((body[part.start].number, line) for line in ["", *header])
            yield from zip((row.number for row in body[part]), lines[part], strict=True)


def _count_column_names(cells: Sequence[str]) -> int:
    """The cells that end in a common column name, such as "Customer name" or "user_id"."""
    names = (re.split(r"[ _-]", cell.lower()) for cell in cells if len(cell) < 30)
    nouns = (words[-1] for words in names if len(words) <= 2)
    return sum(
        not _COMMON_COLUMN_NAMES.isdisjoint([noun, noun.removesuffix("s")]) for noun in nouns
    )


def _count_values(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _join_values(row: Row) -> str:
    return "; ".join(filter(None, row.cells))
