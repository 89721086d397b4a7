"""OpenAI Responses. Nothing is stored at the provider: reasoning travels back encrypted."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from agentskit.core import (
    Chunk,
    Citation,
    File,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)

from .._json import JSON, UNREADABLE, array, dumps
from .base import Dialect
from .content import (
    drop_none,
    get_content,
    get_file_name,
    get_tool_results,
    get_url,
    sanitize_call_id,
    sanitize_tool_name,
    split_result,
)
from .reply import Reply, Reported
from .schema import build_tool_schema
from .state import ConversationState

_ENDINGS = {"response.completed", "response.incomplete", "response.failed"}
_THOUGHTS = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}
_CALL_FIELDS = {"type", "call_id", "name", "arguments", "status"}
_CALL_ID = ".{1,64}"


class _Response(Struct, gc=False):
    status: str | None = None
    error: Any = None
    incomplete_details: Any = None
    usage: Any = None
    output: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    output_index: int | None = None
    item_id: Any = None
    delta: Any = None
    arguments: Any = None
    item: dict[str, Any] | None = None
    response: _Response | None = None
    error: Any = None


_decode = Decoder(_Event).decode


class _Item:
    """An output item: its latest form, and the text that has been streamed for it."""

    def __init__(self, fields: JSON) -> None:
        self.pieces: list[str] = []
        self.whole = False
        self.delta_type: type[TextDelta | ReasoningDelta] = TextDelta
        self.update(fields)

    def update(self, fields: JSON) -> None:
        """Take the item's latest form. Commentary is a progress note, and no part of the answer."""
        self.fields = fields
        if fields.get("phase") == "commentary":
            self.delta_type = ReasoningDelta


class ResponsesReply(Reply):
    """Ends at the response's last event."""

    def __init__(self, out: deque[Chunk], issuer: str, label: str) -> None:
        super().__init__(out, issuer, label)
        self._items: list[_Item] = []
        self._open: dict[object, _Item] = {}
        self._refused = False

    def feed(self, events: list[bytes]) -> None:
        for data in events:
            try:
                event = _decode(data)
            except UNREADABLE:
                event = _decode(self.mend(data))
            kind, index = event.type, event.output_index
            if kind == "response.output_text.delta" or kind == "response.refusal.delta":
                if text := event.delta:
                    item = self._open.get("message") or self._item(index, "message")
                    item.pieces.append(text + "")  # Raises for anything but text.
                    self.out.append(item.delta_type(text))
            elif kind in _THOUGHTS:
                self._think(self._item(index, "reasoning"), event.delta)
            elif kind == "response.function_call_arguments.delta":
                item = self._call_of(event)
                item.pieces.append(event.delta)
                self.emit_arguments(
                    item.fields.get("call_id"), item.fields.get("name"), event.delta
                )
            elif kind == "response.function_call_arguments.done":
                if event.arguments:
                    self._call_of(event).pieces = [event.arguments]
            elif event.item:
                self._read_item(index, event.item, kind == "response.output_item.done")
            elif kind == "response.reasoning_summary_part.added":
                if (item := self._item(index, "reasoning")).pieces:
                    self._think(item, "\n\n")
            elif kind == "error" or event.error:
                raise Reported(data)
            elif kind in _ENDINGS and event.response:
                return self._read_ending(kind, event.response)
        return None

    def parts(self) -> Sequence[Part]:
        parts: list[Part] = []
        for item in self._items:
            fields, text = item.fields, "".join(item.pieces)
            if fields["type"] == "message":
                kept = {key: fields[key] for key in ("id", "phase") if fields.get(key)}
                if item.delta_type is ReasoningDelta:
                    parts.append(Reasoning(text, self.opaque({**kept, "phase": "commentary"})))
                else:
                    parts.append(Text(text, _citations(fields), self.opaque(kept)))
            elif fields["type"] == "reasoning":
                # With nothing stored at the provider, an id alone would be refused.
                usable = item.whole and (fields.get("encrypted_content") or fields.get("content"))
                kept = drop_none({**fields, "status": None}) if usable else {}
                parts.append(Reasoning(text, self.opaque(kept)))
            elif fields["type"] == "function_call":
                kept = drop_none({key: fields[key] for key in fields.keys() - _CALL_FIELDS})
                text = (
                    (item.whole and fields.get("arguments"))
                    or text
                    or fields.get("arguments")
                    or ""
                )
                cut = self.finish != "stop" and item is self._items[-1]
                call_id, name = fields.get("call_id") or "", fields.get("name") or ""
                parts.append(self.call(call_id, name, text, cut, kept))
            elif item.whole and isinstance(fields["type"], str):
                parts.append(Opaque(self.issuer, fields))
        return parts

    def _item(self, index: int | None, kind: str) -> _Item:
        place = _place(index, kind)
        if place not in self._open:
            self._items.append(_Item({"type": kind}))
            self._open[place] = self._items[-1]
        return self._open[place]

    def _calls(self) -> list[_Item]:
        return [item for item in self._items if item.fields.get("type") == "function_call"]

    def _call_of(self, event: _Event) -> _Item:
        """The call that some arguments are for. Hosts leave out its number, or change its id."""
        if item := self._open.get((event.output_index, "function_call")):
            return item
        named = (c for c in reversed(self._calls()) if event.item_id in (None, c.fields.get("id")))
        return next(named, None) or self._item(event.output_index, "function_call")

    def _read_item(self, index: int | None, fields: JSON, done: bool) -> None:
        place = _place(index, fields["type"])
        # A call that ends under another number, or ends twice, is still one call.
        known = done and place not in self._open and self._same_call(fields)
        item = known or self._item(index, fields["type"])
        item.update(fields)
        if done:
            self._open = {key: other for key, other in self._open.items() if other is not item}
            self._close(item)

    def _same_call(self, fields: JSON) -> _Item | None:
        for call in self._calls():
            same_id = fields.get("call_id") and call.fields.get("call_id") == fields["call_id"]
            if (
                same_id
                and fields["type"] == "function_call"
                and (not call.whole or call.fields == fields)
            ):
                return call
        return None

    def _catch_up(self, output: Sequence[JSON]) -> None:
        """Take from the closing event's output whatever the stream has left out."""
        silent = not self._items
        messages = [item for item in self._items if item.fields["type"] == "message"]
        has_answer = any(item.delta_type is TextDelta for item in messages)
        seen = {call.fields.get("call_id") for call in self._calls()}
        # A gateway that makes up new ids here would otherwise have each call run twice.
        ids_hold = seen <= {fields.get("call_id") for fields in output}
        for fields in output:
            if fields.get("type") == "function_call":
                missing = ids_hold and fields.get("call_id") not in seen
                if not missing and (call := self._same_call(fields)):
                    call.fields, call.whole = fields, True
            else:
                is_streamed = bool(messages) if fields.get("phase") == "commentary" else has_answer
                missing = silent or (fields.get("type") == "message" and not is_streamed)
            if missing:
                self._items.append(_Item(fields))
                self._close(self._items[-1], unsaid=True)

    def _think(self, item: _Item, text: str) -> None:
        if text:
            item.pieces.append(text + "")
            self.out.append(ReasoningDelta(text))

    def _close(self, item: _Item, *, unsaid: bool = False) -> None:
        """Take an item's final form, and hand out any text that never came as deltas."""
        item.whole, fields = True, item.fields
        if fields["type"] == "message":
            content = fields.get("content") or ()
            self._refused |= any(part.get("refusal") for part in content)
            text = "".join(part.get("text") or part.get("refusal") or "" for part in content)
            said = ("".join(i.pieces) for i in self._items if i.fields["type"] == "message")
            if text and not item.pieces and (unsaid or text not in "".join(said)):
                item.pieces.append(text)
                self.out.append(item.delta_type(text))
        elif fields["type"] == "reasoning" and not item.pieces:
            sections = fields.get("summary") or fields.get("content") or ()
            self._think(item, "\n\n".join(section.get("text") or "" for section in sections))

    def _has_only_commentary(self) -> bool:
        """Whether the reply has commentary, but neither an answer nor a tool call."""
        delta_types = {item.delta_type for item in self._items if item.fields["type"] == "message"}
        return delta_types == {ReasoningDelta} and not self._calls() and not self._refused

    def _read_ending(self, kind: str, response: _Response) -> None:
        if response.error or kind == "response.failed" or response.status == "failed":
            raise Reported(dumps({"error": response.error or "the response failed"}))
        self._catch_up(response.output or ())
        self.finish = "refusal" if self._refused else "stop"
        if kind == "response.incomplete" or response.status == "incomplete":
            reason = (response.incomplete_details or {}).get("reason")
            self.finish = "refusal" if reason == "content_filter" else "length"
        elif self._has_only_commentary():
            self.finish = "pause"
        usage = response.usage or {}
        details = usage.get("input_tokens_details") or {}
        self.usage = Usage(
            int(usage.get("input_tokens") or 0),
            int(usage.get("output_tokens") or 0),
            int(details.get("cached_tokens") or 0),
            int(details.get("cache_write_tokens") or 0),
            int((usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0),
        )
        self.end()


def _place(index: int | None, kind: str) -> object:
    """What tells open items apart. Only tools overlap, and hosts number the rest carelessly."""
    return kind if kind in ("message", "reasoning") else (index, kind)


def _citations(message: JSON) -> tuple[Citation, ...]:
    found = [
        Citation(source, note.get("title") or note.get("filename") or "")
        for part in message.get("content") or ()
        for note in part.get("annotations") or ()
        if (source := note.get("url") or note.get("file_id"))
    ]
    return tuple(dict.fromkeys(found))


class ResponsesDialect(Dialect):
    """`POST /responses`. The format has no `stop` or `seed`."""

    path = "/responses"
    reply_type = ResponsesReply

    def build_body(self, request: Request, state: ConversationState) -> JSON:
        settings = request.settings
        body: JSON = {
            "model": self.model,
            "stream": self.streamed,
            "store": False,
            "max_output_tokens": settings.max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "reasoning": settings.reasoning and {"effort": settings.reasoning},
        }
        if self.profile.reasoning_levels != ():
            body["include"] = ["reasoning.encrypted_content"]
        enforced = False
        if request.output_schema and self.can_enforce_schema(request):
            from .strict import build_openai_format

            form = build_openai_format(request.output_schema, self.profile)
            body["text"] = {"format": {"type": "json_schema", **form}}
            enforced = form["strict"]
        body["instructions"] = self.build_system_text(request, enforced) or None
        body["input"] = array(self.encode_messages(request.messages))
        if request.tools:
            body["tools"] = array(self.encode_tools(request.tools))
            body["parallel_tool_calls"] = settings.parallel_tool_calls
            body["tool_choice"] = settings.tool_choice
            if name := self.get_forced_tool_name(request):
                body["tool_choice"] = {"type": "function", "name": name}
        return body

    def convert_to_events(self, reply: JSON) -> list[JSON]:
        if reply.get("status") not in {"completed", "incomplete", "failed"}:
            raise ValueError("it holds no finished response")
        return [{"type": "response.completed", "response": reply}]

    def build_tool(self, tool: Tool) -> JSON:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": build_tool_schema(tool, self.profile),
            "strict": False,  # The default would make every optional argument required.
        }

    def build_message(self, message: Message) -> Sequence[JSON]:
        if message.role == "assistant":
            return self._assistant(message)
        items = [_output(result) for result in get_tool_results(message)]
        if content := get_content(message.parts):
            items.append({"role": "user", "content": [_block(part) for part in content]})
        return items

    def _assistant(self, message: Message) -> Sequence[JSON]:
        items: list[JSON] = []
        # An item's id ties it to the reasoning before it, and is refused without that.
        reasoned = False
        for part in message.parts:
            if isinstance(part, Reasoning) and "phase" in (self.get_own_payload(part.opaque) or ()):
                part = Text(part.text, opaque=part.opaque)  # Commentary returns as a message.
            if isinstance(part, Reasoning):
                kept = self.get_own_payload(part.opaque)
                reasoned = bool(kept)
                items += [kept] if kept else []
            elif isinstance(part, Opaque):
                items += [part.payload] if self.get_own_payload(part) else []
            elif isinstance(part, ToolCall | Text):
                kept = self.get_own_payload(part.opaque) or {}
                kept = kept if reasoned else drop_none({**kept, "id": None})
                if isinstance(part, ToolCall):
                    items.append({**kept, **_call(part)})
                elif "id" in kept:
                    content = [{"type": "output_text", "text": part.text, "annotations": []}]
                    whole = {"type": "message", "role": "assistant", "status": "completed"}
                    items.append({**whole, **kept, "content": content})
                elif part.text:
                    items.append({"role": "assistant", **kept, "content": part.text})
        while items and items[-1].get("type") == "reasoning":  # It must lead to something.
            items.pop()
        return items


def _call(call: ToolCall) -> JSON:
    return {
        "type": "function_call",
        "call_id": sanitize_call_id(call.id, _CALL_ID),
        "name": sanitize_tool_name(call.name),
        "arguments": dumps(call.arguments).decode(),
    }


def _output(result: ToolResult) -> JSON:
    text, media = split_result(result)
    output: Any = f"Error: {text}" if result.is_error else text
    if media:
        heading = [Text("Error:")] if result.is_error else []
        output = [_block(part) for part in get_content([*heading, *result.parts])]
    call_id = sanitize_call_id(result.call_id, _CALL_ID)
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def _block(part: Text | Image | File) -> JSON:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": get_url(part), "detail": "auto"}
    if part.media_type.startswith("audio/"):
        return {"type": "input_audio", "audio_url": get_url(part)}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": get_file_name(part), "file_data": get_url(part)}


DIALECT = ResponsesDialect
