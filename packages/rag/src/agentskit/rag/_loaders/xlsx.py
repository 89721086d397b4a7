"""Excel workbooks: visible cells, formatted as Excel displays them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING
from uuid import uuid4

from .blocks import BlockWriter
from .grid import Cell
from .list_markers import format_letters
from .number_formats import normalize_date_formats
from .ooxml import Package, XmlElement, append_element, get_attribute, is_true, remove_element
from .records import Row, format_records
from .section import (
    Section,
    UnreadableFile,
    attach_omissions,
    check_text_length,
    format_count,
)

if TYPE_CHECKING:
    from anydoc import Table

_MAX_COLUMNS = 16_384
_CELL_REFERENCE = re.compile(r"\$?([A-Za-z]{1,3})\$?(\d+)")
_HEADER_CODE = re.compile(r'&(?:"[^"]*"|K[\dA-Fa-f+-]{6}|\d+|[A-Za-z])')


def load_xlsx(data: bytes) -> list[Section]:
    """A `Loader` that gives one line for each visible row of each visible sheet."""
    package = Package(data, "xlsx")
    targets = package.get_targets(package.main_part)
    link_types = {link.id: link.type for link in package.get_relationships(package.main_part)}
    omissions = package.list_omissions()
    # anydoc's tables have no row numbers, so each row gets a last cell: "TOKEN SHEET ROW".
    token = uuid4().hex
    names: list[str] = []
    page_headers: list[Section] = []
    sheets: dict[str, XmlElement] = {}
    for reference in package.parse_part(package.main_part).findall("{*}sheets/{*}sheet"):
        name, link_id = reference.get("name", ""), get_attribute(reference, "id")
        if reference.get("state") in ("hidden", "veryHidden"):
            omissions.append(f'hidden sheet "{name}"')
        elif (part := targets.get(link_id)) and part not in sheets:
            sheets[part] = sheet = package.parse_part(part)
            sheet_omissions = [
                *_find_drawings(package, part),
                *_expose_uncalculated_formulas(sheet),
                *_label_rows(sheet, f"{token} {len(names)}"),
            ]
            omissions += [f'{omission} in sheet "{name}"' for omission in sheet_omissions]
            if header_text := _get_page_header_text(sheet):
                page_headers.append(Section(header_text, "lines", sheet=name))
            names.append(name)
            continue
        elif link_types.get(link_id) != "chartsheet":
            omissions.append(f'unreadable sheet "{name}"')
        remove_element(reference)
    _check_shared_string_expansion(package, list(sheets.values()))
    sheets.clear()
    normalize_date_formats(package)
    writer = BlockWriter()
    tables = [table for block in package.convert().blocks if (table := block.table)]
    rows = (row for table in tables for row in _read_rows(writer, table, token))
    sections = [
        replace(section, sheet=names[index])
        for index, sheet_rows in groupby(rows, itemgetter(0))
        for section in format_records([row for _, row in sheet_rows])
    ]
    return attach_omissions([*sections, *page_headers], omissions)


def _find_drawings(package: Package, sheet_part: str) -> Iterator[str]:
    for part in package.find_parts(sheet_part, "drawing"):
        if chart_count := len(package.find_parts(part, "chart")):
            yield format_count(chart_count, "chart")
        if package.find_parts(part, "diagramData") or any(
            package.parse_part(part).itertext("{*}t")
        ):
            yield "text in shapes"


def _get_page_header_text(sheet: XmlElement) -> str:
    codes = (element.text or "" for element in sheet.iterfind("{*}headerFooter/*"))
    texts = (" ".join(_HEADER_CODE.sub(" ", code.replace("&&", "\0")).split()) for code in codes)
    lines = dict.fromkeys(text for text in texts if text not in ("", "Page", "Page of"))
    return "\n".join(lines).replace("\0", "&")


def _expose_uncalculated_formulas(sheet: XmlElement) -> list[str]:
    """Show the formula of each cell that was saved without a result, as libraries save them."""
    count = 0
    for formula in list(sheet.iter("{*}f")):
        cell = formula.getparent()
        if cell.tag.endswith("}c") and not cell.findtext("{*}v") and cell.get("t") != "str":
            count += 1
            cell.set("t", "str")
            del cell[:]
            append_element(cell, "v", f"={formula.text}" if formula.text else "")
    return [f"results of {format_count(count, 'uncalculated formula')}"] if count else []


def _label_rows(sheet: XmlElement, label: str) -> list[str]:
    """Append a cell with `label` and the row number to each row. Returns the omissions."""
    rows: list[tuple[int, XmlElement]] = []
    number = column_count = hidden_row_count = 0
    for row in sheet.findall("{*}sheetData/{*}row"):
        number = int(row.get("r") or number + 1)
        while len(row) and not len(row[-1]):  # Cells that have only a style.
            del row[-1]
        if len(row):
            match = _CELL_REFERENCE.fullmatch(row[-1].get("r", ""))
            column_count = max(column_count, _parse_column(match[1]) if match else len(row))
            hidden_row_count += is_true(row.get("hidden"))
            rows.append((number, row))
    if column_count >= _MAX_COLUMNS:
        raise UnreadableFile("A sheet has a value in its last column, XFD. Move or delete it.")
    label_column = _format_column(column_count + 1)
    for number, row in rows:
        cell = append_element(row, "c", r=f"{label_column}{number}", t="str")
        append_element(cell, "v", f"{label} {number}")
    # No merged range or hidden column may cover the labels.
    last_row = max((number for number, _ in rows), default=0)
    for merge in sheet.findall("{*}mergeCells/{*}mergeCell"):
        if len(corners := _CELL_REFERENCE.findall(merge.get("ref", ""))) == 2:
            (left, top), (right, bottom) = corners
            if _parse_column(left) > column_count or int(top) > last_row:
                remove_element(merge)
            else:
                right = _format_column(min(_parse_column(right), column_count))
                merge.set("ref", f"{left}{top}:{right}{min(int(bottom), last_row)}")
    hidden_column_count = 0
    for columns in sheet.findall("{*}cols/{*}col"):
        if is_true(columns.get("hidden")):
            first, last = int(columns.get("min")), min(int(columns.get("max")), column_count)
            columns.set("max", str(last))
            hidden_column_count += max(0, last - first + 1)
    counts = {"hidden row": hidden_row_count, "hidden column": hidden_column_count}
    return [format_count(count, noun) for noun, count in counts.items() if count]


def _check_shared_string_expansion(package: Package, sheets: list[XmlElement]) -> None:
    """One long shared string is copied into each cell that refers to it."""
    for part in package.find_parts(package.main_part, "sharedStrings"):
        lengths = [sum(map(len, item.itertext())) for item in package.parse_part(part)]
        query = "*/*/*[@t='s']/*/text()"
        indexes = (
            int(text) for sheet in sheets for text in sheet.xpath(query, smart_strings=False)
        )
        check_text_length(sum(lengths[index] for index in indexes))


def _read_rows(writer: BlockWriter, table: Table, token: str) -> Iterator[tuple[int, Row]]:
    """Each labelled row that has text, after the index of its sheet."""
    follows_gap = False
    for index, slots in enumerate(writer.build_grid(table)):
        label = next((cell for cell in reversed(slots) if cell and token in cell.text), None)
        values = _get_values([None if cell is label else cell for cell in slots], index)
        if label and values:
            _, sheet_index, number, *_ = label.text.split()
            yield int(sheet_index), Row(int(number), values, follows_gap)
        follows_gap = not values


def _get_values(cells: list[Cell | None], row: int) -> list[str]:
    """The text at each position. A merged cell repeats, unless it is the row's only value."""
    distinct = {cell for cell in cells if cell and cell.text}
    values = [
        cell.get_text_at(row, column).replace("_x000D_", "")  # Excel's escape for CR.
        if cell and (len(distinct) > 1 or (row, column) == (cell.row, cell.column))
        else ""
        for column, cell in enumerate(cells)
    ]
    while values and not values[-1]:
        values.pop()
    return values


def _parse_column(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number


def _format_column(number: int) -> str:
    return format_letters(number).upper()
