"""`RateLimitedAdapter`: client-side throttling in requests and tokens."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from agentskit.core import Adapter, Chunk, Done, Failed, RateLimitError, Request

from .._batching import is_batchable, open_monitored_stream
from .._stream import response_listener
from .base import AdapterWrapper, estimate_input_tokens, validate_limits
from .limiter import Permit, RateLimiter

MAX_ATTEMPTS = 20
SMOOTHING_FACTOR = 0.2
INITIAL_OUTPUT_TOKENS = 256  # Assumed until replies have reported their usage.


class RateLimitedAdapter(AdapterWrapper):
    """Queues requests to keep `adapter` within its rate limits, and retries those that get a 429.

    It also follows the limits in the provider's response headers, so both rates are optional.
    Share one instance between all agents that share a limit.

    Args:
        requests_per_minute: Spread evenly, since providers may enforce it by the second.
        tokens_per_minute: Input and output together; estimated, then corrected by each reply.
        timeout: The seconds for which the provider may reject every request before those in
            the queue fail with its `RateLimitError`.
    """

    def __init__(
        self,
        adapter: Adapter,
        *,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        timeout: float = 300,
    ) -> None:
        super().__init__(adapter)
        validate_limits(
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
            timeout=timeout,
        )
        limits = {"requests": requests_per_minute, "tokens": tokens_per_minute}
        self._limiter = RateLimiter(limits, timeout)
        # The moving average of actual minus estimated tokens.
        self._token_error = float(INITIAL_OUTPUT_TOKENS)

    @asynccontextmanager
    async def stream(self, request: Request, /) -> AsyncIterator[AsyncIterator[Chunk]]:
        """See `Adapter`."""
        # The block owns the inner stream, which is thus closed while the generator is suspended.
        stack, is_batched = AsyncExitStack(), is_batchable(request)
        async with stack, aclosing(self._iter_chunks(request, stack, is_batched)) as chunks:
            yield chunks

    async def _iter_chunks(
        self, request: Request, stack: AsyncExitStack, is_batched: bool
    ) -> AsyncGenerator[Chunk]:
        limiter, input_tokens = self._limiter, estimate_input_tokens(request)
        estimate = input_tokens + (request.settings.max_tokens or 0)
        costs = {
            "requests": 1,
            "tokens": estimate + max(0, round(self._token_error)),
            "input_tokens": input_tokens,
            "output_tokens": 1,
        }
        for attempt in range(1, MAX_ATTEMPTS + 1):
            permit = await limiter.acquire(costs)
            if isinstance(permit, RateLimitError):
                yield Failed(permit)
                return
            stack.callback(limiter.release, permit)
            has_output = False
            async for chunk in await self._open_stream(request, permit, stack, is_batched):
                if not isinstance(chunk, Failed):
                    has_output = True
                    limiter.record_acceptance(permit)
                    if isinstance(chunk, Done) and chunk.usage.total_tokens:
                        limiter.record_usage(permit, chunk.usage.total_tokens)
                        error = chunk.usage.total_tokens - estimate
                        self._token_error += (error - self._token_error) * SMOOTHING_FACTOR
                elif isinstance(chunk.error, RateLimitError) and not _is_too_large(chunk.error):
                    limiter.record_rejection(permit, chunk.error)
                    if not has_output and attempt < MAX_ATTEMPTS:
                        break
                yield chunk
            else:
                return
            await stack.aclose()

    async def _open_stream(
        self, request: Request, permit: Permit, stack: AsyncExitStack, is_batched: bool
    ) -> AsyncIterator[Chunk]:
        def handle_response(status: int, headers: Mapping[str, str]) -> None:
            self._limiter.record_headers(permit, headers)
            if status < 300:
                self._limiter.record_acceptance(permit)

        # A stream's headers arrive at once, and a non-streaming reply's only at its end.
        with response_listener.set(handle_response):
            return await open_monitored_stream(stack, self.adapter, request, is_batched)


def _is_too_large(error: RateLimitError) -> bool:
    """OpenAI answers 429 to a request above the whole token limit, which can never succeed."""
    return "request too large" in str(error).lower()
