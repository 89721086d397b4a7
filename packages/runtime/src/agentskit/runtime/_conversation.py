"""A session's messages as the model was sent them, and the annotations that make that repeatable.

A reply is annotated with whatever its request newly held beyond the stored messages: digests of
retrieved sources, or a compaction. Annotations are `Opaque` parts, so they reach every journal,
memory and `history=` with the reply, no provider is sent them, and an edit deletes those that
follow it.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import Message, Opaque, Text, ToolCall, ToolResult
from agentskit.core.loop import Turn
from agentskit.core.steps import format_sources

ANNOTATION_ISSUER = "agentskit.runtime"
ANNOTATION_VERSION = 1


class Conversation:
    """The history and the current turn, with sources in front of the tasks that they belong to.

    Attributes:
        messages: All messages, as of the last `update`. It is append-only.
        task_index: The index of the last user message of the run's task; -1 if there is none.
        pending_annotation: What the next reply is annotated with.
    """

    def __init__(self, history: Sequence[Message], turn: Turn, task_length: int) -> None:
        self.messages = [*history, *turn.messages[:task_length]]
        self.history_length = len(history)
        self.pending_annotation: dict[str, Any] = {}
        self._turn, self._checksums = turn, [0]
        self._stored_tasks: dict[int, Message] = {}
        self._source_digests: dict[int, int] | None = None
        indexes = reversed(range(len(history), len(self.messages)))
        self.task_index = next((i for i in indexes if self.messages[i].role == "user"), -1)

    def insert_sources(self, earlier_sources: Mapping[int, str], is_first_reply: bool) -> None:
        """Put the turn's sources in front of its task, and `earlier_sources` at their indexes.

        An empty text stands for sources that are no longer sent, which the next reply records.
        """
        sources = dict(earlier_sources)
        if self._turn.sources:
            sources[self.task_index] = format_sources(self._turn.sources)
        digests = {index: hash_sources(text) for index, text in sources.items() if text}
        for index in digests:
            self._stored_tasks[index] = task = self.messages[index]
            self.messages[index] = _prepend_sources(task, sources[index])
        if sources and is_first_reply:
            self._source_digests = digests

    def list_stored_messages(self) -> list[Message]:
        """`messages` without sources, which must not outlive their turn in a summary."""
        return [self._stored_tasks.get(i, message) for i, message in enumerate(self.messages)]

    def update(self) -> None:
        """Append the turn's new messages. Every call in them must have its result."""
        self.messages += self._turn.messages[len(self.messages) - self.history_length :]

    def find_last_round(self) -> int:
        """The index of the turn's last reply, or else of its task.

        Messages from there on are never dropped: the model would repeat calls that it cannot see.
        """
        first_index = max(self.task_index, self.history_length)
        indexes = range(len(self.messages) - 1, first_index, -1)
        return next((i for i in indexes if self.messages[i].role == "assistant"), first_index)

    def is_boundary(self, index: int) -> bool:
        """Whether dropping `index` messages keeps calls with results, and roles alternating."""
        role = self.messages[index].role
        return role == "assistant" or (role == "user" and not 0 <= self.task_index < index)

    def annotate_reply(self, reply: Message) -> Message:
        """`reply` with the pending annotation, if there is one."""
        if (digests := self._source_digests) is not None:
            # Offsets from the reply stay valid when the start of a history is removed.
            retrievals = [[len(self.messages) - index, digest] for index, digest in digests.items()]
            self.pending_annotation["retrievals"], self._source_digests = retrievals, None
        if not self.pending_annotation:
            return reply
        payload = {"version": ANNOTATION_VERSION, **self.pending_annotation}
        self.pending_annotation = {}
        return replace(reply, parts=(*reply.parts, Opaque(ANNOTATION_ISSUER, payload)))

    def iter_annotations(self, name: str) -> Iterator[tuple[int, Any]]:
        """The index and the value of each annotation `name`, the newest first."""
        for index in reversed(range(len(self.messages))):
            if value := get_annotation(self.messages[index], name):
                yield index, value

    def compute_checksum(self, message_count: int) -> int:
        """A checksum of the text and the calls in the first `message_count` messages."""
        for index in range(len(self._checksums) - 1, min(message_count, len(self.messages))):
            message = self._stored_tasks.get(index, self.messages[index])
            self._checksums.append(zlib.crc32(_hash_message(message), self._checksums[-1]))
        return self._checksums[message_count]


def hash_sources(text: str) -> int:
    """A checksum of the result of `format_sources`."""
    return zlib.crc32(text.encode("utf-8", "replace"))


def get_annotation(message: Message, name: str) -> Any:
    """The value of the annotation `name` in a reply, or `None`."""
    part = message.parts[-1] if message.role == "assistant" and message.parts else None
    if (
        isinstance(part, Opaque)
        and part.issuer == ANNOTATION_ISSUER
        and isinstance(part.payload, dict)
        and part.payload.get("version") == ANNOTATION_VERSION
    ):
        return part.payload.get(name)
    return None


def _prepend_sources(message: Message, text: str) -> Message:
    """The copy is memoized, so that adapters encode it once for all turns."""
    copy: Message | None = message.memo.get("with_sources")
    if copy is None or copy.parts[0] != Text(text):
        message.memo["with_sources"] = copy = Message.user(text, *message.parts)
    return copy


def _hash_message(message: Message) -> bytes:
    digest: bytes | None = message.memo.get("checksum")
    if digest is None:
        fields: list[str] = [message.role]
        for part in message.parts:
            if isinstance(part, ToolCall):
                fields += part.name, json.dumps(dict(part.arguments), sort_keys=True)
            elif isinstance(part, Text | ToolResult):
                fields.append(part.text)
        checksum = zlib.crc32("\0".join(fields).encode("utf-8", "replace"))
        message.memo["checksum"] = digest = checksum.to_bytes(4)
    return digest
