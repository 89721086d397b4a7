"""Gemini's `generateContent`."""

import re
from base64 import b64decode
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.json import Decoder

from agentskit.core import (
    Chunk,
    Citation,
    ConfigError,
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
from .._json import JSON, UNREADABLE, array, dumps
from .._profiles import ModelProfile
from .base import Dialect
from .content import (
    drop_none,
    encode_base64,
    get_content,
    get_stop_sequences,
    get_tool_results,
    sanitize_tool_name,
    split_result,
)
from .reply import Reply, Reported
from .schema import build_tool_schema, cache_per_schema, map_children
from .state import ConversationState

# Every other reason is one of the many kinds of safety stop.
_FINISHES: dict[str, Finish] = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_BROKEN = re.compile("MALFORMED|TOOL_CALL|SIGNATURE")
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 24576}
_MODES = {"auto": "AUTO", "none": "NONE"}
# Gemini refuses a call without a signature, and documents this one for calls from elsewhere.
_FOREIGN_CALL = {"thoughtSignature": "skip_thought_signature_validator"}
_CONTINUE = dumps({"role": "user", "parts": [{"text": "Continue."}]})


class _Content(Struct, gc=False):
    parts: list[dict[str, Any]] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    grounding_metadata: Any = None
    citation_metadata: Any = None


class _Counts(Struct, gc=False, rename="camel"):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    cached_content_token_count: int | None = None


class _Event(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Counts | None = None
    prompt_feedback: Any = None
    error: Any = None


_decode = Decoder(_Event).decode


class GeminiReply(Reply):
    """Has no closing event: it ends with the body, once there has been a finish reason."""

    def __init__(self, out: deque[Chunk], issuer: str, label: str) -> None:
        super().__init__(out, issuer, label)
        self._parts: list[Part] = []
        self._run: list[str] = []  # Adjacent pieces of plain text, or of plain thought.
        self._run_is_thought = False
        self._citations: list[Citation] = []
        self._counts = _Counts()

    def feed(self, events: list[bytes]) -> None:
        for data in events:
            try:
                event = _decode(data)
            except UNREADABLE:
                event = _decode(self.mend(data))
            if (counts := event.usage_metadata) and counts.prompt_token_count:
                self._counts = counts
            for candidate in event.candidates or ():
                if candidate.index:  # Further answers, asked for with `candidateCount`.
                    continue
                for part in (candidate.content and candidate.content.parts) or ():
                    if len(part) == 1 and (text := part.get("text")) and not self._run_is_thought:
                        self._run.append(text + "")  # Raises for anything but text.
                        self.out.append(TextDelta(text))
                    else:
                        self._read_part(part)
                if (
                    candidate.finish_reason
                    or candidate.grounding_metadata
                    or candidate.citation_metadata
                ):
                    self._read_rest(candidate)
            if event.error:
                raise Reported(data)
            if event.prompt_feedback and event.prompt_feedback.get("blockReason"):
                self.finish = "refusal"

    def end(self, rejected_call: ToolCall | None = None) -> None:
        counts = self._counts
        self.usage = Usage(
            (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0),
            (counts.candidates_token_count or 0) + (counts.thoughts_token_count or 0),
            counts.cached_content_token_count or 0,
            reasoning_tokens=counts.thoughts_token_count or 0,
        )
        super().end(rejected_call)

    def parts(self) -> Sequence[Part]:
        self._end_run()
        # Sources are given for the reply as a whole, so they go on its last text.
        for index, part in reversed(list(enumerate(self._parts))):
            if self._citations and isinstance(part, Text) and part.text:
                self._parts[index] = replace(part, citations=tuple(dict.fromkeys(self._citations)))
                break
        return self._parts

    def _read_part(self, part: JSON) -> None:
        signature = part.get("thoughtSignature")
        kept = {"thoughtSignature": signature}  # Even `None` marks a call as Gemini's own.
        if (call := part.get("functionCall")) is not None:
            self._end_run()
            arguments = dumps(call.get("args")).decode()
            self._parts.append(
                self.call(call.get("id") or "", call["name"], arguments, False, kept)
            )
        elif part.keys() - {"text", "thought", "thoughtSignature"} and not part.get("text"):
            self._end_run()
            media = part.get("inlineData") or {}
            if media.get("mimeType", "").startswith("image/") and not part.get("thought"):
                data = media["data"].replace("-", "+").replace("_", "/")  # Either alphabet is used.
                self._parts.append(Image(b64decode(data), media["mimeType"]))
            self._parts.append(Opaque(self.issuer, part))
        else:
            self._read_text(part.get("text") or "", bool(part.get("thought")), signature and kept)

    def _read_text(self, text: str, is_thought: bool, kept: JSON | None) -> None:
        if text:
            self.out.append(ReasoningDelta(text + "") if is_thought else TextDelta(text + ""))
        if kept:  # A signed part goes back as it came, never merged with its neighbours.
            self._end_run()
            kind = Reasoning if is_thought else Text
            self._parts.append(kind(text, opaque=self.opaque(kept)))
        elif text:
            if is_thought != self._run_is_thought:
                self._end_run()
                self._run_is_thought = is_thought
            self._run.append(text)

    def _end_run(self) -> None:
        if self._run:
            self._parts.append((Reasoning if self._run_is_thought else Text)("".join(self._run)))
            self._run = []

    def _read_rest(self, candidate: _Candidate) -> None:
        chunks = (candidate.grounding_metadata or {}).get("groundingChunks") or ()
        recited = candidate.citation_metadata or {}
        sources = [source for chunk in chunks for source in chunk.values() if source]
        sources += recited.get("citationSources") or recited.get("citations") or ()
        for source in sources:
            if where := source.get("uri") or source.get("title"):
                title, words = source.get("title") or "", source.get("text") or ""
                self._citations.append(Citation(where, title, words))
        reason = candidate.finish_reason
        if reason == "MALFORMED_FUNCTION_CALL":
            text = candidate.finish_message or ""
            error = {"code": "tool_use_failed", "message": f"{reason} {text}"}
            raise Reported(dumps({"error": {**error, "failed_generation": text}}))
        if reason and _BROKEN.search(reason):
            raise Reported(dumps({"error": f"{reason} {candidate.finish_message or ''}"}))
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            self.finish = _FINISHES.get(reason, "refusal")


class GeminiDialect(Dialect):
    """`POST /models/NAME:streamGenerateContent`. The format has no `parallel_tool_calls`."""

    reply_type = GeminiReply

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
        name = model if "/" in model else f"models/{model}"
        method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
        self.path = f"/{quote(name)}:{method}"

    def build_body(self, request: Request, state: ConversationState) -> JSON:
        settings = request.settings
        config: JSON = {
            "temperature": settings.temperature,
            "topP": settings.top_p,
            "maxOutputTokens": settings.max_tokens,
            "stopSequences": get_stop_sequences(request),
            "seed": settings.seed,
            "thinkingConfig": settings.reasoning and self._thinking(settings.reasoning),
        }
        enforced = self.can_enforce_schema(request)
        if request.output_schema and enforced:
            schema = _build_output_schema(request.output_schema, self.profile)
            config.update(responseMimeType="application/json", responseJsonSchema=schema)
        body: JSON = {"generationConfig": drop_none(config) or None}
        if system := self.build_system_text(request, enforced):
            body["systemInstruction"] = {"parts": [{"text": system}]}
        body["contents"] = array(self._encode_turns(request.messages))
        if request.tools:
            body["tools"] = [{"functionDeclarations": array(self.encode_tools(request.tools))}]
            if settings.tool_choice:
                name = self.get_forced_tool_name(request)
                mode = _MODES.get(settings.tool_choice, "ANY")
                choice = drop_none({"mode": mode, "allowedFunctionNames": name and [name]})
                body["toolConfig"] = {"functionCallingConfig": choice}
            if (settings.extra or {}).get("tools"):
                self._enable_server_tools(body)
        return body

    def _enable_server_tools(self, body: JSON) -> None:
        if not self.profile.server_tools_with_functions:
            raise ConfigError(
                f"{self.label} cannot combine provider-run tools with function tools. Remove "
                'extra["tools"], or use Gemini 3 or later.'
            )
        if "vertex" not in self.host.quirks:  # Vertex has no such field.
            body.setdefault("toolConfig", {})["includeServerSideToolInvocations"] = True

    def _encode_turns(self, messages: Sequence[Message]) -> list[bytes]:
        """The history, in which each reply follows a user's turn or a tool result."""
        items = self.encode_messages(messages)
        needs_user_turn = True
        for index, message in enumerate(messages):
            if items[index]:
                is_reply = message.role == "assistant"
                if is_reply and needs_user_turn:
                    items[index] = b"%b,%b" % (_CONTINUE, items[index])
                needs_user_turn = is_reply
        return items

    def convert_to_events(self, reply: JSON) -> list[JSON]:
        return [reply]

    def build_tool(self, tool: Tool) -> JSON:
        schema = _accepted(build_tool_schema(tool, self.profile))
        return {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}

    def build_message(self, message: Message) -> Sequence[JSON]:
        if message.role == "assistant":
            parts = self._model_parts(message)
            said = any(part.get("text") != "" for part in parts)
            return [{"role": "model", "parts": parts}] if said else ()
        responses: list[JSON] = []
        content: list[Text | Image | File] = []
        for result in get_tool_results(message):
            text, media = split_result(result)
            content += [Text(f"From the call to {result.name}:"), *media] if media else []
            response = {"error" if result.is_error else "output": text}
            named = self._naming(result.call_id, result.name)
            responses.append({"functionResponse": {**named, "response": response}})
        # Results take a turn of their own, which must match the calls one for one.
        turns = [responses, [_part(part) for part in (*content, *get_content(message.parts))]]
        return [{"role": "user", "parts": parts} for parts in turns if parts]

    def _model_parts(self, message: Message) -> list[JSON]:
        parts: list[JSON] = []
        for part in message.parts:
            if isinstance(part, Opaque):
                parts += [part.payload] if self.get_own_payload(part) else []
            elif isinstance(part, ToolCall):
                kept = self.get_own_payload(part.opaque)
                if not kept and self.profile.call_signatures and part is message.tool_calls[0]:
                    kept = _FOREIGN_CALL
                call = {**self._naming(part.id, part.name), "args": part.arguments}
                parts.append({"functionCall": call, **drop_none(kept or {})})
            elif isinstance(part, Text | Reasoning):
                kept = self.get_own_payload(part.opaque) or {}
                if isinstance(part, Reasoning):
                    parts += [{"text": part.text, "thought": True, **kept}] if kept else []
                elif part.text or kept:
                    parts.append({"text": part.text, **kept})
        return parts

    def _naming(self, call_id: str, name: str) -> JSON:
        """What pairs a result with its call. Vertex can refuse an id, and goes by the order."""
        named = {"name": sanitize_tool_name(name)}
        return named if "vertex" in self.host.quirks else {"id": call_id, **named}

    def _thinking(self, level: str) -> JSON:
        config: JSON = {"includeThoughts": level != "none"}
        if self.profile.reasoning_budget:
            return {**config, "thinkingBudget": _BUDGETS.get(level, _BUDGETS["high"])}
        return {**config, "thinkingLevel": level.upper()}


def _part(part: Text | Image | File) -> JSON:
    if isinstance(part, Text):
        return {"text": part.text}
    if part.url:
        return {"fileData": {"fileUri": part.url, "mimeType": part.media_type}}
    return {"inlineData": {"mimeType": part.media_type, "data": encode_base64(part)}}


def _accepted(node: JSON) -> JSON:
    """Gemini takes a reference only on its own and outside required fields, and has no `const`."""
    if "$ref" in node:
        return {"$ref": node["$ref"]}
    node = map_children(node, _accepted)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if isinstance(node.get("required"), list | tuple):
        fields = node.get("properties", {})
        node["required"] = [
            name for name in node["required"] if b'"$ref":"#' not in dumps(fields.get(name))
        ]
    return node


_build_output_schema = cache_per_schema(lambda schema, _: _accepted(schema))

DIALECT = GeminiDialect
