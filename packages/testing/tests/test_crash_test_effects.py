"""`crash_test` exercises `reconcile` and `undo`, and catches wrong ones."""

import pytest

from agentskit.core import ToolContext
from agentskit.runtime import Agent, EffectNotApplied, step, workflow
from agentskit.testing import CrashTestFailed, ScriptedAdapter, calls, crash_test
from agentskit.tools import tool


class Hotel:
    def __init__(self):
        self.reset()

    def reset(self):
        self.rooms = [("another key", "lobby")]

    def list_rooms(self):
        return [room for _, room in self.rooms]

    async def book(self, room: str, context: ToolContext) -> str:
        self.rooms.append((context.idempotency_key, room))
        return "booked"

    async def find(self, room: str, context: ToolContext):
        if (context.idempotency_key, room) not in self.rooms:
            raise EffectNotApplied
        return "booked"

    async def cancel(self, room: str, context: ToolContext):
        self.rooms.remove((context.idempotency_key, room))

    async def run_crash_test(self, kind, has_effects=True, **options):
        book = step(self.book, **options) if kind == "workflow" else None

        @workflow
        async def book_rooms(run, task: str) -> None:
            for room in "ab":
                await run.run_step(room, book, room)

        def create_agent():
            adapter = ScriptedAdapter([calls("book", room="a"), calls("book", room="b"), "Done"])
            return Agent(adapter, tools=[tool(self.book, **options)])

        runtime = create_agent() if kind == "agent" else book_rooms
        effects = self.list_rooms if has_effects else None
        return await crash_test(runtime, "Go", effects=effects, reset=self.reset)


pytestmark = pytest.mark.parametrize("kind", ["agent", "workflow"])


async def test_correct_functions_pass_and_a_reconciled_call_needs_no_operator(kind):
    hotel = Hotel()
    forward = await hotel.run_crash_test(kind, reconcile=hotel.find)
    report = await hotel.run_crash_test(kind, reconcile=hotel.find, undo=hotel.cancel)
    assert (forward.needs_operator, report.needs_operator) == ((), ("undo of book",))
    assert report.boundaries >= forward.boundaries + 8


@pytest.mark.parametrize("has_effects", [True, False])
async def test_a_wrong_reconcile_is_caught(kind, has_effects):
    async def find_nothing():
        raise EffectNotApplied

    async def find_anything():
        return "booked"

    for function, problem in [(find_nothing, "repeated effect"), (find_anything, "lost effect")]:
        with pytest.raises(CrashTestFailed, match=problem):
            await Hotel().run_crash_test(kind, has_effects, reconcile=function)


async def test_a_wrong_undo_is_caught(kind):
    hotel = Hotel()
    for undo, problem in [
        (lambda: None, "changed nothing"),
        (lambda: hotel.rooms.pop(0), "removed \"?'lobby'"),
        (hotel.book, "applied \"?'b'\"? again"),
        (lambda: 1 / 0, "failed: ZeroDivisionError"),
    ]:
        with pytest.raises(CrashTestFailed, match=problem):
            await hotel.run_crash_test(kind, undo=undo)


async def test_an_undo_that_is_wrongly_declared_retry_safe_is_caught(kind):
    hotel = Hotel()

    async def refund(room: str):
        hotel.rooms.append(("", f"refund of {room}"))

    assert await hotel.run_crash_test(kind, undo=refund)
    decorator = tool if kind == "agent" else step
    with pytest.raises(CrashTestFailed, match="repeated effect"):
        await hotel.run_crash_test(kind, undo=decorator(refund, retry_safe=True))
