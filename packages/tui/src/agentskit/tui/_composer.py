"""Where the user writes."""

from dataclasses import dataclass

from textual import events
from textual.message import Message
from textual.widgets import TextArea

from ._text import inert

_NEW_LINE_KEYS = {"shift+enter", "alt+enter", "ctrl+j"}


class Composer(TextArea):
    """A growing input. Enter posts `Submitted` and leaves the text for the receiver to clear.

    Up on the first row and Down on the last walk through `earlier`, and back to the draft.
    """

    DEFAULT_CSS = """
    Composer, Composer:focus {
        height: auto;
        max-height: 30vh;
        padding: 0 1;
        background: transparent;
        border: round $foreground 30%;
        scrollbar-size-vertical: 1;
    }
    Composer:focus { border: round $primary; }
    """

    @dataclass
    class Submitted(Message):
        """The user has pressed Enter on some text."""

        text: str

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(placeholder="Message", highlight_cursor_line=False, id=id, classes=classes)
        self.cursor_blink = False
        self.earlier: list[str] = []
        self._steps_back = 0
        self._draft = ""

    def put(self, text: str) -> None:
        """Replace the text, and move to its end."""
        self._steps_back = 0
        self._display(text)

    def action_cursor_up(self, select: bool = False) -> None:
        """Move up a row, or to the input before."""
        if select or not self.navigator.is_first_wrapped_line(self.cursor_location):
            super().action_cursor_up(select)
        elif self._steps_back < len(self.earlier):
            if not self._steps_back:
                self._draft = self.text
            self._recall(self._steps_back + 1)

    def action_cursor_down(self, select: bool = False) -> None:
        """Move down a row, or to the input after."""
        at_bottom = self.navigator.is_last_wrapped_line(self.cursor_location)
        if self._steps_back and at_bottom and not select:
            self._recall(self._steps_back - 1)
        else:
            super().action_cursor_down(select)

    def _recall(self, steps_back: int) -> None:
        self._steps_back = steps_back
        self._display(self.earlier[-steps_back] if steps_back else self._draft)

    def _display(self, text: str) -> None:
        self.text = inert(text)
        self.move_cursor(self.document.end)

    async def _on_key(self, event: events.Key) -> None:
        if event.key in _NEW_LINE_KEYS:
            self.replace("\n", *self.selection, maintain_selection_offset=False)
        elif event.key == "enter":
            if self.text.strip():
                self.post_message(self.Submitted(self.text))
        elif event.is_printable or not await self._run_own_binding(event.key):
            return
        event.stop()
        event.prevent_default()

    async def _run_own_binding(self, key: str) -> bool:
        """Textual would run it later, so that a Backspace could delete the letter typed next."""
        bound = self.app.active_bindings.get(key)
        if not bound or bound.node is not self:
            return False
        return await self.app.run_action(bound.binding.action, self)

    async def _on_paste(self, event: events.Paste) -> None:
        # Terminals send a pasted line's end as CR. `TextArea`'s own handler runs next.
        event.text = inert(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        event.stop()
