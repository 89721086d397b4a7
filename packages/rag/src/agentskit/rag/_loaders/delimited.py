"""CSV and TSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from io import StringIO
from itertools import islice

from .records import SAMPLE_ROW_COUNT, Row, format_records
from .section import MAX_TEXT, Section, UnreadableFile
from .text import decode_text

_SAMPLE_LENGTH = 1_000_000
_CODE_FENCE = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)
_DECIMAL_COMMA_NUMBER = re.compile(r"[^\w,]{0,2}\d[\d. ]*,\d+[^\w,]{0,2}")


def load_csv(data: bytes, encoding: str | None = None) -> Iterator[Section]:
    """A `Loader` for CSV or TSV that gives one line for each row. It decodes as `load_text`."""
    text = decode_text(data, encoding)
    if fence := _CODE_FENCE.fullmatch(text):  # It was copied from a chat. Line numbers stay.
        text = fence[1]
    # The limit is process-wide and has no per-reader override. It is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_TEXT))
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's delimiter declaration.
        text, delimiter = "\n" + text[hint.end() :], hint[1]
    else:
        delimiter = _detect_delimiter(text[:_SAMPLE_LENGTH])
    # An unclosed quote puts all later rows in one cell, and this sentinel row with them.
    *rows, sentinel = _parse_rows(f"{text}\nend", delimiter)
    if sentinel.cells != ["end"] or sentinel.number != text.count("\n") + 2:
        raise UnreadableFile(
            f"The row at line {sentinel.number} opens a quote that is never closed. "
            "Close or remove it."
        )
    return format_records(rows)


def _parse_rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line_number, follows_gap = 1, False
    for fields in reader:
        cells = [" ".join(field.split()) for field in fields]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line_number, cells, follows_gap)
        line_number, follows_gap = reader.line_num + 1, not cells


def _detect_delimiter(sample: str) -> str:
    """The delimiter that splits the most rows into equal widths, or a tab for a single column.

    `csv.Sniffer` is misled by a title above the header, and by decimal commas.
    """

    def count_consistent_rows(delimiter: str) -> int:
        reader = csv.reader(StringIO(sample), delimiter=delimiter, skipinitialspace=True)
        widths = Counter(map(len, islice(filter(None, reader), SAMPLE_ROW_COUNT)))
        return max((count for width, count in widths.items() if width > 1), default=0)

    delimiter = max("\t;,|", key=count_consistent_rows)
    lines = list(filter(None, sample.split("\n", SAMPLE_ROW_COUNT)[:SAMPLE_ROW_COUNT]))
    split_lines = [line for line in lines if delimiter in line]
    # Under a single column name, "Smith, Ann" and "2,50" are each one value.
    is_single_column = (
        len(split_lines) < len(lines)
        and delimiter not in lines[0]
        and all(
            line.count(delimiter) == line.count(f"{delimiter} ")
            or _DECIMAL_COMMA_NUMBER.fullmatch(line)
            for line in split_lines
        )
    )
    return "\t" if is_single_column else delimiter
