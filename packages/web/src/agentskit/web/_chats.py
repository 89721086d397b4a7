"""The chats that this process holds, each under its user."""

import asyncio
from collections import OrderedDict
from typing import Any
from urllib.parse import quote

from starlette.exceptions import HTTPException

from agentskit.core import ChatMemory, ConfigError, Runtime

from ._answers import AnswerPolicy
from ._chat import Chat
from ._listing import ChatEntry, list_journal_chats, list_stored_chats

PAGE_SIZE = 50
_TITLE_CHARS = 80


def session_of(user: str, chat_id: str) -> str:
    """A chat's key in the memory and the journal. No two users can arrive at the same one."""
    return f"web/{quote(user, safe='', errors='surrogatepass')}/{chat_id}"


class Chats:
    """Holds at most `limit` chats, and lets go of the least recently used that is at rest."""

    def __init__(
        self, runtime: Runtime[Any], memory: ChatMemory | None, limit: int, policy: AnswerPolicy
    ) -> None:
        if not hasattr(runtime, "resume"):
            raise ConfigError("A chat app needs a Runtime. Wrap the model: Agent(adapter).")
        if memory and runtime.memory:
            raise ConfigError("The agent has a memory already, so leave out memory=.")
        if policy.client_tools and getattr(runtime, "journal", True) is None:
            raise ConfigError("client_tools= pause the run, so give the runtime a journal=.")
        self._runtime, self._memory, self._limit, self._policy = runtime, memory, limit, policy
        self._held: OrderedDict[str, Chat] = OrderedDict()
        self._closing: set[asyncio.Task[None]] = set()

    def find(self, session: str) -> Chat:
        """The chat, to look at. Looking takes no room, so it cannot push another chat out."""
        return self._held.get(session) or Chat(self._runtime, session, self._memory, self._policy)

    def hold(self, session: str) -> Chat:
        """The chat, to act on before anything else is awaited."""
        if session not in self._held and len(self._held) >= self._limit:
            idle = next((key for key, chat in self._held.items() if not chat.busy), None)
            if idle is None:
                advice = "The server is running as many chats as it can. Try again shortly."
                raise HTTPException(503, advice, {"retry-after": "5"})
            closing = asyncio.create_task(self._held.pop(idle).close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
        chat = self._held[session] = self.find(session)
        self._held.move_to_end(session)
        return chat

    async def list_chats(
        self, user_id: str, query: str, after: tuple[float, str] | None
    ) -> list[ChatEntry]:
        """Up to `PAGE_SIZE + 1` chats with their titles, by descending time and session.

        Args:
            query: Words that a title must all contain, in any letter case.
            after: The time and session of the previous page's last chat.
        """
        prefix, words = session_of(user_id, ""), query.casefold().split()
        entries = [
            ChatEntry(session, chat.updated_at)
            for session, chat in self._held.items()
            if session.startswith(prefix)
        ]
        if journal := getattr(self._runtime, "journal", None):
            entries += await list_journal_chats(journal, prefix)
        if memory := self._memory or self._runtime.memory:
            entries += await list_stored_chats(memory, prefix)
        by_session = {entry.session: entry for entry in entries}
        page: list[ChatEntry] = []
        for key in sorted(((e.updated_at, e.session) for e in by_session.values()), reverse=True):
            if after and key >= after:
                continue
            entry = by_session[key[1]]
            title = await self._load_title(entry.session) if entry.title is None else entry.title
            if title is not None and all(word in title.casefold() for word in words):
                title = " ".join(title[:_TITLE_CHARS].split()) or "Attachment"
                page.append(ChatEntry(entry.session, entry.updated_at, title))
                if len(page) > PAGE_SIZE:
                    break
        return page

    async def _load_title(self, session: str) -> str | None:
        chat = self.find(session)
        if not chat.state.messages:
            await chat.refresh()
        return chat.state.messages[0].text if chat.state.messages else None

    async def aclose(self) -> None:
        """Stop every reply that is running."""
        held, self._held = self._held, OrderedDict()
        await asyncio.gather(*self._closing, *(chat.close() for chat in held.values()))
