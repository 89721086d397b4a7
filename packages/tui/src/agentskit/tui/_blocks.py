"""The parts of a transcript. Each is drawn only when it comes into view, and then remembered."""

import json
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from textual.strip import Strip

from agentskit.core import File, Image, Message, Part, ToolCall, ToolResult

from ._arguments import argument_lines
from ._canvas import Canvas
from ._pieces import Cutter, Piece
from ._text import inert, one_line

_GAP = Strip([])
_ACTIVITY_KEPT = 200
_LINES_A_BLOCK = 50


class Block:
    """Some rows, made by `draw`."""

    def __init__(self, draw: Callable[[Canvas], list[Strip]]) -> None:
        self._draw = draw
        self._canvas: Canvas | None = None
        self._rows: list[Strip] = []

    def rows(self, canvas: Canvas) -> list[Strip]:
        if canvas is not self._canvas:
            self._rows, self._canvas = self._draw(canvas), canvas
        return self._rows

    def changed(self) -> None:
        self._canvas = None


def note(text: str, style: str = "muted", gutter: str = "  ") -> Block:
    """A remark by the chat itself."""
    return Block(lambda canvas: [_GAP, *canvas.words(inert(text), style, gutter)])


def user_blocks(message: Message) -> list[Block]:
    """What the user said, as it was typed. A long paste is several blocks."""

    def draw(start: int, canvas: Canvas) -> list[Strip]:
        rows = canvas.words(
            "\n".join(lines[start : start + _LINES_A_BLOCK]), "user", "▌ ", "accent"
        )
        return rows if start else [_GAP, *rows]

    lines = inert("\n".join(filter(None, [message.text, *attachments(message.parts)]))).split("\n")
    return [Block(partial(draw, start)) for start in range(0, len(lines), _LINES_A_BLOCK)]


def attachments(parts: Iterable[Part]) -> list[str]:
    """A label for each picture and file. They are named, never fetched."""
    return [
        f"[{getattr(part, 'name', '') or part.url or part.media_type}]"
        for part in parts
        if isinstance(part, Image | File)
    ]


class Prose:
    """Markdown that may still be growing, as `blocks`, of which only the last is ever replaced."""

    def __init__(self, text: str = "", style: str = "", gutter: str = "  ") -> None:
        self.blocks: list[Block] = []
        self.length = 0
        self._look = style, gutter
        self._cutter = Cutter()
        self.extend_to(text)

    def extend_to(self, text: str) -> None:
        """Take in the end of `text`, which starts with what was given before."""
        if len(text) > self.length:
            pieces = [*self._cutter.feed(text[self.length :]), self._cutter.tail]
            self.blocks[-1:] = map(self._block, pieces)
            self.length = len(text)

    def _block(self, piece: Piece) -> Block:
        def draw(canvas: Canvas) -> list[Strip]:
            rows = canvas.markdown(piece.text, *self._look)
            return [_GAP, *rows] if rows and not piece.joined else rows

        return Block(draw)


class Foldable(Block):
    """A block that shows a summary until it is opened."""

    is_open = False

    def set_open(self, is_open: bool) -> None:
        self.is_open = is_open
        self.changed()

    @property
    def _arrow(self) -> tuple[str, str]:
        return "▾ " if self.is_open else "▸ ", "muted"


class Thought(Foldable):
    """A model's reasoning. Folded, it shows its first words, or its latest while it streams."""

    def __init__(self, text: str = "") -> None:
        super().__init__(self._draw_thought)
        self.prose = Prose(text, "reasoning", "  │ ")
        self._summary = text[:300]

    def extend_to(self, text: str) -> None:
        if len(text) > self.prose.length:
            self.prose.extend_to(text)
            self._summary = text[-60:]
            self.changed()

    def _draw_thought(self, canvas: Canvas) -> list[Strip]:
        summary = "" if self.is_open else one_line(self._summary)
        head = canvas.row(self._arrow, ("Reasoning  ", "muted"), (summary, "reasoning"))
        blocks = self.prose.blocks if self.is_open else []
        return [_GAP, head, *[row for block in blocks for row in block.rows(canvas)][1:]]


class Call(Foldable):
    """A tool call, with what it reports while it runs, and its result."""

    def __init__(self, call: ToolCall) -> None:
        super().__init__(self._draw_call)
        self.call = call
        self._result: ToolResult | None = None
        self._activity: deque[str] = deque(maxlen=_ACTIVITY_KEPT)

    def report(self, activity: str) -> None:
        self._activity.append(one_line(activity))
        self.changed()

    def finish(self, result: ToolResult) -> None:
        self._result = result
        self.changed()

    def _draw_call(self, canvas: Canvas) -> list[Strip]:
        call, result = self.call, self._result
        mark, output, style = ("○ ", "warning"), "", "muted"
        if result:
            mark = ("✗ ", "error") if result.is_error else ("✓ ", "success")
            output = "\n".join([result.text.rstrip(), *attachments(result.parts)]).strip("\n")
            style = "error" if result.is_error else "muted"
        head = [self._arrow, mark, (one_line(call.name), "tool")]
        if self.is_open:
            rows = [_GAP, canvas.row(*head)]
            for text, look, gutter in argument_lines(call.name, call.arguments):
                rows += canvas.verbatim(text, look, f"    {gutter}")
            for text in filter(None, [call.malformed, *self._activity]):
                rows += canvas.verbatim(inert(text), "muted", "    · ")
            return rows + (canvas.verbatim(inert(output), style, "    │ ") if output else [])
        rows = [_GAP, canvas.row(*head, (f"  {self._arguments_in_brief()}", "muted"))]
        if more := output.count("\n"):
            first_line = output.partition("\n")[0]
            output = f"{first_line[:60]} … {more + 1:,} lines"
        if summary := output if result else self._activity and self._activity[-1]:
            rows.append(canvas.row(("    └ ", "muted"), (one_line(summary), style)))
        return rows

    def _arguments_in_brief(self) -> str:
        pairs = (
            f"{name}={json.dumps(value, ensure_ascii=False, default=str)}"
            for name, value in self.call.arguments.items()
        )
        return one_line(self.call.malformed or " ".join(pairs))
