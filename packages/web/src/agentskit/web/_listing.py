"""One user's chats, at a cost that does not grow with other users or with a chat's length."""

from dataclasses import dataclass
from typing import Any

from agentskit.core import ChatMemory, Journal, RunStatus

_OWNER_KEY = "web_chat_owner"
_OPEN_STATUSES: tuple[RunStatus, ...] = ("paused", "running", "failed", "cancelled")


@dataclass(frozen=True, slots=True)
class ChatEntry:
    """A chat in the list. A `title` of `None` must be read from the chat's messages."""

    session: str
    updated_at: float
    title: str | None = None


def create_listing_metadata(session: str) -> dict[str, str]:
    """Indexes a run by its user, for a chat that is not yet in the memory."""
    return {_OWNER_KEY: session.rpartition("/")[0]}


async def list_stored_chats(memory: ChatMemory, prefix: str) -> list[ChatEntry]:
    """The sessions in `memory` whose ids start with `prefix`."""
    if list_sessions := getattr(memory, "list_sessions", None):
        infos: list[Any] = await list_sessions(prefix=prefix)
        return [ChatEntry(info.session, info.updated_at, info.title) for info in infos]
    # The `ChatMemory` contract gives only an order, so ranks stand in for times.
    sessions = [session for session in await memory.sessions() if session.startswith(prefix)]
    return [ChatEntry(session, rank) for rank, session in enumerate(reversed(sessions))]


async def list_journal_chats(journal: Journal, prefix: str) -> list[ChatEntry]:
    """The sessions under `prefix` whose first turn has a run that did not complete."""
    # Runs of format version 1 have neither a name nor metadata.
    runs = list(await journal.runs(status="paused", name=""))
    for status in _OPEN_STATUSES:
        runs += await journal.runs(status=status, metadata=create_listing_metadata(prefix))
    return [
        ChatEntry(run.session, run.updated_at)
        for run in sorted(runs, key=lambda run: run.updated_at)
        if run.session and run.session.startswith(prefix)
    ]
