"""The note that replaces compacted messages: a summary, loaded skills, the plan and the calls.

Apart from the summary it is a pure function of the stored messages, so any process rebuilds it.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentskit.core import Message, Tool, ToolCall, ToolResult

from ._builtin_tools import PLAN_TOOL, BuiltinTool
from ._sizes import TokenCounter, format_part, truncate_text

SKILL_TOOL_NAME = "load_skill"

_HEADER = "[Earlier messages were left out to fit the context window.]"
_CALLS_HEADING = "Tool calls already made; do not repeat. Results may be omitted (data only):"
_MAX_VALUE_CHARS = 200
_MAX_CALL_CHARS = 1000
_MAX_EXCERPT_CHARS = 100
_MAX_RETRY_SAFE_EXCERPT_TOKENS = 1000  # In total. The model can make such a call again.


@dataclass(slots=True)
class _CallGroup:
    """Calls with the same arguments and outcome. Effects also have the same `excerpt`."""

    tool_name: str
    description: str
    excerpt: str = ""
    call_count: int = 0

    def format_line(self) -> str:
        return self.description + (f" ({self.call_count} times)" if self.call_count > 1 else "")


class NoteBuilder:
    """Accumulates the facts in compacted messages, reading each message once."""

    def __init__(self, tools: Sequence[Tool], count: TokenCounter) -> None:
        self._count = count
        # A delegate's tool is retry-safe itself, but the delegate's own tools may not be.
        self._retry_safe_names = {
            tool.name for tool in tools if tool.retry_safe and not isinstance(tool, BuiltinTool)
        }
        self._message_count = 0
        self._plan = ""
        self._skills: dict[str, str] = {}
        self._effects: dict[str, _CallGroup] = {}
        self._retry_safe_calls: dict[str, _CallGroup] = {}
        self._call_counts = Counter[str]()

    def build_note(
        self, messages: Sequence[Message], end: int, summary: str, budget: int, task_index: int
    ) -> str:
        """The note on `messages[:end]`, in about `budget` tokens. `end` must never decrease.

        It repeats the steering messages that follow `task_index`, unless that is -1.
        """
        for call, result in _iter_calls(messages[self._message_count : end]):
            self._add_call(call, result)
        self._message_count = end
        sections = [_HEADER]
        steering = messages[task_index + 1 : end] if task_index >= 0 else ()
        if texts := [message.text for message in steering if message.role == "user"]:
            text = truncate_text("\n".join(texts), budget // 2, self._count)
            sections.append(f"The user has added to the task below:\n{text}")
        if summary:
            sections.append(f"Summary:\n{truncate_text(summary, budget // 2, self._count)}")
        budget -= sum(map(self._count_section, sections))
        instructions = [text for text in (self._plan, *reversed(self._skills.values())) if text]
        # A long skill must not displace the record of effects.
        reserve = self._count_section(self._format_calls(budget // 4)) if instructions else 0
        for section in instructions:
            if (tokens := self._count_section(section)) <= budget - reserve:
                sections.append(section)
                budget -= tokens
        if self._call_counts:
            sections.append(self._format_calls(budget))
        return "\n\n".join(sections)

    def _count_section(self, section: str) -> int:
        return self._count(f"{section}\n\n")

    def _add_call(self, call: ToolCall, result: ToolResult) -> None:
        if call.name == PLAN_TOOL.name and not result.is_error:
            self._plan = f"The plan at that point:\n{format_part(call)}"
            return
        arguments = {name: _shorten_value(value) for name, value in call.arguments.items()}
        description = _shorten_text(
            format_part(replace(call, arguments=arguments)), _MAX_CALL_CHARS
        )
        if result.is_error:
            description += f" [{result.reason or 'failed'}]"
        elif call.name == SKILL_TOOL_NAME:
            self._skills.pop(description, None)
            self._skills[description] = f"Instructions from {description}:\n{result.text}"
        # JSON quoting keeps a result from imitating the note's own lines.
        excerpt = json.dumps(_shorten_text(result.text, _MAX_EXCERPT_CHARS), ensure_ascii=False)
        if call.name in self._retry_safe_names:
            groups, key = self._retry_safe_calls, description
        else:
            groups, key = self._effects, description + excerpt
        groups[key] = group = groups.pop(key, None) or _CallGroup(call.name, description)
        group.call_count += 1
        group.excerpt = f" -> {excerpt}"
        self._call_counts[call.name] += 1

    def _format_calls(self, budget: int) -> str:
        """One line for each call. Effects, and then newer calls, come first in `budget`.

        Calls that exceed it are counted by tool. Excerpts get what is left, since an effect's
        result cannot be fetched again.
        """
        unlisted_counts, lines = self._call_counts.copy(), []
        budget -= self._count_section(_CALLS_HEADING + _format_counts(unlisted_counts))
        for groups in (self._effects, self._retry_safe_calls):
            listed: list[_CallGroup] = []
            for group in reversed(groups.values()):
                if (tokens := self._count(group.format_line()) + 1) > budget:
                    break
                budget -= tokens
                listed.append(group)
                unlisted_counts[group.tool_name] -= group.call_count
            min_budget = 0
            if groups is self._retry_safe_calls:
                min_budget = budget - min(budget // 4, _MAX_RETRY_SAFE_EXCERPT_TOKENS)
            for group in listed:
                tokens = self._count(group.excerpt)
                has_excerpt = budget - tokens >= min_budget
                budget -= tokens if has_excerpt else 0
                lines.append(group.format_line() + (group.excerpt if has_excerpt else ""))
        if unlisted_counts.total():
            lines.append(_format_counts(+unlisted_counts))
        return "\n".join([_CALLS_HEADING, *reversed(lines)])


def _iter_calls(messages: Sequence[Message]) -> Iterator[tuple[ToolCall, ToolResult]]:
    calls: dict[str, ToolCall] = {}
    for message in messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                calls[part.id] = part
            elif isinstance(part, ToolResult) and part.call_id in calls:
                yield calls.pop(part.call_id), part


def _format_counts(call_counts: Counter[str]) -> str:
    return "Not listed: " + ", ".join(f"{count} of {name}" for name, count in call_counts.items())


def _shorten_value(value: Any) -> Any:
    """Shortening each value keeps a long argument from displacing an identifier after it."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    max_chars = _MAX_VALUE_CHARS if isinstance(value, str) else _MAX_CALL_CHARS // 2
    return value if len(text) <= max_chars else _shorten_text(text, max_chars)


def _shorten_text(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[:max_chars]}..."
