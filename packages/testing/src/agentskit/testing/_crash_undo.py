"""Judging a run's `undo` functions by what they do to the listed effects."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

type Listing = Counter[str]


class UndoAudit:
    """Lists the effects around the calls and the reversals of a run that does not crash.

    The listing may be a state, from which a reversal removes an item, or an append-only ledger.
    """

    def __init__(self, list_effects: Callable[[], Awaitable[Listing]]) -> None:
        self._list_effects = list_effects
        self._initial: Listing = Counter()
        self._irreversible: set[str] = set()
        self._reversals: list[tuple[str, Listing, Listing]] = []

    async def start(self) -> None:
        """Note what is listed before the run."""
        self._initial = await self._list_effects()

    async def observe_call(self, effect: Awaitable[Any]) -> Any:
        """Await a call that has no `undo`. Whatever it changes is not expected to be restored."""
        before = await self._list_effects()
        try:
            return await effect
        finally:
            after = await self._list_effects()
            self._irreversible |= {*(before - after), *(after - before)}

    async def observe_reversal(self, name: str, reversal: Awaitable[Any]) -> Any:
        """Await a reversal."""
        before = await self._list_effects()
        result = await reversal
        self._reversals.append((name, before, await self._list_effects()))
        return result

    def iter_problems(self) -> Iterator[str]:
        """What the reversals have done wrong."""
        if not self._reversals:
            return
        applied, final = self._reversals[0][1], self._reversals[-1][2]
        for name, before, after in self._reversals:
            if before == after:
                yield f"the undo of {name} changed nothing"
            for item in (after - before).keys() & (applied - self._initial).keys() & before.keys():
                yield f"the undo of {name} applied {item} again"
        if not applied - final:
            return  # In a ledger, nothing says which entry cancels which.
        for item in (self._initial & applied) - final:
            yield f"undoing the run removed {item}, which the run had not added"
        for item in final - self._initial:
            if item not in self._irreversible and (item in applied or not self._irreversible):
                yield f"undoing the run left {item}"
