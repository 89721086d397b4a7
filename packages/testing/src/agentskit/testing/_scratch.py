"""Stores that replace the user's own for the duration of one test."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from agentskit.core import (
    ConfigError,
    ConflictError,
    Event,
    InboxEntry,
    Log,
    Message,
    Observer,
    RunState,
    RunStatus,
)


class _Logs[Item]:
    def __init__(self) -> None:
        self.logs: dict[str, Log[Item]] = {}

    def _get_log(self, key: str) -> Log[Item]:
        return self.logs.get(key, Log())

    def _replace_log(self, key: str, records: Sequence[Item], expected: int) -> int:
        if self._get_log(key).version != expected:
            raise ConflictError(f"{key!r} was changed by another writer.")
        self.logs.pop(key, None)  # Keeps the keys in the order of their last writes.
        self.logs[key] = Log(records, expected + 1)
        return expected + 1

    def _append_log(self, key: str, records: Sequence[Item], expected: int) -> int:
        return self._replace_log(key, [*self._get_log(key), *records], expected)

    def _clear_log(self, key: str) -> None:
        if key in self.logs:
            self._replace_log(key, (), self.logs[key].version)


class ScratchMemory(_Logs[Message]):
    """A `ChatMemory`."""

    async def load(self, session: str, /) -> Log[Message]:
        """The session's history."""
        return self._get_log(session)

    async def append(self, session: str, messages: Sequence[Message], /, *, expected: int) -> int:
        """Add messages."""
        return self._append_log(session, messages, expected)

    async def save(self, session: str, messages: Sequence[Message], /, *, expected: int) -> int:
        """Replace the history."""
        return self._replace_log(session, messages, expected)

    async def clear(self, session: str, /) -> None:
        """Empty the session."""
        self._clear_log(session)

    async def sessions(self) -> list[str]:
        """The sessions that hold messages, newest first."""
        return [session for session, log in reversed(self.logs.items()) if log]


class ScratchJournal(_Logs[Event]):
    """A `Journal` without indexes."""

    def __init__(self) -> None:
        super().__init__()
        self._states: dict[str, RunState] = {}

    async def load(self, run_id: str, /) -> tuple[RunState | None, Log[Event]]:
        """The run's state and records."""
        return self._states.get(run_id), self._get_log(run_id)

    async def append(self, state: RunState, records: Sequence[Event], /, *, expected: int) -> int:
        """Add records and replace the state."""
        version = self._append_log(state.run_id, records, expected)
        self._states[state.run_id] = state
        return version

    async def append_input(self, run_id: str, entry: InboxEntry, /) -> bool:
        """Add `entry` at the run's current version."""
        if (state := self._states.get(run_id)) is None:
            return False
        self._append_log(run_id, [entry], self.logs[run_id].version)
        if state.wake_at is None or entry.time < state.wake_at:
            self._states[run_id] = replace(state, wake_at=entry.time)
        return True

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        session: str | None = None,
        name: str | None = None,
        parent_id: str | None = None,
        top_level: bool = False,
        metadata: Mapping[str, str] | None = None,
        due_before: float | None = None,
        limit: int | None = None,
        after: RunState | None = None,
    ) -> list[RunState]:
        """The runs that match every condition."""

        def get_sort_key(state: RunState) -> tuple[float, str]:
            return -state.updated_at if due_before is None else _get_due_time(state), state.run_id

        states = [
            state
            for state in self._states.values()
            if status in {None, state.status}
            and session in {None, state.session}
            and name in {None, state.name}
            and parent_id in {None, state.parent_id}
            and not (top_level and state.parent_id is not None)
            and (metadata or {}).items() <= state.metadata.items()
            and (due_before is None or _get_due_time(state) <= due_before)
            and (after is None or get_sort_key(state) > get_sort_key(after))
        ]
        return sorted(states, key=get_sort_key)[:limit]

    async def delete(
        self, *, run_id: str | None = None, session: str | None = None, before: float | None = None
    ) -> int:
        """Delete the runs that match every condition, with their descendants, and count all."""
        if run_id is None and session is None and before is None:
            raise ConfigError("Say which runs to delete: give run_id=, session= or before=.")
        run_ids = {
            state.run_id
            for state in self._states.values()
            if run_id in {None, state.run_id}
            and session in {None, state.session}
            and (before is None or _is_expired(state, before))
        }
        initial_count = len(self._states)
        while run_ids:
            for selected_id in run_ids:
                del self._states[selected_id]
                self._clear_log(selected_id)
            run_ids = {s.run_id for s in self._states.values() if s.parent_id in run_ids}
        return initial_count - len(self._states)


def _get_due_time(state: RunState) -> float:
    """NaN, which no comparison selects, for a run that is never due."""
    if state.parent_id is not None:
        return math.nan
    if state.status == "running":
        return state.lease_until
    is_waiting = state.status in {"queued", "paused"}
    return state.wake_at if is_waiting and state.wake_at is not None else math.nan


def _is_expired(state: RunState, before: float) -> bool:
    is_finished = state.status not in {"queued", "running", "paused"}
    return is_finished and state.parent_id is None and state.updated_at < before


class InterceptingJournal(ScratchJournal):
    """A journal that the runtime also hands every operation to, such as a model or tool call.

    Args:
        interceptor: Its method with an operation's name is called in place of that operation, with
            the operation's scope, a function that runs the real one, and the arguments.
        observers: Watch every run, children included.
        is_durable: Whether a run may pause, as it does with a journal.
    """

    def __init__(
        self, interceptor: object, observers: Sequence[Observer], is_durable: bool = True
    ) -> None:
        super().__init__()
        self._interceptor, self.observers, self.is_durable = interceptor, observers, is_durable

    async def wrap_operation(self, scope: Any, operation: Any, args: Sequence[Any]) -> Any:
        """Run an operation, or let the interceptor answer for it."""
        if handler := getattr(self._interceptor, operation.name, None):
            scope.cache["journal"] = self  # After a handoff, the scope's agent may have none.
            return await handler(scope, partial(operation.function, scope), *args)
        return await operation.function(scope, *args)
