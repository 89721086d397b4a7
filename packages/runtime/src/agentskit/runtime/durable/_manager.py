"""Submitting, awaiting, listing, cancelling and erasing the runs of a program."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from agentskit.core import (
    ConfigError,
    ConflictError,
    InboxEntry,
    LimitExceeded,
    Message,
    RunFailed,
    RunResult,
    RunState,
    RunStatus,
    StorageError,
)
from agentskit.core.steps import logger

from ._cancellation import cancel_run
from ._erasure import erase_data
from ._executor import Program, RunCancelled, get_program
from ._launch import check_option_names, submit_run
from ._paging import map_in_pages
from ._remote_tasks import cancel_remote_descendants
from ._storage import StoredRun, get_journal, is_due, load_run
from ._undo import UndoReport
from ._undo_launch import undo_stored_run

MAX_RESULT_POLL_SECONDS = 0.5


class SubmitOptions(TypedDict, total=False):
    """The keywords of `submit_task`; see `RunOptions`.

    `context` is for the input guards, which run at once. The worker's `load_context` gives the rest
    of the run its context.
    """

    session: str | None
    context: Any
    run_id: str | None
    history: Sequence[Message] | None
    metadata: Mapping[str, str]


class RunManager[Result = Any]:
    """The methods that agents, pipelines and workflows share, for runs in their journal."""

    async def submit_task(self, task: Any, /, **options: Unpack[SubmitOptions]) -> str:
        """Store a run for a `Worker` to start, and return its id. A known `run_id` is kept."""
        check_option_names(options, "submit_task", SubmitOptions)
        if (context := options.get("context")) is not None:
            self._check_contexts(context)
        return await submit_run(get_program(self), task, options)

    def _check_contexts(self, context: Any) -> None:
        """Raise `ConfigError` if the runtime declares a type that `context` does not fit."""

    async def wait_for_result(self, run_id: str, /) -> Result:
        """Wait, in any process, until the run has completed or paused.

        A run that failed raises its recorded error, and one that was cancelled `RunCancelled`.
        """
        program, delay = get_program(self), 0.005
        while True:
            stored = await load_run(program, run_id)
            if stored.state.status not in {"queued", "running"} and not is_due(
                stored.state, time.time()
            ):
                break
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, MAX_RESULT_POLL_SECONDS)
        last = next(r for r in reversed(stored.log.records) if not isinstance(r, InboxEntry))
        if stored.state.status == "cancelled":
            error: BaseException = RunCancelled(f"The run {run_id!r} was cancelled.")
        elif isinstance(last, RunFailed):
            error = copy(last.error)
            if isinstance(error, LimitExceeded):
                error.result = replace(stored.restore_result(program), status="limited")
        else:
            return self._restore_result(stored)
        vars(error)["run_id"] = run_id
        raise error

    async def cancel(self, run_id: str, /, *, context: Any = None) -> None:
        """End an unfinished run and its children for good, from any process.

        Once this returns, no further effect starts. A worker that holds the run cancels what is
        under way, and raises `RunCancelled`. A completed run raises `ConflictError`. Remote A2A
        tasks are cancelled too; `context` is for their `headers`.
        """
        program = get_program(self)
        stored = await load_run(program, run_id)
        if not await cancel_run(get_journal(program), stored.state):
            raise ConflictError(f"The run {run_id!r} is completed, so it cannot be cancelled.")
        await cancel_remote_descendants(program, stored, context)

    async def undo_run(
        self,
        run_id: str,
        /,
        *,
        context: Any = None,
        takeover: bool = False,
        retry: Collection[str] = (),
        dry_run: bool = False,
    ) -> UndoReport:
        """Reverse the completed effects of a run and its children, newest first.

        The run can never be resumed afterwards. Each reversal is journaled, so calling this again
        continues after a crash, tries the failed ones again, and repeats none.

        Args:
            context: Required if the run had one.
            takeover: The worker that holds the run is dead, so do not wait for its lease.
            retry: The ids of interrupted reversals that you know were not applied.
            dry_run: Only report the plan, and change nothing.
        """
        options = {"context": context, "takeover": takeover}
        return await undo_stored_run(get_program(self), run_id, options, retry, dry_run)

    async def erase_data(
        self,
        *,
        session: str | None = None,
        metadata: Mapping[str, str] | None = None,
        before: float | None = None,
    ) -> None:
        """Delete the runs that match, whichever program owns them, and their sessions' history.

        Their children and inboxes go with them, and a worker that holds one of them stops.
        `before`, a Unix time, is given alone. It selects the finished runs and the sessions that
        have not been written since.
        """
        journal, memory = get_program(self).journal, getattr(self, "memory", None)
        await erase_data(journal, memory, session, metadata, before)

    def _restore_result(self, stored: StoredRun) -> Result:
        return stored.restore_result(get_program(self))  # type: ignore[return-value]


async def send_signal(program: Program, run_id: str, name: str, value: Any) -> None:
    """Add a signal to the inbox of an unfinished run, which may be a child run."""
    journal = get_journal(program)
    state, records = await journal.load(run_id)
    if state is None:
        raise ConfigError(f"The journal has no run {run_id!r}. Start or submit it first.")
    stored = StoredRun.parse(state, records, records.version)
    stored.check_owner(program, state.parent_id)
    if state.status == "completed" or stored.log.is_cancelled:
        raise ConflictError(f"The run {run_id!r} is {state.status}, so it takes no signal.")
    await journal.append_input(run_id, InboxEntry("signal", name, value, time=time.time()))
    while state and (parent_id := state.parent_id):  # Only its ancestors can continue a child.
        await journal.append_input(parent_id, InboxEntry("signal", time=time.time()))
        state, _ = await journal.load(parent_id)


async def list_runs(
    program: Program, status: RunStatus | None, session: str | None, limit: int | None = None
) -> list[RunState]:
    """The program's top-level runs, and those without a name, most recently updated first."""
    states: list[RunState] = []
    for name in {program.name, ""} if program.journal else ():
        states += await get_journal(program).runs(
            status=status, session=session, name=name, top_level=True, limit=limit
        )
    states = [state for state in states if state.kind in {program.kind, ""}]
    return sorted(states, key=lambda state: state.updated_at, reverse=True)


async def list_paused_results(program: Program, session: str | None) -> list[RunResult[Any]]:
    """The results of the program's paused runs, newest first."""
    runs = await load_runs(program, await list_runs(program, "paused", session))
    return [run.restore_result(program) for run in runs if run.state.status == "paused"]


async def load_runs(program: Program, states: Sequence[RunState]) -> list[StoredRun]:
    """The runs that still belong to `program`. A damaged one is logged, and hides no other."""
    failures = []

    async def load_owned_run(state: RunState) -> StoredRun | None:
        try:
            return await load_run(program, state.run_id)
        except ConfigError, ConflictError:
            pass  # It was deleted or adopted since the listing.
        except StorageError as error:
            logger.error("The run %r was left out of a listing: %s", state.run_id, error)
            failures.append(error)
        return None

    runs = [run for run in await map_in_pages(load_owned_run, states) if run]
    if failures:
        await get_journal(program).runs(limit=1)  # Raises if the whole store is unavailable.
    return runs
