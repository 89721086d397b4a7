"""OpenAI chat completions, as OpenAI and the many compatible hosts speak it."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from agentskit.core import (
    Chunk,
    Citation,
    File,
    Finish,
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
    Usage,
)

from .._hosts import Host
from .._json import JSON, UNREADABLE, array, dumps, loads
from .._profiles import ModelProfile
from .base import Dialect
from .content import (
    encode_base64,
    flatten_results,
    get_content,
    get_file_name,
    get_stop_sequences,
    get_url,
    sanitize_call_id,
    sanitize_tool_name,
)
from .reply import Reply, Reported
from .schema import build_tool_schema
from .state import ConversationState

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
    "sensitive": "refusal",
}
_BROKEN = {"error", "abort", "network_error", "insufficient_system_resource"}
_ACKNOWLEDGEMENT = {"role": "assistant", "content": "Noted."}
_CONTINUE_MESSAGE = dumps({"role": "user", "content": "Continue."})
_USER_ROLE = b'{"role":"user"'  # Inside a JSON string, the quotes would be escaped.


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(Struct, gc=False):
    content: str | list[Any] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Any] | None = None
    annotations: list[Any] | None = None
    tool_calls: list[_CallDelta] | None = None
    executed_tools: list[dict[str, Any]] | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    usage: Any = None
    error: Any = None


class _Event(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Any = None
    x_groq: Any = None
    citations: Any = None
    error: Any = None
    message: Any = None


_decode = Decoder(_Event).decode


class _Call:
    def __init__(self, index: int | None) -> None:
        self.index = index
        self.id = self.name = ""
        self.arguments: list[str] = []
        self.extra: Any = None


class ChatReply(Reply):
    """Ends at `[DONE]`, or at the body's end once there has been a finish reason."""

    def __init__(self, out: deque[Chunk], issuer: str, label: str) -> None:
        super().__init__(out, issuer, label)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._details: list[JSON] = []
        self._citations: list[Citation] = []
        self._calls: list[_Call] = []
        self._streamed_calls: dict[str, _Call] = {}
        self._hosts_tools: dict[object, JSON] = {}

    def feed(self, events: list[bytes]) -> None:
        for data in events:
            try:
                event = _decode(data)
            except UNREADABLE:
                if data.strip() == b"[DONE]":
                    if not (self.finish or self._text or self._calls):
                        raise ValueError("it holds no answer") from None
                    return self.end()
                event = _decode(self.mend(data))
            for choice in event.choices or ():
                if choice.index:  # Further answers, asked for with `n`.
                    continue
                if delta := choice.delta:
                    if delta.reasoning or delta.reasoning_content or delta.reasoning_details:
                        self._read_reasoning(delta)
                    if text := delta.content:
                        if type(text) is str:
                            self._text.append(text)
                            self.out.append(TextDelta(text))
                        else:
                            self._read_blocks(text)
                    if (
                        delta.tool_calls
                        or delta.refusal
                        or delta.annotations
                        or delta.executed_tools
                    ):
                        self._read_rest(delta)
                if reason := choice.finish_reason:
                    if reason in _BROKEN:
                        raise Reported(dumps({"error": event.error or choice.error or reason}))
                    if self.finish in {None, "stop"}:
                        self.finish = _FINISHES.get(reason, "stop")
                    if choice.usage:
                        self._read_usage(choice.usage)
            if event.citations:
                self._citations += [Citation(url) for url in event.citations if type(url) is str]
            if event.error or (event.message and event.choices is None):
                raise Reported(data)
            if usage := event.usage or (event.x_groq and event.x_groq.get("usage")):
                self._read_usage(usage)
        return None

    def parts(self) -> Sequence[Part]:
        parts: list[Part] = []
        if self._reasoning or self._details:
            form = {"field": self._reasoning_field, "details": self._details}
            parts.append(Reasoning("".join(self._reasoning), self.opaque(form)))
        # These are only for the record: the format has no place to send them back in.
        parts += [Opaque(self.issuer, record) for record in self._hosts_tools.values()]
        if self._text:
            parts.append(Text("".join(self._text), tuple(dict.fromkeys(self._citations))))
        latest: dict[int | None, ToolCall] = {}
        for draft in self._calls:
            cut = self.finish in {"length", "refusal"} and draft is self._calls[-1]
            call = self.call(draft.id, draft.name, "".join(draft.arguments), cut, draft.extra)
            # A host that repeats a finished call, id and all, does not want it run twice.
            if not (call.id and call == latest.get(draft.index)):
                parts.append(call)
            latest[draft.index] = call
        return parts

    def _say(self, text: str) -> None:
        if text:
            self._text.append(text + "")  # Raises for anything but text.
            self.out.append(TextDelta(text))

    def _think(self, text: str, field: str) -> None:
        if text:
            self._reasoning.append(text + "")
            self._reasoning_field = field
            self.out.append(ReasoningDelta(text))

    def _read_reasoning(self, delta: _Delta) -> None:
        details = delta.reasoning_details or ()
        # A host that fills several of these fields puts the same text in each.
        if delta.reasoning_content:
            self._think(delta.reasoning_content, "reasoning_content")
        elif delta.reasoning:
            self._think(delta.reasoning, "reasoning")
        else:
            self._think("".join(d.get("text") or d.get("summary") or "" for d in details), "")
        for detail in details:
            last = self._details[-1] if self._details else None
            same = last and all(last.get(key) == detail.get(key) for key in ("type", "index"))
            if last and same and "data" not in detail and not last.get("signature"):
                for key, value in detail.items():
                    if value:
                        last[key] = (
                            last.get(key, "") + value if key in {"text", "summary"} else value
                        )
            else:
                self._details.append({k: v for k, v in detail.items() if v is not None})

    def _read_blocks(self, blocks: Any) -> None:
        for block in blocks:
            if block.get("type") == "text":
                self._say(block["text"])
            for thought in block.get("thinking") or block.get("summary") or ():
                self._think(thought.get("text"), "content" if "thinking" in block else "")

    def _read_rest(self, delta: _Delta) -> None:
        if delta.refusal:
            self._say(delta.refusal)
            self.finish = "refusal"
        for annotation in delta.annotations or ():
            if source := annotation.get("url_citation"):
                self._cite(source)
        for record in delta.executed_tools or ():  # Each comes as it starts, and with its result.
            self._hosts_tools.setdefault(record.get("index"), {}).update(record)
            for source in (record.get("search_results") or {}).get("results") or ():
                self._cite(source)
        for piece in delta.tool_calls or ():
            function = piece.function or _Function()
            if not (piece.id or function.name or function.arguments or piece.extra_content):
                continue
            call = self._call_for(piece, function)
            call.id = call.id or piece.id or ""
            if function.name and function.name != call.name:
                call.name += function.name
            call.extra = piece.extra_content or call.extra
            if arguments := function.arguments:
                text = arguments if isinstance(arguments, str) else dumps(arguments).decode()
                call.arguments.append(text)
                if self._streamed_calls.setdefault(call.id, call) is call:  # Hosts repeat ids.
                    self.emit_arguments(call.id, call.name, text)

    def _cite(self, source: JSON) -> None:
        title, quote = source.get("title") or "", source.get("content") or ""
        self._citations.append(Citation(source.get("url") or "", title, quote))

    def _call_for(self, piece: _CallDelta, function: _Function) -> _Call:
        """The call that a piece continues, or a new one. Hosts reuse or omit indexes and ids."""
        if not self._calls:
            self._calls.append(_Call(piece.index))
            return self._calls[0]
        if not (piece.id or function.name) and self._calls[-1].index == piece.index:
            return self._calls[-1]  # More arguments, as nearly every piece is.
        calls = [call for call in self._calls if piece.index in {None, call.index}]
        call = next((c for c in reversed(calls) if piece.id and c.id == piece.id), None)
        if call is None and calls:
            call = calls[-1]
            if function.name and call.name and piece.id and call.id:
                call = None
        if call and function.name and call.name:
            # A repeated name starts another call only if the last one's arguments are whole.
            closed = call.arguments and call.arguments[-1].rstrip().endswith("}")
            whole = closed and self.call("", "", "".join(call.arguments), True).malformed is None
            rest_of_name = call.id and not (piece.id or call.arguments or function.arguments)
            renamed = function.name != call.name and not rest_of_name
            if renamed or (whole and (function.arguments or not piece.id)):
                call = None
        if call is None:
            self._calls.append(call := _Call(piece.index))
        return call

    def _read_usage(self, usage: JSON) -> None:
        """Counts are running totals, so later ones replace earlier ones."""
        old, details = self.usage, usage.get("prompt_tokens_details") or {}
        prompt = usage.get("prompt_tokens") or old.input_tokens
        output = usage.get("completion_tokens") or old.output_tokens
        cached = (
            details.get("cached_tokens")
            or usage.get("prompt_cache_hit_tokens")
            or usage.get("cache_read_input_tokens")
            or usage.get("cached_tokens")
        )
        written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
        thought = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
        if usage.get("total_tokens") == prompt + output + thought:  # xAI counts them apart.
            output += thought
        self.usage = Usage(
            int(prompt),
            int(output),
            int(cached or old.cached_tokens),
            int(written or old.cache_write_tokens),
            int(thought or old.reasoning_tokens),
        )


class ChatDialect(Dialect):
    """`POST /chat/completions`."""

    path = "/chat/completions"
    reply_type = ChatReply

    def __init__(
        self,
        host: Host,
        model: str,
        profile: ModelProfile,
        issuer: str,
        cache: bool,
        streamed: bool,
    ) -> None:
        super().__init__(host, model, profile, issuer, cache, streamed)
        quirks = host.quirks
        # OpenAI's reasoning models refuse the old name, and many other hosts ignore the new one.
        self._limit_field = "max_completion_tokens" if "new_limit_name" in quirks else "max_tokens"
        self._fixed: JSON = {"model": model, "stream": streamed}
        if streamed and "usage_unasked" not in quirks:
            self._fixed["stream_options"] = {"include_usage": True}
        if cache and profile.cache_control:
            self._fixed["cache_control"] = {"type": "ephemeral"}
        if cache and "gateway_caching" in quirks:
            self._fixed["providerOptions"] = {"gateway": {"caching": "auto"}}

    def build_body(self, request: Request, state: ConversationState) -> JSON:
        settings, quirks = request.settings, self.host.quirks
        body = {
            **self._fixed,
            self._limit_field: settings.max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "stop": get_stop_sequences(request),
            "random_seed" if "random_seed" in quirks else "seed": settings.seed,
            "reasoning_effort": settings.reasoning,
        }
        if settings.reasoning == "none" and "thinking_switch" in quirks:
            body.update(reasoning_effort=None, thinking={"type": "disabled"})
        enforced = False
        if request.output_schema and self.can_enforce_schema(request):
            from .strict import build_openai_format

            form = build_openai_format(request.output_schema, self.profile)
            body["response_format"] = {"type": "json_schema", "json_schema": form}
            enforced = form["strict"]
        messages = self.encode_messages(request.messages)
        if self.profile.alternating_roles:
            self._alternate_roles(request.messages, messages)
        if system := self.build_system_text(request, enforced):
            messages.insert(0, dumps({"role": "system", "content": system}))
        body["messages"] = array(messages)
        if request.tools:
            body["tools"] = array(self.encode_tools(request.tools))
            body["parallel_tool_calls"] = settings.parallel_tool_calls
            body["tool_choice"] = settings.tool_choice
            if name := self.get_forced_tool_name(request):
                body["tool_choice"] = {"type": "function", "function": {"name": name}}
        return body

    def convert_to_events(self, reply: JSON) -> list[JSON]:
        if not reply.get("choices"):
            raise Reported(dumps(reply)) if "message" in reply else ValueError("it holds no answer")
        choice = reply["choices"][0]
        delta = choice.pop("message")
        for index, call in enumerate(delta.get("tool_calls") or ()):
            call["index"] = index
        choice.update(delta=delta, finish_reason=choice.get("finish_reason") or "stop")
        return [reply]

    def build_tool(self, tool: Tool) -> JSON:
        return build_function_tool(tool, self.profile)

    def build_message(self, message: Message) -> Sequence[JSON]:
        if message.role == "assistant":
            return self._assistant(message)
        results, content = flatten_results(message)
        items: list[JSON] = [
            {"role": "tool", "tool_call_id": self._id(result.call_id), "content": text}
            for result, text in results
        ]
        if content and items and not self.profile.user_after_tool:
            items.append(_ACKNOWLEDGEMENT)
        content += get_content(message.parts)
        if len(content) == 1 and isinstance(content[0], Text):
            items.append({"role": "user", "content": content[0].text})
        elif content:
            items.append({"role": "user", "content": [self._block(part) for part in content]})
        return items

    def _alternate_roles(self, messages: Sequence[Message], items: list[bytes]) -> None:
        """Edit `items`, the encoded `messages`, for chat templates that require alternation."""
        roles = "".join([message.role for message in messages])
        has_conflict = "useruser" in roles or "tooluser" in roles or "assistantassistant" in roles
        if not has_conflict and roles.startswith("user") and all(items):
            return
        previous_role, previous_index = "", 0
        for index, message in enumerate(messages):
            if not items[index]:
                continue
            role = message.role
            if role == "user" and previous_role in {"user", "tool"}:
                if _USER_ROLE in items[previous_index]:
                    items[index] = _merge_user_messages(items[previous_index], items[index])
                    items[previous_index] = b""
                elif not self.profile.user_after_tool:
                    items[index] = b"%b,%b" % (dumps(_ACKNOWLEDGEMENT), items[index])
            elif role == "assistant" and previous_role in {"", "assistant"}:
                items[index] = b"%b,%b" % (_CONTINUE_MESSAGE, items[index])
            previous_role, previous_index = role, index

    def _assistant(self, message: Message) -> Sequence[JSON]:
        text, calls = message.text, message.tool_calls
        if not text and not calls:
            return ()
        item: JSON = {"role": "assistant", "content": text or None}
        if calls:
            item["tool_calls"] = [self._call(call) for call in calls]
            if "calls_need_reasoning" in self.host.quirks:
                item["reasoning_content"] = ""
        for part in message.parts:
            # Reasoning goes back in the field that it came in.
            if isinstance(part, Reasoning) and (form := self.get_own_payload(part.opaque)):
                if form["details"]:
                    item["reasoning_details"] = form["details"]
                elif form["field"] == "content":
                    thought = {"type": "thinking", "thinking": [self._block(Text(part.text))]}
                    item["content"] = [thought, *([self._block(Text(text))] if text else [])]
                elif form["field"]:
                    item[form["field"]] = part.text
        return [item]

    def _call(self, call: ToolCall) -> JSON:
        # A malformed call goes back with no arguments, since servers parse the history.
        function = {
            "name": sanitize_tool_name(call.name),
            "arguments": dumps(call.arguments).decode(),
        }
        item = {"id": self._id(call.id), "type": "function", "function": function}
        if extra := self.get_own_payload(call.opaque):
            item["extra_content"] = extra
        return item

    def _id(self, call_id: str) -> str:
        if "nine_character_ids" in self.host.quirks:
            return sanitize_call_id(call_id, "[a-zA-Z0-9]{9}", 9)
        return sanitize_call_id(call_id, ".{1,40}") if "short_ids" in self.host.quirks else call_id

    def _block(self, part: Text | Image | File) -> JSON:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if isinstance(part, Image):
            return {"type": "image_url", "image_url": {"url": get_url(part)}}
        if part.media_type.startswith("audio/") and not part.url:
            audio_format = part.media_type.removeprefix("audio/").replace("mpeg", "mp3")
            audio = {"data": encode_base64(part), "format": audio_format}
            return {"type": "input_audio", "input_audio": audio}
        if "document_url" in self.host.quirks:
            return {"type": "document_url", "document_url": get_url(part)}
        file = {"filename": get_file_name(part), "file_data": get_url(part)}
        return {"type": "file", "file": file}


def build_function_tool(tool: Tool, profile: ModelProfile) -> JSON:
    """A tool's declaration in the chat format."""
    parameters = build_tool_schema(tool, profile)
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _merge_user_messages(first: bytes, second: bytes) -> bytes:
    """Both encoded item lists, with the user messages at their boundary as one message."""
    *before, left = loads(b"[%b]" % first)
    right, *after = loads(b"[%b]" % second)
    contents = [left["content"], right["content"]]
    if all(isinstance(content, str) for content in contents):
        merged: Any = "\n\n".join(contents)
    else:
        lists = [[{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents]
        merged = [*lists[0], *lists[1]]
    return dumps([*before, {"role": "user", "content": merged}, *after])[1:-1]


DIALECT = ChatDialect
