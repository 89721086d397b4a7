"""Resolving a step's unknown outcome by asking the service that it called."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from agentskit.core import (
    AgentsKitError,
    OperationAborted,
    OperationFinished,
    OutcomeUnknown,
    Record,
)
from agentskit.core.steps import logger

from ._attempts import revoke_attempt
from ._executor import StepExecutor, Suspended
from ._log import Intent, RunLog

MAX_ATTEMPTS = 3  # In one execution of a run. After that it pauses.
MAX_ATTEMPT_WAIT_SECONDS = 3.0  # For an attempt that still holds its lock.
POLL_INTERVAL_SECONDS = 0.02

type Attempt = Mapping[str, Any]
# The step's result; `True` if it was not applied and no longer can be; `False` if that is unknown.
type Verdict = Record | bool


class EffectNotApplied(AgentsKitError):
    """Raise this in a `reconcile` function if the service has not applied the call.

    The call then runs again, once the first attempt is known to have ended.

    Args:
        attempt_lifetime: Your guarantee that no attempt takes effect later than this many seconds
            after it started. It is used for an attempt that cannot be observed, such as one on
            another host, which otherwise pauses the run.
    """

    def __init__(
        self, message: str = "The call was not applied.", *, attempt_lifetime: float | None = None
    ) -> None:
        super().__init__(message)
        self.attempt_lifetime = attempt_lifetime


async def run_tracked_step[R: Record](
    executor: StepExecutor,
    key: str,
    function: Callable[..., Awaitable[R]],
    /,
    *args: Any,
    intent: Intent,
    retry_safe: bool,
    reconcile: Callable[[Attempt], Awaitable[Verdict]] | None,
) -> R:
    """`StepExecutor.run_step`, with each attempt recorded and an unknown outcome reconciled."""
    log, attempt_count = executor.log, 0
    unknown: BaseException | None = None
    while key not in log.results:
        if key in log.intents and reconcile:
            verdict = await reconcile(await load_attempt(executor, log, key, not attempt_count))
            if isinstance(verdict, Record):
                executor.record(key, verdict)
                await executor.commit()
                break
            if verdict and attempt_count < MAX_ATTEMPTS:
                executor.record(key, OperationAborted())
                unknown = None
        if unknown:
            raise unknown
        run_attempt = function
        if retry_safe or key not in log.intents:
            attempt = executor.create_attempt()
            executor.record(f"attempt/{key}", OperationFinished(attempt), defer=True)
            run_attempt = partial(executor.run_attempt, attempt["id"], function)
        try:
            await executor.run_step(key, run_attempt, *args, intent=intent, retry_safe=retry_safe)
        except (Suspended, OutcomeUnknown) as error:
            pending_ids = [call.id for call in getattr(error, "pending", [intent.call])]
            if run_attempt is function or pending_ids != [intent.call.id]:
                raise
            unknown, attempt_count = error, attempt_count + 1
    return log.results[key]  # type: ignore[no-any-return]


async def load_attempt(executor: StepExecutor, log: RunLog, key: str, is_earlier: bool) -> Attempt:
    """The latest attempt at the step `key`. One that `is_earlier` preceded the executor's claim."""
    recorded = log.results.get(f"attempt/{key}")
    attempt = await executor.locate_attempt(recorded.value) if recorded else {"id": "", "host": ""}
    is_takeover = bool(executor.scope and executor.scope.options.get("takeover"))
    return {**attempt, "time": log.intents[key].time, "is_dead": is_takeover and is_earlier}


async def reconcile_attempt(
    name: str, query: Callable[[], Awaitable[Record]], attempt: Attempt, timeout: float | None
) -> Verdict:
    """Call `query`. "Not applied" counts only from a call made after the attempt had ended."""
    get_state = partial(revoke_attempt, attempt["id"], attempt["host"])
    state = get_state()
    has_ended = state == "ended" or (state == "unverifiable" and attempt["is_dead"])
    while True:
        try:
            async with asyncio.timeout(None if timeout == math.inf else timeout):
                return await query()
        except EffectNotApplied as not_applied:
            lifetime = not_applied.attempt_lifetime
        except Exception:
            logger.warning("The reconcile function of %r could not tell.", name, exc_info=True)
            return False
        if has_ended:
            return True
        deadline = time.monotonic() + MAX_ATTEMPT_WAIT_SECONDS
        while state == "running" and time.monotonic() < deadline:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            state = get_state()
        if state == "unverifiable" and lifetime is not None:
            await asyncio.sleep(attempt["time"] + lifetime - time.time())
        elif state != "ended":
            logger.warning(
                "%r was not applied, but its attempt is %s and may yet act.", name, state
            )
            return False
        has_ended = True
