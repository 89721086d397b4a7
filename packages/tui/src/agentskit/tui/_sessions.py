"""Choosing a saved conversation."""

from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from agentskit.core import AgentsKitError, ChatController

from ._text import one_line

ListSessions = Callable[[], Awaitable[Sequence[str]]]
"""Gives the ids of the sessions to offer, newest first."""


class SessionPicker(ModalScreen[str]):
    """Lists sessions by their first message, filling in as they load, and returns the chosen id."""

    DEFAULT_CSS = """
    SessionPicker {
        align: center middle;
        & > Vertical {
            width: 90%; max-width: 100; height: 70%;
            padding: 0 1; border: round $primary; background: $surface;
        }
        & Input { margin-bottom: 1; }
        & OptionList { height: 1fr; text-wrap: nowrap; text-overflow: ellipsis; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "Close"),
        Binding("up", "move(-1)", "Up", show=False),
        Binding("down", "move(1)", "Down", show=False),
    ]

    def __init__(self, sessions: ListSessions, chat_for: Callable[[str], ChatController]) -> None:
        super().__init__()
        self._sessions = sessions
        self._chat_for = chat_for
        self._labels: dict[str, Content] = {}
        self._search = Input(placeholder="Type to search", compact=True)
        self._list = OptionList(compact=True)

    def compose(self) -> ComposeResult:
        frame = Vertical(self._search, self._list)
        frame.border_title, frame.border_subtitle = "Saved chats", "Enter opens · Esc closes"
        yield frame

    def action_move(self, step: int) -> None:
        self._list.highlighted = max(0, (self._list.highlighted or 0) + step)

    def _on_mount(self, event: events.Mount) -> None:
        self.run_worker(self._fill())

    async def _fill(self) -> None:
        try:
            sessions = await self._sessions()
        except Exception as error:
            self._search.placeholder = one_line(f"The chats cannot be listed: {error}")
            return
        if not sessions:
            self._search.placeholder = "No chat has been saved yet."
        for session in dict.fromkeys(sessions):
            self._labels[session] = await self._describe(session)
            self._offer(session)

    async def _describe(self, session: str) -> Content:
        chat = self._chat_for(session)
        try:
            await chat.load()
        except AgentsKitError as error:
            return Content.styled(one_line(f"{session}: {error}"), "$text-error")
        messages = chat.state.messages
        return Content.assemble(
            (f"{one_line(session)}  ", "dim"),
            ("waiting for you  " if chat.state.pending else "", "$text-warning"),
            one_line(messages[0].text) if messages else "",
        )

    def _offer(self, session: str) -> None:
        label = self._labels[session]
        if self._search.value.casefold() in label.plain.casefold():
            self._list.add_option(Option(label, id=session))
            self._list.highlighted = self._list.highlighted or 0

    def _on_input_changed(self) -> None:
        self._list.clear_options()
        for session in self._labels:
            self._offer(session)

    def _on_input_submitted(self) -> None:
        self._list.action_select()

    def _on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option.id)
