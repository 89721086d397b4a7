"""Decides when a request may be sent: token buckets, and backoff after a 429."""

import asyncio
import math
import threading
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from time import monotonic

from agentskit.core import RateLimitError

from .base import LoopLocks
from .headers import RESOURCES, parse_rate_limits

BURST_SECONDS = 0.25  # Providers may enforce a per-minute limit in intervals of one second.
RATE_FRACTION_AFTER_REJECTION = 0.95  # At exactly the limit, network jitter causes more 429s.
MAX_BACKOFF_SECONDS = 30.0
MAX_POLL_SECONDS = 0.05  # Only the first request in the queue polls.
WINDOW_POLL_SECONDS = 0.005


@dataclass(slots=True)
class TokenBucket:
    """A cost above `capacity` is admitted when the bucket is full, and makes `level` negative."""

    capacity: float
    refill_per_second: float
    level: float
    updated_at: float = field(default_factory=monotonic)

    def get_delay(self, cost: float, now: float) -> float:
        """Refill, and return the seconds until `cost` is available; not positive if it is."""
        if now > self.updated_at:
            refill = (now - self.updated_at) * self.refill_per_second
            self.level, self.updated_at = min(self.capacity, self.level + refill), now
        return (min(cost, self.capacity) - self.level) / self.refill_per_second


@dataclass(slots=True)
class Permit:
    """One admitted request. `totals` has the costs of all requests up to and including it."""

    costs: Mapping[str, int]
    totals: Mapping[str, int]
    is_awaiting_response: bool = True


class RateLimiter:
    """Admits requests in order. Safe to share between threads and event loops.

    Besides the buckets, a congestion window bounds the requests that await a response. It grows
    by one with each accepted request and halves at a 429, so that a queue is not sent all at once
    to a provider whose limit is unknown.
    """

    def __init__(self, limits_per_minute: Mapping[str, float | None], timeout: float) -> None:
        self._configured = {
            resource: TokenBucket(
                limit / 60 * BURST_SECONDS, limit / 60, limit / 60 * BURST_SECONDS
            )
            for resource, limit in limits_per_minute.items()
            if limit
        }
        self._reported: dict[str, TokenBucket] = {}
        self._totals = dict.fromkeys(RESOURCES, 0)
        self._last_reported_index = 0
        self._window = math.inf if self._configured else 1.0
        self._awaiting_count = 0
        self._timeout, self._paused_until = timeout, 0.0
        self._rejection: RateLimitError | None = None
        self._rejected_since = 0.0
        self._queue, self._mutex = LoopLocks(), threading.Lock()

    async def acquire(self, costs: Mapping[str, int]) -> Permit | RateLimitError:
        """Wait until `costs` are available, or return the error that has outlasted the timeout."""
        async with self._queue.get_lock():
            while True:
                with self._mutex:
                    now = monotonic()
                    is_timed_out = self._paused_until > self._rejected_since + self._timeout
                    if self._rejection and is_timed_out and now < self._paused_until:
                        return copy(self._rejection)
                    if (delay := self._get_delay(costs, now)) <= 0:
                        return self._create_permit(costs)
                await asyncio.sleep(min(delay, MAX_POLL_SECONDS))

    def record_headers(self, permit: Permit, headers: Mapping[str, str]) -> None:
        """Adopt the provider's buckets, minus what was sent after `permit`."""
        with self._mutex:
            if permit.totals["requests"] < self._last_reported_index:
                return
            self._last_reported_index = permit.totals["requests"]
            for resource, capacity, remaining, rate in parse_rate_limits(headers):
                if not self._reported:
                    self._window = math.inf
                level = remaining - (self._totals[resource] - permit.totals[resource])
                self._reported[resource] = TokenBucket(capacity, rate, level)

    def record_acceptance(self, permit: Permit) -> None:
        """The provider has begun a reply."""
        if permit.is_awaiting_response:
            with self._mutex:
                self._window += 1
                self._rejection = None
            self.release(permit)

    def record_rejection(self, permit: Permit, error: RateLimitError) -> None:
        """Pause every request, for `error.retry_after` or with exponential backoff."""
        self.record_usage(permit, 0)
        with self._mutex:
            now = monotonic()
            if self._rejection is None or now > self._paused_until + MAX_BACKOFF_SECONDS:
                self._rejected_since = now
            if now >= self._paused_until:
                self._window = max(1, self._awaiting_count // 2)
            backoff = min(max(now - self._rejected_since, 0.5), MAX_BACKOFF_SECONDS)
            delay = backoff if error.retry_after is None else error.retry_after
            self._paused_until, self._rejection = max(self._paused_until, now + delay), error
            for bucket in self._configured.values():  # No burst follows the pause.
                rate = bucket.capacity / BURST_SECONDS * RATE_FRACTION_AFTER_REJECTION
                bucket.level, bucket.refill_per_second = min(bucket.level, 0), rate
                bucket.updated_at = self._paused_until

    def record_usage(self, permit: Permit, token_count: int) -> None:
        """Replace the permit's estimate with the actual `token_count`."""
        if bucket := self._configured.get("tokens"):
            with self._mutex:
                bucket.get_delay(0, monotonic())
                refund = permit.costs["tokens"] - token_count
                bucket.level = min(bucket.capacity, bucket.level + refund)

    def release(self, permit: Permit) -> None:
        """The request no longer awaits a response. Idempotent."""
        with self._mutex:
            self._awaiting_count -= permit.is_awaiting_response
            permit.is_awaiting_response = False

    def _list_buckets(self) -> list[tuple[str, TokenBucket]]:
        return [*self._configured.items(), *self._reported.items()]

    def _get_delay(self, costs: Mapping[str, int], now: float) -> float:
        return max(
            self._paused_until - now,
            WINDOW_POLL_SECONDS if self._awaiting_count >= self._window else 0,
            *(bucket.get_delay(costs[name], now) for name, bucket in self._list_buckets()),
        )

    def _create_permit(self, costs: Mapping[str, int]) -> Permit:
        for resource, bucket in self._list_buckets():
            bucket.level -= costs[resource]
        self._totals = {name: total + costs[name] for name, total in self._totals.items()}
        self._awaiting_count += 1
        return Permit(costs, self._totals)
