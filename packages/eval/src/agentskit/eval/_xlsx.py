"""The rows of an Excel workbook, with each cell as the text that a CSV export would hold."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from ._formats import MAX_FILE_BYTES, TITLE_ROW_COUNT, Row, create_header_error, create_row
from ._text import brief

_MAX_CELL_COUNT = 5_000_000
_MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_FORMAT_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')
# A formula with no saved result. One whose result is the empty string has the type "str".
_UNCALCULATED_CELL = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^<>]*t="str")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_UNCALCULATED = "\0"  # Marks such a cell in a grid. XML cannot contain this character.
# Built-in formats of Chinese, Japanese, Korean and Thai Excel, which openpyxl reads as General.
_LOCALE_DATE_IDS = {*range(27, 37), *range(50, 59), *range(71, 79), 81}

_Grid = dict[int, list[str]]
"""The non-empty rows of a worksheet, by row number."""


def read_xlsx_rows(data: bytes) -> Iterator[Row]:
    """Yield the rows under the header of each visible worksheet that has an `input` column."""
    title_rows: list[list[str]] = []
    has_header = False
    for title, grid in _read_worksheets(data).items():
        header: list[str] = []
        for index, (number, cells) in enumerate(grid.items()):
            if header:
                if _UNCALCULATED in cells:
                    raise ValueError(
                        f"row {number} of the sheet {title!r} has a formula with no saved result. "
                        "Open the workbook in a spreadsheet program and save it"
                    )
                if row := create_row(header, cells):
                    yield f"row {number} of the sheet {title!r}", row
            elif "input" in map(str.lower, cells):
                header, has_header = cells, True
            elif index < TITLE_ROW_COUNT:
                title_rows.append(cells)
            else:
                break
    if not has_header:
        raise create_header_error(title_rows)


def _read_worksheets(data: bytes) -> dict[str, _Grid]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise _WorkbookError("it is over 100 MB when uncompressed. Split it")
        # openpyxl warns about styles and extensions, which are not read here.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(io.BytesIO(data), True, data_only=True)) as workbook,
        ):
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _read_grid(sheet) for sheet in sheets}
    except _WorkbookError:
        raise
    except Exception as error:  # The errors of a damaged workbook have no common base class.
        raise ValueError(
            f"it is damaged, encrypted or not an XLSX workbook ({brief(str(error))})"
        ) from None


class _WorkbookError(ValueError):
    """A valid workbook cannot be used as a dataset."""


def _read_grid(sheet: Any) -> _Grid:
    from openpyxl.utils import coordinate_to_tuple, range_boundaries

    grid: _Grid = {}
    cell_count = 0
    sheet.reset_dimensions()  # Some writers declare a range that omits cells.
    for number, row in enumerate(sheet.iter_rows(), 1):
        _check_cell_count(cell_count := cell_count + max(len(row), 1))
        if any(cells := [_format_cell(cell) for cell in row]):
            grid[number] = cells
    with sheet._get_source() as source:  # In read-only mode, openpyxl does not list merged cells.
        xml = source.read()
    for reference in _UNCALCULATED_CELL.findall(xml):
        number, column = coordinate_to_tuple(reference.decode())
        cells = grid.setdefault(number, [])
        cells += [""] * (column - len(cells))
        cells[column - 1] = _UNCALCULATED
    for reference in _MERGED_RANGE.findall(xml):
        column, first_row, _, last_row = map(int, range_boundaries(reference.decode()))  # type: ignore[arg-type]
        _check_cell_count(cell_count := cell_count + max(last_row - first_row, 0) * column)
        # A cell that is merged downwards applies to each of its rows.
        if value := "".join(grid.get(first_row, [])[column - 1 : column]):
            for number in range(first_row + 1, last_row + 1):
                if cells := grid.get(number, []):
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = value
    return dict(sorted(grid.items()))


def _check_cell_count(cell_count: int) -> None:
    if cell_count > _MAX_CELL_COUNT:
        raise _WorkbookError(f"a sheet spans over {_MAX_CELL_COUNT:,} cells. Split it")


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value and cell.data_type == "n" and cell.style_array.numFmtId in _LOCALE_DATE_IDS:
        from openpyxl.utils.datetime import from_excel

        if cell.number_format == "General":  # Otherwise the workbook redefines the id.
            value = from_excel(value, cell.parent.parent.epoch)
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int() | float():
            return _format_number(value, cell.number_format or "")
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case datetime() | time() if not (value.second or value.microsecond):
            return str(value).removesuffix(":00")
    return str(value).replace("_x000D_", "\r").replace("\r\n", "\n").strip()


def _format_number(value: float, number_format: str) -> str:
    """Apply the zero padding and percent sign of `number_format`, but never its rounding."""
    pattern = _FORMAT_LITERAL.sub("", number_format).partition(";")[0]
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # Excel's precision.
    suffix = "%" if "%" in pattern else ""
    integer, _, fraction = f"{(number * 100 if suffix else number).normalize():f}".partition(".")
    if padding := re.fullmatch(r"[#,]*(0+)(?:\.(0*)#*)?", pattern.strip(" %$€£")):
        integer, fraction = (
            integer.zfill(len(padding[1])),
            fraction.ljust(len(padding[2] or ""), "0"),
        )
    return f"{integer}.{fraction}".removesuffix(".") + suffix
