"""`agentskit serve`: an agent in the browser, and for useChat and AG-UI clients."""

from pathlib import Path
from typing import Any

import click

from ._agent import AgentFlags, agent_options, open_agent
from ._journal_worker import has_journal
from ._server_options import get_token, server_options

_DEFAULT_DB = Path(".agentskit/web/chats.db")


@click.command()
@server_options(8000)
@click.option(
    "--origin",
    "origins",
    multiple=True,
    metavar="URL",
    help="Let the pages of this site call the server, such as http://localhost:3000.",
)
@click.option(
    "--db",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"The SQLite file for chats, unless --agent has a memory. Default: {_DEFAULT_DB}",
)
@click.option("--a2a", is_flag=True, help="Also serve the agent to other agents, over A2A.")
@agent_options
def command(
    flags: AgentFlags, host: str, port: int, origins: tuple[str, ...], db: Path | None, a2a: bool
) -> None:
    """Chat with an agent in the browser.

    The server also speaks the Vercel AI SDK's protocol at /api/chat, and AG-UI at /api/ag-ui.
    If $AGENTSKIT_TOKEN is set, every caller must give it.
    """
    import asyncio
    from contextlib import nullcontext

    from agentskit.memory import SQLiteJournal, SQLiteMemory
    from agentskit.runtime import Worker
    from agentskit.web import ChatApp, serve

    token = get_token(host)

    def announce(url: str) -> None:
        click.echo(f"Chat at {url}{'/?token=$AGENTSKIT_TOKEN' if token else ''}")
        click.secho("Press Ctrl-C to stop.", dim=True, err=True)

    async def run() -> None:
        async with (
            SQLiteMemory(db or _DEFAULT_DB) as memory,
            SQLiteJournal(db or _DEFAULT_DB) as journal,
            open_agent(flags, memory=memory, journal=journal) as agent,
        ):
            if agent.memory in (None, memory):
                if not db:
                    _make_private(_DEFAULT_DB.parent)
                await memory.load("")  # A file that cannot be used is reported before serving.
            elif db:
                raise click.UsageError("--db cannot replace the memory that the agent has.")
            app: Any = ChatApp(
                agent,
                memory=None if agent.memory else memory,
                title="AgentsKit",
                token=token,
                origins=origins,
            )
            if a2a:
                from agentskit.a2a import A2AApp

                app = A2AApp(agent, token=token, origins=origins, fallback=app)
            async with Worker([agent]) if has_journal(agent) else nullcontext():
                await serve(app, host=host, port=port, on_ready=announce)

    asyncio.run(run())


def _make_private(folder: Path) -> None:
    """Chats quote whatever the agent has read, so git must not pick them up."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        message = f"Cannot write to {folder}: {error.strerror}. Name another file with --db."
        raise click.ClickException(message) from None
