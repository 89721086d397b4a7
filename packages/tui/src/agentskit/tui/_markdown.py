"""Rich's Markdown, changed to suit a model's text: nothing in it is dropped, loaded or opened."""

import re
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import box, markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax, SyntaxTheme
from rich.table import Table

from ._text import inert

# HTML, images and link definitions are left unparsed, and so show as the text that they are.
_PARSER = MarkdownIt("js-default").disable(["image", "reference"])
_BAR = re.compile(r"(?<!\\)\|")
_ROW = re.compile(r"([\s>]*\|?)(.*?)((?<!\\)\|)?")
_CELLS_A_LEVEL = 5
_WIDEST_LAYOUT = 200  # keeps the depth under the parser's own limit


class _Heading(markdown.Heading):
    LEVEL_ALIGN: ClassVar = {}


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain.removesuffix("\n")
        yield Syntax(code, self.lexer_name, theme=self.theme, word_wrap=True, padding=(0, 1))


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.box, table.show_edge, table.collapse_padding = box.SIMPLE_HEAD, False, False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class Markdown(markdown.Markdown):
    """A link shows as its text and then its address, and is not clickable."""

    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, text: str, code_theme: SyntaxTheme) -> None:
        # The theme goes straight to `Syntax`, which takes an object as well as a name.
        super().__init__("", code_theme, hyperlinks=False)  # type: ignore[arg-type]
        self.parsed = _parse(text)
        # After parsing, which turns "&#x202e;" and "%1b" into the characters that they name.
        for token in self._flatten_tokens(self.parsed):
            token.content = inert(token.content)
            if token.type == "softbreak":
                token.type = "hardbreak"

    def fits(self, width: int) -> bool:
        """Whether nesting and table columns leave room for text, which Rich would else drop."""
        depth = max((token.level for token in self.parsed), default=0)
        columns = sum(token.type == "th_open" for token in self.parsed)
        return max(depth, columns) * _CELLS_A_LEVEL < min(width, _WIDEST_LAYOUT)


def _parse(text: str) -> list[Token]:
    """The parser drops a row's surplus cells, so such rows are mended and parsed again."""
    tokens, lines = _PARSER.parse(text), re.split("\r\n?|\n", text)
    columns = 0
    for token in tokens:
        if token.type == "table_open":
            columns = 0
        elif token.type == "th_open":
            columns += 1
        elif token.type == "tr_open" and columns and token.map:
            lines[token.map[0]] = _with_columns(lines[token.map[0]], columns)
    mended = "\n".join(lines)
    return tokens if mended == text else _PARSER.parse(mended)


def _with_columns(row: str, columns: int) -> str:
    """Escape a long row's bars: those in code, such as `int | None`, and then the last ones."""
    parts = _ROW.fullmatch(row.rstrip())
    if not parts or len(_BAR.findall(parts[2])) < columns:
        return row
    cells = _BAR.split(re.sub("`[^`]*`", lambda code: _BAR.sub(r"\\|", code[0]), parts[2]))
    return parts[1] + "|".join([*cells[: columns - 1], "\\|".join(cells[columns - 1 :])]) + "|"
