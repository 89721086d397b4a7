"""The chat as a program of its own."""

import os
import time
from typing import Any, ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType

from agentskit.core import Adapter, ChatController, ChatMemory, Runtime

from ._arguments import ReadFile
from ._logs import logs_held
from ._sessions import ListSessions, SessionPicker
from ._status import Pricing
from ._view import ChatView

_HELP = """
Ctrl+N   /new           Start a new chat
Ctrl+S   /sessions      Reopen a saved chat
Ctrl+P                  Change the theme
Ctrl+C                  Copy the selection, stop the turn or clear the draft
Ctrl+Q   /quit          Quit"""


class ChatApp(App[None]):
    """A full-screen `ChatView` that can start and reopen sessions. Call `run` or `run_async`.

    Args:
        session: The conversation to open; a new one by default.
        context, memory: As for `ChatController`.
        sessions: Lists the sessions to offer; by default, all those in the memory.
        model: The name to show before the first reply; by default, the adapter's.
        pricing, read_file: As for `ChatView`.
    """

    TITLE = "AgentsKit"
    AUTO_FOCUS = "Composer, Input"
    CSS = "ToastRack { dock: top; align: right top; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+n", "new", "New chat"),
        Binding("ctrl+s", "sessions", "Saved chats"),
        Binding("ctrl+c", "interrupt", "Interrupt", show=False),
    ]

    def __init__(
        self,
        runtime: Runtime[Any] | Adapter,
        *,
        session: str | None = None,
        context: Any = None,
        memory: ChatMemory | None = None,
        sessions: ListSessions | None = None,
        model: str = "",
        pricing: Pricing | None = None,
        read_file: ReadFile | None = None,
    ) -> None:
        super().__init__()
        if "TEXTUAL_THEME" not in os.environ:
            self.theme = "catppuccin-mocha"
        self._runtime = runtime
        self._chat_options = {"context": context, "memory": memory}
        store = memory or getattr(runtime, "memory", None)
        self._sessions = sessions or (store.sessions if store else None)
        model = model or str(getattr(getattr(runtime, "adapter", runtime), "model", ""))
        chat = self._chat_for(session)
        self.view = ChatView(chat, model=model, pricing=pricing, read_file=read_file)
        self.view.help += _HELP
        self.view.commands.update(new=self.action_new, sessions=self.action_sessions)
        self.view.commands.update(quit=self.action_quit, exit=self.action_quit)

    async def run_async(self, **options: Any) -> None:
        """Run the chat. Log lines that are meant for the terminal are printed once it ends."""
        with logs_held():
            await super().run_async(**options)

    def compose(self) -> ComposeResult:
        """Only the chat."""
        yield self.view

    async def action_new(self) -> None:
        """Start a new conversation."""
        if self._can_switch():
            await self.view.open(self._chat_for(None))

    def action_sessions(self) -> None:
        """Offer the saved conversations."""
        if not self._sessions:
            self.notify("Nothing is saved: give the agent or the app a memory.", severity="warning")
        elif self._can_switch():
            self.push_screen(SessionPicker(self._sessions, self._chat_for), self._reopen)

    async def action_interrupt(self) -> None:
        """Stop the reply, or clear the draft. With neither, quit."""
        if self.view.chat.state.status == "streaming":
            await self.view.action_stop()
        elif self.view.composer.text:
            self.view.composer.clear()  # Ctrl+Z brings it back.
        else:
            self.exit()

    async def _reopen(self, session: str | None) -> None:
        if session is not None and session != self.view.chat.session:
            await self.view.open(self._chat_for(session))

    def _can_switch(self) -> bool:
        if self.view.chat.state.status == "streaming":
            self.notify("Wait for the reply, or stop it with Esc.", severity="warning")
            return False
        return len(self.screen_stack) == 1

    def _chat_for(self, session: str | None) -> ChatController:
        session = session or f"{time.strftime('%Y-%m-%d-%H%M')}-{os.urandom(4).hex()}"
        return ChatController(self._runtime, session=session, **self._chat_options)
