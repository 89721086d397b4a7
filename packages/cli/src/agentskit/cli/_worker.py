"""`agentskit worker`: serve agents, pipelines and workflows, from a journal or Temporal."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from ._catalog import CatalogFlags, catalog_options, open_catalog
from ._flags import typed_flags
from ._journal_worker import has_journal, start_worker
from ._options import load_object
from ._run_context import load_context_option

if TYPE_CHECKING:
    from agentskit.temporal import Temporal


@click.command()
@click.argument("targets", nargs=-1, metavar="[MODULE:NAME]...")
@load_context_option
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="The most journaled runs that execute at once.",
)
@click.option(
    "--temporal",
    "address",
    metavar="ADDRESS",
    help="Serve Temporal at this host:port. Default: $TEMPORAL_ADDRESS, then localhost:7233.",
)
@click.option(
    "--builder",
    is_flag=True,
    help="Serve the builder's executions. Give the flags below as the builder has them.",
)
@catalog_options
def command(
    targets: tuple[str, ...],
    load_context: str | None,
    concurrency: int,
    address: str | None,
    builder: bool,
    flags: CatalogFlags,
) -> None:
    """Start, recover and wake the runs of agents, pipelines and workflows.

    If each MODULE:NAME has a journal, and no Temporal server is named, those journals are served.
    Otherwise Temporal is. What `Temporal.runtime` or `Temporal.flow` made brings its own settings,
    and for the rest $TEMPORAL_NAMESPACE, $TEMPORAL_API_KEY and $AGENTSKIT_REDIS (for live tokens)
    are read. Ctrl-C and SIGTERM let the calls under way finish.
    """
    import asyncio

    if not targets and not builder:
        raise click.UsageError("Name what to serve, such as: agentskit worker app:agent")
    if not builder and (given_flags := typed_flags(flags._fields)):
        raise click.UsageError(f"{given_flags[0]} needs --builder.")
    runtimes = [load_object(target) for target in targets]
    names_temporal = builder or address or os.environ.get("TEMPORAL_ADDRESS")
    if not names_temporal and all(map(has_journal, runtimes)):
        loader = load_object(load_context) if load_context else None
        start = partial(start_worker, runtimes, load_context=loader, concurrency=concurrency)
    elif given_flags := typed_flags(["load_context", "concurrency"]):
        raise click.UsageError(
            f"{given_flags[0]} needs a journal= on each MODULE:NAME, and no Temporal address."
        )
    else:
        temporal, served = _load_targets(targets, address)
        start = partial(_start_temporal_worker, temporal, served, flags if builder else None)
    asyncio.run(_serve_until_signal(start))


def create_temporal(address: str | None) -> Temporal:
    """The server at `address`, with the settings in the environment, where secrets belong."""
    from agentskit.temporal import Temporal

    return Temporal(
        address or os.environ.get("TEMPORAL_ADDRESS") or "localhost:7233",
        redis=os.environ.get("AGENTSKIT_REDIS") or None,
        namespace=os.environ.get("TEMPORAL_NAMESPACE") or "default",
        api_key=os.environ.get("TEMPORAL_API_KEY") or None,
    )


def _load_targets(targets: tuple[str, ...], address: str | None) -> tuple[Temporal, list[Any]]:
    from agentskit.flow import Flow
    from agentskit.runtime import Agent, Workflow
    from agentskit.temporal import TemporalFlow, TemporalRuntime

    served, connections = [], set()
    for target in targets:
        target_object = load_object(target)
        if isinstance(target_object, TemporalRuntime | TemporalFlow) and target_object.served:
            connections.add(target_object.temporal)
            target_object = target_object.served
        if not isinstance(target_object, Agent | Flow | Workflow):
            raise click.UsageError(
                f"{target} is a {type(target_object).__name__}, not an Agent, a Flow or a workflow."
            )
        served.append(target_object)
    if len(connections) > 1:
        raise click.UsageError("These use different Temporal objects. Start a worker for each.")
    if connections and address:
        raise click.UsageError("--temporal cannot change the Temporal that your module made.")
    return connections.pop() if connections else create_temporal(address), served


async def _start_temporal_worker(
    temporal: Temporal, served: list[Any], flags: CatalogFlags | None, stack: AsyncExitStack
) -> str:
    if flags:
        served = [*served, await stack.enter_async_context(open_catalog(flags))]
    await stack.enter_async_context(temporal.worker(*served))
    return f"Temporal at {temporal.address}"


async def _serve_until_signal(start: Callable[[AsyncExitStack], Awaitable[str]]) -> None:
    import asyncio
    import signal

    loop, stop_requested = asyncio.get_running_loop(), asyncio.Event()

    def request_stop(signal_number: int, _: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)  # A second signal ends the process at once.
        loop.call_soon_threadsafe(stop_requested.set)

    async with AsyncExitStack() as stack:
        source = await start(stack)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, request_stop)
        click.echo(f"The worker is ready, on {source}.")
        await stop_requested.wait()
        click.echo("Finishing the calls under way.", err=True)
