"""`agentskit chat`: a conversation in the terminal, saved as it goes."""

import sys
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._agent import AgentFlags, agent_options, open_agent
from ._terminal import inert, one_line

if TYPE_CHECKING:
    from collections.abc import Sequence

    from agentskit.core import Journal
    from agentskit.tui import ChatView

_MAX_LISTED_RUNS = 1000
_LARGEST_COMPARED = 1024 * 1024  # bytes of a file that `write_file` is shown as a diff against


@click.command(short_help="Chat with an agent in the terminal.")
@agent_options
@click.option("-c", "--continue", "latest", is_flag=True, help="Reopen this folder's latest chat.")
@click.option("--session", metavar="NAME", help="Reopen the chat of this name, or start it.")
def command(flags: AgentFlags, latest: bool, session: str | None) -> None:
    """Chat in the terminal, with read-only access to the current folder.

    Chats, and calls that wait for approval, are saved for each folder in your user data folder.
    F1 lists the keys.
    """
    import asyncio

    if latest and session:
        raise click.UsageError("Give either --continue or --session.")
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("A chat needs a terminal. In a pipe or script, use `agentskit run`.")
    asyncio.run(_chat(flags, latest, session))


async def _chat(flags: AgentFlags, latest: bool, session: str | None) -> None:
    from agentskit.memory import SQLiteJournal, SQLiteMemory
    from agentskit.observability import price
    from agentskit.tui import ChatApp

    database = _database()
    async with (
        aclosing(SQLiteMemory(database)) as memory,
        aclosing(SQLiteJournal(database)) as journal,
        open_agent(flags, memory=memory, journal=journal) as agent,
    ):

        async def sessions() -> list[str]:
            stored = await (agent.memory or memory).sessions()
            return await _merge_open_sessions(getattr(agent, "journal", None), stored)

        saved = await sessions()  # An unusable store is better reported before the screen opens.
        if latest and not saved:
            raise click.ClickException("This folder has no saved chat. Leave out --continue.")
        app = ChatApp(
            agent,
            session=saved[0] if latest else session,
            memory=None if agent.memory else memory,
            sessions=sessions,
            pricing=price,
            # Where the tools of a user's own agent keep their files is not known.
            read_file=None if flags.agent else _current_text,
        )
        await app.run_async()
        await _print_unsaved(app.view, agent)
        if (name := app.view.chat.session) in await sessions():
            click.secho(f"Reopen this chat with --session {one_line(name)}", dim=True, err=True)
    raise click.exceptions.Exit(app.return_code or 0)


async def _merge_open_sessions(journal: Journal | None, stored: Sequence[str]) -> list[str]:
    """Sessions by their latest run, then the rest: an unfinished first turn is not in `stored`."""
    runs = await journal.runs(top_level=True, limit=_MAX_LISTED_RUNS) if journal else []
    paused = await journal.runs(status="paused") if journal else []
    known = set(stored)
    active = [r.session for r in [*runs, *paused] if r.status != "completed" or r.session in known]
    return list(dict.fromkeys(filter(None, [*active, *stored])))


async def _print_unsaved(view: ChatView, agent: Any) -> None:
    """Mending a wrong key means quitting, which should not cost the user what they wrote."""
    from agentskit.core import AgentsKitError

    state = view.chat.state
    runs = []
    with suppress(AgentsKitError):  # The store may be why the user has quit.
        runs = await getattr(agent, "list_open_turns", agent.paused)(view.chat.session)
    saved = [message for run in runs for message in (*run.messages, *run.queued)]
    texts = [
        message.text
        for message in (*state.messages, *state.queued)
        if message.role == "user" and not message.run_id and message not in saved
    ]
    if unsaved := "\n\n".join(filter(str.strip, [*texts, view.composer.text])):
        click.secho("Not saved:", dim=True, err=True)
        click.echo(inert(unsaved), err=True)


def _database() -> Path:
    """One for each folder: a waiting call's relative paths would mean other files elsewhere."""
    from hashlib import blake2b

    from platformdirs import user_data_path

    folder = Path.cwd()
    name = f"{folder.name[:40]}-{blake2b(bytes(folder), digest_size=8).hexdigest()}.db"
    return user_data_path("agentskit", appauthor=False) / "chats" / name


def _current_text(path: str) -> str | None:
    try:
        file = Path(path).resolve()
        is_ours = file.is_relative_to(Path.cwd()) and file.is_file()
        if is_ours and file.stat().st_size <= _LARGEST_COMPARED:
            return file.read_text("utf-8-sig")
    except OSError, ValueError, RuntimeError:  # unreadable, not text, or a loop of links
        pass
    return None
