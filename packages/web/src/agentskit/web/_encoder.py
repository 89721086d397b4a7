"""One reader's place in a reply, and what each protocol must say as the reply grows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from json.encoder import encode_basestring_ascii
from typing import Any, Literal

from agentskit.core import Citation, Message, PendingCall, Reasoning, Text, ToolCall, ToolResult

from ._answers import AnswerPolicy
from ._ids import turn_id
from ._json import to_json
from ._reply import CallDraft, Reply

Kind = Literal["text", "reasoning"]


def list_citations(message: Message) -> list[Citation]:
    """The distinct citations in a message's text."""
    texts = [part for part in message.parts if isinstance(part, Text)]
    return list(dict.fromkeys(citation for text in texts for citation in text.citations))


def reasoning_of(message: Message) -> str:
    """A message's readable reasoning."""
    return "".join([part.text for part in message.parts if isinstance(part, Reasoning)])


class Encoder(ABC):
    """Turns what is new in a reply into server-sent events. It knows nothing of sockets.

    Only fields that are named here or in a subclass reach a client; no event or message is ever
    serialised whole. With `replay`, the reader is sent the turn from its start.
    """

    headers: Mapping[str, str] = {}

    def __init__(self, reply: Reply, policy: AnswerPolicy, *, replay: bool = False) -> None:
        self.reply, self.policy, self.replay = reply, policy, replay
        self.turn = reply.id
        self.position = 0  # of the message being sent, in `reply.messages`
        self._frames: list[str] = []
        self._seen: tuple[Message, ...] = ()
        self._sent: dict[Kind, int] = {"reasoning": 0, "text": 0}
        self._restarts = 0
        self._in_step = False
        self._block: Kind | None = None
        self._blocks = 0
        self._block_id = self._delta_head = ""
        self._calls: dict[str, bool] = {}  # whether each call of this step has its result
        self._sent_drafts: dict[str, tuple[CallDraft, int]] = {}  # with the fragments sent so far
        self._progress: dict[str, str] = {}
        self._queued: tuple[Message, ...] = ()
        self._plan: object = ()
        self._sources: object = ()
        if not replay:
            self._send_messages(reply.known)
            self._frames.clear()
            self._calls = dict.fromkeys(reply.decided, False) | self._calls
        self.start()

    def read(self) -> bytes:
        """The events since the last call. If the reply is done, they are the last."""
        reply = self.reply
        if reply.restarts:
            self._send_restart()
        if reply.inner or reply.progress or reply.plan or reply.sources:
            self._send_extras()
        if reply.messages is not self._seen:
            self._send_messages(reply.messages)
        if reply.queued != self._queued:
            self._queued = reply.queued
            self.send_queue([message.text for message in reply.queued])
        if reply.reasoning:
            self._send_rest("reasoning", reply.reasoning)
        self._send_rest("text", reply.text)
        if reply.call_drafts:
            self._send_call_drafts()
        if reply.done:
            self._close_block()
            if self._abort_call_drafts():
                self.discard_calls((*reply.history, *reply.messages))
            self._send_decisions()
            self._send_pending_calls()
            self.finish()
        frames, self._frames = self._frames, []
        return "".join(frames).encode()

    def emit(self, type: str, **fields: Any) -> None:
        """Add an event."""
        self.emit_raw(to_json({"type": type, **fields}))

    def emit_raw(self, data: str) -> None:
        """Add an event whose data is one ready-made line."""
        self._frames.append(f"data: {data}\n\n")

    @abstractmethod
    def start(self) -> None:
        """The stream begins."""

    @abstractmethod
    def step(self) -> None:
        """A reply of the model begins, or a group of calls from inside its calls."""

    @abstractmethod
    def restart(self, kept: tuple[Message, ...]) -> None:
        """All of this step is void. `kept` is the chat without it."""

    @abstractmethod
    def discard_calls(self, kept: tuple[Message, ...]) -> None:
        """The reply has ended with calls aborted. `kept` is the chat without them."""

    @abstractmethod
    def open(self, kind: Kind, id: str) -> dict[str, str]:
        """A block begins. Returns the fields that its deltas share."""

    @abstractmethod
    def close(self, kind: Kind, id: str, citations: Sequence[Citation]) -> None:
        """The open block ends, and has these citations."""

    @abstractmethod
    def send_citations(self, citations: Sequence[Citation]) -> None:
        """The text of this step cites these."""

    @abstractmethod
    def start_call(self, call_id: str, name: str) -> None:
        """The model begins to write a call."""

    @abstractmethod
    def send_arguments(self, call_id: str, fragment: str) -> None:
        """The model has written more of its arguments."""

    @abstractmethod
    def abort_call(self, call_id: str, name: str) -> None:
        """A call that was started will not be completed."""

    @abstractmethod
    def call(self, call: ToolCall, *, is_streamed: bool = False) -> None:
        """A tool is called. With `is_streamed`, all of its arguments have been sent."""

    @abstractmethod
    def request_answer(self, id: str, call: PendingCall, *, is_inner: bool) -> None:
        """A call waits for the client. With `is_inner`, this step's reply did not make it."""

    @abstractmethod
    def progress(self, call_id: str, report: str) -> None:
        """A call that is running has reported."""

    @abstractmethod
    def result(self, call_id: str, result: ToolResult) -> None:
        """A call has its result."""

    @abstractmethod
    def send_user_message(self, turn: str, message: Message) -> None:
        """A steering message or a correction has joined the run, and opens the turn `turn`."""

    @abstractmethod
    def send_queue(self, texts: list[str]) -> None:
        """The steering messages that the model has yet to see have changed."""

    @abstractmethod
    def plan(self, steps: list[dict[str, object]]) -> None:
        """The plan has changed."""

    @abstractmethod
    def sources(self, sources: list[dict[str, str]]) -> None:
        """The retriever has found these."""

    @abstractmethod
    def finish(self) -> None:
        """The reply has completed, paused, stopped or failed."""

    def _send_restart(self) -> None:
        restarts, self._restarts = self.reply.restarts[self._restarts :], len(self.reply.restarts)
        # A reader that was sent nothing of the dropped draft need not hear of it.
        if self._in_step and len(self._seen) in restarts:
            self._retract_step(self._seen)

    def _retract_step(self, kept: tuple[Message, ...]) -> None:
        self._close_block()
        self._abort_call_drafts()
        self._sent = {"reasoning": 0, "text": 0}
        self.restart((*self.reply.history, *kept))

    def _send_call_drafts(self) -> None:
        for call_id, draft in self.reply.call_drafts.get(len(self._seen), {}).items():
            if call_id not in self._sent_drafts:
                self._close_block()
                self._enter_step()
                self.start_call(call_id, draft.name)
                self._sent_drafts[call_id] = draft, 0
            self._send_fragments(call_id)

    def _send_fragments(self, call_id: str) -> None:
        draft, sent_count = self._sent_drafts[call_id]
        self._sent_drafts[call_id] = draft, len(draft.fragments)
        if fragment := "".join(draft.fragments[sent_count:]):
            self.send_arguments(call_id, fragment)

    def _abort_call_drafts(self) -> bool:
        drafts, self._sent_drafts = self._sent_drafts, {}
        for call_id, (draft, _) in drafts.items():
            self.abort_call(call_id, draft.name)
        return bool(drafts)

    def _send_pending_calls(self) -> None:
        reply, inner_calls = self.reply, {}
        for id, call in reply.pending.items():
            if id in reply.known_pending and call.id not in reply.decided and not self.replay:
                continue  # The client would show it, or run it, a second time.
            if call.id in self._calls:
                self.request_answer(id, call, is_inner=False)
            else:
                inner_calls[id] = call
        if inner_calls:
            self.step()
        for id, call in inner_calls.items():
            self.request_answer(id, call, is_inner=True)

    def _send_decisions(self) -> None:
        """Close the approvals that belong to no tool, such as a workflow's, and have no result."""
        if not (self.reply.error or self.reply.stopped):
            pending_ids = {call.id for call in self.reply.pending.values()}
            for call_id, is_approved in self.reply.decided.items():
                if call_id not in pending_ids:
                    parts = (Text("Approved." if is_approved else "Denied."),)
                    reason: Any = None if is_approved else "denied"
                    self._send_result(
                        call_id, ToolResult(call_id, "", parts, not is_approved, reason)
                    )

    def _send_assistant_message(self, message: Message) -> None:
        calls = {call.id: call for call in message.tool_calls}
        if not all(
            id in calls and draft.matches(calls[id]) for id, (draft, _) in self._sent_drafts.items()
        ):
            self._retract_step(self._seen[: self.position])
        self._send_rest("reasoning", reasoning_of(message))
        self._send_rest("text", message.text)
        citations = list_citations(message)
        self._close_block(citations)
        self._enter_step()
        if citations:
            self.send_citations(citations)
        for call in message.tool_calls:
            self._calls[call.id] = False
            if call.id in self._sent_drafts:
                self._send_fragments(call.id)
            self.call(call, is_streamed=bool(self._sent_drafts.pop(call.id, None)))
        self._sent, self._in_step, self._blocks = {"reasoning": 0, "text": 0}, False, 0

    def _send_messages(self, messages: tuple[Message, ...]) -> None:
        self._seen = messages
        for message in messages[self.position :]:
            if message.role == "assistant":
                self._send_assistant_message(message)
            elif message.role == "user":
                index = len(self.reply.history) + self.position
                self.send_user_message(turn_id(index, message), message)
            else:
                for part in message.parts:
                    if isinstance(part, ToolResult):
                        self._send_result(part.call_id, part)
                if message is messages[-1]:
                    return  # More results may join it.
            self.position += 1

    def _send_rest(self, kind: Kind, whole: str) -> None:
        if delta := whole[self._sent[kind] :]:
            if self._block != kind:
                self._open_block(kind)
            self._sent[kind] = len(whole)
            self._frames.append(f"{self._delta_head}{encode_basestring_ascii(delta)}}}\n\n")

    def _enter_step(self) -> None:
        if not self._in_step:
            self._in_step, self._calls = True, {}
            self.step()

    def _open_block(self, kind: Kind) -> None:
        self._close_block()
        self._enter_step()
        self._blocks += 1
        self._block, self._block_id = kind, f"{self.turn}.{self.position}.{self._blocks}"
        self._delta_head = f'data: {to_json(self.open(kind, self._block_id))[:-1]},"delta":'

    def _close_block(self, citations: Sequence[Citation] = ()) -> None:
        if self._block:
            self.close(self._block, self._block_id, citations if self._block == "text" else ())
            self._block = None

    def _send_result(self, call_id: str, result: ToolResult) -> None:
        if self._calls.get(call_id) is False:
            self._calls[call_id] = True
            self.result(call_id, result)

    def _send_extras(self) -> None:
        reply = self.reply
        if reply.sources != self._sources:
            self._sources = reply.sources
            # Of the metadata only the page is shown: the rest may name tenants or permissions.
            pages = [(d.source or d.id, d.metadata.get("page")) for d in reply.sources]
            titles = dict.fromkeys(f"{name}, page {page}" if page else name for name, page in pages)
            self.sources([{"id": str(n), "title": title} for n, title in enumerate(titles)])
        if reply.plan != self._plan:
            self._plan = reply.plan
            self.plan([{"text": text, "done": done} for text, done in reply.plan])
        for call_id, result in reply.inner.items():
            self._send_result(call_id, result)
        if reply.progress:
            self._send_messages(reply.messages)  # A call comes before its reports.
        for call_id, report in reply.progress.items():
            if self._calls.get(call_id) is False and self._progress.get(call_id) != report:
                self._progress[call_id] = report
                self.progress(call_id, report)
