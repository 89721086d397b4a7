"""anydoc's document model as Markdown. Its own writer leaves merged positions empty."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .grid import Cell, CellBudget, format_grid
from .list_markers import format_ordinal
from .section import check_text_length

if TYPE_CHECKING:
    import anydoc

_MARKER_STYLES = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}
_BLOCK_SYNTAX = re.compile(r"^(?=#{1,6} |```)", re.MULTILINE)


def mark_superscript(text: str) -> str:
    """Prefix a numeric superscript with a caret: ten cubed is not 103."""
    return f"^{text}" if re.match(r"[-\N{MINUS SIGN}\d]", text) else text


class BlockWriter:
    """Renders the blocks of one document, within its size limits."""

    def __init__(self) -> None:
        self._budget = CellBudget()
        self._table_text_length = 0
        self._note_numbers: dict[str | None, int] = {}

    def format_blocks(self, blocks: Iterable[anydoc.Block], *, inline: bool = False) -> str:
        """Render `blocks`, on one line if `inline`."""
        texts = [text for block in blocks if (text := self._format_block(block, inline))]
        return " ".join(" ".join(texts).split()) if inline else "\n\n".join(texts)

    def format_notes(self, notes: Iterable[anydoc.Note]) -> str:
        """Render the footnotes and endnotes that the rendered blocks refer to."""
        return "\n\n".join(
            f"[^{self._note_numbers[note.id]}]: {self.format_blocks(note.blocks, inline=True)}"
            for note in notes
            if note.id in self._note_numbers
        )

    def build_grid(self, table: anydoc.Table) -> list[list[Cell | None]]:
        """The cells of `table`, each as one line of text."""
        grid: list[list[Cell | None]] = []
        for row, slots in enumerate(table.grid):
            self._budget.reserve_cells(len(slots))
            cells: list[Cell | None] = []
            grid.append(cells)
            for column, slot in enumerate(slots):
                if cell := slot.cell:
                    cells.append(Cell(self.format_blocks(cell.blocks, inline=True), row, column))
                else:
                    cells.append(grid[slot.origin_row or 0][slot.origin_col or 0])
        return grid

    def _format_block(self, block: anydoc.Block, inline: bool) -> str:
        match block.kind:
            case "paragraph":
                text = self._format_inlines(block.content or ()).strip()
                return text if inline else _BLOCK_SYNTAX.sub(r"\\", text)
            case "heading":
                title = " ".join(self._format_inlines(block.content or ()).split())
                return (
                    f"{'#' * min(block.level or 1, 6)} {title}" if title and not inline else title
                )
            case "list" if block_list := block.list:
                return self._format_list(block_list, inline)
            case "table" if table := block.table:
                return self._format_table(table, inline)
            case "block_quote":
                return self.format_blocks(block.blocks or (), inline=inline)
            case "code_block":
                return block.text or "" if inline else f"````\n{block.text}\n````"
            case "math":
                return f"$${block.text}$$"
        return ""

    def _format_list(self, block_list: anydoc.List, inline: bool) -> str:
        lines = []
        for ordinal, item in enumerate(block_list.items, block_list.start):
            if block_list.marker == "bullet":
                marker = "-"
            else:
                style = _MARKER_STYLES.get(block_list.marker, "1")
                marker = item.marker_label or f"{format_ordinal(ordinal, style)}."
            text = self.format_blocks(item.blocks, inline=inline).replace("\n\n", "\n")
            if text:
                lines.append(f"{marker} {text}".replace("\n", "\n  "))
        return "\n".join(lines)

    def _format_table(self, table: anydoc.Table, inline: bool) -> str:
        slots = table.grid
        if all(
            len(row) <= 1 for row in slots
        ):  # A frame around blocks, which keep their structure.
            cells = [slot.cell for row in slots for slot in row]
            blocks = (block for cell in cells if cell for block in cell.blocks)
            return self.format_blocks(blocks, inline=inline)
        text = format_grid(self.build_grid(table), table.header_rows, inline=inline)
        self._table_text_length += len(text)
        check_text_length(self._table_text_length)
        return text

    def _format_inlines(self, inlines: Iterable[anydoc.Inline]) -> str:
        return "".join([self._format_inline(inline) for inline in inlines]).replace("~~~~", "")

    def _format_inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "text":
                text, style = inline.text or "", inline.style
                return f"~~{text}~~" if style and style.strike and text.strip() else text
            case "link":
                return self._format_inlines(inline.content or ())
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return "[x]" if inline.checked else "[ ]"
            case "note_ref":
                number = self._note_numbers.setdefault(inline.note_id, len(self._note_numbers) + 1)
                return f"[^{number}]"
        return ""
