"""Turning text into rows of one width, in one set of styles."""

from collections.abc import Mapping

from rich.cells import cell_len, chop_cells
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.syntax import ANSISyntaxTheme
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from ._markdown import Markdown
from ._text import inert

_MARKDOWN_STYLES = {
    "heading": ["h1", "h2", "h3", "h4", "h5", "h6", "table.header"],
    "inline-code": ["code"],
    "link": ["link"],
    "accent": ["item.bullet", "item.number"],
    "muted": ["link_url", "block_quote", "hr", "table.border"],
}
_CODE_STYLES = {  # by Pygments token type
    "keyword": ["Keyword", "Operator.Word", "Name.Tag"],
    "string": ["Literal.String", "Generic.Inserted"],
    "number": ["Literal.Number", "Name.Constant"],
    "name": ["Name.Function", "Name.Class", "Name.Builtin", "Name.Decorator", "Name.Attribute"],
    "muted": ["Comment"],
    "error": ["Generic.Deleted"],
}


class _CodeTheme(ANSISyntaxTheme):
    def __init__(self, styles: Mapping[str, Style]) -> None:
        super().__init__(
            {
                tuple(token.split(".")): styles[name]
                for name, tokens in _CODE_STYLES.items()
                for token in tokens
            }
        )
        self._background = styles["code"]

    def get_background_style(self) -> Style:
        return self._background


class Canvas:
    """Draws rows. A new width or theme gets a new canvas, which tells blocks to draw again."""

    def __init__(self, width: int, styles: Mapping[str, Style]) -> None:
        self.width = width
        self.styles = styles
        theme = {
            f"markdown.{element}": styles[name]
            for name, elements in _MARKDOWN_STYLES.items()
            for element in elements
        }
        self._console = Console(width=width, height=1, theme=Theme(theme), legacy_windows=False)
        self._code_theme = _CodeTheme(styles)

    def markdown(self, text: str, style: str = "", gutter: str = "") -> list[Strip]:
        """Markdown from anywhere, with no empty row at the top."""
        parsed = Markdown(text, self._code_theme)
        content = parsed if parsed.fits(self.width - len(gutter)) else Text(inert(text).strip("\n"))
        rows = self._render(content, style, gutter, "muted")
        return rows[1:] if rows and not rows[0].text[len(gutter) :] else rows

    def words(self, text: str, style: str = "", gutter: str = "", mark: str = "") -> list[Strip]:
        """Inert text, wrapped between words. `mark` is the gutter's style."""
        return self._render(Text(text), style, gutter, mark or style)

    def verbatim(self, text: str, style: str = "", gutter: str = "") -> list[Strip]:
        """Inert text with every space kept. A line that is wrapped continues after an arrow."""
        arrow, look = "↪ ".rjust(len(gutter)), self.styles.get(style)
        first, later = Segment(gutter, look), Segment(arrow, self.styles["muted"])
        width = max(2, self.width - len(arrow))
        return [
            Strip([later if index else first, Segment(row + " " * (width - cell_len(row)), look)])
            for line in text.expandtabs(4).split("\n")
            for index, row in enumerate(chop_cells(line, width) or [""])
        ]

    def row(self, *spans: tuple[str, str]) -> Strip:
        """One row of inert texts, each with its style's name, cut short to fit."""
        row = Strip([Segment(text, self.styles.get(style)) for text, style in spans])
        if row.cell_length <= self.width:
            return row
        return Strip([*row.crop(0, self.width - 1), Segment("…", self.styles["muted"])])

    def _render(self, content: RenderableType, style: str, gutter: str, mark: str) -> list[Strip]:
        look = self.styles.get(style)
        options = self._console.options.update_width(max(2, self.width - cell_len(gutter)))
        lines = self._console.render_lines(content, options, style=look, pad=look is not None)
        edge = Segment(gutter, self.styles.get(mark))
        return [Strip([edge, *line]) for line in lines]
