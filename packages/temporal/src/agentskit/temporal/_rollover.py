"""Finds a moment at which an execution with a long history can continue as new."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar

from temporalio import workflow

DRAIN_TIMEOUT_SECONDS = 10  # Steps that depend on each other would otherwise deadlock.
DRAIN_RETRY_EVENT_COUNT = 1000

_is_in_step = ContextVar("is_in_step", default=False)


class HistoryRollover(Exception):
    """Interrupts a program between two steps, so that its workflow can continue as new."""


class StepGate:
    """Holds back new steps once the history is long, until no other work is under way.

    Only between steps is every result recorded. Each step goes through `run_step`. An operation
    may be outside of any step, so it holds the gate in a `with` block.
    """

    def __init__(self, interrupt: Callable[[Exception], None], is_enabled: bool) -> None:
        self._interrupt, self._is_enabled = interrupt, is_enabled
        self._active_count = self._next_drain_length = 0
        self._has_finished_step = False

    def __enter__(self) -> None:
        self._active_count += 1

    def __exit__(self, *_: object) -> None:
        self._active_count -= 1

    async def run_step[T](self, function: Callable[[], Awaitable[T]]) -> T:
        """Await `function()`, unless the execution rolls over first."""
        if not _is_in_step.get() and self._is_rollover_due():
            await self._drain_steps()
        token = _is_in_step.set(True)
        try:
            with self:
                result = await function()
        finally:
            with suppress(ValueError):  # An evicted workflow is finalized in another context.
                _is_in_step.reset(token)
        self._has_finished_step = True
        return result

    def _is_rollover_due(self) -> bool:
        info = workflow.info()
        return (
            self._is_enabled
            and self._has_finished_step
            and info.is_continue_as_new_suggested()
            and info.get_current_history_length() >= self._next_drain_length
        )

    async def _drain_steps(self) -> None:
        try:
            if self._active_count:
                await workflow.wait_condition(
                    lambda: not self._active_count, timeout=DRAIN_TIMEOUT_SECONDS
                )
        except TimeoutError:
            pass
        if self._active_count:
            length = workflow.info().get_current_history_length()
            self._next_drain_length = length + DRAIN_RETRY_EVENT_COUNT
            return
        self._interrupt(HistoryRollover())
        await workflow.wait_condition(lambda: False)  # The interruption cancels this wait.
