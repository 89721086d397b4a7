"""Any LangChain chat model as an adapter."""

from typing import TYPE_CHECKING, Any

from agentskit.core import Adapter, ConfigError

from ._function import create_adapter

if TYPE_CHECKING:
    from langchain_core.language_models import LanguageModelInput
    from langchain_core.runnables import Runnable


def from_langchain(
    chat_model: Runnable[LanguageModelInput, Any], /, *, model: str | None = None
) -> Adapter:
    """An adapter for a LangChain chat model, which keeps its own keys, timeouts and retries.

    Args:
        chat_model: Such as `ChatOpenAI(...)`, or the result of its `bind` or `with_config`.
            It is never changed or closed.
        model: The "provider:model" for observers and prices. By default it is "langchain:"
            and the chat model's own name.
    """
    try:
        from ._langchain_bridge import Bridge
    except ModuleNotFoundError as error:
        raise ConfigError(
            "from_langchain needs LangChain. In a clone, run: "
            'pip install ./packages/core "./packages/adapters[langchain]"'
        ) from error
    bridge = Bridge(chat_model, model)
    return create_adapter(
        bridge.chunks, model=bridge.label, context_window=bridge.profile.context_window
    )
