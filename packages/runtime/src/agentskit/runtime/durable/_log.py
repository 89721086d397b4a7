"""A run's state, as a fold of its records."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentskit.core import (
    ApprovalDecided,
    ApprovalRequested,
    ChildFinished,
    Compacted,
    Done,
    InboxEntry,
    MessageReceived,
    OperationAborted,
    OperationFinished,
    OperationStarted,
    Record,
    RunFinished,
    RunResult,
    RunStarted,
    ToolFinished,
    ToolStarted,
    UntrustedLabel,
    Usage,
)

from ._decisions import Decision

MAX_SOURCES = 10

type Intent = ToolStarted | OperationStarted


class RunLog:
    """The records of one run, indexed by step key.

    Attributes:
        started: The run's first event. Before the run begins, it is not yet among `records`.
        intents: The intent of each step that has started, by key.
        results: The result of each completed step, by key.
        waiting: Why each call is pending, by `PendingCall.id`.
        inbox: Every input from outside, in order of arrival.
        unread_messages: The steering messages in `inbox` that have no step yet, by step key.
        fork: For a fork, the JSON that `create_fork` recorded of its origin.
        decisions: The decisions in `inbox` that the run has not applied yet.
        replies: The model and usage of each recorded reply, children's included.
        child_replies: Those of `replies` that came from each child, by key.
        option_names: The options that a resume must be given again.
        last_result: The result recorded when it last paused or completed, without messages.
        untrusted_sources: The sources of the untrusted content in its task, results and children.
        given_urls: The URLs that the labels of its task and of its children's results list.
    """

    def __init__(self, started: RunStarted, records: Iterable[Record] = ()) -> None:
        self.started = started
        self.records: list[Record] = []
        self.intents: dict[str, Intent] = {}
        self.results: dict[str, Any] = {}
        self.waiting: dict[str, str] = {}
        self.inbox: list[InboxEntry] = []
        self.unread_messages: dict[str, InboxEntry] = {}
        self.fork: Mapping[str, Any] | None = None
        self.decisions: dict[str, Decision] = {}
        self.replies: list[tuple[str, Usage]] = []
        self.child_replies: dict[str, list[tuple[str, Usage]]] = {}
        self.option_names = started.options
        self.history = started.history
        self.last_result: RunResult[Any] | None = None
        self.is_cancelled = False
        self.untrusted_sources: tuple[str, ...] = ()
        self.given_urls: set[str] = set()
        for record in records:
            self.apply(record)

    def is_undone(self, status: str) -> bool:
        """Whether `undo_run` has claimed the run, or it has undone itself and then failed."""
        return "undo" in self.results or ("undo-end" in self.results and status == "failed")

    def apply(self, record: Record) -> None:
        """Add a record."""
        self.records.append(record)
        key = record.key
        match record:
            case Done() | Compacted():
                self.results[key] = record
                if type(record) is Done or record.usage.total_tokens:
                    self.replies.append((record.model, record.usage))
            case ToolStarted() | OperationStarted():
                self.intents[key] = record
                self._set_waiting(record.call.id, "outcome unknown")
            case ToolFinished():
                self.results[key] = record
                self._set_waiting(record.result.call_id, None)
                if record.result.untrusted:
                    self._add_label(record.result.untrusted)
            case OperationFinished() if key == "fork":
                self._apply_fork(record)
            case MessageReceived() if key in self.unread_messages:
                del self.unread_messages[key]
            case OperationFinished():
                self.results[key] = record
                self._set_waiting(self.intents[key].call.id if key in self.intents else key, None)
            case OperationAborted():
                self.results.pop(key, None)
                if intent := self.intents.pop(key, None):
                    self._set_waiting(intent.call.id, None)
            case ApprovalRequested():
                self.results[key] = record
                self._set_waiting(record.call.id, record.call.reason)
            case ApprovalDecided():
                self.results[key] = record
                self._set_waiting(record.call_id, None)
            case ChildFinished():
                self._apply_child_result(record)
            case InboxEntry():
                self.inbox.append(record)
                self.is_cancelled |= record.kind == "cancel"
                if record.kind == "decision":
                    self.decisions.setdefault(record.name, Decision(*record.value))
                elif record.kind == "message":
                    self.unread_messages[f"message/{record.name}"] = record
            case RunStarted():
                self.started = self.started if record.resumed else record
                self.history = self.history if record.history is None else record.history
                self.option_names = record.options
                self._add_label(record.untrusted)
            case RunFinished():
                self.last_result = record.result
                self.waiting = {call.id: call.reason for call in record.result.pending}
                self.decisions.clear()
            case _:
                self.results[key] = record

    def _apply_fork(self, record: OperationFinished) -> None:
        """The earlier records are copies. Their effects and usage belong to the original run."""
        self.fork = record.value
        for inherited in (self.intents, self.waiting, self.replies, self.child_replies):
            inherited.clear()

    def _apply_child_result(self, record: ChildFinished) -> None:
        key = record.key
        self._add_label(record.result.untrusted if record.result else record.untrusted)
        self.replies += record.replies
        self.child_replies.setdefault(key, []).extend(record.replies)
        if record.result:
            self.results[key] = record
            child_id = self.intents[key].call.id
            prefix = f"{child_id}/"
            for call_id in [child_id, *[each for each in self.waiting if each.startswith(prefix)]]:
                self._set_waiting(call_id, None)

    def _add_label(self, label: UntrustedLabel | None) -> None:
        if label:
            self.untrusted_sources = merge_sources(self.untrusted_sources, label.sources)
            self.given_urls.update(label.urls or ())

    def _set_waiting(self, call_id: str, reason: str | None) -> None:
        self.decisions.pop(call_id, None)  # It was made for the call's previous state.
        if reason:
            self.waiting[call_id] = reason
        else:
            self.waiting.pop(call_id, None)


def merge_sources(*groups: Iterable[str]) -> tuple[str, ...]:
    """The latest distinct sources of untrusted content. The limit keeps labels from growing."""
    return (*{source: None for group in groups for source in group},)[-MAX_SOURCES:]


def prevents_end(entries: Iterable[InboxEntry], status: str) -> bool:
    """Whether a run that was about to end with `status` must first look at these new `entries`.

    A message must be answered before the run completes. Any other input may end a pause.
    """
    if status == "completed":
        return any(entry.kind == "message" for entry in entries)
    return status == "paused" and any(entry.kind != "message" for entry in entries)
