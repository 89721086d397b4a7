"""From a "provider:model" string to an embedder or a reranker."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol

from agentskit.core import ConfigError, Embedder

from .._hosts import HOSTS

DEFAULT_LOCAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_LOCAL_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

_WITHOUT_EMBEDDINGS = {"anthropic", "cerebras", "deepseek", "groq", "huggingface"}


class ModelEmbedder(Embedder, Protocol):
    """What `embedder_for` returns: an `Embedder` with resources of its own."""

    async def aclose(self) -> None:
        """Free what it holds. It stays usable, and a script need not call this."""


def embedder_for(
    model: str,
    /,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    client: Any = None,
    retries: int = 5,
    dimensions: int | None = None,
    batch_size: int | None = None,
) -> ModelEmbedder:
    """The embedder for "provider:model", such as "openai:text-embedding-3-small".

    "local:NAME" runs an ONNX model in this process. NAME is a repository on Hugging Face, which
    is downloaded at first use, or a folder; plain "local" is all-MiniLM-L6-v2. The other
    providers, and `base_url`, `api_key`, `headers` and `client`, are those of `adapter_for`.

    Args:
        retries: How often to try a request again after a rate limit or a passing failure.
        dimensions: Ask for shorter vectors, from a hosted model that can give them.
        batch_size: The most texts in one request, for a host with a lower limit than usual.

    Raises:
        ConfigError: The provider is unknown or has no embeddings, or its key or extra is missing.
    """
    provider, name = _split(model)
    if provider == "local":
        if base_url or client or dimensions or batch_size:
            raise ConfigError(
                '"local" runs in this process, and takes no options. For a server, use '
                '"openai:NAME" with base_url=.'
            )
        from .local import LocalEmbedder

        return LocalEmbedder(name or DEFAULT_LOCAL_MODEL)
    providers = {*HOSTS, "local"} - _WITHOUT_EMBEDDINGS
    if provider not in providers or not name:
        raise ConfigError(
            f'{model!r} does not name an embedding model. Write "provider:model", such as '
            f'"openai:text-embedding-3-small", with one of: {", ".join(sorted(providers))}.'
        )
    if any(number is not None and number < 1 for number in (dimensions, batch_size)):
        raise ConfigError("dimensions and batch_size must be 1 or more.")
    from .._http.endpoint import Endpoint
    from .hosted import GeminiEmbedder, OpenAIEmbedder

    host = HOSTS["openai" if provider == "openai-chat" else provider]
    endpoint = Endpoint(
        host, base_url=base_url, api_key=api_key, headers=headers, client=client, retries=retries
    )
    kind = GeminiEmbedder if host.dialect == "gemini" else OpenAIEmbedder
    return kind(endpoint, name, dimensions, batch_size)


def reranker_for(model: str, /) -> Callable[[str, Sequence[str]], Awaitable[Sequence[float]]]:
    """A function that scores texts against a query, for `agentskit.rag.reranked`.

    "local:NAME" names a cross-encoder with ONNX weights, on Hugging Face or in a folder. Plain
    "local" is ms-marco-MiniLM-L6-v2.
    """
    provider, name = _split(model)
    if provider != "local":
        raise ConfigError(
            f'{model!r} does not name a reranker. Write "local:NAME", or pass a function of your '
            "own to reranked()."
        )
    from .local import LocalReranker

    return LocalReranker(name or DEFAULT_LOCAL_RERANKER)


def _split(model: str) -> tuple[str, str]:
    provider, _, name = model.partition(":")
    return provider.strip().lower(), name.strip()
