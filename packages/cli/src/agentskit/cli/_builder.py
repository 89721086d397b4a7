"""`agentskit builder`: the pipeline editor and its API."""

import os

import click

from ._catalog import CatalogFlags, catalog_options, open_catalog
from ._server_options import server_options
from ._worker import create_temporal


@click.command()
@server_options(3001)
@click.option(
    "--db",
    default="builder.db",
    show_default=True,
    type=click.Path(dir_okay=False),
    help="The SQLite file that holds pipelines and executions.",
)
@click.option(
    "--temporal",
    metavar="ADDRESS",
    help="Send executions through this Temporal server to `agentskit worker --builder`.",
)
@catalog_options
def command(port: int, host: str, db: str, temporal: str | None, flags: CatalogFlags) -> None:
    """Build and run pipelines in the browser.

    Pipelines can use only the models, tools and skills that these flags offer. Executions that
    were unfinished when the server stopped go on when it starts.
    """
    import asyncio

    from agentskit.builder import create_app, serve

    token = os.environ.get("AGENTSKIT_TOKEN") or None

    def announce(url: str) -> None:
        click.echo(f"The builder is at {url}")
        if token:
            click.echo("In a browser, add /?token= and the value of AGENTSKIT_TOKEN.", err=True)

    async def run() -> None:
        executor = None
        if temporal:
            server = create_temporal(temporal)
            await server.client()  # A wrong address is reported now, not at the first execution.
            executor = server.executor()
        async with open_catalog(flags) as catalog:
            app = create_app(catalog, db, token=token, executor=executor)
            await serve(app, host=host, port=port, on_ready=announce)

    asyncio.run(run())
