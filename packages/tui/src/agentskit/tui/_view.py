"""A whole chat as one widget: the keys and commands that tie its parts to a controller."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from agentskit.core import (
    ChatController,
    ChatState,
    ConflictError,
    Message,
    PendingCall,
    RunFinished,
    Text,
    ToolError,
)

from ._approval import ApprovalPrompt
from ._arguments import ReadFile
from ._composer import Composer
from ._status import Pricing, StatusLine
from ._text import inert
from ._transcript import Transcript

_COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.DOTALL)  # A path such as /etc/hosts is not one.
_STEERING_RETRY_SECONDS = 0.05
_GREETING = "Ask anything. Enter sends, Ctrl+J starts a new line, and F1 lists the other keys."
_HELP = """\
Enter, Ctrl+J           Send, or steer the turn under way; start a new line
Up, Down                Earlier inputs
PgUp, PgDn              Scroll
Esc                     Stop the turn
Ctrl+O                  Open or close reasoning and tool calls; or click one
Ctrl+R   /retry         Continue a failed or stopped turn
         /regenerate    Answer your last message afresh
F2       /approve       Let the waiting call run
F3       /deny REASON   Refuse it
F4       /edit          Edit your last message; again for the one before
         /copy          Copy the last reply"""


class ChatView(Vertical):
    """A `Transcript`, an `ApprovalPrompt`, a `Composer` and a `StatusLine` around a controller.

    Mounting loads the chat. Removing it stops a running turn, but a run that has paused in a
    journal stays there, to be approved later.

    Args:
        model, pricing: For the `StatusLine`.
        read_file: For the `ApprovalPrompt`.

    Attributes:
        commands: What `/name` does. A function may take the rest of the line as its argument.
        help: What F1 shows.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "stop", "Stop"),
        Binding("ctrl+r", "retry", "Retry"),
        Binding("ctrl+o", "toggle_folds", "Details"),
        Binding("f1", "help", "Help"),
        Binding("f2", "approve", "Approve", show=False),
        Binding("f3", "deny", "Deny", show=False),
        Binding("f4", "edit", "Edit"),
        Binding("pageup", "pages(-1)", "Page up", show=False, priority=True),
        Binding("pagedown", "pages(1)", "Page down", show=False, priority=True),
    ]

    def __init__(
        self,
        chat: ChatController,
        *,
        model: str = "",
        pricing: Pricing | None = None,
        read_file: ReadFile | None = None,
        id: str | None = None,
        classes: str | None = None,
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.chat = chat
        self.transcript = Transcript(_GREETING)
        self.approval = ApprovalPrompt(read_file)
        self.composer = Composer()
        self.status = StatusLine(model, pricing)
        self.help = _HELP
        self.commands: dict[str, Callable[..., object]] = {
            "approve": self.action_approve,
            "copy": self.action_copy,
            "deny": self.action_deny,
            "edit": self.action_edit,
            "help": self.action_help,
            "regenerate": self.action_regenerate,
            "retry": self.action_retry,
        }
        self._unsubscribe: Callable[[], None] = lambda: None
        self._pending: tuple[PendingCall, ...] = ()
        self._has_live_run = False
        self._steering_lock = asyncio.Lock()
        self._editing: int | None = None
        self._draft_before_edit = ""

    def compose(self) -> ComposeResult:
        """The four parts, from top to bottom."""
        yield from (self.transcript, self.approval, self.composer, self.status)

    async def open(self, chat: ChatController) -> None:
        """Leave the current conversation and show this one. The draft stays."""
        await self._leave()
        self.chat = chat
        self._end_edit()
        self.transcript.reset()
        self.status.reset()
        self._unsubscribe = chat.subscribe(self._show)
        self._show(chat.state._replace(event=None))
        if not chat.state.messages:  # Loading again would drop a turn that is not yet stored.
            await self._attempt(chat.load)
        if chat.state.has_open_turn and chat.state.status == "idle":
            self.transcript.remark("The last turn did not finish. Ctrl+R continues.")
        said = [message.text for message in chat.state.messages if message.role == "user"]
        self.composer.earlier = list(dict.fromkeys([*said, *self.composer.earlier][::-1]))[::-1]

    async def action_stop(self) -> None:
        """Give up an edit, or else end the turn."""
        if self._editing is not None:
            self._end_edit()
        elif self._is_busy():
            await self._attempt(self.chat.stop)
            hint = " Ctrl+R continues." if self.chat.state.has_open_turn else ""
            self.transcript.remark(f"Stopped.{hint}")

    def action_retry(self) -> None:
        """Continue a failed or stopped turn."""
        self._start_turn(self.chat.retry)

    def action_regenerate(self) -> None:
        """Answer the last message afresh."""
        self._start_turn(self.chat.regenerate)

    def action_approve(self) -> None:
        """Let the call in view run."""
        self.approval.approve()

    def action_deny(self, reason: str = "") -> None:
        """Refuse the call in view."""
        self.approval.deny(reason)

    def action_edit(self) -> None:
        """Put the user's last message in the composer, or the one before that being edited."""
        messages = self.chat.state.messages
        earlier = [at for at, said in enumerate(messages[: self._editing]) if said.role == "user"]
        if earlier and self._is_free():
            if self._editing is None:
                self._draft_before_edit = self.composer.text
            self._editing = earlier[-1]
            self.composer.put(messages[self._editing].text)
            self.composer.border_title = "Editing: Enter replaces it and all after it · Esc cancels"
            self.composer.focus()

    def action_copy(self) -> None:
        """Copy the last reply's Markdown to the terminal's clipboard."""
        for message in reversed(self.chat.state.messages):
            if message.role == "assistant" and message.text:
                self.app.copy_to_clipboard(inert(message.text))
                self.notify("Copied the last reply.")
                return

    def action_help(self) -> None:
        """List the keys and commands."""
        self.transcript.remark(self.help)
        self.transcript.action_last()

    def action_toggle_folds(self) -> None:
        """Open or close all reasoning and tool calls."""
        self.transcript.toggle_folds()

    def action_pages(self, count: int) -> None:
        """Scroll the arguments of a waiting call, or else the conversation."""
        if self.approval.call and not self.transcript.has_focus:
            self.approval.scroll_pages(count)
        else:
            self.transcript.action_pages(count)

    def _on_mount(self, event: events.Mount) -> None:
        self.composer.focus()
        self.call_next(self.open, self.chat)

    async def on_unmount(self) -> None:
        """Stop a running turn."""
        await self._leave()

    async def _on_key(self, event: events.Key) -> None:
        # Typing after a click elsewhere in the chat should not be lost.
        if event.is_printable and event.character and not self.composer.has_focus:
            event.stop()
            self.composer.insert(event.character)
            self.composer.focus()

    def _on_composer_submitted(self, event: Composer.Submitted) -> None:
        event.stop()
        if not self.composer.text.startswith(event.text):  # Enter was pressed twice.
            return
        typed_since = self.composer.text.removeprefix(event.text)
        if command := _COMMAND.fullmatch(event.text.rstrip()):
            self._run_command(command[1], command[2], typed_since)
        elif self.approval.question and self._editing is None:
            self._answer_question(event.text, typed_since)
        elif (self.chat.state.status == "streaming" and self._editing is None) or self._is_free():
            self._say(event.text, typed_since)

    def _on_approval_prompt_decided(self, event: ApprovalPrompt.Decided) -> None:
        event.stop()
        call, chat = event.call, self.chat
        if call not in chat.state.pending:
            return
        if call.reason == "outcome unknown":
            outcome = "took effect" if event.approved else "did not take effect"
            note = f"The user confirmed that the call {outcome}. {event.reason}".strip()
            action = partial(chat.resolve, call.id, note if event.approved else ToolError(note))
        elif event.approved:
            action = partial(chat.approve, call.id)
        else:
            action = partial(chat.deny, call.id, event.reason)
        self.run_worker(self._attempt(action))

    def _answer_question(self, text: str, typed_since: str) -> None:
        call, question = self.approval.call, self.approval.question
        if call and question and not question.is_complete:
            self.composer.put(typed_since)
            question.add_answer(text.strip())
            if question.is_complete:
                self.run_worker(self._attempt(partial(self.chat.resolve, call.id, question.result)))
            else:
                self.approval.draw_body()

    def _run_command(self, name: str, rest: str | None, typed_since: str) -> None:
        if not (command := self.commands.get(name)):
            self._warn(
                f"There is no /{name}; F1 lists the commands. To send it, start with a space."
            )
        elif rest and not inspect.signature(command).parameters:
            self._warn(f"/{name} takes nothing after it. To send this, start with a space.")
        else:
            self.composer.put(typed_since)
            self.call_next(command, *filter(None, [rest]))

    def _say(self, text: str, typed_since: str) -> None:
        action = partial(self._steer_or_send, text)
        self.composer.put(typed_since)
        if (index := self._editing) is not None:
            files = [p for p in self.chat.state.messages[index].parts if not isinstance(p, Text)]
            action = partial(self.chat.edit, index, Message.user(text, *files))
            self._end_edit()
        if self.composer.earlier[-1:] != [text]:
            self.composer.earlier.append(text)

        async def say() -> None:
            if not await self._attempt(action):
                self.composer.put(text + self.composer.text)

        self.run_worker(say())

    async def _steer_or_send(self, text: str) -> None:
        """A run takes no message while it starts or ends, and some runtimes never do."""
        chat, was_streaming = self.chat, self.chat.state.status == "streaming"
        async with self._steering_lock:  # It keeps the messages in order.
            while chat.state.status == "streaming":
                with suppress(ConflictError):
                    return await chat.steer(text)
                self.transcript.remark(f"Waiting to send: {text}", topic="waiting")
                await asyncio.sleep(_STEERING_RETRY_SECONDS)
                self.transcript.remove_remark("waiting")
        if was_streaming and (chat.state.has_open_turn or chat is not self.chat):
            raise ConflictError("The turn did not finish first. Your draft is kept.")
        return await chat.send(text)

    def _start_turn(self, action: Callable[[], Awaitable[None]]) -> None:
        if self._is_free():
            self._end_edit()
            self.run_worker(self._attempt(action))

    async def _attempt(self, action: Callable[[], Awaitable[None]]) -> bool:
        """A run's failure shows in the state. Any other, such as a store's, is shown here."""
        try:
            await action()
        except Exception as error:
            self.notify(inert(str(error)), severity="error", markup=False, timeout=15)
            return False
        return True

    def _show(self, state: ChatState) -> None:
        self.transcript.show(state)
        self.status.show(state)
        if state.pending is not self._pending:
            self._pending = state.pending
            self.approval.show(state.pending)
        if state.event:
            self._has_live_run = not isinstance(state.event, RunFinished)
        elif state.status in {"idle", "error"}:
            self._has_live_run = False

    async def _leave(self) -> None:
        self._unsubscribe()
        self._unsubscribe = lambda: None
        # With no journal, a run that waits for approval is still a task, which must be ended.
        if self._has_live_run or self.chat.state.status == "streaming":
            await self.chat.stop()
        self._has_live_run = False

    def _end_edit(self) -> None:
        if self._editing is not None:
            self._editing = self.composer.border_title = None
            self.composer.put(self._draft_before_edit)

    def _is_busy(self) -> bool:
        return self.chat.state.status in {"streaming", "paused"}

    def _is_free(self) -> bool:
        """Whether a turn can start. If not, the user is told why."""
        if self.chat.state.pending:
            self._warn("Approve (F2) or deny (F3) the waiting call first. Your draft is kept.")
        elif self._is_busy():
            self._warn("Wait for the reply, or stop it with Esc. Your draft is kept.")
        return not self._is_busy()

    def _warn(self, text: str) -> None:
        self.notify(text, severity="warning", markup=False)
