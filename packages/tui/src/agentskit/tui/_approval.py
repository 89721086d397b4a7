"""The question whether a tool may run."""

from dataclasses import dataclass
from functools import partial

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, VerticalGroup
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.timer import Timer
from textual.widgets import Button, Label

from agentskit.core import PendingCall

from ._arguments import ReadFile, argument_lines
from ._blocks import Block
from ._canvas import Canvas
from ._pager import Pager
from ._questions import Question, is_question
from ._text import inert, revealed_name

_ARMING_SECONDS = 0.7  # longer than a double click, or a held key's wait before it repeats
_QUESTIONS = {
    "approval": "Run {}?",
    "external": "{} has no function here, so this chat cannot run it.",
    "outcome unknown": "{} was interrupted. Check whether it took effect.",
}
_LABELS = {
    "approval": ("F2 Approve", "F3 Deny"),
    "external": ("", "F3 Dismiss"),
    "outcome unknown": ("F2 It took effect", "F3 It did not"),
}


class _Arguments(Pager):
    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        canvas, most = self._canvas_for(width), max(3, viewport.height // 2 - 3)
        return min(most, sum(len(block.rows(canvas)) for block in self.blocks[:most]))


class _Choice(Button, can_focus=False):
    """Never focused, so that Enter or Space cannot press it."""


class ApprovalPrompt(VerticalGroup):
    """Shows the first pending call in full, and posts `Decided`. With none, it is hidden.

    It takes no focus and no typed key. A new call cannot be approved in its first moments, so a
    press that was meant for the one before does not count.

    Args:
        read_file: Gives the text now at a path, so that `write_file` can be shown as a diff.
    """

    DEFAULT_CSS = """
    ApprovalPrompt {
        display: none;
        border: round $warning;
        border-subtitle-style: bold reverse;
        padding: 0 0 0 1;
        & > #question { width: 1fr; text-style: bold; color: $text-warning; }
        & > Pager { height: auto; margin: 1 0; }
        & > Horizontal { height: 1; }
        & Button { margin-right: 2; min-width: 0; }
        & #advice { color: $text-muted; }
    }
    """

    @dataclass
    class Decided(Message):
        """The user has answered for `call`. For an unknown outcome, `approved` means it ran."""

        call: PendingCall
        approved: bool
        reason: str = ""

    def __init__(
        self,
        read_file: ReadFile | None = None,
        *,
        id: str | None = None,
        classes: str | None = None,
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.call: PendingCall | None = None
        self.question: Question | None = None
        self._read_file = read_file
        self._heading = Label(id="question")
        self._arguments = _Arguments()
        self._approve = _Choice("F2 Approve", "success", id="approve", compact=True)
        self._deny = _Choice("F3 Deny", "error", id="deny", compact=True)
        self._arming: Timer | None = None

    def compose(self) -> ComposeResult:
        """The question, the arguments and the two answers."""
        yield self._heading
        yield self._arguments
        advice = Label("/deny REASON says why", id="advice")
        yield Horizontal(self._approve, self._deny, advice)

    def show(self, pending: tuple[PendingCall, ...]) -> None:
        """Ask about the first of these calls."""
        self.display = bool(pending)
        self.border_title = f"{len(pending)} calls are waiting" if len(pending) > 1 else None
        call = pending[0] if pending else None
        if call is self.call:
            return
        self.call = call
        self.question = Question(call) if call and is_question(call) else None
        if call:
            heading = _QUESTIONS[call.reason].format(revealed_name(call.name))
            self._heading.update(Content("Type your answer below." if self.question else heading))
            self.draw_body()
            self._approve.label, self._deny.label = _LABELS[call.reason]
            self._approve.display = call.reason != "external"
            self._disarm()

    def draw_body(self) -> None:
        """Show the call's arguments, or else the field of its `question` that is next."""
        if self.question:
            lines = [(inert(line), "", "") for line in self.question.format_prompt()]
        elif self.call:
            lines = [
                (f"{heading} {revealed_name(value)}", "removed", "")
                for heading, values in (
                    ("New target, which you did not name:", self.call.new_targets),
                    ("Untrusted content came from", self.call.untrusted_sources),
                )
                for value in values
            ]
            lines += [*argument_lines(self.call.name, self.call.arguments, self._read_file)]
        else:
            return
        self._arguments.blocks = [
            Block(partial(Canvas.verbatim, text=text, style=style, gutter=gutter))
            for text, style, gutter in lines
        ]
        self._arguments.action_first()
        self._arguments.refresh(layout=True)

    def approve(self) -> None:
        """Say yes to the call in view, unless it has only just appeared."""
        if self.call and self.call.reason != "external":
            if not self._approve.disabled:
                self.post_message(self.Decided(self.call, approved=True))
            self._disarm()  # Each repeat of a held key starts the wait again.

    def deny(self, reason: str = "") -> None:
        """Say no to the call in view."""
        # "It did not" lets the model repeat the call, so it needs the same delay as an approval.
        if self.call and self.call.reason == "outcome unknown" and self._approve.disabled:
            self._disarm()
        elif self.call:
            self.post_message(self.Decided(self.call, approved=False, reason=reason))

    def scroll_pages(self, count: int) -> None:
        """Move through arguments that do not fit."""
        self._arguments.action_pages(count)

    def _on_mount(self, event: events.Mount) -> None:
        self.watch(self._arguments, "has_more_below", self._point_to_more)

    def _point_to_more(self, has_more: bool) -> None:
        self.border_subtitle = "▼ There is more: PgDn" if has_more else None

    def _disarm(self) -> None:
        if self._arming:
            self._arming.stop()
        self._approve.disabled = True
        self._arming = self.set_timer(_ARMING_SECONDS, self._arm)

    def _arm(self) -> None:
        self._approve.disabled = False

    def _on_button_pressed(self, event: Button.Pressed) -> None:
        event.stop()
        if event.button is self._approve:
            self.approve()
        else:
            self.deny()
