"""Reads the AI SDK's UI message stream: the events of one message, over one or more steps."""

from base64 import b64decode
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentskit.core import (
    Chunk,
    Citation,
    File,
    Finish,
    Image,
    Opaque,
    Part,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    Usage,
)

from ._dialects.content import drop_none
from ._dialects.reply import Reply, Reported
from ._json import JSON, UNREADABLE, dumps, loads

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "content-filter": "refusal",
    # The route has run tools and stopped, and the model has yet to see their results.
    # If there are calls for the caller instead, `parts` corrects this.
    "tool-calls": "pause",
}
_TOOL_STATES = {
    "tool-input-start": "input-streaming",
    "tool-input-available": "input-available",
    "tool-input-error": "output-error",
    "tool-approval-request": "approval-requested",
    "tool-output-available": "output-available",
    "tool-output-error": "output-error",
    "tool-output-denied": "output-error",
}


@dataclass(slots=True)
class _Block:
    """A part in the making: its fields in the SDK's own form, and its streamed text."""

    kind: str
    fields: JSON
    step: int
    pieces: list[str] = field(default_factory=list)


class UIMessageReply(Reply):
    """Ends at `[DONE]`, or at the body's end after a `finish` event. Unknown events are ignored."""

    def __init__(self, out: deque[Chunk], issuer: str, label: str) -> None:
        super().__init__(out, issuer, label)
        self._blocks: list[_Block] = []
        self._open: dict[tuple[str, str], _Block] = {}
        self._last_text: _Block | None = None
        self._citations: list[Citation] = []
        self._step = 0

    def feed(self, events: list[bytes]) -> None:
        for data in events:
            try:
                event = loads(data)
            except UNREADABLE:
                if data.strip() == b"[DONE]":
                    return self._close()
                event = loads(self.mend(data))
            kind = event["type"]
            if kind.startswith(("text-", "reasoning-")) and kind != "reasoning-file":
                self._read_words(event, *kind.split("-", 1))
            elif kind in _TOOL_STATES or kind == "tool-input-delta":
                self._read_tool(event, kind)
            elif kind in {"start", "finish", "message-metadata"}:
                self._read_totals(event, kind)
            elif kind in {"error", "abort"}:
                raise _report(event.get("errorText") or event.get("reason") or "It was aborted")
            else:
                self._read_other(event, kind)
        return None

    def parts(self) -> Sequence[Part]:
        parts: list[Part] = []
        step = self._blocks[0].step if self._blocks else 0
        for block in self._blocks:
            if block.step != step:
                step = block.step
                parts.append(Opaque(self.issuer, {"type": "step-start"}))
            parts.append(self._part(block))
        if self.finish == "pause" and not self._route_ran_every_call():
            self.finish = "stop"
        return parts

    def _close(self) -> None:
        # A route that writes its events by hand often sends no `finish`.
        if not self.finish and any(kind in {"text", "reasoning"} for kind, _ in self._open):
            raise _report("The reply stopped in the middle of its text")
        if not self.finish and not self._blocks:
            raise ValueError("it holds no answer")
        self.end()

    def _block(self, kind: str, id: str) -> _Block:
        if (block := self._open.get((kind, id))) is None:
            block = self._open[kind, id] = _Block(kind, {}, self._step)
            self._blocks.append(block)
            self.finish = None  # A route may merge several streams, each with its `finish`.
        return block

    def _read_words(self, event: JSON, kind: str, phase: str) -> None:
        block = self._block(kind, event["id"])
        if metadata := event.get("providerMetadata"):
            block.fields["providerMetadata"] = metadata
        if phase == "delta" and (text := event["delta"] + ""):  # Raises for anything but text.
            if kind == "text":
                # Where blocks overlap, the message must still read as the deltas did.
                if block is not self._last_text and block is not self._blocks[-1]:
                    del self._open[kind, event["id"]]
                    block = self._block(kind, event["id"])
                self._last_text = block
            block.pieces.append(text)
            self.out.append(TextDelta(text) if kind == "text" else ReasoningDelta(text))
        elif phase == "end":
            self._citations += map(_parse_citation, event.get("citations") or ())
            del self._open[kind, event["id"]]

    def _read_tool(self, event: JSON, kind: str) -> None:
        key = ("tool", event["toolCallId"])
        if kind in {"tool-input-start", "tool-input-available", "tool-input-error"}:
            if key in self._open and self._open[key].step != self._step:
                del self._open[key]  # Some models reuse an id in each step.
            fields = self._block(*key).fields
            fields.update(toolCallId=event["toolCallId"], toolName=event["toolName"] + "")
            fields["type"] = "dynamic-tool" if event.get("dynamic") else f"tool-{event['toolName']}"
            fields.update(drop_none({"callProviderMetadata": event.get("providerMetadata")}))
        elif key not in self._open:
            return  # The result of a call from an earlier message.
        block = self._open[key]
        if kind == "tool-input-delta":
            block.pieces.append(event["inputTextDelta"] + "")
            return
        if kind == "tool-output-denied":
            block.fields["errorText"] = "The call was denied."
        if "error" in kind or "denied" in kind:
            block.fields.pop("output", None)
        kept = ("input", "output", "errorText", "providerExecuted")
        block.fields.update({name: event[name] for name in kept if name in event})
        block.fields["state"] = _TOOL_STATES[kind]

    def _read_totals(self, event: JSON, kind: str) -> None:
        # The protocol has no token counts, so routes put the SDK's usage in the metadata.
        metadata = event.get("messageMetadata")
        if isinstance(metadata, dict):
            usage = metadata.get("totalUsage") or metadata.get("usage")
            if isinstance(usage, dict):
                details = usage.get("inputTokenDetails") or {}
                self.usage = Usage(
                    int(usage.get("inputTokens") or 0),
                    int(usage.get("outputTokens") or 0),
                    int(details.get("cacheReadTokens") or 0),
                    int(details.get("cacheWriteTokens") or 0),
                )
        if kind == "finish":
            reason = event.get("finishReason", "stop")
            if reason in {"error", "interrupted"}:
                raise _report(f"The model's finish reason was {reason!r}")
            self.finish = _FINISHES.get(reason, "stop")

    def _read_other(self, event: JSON, kind: str) -> None:
        if kind == "start-step":
            self._step += 1
            self.finish = None
        elif kind == "reset-step":
            while self._blocks and self._blocks[-1].step == self._step:
                block = self._blocks.pop()
                if block.pieces and block.kind != "tool":
                    raise _report("The route took back text that it had sent")
            self._open = {key: b for key, b in self._open.items() if b.step != self._step}
        elif kind in {"source-url", "source-document"}:
            source = event.get("url") or event.get("filename") or event["sourceId"]
            self._citations.append(Citation(str(source), str(event.get("title") or "")))
        elif kind == "file":
            self._blocks.append(_Block(kind, event, self._step))
        elif kind.startswith("data-") and not event.get("transient"):
            # Data with an id replaces the earlier data with that id.
            self._block(kind, event.get("id") or f"#{len(self._blocks)}").fields = event

    def _part(self, block: _Block) -> Part:
        text, fields = "".join(block.pieces), block.fields
        if block.kind == "text":
            citations = self._list_citations() if block is self._last_text else ()
            return Text(text, citations, self.opaque(fields.get("providerMetadata")))
        if block.kind == "reasoning":
            return Reasoning(text, self.opaque({"type": "reasoning", **fields}))
        if block.kind == "file":
            return _file(fields["url"], fields["mediaType"])
        if block.kind != "tool" or not self._is_for_the_caller(block):
            return Opaque(self.issuer, fields)
        written: Any = fields.get("input", text)
        return self.call(
            fields["toolCallId"],
            fields["toolName"],
            written if isinstance(written, str) else dumps(written).decode(),
            cut=True,
            payload={
                name: fields[name]
                for name in ("type", "toolName", "callProviderMetadata")
                if name in fields
            },
        )

    def _list_citations(self) -> tuple[Citation, ...]:
        """Each once. A source part adds nothing to a citation that quotes that source."""
        quoted = {citation.source for citation in self._citations if citation.quote}
        return tuple(dict.fromkeys(c for c in self._citations if c.quote or c.source not in quoted))

    def _is_for_the_caller(self, call: _Block) -> bool:
        state = call.fields["state"]
        if state == "approval-requested":
            raise _report(
                f"The route wants approval for {call.fields['toolName']}, which this adapter "
                "cannot give. Move that tool to the agent, with requires_confirmation=True",
                code=400,
            )
        if call.fields.get("providerExecuted") or call.step != self._step:
            return False
        return state.startswith("input-") or (
            # Arguments that the route could not parse, and that the model has not heard about.
            state == "output-error" and _is_broken_json(call.fields.get("input"))
        )

    def _route_ran_every_call(self) -> bool:
        calls = [b for b in self._blocks if b.kind == "tool" and b.step == self._step]
        return bool(calls) and not any(map(self._is_for_the_caller, calls))


def _parse_citation(citation: JSON) -> Citation:
    source = citation["source"]
    name = source.get("url") or source.get("filename") or source["id"]
    return Citation(str(name), str(source.get("title") or ""), str(citation.get("citedText") or ""))


def _is_broken_json(written: object) -> bool:
    try:
        return isinstance(written, str) and not isinstance(loads(written), dict)
    except UNREADABLE:
        return True


def _file(url: str, media_type: str) -> Image | File:
    kind = Image if media_type.startswith("image/") else File
    header, _, data = url.partition(",")
    if header.startswith("data:") and header.endswith(";base64"):
        return kind(b64decode(data), media_type)
    return kind(media_type=media_type, url=url)


def _report(message: str, code: int | None = None) -> Reported:
    return Reported(dumps({"error": {"message": message, "code": code}}))
