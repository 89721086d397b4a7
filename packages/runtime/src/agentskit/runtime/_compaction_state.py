"""The outcome of a compaction, and how it is stored and found again."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from agentskit.core import Compacted, Record

from ._conversation import Conversation
from ._window import ContextWindow


@dataclass(frozen=True, slots=True)
class CompactionState:
    """How a request is derived from the conversation. The field names are stored.

    Attributes:
        dropped: The number of leading messages that the note replaces.
        task_index: The index of a replaced message that is sent all the same, or -1.
        note_tokens: The token budget of the note.
        result_chars: The length that results are truncated to, by the message's index as a string.
    """

    dropped: int = 0
    summary: str = ""
    task_index: int = -1
    note_tokens: int = 0
    result_chars: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def create(
        cls, event: Compacted, task_index: int, note_tokens: int, result_chars: Mapping[str, int]
    ) -> Self:
        """The state after `event`, in the turn whose task is at `task_index`."""
        dropped = event.dropped
        result_chars = {key: chars for key, chars in result_chars.items() if int(key) >= dropped}
        task_index = task_index if task_index < dropped else -1
        return cls(dropped, event.summary, task_index, note_tokens, result_chars)


def store_state(
    conversation: Conversation, state: CompactionState, window: ContextWindow, model: str
) -> None:
    """Annotate the next reply with `state`."""
    conversation.pending_annotation["compaction"] = {
        "state": asdict(state),
        "reply_index": len(conversation.messages),
        "checksum": conversation.compute_checksum(state.dropped),
        "limits": _describe_limits(window, model),
    }


def load_state(
    conversation: Conversation, window: ContextWindow, model: str
) -> CompactionState | None:
    """The latest state that was stored under the same limits, and whose messages are unchanged."""
    for index, annotation in conversation.iter_annotations("compaction"):
        if (
            annotation["reply_index"] == index
            and annotation["limits"] == _describe_limits(window, model)
            and annotation["checksum"]
            == conversation.compute_checksum(annotation["state"]["dropped"])
        ):
            return CompactionState(**annotation["state"])
    return None


def create_step_key(conversation: Conversation, dropped: int) -> str:
    """The key of the `Compacted` record that replaces the first `dropped` messages."""
    return f"compaction/{conversation.compute_checksum(dropped):08x}"


def find_recorded_event(
    conversation: Conversation, records: Sequence[Record], min_dropped: int
) -> Compacted | None:
    """The latest valid event in `records` that replaces at least `min_dropped` messages."""
    for record in reversed(records):
        if (
            isinstance(record, Compacted)
            and min_dropped <= record.dropped <= conversation.find_last_round()
            and conversation.messages[record.dropped].role != "tool"
            # The key of a format-1 record has no checksum.
            and record.key in {"compaction", create_step_key(conversation, record.dropped)}
        ):
            return record
    return None


def _describe_limits(window: ContextWindow, model: str) -> dict[str, Any]:
    """An agent with other limits may share the session, and must not inherit its omissions."""
    return {
        "tokens": window.tokens,
        "messages": window.messages,
        "has_summariser": window.summariser is not None,
        "model": model if window.tokens is None else None,
    }
