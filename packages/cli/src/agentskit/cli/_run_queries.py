"""Finds and loads the runs that a command line names."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import click

from agentskit.core import Event, Journal, RunState, StorageError
from agentskit.runtime.durable import get_task_text, iter_runs

from ._terminal import one_line


@dataclass(slots=True)
class RunTree:
    """A run with its child runs, by id. `error` says why its records cannot be read."""

    state: RunState
    records: Sequence[Event] = ()
    children: dict[str, RunTree] = field(default_factory=dict)
    error: str | None = None


async def find_run(journal: Journal, run_id: str) -> RunState:
    """The run with this id, or else the only top-level run whose id starts with it."""
    load_error = None
    try:
        if state := (await journal.load(run_id))[0]:
            return state
    except StorageError as error:
        load_error = error  # The index may still have a run whose records are damaged.
    match, match_count = None, 0
    async for state in iter_runs(journal):
        if state.run_id == run_id:
            return state
        if run_id and state.run_id.startswith(run_id):
            match, match_count = state, match_count + 1
    if load_error:
        raise load_error
    if match is None:
        raise click.ClickException(f"The journal has no run {run_id!r}. See `agentskit runs list`.")
    if match_count > 1:
        raise click.ClickException(
            f"{match_count} runs start with {run_id!r}. Give more of the id."
        )
    return match


async def find_top_level_run(journal: Journal, run_id: str) -> RunState:
    """`find_run`, for a command that changes the run. Only its parent may change a child run."""
    state = await find_run(journal, run_id)
    if state.parent_id is not None:
        raise click.ClickException(
            one_line(f"{state.run_id!r} is a child run. Name its parent, {state.parent_id!r}.")
        )
    return state


async def load_run_tree(journal: Journal, state: RunState) -> RunTree:
    """A run and its descendants. A damaged one has an `error`, and hides no other."""
    try:
        latest_state, records = await journal.load(state.run_id)
    except StorageError as error:
        return RunTree(state, error=str(error))
    children = {
        child.run_id: await load_run_tree(journal, child)
        for child in reversed(await journal.runs(parent_id=state.run_id))
    }
    return RunTree(latest_state or state, records, children)


async def load_task(journal: Journal, run_id: str) -> str:
    """The text of the last user message in the run's task."""
    with suppress(StorageError):
        return get_task_text((await journal.load(run_id))[1])
    return "(damaged)"
