"""One trial: run the agent on a case, then score what it did."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import starmap
from numbers import Real
from typing import Any

from agentskit.core import Compacted, Delegated, Done, Event, RunResult, Runtime, Usage
from agentskit.core.redaction import redact_secrets
from agentskit.core.threads import run_in_thread

from ._cases import Case, create_task
from ._judge import UnreadableVerdict
from ._scorers import Scorer
from ._statistics import total
from ._text import brief
from ._trials import Score, Trial

Pricing = Callable[[str, Usage], float | None]

logger = logging.getLogger("agentskit")


@dataclass(slots=True)
class _Spending:
    """Each reply's model and tokens, noted as they come so that a failed run still counts."""

    replies: list[tuple[str, Usage]] = field(default_factory=list)

    def note(self, event: Event | Score) -> None:
        while isinstance(event, Delegated):
            event = event.event
        if isinstance(event, Done | Compacted | Score) and event.usage.total_tokens:
            self.replies.append((event.model, event.usage))

    async def cost(self, pricing: Pricing | None) -> float | None:
        if not (self.replies and pricing):
            return None if self.replies else 0.0
        # `pricing` may load a price list.
        return await run_in_thread(total, starmap(pricing, self.replies))


@dataclass(frozen=True, slots=True)
class Examiner:
    """What all the trials of an eval share."""

    runtime: Runtime[Any]
    timeout: float | None
    pricing: Pricing | None
    context: Any

    async def attempt(self, case: Case, repeat: int, scorers: Mapping[str, Scorer]) -> Trial:
        """Run and score a case. Whatever goes wrong is in the trial; cancellation propagates."""
        spent, judged, began = _Spending(), _Spending(), time.perf_counter()
        result, error = await self._run(case, spent)
        seconds = time.perf_counter() - began
        scores: dict[str, Score] = {}
        if result and not error:
            error = await self._score(case, result, scorers, scores, judged)
        priced = result.cost if result else None
        return Trial(
            case,
            repeat,
            output=result.content if result else "",
            tool_calls=tuple(call.name for call in result.tool_calls) if result else (),
            scores=scores,
            error=error,
            seconds=seconds,
            usage=result.usage if result else sum((usage for _, usage in spent.replies), Usage()),
            cost=await spent.cost(self.pricing) if priced is None else priced,
            scoring_cost=await judged.cost(self.pricing),
        )

    async def _run(self, case: Case, spent: _Spending) -> tuple[RunResult[Any] | None, str]:
        deadline = asyncio.timeout(self.timeout)
        try:
            async with (
                deadline,
                self.runtime.stream(create_task(case), context=self.context) as events,
            ):
                async for event in events:
                    spent.note(event)
                result = await events.result()
                if result.status != "paused":
                    return result, ""
                # Left in the journal, a test's refund would wait among the real approvals.
                await self.runtime.cancel(result.run_id)
        except Exception as error:
            return None, self._explain(error, deadline)
        if not result.pending:
            return result, "The run paused for a timer or a signal, which an eval cannot wait for."
        waiting = ", ".join(f"{call.name} ({call.reason})" for call in result.pending)
        return (
            result,
            f"The run paused for {waiting}. Give the agent on_confirm or a stand-in tool.",
        )

    async def _score(
        self,
        case: Case,
        result: RunResult[Any],
        scorers: Mapping[str, Scorer],
        scores: dict[str, Score],
        judged: _Spending,
    ) -> str:
        """Fill in `scores`, and return what went wrong."""
        errors = []
        for name, scorer in scorers.items():
            deadline = asyncio.timeout(self.timeout)
            try:
                async with deadline:
                    scores[name] = _as_score(await _call(scorer, case, result), scorer.minimum)
                judged.note(scores[name])
            except Exception as error:
                if isinstance(error, UnreadableVerdict):
                    judged.note(error.spent)
                errors.append(f"Scorer {name}: {self._explain(error, deadline)}")
        return " ".join(errors)

    def _explain(self, error: Exception, deadline: asyncio.Timeout) -> str:
        if deadline.expired():
            return f"Timed out after {self.timeout:g} s."
        logger.debug("A trial ended in an error.", exc_info=error)
        return f"{type(error).__name__}: {brief(redact_secrets(str(error)), 1000)}".rstrip(": ")


async def _call(scorer: Scorer, case: Case, result: RunResult[Any]) -> Any:
    if inspect.iscoroutinefunction(scorer.function):
        return await scorer.function(case, result)
    # On the event loop, a slow function would add to the latency of every other trial.
    verdict = await run_in_thread(scorer.function, case, result)
    return await verdict if inspect.isawaitable(verdict) else verdict


def _as_score(verdict: Any, minimum: float) -> Score:
    if isinstance(verdict, Score):
        return verdict
    if hasattr(verdict, "item"):  # NumPy's booleans are not `bool`.
        verdict = verdict.item()
    if isinstance(verdict, bool):
        return Score(verdict)
    if not isinstance(verdict, Real) or not 0 <= (grade := float(verdict)) <= 1:
        raise TypeError(f"It returned {verdict!r}, not a bool, a Score or a number from 0 to 1.")
    return Score(grade >= minimum, f"{grade:g}, where {minimum:g} passes", grade)
