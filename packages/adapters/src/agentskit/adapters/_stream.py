"""One request and its reply: sending, repairs, retries and decoding."""

import asyncio
import re
from collections import deque
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from agentskit.core import (
    BadRequestError,
    Chunk,
    ConfigError,
    Done,
    Failed,
    Message,
    NetworkError,
    ProviderError,
    RateLimitError,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    Usage,
)

from ._batching import MAX_BATCH_BYTES, compute_read_interval, is_batchable, merge_deltas
from ._dialects.markup import MarkupFilter
from ._dialects.reply import Reply, Reported
from ._dialects.state import ConversationState
from ._dialects.text_calls import INVALID_CALL_REASON, create_rejected_call
from ._http.endpoint import Exchange
from ._http.errors import RejectedToolCallError
from ._http.transport import Decoder
from ._json import UNREADABLE

if TYPE_CHECKING:
    from ._adapter import HTTPAdapter
    from ._repair import RequestRepairer

# What a well-formed event of the wrong shape makes a dialect raise.
_MALFORMED = (*UNREADABLE, LookupError, ArithmeticError, TypeError, AttributeError)
_TIMEOUT_STATUSES = {408, 504, 524}
# A connection that fails sooner after a request was stale, or has had little generated for it.
_MAX_UNBILLED_SECONDS = 5.0

# Set by a rate limiter while it opens a stream. It gets the status and headers of each response,
# and does the retries after a `RateLimitError` itself.
response_listener: ContextVar[Callable[[int, Mapping[str, str]], None] | None] = ContextVar(
    "response_listener", default=None
)


class ReplyStream:
    """One reply. Each read from the socket is decoded at once, and handed out chunk by chunk."""

    __slots__ = (
        "_adapter",
        "_attempts",
        "_body",
        "_body_started_at",
        "_dialect",
        "_endpoint",
        "_entered",
        "_events",
        "_exchange",
        "_failure",
        "_filter",
        "_has_body",
        "_has_deltas",
        "_is_batched",
        "_is_unreadable",
        "_on_response",
        "_open",
        "_read_interval",
        "_ready",
        "_repairer",
        "_reply",
        "_request",
        "_sent_at",
        "_state",
        "_tools",
    )
    _body: bytes
    _body_started_at: float
    _events: Decoder
    _has_body: bool
    _reply: Reply
    _sent_at: float
    _state: ConversationState

    def __init__(self, adapter: HTTPAdapter, request: Request) -> None:
        self._adapter = adapter
        self._dialect, self._endpoint = (
            adapter.route.select_dialect(request),
            adapter.route.endpoint,
        )
        self._request = request
        self._tools = () if request.settings.tool_choice == "none" else request.tools
        self._exchange: Exchange | None = None
        self._ready: deque[Any] = deque()
        self._failure: ProviderError | None = None
        self._repairer: RequestRepairer | None = None
        self._filter: MarkupFilter | None = None
        self._on_response = response_listener.get()
        self._is_batched = is_batchable(request)
        self._attempts = 0
        self._entered = False
        self._open = False
        self._has_deltas = False

    async def __aenter__(self) -> Self:
        if self._entered:
            raise ConfigError("A stream serves one pass. Call stream() again for another reply.")
        self._entered = True
        self._state = ConversationState.load(self._request.messages, self._dialect.label)
        await self._encode_request()
        self._open = True
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        self._open = False
        self._ready.clear()
        if self._exchange:
            await self._exchange.aclose(linger=self._reply.ended and not error)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        ready = self._ready
        while not ready:
            if not self._open:
                if not self._entered:
                    raise ConfigError("Enter the stream with `async with` first.")
                raise StopAsyncIteration
            if (exchange := self._exchange) is None:
                await self._send()
            elif failure := self._failure:
                self._failure = None
                await self._retry_or_fail(failure)
            else:
                try:
                    if self._read_interval:
                        await exchange.defer_read(self._read_interval, MAX_BATCH_BYTES)
                    data = await exchange.receive()
                except Exception as cause:
                    self._failure = exchange.explain(cause)
                else:
                    self._decode(data)
        chunk: Chunk = ready.popleft()
        return chunk

    def _decode(self, data: bytes) -> None:
        try:
            if data:
                self._has_body = self._has_body or not data.isspace()
                self._reply.feed(self._events.feed(data))
            else:
                self._end()
        except Exception as cause:
            self._failure = self._explain(cause, at_end=not data)
        if self._ready:
            self._process_chunks()
        if self._is_batched:
            self._schedule_read(len(data))

    def _schedule_read(self, byte_count: int) -> None:
        """Defer the next read if tokens arrive slowly, and the reply's end is not imminent."""
        now = monotonic()
        self._body_started_at = self._body_started_at or now
        is_slow = self._dialect.streamed and byte_count < MAX_BATCH_BYTES and not self._reply.finish
        self._read_interval = compute_read_interval(now - self._body_started_at) if is_slow else 0.0

    def _process_chunks(self) -> None:
        """Apply what is common to all dialects to the chunks of one read."""
        ready, is_ended = self._ready, self._reply.ended
        if not self._filter:
            self._inspect_chunk_types()
        if not self._request.stream:
            if not is_ended:
                ready.clear()
                return
            if self._has_deltas:
                done = ready.pop()
                ready.clear()
                ready += _create_merged_chunks(done)
        elif self._is_batched:
            merge_deltas(ready)
        if self._filter and (is_ended or not self._filter.is_passthrough):
            self._filter.apply(ready)
        if is_ended:
            self._open = False
            if part := self._state.create_part(self._dialect.label):
                done = ready[-1]
                message = Message("assistant", (*done.message.parts, part))
                ready[-1] = Done(message, done.finish, done.usage, done.model)

    def _inspect_chunk_types(self) -> None:
        """Note whether text or reasoning has arrived. The first text creates the markup filter."""
        types, profile = set(map(type, self._ready)), self._dialect.profile
        if TextDelta in types and profile.inline_markup:
            # Deltas before the first text are reasoning that the server has parsed itself.
            is_prefilled = profile.prefilled_think_tag and not self._has_deltas
            self._filter = MarkupFilter(self._tools, prefilled_think_tag=is_prefilled)
        self._has_deltas |= TextDelta in types or ReasoningDelta in types

    async def _encode_request(self) -> None:
        dialect = self._dialect
        if dialect.has_new_attachments(self._request):
            from agentskit.core.threads import run_in_thread

            self._body = await run_in_thread(dialect.encode, self._request, self._state)
        else:
            self._body = dialect.encode(self._request, self._state)

    async def _send(self) -> None:
        self._attempts += 1
        self._has_body = self._is_unreadable = False
        self._body_started_at = self._read_interval = 0.0
        try:
            route = await self._adapter.resolve_route(len(self._body))
            dialect, self._endpoint = route.select_dialect(self._request), route.endpoint
            if dialect is not self._dialect:
                self._dialect = dialect
                await self._encode_request()
            if not self._open:  # Another task has left the block meanwhile.
                return
            self._reply = dialect.create_reply(self._ready)
            self._reply.emits_arguments = self._request.stream
            timeout = route.select_timeout(self._request, dialect.streamed)
            self._exchange = exchange = Exchange(route.endpoint, timeout)
            self._sent_at = monotonic()
            await exchange.send(dialect.path, self._body, self._on_response)
            self._events = dialect.create_decoder(exchange.is_event_stream)
        except ProviderError as error:
            await self._retry_or_fail(error)
        except asyncio.CancelledError:
            self._open = False  # The provider may have the request, so it is not sent again.
            raise
        else:
            if not self._open:
                await exchange.aclose()

    def _explain(self, cause: Exception, at_end: bool) -> ProviderError:
        if isinstance(cause, ProviderError):
            return cause
        if isinstance(cause, Reported):
            return self._endpoint.refusal(cause.body)
        if not isinstance(cause, _MALFORMED):
            raise cause
        if at_end and self._dialect.streamed:
            return self._endpoint.broken("it ended inside an event")
        self._is_unreadable = True
        return self._endpoint.unreadable(str(cause))

    def _end(self) -> None:
        self._reply.feed(self._events.end())
        if self._reply.ended:
            return
        stray = self._events.stray
        if b'"error"' in stray:
            raise Reported(stray)
        if self._reply.finish:
            self._reply.end()
        elif stray:
            raise self._endpoint.unreadable(
                f"not an event stream: {stray.decode(errors='replace')}"
            )
        else:
            raise self._endpoint.broken("it ended without its closing event")

    async def _retry_or_fail(self, error: ProviderError) -> None:
        is_final = self._has_deltas  # Text cannot be retracted, so it is never requested again.
        is_final |= self._on_response is not None and isinstance(error, RateLimitError)
        if self._exchange:
            if self._may_be_billed(self._exchange, error):
                is_final = self._endpoint.requires_streaming = True
            await self._exchange.aclose()
            self._exchange = None
            if isinstance(error, RejectedToolCallError) and self._tools and self._open:
                self._end_with_rejected_call(error.generation)
                return
        if not is_final and (self._switch_to_streaming(error) or await self._repair_request(error)):
            return
        delay = None if is_final else self._endpoint.retry_delay(error, self._attempts)
        if delay is not None:
            await asyncio.sleep(delay)
        elif self._open:
            self._open = False
            self._ready.append(Failed(error.with_traceback(None)))

    def _end_with_rejected_call(self, generation: str) -> None:
        """The provider has generated the call but reports no usage, which limits depend on."""
        from ._limits.base import CHARS_PER_TOKEN, estimate_input_tokens

        reply, names = self._reply, [tool.name for tool in self._tools]
        if not reply.usage.total_tokens:
            texts = [part.text for part in reply.parts() if isinstance(part, Text | Reasoning)]
            output_tokens = sum(map(len, [*texts, generation])) // CHARS_PER_TOKEN + 1
            reply.usage = Usage(estimate_input_tokens(self._request), output_tokens)
        reply.end(create_rejected_call(generation, INVALID_CALL_REASON, names))
        self._process_chunks()

    def _may_be_billed(self, exchange: Exchange, error: ProviderError) -> bool:
        """Whether the provider may have generated a reply, unseen, that `error` has lost."""
        if self._dialect.streamed:
            level = self._request.settings.reasoning
            return exchange.is_stalled and self._dialect.profile.is_reasoning(level)
        if exchange.is_stalled or error.status in _TIMEOUT_STATUSES:
            return True
        if isinstance(error, NetworkError) and self._has_body:
            return True  # A non-streaming body starts once the reply has been generated.
        is_lost = isinstance(error, NetworkError) or error.status == 502 or self._is_unreadable
        is_late = monotonic() - self._sent_at > _MAX_UNBILLED_SECONDS
        return exchange.is_sent and is_lost and is_late

    def _switch_to_streaming(self, error: ProviderError) -> bool:
        """Stream from now on if `error` refuses a non-streaming request, and return whether so."""
        is_optional = not self._dialect.streamed and self._adapter.route.dialect.streamed
        if (
            is_optional
            and isinstance(error, BadRequestError)
            and re.search(r"(?i)\bstream", str(error))
        ):
            self._endpoint.requires_streaming = True
            self._attempts -= 1
            return True
        return False

    async def _repair_request(self, error: ProviderError) -> bool:
        """Encode the request again without what was refused, if it can do without that."""
        from ._repair import RequestRepairer

        if not self._dialect.can_resend:
            return False
        self._repairer = self._repairer or RequestRepairer(
            self._dialect, self._request, self._state
        )
        if not self._repairer.repair(error):
            return False
        self._request = self._repairer.request
        await self._encode_request()
        self._attempts -= 1
        return True


def _create_merged_chunks(done: Done) -> list[Chunk]:
    """The chunks of a complete reply, with one delta for its reasoning and one for its text."""
    message = done.message
    reasoning = "".join([part.text for part in message.parts if isinstance(part, Reasoning)])
    deltas: list[ReasoningDelta | TextDelta] = [ReasoningDelta(reasoning), TextDelta(message.text)]
    return [*(delta for delta in deltas if delta.text), *message.tool_calls, done]
