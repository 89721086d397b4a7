"""`SpendingCap`: a budget that runs and processes share through a journal."""

import asyncio
import json
import os
import random
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Literal

from agentskit.core import (
    Adapter,
    Chunk,
    ConfigError,
    ConflictError,
    Done,
    Failed,
    Journal,
    LimitExceeded,
    Request,
    RunState,
    StorageError,
    Usage,
)
from agentskit.core.steps import logger

from .._batching import is_batchable, open_monitored_stream
from .base import CHARS_PER_TOKEN, AdapterWrapper, LoopLocks, estimate_input_tokens, validate_limits

DEFAULT_OUTPUT_TOKENS = 1000  # Reserved for a request without `max_tokens`.
POLL_SECONDS = 0.02
# Another process's calls in flight count as spent once it has stored nothing for this long.
PENDING_TIMEOUT_SECONDS = 30
MAX_PENDING_ITEMS = 64  # The limit of a journal entry's `metadata`.
ENTRY_KIND = "spending-cap"
_PERIOD_FORMATS = {None: "total", "day": "%Y-%m-%d", "month": "%Y-%m"}


@dataclass(frozen=True, slots=True)
class Spending:
    """An amount of tokens, and its cost in the unit of `pricing`."""

    usage: Usage = Usage()
    cost: float = 0.0

    def __add__(self, other: Spending) -> Spending:
        return Spending(self.usage + other.usage, self.cost + other.cost)


class SpendingCap:
    """A limit of cost or tokens for all model calls under one `name`, in any process.

    Once it is reached, a call raises `LimitExceeded` with `limit="spending"`, and its run can be
    resumed under a higher cap or in the next period. Only replies in flight can exceed it.

    Args:
        journal: Stores the total.
        cost: In the unit of `pricing`.
        tokens: Input and output together.
        pricing: As for `Limits`, for instance `agentskit.observability.price`.
        period: Restart from zero each calendar "day" or "month", in UTC.
    """

    def __init__(
        self,
        journal: Journal,
        name: str = "default",
        *,
        cost: float | None = None,
        tokens: int | None = None,
        pricing: Callable[[str, Usage], float | None] | None = None,
        period: Literal["day", "month"] | None = None,
    ) -> None:
        validate_limits(cost=cost, tokens=tokens)
        if not hasattr(journal, "runs"):
            raise ConfigError(f"journal must be a Journal, not {type(journal).__name__}.")
        if cost is None and tokens is None:
            raise ConfigError("A SpendingCap needs a limit. Pass cost= or tokens=.")
        if cost is not None and pricing is None:
            raise ConfigError("cost= needs pricing=, for instance agentskit.observability.price.")
        if period not in _PERIOD_FORMATS:
            raise ConfigError(f'period={period!r} must be "day", "month" or None.')
        self._journal, self._name, self._period = journal, name, period
        self._cost, self._tokens, self._pricing = cost, tokens, pricing
        self._reserved_tokens, self._reserved_cost = 0, 0.0
        self._unstored: list[Spending] = []
        self._stored_batch: list[Spending] = []
        self._pending: list[Spending] = []  # The charge of each call in flight, if it is killed.
        self._projected, self._projected_at = Spending(), 0.0
        self._has_failed_charge = False
        self._instance_id = os.urandom(8).hex()
        self._admission, self._writer, self._mutex = LoopLocks(), LoopLocks(), threading.Lock()

    def wrap_adapter(self, adapter: Adapter, /) -> Adapter:
        """`adapter`, with its calls counted and limited by this cap."""
        return _CappedAdapter(adapter, self)

    async def get_spending(self) -> Spending:
        """The `usage` and `cost` of the current period, in all processes."""
        return (await self._load_totals())[0]

    async def _load_totals(self) -> tuple[Spending, Spending]:
        """What is spent, and what other processes have in flight."""
        state, _ = await self._load_entry()
        expired, in_flight = self._parse_pending(state)
        spent = sum(expired.values(), Spending(state.usage, state.cost or 0.0))
        return spent, sum(in_flight.values(), Spending())

    def _parse_pending(self, state: RunState) -> tuple[dict[str, Spending], dict[str, Spending]]:
        """The pending charges of other processes, by key: the expired ones, and the others."""
        expired: dict[str, Spending] = {}
        in_flight: dict[str, Spending] = {}
        for key in state.metadata.keys() - {self._get_pending_key()}:
            stored_at, input_tokens, output_tokens, cost = json.loads(state.metadata[key])
            is_expired = time.time() - stored_at > PENDING_TIMEOUT_SECONDS
            charges = expired if is_expired else in_flight
            charges[key] = Spending(Usage(input_tokens, output_tokens), cost)
        return expired, in_flight

    def _get_pending_key(self) -> str:
        """The key of this process in the entry's `metadata`. A forked worker has its own."""
        return f"pending:{self._instance_id}:{os.getpid()}"

    def _price_usage(self, model: str, usage: Usage) -> Spending | None:
        """`None` if the cost limit needs a price that is unknown."""
        price = self._pricing(model, usage) if self._pricing else None
        return None if price is None and self._cost else Spending(usage, price or 0.0)

    async def _reserve(self, estimate: Spending) -> None:
        """Wait while the calls in flight are expected to exhaust the cap."""
        queued_at = time.monotonic()
        async with self._admission.get_lock():
            if self._has_failed_charge:  # Otherwise a charge is reserved until it is stored.
                await self._store_charges()
                self._has_failed_charge = False
            # Calls that queued before a load share it, and so share one write of their records.
            if self._projected_at <= queued_at:
                await self._load_projection()
            while self._describe_excess(self._projected.usage.total_tokens, self._projected.cost):
                await asyncio.sleep(POLL_SECONDS)
                await self._load_projection()
            self._add_reservation(estimate, 1)

    async def _load_projection(self) -> None:
        """Set the total that is expected once all calls in flight end. Raises at the cap."""
        # Read before the total, so that a call that ends in between is not missed.
        reserved = Spending(Usage(self._reserved_tokens), self._reserved_cost)
        started_at = time.monotonic()
        spent, in_flight = await self._load_totals()
        if message := self._describe_excess(spent.usage.total_tokens, spent.cost):
            self._projected_at = 0.0  # The calls behind this one must not wait for a poll.
            raise LimitExceeded(message, limit="spending")
        self._projected, self._projected_at = spent + in_flight + reserved, started_at

    def _add_reservation(self, estimate: Spending, sign: int) -> None:
        with self._mutex:
            self._reserved_tokens += sign * estimate.usage.total_tokens
            self._reserved_cost += sign * estimate.cost
            if sign > 0:
                self._projected += estimate
            if not self._reserved_tokens:  # Rounding errors must not accumulate.
                self._reserved_cost = 0.0

    def _describe_excess(self, tokens: int, cost: float) -> str | None:
        for unit, spent, limit in ("cost", cost, self._cost), ("tokens", tokens, self._tokens):
            if limit and spent >= limit:
                return (
                    f"The spending cap {self._name!r} is reached: {unit} {round(spent, 6)} of "
                    f"{limit}. Raise SpendingCap({unit}=...) to continue."
                )
        return None

    async def _store_pending(self, pending: Spending) -> None:
        """Record a call before it is sent, so that it is charged even if the process is killed."""
        with self._mutex:
            self._pending.append(pending)
            self._unstored.append(Spending())  # An empty charge forces a write.
        await self._store_charges()

    async def _charge(self, spending: Spending, pending: Spending) -> None:
        """Replace `pending` with `spending`.

        A storage failure does not discard the paid reply: it fails the next call instead.
        """
        with self._mutex:
            self._pending.remove(pending)
            self._unstored.append(spending)
        try:
            await self._store_charges()
        except StorageError as error:
            self._has_failed_charge = True
            logger.error("The spending cap %r could not store a charge: %s", self._name, error)

    async def _store_charges(self) -> None:
        """Store all unstored charges and the calls in flight, in one compare-and-swap."""
        batch = self._unstored
        async with self._writer.get_lock():
            with self._mutex:
                # A write that succeeded meanwhile has stored the caller's charges. Storing newer
                # ones now would delay every caller that is queued behind this one.
                if batch is self._stored_batch:
                    return
                charges, self._unstored = self._unstored, []
            try:
                while charges:
                    state, version = await self._load_entry()
                    state = self._apply_charges(state, charges)
                    try:
                        await self._journal.append(state, [], expected=version)
                        self._stored_batch, charges = charges, []
                    except ConflictError:
                        await asyncio.sleep(random.uniform(0, POLL_SECONDS))
            finally:
                with self._mutex:
                    self._unstored += charges

    def _apply_charges(self, state: RunState, charges: list[Spending]) -> RunState:
        """`state` with `charges` in its total, and this process's pending charge in `metadata`."""
        key, metadata, now = self._get_pending_key(), dict(state.metadata), time.time()
        total = sum(charges, Spending(state.usage, state.cost or 0.0))
        metadata.pop(key, None)
        if len(metadata) >= MAX_PENDING_ITEMS:
            # Not sooner, since an expired item may be a slow call that its process will replace.
            for expired_key, charge in self._parse_pending(state)[0].items():
                del metadata[expired_key]
                total += charge
        with self._mutex:
            pending = sum([*self._pending, *self._unstored], Spending())
        if (usage := pending.usage).total_tokens and len(metadata) < MAX_PENDING_ITEMS:
            metadata[key] = json.dumps([now, usage.input_tokens, usage.output_tokens, pending.cost])
        return replace(state, usage=total.usage, cost=total.cost, metadata=metadata, updated_at=now)

    async def _load_entry(self) -> tuple[RunState, int]:
        period = time.strftime(_PERIOD_FORMATS[self._period], time.gmtime(time.time()))
        key = f"{ENTRY_KIND}:{period}:{self._name}"
        state, records = await self._journal.load(key)
        # With a `parent_id`, the entry is not listed, recovered or expired as a top-level run.
        empty = RunState(key, "completed", name=self._name, kind=ENTRY_KIND, parent_id=ENTRY_KIND)
        return state or empty, records.version


class _CappedAdapter(AdapterWrapper):
    def __init__(self, adapter: Adapter, cap: SpendingCap) -> None:
        super().__init__(adapter)
        self.spending_cap: SpendingCap = cap

    @asynccontextmanager
    async def stream(self, request: Request, /) -> AsyncIterator[AsyncIterator[Chunk]]:
        cap, input_tokens = self.spending_cap, estimate_input_tokens(request)
        usage = Usage(input_tokens, request.settings.max_tokens or DEFAULT_OUTPUT_TOKENS)
        if (estimate := cap._price_usage(self.model, usage)) is None:
            raise ConfigError(
                f"pricing has no price for {self.model!r}, so the spending cap cannot be "
                "enforced. Give it one, or limit tokens= instead."
            )
        # `max_tokens` is often far above a reply's length, so it would overcharge a killed call.
        usage = Usage(input_tokens, min(usage.output_tokens, DEFAULT_OUTPUT_TOKENS))
        pending = cap._price_usage(self.model, usage) or estimate
        char_count, is_billed, is_settled = 0, False, False

        async def charge_usage(model: str, usage: Usage) -> None:
            nonlocal is_settled
            spending = Spending()
            if is_billed:
                if not usage.total_tokens:
                    usage = Usage(input_tokens, char_count // CHARS_PER_TOKEN)
                price = cap._price_usage(model, usage) or cap._price_usage(self.model, usage)
                spending = price or estimate
            is_settled = True
            # Shielded, so that a cancellation neither drops the charge nor repeats it.
            await asyncio.shield(cap._charge(spending, pending))

        async def iter_chunks(chunks: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk]:
            nonlocal char_count, is_billed
            async for chunk in chunks:
                if isinstance(chunk, Done):
                    await charge_usage(chunk.model or self.model, chunk.usage)
                elif isinstance(chunk, Failed):
                    is_billed = bool(char_count)  # A rejected request is not billed.
                else:
                    char_count += len(getattr(chunk, "text", ""))
                yield chunk

        await cap._reserve(estimate)
        try:
            await cap._store_pending(pending)
            # The deltas are the only measure of a reply that is interrupted.
            async with AsyncExitStack() as stack:
                is_batched = is_batchable(request)
                chunks = await open_monitored_stream(stack, self.adapter, request, is_batched)
                is_billed = True
                async with aclosing(iter_chunks(chunks)) as metered_chunks:
                    yield metered_chunks
        finally:
            try:
                if not is_settled:  # An interrupted reply is billed, but reports no usage.
                    await charge_usage(self.model, Usage())
            finally:
                cap._add_reservation(estimate, -1)
