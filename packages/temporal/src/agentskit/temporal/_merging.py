"""Merges live chunks into a workflow's events, so that text is neither lost nor repeated."""

from dataclasses import dataclass, field, replace
from typing import Any

from agentskit.core import (
    Delegated,
    Done,
    ReasoningDelta,
    RunStarted,
    StepStarted,
    TextDelta,
    ToolFinished,
    ToolStarted,
)

from ._live import LiveChunk, get_call_slot, get_step_slot


@dataclass
class _Slot:
    """A model call or tool call that is under way, and what has been shown of it."""

    wrappers: list[Any]
    start_event: StepStarted | ToolStarted
    attempt: int = 0
    next_index: int = 0
    emitted: dict[type, list[str]] = field(default_factory=dict)

    def wrap_event(self, event: Any) -> Any:
        for wrapper in reversed(self.wrappers):
            event = replace(wrapper, event=event)
        return event

    def restart(self) -> list[Any]:
        """Tell the reader to drop the text so far, as it does when a step starts again."""
        emitted, self.emitted = self.emitted, {}
        return [self.wrap_event(self.start_event)] if emitted else []


class EventMerger:
    """Each method takes in one item, and returns the events that the reader should get for it."""

    def __init__(self) -> None:
        self._run_ids: dict[tuple[str, ...], str] = {}
        self._steps: dict[tuple[str, ...], str] = {}
        self._open_slots: dict[str, _Slot] = {}
        self._closed_slots: set[str] = set()
        self._early_chunks: dict[str, list[LiveChunk]] = {}

    def add_chunk(self, chunk: LiveChunk) -> list[Any]:
        """A live chunk. It waits for the event that opens its slot, and none follows a gap."""
        name, attempt, index, event = chunk
        if (slot := self._open_slots.get(name)) is None:
            if name not in self._closed_slots:
                self._early_chunks.setdefault(name, []).append(chunk)
            return []
        events = []
        if attempt > slot.attempt:
            events, slot.attempt, slot.next_index = slot.restart(), attempt, 0
        if (attempt, index) != (slot.attempt, slot.next_index):
            return events
        slot.next_index += 1
        if isinstance(event, TextDelta | ReasoningDelta):
            slot.emitted.setdefault(type(event), []).append(event.text)
        return [*events, slot.wrap_event(event)]

    def add_event(self, wrapped: Any) -> list[Any]:
        """An event of the workflow, in which a reply's text comes as one delta."""
        event, wrappers = wrapped, []
        while isinstance(event, Delegated):
            wrappers.append(event)
            event = event.event
        path = tuple(wrapper.call_id for wrapper in wrappers)
        run_id = self._run_ids.get(path)
        match event:
            case RunStarted():
                self._run_ids[path] = event.run_id
                if run_id and not path:  # The run has only moved to its next execution.
                    return []
            case StepStarted(step):
                self._steps[path] = get_step_slot(run_id, step)
                return [wrapped, *self._open_slot(self._steps[path], _Slot(wrappers, event))]
            case ToolStarted(call):
                return [
                    wrapped,
                    *self._open_slot(get_call_slot(run_id, call.id), _Slot(wrappers, event)),
                ]
            case TextDelta() | ReasoningDelta() if slot := self._open_slots.get(
                self._steps.get(path, "")
            ):
                return _get_remainder(slot, event)
            case Done():
                slot = self._close_slot(self._steps.pop(path, ""))
                # Any text still marked as shown is from an attempt that was lost.
                return [*(slot.restart() if slot and slot.emitted.get(TextDelta) else ()), wrapped]
            case ToolFinished(result):
                self._close_slot(get_call_slot(run_id, result.call_id))
        return [wrapped]

    def _open_slot(self, name: str, slot: _Slot) -> list[Any]:
        self._open_slots[name] = slot
        self._closed_slots.discard(name)
        return [
            event for chunk in self._early_chunks.pop(name, ()) for event in self.add_chunk(chunk)
        ]

    def _close_slot(self, name: str) -> _Slot | None:
        self._closed_slots.add(name)
        self._early_chunks.pop(name, None)
        return self._open_slots.pop(name, None)


def _get_remainder(slot: _Slot, delta: TextDelta | ReasoningDelta) -> list[Any]:
    slot.attempt = 1 << 30  # The reply is here, so chunks have nothing more to add.
    emitted = "".join(slot.emitted.get(type(delta), ()))
    events = []
    if not delta.text.startswith(emitted):
        events, emitted = slot.restart(), ""
    slot.emitted.pop(type(delta), None)
    remainder = delta.text[len(emitted) :]
    return [*events, slot.wrap_event(type(delta)(remainder))] if remainder else events
