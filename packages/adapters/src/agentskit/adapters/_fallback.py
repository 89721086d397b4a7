"""Several adapters as one: the next is asked when one fails."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass

from agentskit.core import (
    Adapter,
    Chunk,
    ConfigError,
    ContextOverflowError,
    Done,
    Failed,
    NetworkError,
    ProviderError,
    ReasoningDelta,
    Request,
    TextDelta,
    ToolCallDelta,
)

from ._batching import is_batchable, open_monitored_stream

logger = logging.getLogger("agentskit")

ErrorTypes = type[ProviderError] | tuple[type[ProviderError], ...]


def fallback(*adapters: Adapter, on: ErrorTypes = ProviderError, buffer: bool = False) -> Adapter:
    """Ask each adapter in turn until one replies. `Done.model` says which one did.

    Text is never repeated or mixed: once text or reasoning has reached the caller, a failure is
    final. Each switch is logged as a warning. `aclose()` closes all the adapters.

    Args:
        adapters: In order of preference. Every request starts at the first.
        on: The errors that lead to the next adapter.
        buffer: Pass on nothing until a reply is whole, so that one which breaks half way can
            be replaced too.
    """
    if not adapters or not all(hasattr(adapter, "stream") for adapter in adapters):
        raise ConfigError(
            "fallback takes one or more adapters, as in "
            'fallback(adapter_for("provider:model"), adapter_for("other:model")).'
        )
    kinds = on if isinstance(on, tuple) else (on,)
    if not all(isinstance(kind, type) and issubclass(kind, ProviderError) for kind in kinds):
        raise ConfigError("on= takes a subclass of ProviderError, or a tuple of them.")
    return _Fallback(adapters, on, buffer)


@dataclass(frozen=True, eq=False)
class _Fallback:
    adapters: tuple[Adapter, ...]
    on: ErrorTypes
    buffer: bool

    @property
    def model(self) -> str:
        return _name(self.adapters[0])

    @property
    def context_window(self) -> int | None:
        """The smallest known window, so that a request fits whichever adapter answers it."""
        windows = [getattr(adapter, "context_window", None) for adapter in self.adapters]
        return min(filter(None, windows), default=None)

    @asynccontextmanager
    async def stream(self, request: Request, /) -> AsyncIterator[AsyncIterator[Chunk]]:
        # The block owns the inner stream, not the generator, so that it is left even when the
        # generator is suspended, and sees the caller's exception or cancellation.
        inner = AsyncExitStack()
        async with inner, aclosing(self._chunks(request, inner, is_batchable(request))) as chunks:
            yield chunks

    async def aclose(self) -> None:
        async with AsyncExitStack() as closing:
            for adapter in self.adapters:
                if hasattr(adapter, "aclose"):
                    closing.push_async_callback(adapter.aclose)

    async def _chunks(
        self, request: Request, inner: AsyncExitStack, is_batched: bool
    ) -> AsyncGenerator[Chunk]:
        failures: list[tuple[str, ProviderError]] = []
        buffer = self.buffer or not request.stream
        for adapter in self.adapters:
            if failures:
                logger.warning("%s failed (%s); trying %s.", *failures[-1], _name(adapter))
            # Complete calls are buffered, so a reply that has only made calls can be replaced.
            held: list[Chunk] = []
            shown = False
            # Only a stream shows a stall soon enough.
            async for chunk in await open_monitored_stream(inner, adapter, request, is_batched):
                if isinstance(chunk, Failed):
                    error = chunk.error
                    break
                if isinstance(chunk, ToolCallDelta) and not buffer:
                    yield chunk  # It is for display only, so it does not prevent a switch.
                    continue
                held.append(chunk)
                readable = isinstance(chunk, TextDelta | ReasoningDelta) and chunk.text
                if isinstance(chunk, Done) or (readable and not buffer):
                    shown = True
                    for ready in held:
                        yield ready
                    if isinstance(chunk, Done):
                        return
                    held.clear()
            else:
                error = NetworkError("The stream ended without Done or Failed.")
            await inner.aclose()
            if shown or not isinstance(error, self.on):
                yield Failed(error)
                return
            failures.append((_name(adapter), error))
        yield Failed(_summary(failures))


def _summary(failures: list[tuple[str, ProviderError]]) -> ProviderError:
    """One error that quotes them all, of the type of the first that a caller can get past."""
    errors = [error for _, error in failures]
    passable = (e for e in errors if e.retryable or isinstance(e, ContextOverflowError))
    chosen = next(passable, errors[0])
    message = "Every model failed. " + " ".join(f"[{name}] {error}" for name, error in failures)
    # A third party's subclass may take other arguments, so its constructor is not called.
    summary = type(chosen).__new__(type(chosen), message)
    vars(summary).update(vars(chosen))
    summary.__cause__ = chosen
    return summary


def _name(adapter: Adapter) -> str:
    return str(getattr(adapter, "model", type(adapter).__name__))
