"""HTML: the text that a browser shows, as Markdown."""

from functools import cache
from typing import TYPE_CHECKING

from .blocks import mark_superscript
from .grid import Cell, CellBudget, format_grid
from .html_elements import (
    get_child_elements,
    get_integer_attribute,
    number_list_items,
    remove_hidden_elements,
    replace_form_controls,
    replace_math,
)
from .markdown import split_converted_text
from .section import Section, UnreadableFile, attach_omissions, check_text_length, format_count

if TYPE_CHECKING:
    from turbohtml import Document, Element, Markdown

_MAX_DATA_CELL_LENGTH = 1000
_RENDERED_TABLE = "data-rendered-table"
_NON_TEXT_ELEMENTS = {
    "img, svg, canvas": "picture",
    "iframe, frame, embed, object": "embedded object",
    "audio, video": "media clip",
    "nav, [role=navigation]": "navigation block",
}


def load_html(data: bytes) -> list[Section]:
    """A `Loader` for a page. Its encoding is determined as in a browser."""
    from turbohtml import parse

    page = parse(data, positions=False, allow_declarative_shadow_roots=False)
    if b"\0" in data[:1024] and not (page.encoding or "").startswith("UTF-16"):
        raise UnreadableFile("It is binary, or UTF-16 without a byte order mark. Save it as UTF-8.")
    text, omissions = convert_page(page)
    return attach_omissions(split_converted_text(text), omissions)


def convert_page(page: Document) -> tuple[str, list[str]]:
    """The Markdown of `page`, which is modified, and its omissions."""
    from turbohtml import Text

    title = page.select_one("head > title")
    title_text = " ".join(title.text.split()) if title else ""
    replace_math(page)
    omissions = ["hidden text"] if remove_hidden_elements(page) else []
    page.remove("title, script, style, template, noscript, datalist, rp")
    for selector, noun in _NON_TEXT_ELEMENTS.items():
        if count := len(page.select(selector)):
            omissions.append(format_count(count, noun))
            page.remove(selector)
    for link in page.select("a[href^='#']"):
        if len(link) == 1 and link.text in ("¶", "#"):
            link.extract()
    replace_form_controls(page)
    number_list_items(page)
    for element in page.select("sup"):
        element.text = mark_superscript(element.text)
    for element in page.select("rt"):
        element.text = f"({element.text})"
    for element in page.select("center, legend, fieldset, form, address, dialog"):
        element.tag = "div"  # The converter treats these blocks as inline elements.
    for element in page.select("label, button"):
        element.insert_after(Text(" "))
    has_title = page.select_one("h1") is not None
    _render_tables(page)
    text = page.to_markdown(_get_markdown_options())
    return f"# {title_text}\n\n{text}" if title_text and text and not has_title else text, omissions


@cache
def _get_markdown_options() -> Markdown:
    from turbohtml import Markdown

    return Markdown(
        escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
        tables=Markdown.Tables(cell_blocks="text"),
        strip=["a", "b", "strong", "i", "em"],
        converters={"table": lambda table, _: table.attr(_RENDERED_TABLE) or ""},
    )


def _render_tables(page: Document) -> None:
    """Store each data table's Markdown in an attribute, and turn layout tables into blocks."""
    budget, text_length = CellBudget(), 0
    data_tables = []
    for table in page.select("table"):
        row_groups = [
            [get_child_elements(row, "td", "th") for row in get_child_elements(group, "tr")]
            for tag in ("thead", "tbody", "tfoot")
            for group in get_child_elements(table, tag)
        ]
        rows = [row for group in row_groups for row in group]
        if _is_layout_table(table, rows):
            for group in get_child_elements(table, "caption", "thead", "tbody", "tfoot"):
                for element in [group, *get_child_elements(group, "tr")]:
                    element.tag = "div"
            for element in [table, *(cell for row in rows for cell in row)]:
                element.tag = "div"
        else:
            data_tables.append((table, row_groups, _count_header_rows(rows)))
    for table, row_groups, header_row_count in reversed(data_tables):  # Nested tables first.
        is_nested = any(getattr(node, "tag", "") == "table" for node in table.ancestors)
        captions = [_convert_cell(caption) for caption in get_child_elements(table, "caption")]
        rendered = format_grid(_build_grid(row_groups, budget), header_row_count, inline=is_nested)
        check_text_length(text_length := text_length + len(rendered))
        table.clear()
        table.attrs[_RENDERED_TABLE] = "\n\n".join([*captions, rendered])


def _is_layout_table(table: Element, rows: list[list[Element]]) -> bool:
    """Whether a table only positions blocks. As a data table, each would become one line."""
    if max(map(len, rows), default=0) <= 1:
        return True
    cells = [cell for row in rows for cell in row]
    if any(cell.tag == "th" for cell in cells) or not table.select_one("h1, h2, h3, table"):
        return False
    return len(rows) == 1 or any(len(cell.text) > _MAX_DATA_CELL_LENGTH for cell in cells)


def _count_header_rows(rows: list[list[Element]]) -> int:
    for index, row in enumerate(rows):
        if any(cell.tag == "td" and cell.text.strip() for cell in row):
            return index
    return 1


def _build_grid(
    row_groups: list[list[list[Element]]], budget: CellBudget
) -> list[list[Cell | None]]:
    """Assign cells to positions as the HTML table model does. A rowspan ends with its group."""
    grid: list[list[Cell | None]] = []
    for group in row_groups:
        first_row = len(grid)
        grid += [[] for _ in group]
        for row, elements in enumerate(group, first_row):
            column = 0
            for element in elements:
                while column < len(grid[row]) and grid[row][column]:
                    column += 1
                width = min(get_integer_attribute(element, "colspan", 1), 1000) or 1
                height = get_integer_attribute(element, "rowspan", 1) or len(grid)
                cell, end = Cell(_convert_cell(element), row, column), column + width
                for covered_row in grid[row : row + height]:
                    budget.reserve_cells(max(width, end - len(covered_row)))
                    covered_row += [None] * (column - len(covered_row))
                    covered_row[column:end] = [cell] * width
                column = end
    column_count = max(map(len, grid), default=0)
    budget.reserve_cells(sum(column_count - len(row) for row in grid))
    return grid


def _convert_cell(cell: Element) -> str:
    if not get_child_elements(cell):
        return " ".join(cell.text.split())
    cell.tag = "div"
    for heading in cell.select("h1, h2, h3, h4, h5, h6"):
        heading.tag = "p"
    return " ".join(cell.to_markdown(_get_markdown_options()).split())
