"""Extracts the `<think>` blocks and tool calls that a server has left in a reply's text."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import (
    Chunk,
    Done,
    Message,
    Part,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    Tool,
    ToolCall,
)

from .._json import UNREADABLE, loads
from .text_calls import CALL_MARKERS, TEXT_CALL_REASON, create_rejected_call, find_tool_name

THINK_START, THINK_END = "<think>", "</think>"
_JSON_CALL_STARTS = ('{"name":"', '{"type":"function"', '{"function":')
_MAX_JSON_HEAD_LENGTH = 200
_CALL_MARKER_PATTERN = "|".join(map(re.escape, CALL_MARKERS))


class MarkupFilter:
    """Rewrites the chunks of one reply, so that its text is only the answer.

    Text is buffered only while it could still be markup. The result does not depend on where the
    deltas are split. With `can_retract`, reasoning that only a late `</think>` reveals is removed
    from the final message, although it has been emitted as text.

    Attributes:
        is_passthrough: Whether no later delta can change, so that only `Done` needs `apply`.
    """

    __slots__ = (
        "_backtick_count",
        "_buffer",
        "_call_text",
        "_can_retract",
        "_handle_text",
        "_has_think_block",
        "_is_in_answer",
        "_output",
        "_reasoning",
        "_tools",
        "is_passthrough",
    )

    def __init__(
        self, tools: Sequence[Tool], *, prefilled_think_tag: bool = False, can_retract: bool = True
    ) -> None:
        self._can_retract = can_retract
        self.is_passthrough = self._is_in_answer = False
        self._tools = tools
        self._handle_text = self._handle_prefilled if prefilled_think_tag else self._handle_start
        self._buffer = ""
        self._output: list[Chunk] = []
        self._reasoning: list[str] = []
        self._call_text: list[str] = []
        self._backtick_count = 0
        self._has_think_block = False

    def apply(self, chunks: deque[Any]) -> None:
        """Rewrite `chunks`, the output of one read, in place."""
        done = chunks.pop() if type(chunks[-1]) is Done else None
        while done and chunks and type(chunks[-1]) is ToolCall:
            chunks.pop()
        output = self._output = []
        while chunks and not self._is_in_answer:
            self._handle_chunk(chunks.popleft())
        # One scan of the remaining text usually shows that no chunk needs handling.
        if self._tools and (self._buffer or _may_have_markup("".join([c.text for c in chunks]))):
            while chunks:
                self._handle_chunk(chunks.popleft())
        chunks.extendleft(reversed(output))
        if done:
            output.clear()
            if done.message.text:
                done = self._finish(done)
            del self._handle_text  # A bound method of `self` is a reference cycle.
            chunks += (*output, *done.message.tool_calls, done)

    def _handle_chunk(self, chunk: Chunk) -> None:
        if type(chunk) is TextDelta:
            return self._handle_text(chunk)
        if type(chunk) is ReasoningDelta and self._handle_text == self._handle_prefilled:
            self._end_prefilled()  # The server has parsed the reasoning itself.
        return self._output.append(chunk)

    def _handle_prefilled(self, delta: TextDelta) -> None:
        """Buffer text until a closing tag shows that it was reasoning."""
        self._reasoning.append(delta.text)
        tail = self._buffer + delta.text
        self._buffer = tail[-len(THINK_END) :]
        if THINK_END in tail:
            self._end_prefilled()

    def _end_prefilled(self) -> None:
        text, self._reasoning, self._buffer = "".join(self._reasoning), [], ""
        if THINK_END in text and not text.lstrip().startswith(THINK_START):
            text = THINK_START + text
        self._handle_text = self._handle_start
        self._handle_start(TextDelta(text))

    def _handle_start(self, delta: TextDelta) -> None:
        """Decide whether the text begins with reasoning, a JSON call or the answer."""
        text, self._buffer = self._buffer + delta.text, ""
        head = text.lstrip()
        if self._has_think_block:
            text = head
        elif head.startswith(THINK_START):
            self._has_think_block = True
            self._handle_text = self._handle_reasoning
            return self._handle_reasoning(TextDelta(head.removeprefix(THINK_START)))
        is_undecided = not head or (not self._has_think_block and THINK_START.startswith(head))
        if self._tools and head[:1] in {"{", "[", "`"}:
            is_call = self._match_json_call(head)
            if is_call:
                self._handle_text = self._handle_call
                return self._handle_call(TextDelta(text))
            is_undecided = is_call is None
        if is_undecided:
            self._buffer = text
            return None
        self._handle_text = self._handle_answer if self._tools else self._output_text
        self.is_passthrough, self._is_in_answer = not self._tools, True
        return self._handle_text(delta if text == delta.text else TextDelta(text))

    def _match_json_call(self, head: str) -> bool | None:
        """Whether `head` starts a call to a tool in JSON, or `None` if it is too short to tell."""
        compact = "".join(head[:_MAX_JSON_HEAD_LENGTH].split())
        starts = [f'{_JSON_CALL_STARTS[0]}{tool.name}"' for tool in self._tools]
        candidates = [
            f"{fence}{bracket}{start}"
            for fence in (["```json", "```"] if head[0] == "`" else [""])
            for bracket in ("", "[")
            for start in (*starts, *_JSON_CALL_STARTS[1:])
        ]
        if compact.startswith(tuple(candidates)):
            return True
        is_prefix = any(candidate.startswith(compact) for candidate in candidates)
        return None if is_prefix and len(head) < _MAX_JSON_HEAD_LENGTH else False

    def _handle_reasoning(self, delta: TextDelta) -> None:
        text, tag, rest = (self._buffer + delta.text).partition(THINK_END)
        end = len(text) if tag else _find_partial_marker(text, [THINK_END])
        self._buffer = text[end:]
        self._output_reasoning(text[:end])
        if tag:
            self._handle_text = self._handle_start
            self._handle_start(TextDelta(rest))

    def _handle_answer(self, delta: TextDelta) -> None:
        """Emit text up to the first call marker that is not quoted as code."""
        text = delta.text
        if not (self._buffer or _may_have_markup(text)):
            return self._output.append(delta)
        text = self._buffer + text
        end = 0
        for match in re.finditer(_CALL_MARKER_PATTERN, text):
            self._backtick_count += text.count("`", end, match.start())
            end = match.start()
            if self._backtick_count % 2 == 0:
                self._handle_text, self._is_in_answer = self._handle_call, False
                break
        else:
            start, end = end, _find_partial_marker(text, CALL_MARKERS)
            self._backtick_count += text.count("`", start, end)
        self._buffer = text[end:]
        return self._output_text(TextDelta(text[:end]))

    def _handle_call(self, delta: TextDelta) -> None:
        self._call_text.append(delta.text)

    def _output_text(self, delta: TextDelta) -> None:
        if delta.text:
            self._output.append(delta)

    def _output_reasoning(self, text: str) -> None:
        if text := text if self._reasoning else text.lstrip():
            self._reasoning.append(text)
            self._output.append(ReasoningDelta(text))

    def _finish(self, done: Done) -> Done:
        """Emit the buffered text, and return `done` with the markup removed from its message."""
        if self._handle_text == self._handle_prefilled:
            self._end_prefilled()
        message, call = done.message, None
        rest = self._buffer + "".join(self._call_text)
        if self._handle_text == self._handle_reasoning:
            self._output_reasoning(rest)
        elif self._handle_text == self._handle_call and not message.tool_calls and _is_call(rest):
            tool_names = [tool.name for tool in self._tools]
            call = create_rejected_call(rest.strip(), TEXT_CALL_REASON, tool_names)
        else:
            self._output_text(TextDelta(rest))
        answer = original = message.text
        if self._has_think_block:
            answer = answer.partition(THINK_END)[2].lstrip()
        elif self._can_retract and (index := _find_unopened_end_tag(answer)) is not None:
            self._reasoning, answer = [answer[:index]], answer[index + len(THINK_END) :].lstrip()
        if call:
            answer = answer.removesuffix(rest)
        if answer == original:
            return done
        parts = _replace_text(message.parts, "".join(self._reasoning), answer)
        finish = "tool_calls" if call and done.finish == "stop" else done.finish
        return replace(
            done, message=Message.assistant(*parts, *filter(None, [call])), finish=finish
        )


def _may_have_markup(text: str) -> bool:
    return "<" in text or "[" in text or "`" in text


def _find_partial_marker(text: str, markers: Sequence[str]) -> int:
    """The index of the longest suffix of `text` that begins a marker, or else `len(text)`."""
    for index in range(max(0, len(text) - max(map(len, markers))), len(text)):
        if text[index] in "<[" and any(marker.startswith(text[index:]) for marker in markers):
            return index
    return len(text)


def _find_unopened_end_tag(text: str) -> int | None:
    """The index of a `</think>` that ends its line, and is neither opened nor quoted as code."""
    reasoning, tag, answer = text.partition(THINK_END)
    is_markup = tag and answer.startswith("\n") and reasoning.count("`") % 2 == 0
    return len(reasoning) if is_markup and THINK_START not in reasoning else None


def _is_call(text: str) -> bool:
    if text.startswith(CALL_MARKERS):
        return find_tool_name(text) is not None
    # A typed answer can also start with a "name", so bare JSON needs the exact shape of a call.
    try:
        value = loads(text.strip().strip("`").removeprefix("json"))
    except UNREADABLE:
        return False
    value = value[0] if isinstance(value, list) else value
    value = value.get("function", value)
    fields = value.keys() - {"type", "id"} if isinstance(value, dict) else set()
    return fields in ({"name", "arguments"}, {"name", "parameters"})


def _replace_text(parts: Sequence[Part], reasoning: str, answer: str) -> list[Part]:
    """`parts` with `reasoning` and `answer` in place of the first text, and no other text."""
    result: list[Part] = []
    is_first = True
    for part in parts:
        if not isinstance(part, Text):
            result.append(part)
        elif is_first:
            is_first = False
            result += [Reasoning(reasoning)] if reasoning else []
            result += [replace(part, text=answer)] if answer or part.opaque else []
    return result
