"""`agentskit runs approve` and `deny`: applies a decision, and continues the run here."""

from contextlib import AsyncExitStack
from typing import Any

import click

from agentskit.core import PendingCall
from agentskit.runtime import Agent
from agentskit.runtime.durable import get_pending_calls, get_status

from ._endings import PAUSED
from ._journals import open_journal
from ._options import load_agent
from ._printing import Printer
from ._run_context import load_run_context
from ._run_queries import find_top_level_run
from ._runs_printing import format_call, format_pending_calls
from ._terminal import inert, one_line


async def decide_calls(
    denial: str | None,
    journal: str,
    prefix: str | None,
    run: str,
    calls: tuple[str, ...],
    agent: str,
    every: bool,
    context: str | None,
    load_context: str | None,
) -> None:
    """Approve, or with a `denial` deny for that reason, and print the rest of the run."""
    async with open_journal(journal, prefix) as store:
        state = await find_top_level_run(store, run)
        pending = get_pending_calls(state, (await store.load(state.run_id))[1])
    if not pending:
        raise click.ClickException(f"The run is {get_status(state)}, and no call waits in it.")
    selected_calls = _select_calls(pending, calls, every)
    ids = [call.id for call in selected_calls]
    options: Any = {"approve": ids} if denial is None else {"deny": dict.fromkeys(ids, denial)}
    runtime: Any = load_agent(agent)
    if context or load_context:
        options["context"] = await load_run_context(context, load_context, state)
    # The runtime resumes from its own journal, and must find there the calls that were reviewed.
    if await _load_pending_calls(runtime, state.run_id) != pending:
        raise click.ClickException(
            f"{agent} has no such paused run. Check that its journal= is the one named here."
        )
    for call in selected_calls:
        click.echo(f"{'Approving' if denial is None else 'Denying'} {format_call(call)}", err=True)
    await continue_run(runtime, state.run_id, options)


async def continue_run(runtime: Any, run_id: str, options: Any) -> None:
    """Resume the run and print the rest of it. If it pauses, print why and exit."""
    resume = _resume_pipeline if hasattr(runtime, "pipeline") else _resume_run
    if (await resume(runtime, run_id, options)).status == "paused":
        lines = format_pending_calls(await _load_pending_calls(runtime, run_id))
        click.echo("\n".join(lines) or "The run waits for a timer or a signal.")
        raise click.exceptions.Exit(PAUSED)


async def _load_pending_calls(runtime: Any, run_id: str) -> tuple[PendingCall, ...]:
    journal = getattr(runtime, "journal", None)
    stored_state, records = await journal.load(run_id) if journal else (None, ())
    return get_pending_calls(stored_state, records) if stored_state else ()


async def _resume_run(runtime: Any, run_id: str, options: Any) -> Any:
    printer = Printer(quiet=False)
    async with AsyncExitStack() as stack:
        stack.callback(printer.end_line)
        if isinstance(runtime, Agent):
            await stack.enter_async_context(runtime)
        events = await stack.enter_async_context(runtime.resume_stream(run_id, **options))
        async for event in events:
            printer.show(event)
        return await events.result()


async def _resume_pipeline(flow: Any, run_id: str, options: Any) -> Any:
    from ._flow_printing import watch

    result = await watch(flow.pipeline, flow.resume_stream(run_id, **options))
    if result.output:
        click.echo(inert(result.output))
    if result.status == "failed":
        raise click.ClickException(inert(f"The pipeline failed at {result.error}"))
    return result


def _select_calls(
    pending: tuple[PendingCall, ...], call_ids: tuple[str, ...], every: bool
) -> list[PendingCall]:
    calls_by_id = {call.id: call for call in pending}
    if call_ids and every:
        raise click.UsageError("Name calls or pass --all, not both.")
    if unknown_ids := [call_id for call_id in call_ids if call_id not in calls_by_id]:
        problem = f"No call {one_line(unknown_ids[0])} waits in this run."
    elif not call_ids and not every and len(pending) > 1:
        problem = "Several calls wait. Name them by the ids in brackets, or pass --all."
    else:
        return [calls_by_id[call_id] for call_id in call_ids or calls_by_id]
    raise click.ClickException("\n".join([problem, *format_pending_calls(pending)]))
