"""`agentskit runs cancel`, `undo` and `check`, which apply the agent's code to stored runs."""

import json
from contextlib import aclosing, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import click

from agentskit.core import RunState
from agentskit.runtime import Agent, UndoReport, check_runs
from agentskit.runtime.durable import cancel_run, get_program, has_remote_task

from ._journals import open_journal
from ._options import load_agent
from ._run_context import load_run_context
from ._run_queries import find_top_level_run
from ._terminal import one_line


async def load_run_owner(
    journal: str, prefix: str | None, run: str, agent: str
) -> tuple[Any, RunState]:
    """The runtime that `agent` names, and the state of `run`, which its own journal must hold."""
    async with open_journal(journal, prefix) as store:
        state = await find_top_level_run(store, run)
    runtime = load_agent(agent)
    own_journal = get_program(runtime).journal
    own_state = own_journal and (await own_journal.load(state.run_id))[0]
    if not own_state or own_state.created_at != state.created_at:
        raise click.ClickException(
            f"{agent} has no such run. Check that its journal= is the one named here."
        )
    return runtime, state


async def cancel_named_run(
    journal: str,
    prefix: str | None,
    run: str,
    agent: str | None,
    context: str | None,
    load_context: str | None,
) -> str:
    """Cancel the run, and return its id. Only `agent` has the addresses of its remote tasks."""
    if agent:
        runtime, state = await load_run_owner(journal, prefix, run, agent)
        run_context = await load_run_context(context, load_context, state)
        async with aclosing(get_program(runtime)):
            await runtime.cancel(state.run_id, context=run_context)
        return state.run_id
    async with open_journal(journal, prefix) as store:
        state = await find_top_level_run(store, run)
        if not await cancel_run(store, state):
            raise click.ClickException("The run is completed, so it cannot be cancelled.")
        if await has_remote_task(store, state.run_id):
            raise click.ClickException(
                "The run is cancelled, but its remote A2A task may still be open. To cancel that, "
                "repeat this command with --agent MODULE:NAME."
            )
    return state.run_id


async def undo_named_run(
    journal: str,
    prefix: str | None,
    run: str,
    agent: str,
    context: str | None,
    load_context: str | None,
    yes: bool,
    **options: Any,
) -> None:
    """Print the plan, ask, undo the run, and print the report."""
    runtime, state = await load_run_owner(journal, prefix, run, agent)
    options["context"] = await load_run_context(context, load_context, state)
    async with aclosing(runtime) if isinstance(runtime, Agent) else nullcontext():
        _print_report("Plan", await runtime.undo_run(state.run_id, dry_run=True, **options))
        if not yes:
            click.confirm("Undo the run? It can never be resumed afterwards.", abort=True, err=True)
        report = await runtime.undo_run(state.run_id, **options)
    _print_report("Result", report)
    if not report:
        raise click.exceptions.Exit(1)


async def check_journal(
    journal: str,
    prefix: str | None,
    agent: str,
    context: str | None,
    load_context: str | None,
    as_json: bool,
    upgrade: bool,
) -> None:
    """Print what `check_runs` finds, and the names whose paused runs it has not checked."""
    runtime, loader = load_agent(agent), partial(load_run_context, context, load_context)
    async with open_journal(journal, prefix, upgrade) as store:
        report = await check_runs(runtime, store, load_context=loader)
        names = {state.name for state in await store.runs(status="paused", top_level=True)}
    lines = map(one_line, [*map(str, report.findings), report.summary])
    click.echo(json.dumps(asdict(report)) if as_json else "\n".join(lines))
    if other_names := sorted(names - {get_program(runtime).name, ""}):
        click.echo(one_line(f"Not checked: the paused runs of {', '.join(other_names)}."), err=True)
    if not report:
        raise click.exceptions.Exit(1)


def _print_report(title: str, report: UndoReport) -> None:
    click.echo(f"{title}, newest first:" if report.entries else f"{title}: there are no effects.")
    for entry in report.entries:
        arguments = json.dumps(entry.arguments, ensure_ascii=False)
        line = f"{entry.name}({arguments}) [{entry.id}] {entry.detail}".strip()
        click.echo(f"  {entry.status:8} {one_line(line)}")
