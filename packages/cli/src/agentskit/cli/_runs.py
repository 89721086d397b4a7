"""`agentskit runs`: list, inspect, decide on, cancel, delete and export journaled runs."""

import json
import shlex
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from ._journals import open_journal, upgrade_option
from ._options import get_module_path
from ._run_context import context_options
from ._terminal import inert, one_line

_STATUSES = ["queued", "running", "crashed", "paused", "completed", "failed", "cancelled"]
_SECONDS_PER_DAY = 86_400


def _parse_metadata(_: object, __: object, items: tuple[str, ...]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for item in items:
        key, separator, value = item.partition("=")
        if not separator or metadata.setdefault(key, value) != value:
            raise click.BadParameter(f"Expected KEY=VALUE, with each key once, not {item!r}.")
    return metadata


def _parse_cursor(_: object, __: object, cursor: str | None) -> tuple[str, float] | None:
    if cursor is None:
        return None
    try:
        updated_at, run_id = cursor.split(":", 1)
        return run_id, float(updated_at)
    except ValueError:
        raise click.BadParameter("Pass the cursor that the previous page printed.") from None


_agent_option = click.option(
    "--agent",
    required=True,
    metavar="MODULE:NAME",
    help="The agent, pipeline or workflow that made the run, imported from the current directory.",
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _journal_parameters[Command: Callable[..., Any]](command: Command) -> Command:
    command = click.option("--prefix", help="The key prefix of a Redis journal.")(command)
    return click.argument("journal")(command)


def _filter_options[Command: Callable[..., Any]](command: Command) -> Command:
    for parameter in (
        click.option(
            "--metadata",
            multiple=True,
            metavar="KEY=VALUE",
            callback=_parse_metadata,
            help="Only runs with this metadata item. Repeatable.",
        ),
        click.option("--session", help="Only the runs of this session."),
        click.option("--name", help="Only the runs of this agent, pipeline or workflow."),
    ):
        command = parameter(command)
    return command


def _decision_parameters[Command: Callable[..., Any]](command: Command) -> Command:
    for parameter in (
        context_options,
        click.option("--all", "every", is_flag=True, help="Decide on every waiting call."),
        _agent_option,
        click.argument("calls", nargs=-1),
        click.argument("run"),
    ):
        command = parameter(command)
    return command


@click.group()
def command() -> None:
    """List, inspect, approve, steer, fork, cancel, undo and export the runs in a journal.

    JOURNAL is a SQLite file, or a redis:// or postgresql:// URL. RUN is a run's id, or the
    start of it.
    """


@command.command("list")
@_journal_parameters
@click.option("--status", type=click.Choice(_STATUSES), help="Only runs with this status.")
@_filter_options
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True)
@click.option("--after", metavar="CURSOR", callback=_parse_cursor, help="Print the next page.")
@_json_option
@upgrade_option
def list_runs(
    journal: str,
    prefix: str | None,
    upgrade: bool,
    status: str | None,
    limit: int,
    after: tuple[str, float] | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """List the top-level runs in JOURNAL, newest first."""
    import asyncio
    from dataclasses import asdict

    from agentskit.core import RunState
    from agentskit.runtime.durable import get_status, iter_runs

    from ._run_queries import load_task
    from ._runs_printing import format_table

    filters["status"] = "running" if status == "crashed" else status
    filters["after"] = after and RunState(after[0], updated_at=after[1])
    states: list[RunState] = []

    async def load_page() -> list[tuple[RunState, str]]:
        async with open_journal(journal, prefix, upgrade) as store:
            async for state in iter_runs(store, limit + 1, **filters):
                states.extend([state] if status in {None, get_status(state)} else [])
                if len(states) > limit:
                    break
            return [(state, await load_task(store, state.run_id)) for state in states[:limit]]

    runs = asyncio.run(load_page())
    if as_json:
        rows = [asdict(state) | {"status": get_status(state), "task": task} for state, task in runs]
        click.echo(json.dumps(rows))
    else:
        _print_lines(format_table(runs) if runs else ["No runs."])
    if len(states) > limit:
        cursor = shlex.quote(f"{states[-2].updated_at!r}:{states[-2].run_id}")
        click.echo(inert(f"At least 1 more. For the next page, add --after {cursor}"), err=True)


@command.command("show")
@_journal_parameters
@click.argument("run")
@click.option("--full", is_flag=True, help="Show the instructions, and shorten nothing.")
@_json_option
@upgrade_option
def show_run(
    journal: str, prefix: str | None, upgrade: bool, run: str, full: bool, as_json: bool
) -> None:
    """Show what RUN and its child runs did, and what it waits for."""
    import asyncio

    from ._run_queries import RunTree, find_run, load_run_tree
    from ._runs_printing import encode_run, format_run

    async def load_tree() -> RunTree:
        async with open_journal(journal, prefix, upgrade) as store:
            return await load_run_tree(store, await find_run(store, run))

    tree = asyncio.run(load_tree())
    if tree.error:
        raise click.ClickException(one_line(tree.error))
    _print_lines([json.dumps(encode_run(tree))] if as_json else format_run(tree, full))


@command.command("approve")
@_journal_parameters
@_decision_parameters
def approve_calls(**parameters: Any) -> None:
    """Approve the waiting CALLS of RUN, and continue it here.

    If only one call waits, it need not be named. The exit code is 3 if the run pauses again.
    """
    import asyncio

    from ._runs_decisions import decide_calls

    asyncio.run(decide_calls(None, **parameters))


@command.command("deny")
@_journal_parameters
@_decision_parameters
@click.option("--reason", default="", help="What the model is told.")
def deny_calls(reason: str, **parameters: Any) -> None:
    """Deny the waiting CALLS of RUN, and continue it here.

    If only one call waits, it need not be named. The exit code is 3 if the run pauses again.
    """
    import asyncio

    from ._runs_decisions import decide_calls

    asyncio.run(decide_calls(reason, **parameters))


@command.command()
@_journal_parameters
@click.argument("run")
@click.option("--agent", metavar="MODULE:NAME", help="The run's agent, to cancel its A2A tasks.")
@context_options
def cancel(**parameters: Any) -> None:
    """End RUN and its child runs, in whichever process they run. This is final."""
    import asyncio

    from ._runs_effects import cancel_named_run

    click.echo(one_line(f"Cancelled {asyncio.run(cancel_named_run(**parameters))}."))


@command.command("send")
@_journal_parameters
@click.argument("run")
@click.argument("text")
@_agent_option
@context_options
def send_message(**parameters: Any) -> None:
    """Send TEXT to the unfinished RUN, as a message from the user."""
    import asyncio

    from ._runs_steering import send_message

    asyncio.run(send_message(**parameters))


@command.command("fork")
@_journal_parameters
@click.argument("run")
@click.option("--step", type=int, required=True, help="How many of the model's replies to keep.")
@click.option("-m", "--message", help="A user's message to add before the next reply.")
@_agent_option
@context_options
def fork_run(**parameters: Any) -> None:
    """Copy the first steps of RUN to a new run, and continue that here.

    RUN and its session do not change. The exit code is 3 if the new run pauses.
    """
    import asyncio

    from ._runs_steering import fork_run

    asyncio.run(fork_run(**parameters))


@command.command("undo")
@_journal_parameters
@click.argument("run")
@_agent_option
@context_options
@click.option("--retry", multiple=True, metavar="ID", help="Repeat this interrupted reversal.")
@click.option("--takeover", is_flag=True, help="The worker that holds the run is dead.")
@click.option("-y", "--yes", is_flag=True, help="Undo without asking.")
def undo_run(**parameters: Any) -> None:
    """Reverse the effects of RUN, newest first, after showing the plan.

    The run can never be resumed afterwards. The exit code is 1 if a reversal has failed, or an
    outcome is unknown.
    """
    import asyncio

    from ._runs_effects import undo_named_run

    asyncio.run(undo_named_run(**parameters))


@command.command("check")
@_journal_parameters
@_agent_option
@context_options
@_json_option
@upgrade_option
def check_runs(**parameters: Any) -> None:
    """Report the unfinished runs that the current code would break.

    It also lists the recorded calls that would now be blocked or need approval. It calls no model
    and no tool, and writes nothing. The exit code is 1 if there is any finding.
    """
    import asyncio

    from ._runs_effects import check_journal

    asyncio.run(check_journal(**parameters))


@command.command("delete")
@_journal_parameters
@click.argument("run", required=False)
@_filter_options
@click.option(
    "--older-than",
    type=click.FloatRange(0),
    metavar="DAYS",
    help="Only completed, failed and cancelled runs that were last updated this long ago.",
)
@click.option("-y", "--yes", is_flag=True, help="Delete by filter without asking.")
def delete_runs(
    journal: str,
    prefix: str | None,
    run: str | None,
    older_than: float | None,
    yes: bool,
    **filters: Any,
) -> None:
    """Delete RUN, or the runs that match, with their child runs.

    Session history is kept. `erase_data` deletes that too.
    """
    import asyncio

    from agentskit.runtime.durable import iter_runs

    from ._run_queries import find_top_level_run

    has_filter = any(value not in (None, {}) for value in [older_than, *filters.values()])
    if (run is not None) == has_filter:
        raise click.UsageError("Pass either RUN, or --name, --session, --metadata or --older-than.")
    if has_filter and not yes:
        click.confirm("Delete every run that matches? This cannot be undone.", abort=True, err=True)
    before = None if older_than is None else time.time() - older_than * _SECONDS_PER_DAY

    async def delete_matches() -> int:
        async with open_journal(journal, prefix) as store:
            if run is not None:
                return await store.delete(run_id=(await find_top_level_run(store, run)).run_id)
            if filters["name"] is None and not filters["metadata"]:
                return await store.delete(session=filters["session"], before=before)
            deleted_count = 0
            async for state in iter_runs(store, **filters):
                deleted_count += await store.delete(run_id=state.run_id, before=before)
            return deleted_count

    click.echo(f"Runs deleted, including child runs: {asyncio.run(delete_matches()):,}.")


@command.command()
@_journal_parameters
@click.argument("run")
@_agent_option
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="tests",
    show_default=True,
    help="The directory to write in.",
)
@click.option("--name", help="The test's name. Default: the first words of the task.")
@click.option("--overwrite", is_flag=True, help="Replace files of the same name.")
@upgrade_option
def export(
    journal: str, prefix: str | None, upgrade: bool, run: str, agent: str, out: Path, **options: Any
) -> None:
    """Write RUN as a cassette, and a pytest file that replays it offline."""
    import asyncio

    from agentskit.testing import export_run

    from ._run_queries import find_run

    target = get_module_path(agent)

    async def export_test() -> tuple[Path, Path]:
        async with open_journal(journal, prefix, upgrade) as store:
            run_id = (await find_run(store, run)).run_id
            return await export_run(store, run_id, agent=target, folder=out, **options)

    test, cassette = asyncio.run(export_test())
    _print_lines(
        [
            f"Wrote {test} and {cassette}.",
            "The cassette holds the run's text, so read it before you commit it.",
            f"Run it with: pytest {test}",
        ]
    )


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(inert(line))
