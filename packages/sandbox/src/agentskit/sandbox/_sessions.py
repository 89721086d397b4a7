"""One sandbox for each session, so that users never see each other's files."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from agentskit.core import ConfigError, Sandbox, ToolContext, ToolError

from ._monty import Monty

logger = logging.getLogger("agentskit")

_MOST_EVICTED = 100_000


class SessionSandboxes:
    """Makes a sandbox for each session with `factory`, and keeps it between calls.

    Past `max_sessions`, idle sandboxes are closed and their files lost: first those of runs that
    had no session, then the least recently used. The session's next tool call fails and says so,
    rather than running in an empty folder. Sandboxes last no longer than this process.
    """

    def __init__(self, factory: Callable[[], Sandbox] = Monty, *, max_sessions: int = 1000) -> None:
        if not callable(factory):
            raise ConfigError(
                "One sandbox would share its files between all users. Pass a class or function "
                f"that makes one, such as {type(factory).__name__}; to share on purpose, pass "
                "`lambda: sandbox`."
            )
        self.factory = factory
        self._max_sessions = max_sessions
        self._open: dict[Hashable, Sandbox] = {}  # Least recently used first.
        self._evicted: dict[Hashable, None] = {}  # Those not yet told, oldest first.
        self._users: Counter[Hashable] = Counter()

    @asynccontextmanager
    async def use(self, session: Hashable) -> AsyncIterator[Sandbox]:
        """The session's sandbox, which is not evicted during the block."""
        sandbox = self._open.pop(session) if session in self._open else self.factory()
        self._open[session] = sandbox
        self._evicted.pop(session, None)
        self._users[session] += 1
        try:
            await self._make_room()
            yield sandbox
        finally:
            self._users -= Counter([session])

    def for_call(self, call: ToolContext, /) -> AbstractAsyncContextManager[Sandbox]:
        """`use` for a tool: the sandbox of the call's session, or of its run if it has none."""
        session = call.session or ("run", call.run_id)
        if session in self._evicted:
            del self._evicted[session]
            raise ToolError(
                "Nothing ran: the sandbox was closed while idle, and its files are gone. "
                "The next call can start again."
            )
        return self.use(session)

    async def discard(self, session: Hashable) -> None:
        """Close the session's sandbox, if it has one. A failure to close is only logged."""
        others = self._has_other_sessions(session)
        sandbox = self._open.pop(session, None)
        if not others and (close := getattr(sandbox, "aclose", None)):
            try:
                await close()
            except Exception:
                logger.warning("A sandbox could not be closed.", exc_info=True)

    async def aclose(self) -> None:
        """Close every sandbox."""
        for session in list(self._open):
            await self.discard(session)

    def _has_other_sessions(self, session: Hashable) -> bool:
        sandbox = self._open.get(session)
        return sum(other is sandbox for other in self._open.values()) > 1

    def _files_outlast(self, session: Hashable) -> bool:
        return getattr(self._open[session], "shared", False) or self._has_other_sessions(session)

    async def _make_room(self) -> None:
        while len(self._open) > self._max_sessions:
            if not (idle := [key for key in self._open if key not in self._users]):
                return
            session = min(idle, key=lambda key: isinstance(key, str))
            if isinstance(session, str) and not self._files_outlast(session):
                self._evicted[session] = None
                if len(self._evicted) > _MOST_EVICTED:
                    del self._evicted[next(iter(self._evicted))]
            await self.discard(session)
