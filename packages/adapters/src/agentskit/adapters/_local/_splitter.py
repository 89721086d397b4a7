"""Splits a model's output into reasoning and text as it arrives, up to a stop sequence."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from agentskit.core import Done, Message, ReasoningDelta, TextDelta

from .._dialects.markup import THINK_START, MarkupFilter


class Splitter:
    """Turns text, split anywhere, into deltas, up to the first of `stops` outside reasoning.

    `thinking` says that the prompt has opened a `<think>` block. Leading white space is dropped.

    Attributes:
        stopped: The stop sequence that was found, if any.
    """

    def __init__(self, stops: Sequence[str], thinking: bool = False) -> None:
        self.stopped: str | None = None
        self._stops = [stop for stop in stops if stop]
        self._markup_filter = MarkupFilter((), can_retract=False)
        self._output = ""
        self._buffer = ""
        if thinking:
            self.feed(THINK_START)

    def feed(self, text: str, last: bool = False) -> list[TextDelta | ReasoningDelta]:
        """The deltas that `text` completes. With `last`, nothing stays buffered."""
        text = text if self._output else text.lstrip()
        self._output += text
        chunks: deque[Any] = deque([TextDelta(text)])
        if last:
            chunks.append(Done(Message.assistant(self._output), "stop"))
        self._markup_filter.apply(chunks)
        deltas: list[TextDelta | ReasoningDelta] = [c for c in chunks if type(c) is ReasoningDelta]
        if self.stopped is None:
            text = self._buffer + "".join(c.text for c in chunks if type(c) is TextDelta)
            end, self.stopped = _find_stop(text, self._stops, last)
            self._buffer = text[end:]
            deltas += [TextDelta(text[:end])] if end else []
        return deltas


def _find_stop(text: str, stops: Sequence[str], last: bool) -> tuple[int, str | None]:
    """The index where the first stop may start, and that stop if it is complete."""
    for start in range(len(text)):
        for stop in stops:
            if text.startswith(stop, start):
                return start, stop
            if not last and stop.startswith(text[start:]):
                return start, None
    return len(text), None
