"""An adapter made from one async generator function."""

import inspect
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from itertools import groupby

from agentskit.core import (
    Adapter,
    Chunk,
    ConfigError,
    Done,
    Failed,
    Message,
    NetworkError,
    Part,
    ProviderError,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
)

logger = logging.getLogger("agentskit")

Piece = str | Chunk | Usage
ReplyFunction = Callable[[Request], AsyncIterator[Piece]]


def create_adapter(
    function: ReplyFunction, /, *, model: str = "custom:model", context_window: int | None = None
) -> Adapter:
    """Make an adapter from an async generator function, which is called once for each request.

    The function yields strings, chunks and `Usage`, of which the last counts. When it returns,
    the reply is `Done`. It may yield a `Done` of its own to give another finish reason; an empty
    message there stands for what it has yielded. A call with an empty id is given one.

    What it raises arrives as `Failed`, except `ConfigError`. An exception that is not a
    `ProviderError` may hold a key, so only its type is shown, and it becomes the `__cause__`.
    The generator is closed when the reply ends or the caller leaves. `context_window` is the
    model's window in tokens, for context compaction.
    """
    if (
        not callable(function)
        or inspect.iscoroutinefunction(function)
        or inspect.isgeneratorfunction(function)
    ):
        raise _not_a_generator(function)
    return _FunctionAdapter(function, model, context_window)


@dataclass(frozen=True, eq=False, repr=False)
class _FunctionAdapter:
    function: ReplyFunction
    model: str
    context_window: int | None

    def __repr__(self) -> str:
        return f"<adapter {self.model}>"

    @asynccontextmanager
    async def stream(self, request: Request, /) -> AsyncIterator[AsyncIterator[Chunk]]:
        async with aclosing(self._chunks(request)) as chunks:
            yield chunks

    async def _chunks(self, request: Request) -> AsyncGenerator[Chunk]:
        draft = _Draft(self.model)
        pieces = None
        try:
            pieces = self.function(replace(request, messages=list(request.messages)))
            if not isinstance(pieces, AsyncIterator):
                raise _not_a_generator(self.function)
            async for piece in pieces:
                if isinstance(piece, Done | Failed):
                    ending = draft.end(piece)
                    break
                if (chunk := draft.add(piece)) is not None:
                    yield chunk
            else:
                ending = draft.end(Done(Message.assistant()))
        except ConfigError:
            raise
        except Exception as error:
            ending = [Failed(self._as_provider_error(error))]
        finally:
            await _close(pieces)
        for chunk in ending:
            yield chunk

    def _as_provider_error(self, error: Exception) -> ProviderError:
        if isinstance(error, ProviderError):
            return error
        kind = NetworkError if isinstance(error, ConnectionError | TimeoutError) else ProviderError
        failure = kind(f"{self.model} failed with {type(error).__name__}.")
        failure.__cause__ = error
        return failure


class _Draft:
    """What a function has yielded so far."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._chunks: list[TextDelta | ReasoningDelta | ToolCall] = []
        self._call_ids: set[str] = set()
        self._usage = Usage()

    def add(self, piece: object) -> Chunk | None:
        """Take in a piece, and return the chunk to pass on, if there is one."""
        if isinstance(piece, str):
            piece = TextDelta(piece)
        if isinstance(piece, ToolCallDelta):
            return piece
        if isinstance(piece, TextDelta | ReasoningDelta):
            if not piece.text:
                return None
        elif isinstance(piece, ToolCall):
            piece = piece if piece.id else replace(piece, id=f"call_{os.urandom(12).hex()}")
            if piece.id in self._call_ids:
                raise ConfigError(
                    f"{self._model} yielded the call id {piece.id!r} twice. Yield each call "
                    "once, when its arguments are whole."
                )
            self._call_ids.add(piece.id)
        elif isinstance(piece, Usage):
            self._usage = piece
            return None
        else:
            raise ConfigError(
                f"{self._model} yielded a {type(piece).__name__}. Yield str, TextDelta, "
                "ReasoningDelta, ToolCallDelta, ToolCall, Usage, Done or Failed."
            )
        self._chunks.append(piece)
        return piece

    def end(self, last: Done | Failed) -> list[Chunk]:
        """The chunks that close the reply: what only `last` holds, then `last` filled in."""
        if isinstance(last, Failed):
            return [last]
        streamed = Message.assistant(*self._parts())
        message = last.message if last.message.parts else streamed
        calls = message.tool_calls
        if not (
            message.text.startswith(streamed.text)
            and calls[: len(self._call_ids)] == streamed.tool_calls
            and all(call.id for call in calls)
        ):
            raise ConfigError(
                f"The Done of {self._model} contradicts what it yielded before, or has a call "
                "with no id. Yield the parts, then Done(Message.assistant(), ...)."
            )
        unsent = [message.text[len(streamed.text) :], *calls[len(self._call_ids) :]]
        done = Done(
            message,
            "tool_calls" if calls and last.finish == "stop" else last.finish,
            last.usage if last.usage.total_tokens else self._usage,
            last.model or self._model,
        )
        return [*filter(None, map(self.add, unsent)), done]

    def _parts(self) -> list[Part]:
        parts: list[Part] = []
        for kind, run in groupby(self._chunks, type):
            chunks = list(run)
            parts += [chunk for chunk in chunks if isinstance(chunk, ToolCall)]
            if text := "".join([c.text for c in chunks if not isinstance(c, ToolCall)]):
                parts.append(Text(text) if issubclass(kind, TextDelta) else Reasoning(text))
        return parts


async def _close(pieces: object) -> None:
    try:
        if hasattr(pieces, "aclose"):
            await pieces.aclose()
    except Exception as error:
        # The caller has its reply or has left, and neither should turn into an error.
        logger.warning("An adapter function's clean-up failed with %s.", type(error).__name__)


def _not_a_generator(function: object) -> ConfigError:
    name = getattr(function, "__name__", type(function).__name__)
    return ConfigError(
        f"create_adapter needs an async generator function, and {name} is not one. "
        "Write `async def reply(request):` and `yield` the text."
    )
