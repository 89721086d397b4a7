"""Translates requests into LangChain's calls, and its messages and errors into ours."""

import asyncio
import re
from base64 import b64decode
from collections import deque
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

import msgspec
from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.runnables import RunnableBinding
from pydantic import SecretStr

from agentskit.core import (
    AuthenticationError,
    BadRequestError,
    Chunk,
    Citation,
    ConfigError,
    ContextOverflowError,
    Failed,
    File,
    Finish,
    Image,
    Message,
    NetworkError,
    Opaque,
    Part,
    ProviderError,
    RateLimitError,
    Reasoning,
    ReasoningDelta,
    Request,
    ServerError,
    Text,
    TextDelta,
    Usage,
)
from agentskit.core.threads import run_in_thread

from ._attachments import adapt_attachments
from ._dialects.base import Dialect
from ._dialects.content import (
    drop_none,
    encode_base64,
    get_content,
    get_stop_sequences,
    get_tool_results,
    split_result,
)
from ._dialects.markup import MarkupFilter
from ._dialects.reply import Reply
from ._dialects.schema import build_tool_schema
from ._hosts import Host
from ._http.errors import Report, quote
from ._json import JSON, dumps, loads
from ._profiles import create_bridge_profile

# Integrations have no common names for settings; the first is used if a model declares none.
_SETTINGS = {
    "temperature": ["temperature"],
    "top_p": ["top_p"],
    "seed": ["seed", "random_seed"],
    "max_tokens": ["max_tokens", "max_output_tokens", "num_predict", "max_new_tokens"],
    "reasoning": ["reasoning_effort"],
}
_FINISH_FIELD = re.compile(r"finish|(stop|done)_?reason|^status$|incomplete", re.IGNORECASE)
_FINISHES: dict[Finish, str] = {
    "length": r"length|max_(output_)?tokens|context_window",
    "refusal": r"refusal|content_filter|safety|guardrail|prohibited|blocklist|recitation",
    "pause": r"pause",
}
_ERRORS: dict[Any, type[ProviderError]] = {
    exceptions.ContextOverflowError: ContextOverflowError,
    exceptions.ModelAuthenticationError | exceptions.ModelPermissionDeniedError: (
        AuthenticationError
    ),
    exceptions.ModelInvalidRequestError | exceptions.ModelNotFoundError: BadRequestError,
    exceptions.ModelRateLimitError: RateLimitError,
    exceptions.ModelAPIError: ServerError,
    exceptions.ModelConnectionError | exceptions.ModelTimeoutError: NetworkError,
    exceptions.IncompleteStreamError | ConnectionError | TimeoutError: NetworkError,
}


class Bridge(Dialect):
    """One chat model. Its wire format is LangChain's messages."""

    def __init__(self, runnable: Any, label: str | None) -> None:
        self._bindings: list[RunnableBinding[Any, Any]] = []
        while isinstance(runnable, RunnableBinding):
            self._bindings.insert(0, runnable)
            runnable = runnable.bound
        if not isinstance(runnable, BaseChatModel):
            raise ConfigError(
                "from_langchain takes a chat model, such as ChatOpenAI(...), and not a "
                f"{type(runnable).__name__}. For several models, use fallback(...)."
            )
        self._chat = runnable
        kind = type(runnable).__name__
        names = (getattr(runnable, field, None) for field in ("model_name", "model", "model_id"))
        name = next((name for name in names if isinstance(name, str)), kind)
        window = (getattr(runnable, "profile", None) or {}).get("max_input_tokens")
        profile = create_bridge_profile(window)
        super().__init__(
            Host("langchain", "", ()), name, profile, "langchain", cache=False, streamed=True
        )
        self.issuer = f"langchain:{kind}:{name}"
        self.label = label or self.label

    async def chunks(self, request: Request) -> AsyncGenerator[Chunk]:
        """One reply, for `create_adapter`."""
        runnable, options = self._prepare(request)
        if self.has_new_attachments(request):
            messages = await run_in_thread(self._convert_messages, request)
        else:
            messages = self._convert_messages(request)
        if system := self.build_system_text(request, enforced=False):
            messages.insert(0, SystemMessage(system))
        reader = _Reader(deque(), self.issuer, self.label)
        markup_filter = MarkupFilter(request.tools, can_retract=False)
        chunks: deque[Chunk] = deque()
        progress = asyncio.Event()

        def flush_chunks() -> None:
            if reader.out:
                markup_filter.apply(reader.out)
                chunks.extend(reader.out)
                reader.out.clear()

        async def read() -> None:
            try:
                async with aclosing(runnable.astream(messages, **options)) as stream:
                    async for piece in stream:
                        reader.read(piece)
                        flush_chunks()
                        progress.set()
                reader.close(strict=self._chat.require_finish_signal is not False)
                flush_chunks()
            except Exception as error:
                chunks.append(Failed(self._failure(error)))
            finally:
                progress.set()

        # Closing LangChain's generator does not close those beneath it, so a connection would
        # stay open until garbage collection. Cancelling a task that waits on it unwinds them all.
        reading = asyncio.create_task(read())
        try:
            while chunks or not reading.done():
                if chunks:
                    yield chunks.popleft()
                else:
                    progress.clear()
                    await progress.wait()
            reading.result()
        finally:
            reading.cancel()
            await asyncio.wait([reading])

    def _prepare(self, request: Request) -> tuple[Any, JSON]:
        """A copy of the model with the request's settings and tools, and the call's options."""
        settings, declared = request.settings, type(self._chat).model_fields
        options = drop_none({"stop": list(get_stop_sequences(request) or ()) or None})
        fields: JSON = {}
        for setting, names in _SETTINGS.items():
            if (value := getattr(settings, setting)) is not None:
                name = next((name for name in names if name in declared), names[0])
                bound = any(name in binding.kwargs for binding in self._bindings)
                (fields if name in declared and not bound else options)[name] = value
        # Token limits need the counts, which ChatOpenAI does not ask a compatible host for.
        if getattr(self._chat, "stream_usage", False) is None:
            fields["stream_usage"] = True
        runnable: Any = self._chat.model_copy(update=fields) if fields else self._chat
        if request.tools:
            tools = self._bind_tools(runnable, request)
            if isinstance(tools, RunnableBinding):
                options = {**tools.kwargs, **options}
            else:
                runnable = tools
        for binding in self._bindings:
            runnable = binding.model_copy(update={"bound": runnable})
            if "tools" in options:  # Provider-run tools that were bound before stay on offer.
                options["tools"] = [*options["tools"], *binding.kwargs.get("tools", ())]
        return runnable, {**options, **loads(dumps(settings.extra or {}))}

    def _bind_tools(self, chat: BaseChatModel, request: Request) -> Any:
        choice = request.settings.tool_choice
        options = {
            "tool_choice": "any" if choice == "required" else choice,
            "parallel_tool_calls": request.settings.parallel_tool_calls,
        }
        functions = [
            {
                "name": tool.name,
                "description": tool.description,
                "parameters": build_tool_schema(tool),
            }
            for tool in request.tools
        ]
        # A deep copy, since integrations rewrite schemas in place.
        tools = loads(dumps([{"type": "function", "function": f} for f in functions]))
        try:
            return chat.bind_tools(tools, **drop_none(options))
        except NotImplementedError:
            raise ConfigError(
                f"{type(chat).__name__} cannot call tools. Use a chat model that has "
                "bind_tools, or give the agent no tools."
            ) from None

    def _convert_messages(self, request: Request) -> list[BaseMessage]:
        history = [adapt_attachments(m, self.profile, self.label) for m in request.messages]
        return [item for message in history for item in self._messages(message)]

    def _messages(self, message: Message) -> Iterator[BaseMessage]:
        if message.role == "assistant":
            own = (self.get_own_payload(part) for part in message.parts if isinstance(part, Opaque))
            fields = next(filter(None, own), {"content": message.text})
            calls = [{"id": c.id, "name": c.name, "args": c.arguments} for c in message.tool_calls]
            if fields["content"] or calls:
                yield AIMessage(**loads(dumps({**fields, "tool_calls": calls})))
            return
        content: list[Text | Image | File] = []
        for result in get_tool_results(message):
            text, media = split_result(result)
            status = "error" if result.is_error else "success"
            yield ToolMessage(text, tool_call_id=result.call_id, name=result.name, status=status)
            if media:  # Few integrations take media in a tool message.
                content += [Text(f"From the call to {result.name}:"), *media]
        content += get_content(message.parts)
        if len(content) == 1 and isinstance(content[0], Text):
            yield HumanMessage(content[0].text)
        elif content:
            yield HumanMessage([_block(part) for part in content])

    def _failure(self, error: Exception) -> ProviderError:
        """The typed error. It is not chained to LangChain's, which can hold the key."""
        status = getattr(error, "status_code", None)
        headers = getattr(getattr(error, "response", None), "headers", {})
        body = dumps({"message": str(error)})
        report = Report(body, status if isinstance(status, int) else None, headers)
        kind = next((ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs)), None)
        if report.status and kind is not ContextOverflowError:
            kind = report.kind()
        elif any(base.__name__ == "TransportError" for base in type(error).__mro__):
            kind = NetworkError  # Of httpx or httpx2, which reach us once a stream has begun.
        fields = vars(self._chat).values()
        words = quote(str(error), [v.get_secret_value() for v in fields if type(v) is SecretStr])
        message = f"{self.label} failed with {type(error).__name__}: {words}."
        return (kind or ProviderError)(message, report.status, report.retry_after)


class _Reader(Reply):
    """Reads the pieces of one reply, which are message chunks, or one whole message."""

    def __init__(self, out: deque[Chunk], issuer: str, label: str) -> None:
        super().__init__(out, issuer, label)
        self._pieces: list[Any] = []
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._whole: AIMessage

    def read(self, piece: AIMessage) -> None:
        self._pieces.append(piece)
        for block in piece.content_blocks:
            if block["type"] == "reasoning" and (thought := block.get("reasoning")):
                self._reasoning.append(thought)
                self.out.append(ReasoningDelta(thought))
            elif block["type"] == "refusal":
                self.finish = "refusal"
                self._say(block.get("refusal"))
        self._say(str(piece.text))

    def close(self, *, strict: bool) -> None:
        first, *rest = self._pieces
        self._whole = whole = first + rest if rest else first
        metadata = whole.response_metadata
        reasons = [str(value) for key, value in metadata.items() if _FINISH_FIELD.search(key)]
        # Integrations name their provider and its finish reason. Hand-made models do neither.
        streamed = isinstance(whole, AIMessageChunk)
        if strict and streamed and "model_provider" in metadata and not reasons:
            raise exceptions.IncompleteStreamError(
                "The stream ended with no finish reason. If this model never sends one, "
                "give it require_finish_signal=False"
            )
        said = " ".join(reasons).lower()
        found = (finish for finish, pattern in _FINISHES.items() if re.search(pattern, said))
        self.finish = self.finish or next(found, "stop")
        if usage := whole.usage_metadata:
            details = usage.get("input_token_details", {})
            self.usage = Usage(
                usage["input_tokens"],
                usage["output_tokens"],
                details.get("cache_read") or 0,
                details.get("cache_creation") or 0,
                usage.get("output_token_details", {}).get("reasoning") or 0,
            )
        self.end()

    def parts(self) -> Sequence[Part]:
        blocks: Sequence[Any] = self._whole.content_blocks
        parts: list[Part] = [Reasoning("".join(self._reasoning))] if self._reasoning else []
        if self._text:
            citations = [
                Citation(note.get("url", ""), note.get("title", ""), note.get("cited_text", ""))
                for block in blocks
                for note in block.get("annotations", ())
                if note.get("type") == "citation"
            ]
            parts.append(Text("".join(self._text), tuple(citations)))
        parts += [
            Image(b64decode(block["base64"]), block.get("mime_type", "image/png"))
            for block in blocks
            if block["type"] == "image" and "base64" in block
        ]
        if self.finish == "refusal":  # The native form would send its dropped calls back.
            return parts
        return [*parts, *self._calls(), *self._native_form()]

    def _say(self, text: str | None) -> None:
        if text:
            self._text.append(text)
            self.out.append(TextDelta(text))

    def _calls(self) -> Iterator[Part]:
        # Not `tool_calls`, in which LangChain has completed any JSON that was cut short.
        written: list[Any] = getattr(self._whole, "tool_call_chunks", None) or [
            *({**call, "args": dumps(call["args"]).decode()} for call in self._whole.tool_calls),
            *self._whole.invalid_tool_calls,
        ]
        for call in written:
            cut = self.finish == "length" and call is written[-1]
            yield self.call(call["id"] or "", call["name"] or "", call["args"] or "", cut)

    def _native_form(self) -> Iterator[Opaque]:
        """The message as the integration made it, if it has more than text, such as signatures."""
        whole = self._whole
        extras = {k: v for k, v in whole.additional_kwargs.items() if v and k != "tool_calls"}
        if extras or not isinstance(whole.content, str):
            origin = {
                k: whole.response_metadata.get(k) for k in ("model_provider", "output_version")
            }
            fields = {
                "content": whole.content,
                "additional_kwargs": extras,
                "response_metadata": drop_none(origin),
            }
            yield Opaque(self.issuer, loads(msgspec.json.encode(fields, enc_hook=str)))


def _block(part: Text | Image | File) -> JSON:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = {"url": part.url} if part.url else {"base64": encode_base64(part)}
    if isinstance(part, Image):
        return {"type": "image", "mime_type": part.media_type, **source}
    name = part.name or "document.pdf"
    return {"type": "file", "mime_type": part.media_type, "extras": {"filename": name}, **source}
