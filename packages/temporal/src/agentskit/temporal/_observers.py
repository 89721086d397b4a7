"""Notifies observers of each event once, however often a workflow is replayed."""

from collections.abc import Sequence
from dataclasses import replace

from temporalio import workflow

from agentskit.core import (
    AgentActivated,
    Event,
    Observer,
    RunFailed,
    RunFinished,
    RunInfo,
    RunResult,
    RunStarted,
)

from ._programs import get_worker_context
from ._rollover import HistoryRollover


class ObserverRelay:
    """The only observer of a run in a workflow.

    A run that moves to another execution or worker looks paused to the observers that it leaves,
    and resumed to those that it reaches.
    """

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers, self._notify_observers = observers, get_worker_context().notify_observers
        self._replayed_events: dict[type, Event] = {}
        self._has_notified = False

    def on_event(self, event: Event, run: RunInfo, /) -> None:
        """Forward an event that is not being replayed."""
        is_replaying = workflow.unsafe.is_replaying()  # This is also true during an eviction.
        if isinstance(event, RunFailed) and (
            is_replaying or isinstance(event.error, HistoryRollover)
        ):
            if self._has_notified:
                self._forward_event(RunFinished(RunResult(run.run_id, status="paused")), run)
        elif not is_replaying:
            if not self._has_notified:
                for replayed in self._replayed_events.values():
                    self._forward_event(replayed, run)
            self._forward_event(event, run)
        elif isinstance(event, RunStarted):
            self._replayed_events[RunStarted] = replace(event, resumed=True)
        elif isinstance(event, AgentActivated):
            self._replayed_events[AgentActivated] = event

    def _forward_event(self, event: Event, run: RunInfo) -> None:
        self._has_notified = True
        self._notify_observers(self._observers, event, run)
