"""The adapter that joins a dialect to an endpoint."""

import sys
from typing import NamedTuple

from agentskit.core import (
    Request,
)

from ._dialects.base import Dialect
from ._http.endpoint import Endpoint
from ._profiles import ModelProfile
from ._stream import ReplyStream

_LONG_REASONING_LEVELS = {"high", "xhigh", "max"}


class Route(NamedTuple):
    """How an adapter's requests are encoded, and where they are sent."""

    dialect: Dialect
    endpoint: Endpoint

    def select_dialect(self, request: Request) -> Dialect:
        """The non-streaming dialect if nothing consumes deltas and the provider will wait."""
        dialect, settings, profile = self.dialect, request.settings, self.dialect.profile
        if request.stream or not (dialect.streamed and profile.non_streaming):
            return dialect
        max_tokens = settings.max_tokens or profile.default_max_tokens
        needs_stream = (
            self.endpoint.requires_streaming
            or settings.extra  # It can add provider-run tools, or options of a stream.
            or settings.reasoning in _LONG_REASONING_LEVELS
            or max_tokens > (profile.max_non_streaming_tokens or max_tokens)
        )
        return dialect if needs_stream else dialect.non_streaming_dialect

    def select_timeout(self, request: Request, is_streamed: bool) -> float:
        """The idle timeout. A provider may send nothing while its model reasons."""
        if is_streamed and request.settings.reasoning not in _LONG_REASONING_LEVELS:
            return self.endpoint.idle_timeout
        return self.endpoint.silent_reply_timeout


class HTTPAdapter:
    """A model behind an HTTP API. Safe to share between runs, threads and event loops."""

    def __init__(self, dialect: Dialect, endpoint: Endpoint) -> None:
        self.model = dialect.label
        self.route = Route(dialect, endpoint)

    @property
    def base_url(self) -> str | None:
        """The URL from `base_url=` or `client=`, without its credentials and query."""
        return self.route.endpoint.address.base_url

    def __repr__(self) -> str:
        return f"<adapter for {self.model} at {self.route.endpoint.address.place}>"

    @property
    def profile(self) -> ModelProfile:
        """What the model accepts."""
        return self.route.dialect.profile

    @property
    def context_window(self) -> int | None:
        """The model's context window in tokens, if known."""
        return self.profile.context_window

    def stream(self, request: Request, /) -> ReplyStream:
        """Prepare a reply. The request is sent when its first chunk is asked for."""
        sys.audit("agentskit.model", self.model)  # Lets a replay refuse live calls.
        return ReplyStream(self, request)

    async def resolve_route(self, body_size: int) -> Route:
        """The route for a request of `body_size` bytes. A subclass may ask the server."""
        return self.route

    async def aclose(self) -> None:
        """Close this loop's connections, unless another adapter uses them. This is optional."""
        await self.route.endpoint.aclose()
