"""`agentskit flow`: pipeline files in the terminal."""

import sys
from typing import TYPE_CHECKING, Any

import click

from ._catalog import CatalogFlags, catalog_options, open_catalog
from ._endings import PAUSED
from ._input import piped_text
from ._options import context_option, load_object
from ._terminal import inert

if TYPE_CHECKING:
    from agentskit.flow import FlowResult, Pipeline

_file_argument = click.argument("file", type=click.Path(exists=True, dir_okay=False))


@click.group()
def command() -> None:
    """Check and run pipeline files."""


@command.command()
@_file_argument
@click.option("--json", "json_output", is_flag=True, help="Print the pipeline as JSON.")
def check(file: str, json_output: bool) -> None:
    """Check the fields and the graph of FILE, without running anything."""
    from agentskit.flow import dumps

    pipeline = _load(file)
    summary = f"{len(pipeline.nodes)} nodes, {len(pipeline.edges)} edges, no problems.\n"
    click.echo(dumps(pipeline, "json") if json_output else summary, nl=False)


@command.command()
@_file_argument
@click.argument("words", metavar="[INPUT]", nargs=-1)
@catalog_options
@click.option("--functions", metavar="MODULE:NAME", help="A dict of what function nodes call.")
@click.option("--concurrency", default=16, show_default=True, type=click.IntRange(1))
@click.option(
    "--db",
    type=click.Path(dir_okay=False),
    help="Keep progress in this SQLite file, so that --run-id can continue the run.",
)
@click.option("--run-id", metavar="ID", help="Name the run, or continue the one with this name.")
@click.option("--approve", multiple=True, metavar="ID", help="Approve what the run waits for.")
@click.option("--deny", multiple=True, metavar="ID", help="Deny what the run waits for.")
@click.option(
    "--result",
    "results",
    nargs=2,
    multiple=True,
    metavar="ID TEXT",
    help="Give the result of what the run waits for.",
)
@context_option
@click.option("--takeover", is_flag=True, help="Continue a killed run without waiting 30 s.")
@click.option("--json", "json_output", is_flag=True, help="Print the result as one JSON object.")
def run(file: str, words: tuple[str, ...], json_output: bool, **options: Any) -> None:
    """Run the pipeline in FILE on INPUT, or on piped text.

    The output goes to standard output, and progress to standard error. The exit code is 1 if a
    node failed, and 3 if the run waits for a decision that no one was there to give.
    """
    import asyncio

    from ._flow_printing import as_json, how_to_continue

    pipeline = _load(file)
    if options["run_id"] and not options["db"]:
        raise click.UsageError("--run-id needs --db, the file that keeps the run.")
    options["results"] = dict(options["results"])
    result = asyncio.run(_run(pipeline, " ".join(words), **options))
    if json_output:
        click.echo(as_json(result))
    elif result.output:
        click.echo(inert(result.output))
    if result.status != "completed":
        click.echo(how_to_continue(result, options["db"]), err=True)
        raise click.exceptions.Exit(PAUSED if result.status == "paused" else 1)


def _load(file: str) -> Pipeline:
    from agentskit.flow import PipelineError, load

    try:
        return load(file)
    except PipelineError as error:
        raise click.ClickException(inert(f"{file}:\n{error}")) from None


def _piped_input(run_id: str | None) -> str:
    if (text := piped_text()).strip():
        return text
    unknown = f"There is no run {run_id!r} to continue. " if run_id else ""
    raise click.UsageError(f'{unknown}Give an input, such as: agentskit flow run FILE "Your text"')


async def _run(
    pipeline: Pipeline,
    text: str,
    *,
    flags: CatalogFlags,
    functions: str | None,
    concurrency: int,
    db: str | None,
    run_id: str | None,
    **options: Any,
) -> FlowResult:
    import os
    from contextlib import AsyncExitStack

    from agentskit.flow import Flow
    from agentskit.memory import InMemoryJournal, SQLiteJournal
    from agentskit.runtime import Agent

    from ._flow_printing import ask, watch

    options["context"] = context = options["context"] and load_object(options["context"])
    async with AsyncExitStack() as stack:
        journal = await stack.enter_async_context(SQLiteJournal(db) if db else InMemoryJournal())
        if not text and not (run_id and (await journal.load(run_id))[0]):
            text = _piped_input(run_id)
        agents = None
        if any(node.kind == "agent" for node in pipeline.nodes):
            named = [node.model for node in pipeline.nodes if node.model]
            catalog = await stack.enter_async_context(open_catalog(flags, named))
            agents = catalog.agents(pipeline, Agent, journal=journal)
        known = load_object(functions) if functions else {}
        flow = Flow(pipeline, agents, functions=known, journal=journal, concurrency=concurrency)
        if not run_id:
            run_id = os.urandom(6).hex()
            if db:
                click.secho(f"The run id is {run_id}.", dim=True, err=True)
        if not text:
            result = await watch(pipeline, flow.resume_stream(run_id, **options))
        else:
            result = await watch(pipeline, flow.stream(text, run_id=run_id, **options))
        while result.pending and sys.stdin and sys.stdin.isatty():
            answers = ask(pipeline, result) | {"context": context}
            result = await watch(pipeline, flow.resume_stream(result, **answers))
        return result
