"""Models and embedders for AgentsKit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._providers import ModelAdapter, ProviderInfo, adapter_for, default_model, providers

if TYPE_CHECKING:
    from ._ai_sdk import ai_sdk_route
    from ._embedders import ModelEmbedder, embedder_for, reranker_for
    from ._fallback import fallback
    from ._function import create_adapter
    from ._langchain import from_langchain
    from ._limits.rate import RateLimitedAdapter
    from ._limits.spending import SpendingCap
    from ._profiles import ModelProfile

__all__ = [
    "ModelAdapter",
    "ModelEmbedder",
    "ModelProfile",
    "ProviderInfo",
    "RateLimitedAdapter",
    "SpendingCap",
    "adapter_for",
    "ai_sdk_route",
    "create_adapter",
    "default_model",
    "embedder_for",
    "fallback",
    "from_langchain",
    "providers",
    "reranker_for",
]

# Imported at first use, to keep the start of a program short.
_MODULES = {
    "ModelEmbedder": "._embedders",
    "ModelProfile": "._profiles",
    "RateLimitedAdapter": "._limits.rate",
    "SpendingCap": "._limits.spending",
    "ai_sdk_route": "._ai_sdk",
    "create_adapter": "._function",
    "embedder_for": "._embedders",
    "fallback": "._fallback",
    "from_langchain": "._langchain",
    "reranker_for": "._embedders",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)
