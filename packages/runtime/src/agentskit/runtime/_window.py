"""The limits on the size of a request."""

from collections.abc import Callable
from dataclasses import dataclass

from agentskit.core import Adapter, ConfigError

MAX_DEFAULT_REPLY_TOKENS = 32_000


def estimate_tokens(text: str) -> int:
    """A deliberately high estimate: one token for every three bytes of UTF-8."""
    return len(text if text.isascii() else text.encode("utf-8", "replace")) // 3 + 1


@dataclass(frozen=True, slots=True, kw_only=True)
class ContextWindow:
    """Configures context compaction, which shortens requests but never the stored history.

    When a request exceeds a limit, or the provider refuses it as too long, its oldest messages
    are replaced with a note and long tool results are truncated. The task, loaded skills, the
    plan and a record of the tool calls are kept.

    Attributes:
        tokens: The most input tokens in a request, counting instructions and schemas. By default,
            the adapter's `context_window` less a reserve for the reply.
        messages: The most messages of earlier turns in a request.
        summariser: A model that summarises the replaced messages. If it fails, the run fails.
        count: Counts the tokens of a text.
    """

    tokens: int | None = None
    messages: int | None = None
    summariser: Adapter | None = None
    count: Callable[[str], int] = estimate_tokens

    def __post_init__(self) -> None:
        if (self.tokens is not None and self.tokens < 1) or (self.messages or 0) < 0:
            raise ConfigError(
                "ContextWindow requires tokens >= 1 and messages >= 0, but got "
                f"tokens={self.tokens} and messages={self.messages}."
            )


def subtract_reply_reserve(window_tokens: int, max_tokens: int | None) -> int:
    """The input tokens that a model's window holds beside a reply of `max_tokens`."""
    reserve = max_tokens or min(window_tokens // 4, MAX_DEFAULT_REPLY_TOKENS)
    return window_tokens - min(reserve, window_tokens // 2)
