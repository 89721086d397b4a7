"""What tokens cost, from the price list that genai-prices ships."""

from collections.abc import Callable
from functools import cache

from agentskit.core import Usage

Pricing = Callable[[str, Usage], float | None]

_OWN_HARDWARE = frozenset(["local", "ollama", "vllm", "lmstudio", "llamacpp"])
_LISTED_AS = {"openai-chat": "openai", "gemini": "google", "xai": "x-ai"}


def price(model: str, usage: Usage) -> float | None:
    """The list price in US dollars of one reply from "provider:model", or `None` if unknown.

    Cache reads and writes are charged at their own rates. A model on your own hardware is free.
    Give it one reply at a time, since a long prompt can have a higher rate. It never uses the
    network, and suits `Limits(pricing=...)`.
    """
    provider, _, name = model.partition(":")
    if provider in _OWN_HARDWARE:
        # Ollama also relays to hosted models, which it marks in the tag.
        return None if name.endswith((":cloud", "-cloud")) else 0.0
    if provider == "gemini":
        name = name.removeprefix("models/")
    elif provider == "vercel":  # It passes on the maker's price.
        provider, _, name = name.partition("/")
    elif provider == "huggingface":  # The price is that of the host named after the model.
        name, _, host = name.partition(":")
        provider = f"huggingface_{host}"
    if not name:
        return None

    import genai_prices

    try:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        listed_as = _LISTED_AS.get(provider, provider)
        return float(genai_prices.calc_price(counts, name, provider_id=listed_as).total_price)
    except LookupError, ValueError:  # An unlisted model, or counts that contradict each other.
        return None


@cache
def load_price_list() -> None:
    """Import the list, a large module, while the application is being set up.

    `price` is synchronous and runs on the event loop. Importing the list there, or waiting for a
    thread that does, would stall every run.
    """
    price("openai:gpt-5.4", Usage(input_tokens=1))
