"""`agentskit inspect`: a journal's runs in the browser."""

import click

from ._journals import open_journal, upgrade_option
from ._options import get_module_path, load_agent
from ._run_context import context_options, create_context_loader
from ._server_options import get_token, server_options


@click.command()
@click.argument("journal")
@click.option("--prefix", help="The key prefix of a Redis journal.")
@click.option(
    "--agent",
    "import_paths",
    multiple=True,
    metavar="MODULE:NAME",
    help="An agent, pipeline or workflow whose runs may be changed. Repeatable.",
)
@context_options
@server_options(3002)
@upgrade_option
def command(
    journal: str,
    prefix: str | None,
    import_paths: tuple[str, ...],
    context: str | None,
    load_context: str | None,
    port: int,
    host: str,
    upgrade: bool,
) -> None:
    """See and steer a journal's runs in the browser.

    JOURNAL is a SQLite file, or a redis:// or postgresql:// URL. Without --agent, the inspector
    is read-only.
    """
    import asyncio
    from contextlib import AsyncExitStack

    from agentskit.builder import InspectorApp
    from agentskit.runtime import Agent
    from agentskit.runtime.durable import get_program
    from agentskit.web import serve

    token = get_token(host)
    runtimes = {path: load_agent(path) for path in import_paths}
    context_loader = create_context_loader(context, load_context)

    def announce_url(url: str) -> None:
        click.echo(f"The inspector is at {url}{'/?token=$AGENTSKIT_TOKEN' if token else ''}")
        advice = "" if runtimes else "It is read-only: pass --agent to act on runs. "
        click.secho(f"{advice}Press Ctrl-C to stop.", dim=True, err=True)

    def announce_copy() -> None:
        click.echo("The journal has format 1, so a copy is shown, without later changes.", err=True)

    async def run_server() -> None:
        async with AsyncExitStack() as stack:
            # An agent's own journal would upgrade the store at its first action.
            may_upgrade = upgrade or bool(runtimes)
            store = await stack.enter_async_context(
                open_journal(journal, prefix, may_upgrade, announce_copy)
            )
            await store.runs(limit=1)  # An unreachable store is reported now.
            for runtime in runtimes.values():
                if isinstance(runtime, Agent):
                    stack.push_async_callback(runtime.aclose)
            app = InspectorApp(
                store,
                [*runtimes.values()],
                load_context=context_loader,
                import_paths={
                    get_program(runtime).name: get_module_path(path)
                    for path, runtime in runtimes.items()
                },
                token=token,
            )
            await serve(app, host=host, port=port, on_ready=announce_url)

    asyncio.run(run_server())
