"""The answer to one request, as it stands.

Nothing is queued for readers. Each keeps its own place in the reply and takes what is new when it
is ready, so a slow one costs no memory and holds up no one, and a late one starts from the top.
"""

import asyncio
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentskit.core import (
    AgentsKitError,
    ChatState,
    ConfigError,
    Delegated,
    Document,
    Event,
    Message,
    PendingCall,
    PlanUpdated,
    ReasoningDelta,
    Retrieved,
    RunFinished,
    RunResult,
    StepStarted,
    StorageError,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolFinished,
    ToolProgress,
    ToolResult,
)
from agentskit.core.steps import result_of

from ._ids import approvals, turn_id
from ._json import to_json


@dataclass(slots=True)
class CallDraft:
    """The fragments of a call's arguments, as the model writes them."""

    name: str
    fragments: list[str] = field(default_factory=list)

    def matches(self, call: ToolCall) -> bool:
        """Whether the fragments add up to `call`."""
        try:
            return (self.name, json.loads("".join(self.fragments))) == (call.name, call.arguments)
        except ValueError, RecursionError:
            return False


class Reply:
    """Follows a chat's states for one turn, from a request until the user is needed again.

    Attributes:
        history: The chat up to and including the user's message.
        messages: What has followed that message.
        known: The part of `messages` that the client which asked has already.
        queued: The steering messages that the model has yet to see.
        restarts: For each draft that was dropped and begun again, the length of `messages` then.
        known_pending: The calls that an earlier reply asked this client about, by approval id.
        call_drafts: Streamed arguments, by the index in `messages` and then by call id.
        state_json: The shared state, once the run has changed it.
        decided: Whether each call that this request answered was approved.
        inner: The results of those calls that a delegate or another tool made.
        progress: Each running call's latest report.
        pending: The calls that wait for the user, by approval id, once `done`.
        retried: It writes a failed or stopped turn anew, of which a client may have a part.
        abandoned: Its last reader left before the end.
        delivered: Some reader has read it to the end.
    """

    def __init__(self, history: tuple[Message, ...], known: tuple[Message, ...] = ()) -> None:
        self.history = history
        self.messages = self.known = known
        self.text = self.reasoning = ""
        self.queued: tuple[Message, ...] = ()
        self.restarts: list[int] = []
        self.known_pending: dict[str, PendingCall] = {}
        self.call_drafts: dict[int, dict[str, CallDraft]] = {}
        self.state_json = self._initial_state_json = ""
        self._state: Mapping[str, Any] = {}
        self.decided: dict[str, bool] = {}
        self.inner: dict[str, ToolResult] = {}
        self.progress: dict[str, str] = {}
        self.plan: tuple[tuple[str, bool], ...] = ()
        self.sources: tuple[Document, ...] = ()
        self.pending: dict[str, PendingCall] = {}
        self.result: RunResult[Any] | None = None
        self.error: BaseException | None = None
        self.retried = self.abandoned = self.done = self.stopped = self.delivered = False
        self.begun = asyncio.Event()
        self.readers: set[Callable[[], object]] = set()

    @property
    def id(self) -> str:
        """The turn's id. It is final once `begun`, since a guard may rewrite the message."""
        return turn_id(len(self.history) - 1, self.history[-1])

    def track_state(self, state: Mapping[str, Any]) -> None:
        """Report the run's changes to the shared state `state`."""
        self._state, self._initial_state_json = state, to_json(state)

    def follow(self, state: ChatState) -> None:
        """Take in the chat's new state, and wake the readers."""
        event, self.queued = state.event, state.queued
        if not event and state.status == "streaming":
            self._wake_readers()
            return  # Until the run's first event, the messages are those from before an edit.
        if isinstance(event, ToolCallDelta):
            drafts = self.call_drafts.setdefault(len(self.messages), {})
            drafts.setdefault(event.call_id, CallDraft(event.name)).fragments.append(event.text)
        elif not isinstance(event, (TextDelta, ReasoningDelta)):
            if isinstance(event, StepStarted):
                drafts = self.call_drafts.pop(len(self.messages), {})
                if drafts or self.text or self.reasoning:
                    self.restarts.append(len(self.messages))
            # Once stored, the turn may sit behind one that another process stored meanwhile.
            if event or state.pending or state.has_open_turn:
                start = len(self.history)
                self.history, self.messages = state.messages[:start], state.messages[start:]
                self.begun.set()
            self._note(event)
        self._follow_text(state)
        if isinstance(event, RunFinished) and self.text:  # A workflow's output has no `Done`.
            self.messages, self.text = (*self.messages, Message.assistant(self.text)), ""
        self._wake_readers()

    def finish(self, state: ChatState, error: BaseException | None = None) -> None:
        """End with the state in which the chat has come to rest."""
        self._check_state()
        self.pending, self.error, self.done = approvals(state), error or state.error, True
        self.begun.set()
        self._wake_readers()

    def awaits_only(self, pending: Collection[PendingCall]) -> bool:
        """Whether every open call is pending, or waits for a pending call inside it."""
        waiting: set[str] = set()
        for message in self.messages[-2:]:
            if message.role == "assistant":
                waiting = {call.id for call in message.tool_calls}
            waiting -= {part.call_id for part in message.parts if isinstance(part, ToolResult)}
        return all(any(f"{p.id}/".startswith(f"{call}/") for p in pending) for call in waiting)

    def _wake_readers(self) -> None:
        for wake in self.readers:
            wake()

    def _follow_text(self, state: ChatState) -> None:
        """A reference to the state's string would make the controller copy it for each token."""
        if isinstance(state.event, TextDelta):
            text, self.text = self.text, ""
            text += state.event.text
            self.text = text
        elif isinstance(state.event, ReasoningDelta):
            text, self.reasoning = self.reasoning, ""
            text += state.event.text
            self.reasoning = text
        else:
            self.text, self.reasoning = state.text, state.reasoning

    def _check_state(self) -> None:
        # A sync tool may change the state on its thread meanwhile; the next check sees that.
        with suppress(RuntimeError):
            state_json = to_json(self._state)
            if self.state_json or self._initial_state_json not in {"", state_json}:
                self.state_json = state_json

    def _note(self, event: Event | None, path: str = "") -> None:
        if isinstance(event, ToolFinished | ToolProgress):
            self._check_state()
        match event:
            case Delegated(call_id, inner):
                self._note(inner, f"{path}{call_id}/")
            case ToolFinished(result):
                self.progress.pop(call_id := path + result.call_id, None)
                if "/" in call_id and call_id in self.decided:
                    self.inner[call_id] = result
            case _ if path:
                pass  # The rest of a delegate's work is its own.
            case ToolProgress(call_id, value):
                self.progress[call_id] = result_of(ToolCall(call_id, "", {}), value).text
            case PlanUpdated(steps):
                self.plan = steps
            case Retrieved(sources):
                self.sources = sources
            case RunFinished(result):
                self.result = result


def public_message(error: BaseException) -> str:
    """What a client is told of an error. The text of most is for the server's log alone."""
    if isinstance(error, AgentsKitError) and not isinstance(error, ConfigError | StorageError):
        return str(error)
    return "Something went wrong on the server. Its log has the details."
