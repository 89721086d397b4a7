"""Loading a run from a journal, for the program that owns it."""

import hashlib
import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from agentskit.core import (
    ConfigError,
    ConflictError,
    Event,
    Journal,
    RunResult,
    RunStarted,
    RunState,
    StorageError,
    codec,
)
from agentskit.core.threads import run_in_thread

from ._attempts import revoke_attempt
from ._executor import Program
from ._format1 import convert_records, detect_kind
from ._log import RunLog


@dataclass(slots=True)
class StoredRun:
    """A run as a journal holds it. One that has not begun has no `records`.

    If `is_imported`, the records come from elsewhere and are stored when the run is claimed.
    """

    state: RunState
    log: RunLog
    records: Sequence[Event] = ()
    version: int = 0
    is_imported: bool = False
    attempts: int = 0  # `RunState.attempts`, from the next claim until the run makes progress.

    @classmethod
    def parse(cls, state: RunState, records: Sequence[Event], version: int) -> StoredRun:
        """Index `records`, which may be of any format version."""
        converted = list(convert_records(records, state.status))
        if not converted or not isinstance(converted[0], RunStarted):
            raise StorageError(f"The run {state.run_id!r} is damaged: it has no first record.")
        state = state if state.kind else replace(state, kind=detect_kind(records))
        return cls(state, RunLog(converted[0], converted), records, version)

    def check_owner(self, program: Program, parent_id: str | None = None) -> None:
        """Raise unless the run belongs to `program`. Any program adopts a run without a name."""
        state = self.state
        if state.kind != program.kind or state.name not in {program.name, ""}:
            raise ConflictError(
                f"The run {state.run_id!r} belongs to the {state.kind} {state.name!r}, not to the "
                f"{program.kind} {program.name!r}. Use that {state.kind}, or another run id."
            )
        if state.name and state.parent_id not in {parent_id, None}:
            raise ConflictError(
                f"The run {state.run_id!r} is a child of the run {state.parent_id!r}. Use that one."
            )

    def is_held(self) -> bool:
        """Whether a worker has the lease, and is not known to be dead; see `LocalExecutor`."""
        if self.state.lease_until <= time.time():
            return False
        worker = self.log.results.get("worker") if self.state.status == "running" else None
        return not worker or revoke_attempt(worker.value["id"], worker.value["host"]) != "ended"

    def check_lease(self) -> None:
        """Raise if a worker holds the run."""
        if self.is_held():
            seconds = self.state.lease_until - time.time()
            raise ConflictError(
                f"A worker holds the run {self.state.run_id!r} for another {seconds:.0f} s. "
                "If it is dead, pass takeover=True."
            )

    def check_options(self, option_names: Sequence[str]) -> None:
        """Raise if `option_names` lacks an unstored option that the run was given.

        An option whose outcome is recorded as the step `option/<name>` is not needed again.
        """
        if missing := [
            f"{name}="
            for name in self.log.option_names
            if name not in option_names and f"option/{name}" not in self.log.results
        ]:
            raise ConfigError(
                f"The run {self.state.run_id!r} was given {' and '.join(missing)}, which cannot "
                "be stored. Give that again to go on; the run is unchanged."
            )

    def restore_result(self, program: Program) -> RunResult[Any]:
        """The run's result, or its work so far, with its status in the journal."""
        result, status = program.restore_result(self.log), self.state.status
        result = replace(result, status=status, chat_turn=self.log.started.chat_turn)
        if status in {"paused", "completed"} and self.log.last_result:
            result = replace(
                self.log.last_result,
                messages=result.messages,
                pending=deepcopy(self.log.last_result.pending),  # Callers edit their arguments.
                sources=result.sources,
                queued=result.queued,
                chat_turn=result.chat_turn,
                agent_name=result.agent_name,
            )
        return program.restore_output(result) if status == "completed" else result


async def load_run(program: Program, run_id: str) -> StoredRun:
    """The top-level run `run_id`, which must exist and belong to `program`."""
    state, records = await get_journal(program).load(run_id)
    if state is None:
        raise ConfigError(f"The journal has no run {run_id!r}. Check the id and the journal.")
    stored = StoredRun.parse(state, records, records.version)
    stored.check_owner(program)
    return stored


async def hash_task(started: RunStarted) -> str:
    """A digest of the task. It is slow to compute, as the task holds what a guard has redacted."""
    text = "".join(map(codec.dumps, started.messages)).encode()
    salt = ascii(started.run_id).encode()
    return (await run_in_thread(hashlib.scrypt, text, salt=salt, n=2**12, r=8, p=1, dklen=16)).hex()


def is_due(state: RunState, now: float) -> bool:
    """Whether a worker should continue the run."""
    if state.status == "running":
        return state.lease_until <= now
    return (
        state.status in {"queued", "paused"} and state.wake_at is not None and state.wake_at <= now
    )


def get_journal(program: Program) -> Journal:
    """The program's journal, for a method that cannot work without one."""
    if program.journal is None:
        raise ConfigError(
            f"The {program.kind} {program.name!r} stores no runs. Give it a journal=."
        )
    return program.journal
