"""Anthropic Messages."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from zlib import crc32

from msgspec import Struct
from msgspec.json import Decoder

from agentskit.core import (
    Chunk,
    Citation,
    File,
    Finish,
    Image,
    Message,
    ModelSettings,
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
    encode_base64,
    get_content,
    get_stop_sequences,
    get_tool_results,
    sanitize_call_id,
    sanitize_tool_name,
)
from .reply import Reply, Reported
from .schema import build_tool_schema
from .state import ConversationState

_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
_MIN_BUDGET = 1024
_CALL_FIELDS = {"type", "id", "name", "input"}
_CALL_ID = r"[\w-]+"
_CACHE = {"type": "ephemeral"}

# Every encoded message starts with one of these, and ends with its last block and `]}`.
_USER = b'{"role":"user","content":['
_ASSISTANT = b'{"role":"assistant","content":['
_OPENING = _USER + b'{"type":"text","text":"Continue."}]}'
_CACHED_END = b',"cache_control":%b}]}' % dumps(_CACHE)


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: dict[str, Any] | None = None
    content_block: dict[str, Any] | None = None
    message: Any = None
    usage: Any = None
    error: Any = None


_decode = Decoder(_Event).decode


class _Block:
    """A content block: its fields, and the streamed pieces of its text or input."""

    def __init__(self, fields: JSON) -> None:
        self.fields = fields
        self.pieces: list[str] = []


class AnthropicReply(Reply):
    """Ends at `message_stop`."""

    def __init__(self, out: deque[Chunk], issuer: str, label: str) -> None:
        super().__init__(out, issuer, label)
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._speech: list[str] | None = None  # The pieces of the latest text block.
        self._counts: dict[str, Any] = {}
        self._stop_reason = ""

    def feed(self, events: list[bytes]) -> None:
        for data in events:
            try:
                event = _decode(data)
            except UNREADABLE:
                event = _decode(self.mend(data))
            kind, delta = event.type, event.delta
            if kind == "content_block_delta" and delta:
                if text := delta.get("text"):
                    if self._speech is None:
                        raise ValueError("text came outside a text block")
                    self._speech.append(text + "")  # Raises for anything but text.
                    self.out.append(TextDelta(text))
                else:
                    self._extend(self._by_index[event.index], delta)
            elif kind == "content_block_start" and event.content_block:
                self._start(event.index, event.content_block)
            elif kind == "message_start":
                if self._blocks:
                    raise ValueError("a second message began inside the first")
                self._counts = drop_none(event.message.get("usage") or {})
                self._stop_reason = event.message.get("stop_reason") or ""
                for index, fields in enumerate(event.message.get("content") or ()):
                    self._start(index, fields)
            elif kind == "message_delta":
                self._counts.update(drop_none(event.usage or {}))  # They are running totals.
                self._stop_reason = (delta or {}).get("stop_reason") or self._stop_reason
            elif kind == "message_stop":
                return self._stop()
            elif event.error:
                raise Reported(data)
        return None

    def parts(self) -> Sequence[Part]:
        parts: list[Part] = []
        for block in self._blocks:
            fields, text = block.fields, "".join(block.pieces)
            if fields["type"] == "text":
                parts.append(self._text(text, fields.get("citations") or ()))
            elif fields["type"] == "thinking":
                signed = self.opaque({"signature": fields.get("signature")})
                parts.append(Reasoning(text, signed if fields.get("signature") else None))
            elif fields["type"] == "redacted_thinking":
                parts.append(Reasoning("", self.opaque(fields)))
            elif "input" in fields or fields["type"] == "tool_use":
                parts += self._use(fields, text, block is self._blocks[-1])
            else:
                parts.append(Opaque(self.issuer, fields))
        return parts

    def _start(self, index: int, fields: JSON) -> None:
        block = self._by_index[index] = _Block(fields)
        self._blocks.append(block)
        if not isinstance(fields.get("type"), str):
            raise ValueError("a block has no type")
        if fields["type"] == "text":
            self._speech = block.pieces
            if text := fields.get("text"):
                block.pieces.append(text + "")
                self.out.append(TextDelta(text))
        elif fields["type"] == "thinking":
            self._extend(block, {"thinking": fields.get("thinking")})

    def _extend(self, block: _Block, delta: JSON) -> None:
        for key, value in delta.items():
            if key == "type" or not value:
                continue
            if key in {"partial_json", "thinking"} and block.fields["type"] == "text":
                raise ValueError(f"{key} came inside a text block")
            if key == "partial_json":
                block.pieces.append(value)
                if block.fields["type"] == "tool_use":
                    self.emit_arguments(block.fields.get("id"), block.fields.get("name"), value)
            elif key == "thinking":
                block.pieces.append(value + "")
                self.out.append(ReasoningDelta(value))
            elif key == "citation":
                block.fields["citations"] = [*(block.fields.get("citations") or ()), value]
            elif isinstance(value, str):  # A signature, or a kind of block that is newer.
                block.fields[key] = (block.fields.get(key) or "") + value

    def _stop(self) -> None:
        if self._stop_reason == "schema_enforcement_failed":
            raise Reported(dumps({"error": "the reply did not follow its schema"}))
        count = self._counts.get
        read = int(count("cache_read_input_tokens", 0))
        written = int(count("cache_creation_input_tokens", 0))
        fresh = int(count("input_tokens", 0))
        output = int(count("output_tokens", 0))
        reasoning = int(count("output_tokens_details", {}).get("thinking_tokens") or 0)
        self.usage = Usage(fresh + read + written, output, read, written, reasoning)
        self.finish = _FINISHES.get(self._stop_reason, "stop")
        self.end()

    def _text(self, text: str, notes: Sequence[JSON]) -> Text:
        citations = [
            Citation(
                note.get("url") or note.get("source") or f"document {note.get('document_index')}",
                note.get("title") or note.get("document_title") or "",
                note.get("cited_text") or "",
            )
            for note in notes
        ]
        # A search result's citation must go back. The others point into the request by position.
        signed = [note for note in notes if "encrypted_index" in note]
        return Text(text, tuple(citations), self.opaque(signed and {"citations": signed}))

    def _use(self, fields: JSON, text: str, last: bool) -> Sequence[Part]:
        """A call to one of our tools, or to one that the provider runs."""
        parsed = not text and fields.get("input")
        if parsed:
            text = dumps(parsed).decode()
        kept = drop_none({key: fields[key] for key in fields.keys() - _CALL_FIELDS})
        cut = last and self.finish in {"length", "refusal"}
        call = self.call(fields.get("id") or "", fields.get("name") or "", text, cut, kept)
        if cut and parsed:  # In a whole reply, the provider closes the JSON that was cut short.
            call = replace(call, arguments={}, malformed=text)
        if fields["type"] == "tool_use":
            return [call]
        if cut or call.malformed is not None:
            return []
        return [Opaque(self.issuer, {**fields, "input": call.arguments})]


class AnthropicDialect(Dialect):
    """`POST /messages`. The format has no `seed`."""

    path = "/messages"
    reply_type = AnthropicReply

    def build_body(self, request: Request, state: ConversationState) -> JSON:
        settings = request.settings
        body: JSON = {
            "model": self.model,
            "stream": self.streamed,
            "max_tokens": settings.max_tokens or self.profile.default_max_tokens,
            "stop_sequences": get_stop_sequences(request),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
        }
        if settings.reasoning:
            body.update(self._thinking(request))
        form = None
        if request.output_schema and self.can_enforce_schema(request):
            from .strict import build_anthropic_format

            form = build_anthropic_format(request.output_schema, self.profile)
        if form:
            body["output_config"] = {**body.get("output_config", {}), "format": form}
        if (system := self.build_system_text(request, form is not None)).strip():
            marker = _CACHE if self.cache else None
            body["system"] = [drop_none({"type": "text", "text": system, "cache_control": marker})]
        messages = _with_unique_ids(request.messages)
        items = self.encode_messages(messages)
        tools = self.encode_tools(request.tools)
        if self.profile.prefix_bound_reasoning:
            extra = settings.extra or {}
            prompt = dumps([state.signature_epoch, system, extra.get("system"), extra.get("tools")])
            self._remove_stale_thinking(messages, items, crc32(b"".join([prompt, *tools])), state)
        body["messages"] = array(self._join_turns(items))
        if request.tools:
            if self.cache and "system" not in body:
                tools[-1] = tools[-1][:-1] + _CACHED_END[:-2]
            body["tools"] = array(tools)
            body["tool_choice"] = self._tool_choice(request)
        return body

    def convert_to_events(self, reply: JSON) -> list[JSON]:
        if not reply.get("stop_reason"):
            raise ValueError("it holds no finished message")
        return [{"type": "message_start", "message": reply}, {"type": "message_stop"}]

    def build_tool(self, tool: Tool) -> JSON:
        schema = build_tool_schema(tool, self.profile)
        return {"name": tool.name, "description": tool.description, "input_schema": schema}

    def build_message(self, message: Message) -> Sequence[JSON]:
        if message.role != "assistant":
            blocks = [*map(_result, get_tool_results(message)), *_blocks(message.parts)]
            return [{"role": "user", "content": blocks}] if blocks else ()
        blocks = [block for part in message.parts if (block := self._own_block(part))]
        while blocks and blocks[-1]["type"].endswith("thinking"):  # It must lead to something.
            blocks.pop()
        return [{"role": "assistant", "content": blocks}] if blocks else ()

    def _own_block(self, part: Part) -> JSON | None:
        if isinstance(part, Opaque):
            return self.get_own_payload(part)  # type: ignore[no-any-return]
        if not isinstance(part, Text | Reasoning | ToolCall):
            return None
        kept = self.get_own_payload(part.opaque) or {}
        if isinstance(part, ToolCall):
            call = {
                "id": sanitize_call_id(part.id, _CALL_ID),
                "name": sanitize_tool_name(part.name),
            }
            return {"type": "tool_use", **call, "input": part.arguments, **kept}
        if isinstance(part, Text):
            return {"type": "text", "text": part.text, **kept} if part.text.strip() else None
        return {"type": "thinking", "thinking": part.text, **kept} if "signature" in kept else kept

    def _remove_stale_thinking(
        self,
        messages: Sequence[Message],
        items: list[bytes],
        checksum: int,
        state: ConversationState,
    ) -> None:
        """Remove from `items` each thinking block whose prefix has changed, which is refused.

        A reply stores the checksum of the request that it answered. This extends `checksum`, that
        of the system text and tools, over the messages, and puts the result in `state`.
        """
        key = self._digest_key
        digests = [
            message.memo.get(key) or message.memo.setdefault(key, _create_digest(item))
            for message, item in zip(messages, items, strict=True)
        ]
        reply_index = len(messages) - 1
        while reply_index > 0 and messages[reply_index].role != "assistant":
            reply_index -= 1
        # If the previous request is a prefix of this one, no block can be stale.
        if crc32(b"".join(digests[:reply_index]), checksum) != state.prefix_checksum:
            running_checksum = checksum
            for index, message in enumerate(messages):
                if self._is_stale(message, running_checksum):
                    items[index] = self._encode_without_thinking(message)
                    digests[index] = _create_digest(items[index])
                running_checksum = crc32(digests[index], running_checksum)
        state.prefix_checksum = crc32(b"".join(digests), checksum)

    @cached_property
    def _digest_key(self) -> str:
        return f"{self._memo_key} digest"

    def _is_stale(self, message: Message, prefix_checksum: int) -> bool:
        has_thinking = any(isinstance(part, Reasoning) for part in message.parts)
        return has_thinking and (
            ConversationState.load([message], self.label).prefix_checksum != prefix_checksum
        )

    def _encode_without_thinking(self, message: Message) -> bytes:
        key = f"{self._memo_key} without thinking"
        if key not in message.memo:
            parts = [part for part in message.parts if not isinstance(part, Reasoning)]
            message.memo[key] = dumps(self.build_message(Message.assistant(*parts)))[1:-1]
        encoded: bytes = message.memo[key]
        return encoded

    def _join_turns(self, items: Sequence[bytes]) -> list[bytes]:
        """The history as alternating turns, from the user's first, with its cache markers."""
        turns: list[bytes] = []
        was_reply = None
        for item in items:
            if not item:
                continue
            is_reply = item[9] == _ASSISTANT[9]
            if is_reply is was_reply:
                turns[-1] = b"%b,%b" % (turns[-1][:-2], item.partition(b"[")[2])
            else:
                turns.append(item)
                was_reply = is_reply
        if turns and turns[0].startswith(_ASSISTANT):
            turns.insert(0, _OPENING)
        if self.cache:
            # The last marker writes the cache. The one before finds the previous request's
            # entry, which the provider looks for only 20 blocks back.
            for index in range(0, len(turns), 2)[-2:]:
                turns[index] = turns[index][:-3] + _CACHED_END
        return turns

    def _thinking(self, request: Request) -> JSON:
        settings, level = request.settings, request.settings.reasoning
        if level == "none":
            return {}
        if not self.profile.reasoning_budget:
            thinking = {"type": "adaptive", "display": "summarized"}
            return {"thinking": thinking, "output_config": {"effort": level}}
        if not self._may_think(request.messages):
            return {}
        return _budget(settings, self.profile.default_max_tokens)

    def _may_think(self, messages: Sequence[Message]) -> bool:
        """With a budget, a turn that began without this provider's thinking must stay so."""
        first = None
        for message in reversed(messages):
            if message.role == "user":
                break
            first = message
        return first is None or any(
            isinstance(part, Reasoning) and self.get_own_payload(part.opaque)
            for part in first.parts
        )

    def _tool_choice(self, request: Request) -> JSON | None:
        choice, serial = request.settings.tool_choice, request.settings.parallel_tool_calls is False
        if choice == "none":
            return {"type": "none"}
        if not choice and not serial:
            return None
        name = self.get_forced_tool_name(request)
        kind = "tool" if name else "any" if choice == "required" else "auto"
        return drop_none({"type": kind, "name": name, "disable_parallel_tool_use": serial or None})


def _budget(settings: ModelSettings, default_limit: int) -> JSON:
    """Thinking counts toward the token limit, so it gets at most half of one that was set."""
    budget = _BUDGETS.get(settings.reasoning or "", _BUDGETS["high"])
    limit = settings.max_tokens or max(default_limit, 2 * budget)
    if limit <= _MIN_BUDGET:
        return {}
    budget = max(_MIN_BUDGET, min(budget, limit // 2))
    return {"thinking": {"type": "enabled", "budget_tokens": budget}, "max_tokens": limit}


def _create_digest(item: bytes) -> bytes:
    return crc32(item).to_bytes(4)


def _with_unique_ids(messages: Sequence[Message]) -> Sequence[Message]:
    """Some providers number each reply's calls from zero, and this one refuses a repeated id."""
    ids: list[str] = []
    for message in messages:
        if message.role == "assistant":
            memo = message.memo
            ids += memo.get("call ids") or memo.setdefault(
                "call ids", [call.id for call in message.tool_calls]
            )
    if len(set(ids)) == len(ids):
        return messages
    uses: Counter[str] = Counter()

    def renamed(part: Part) -> Part:
        if isinstance(part, ToolCall):
            uses[part.id] += 1
            if uses[part.id] > 1:
                return replace(part, id=f"{part.id}-use{uses[part.id]}")
        elif isinstance(part, ToolResult) and uses[part.call_id] > 1:
            return replace(part, call_id=f"{part.call_id}-use{uses[part.call_id]}")
        return part

    changed = [(message, tuple(map(renamed, message.parts))) for message in messages]
    return [old if parts == old.parts else Message(old.role, parts) for old, parts in changed]


def _result(result: ToolResult) -> JSON:
    block: JSON = {"type": "tool_result", "tool_use_id": sanitize_call_id(result.call_id, _CALL_ID)}
    content = _blocks(result.parts)
    if result.is_error:
        return {**block, "is_error": True, "content": content or "Error"}
    return {**block, "content": content} if content else block


def _blocks(parts: Sequence[Part]) -> list[JSON]:
    return [_block(p) for p in get_content(parts) if not isinstance(p, Text) or p.text.strip()]


def _block(part: Text | Image | File) -> JSON:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = {"type": "url", "url": part.url}
    if not part.url:
        source = {"type": "base64", "media_type": part.media_type, "data": encode_base64(part)}
    if isinstance(part, Image):
        return {"type": "image", "source": source}
    return drop_none({"type": "document", "source": source, "title": part.name or None})


DIALECT = AnthropicDialect
