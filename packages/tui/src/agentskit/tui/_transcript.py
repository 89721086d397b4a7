"""The conversation so far, following a controller's states."""

from textual import events

from agentskit.core import (
    AgentActivated,
    ChatState,
    Compacted,
    Delegated,
    Document,
    Done,
    Event,
    Message,
    PlanUpdated,
    Reasoning,
    Text,
    ToolCall,
    ToolProgress,
    ToolResult,
    ToolStarted,
)

from ._blocks import Block, Call, Foldable, Prose, Thought, attachments, note, user_blocks
from ._pager import Pager
from ._text import one_line

_FRAME_SECONDS = 1 / 20
_ENDINGS = {
    "length": "The answer was cut at the model's output limit.",
    "refusal": "The model refused, or a safety filter stopped it.",
}


class Transcript(Pager):
    """Messages, the streaming reply, reasoning and tool calls. Pass every state to `show`.

    Args:
        greeting: What an empty chat says.
    """

    DEFAULT_CSS = "Transcript { height: 1fr; padding: 0 0 1 1; }"

    def __init__(
        self, greeting: str = "", *, id: str | None = None, classes: str | None = None
    ) -> None:
        super().__init__(id=id, classes=classes)
        self._greeting = greeting
        self._state = ChatState()
        self._messages: tuple[Message, ...] = ()
        self._ends: list[int] = [0]  # how many blocks the first n messages have
        self._thought, self._reply = Thought(), Prose()
        self._remarks: dict[str, Block] = {}
        self._is_unfolded = False
        self._is_frame_due = False

    def show(self, state: ChatState) -> None:
        """Take in a state. This is cheap: states that arrive together are drawn in one frame."""
        before, self._state = self._state, state
        if len(state.text) < self._reply.length:
            self._reply = Prose()
        if len(state.reasoning) < self._thought.prose.length:
            self._sync_messages()  # while the finished thought can still inherit its fold
            self._thought = Thought()
            self._thought.set_open(self._is_unfolded)
        if state.status == "streaming" and before.status in {"idle", "error"}:
            self._remarks.clear()
            self.action_last()
        if state.result and state.result is not before.result and state.result.sources:
            places = dict.fromkeys(map(_citation, state.result.sources))
            self.remark("\n".join(["Sources", *places]), topic="sources")
        if state.event:
            self._take_event(state.event)
        self._request_frame()

    def remark(self, text: str, *, topic: str = "") -> None:
        """Say something below the conversation until the next turn, replacing the topic's last."""
        self._remarks[topic] = note(text)
        self._request_frame()

    def remove_remark(self, topic: str) -> None:
        """Withdraw the remark on `topic`, if there is one."""
        self._remarks.pop(topic, None)
        self._request_frame()

    def reset(self) -> None:
        """Forget the conversation, ahead of showing another."""
        self._remarks.clear()
        self.show(ChatState())
        self._draw_frame()
        self.action_last()

    def toggle_folds(self) -> None:
        """Open all reasoning and tool calls, or close them all."""
        self._is_unfolded = not self._is_unfolded
        for block in [*self.blocks, self._thought]:
            if isinstance(block, Foldable):
                block.set_open(self._is_unfolded)
        self.redraw()

    def _on_mount(self, event: events.Mount) -> None:
        self._draw_frame()

    async def _on_click(self, event: events.Click) -> None:
        offset, shown = event.get_content_offset(self), self._visible()
        if offset is not None and offset.y < len(shown) and not self.text_selection:
            block = self.blocks[shown[offset.y][0][0]]
            if isinstance(block, Foldable):
                block.set_open(not block.is_open)
                # What opens should start in view, even if its end then is not.
                top = shown[0][0]
                self._go(top if block.is_open and not self._reaches_end(top) else self._place)

    def _take_event(self, event: Event) -> None:
        if isinstance(event, ToolProgress):
            self._report(event.call_id, str(event.value))
        elif isinstance(event, Delegated):
            inner = event.event
            while isinstance(inner, Delegated):
                inner = inner.event
            if isinstance(inner, ToolStarted):
                self._report(event.call_id, f"calls {inner.call.name}")
            elif isinstance(inner, Done) and inner.message.text:
                self._report(event.call_id, inner.message.text)
        elif isinstance(event, PlanUpdated):
            steps = [f"{'✓' if done else '○'} {one_line(step)}" for step, done in event.steps]
            self.remark("\n".join(["Plan", *steps]), topic="plan")
        elif isinstance(event, AgentActivated):
            self.remark(f"You are talking to {one_line(event.name)}.", topic="agent")
        elif isinstance(event, Compacted):
            self.remark("The model no longer sees the oldest messages in full.", topic="window")
        elif isinstance(event, Done) and event.finish in _ENDINGS:
            self.remark(_ENDINGS[event.finish], topic="ending")
        elif isinstance(event, Done) and not (event.message.text or event.message.tool_calls):
            self.remark("The model's reply has no text. /regenerate asks again.", topic="ending")

    def _report(self, call_id: str, activity: str) -> None:
        self._sync_messages()
        if call := self._find_call(call_id):
            call.report(activity)

    def _find_call(self, call_id: str) -> Call | None:
        """Look in the latest reply only, since some providers use an id again in the next."""
        start, end = self._ends[max(0, len(self._ends) - 3)], self._ends[-1]
        calls = [block for block in self.blocks[start:end] if isinstance(block, Call)]
        return next((call for call in reversed(calls) if call.call.id == call_id), None)

    def _request_frame(self) -> None:
        if not self._is_frame_due and self.is_running:
            self._is_frame_due = True
            self.set_timer(_FRAME_SECONDS, self._draw_frame)

    def _draw_frame(self) -> None:
        self._is_frame_due = False
        state = self._state
        self._is_growing = state.status == "streaming"
        self._sync_messages()
        self._thought.extend_to(state.reasoning)
        self._reply.extend_to(state.text)
        live = [self._thought] if state.reasoning else []
        queued = [note(f"Queued: {message.text}") for message in state.queued]
        self.blocks[self._ends[-1] :] = [
            *live,
            *self._reply.blocks,
            *queued,
            *self._remarks.values(),
        ]
        if state.error:
            cause = str(state.error) or type(state.error).__name__
            self.blocks.append(note(f"{cause}\nCtrl+R retries.", "error", "▌ "))
        if not self.blocks:
            self.blocks.append(note(self._greeting))
        self.redraw()

    def _sync_messages(self) -> None:
        """Keep the blocks of the messages that are unchanged, and make the others."""
        messages = self._state.messages
        if messages is self._messages:
            return
        kept = 0
        for old, new in zip(self._messages, messages, strict=False):
            if old is not new and (old.role, old.parts) != (new.role, new.parts):
                break
            kept += 1
        self._messages = messages
        if kept == len(messages) == len(self._ends) - 1:
            return
        del self.blocks[self._ends[kept] :], self._ends[kept + 1 :]
        for message in messages[kept:]:
            self.blocks += self._blocks_of(message)
            self._ends.append(len(self.blocks))
        self._shown = None

    def _blocks_of(self, message: Message) -> list[Block]:
        if message.role == "user":
            return user_blocks(message)
        blocks: list[Block] = []
        for part in message.parts:
            if isinstance(part, Reasoning) and part.text.strip():
                blocks.append(thought := Thought(part.text))
                thought.set_open(self._thought.is_open)
            elif isinstance(part, ToolResult) and (call := self._find_call(part.call_id)):
                call.finish(part)
        blocks += Prose(message.text).blocks
        cited = [c.source for p in message.parts if isinstance(p, Text) for c in p.citations]
        if extras := [*attachments(message.parts), *dict.fromkeys(map(one_line, cited))]:
            blocks.append(note("\n".join(extras)))
        return blocks + [self._call_block(call) for call in message.tool_calls]

    def _call_block(self, call: ToolCall) -> Call:
        block = Call(call)
        block.set_open(self._is_unfolded)
        return block


def _citation(document: Document) -> str:
    page = document.metadata.get("page")
    return one_line(f"{document.source or document.id}{f', page {page}' if page else ''}")
