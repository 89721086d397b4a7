"""A chat as the AI SDK's UI messages, and the fields that their stream shares with them."""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from agentskit.core import (
    ChatState,
    Citation,
    File,
    Image,
    Message,
    PendingCall,
    Text,
    ToolCall,
    ToolResult,
)

from ._answers import AnswerPolicy
from ._encoder import list_citations, reasoning_of
from ._ids import approvals, create_user_id_suffix, turns


def create_ui_messages(state: ChatState, policy: AnswerPolicy) -> list[dict[str, Any]]:
    """A chat as `useChat` holds it, under the ids that its streams use."""
    messages, starts = state.messages, turns(state.messages)
    shown: list[dict[str, Any]] = []
    user_suffix = create_user_id_suffix(next(reversed(starts), ""))
    spans = pairwise([*starts.values(), len(messages)])
    for id, (start, end) in zip(starts, spans, strict=True):
        question = list(create_user_parts(messages[start]))
        shown.append({"id": f"{id}.{user_suffix}", "role": "user", "parts": question})
        pending = approvals(state) if end == len(messages) else {}
        if parts := _create_reply_parts(messages[start + 1 : end], pending, policy):
            shown.append({"id": f"{id}.reply", "role": "assistant", "parts": parts})
            if metadata := create_agent_metadata(messages[start:end]):
                shown[-1]["metadata"] = metadata
    return shown


def create_agent_metadata(messages: Sequence[Message]) -> dict[str, str]:
    """The author of the last reply, if the run has handoffs."""
    names = [message.agent_name for message in messages if message.agent_name]
    return {"agentName": names[-1]} if names else {}


def create_user_parts(message: Message) -> Iterator[dict[str, Any]]:
    """The parts of a user's message."""
    for part in message.parts:
        if isinstance(part, Text):
            yield {"type": "text", "text": part.text}
        elif isinstance(part, Image | File):
            url = part.url or f"data:{part.media_type};base64,{b64encode(part.data).decode()}"
            name = {"filename": part.name} if isinstance(part, File) else {}
            yield {"type": "file", "mediaType": part.media_type, "url": url, **name}


def _create_reply_parts(
    messages: tuple[Message, ...], pending: Mapping[str, PendingCall], policy: AnswerPolicy
) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    calls: dict[str, dict[str, Any]] = {}

    def add(call: ToolCall | PendingCall) -> None:
        calls[call.id] = {"type": f"tool-{call.name}", "state": "input-available"}
        calls[call.id] |= create_call_fields(call)
        parts.append(calls[call.id])

    for message in messages:
        if message.role == "assistant":
            parts.append({"type": "step-start"})
            for kind, text in ("reasoning", reasoning_of(message)), ("text", message.text):
                if text:
                    parts.append({"type": kind, "text": text, "state": "done"})
            if citations := list_citations(message):
                parts[-1]["citations"] = create_citations(citations)
                parts += create_source_parts(citations)
        for part in message.parts:
            if isinstance(part, ToolCall):
                add(part)
            elif isinstance(part, ToolResult) and part.call_id in calls:
                state, fields = describe_result(part)
                if state == "output-denied":
                    fields["approval"] = {"id": part.call_id, "approved": False}
                calls[part.call_id].update(fields, state=state)
    # useChat sends its answers once every call of the last step has one, so calls made inside a
    # call that is still open need a step of their own.
    if any(call.id not in calls for call in pending.values()):
        parts.append({"type": "step-start"})
    for id, call in pending.items():
        if call.id not in calls:
            add(call)
        calls[call.id] |= create_pending_fields(id, call, policy)
        if not policy.is_client_call(call):
            approval = {"id": id, "descriptor": create_descriptor(call)}
            calls[call.id].update(state="approval-requested", approval=approval)
    return parts


def create_call_fields(call: ToolCall | PendingCall) -> dict[str, Any]:
    """The fields of a call that runs on the server."""
    # "providerExecuted" tells useChat that the result is not its to supply.
    return {"toolCallId": call.id, "input": dict(call.arguments), "providerExecuted": True}


def create_pending_fields(id: str, call: PendingCall, policy: AnswerPolicy) -> dict[str, Any]:
    """The fields of a pending call. `addToolOutput` drops `approval`, but keeps `toolMetadata`."""
    return {
        **create_call_fields(call),
        "providerExecuted": not policy.is_client_call(call),
        "toolMetadata": {"requestId": id},
    }


def create_descriptor(call: PendingCall) -> dict[str, Any]:
    """Why `call` waits."""
    if not call.new_targets:
        return {"reason": call.reason}
    targets, sources = [*call.new_targets], [*call.untrusted_sources]
    return {"reason": call.reason, "newTargets": targets, "untrustedSources": sources}


def create_source_parts(citations: Sequence[Citation]) -> list[dict[str, str]]:
    """One part for each source that is cited."""
    return [
        {"type": f"source-{kind}", "sourceId": source, **fields}
        for source, (kind, fields) in {c.source: _describe_source(c) for c in citations}.items()
    ]


def create_citations(citations: Sequence[Citation]) -> list[dict[str, Any]]:
    """The `citations` of a text part."""
    entries = []
    for citation in citations:
        kind, fields = _describe_source(citation)
        source = {"type": "source", "sourceType": kind, "id": citation.source, **fields}
        entries.append(
            {"source": source, **({"citedText": citation.quote} if citation.quote else {})}
        )
    return entries


def _describe_source(citation: Citation) -> tuple[str, dict[str, str]]:
    title = citation.title or citation.source
    if citation.source.startswith(("http://", "https://")):
        return "url", {"url": citation.source, "title": title}
    return "document", {"mediaType": "text/plain", "title": title}


def describe_result(result: ToolResult) -> tuple[str, dict[str, Any]]:
    """The state of a call that has `result`, and the fields that go with it."""
    if result.reason == "denied":
        return "output-denied", {}
    if result.reason:
        return "output-error", {"errorText": result.text, "toolMetadata": {"reason": result.reason}}
    if result.is_error:
        return "output-error", {"errorText": result.text}
    return "output-available", {"output": parse_structured(result.text)}


def parse_structured(text: str) -> Any:
    """A result that is a JSON object or array, as that value; any other as its text."""
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
