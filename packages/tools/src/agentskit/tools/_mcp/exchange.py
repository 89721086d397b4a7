"""A request in flight, with the progress and the elicitations that arrive during it.

Before the 2026-07-28 revision a server elicits by sending a request of its own while the call
stays open. An `Exchange` keeps that call alive while its run is paused.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any

from mcp import types

from .deadline import UserWait

MAX_QUEUED_EVENTS = 1000
MAX_UNASSIGNED_ELICITATIONS = 100

_current_exchange = ContextVar["Exchange | None"]("mcp_exchange", default=None)


@dataclass(eq=False)
class Elicitation:
    """A server's open request for input, and the exchanges that may have caused it."""

    params: types.ElicitRequestParams
    candidates: set[Exchange]
    answer: asyncio.Future[types.ElicitResult] = field(default_factory=asyncio.Future)


class Exchange:
    """One request. All of its methods run on the connection's event loop.

    `run_id` is `None` for a request outside a tool call, which has no user to ask.
    """

    task: asyncio.Task[Any]

    def __init__(self, run_id: str | None) -> None:
        self.run_id = run_id
        self.user_wait = UserWait()
        self.redact: Callable[[str], str] = str  # Removes the tokens of the connection.
        self._events: deque[str | Elicitation] = deque()
        self._waiter: asyncio.Future[None] | None = None

    def start(self, request: Coroutine[Any, Any, Any]) -> None:
        """Run `request` in a task."""
        self.task = asyncio.create_task(self._run(request), eager_start=True)

    async def get_event(self) -> str | Elicitation | None:
        """The next progress message or elicitation, or `None` once `task` is done."""
        while not self._events:
            if self.task.done():
                return None
            self._waiter = asyncio.Future()
            await self._waiter
        return self._events.popleft()

    async def cancel(self) -> None:
        """Cancel the request, which notifies the server."""
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)

    async def report_progress(
        self, progress: float, total: float | None, message: str | None
    ) -> None:
        """The SDK's `progress_callback`."""
        if len(self._events) < MAX_QUEUED_EVENTS:  # No one reads them while the run is paused.
            self.add_event(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

    def add_event(self, event: str | Elicitation) -> None:
        """Queue an event for `get_event`."""
        self._events.append(event)
        self._wake_reader()

    async def _run(self, request: Coroutine[Any, Any, Any]) -> Any:
        try:
            return await request
        finally:
            self._wake_reader()

    def _wake_reader(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class ElicitationRouter:
    """Finds the call that each elicitation on a connection belongs to.

    Over streamable HTTP it arrives on the call's own response stream. Over stdio nothing links
    the two, so it is found by elimination: the call that elicits cannot finish without an answer.
    One run must never be shown another run's question, so an ambiguous one is cancelled.
    """

    def __init__(self) -> None:
        self._exchanges: set[Exchange] = set()
        self._unassigned: list[Elicitation] = []
        self._assigned: dict[Elicitation, Exchange] = {}

    def add_exchange(self, exchange: Exchange) -> Token[Exchange | None]:
        """Register the request that the current task is about to send, in a `with`."""
        self._exchanges.add(exchange)
        return _current_exchange.set(exchange)

    def remove_exchange(self, exchange: Exchange) -> None:
        """Unregister a request that has ended."""
        self._exchanges.discard(exchange)
        if self._unassigned:
            self._assign_elicitations()

    async def handle_request(
        self, context: Any, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        """The SDK's `elicitation_callback`."""
        if len(self._unassigned) >= MAX_UNASSIGNED_ELICITATIONS:
            return types.ElicitResult(action="cancel")
        if sender := _current_exchange.get():
            candidates = {sender}
        else:
            candidates = self._exchanges.difference(self._assigned.values()) or {*self._exchanges}
        elicitation = Elicitation(params, candidates)
        self._unassigned.append(elicitation)
        self._assign_elicitations()
        try:
            return await elicitation.answer
        finally:
            self._assigned.pop(elicitation, None)
            if elicitation in self._unassigned:
                self._unassigned.remove(elicitation)

    def _assign_elicitations(self) -> None:
        for elicitation in self._unassigned:
            elicitation.candidates &= self._exchanges
        for elicitation in reversed(list(self._unassigned)):
            candidates = elicitation.candidates
            rivals = [other for other in self._unassigned if other.candidates <= candidates]
            if len(rivals) < len(candidates):
                continue  # A candidate has not elicited, and may yet finish.
            self._unassigned.remove(elicitation)
            run_ids = {exchange.run_id for exchange in candidates}
            if len(run_ids) != 1 or None in run_ids:
                if not elicitation.answer.done():
                    elicitation.answer.set_result(types.ElicitResult(action="cancel"))
                continue
            # Within one run any pairing is safe: an answer goes to the request that it answers.
            exchange = self._assigned[elicitation] = next(iter(candidates))
            exchange.add_event(elicitation)
            for other in self._unassigned:
                if len(other.candidates) > 1:
                    other.candidates.discard(exchange)
