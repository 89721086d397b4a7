"""A run's limits, and its usage accounting."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from agentskit.core import ConfigError, LimitExceeded, Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Ceilings for one run. `None` means no limit.

    Tokens, cost and seconds include delegates, and carry over when the run is resumed. Tokens
    and cost are checked before each model call, so the last reply may pass them.

    Attributes:
        tokens: Input and output tokens together.
        cost: In the unit of `pricing`.
        pricing: Gives the price of a `Usage` on a "provider:model", or `None` if it is unknown.
            With it, results have a `cost`.
        seconds: Time spent running, not counting pauses. Reaching it cancels what is under way.
        tool_seconds: Time for one tool call, unless the tool sets its own.
        result_chars: The text of one tool result is truncated to this, with a marker.
    """

    tokens: int | None = None
    cost: float | None = None
    pricing: Callable[[str, Usage], float | None] | None = None
    seconds: float | None = None
    tool_seconds: float | None = 600
    result_chars: int = 100_000

    def __post_init__(self) -> None:
        if self.cost is not None and self.pricing is None:
            raise ConfigError(
                "A cost limit needs prices. Pass pricing=, for instance "
                "agentskit.observability.price."
            )
        for name in ("tokens", "cost", "seconds", "tool_seconds", "result_chars"):
            if (limit := getattr(self, name)) is not None and not limit > 0:
                raise ConfigError(f"Limits({name}={limit}) must be above zero, or None.")


class Budget:
    """One run's usage. A child's is also charged to each of its ancestors.

    Attributes:
        replies: The model and usage of each reply, descendants' included, in order.
    """

    __slots__ = ("_started_at", "_unpriced_model", "cost", "limits", "parent", "replies", "usage")

    def __init__(self, limits: Limits, parent: Budget | None, seconds_spent: float) -> None:
        self.limits = limits
        self.parent = parent
        self.usage = Usage()
        self.cost: float | None = 0.0 if limits.pricing else None
        self.replies: list[tuple[str, Usage]] = []
        self._unpriced_model: str | None = None
        # The event loop's clock, unlike the system's, is replayed by a workflow engine.
        self._started_at = asyncio.get_running_loop().time() - seconds_spent

    @property
    def seconds(self) -> float:
        """Time spent running so far."""
        return asyncio.get_running_loop().time() - self._started_at

    @property
    def deadline(self) -> float | None:
        """When `limits.seconds` is reached, on the event loop's clock."""
        return None if self.limits.seconds is None else self._started_at + self.limits.seconds

    def add_reply(self, model: str, usage: Usage) -> None:
        """Count a reply in this budget only."""
        self.replies.append((model, usage))
        self.usage += usage
        if self.limits.pricing and self.cost is not None and usage.total_tokens:
            price = self.limits.pricing(model, usage)
            self.cost = None if price is None else self.cost + price
            self._unpriced_model = model if price is None else None

    def charge_reply(self, model: str, usage: Usage) -> None:
        """Count a reply in this budget and in its ancestors."""
        self.add_reply(model, usage)
        if self.parent:
            self.parent.charge_reply(model, usage)

    def check_prices(self) -> None:
        """Raise if a cost limit cannot be enforced."""
        if self._unpriced_model is not None and self.limits.cost is not None:
            raise ConfigError(
                f"The pricing function has no price for {self._unpriced_model!r}, so the cost "
                "limit cannot be enforced. Give it one, or limit tokens instead."
            )

    def check_usage_reported(self) -> None:
        """Raise if the last reply had no usage, and a token or cost limit depends on it."""
        if self.parent:
            self.parent.check_usage_reported()
        if (self.limits.tokens or self.limits.cost) and self.replies:
            model, usage = self.replies[-1]
            if not usage.total_tokens:
                raise ConfigError(
                    f"The model {model!r} reports no usage, so a limit of tokens or cost cannot "
                    "be enforced. Have it report usage, or use max_steps or Limits(seconds=...)."
                )

    def check_limits(self) -> None:
        """Raise if this run or an ancestor may start no further model call."""
        if self.parent:
            self.parent.check_limits()
        self.check_prices()
        self.check_usage_reported()
        limits = self.limits
        if limits.tokens and self.usage.total_tokens >= limits.tokens:
            raise self.create_limit_error("tokens", self.usage.total_tokens)
        if limits.cost and self.cost and self.cost >= limits.cost:
            raise self.create_limit_error("cost", round(self.cost, 6))
        if limits.seconds and self.seconds >= limits.seconds:
            raise self.create_limit_error("seconds", round(self.seconds, 2))

    def create_limit_error(self, name: str, spent: float) -> LimitExceeded:
        """The error for the limit `name`. The executor adds the run's result to it."""
        return LimitExceeded(
            f"The run reached its limit of {name}: {spent} of {getattr(self.limits, name)}. "
            f"Raise Limits({name}=...) to go on.",
            limit=name,
        )
