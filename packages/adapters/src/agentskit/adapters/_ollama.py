"""The adapter for Ollama, which asks the server for its version and the model's context window.

Ollama's OpenAI-compatible API silently truncates a prompt that exceeds the window, and cannot set
the window. So the native API is used wherever the server offers it.
"""

import logging
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from agentskit.core import NetworkError, ProviderError

from ._adapter import HTTPAdapter, Route
from ._dialects.base import Dialect
from ._dialects.ollama import OllamaDialect
from ._http.endpoint import Endpoint
from ._json import UNREADABLE, dumps

logger = logging.getLogger("agentskit")

MIN_CONTEXT_WINDOW = 16_384  # Requested in place of a smaller server default.
_SERVER_DEFAULT_WINDOW = 4096
_MIN_NATIVE_VERSION = (0, 12, 6)  # The first with `truncate` and `shift`.


class _Version(msgspec.Struct):
    version: str


class _ModelDetails(msgspec.Struct):
    parameters: str = ""
    remote_host: str = ""
    capabilities: list[str] | None = None
    model_info: dict[str, Any] | None = None


class _LoadedModel(msgspec.Struct):
    name: str = ""
    context_length: int = 0


class _LoadedModels(msgspec.Struct):
    models: list[_LoadedModel] | None = None


class OllamaAdapter(HTTPAdapter):
    """Starts with the chat dialect, and changes to the native one at its first request."""

    def __init__(
        self,
        dialect: Dialect,
        endpoint: Endpoint,
        native_endpoint: Endpoint | None,
        overrides: Mapping[str, Any],
    ) -> None:
        super().__init__(dialect, endpoint)
        self._compatible_route = self.route
        self._native_endpoint = native_endpoint
        self._overridden_fields = set(overrides)
        self._has_warned = False

    async def resolve_route(self, body_size: int) -> Route:
        """The native route if the server has one, and otherwise the compatible one."""
        endpoint = self._native_endpoint if self.route is self._compatible_route else None
        if endpoint and await self._has_native_api(endpoint):
            self.route = Route(await self._create_native_dialect(endpoint), endpoint)
        # A token is at least one byte, so a shorter body fits the default window.
        may_be_truncated = (
            self.route is self._compatible_route and body_size > _SERVER_DEFAULT_WINDOW
        )
        if may_be_truncated and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "%s may silently truncate this prompt, because its native API is unavailable. "
                "Use Ollama 0.12.6 or later, with /api reachable and without an openai client.",
                self.model,
            )
        return self.route

    async def aclose(self) -> None:
        """Close this loop's connections, unless another adapter uses them. This is optional."""
        await self._compatible_route.endpoint.aclose()
        if self._native_endpoint:
            await self._native_endpoint.aclose()

    async def _has_native_api(self, endpoint: Endpoint) -> bool:
        try:
            version = (await _fetch_json(endpoint, "/api/version", None, _Version)).version
        except ProviderError as error:
            if isinstance(error, NetworkError) or error.status in {429, 500, 502, 503, 504}:
                raise
            version = ""  # A proxy that exposes only /v1.
        if tuple(map(int, re.findall(r"\d{1,9}", version)[:3])) >= _MIN_NATIVE_VERSION:
            return True
        self._native_endpoint = None
        return False

    async def _create_native_dialect(self, endpoint: Endpoint) -> OllamaDialect:
        dialect = self._compatible_route.dialect
        details = await _fetch_json(endpoint, "/api/show", {"model": dialect.model}, _ModelDetails)
        values: dict[str, Any] = {}
        if details.capabilities is not None:
            if "vision" not in details.capabilities:
                values["media_types"] = ()
            if "thinking" not in details.capabilities:
                values["reasoning_levels"] = ()
        values = {k: v for k, v in values.items() if k not in self._overridden_fields}
        values["context_window"] = await _select_context_window(endpoint, dialect, details)
        profile = dialect.profile._replace(**values)
        return OllamaDialect(
            dialect.host, dialect.model, profile, dialect.host.name, dialect.cache, dialect.streamed
        )


async def _select_context_window(
    endpoint: Endpoint, dialect: Dialect, details: _ModelDetails
) -> int | None:
    """The profile's window, else the Modelfile's, else the server's, up to the model's maximum."""
    info = details.model_info or {}
    max_window = info.get(f"{info.get('general.architecture')}.context_length")
    max_window = max_window if isinstance(max_window, int) else None
    if dialect.profile.context_window:
        window = dialect.profile.context_window
    elif match := re.search(r"(?m)^num_ctx\s+([1-9]\d{0,8})$", details.parameters):
        window = int(match[1])
    elif details.remote_host or (max_window and max_window <= MIN_CONTEXT_WINDOW):
        return max_window
    else:
        # Only a loaded model shows the server's configured window.
        if not (window := await _fetch_loaded_window(endpoint, dialect.model)):
            await endpoint.fetch("/api/generate", dumps({"model": dialect.model}))
            window = await _fetch_loaded_window(endpoint, dialect.model)
        window = max(window, MIN_CONTEXT_WINDOW)
    return min(window, max_window or window)


async def _fetch_loaded_window(endpoint: Endpoint, model: str) -> int:
    names = {model.lower(), f"{model.lower()}:latest"}
    loaded = await _fetch_json(endpoint, "/api/ps", None, _LoadedModels)
    return next((m.context_length for m in loaded.models or () if m.name.lower() in names), 0)


async def _fetch_json[T](endpoint: Endpoint, path: str, body: Any, result_type: type[T]) -> T:
    data = await endpoint.fetch(path, body and dumps(body))
    try:
        return msgspec.json.decode(data, type=result_type)
    except UNREADABLE as error:
        raise endpoint.unreadable(f"{path}: {error}") from None
