"""From a "provider:model" string to an adapter."""

import logging
import os
import re
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from agentskit.core import Adapter, ConfigError

from ._hosts import HOSTS

if TYPE_CHECKING:
    from ._profiles import ModelProfile

_OLLAMA_URL_PATTERN = r"https?://[^/]+:11434\b"


class ModelAdapter(Adapter, Protocol):
    """What `adapter_for` returns: an `Adapter` with a name and resources of its own."""

    @property
    def model(self) -> str:
        """Its "provider:model"."""

    @property
    def context_window(self) -> int | None:
        """The model's context window in tokens, if known. A server may tell it only once used."""

    @property
    def profile(self) -> ModelProfile:
        """What the model accepts."""

    async def aclose(self) -> None:
        """Free what it holds. It stays usable, and a script need not call this."""


class ProviderInfo(NamedTuple):
    """A provider that `adapter_for` reaches over HTTP.

    Attributes:
        variables: The environment variables that it reads: its keys, then its address.
        default_model: The model that `default_model` names for it, without the provider.
    """

    name: str
    variables: tuple[str, ...]
    default_model: str | None


def adapter_for(
    model: str,
    /,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    client: Any = None,
    retries: int = 2,
    connect_timeout: float = 10.0,
    idle_timeout: float | None = None,
    cache: bool = True,
    stream: bool = True,
    profile: Mapping[str, Any] | None = None,
) -> ModelAdapter:
    """The adapter for "provider:model", such as "anthropic:claude-sonnet-4-6" or "ollama:qwen3".

    The environment is read now and never again. Nothing is sent until a reply is asked for.

    Args:
        base_url: Another address. A key from the environment is not sent to another host,
            so pass `api_key` if it needs one.
        api_key: In place of the provider's environment variable.
        headers: Sent with every request.
        client: An httpx or httpx2 `AsyncClient`, or an async openai, anthropic or google-genai
            client, whose address and credentials are then used. It is never closed.
        retries: How often to try again after a rate limit or a server or network failure.
            A reply that has begun is never asked for again.
        connect_timeout: Seconds allowed for connecting. A `client` keeps its own.
        idle_timeout: Seconds for which the provider may send nothing. By default 300, or 3,600
            for a non-streaming reply or a high reasoning level. With a value, replies are
            streamed, since only a stream shows progress.
        cache: Whether to mark the prompt for caching, where the provider needs that.
        stream: `False` never streams. By default, a reply is streamed if something consumes its
            deltas, or if the provider or a gateway might not wait for all of it.
        profile: Fields of `ModelProfile` to override, such as `{"context_window": 32768}`.

    Raises:
        ConfigError: The provider is unknown, or its key is missing.
    """
    provider, _, name = (piece.strip() for piece in model.partition(":"))
    provider = provider.lower()
    if provider == "local":
        if profile:
            raise ConfigError('"local" takes no profile: it reads its limits from the model.')
        if base_url or client:
            raise ConfigError('"local" runs in this process. For a server, use "openai-chat:NAME".')
        from ._local import LocalAdapter

        return LocalAdapter(name or None)
    if provider not in HOSTS or not name:
        raise ConfigError(
            f'{model!r} does not name a model. Write "provider:model", such as "openai:gpt-5.4", '
            f"with one of these providers: {', '.join(sorted([*HOSTS, 'local']))}."
        )
    from ._adapter import HTTPAdapter
    from ._http.endpoint import Endpoint
    from ._profiles import resolve_profile

    host = HOSTS[provider]
    create_endpoint = partial(
        Endpoint,
        host,
        base_url=base_url,
        api_key=api_key,
        headers=headers,
        client=client,
        retries=retries,
        connect_timeout=connect_timeout,
        idle_timeout=idle_timeout,
    )
    endpoint = create_endpoint()
    # Another company's server is not the issuer of this one's signatures, nor as capable.
    issuer = profile_provider = provider
    if endpoint.address.foreign:
        hostname = endpoint.address.hostname
        issuer = f"{provider}@{hostname}"
        if not (re.search(host.family, name) or re.search(host.family, hostname)):
            host, profile_provider = host._replace(quirks=()), f"{provider}-compatible"
        if "aiplatform" in hostname:
            host = host._replace(quirks=(*host.quirks, "vertex"))
    model_profile = resolve_profile(profile_provider, name, profile)
    if "non_streaming" not in (profile or {}) and (idle_timeout or not endpoint.is_direct):
        model_profile = model_profile._replace(non_streaming=False)
    dialect_type = import_module(f"._dialects.{host.dialect}", __package__).DIALECT
    dialect = dialect_type(host, name, model_profile, issuer, cache, stream)
    if provider != "ollama":
        if re.match(_OLLAMA_URL_PATTERN, endpoint.address.place):
            logging.getLogger("agentskit").warning(
                "%s has Ollama's port, whose compatible APIs silently truncate a long prompt. "
                'Use "ollama:%s".',
                model,
                name,
            )
        return HTTPAdapter(dialect, endpoint)
    from ._ollama import OllamaAdapter

    native_endpoint = None
    if client is None or hasattr(client, "build_request"):  # An SDK's client reaches only /v1.
        native_endpoint = create_endpoint()
        native_endpoint.address.remove_version_suffix()
    return OllamaAdapter(dialect, endpoint, native_endpoint, profile or {})


def providers() -> list[ProviderInfo]:
    """Every provider but "local", in the order in which `default_model` tries them."""
    return [
        ProviderInfo(
            host.name,
            tuple(filter(None, [*host.key_variables, host.url_variable])),
            host.default_model or None,
        )
        for host in HOSTS.values()
    ]


def default_model() -> str | None:
    """A "provider:model" for the first provider whose key is in the environment, if any."""
    for host in HOSTS.values():
        if host.default_model and os.environ.get(host.key_variables[0], "").strip():
            return f"{host.name}:{host.default_model}"
    return None
