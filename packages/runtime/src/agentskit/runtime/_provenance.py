"""The rule on untrusted content: once a conversation holds some, a new target needs approval.

Everything here is derived from the stored messages and the run's records, never from a request, so
a summary or a resume changes nothing. Each message is read once, and only when a labelled tool or
a delegate is called.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import (
    ApprovalDecided,
    Message,
    Opaque,
    PendingCall,
    Text,
    Tool,
    ToolCall,
    ToolFinished,
    ToolResult,
    UntrustedLabel,
)
from agentskit.core.loop import Turn

from ._conversation import ANNOTATION_ISSUER
from ._user_answers import ASK_USER_TOOL_NAME
from .durable import RunLog, merge_sources
from .durable._labels import create_label
from .durable._targets import (
    TrustedText,
    iter_values,
    list_links,
    list_tokens,
    list_urls,
    normalize_url,
    remove_display_names,
)

MAX_SOURCE_CHARS = 120
MAX_INHERITED_CHARS = 16_000

# Only a recipient has a display name. In text that is typed or saved, the name would be data.
_RECIPIENT_ARGUMENT = r"(?i)(?:^|_)(?:to|b?cc|recipients?|attendees|participants)(?:_|$)"

_GENERATED_MARK = Opaque(ANNOTATION_ISSUER, {"generated": True})


class Provenance:
    """Where the text in one run's conversation came from.

    Args:
        system: The instructions, which name targets as the user's messages do.
        earlier_sources: The retrieved text of earlier turns.
    """

    def __init__(
        self,
        log: RunLog,
        history: Sequence[Message],
        turn: Turn,
        tools: Mapping[str, Tool],
        system: str,
        earlier_sources: Mapping[int, str],
    ) -> None:
        self._log, self._history, self._turn, self._tools = log, history, turn, tools
        self._message_count = self._record_count = 0
        self._sources: tuple[str, ...] = ()
        self._inner_sources: dict[str, tuple[str, ...]] = {}  # By the id of the outer call.
        self._caller_ids: set[str] = set()  # The calls that have made inner calls.
        # By tool name: what was approved, or was chosen before any untrusted content came in.
        self._accepted_targets: set[tuple[str, str]] = set()
        self._trusted_texts, self._indexed_text_count = [system], 0
        self._trusted: TrustedText | None = None
        # Text that has yet to be searched for URLs, and whether it was given to the model.
        self._unindexed: list[tuple[Any, bool]] = [(earlier_sources, True)]
        self._given_urls: set[str] = set()
        self._written_urls: set[str] = set()

    def is_exposed(self, call: ToolCall) -> bool:
        """Whether untrusted content may have shaped `call`."""
        self._update()
        return bool(self._list_sources(call))

    def create_request(self, call: ToolCall, tool: Tool) -> PendingCall | None:
        """The approval request for an exposed `call`, if it has a new target."""
        targets = _list_targets(call, tool)
        others = [
            value
            for name, argument in call.arguments.items()
            if name not in _get_sink_names(call, tool)
            for value in iter_values(argument)
        ]
        # A client may open a link in a message, which makes that link a target too.
        links = [link for value in others if isinstance(value, str) for link in list_links(value)]
        # A source's numbers and flags select what it reads. Any other argument is sent.
        sends_data = any(isinstance(value, str) or not tool.untrusted_output for value in others)
        new_targets = [
            target
            for target in dict.fromkeys([*targets, *links])
            if (call.name, target) not in self._accepted_targets
            and target not in self._index_trusted_texts()
            and ((sends_data and target in targets) or not self._is_given_url(target))
        ]
        if not new_targets:
            return None
        return PendingCall(
            call.id,
            call.name,
            call.arguments,
            new_targets=tuple(new_targets),
            untrusted_sources=self._list_sources(call),
        )

    def label_result(self, call: ToolCall, tool: Tool, result: ToolResult) -> ToolResult:
        """`result`, labelled if `tool` is a source, or has computed it from untrusted content."""
        if self._has_inner_calls(call, tool) and self.is_exposed(call):
            sources = [*self._list_sources(call)]
            sources += [_describe_call(call)] if tool.untrusted_output else []
            return replace(result, untrusted=create_label(result.text, sources, self._index_urls()))
        if tool.untrusted_output:
            return replace(result, untrusted=UntrustedLabel((_describe_call(call),)))
        return result

    def label_task(self, task: str) -> UntrustedLabel | None:
        """The label of a delegate's `task`. The model wrote it, so it names no target itself."""
        self._update()
        if not self._sources:
            return None
        trusted = self._index_trusted_texts()
        texts = [token for token in dict.fromkeys(list_tokens(task)) if token in trusted]
        free_chars = MAX_INHERITED_CHARS
        for text in reversed(self._trusted_texts[1:]):
            if (free_chars := free_chars - len(text)) < 0:
                break
            texts.append(text)
        return create_label(task, self._sources, self._index_urls(), texts)

    def label_answer(self, answer: str) -> UntrustedLabel | None:
        """The label of the run's `answer`, if the run has taken in untrusted content."""
        if not self._log.untrusted_sources:
            return None
        self._update()
        return create_label(answer, self._log.untrusted_sources, self._index_urls())

    def create_feedback(self, text: str) -> Message:
        """A user-role message that the runtime has written, and that may quote the model."""
        self._update()
        return Message.user(Text(text, opaque=_GENERATED_MARK if self._sources else None))

    def _list_sources(self, call: ToolCall) -> tuple[str, ...]:
        return merge_sources(self._sources, self._inner_sources.get(_get_outer_id(call), ()))

    def _has_inner_calls(self, call: ToolCall, tool: Tool) -> bool:
        if self._log.untrusted_sources:
            self._update()
        return call.id in self._caller_ids or hasattr(tool.function, "inner_tools")

    def _is_given_url(self, target: str) -> bool:
        return "://" in target and normalize_url(target) in self._index_urls()

    def _index_trusted_texts(self) -> TrustedText:
        self._trusted = trusted = self._trusted or TrustedText()
        for text in self._trusted_texts[self._indexed_text_count :]:
            trusted.add_text(text)
        self._indexed_text_count = len(self._trusted_texts)
        return trusted

    def _index_urls(self) -> set[str]:
        """The URLs that were given to the model. One that it wrote first is only an echo."""
        for value, is_given in self._unindexed:
            urls = {
                url
                for text in iter_values(value)
                if isinstance(text, str)
                for url in list_urls(text)
            }
            if is_given:
                self._given_urls |= urls - self._written_urls
            else:
                self._written_urls |= urls
        self._unindexed.clear()
        return self._given_urls

    def _update(self) -> None:
        """Read what is new. The results of the open round have not reached the model yet."""
        messages, started = self._turn.messages, self._log.started
        if not self._message_count:
            for message in self._history:
                self._add_message(message)
            self._unindexed += [(source.content, True) for source in self._turn.sources]
            self._unindexed += [(source.source, True) for source in self._turn.sources]
            if label := started.untrusted:
                self._add_label(label)
                self._trusted_texts += label.trusted_texts
                self._unindexed.append(([message.text for message in started.messages], False))
                self._message_count = len(started.messages)
        end = len(messages)
        while end > self._message_count and messages[end - 1].role != "assistant":
            end -= 1
        for message in messages[self._message_count : end]:
            self._add_message(message)
        self._message_count = end
        for record in self._log.records[self._record_count :]:
            if isinstance(record, ToolFinished):
                self._add_inner_result(record)
            elif isinstance(record, ApprovalDecided) and record.approved:
                self._add_approval(record.call_id)
        self._record_count = len(self._log.records)

    def _add_message(self, message: Message) -> None:
        for part in message.parts:
            if isinstance(part, ToolCall):
                self._add_call(part, is_exposed=bool(self._sources))
            elif isinstance(part, ToolResult):
                if sources := self._add_result(part):
                    self._sources = merge_sources(self._sources, sources)
            elif not isinstance(part, Text):
                continue
            elif message.role == "user" and part.opaque != _GENERATED_MARK:
                self._trusted_texts.append(part.text)
            elif self._sources:
                self._unindexed.append((part.text, False))

    def _add_call(self, call: ToolCall, is_exposed: bool) -> None:
        if is_exposed:
            self._unindexed.append((call.arguments, False))
        else:
            self._accept_targets(call)

    def _accept_targets(self, call: ToolCall) -> None:
        if (tool := self._tools.get(call.name)) and tool.sink_arguments:
            self._accepted_targets.update((call.name, each) for each in _list_targets(call, tool))

    def _add_result(self, result: ToolResult) -> Sequence[str]:
        """Note the URLs in `result`, and return its sources."""
        label = result.untrusted
        if label and label.urls is not None:
            self._unindexed.append((label.urls, True))
        elif not result.is_error:
            self._unindexed.append((result.text, True))
        if label:
            return label.sources
        # A history that a client supplies, or that predates the tool's label, has no labels.
        tool = self._tools.get(result.name)
        if result.is_error:
            return []
        if tool and tool.untrusted_output:
            return [result.name]
        if result.name == ASK_USER_TOOL_NAME and not (tool and tool.function):
            self._trusted_texts.append(result.text)
        return []

    def _add_label(self, label: UntrustedLabel) -> None:
        self._sources = merge_sources(self._sources, label.sources)
        self._unindexed.append((label.urls, True))

    def _add_inner_result(self, record: ToolFinished) -> None:
        intent = self._log.intents.get(record.key)
        if intent and (outer_id := _get_outer_id(intent.call)) != intent.call.id:
            self._unindexed.append((intent.call.arguments, False))
            self._caller_ids.add(intent.call.id.rpartition("/")[0])
            if sources := self._add_result(record.result):
                earlier = self._inner_sources.get(outer_id, ())
                self._inner_sources[outer_id] = merge_sources(earlier, sources)

    def _add_approval(self, call_id: str) -> None:
        if edit := self._log.results.get(f"edit/{call_id}"):
            self._accept_targets(ToolCall(call_id, edit.call.name, edit.call.arguments))
        elif request := self._log.results.get(f"approval-request/{call_id}"):
            call = request.call
            self._accepted_targets.update((call.name, target) for target in call.new_targets)


def _get_outer_id(call: ToolCall) -> str:
    return call.id.partition("/")[0]


def _get_sink_names(call: ToolCall, tool: Tool) -> Sequence[str]:
    """A misspelled name must not turn the rule off, so it stands for every argument."""
    properties = tool.schema.get("properties", {})
    is_valid = all(name in properties for name in tool.sink_arguments)
    return tool.sink_arguments if is_valid else [*call.arguments]


def _list_targets(call: ToolCall, tool: Tool) -> list[str]:
    """The values of the sink arguments. The developer chose a default, so it is no target."""
    properties, targets = tool.schema.get("properties", {}), []
    for name in _get_sink_names(call, tool):
        argument, schema = call.arguments.get(name), properties.get(name)
        if isinstance(schema, Mapping) and argument == schema.get("default"):
            continue
        values = [str(value) for value in iter_values(argument) if not isinstance(value, bool)]
        is_recipient = re.search(_RECIPIENT_ARGUMENT, name)
        targets += [remove_display_names(value) if is_recipient else value for value in values]
    return targets


def _describe_call(call: ToolCall) -> str:
    arguments = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False, default=str)}"
        for name, value in call.arguments.items()
    )
    suffix = "..." if len(arguments) > MAX_SOURCE_CHARS else ""
    return f"{call.name}({arguments[:MAX_SOURCE_CHARS]}{suffix})"
