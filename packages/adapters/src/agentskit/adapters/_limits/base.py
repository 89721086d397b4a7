"""What the rate limiter and the spending cap share: delegation, queueing and token estimates."""

import asyncio

from agentskit.core import (
    Adapter,
    ConfigError,
    Message,
    Part,
    Request,
    Text,
    ToolCall,
    ToolResult,
)

CHARS_PER_TOKEN = 4
ATTACHMENT_TOKENS = 1000


class AdapterWrapper:
    """An adapter that has the `model` and `context_window` of the `adapter` that it wraps."""

    def __init__(self, adapter: Adapter) -> None:
        if not hasattr(adapter, "stream"):
            raise ConfigError(
                f"adapter must be an Adapter, not {type(adapter).__name__}. Create one with "
                'adapter_for("provider:model").'
            )
        self.adapter = adapter
        # A run applies its first agent's cap to the agents that it is handed to.
        self.spending_cap = getattr(adapter, "spending_cap", None)

    @property
    def model(self) -> str:
        """The wrapped adapter's "provider:model"."""
        return getattr(self.adapter, "model", "")

    @property
    def context_window(self) -> int | None:
        """The wrapped adapter's context window in tokens, if known."""
        return getattr(self.adapter, "context_window", None)

    async def aclose(self) -> None:
        """Close the wrapped adapter."""
        if hasattr(self.adapter, "aclose"):
            await self.adapter.aclose()


class LoopLocks:
    """One FIFO lock for each event loop, since an adapter is shared between loops."""

    def __init__(self) -> None:
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    def get_lock(self) -> asyncio.Lock:
        """The running loop's lock."""
        if (loop := asyncio.get_running_loop()) not in self._locks:
            for other_loop in [*self._locks]:
                if other_loop.is_closed():
                    self._locks.pop(other_loop, None)
            self._locks[loop] = asyncio.Lock()
        return self._locks[loop]


def validate_limits(**limits: float | None) -> None:
    """Raise unless each of `limits` is a positive number or `None`."""
    for name, value in limits.items():
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise ConfigError(f"{name}={value!r} must be a number above zero.")


def estimate_input_tokens(request: Request) -> int:
    """The approximate size of `request`, for use until the provider reports its usage."""
    char_count = len(request.system) + sum(map(_count_message_chars, request.messages))
    for tool in request.tools:
        if "char_count" not in tool.memo:
            tool.memo["char_count"] = len(f"{tool.name}{tool.description}{tool.schema}")
        char_count += tool.memo["char_count"]
    return char_count // CHARS_PER_TOKEN + 1


def _count_message_chars(message: Message) -> int:
    if "char_count" not in message.memo:
        message.memo["char_count"] = sum(map(_count_part_chars, message.parts))
    return int(message.memo["char_count"])


def _count_part_chars(part: Part) -> int:
    match part:
        case Text():
            return len(part.text)
        case ToolCall():
            return len(f"{part.name}{part.arguments}")
        case ToolResult():
            return sum(map(_count_part_chars, part.parts))
    return ATTACHMENT_TOKENS * CHARS_PER_TOKEN if hasattr(part, "media_type") else 0
