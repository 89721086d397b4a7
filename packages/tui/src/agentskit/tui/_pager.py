"""A scrolling view whose cost depends on the screen's size and not on the content's.

Textual's containers lay out every child, and its scroll views need their total height. This one
keeps its place as a block and a row within it, and measures only the blocks that it passes.
"""

from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.reactive import var
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from ._blocks import Block
from ._canvas import Canvas

_Place = tuple[int, int]
_WHEEL_ROWS = 3
_BAR_WIDTH = 2
_STYLES = {
    "accent": "color: $text-primary;",
    "added": "color: $text-success; background: $success 12%;",
    "code": "background: $foreground 6%;",
    "error": "color: $text-error;",
    "heading": "color: $text-primary; text-style: bold;",
    "inline-code": "color: $text-warning;",
    "keyword": "color: $text-accent;",
    "link": "color: $text-primary; text-style: underline;",
    "muted": "color: $foreground 62%;",
    "name": "color: $text-primary;",
    "number": "color: $text-warning;",
    "reasoning": "color: $foreground 62%; text-style: italic;",
    "removed": "color: $text-error; background: $error 12%;",
    "string": "color: $text-success;",
    "success": "color: $text-success;",
    "tool": "text-style: bold;",
    "user": "background: $primary 12%;",
    "warning": "color: $text-warning;",
}


class Pager(Widget, can_focus=True):
    """Shows `blocks`; call `redraw` after changing them. At the end, it stays at the end."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {f"chat--{name}" for name in _STYLES}
    DEFAULT_CSS = "".join(f"Pager > .chat--{name} {{ {css} }}\n" for name, css in _STYLES.items())
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "rows(-1)", "Up", show=False),
        Binding("down", "rows(1)", "Down", show=False),
        Binding("pageup", "pages(-1)", "Page up", show=False),
        Binding("pagedown", "pages(1)", "Page down", show=False),
        Binding("home", "first", "Start", show=False),
        Binding("end", "last", "End", show=False),
    ]

    has_more_below = var(False)

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.blocks: list[Block] = []
        self._place: _Place | None = None  # of the top row; `None` follows the end
        self._canvas: Canvas | None = None
        self._looks: dict[str, Style] = {}
        self._base = Style()
        self._is_growing = False
        self._shown: list[tuple[_Place, Strip]] | None = None

    def redraw(self) -> None:
        """Show the blocks as they now are."""
        self._shown = None
        self.refresh()

    def action_rows(self, count: int) -> None:
        """Scroll down by `count` rows, or up if it is negative."""
        place = self._moved(self._top(), count)
        self._go(None if count > 0 and self._reaches_end(place) else place)

    def action_pages(self, count: int) -> None:
        """Scroll by screens, keeping one row in common."""
        self.action_rows(count * max(1, self.size.height - 1))

    def action_first(self) -> None:
        """Scroll to the start."""
        self._go((0, 0))

    def action_last(self) -> None:
        """Scroll to the end, and follow it."""
        self._go(None)

    def render_line(self, y: int) -> Strip:
        """One row of the view, with its cell of the scroll bar."""
        shown = self._visible()
        row = shown[y][1] if y < len(shown) else Strip([])
        if self.text_selection and (span := self.text_selection.get_span(y)):
            row = self._selected(row, *span)
        row = row.adjust_cell_length(max(0, self.size.width - _BAR_WIDTH))
        # Marking cells for selection is costly, and of no use on moving text.
        if self._place or not self._is_growing:
            row = row.apply_offsets(0, y)
        return Strip(
            Segment.apply_style([*row, self._bar(y)], self._base), row.cell_length + _BAR_WIDTH
        )

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        """The text that the mouse has selected."""
        rows = [row.text.rstrip() + "\n" for _, row in self._visible()]
        return selection.extract("".join(rows) + "\n" * self.size.height).rstrip("\n"), "\n"

    def notify_style_update(self) -> None:
        """Pick up a new theme or style sheet."""
        super().notify_style_update()
        self._looks, self._shown = {}, None

    def _on_resize(self) -> None:
        self.redraw()

    def _on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.action_rows(-_WHEEL_ROWS)

    def _on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.action_rows(_WHEEL_ROWS)

    def _go(self, place: _Place | None) -> None:
        self._place = place
        if self.text_selection:  # A selection is of rows on the screen, which are about to move.
            self.screen.clear_selection()
        self.redraw()

    def _canvas_for(self, width: int) -> Canvas:
        width = max(8, width - _BAR_WIDTH)
        if not self._looks:
            self._base = self.rich_style
            self._looks = {name: self._look(name) for name in _STYLES}
        canvas = self._canvas
        if not canvas or canvas.width != width or canvas.styles != self._looks:
            canvas = self._canvas = Canvas(width, self._looks)
        return canvas

    def _look(self, name: str) -> Style:
        style = self.get_component_rich_style(f"chat--{name}")
        if style.bgcolor != self._base.bgcolor:
            return style
        # With no background of its own, it can lie on another style's, as in a code block.
        return style.without_color + Style(color=style.color)

    def _rows(self, index: int) -> list[Strip]:
        return self.blocks[index].rows(self._canvas_for(self.size.width))

    def _moved(self, place: _Place, count: int) -> _Place:
        index, row = place[0], place[1] + count
        while row < 0 and index > 0:
            index -= 1
            row += len(self._rows(index))
        while index < len(self.blocks) and row >= (height := len(self._rows(index))):
            index, row = index + 1, row - height
        return index, max(0, row)

    def _reaches_end(self, place: _Place) -> bool:
        return self._moved(place, self.size.height)[0] >= len(self.blocks)

    def _top(self) -> _Place:
        if self._place and not self._reaches_end(self._place):
            return self._moved(self._place, 0)
        return self._moved((len(self.blocks), 0), -self.size.height)

    def _visible(self) -> list[tuple[_Place, Strip]]:
        if self._shown is None:
            self._canvas_for(self.size.width)  # Even an empty view needs its styles.
            (index, first), self._shown = self._top(), []
            self.has_more_below = not self._reaches_end((index, first))
            while index < len(self.blocks) and (room := self.size.height - len(self._shown)) > 0:
                rows = self._rows(index)[first : first + room]
                self._shown += [((index, at), row) for at, row in enumerate(rows, first)]
                index, first = index + 1, 0
        return self._shown

    def _bar(self, y: int) -> Segment:
        """The mark goes by blocks passed, as the number of rows out of view is not known."""
        shown, last = self._visible(), self.size.height - 1
        if not shown or (shown[0][0] == (0, 0) and not self.has_more_below):
            return Segment("  ")
        if self.has_more_below and y == last:
            return Segment(" ▼", self._looks["warning"])
        mark = last * shown[0][0][0] // len(self.blocks) if self.has_more_below else last
        return Segment(" ┃" if y == mark else "  ", self._looks["muted"])

    def _selected(self, row: Strip, start: int, end: int) -> Strip:
        text = row.text
        left = Segment(text[:start]).cell_length
        right = row.cell_length if end < 0 else Segment(text[:end]).cell_length
        marked = Segment(row.crop(left, right).text, Style(reverse=True))
        return Strip([*row.crop(0, left), marked, *row.crop(right)])
