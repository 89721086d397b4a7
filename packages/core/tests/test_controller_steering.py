"""`ChatController.steer`, and chats that share a turn while it runs."""

import asyncio
from contextlib import suppress

import pytest

from agentskit.core import ChatController, ConflictError, ServerError
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import create_ask_user_tool, tool
from support.agents import forever, results, texts
from support.web import Held


@pytest.fixture(params=["no journal", "journal"])
def stores(request):
    journal = InMemoryJournal() if request.param == "journal" else None
    return {"memory": InMemoryMemory(), "journal": journal}


async def start_turn(chat, text):
    sending = asyncio.create_task(chat.send(text))
    while not chat.state.text:
        await asyncio.sleep(0)
    return sending


async def test_a_message_at_any_moment_is_stored_once_or_refused(stores):
    outcomes = set()
    for pass_count in range(70):
        chat = ChatController(Agent(ScriptedAdapter(lambda _: "Ok"), **stores))
        sending, expected = asyncio.create_task(chat.send("One")), ["One", "Ok"]
        for _ in range(pass_count):
            await asyncio.sleep(0)
        with suppress(ConflictError):
            await chat.steer("Two")
            expected += ["Two", "Ok"]
        await sending
        assert texts(await stores["memory"].load(chat.session)) == expected
        assert (texts(chat.state.messages), chat.state.queued) == (expected, ())
        outcomes.add(len(expected))
    assert outcomes == {2, 4}


@pytest.mark.parametrize("action", ["send", "retry"])
async def test_a_queued_message_outlives_a_stop(stores, action):
    chat = ChatController(Agent(model := Held(), **stores), session="s")
    sending = await start_turn(chat, "One")
    await chat.steer("Two")
    await asyncio.gather(chat.stop(), sending)
    assert texts(chat.state.queued) == ["Two"]
    model.release.set()
    await (chat.send("Three") if action == "send" else chat.retry())
    said = [each.text for each in await stores["memory"].load("s") if each.role == "user"]
    assert (said, chat.state.queued) == (["One", "Two", "Three"][: 3 - (action == "retry")], ())


async def test_a_queued_message_is_there_after_a_failure_and_a_restart():
    async def reply(_):
        await asyncio.sleep(0.01)
        await chat.steer("Two")
        return ServerError("Down")

    stores = {"memory": InMemoryMemory(), "journal": InMemoryJournal()}
    await (chat := ChatController(Agent(ScriptedAdapter(reply), **stores), session="s")).send("One")
    await ChatController(Agent(ScriptedAdapter(["Ok"]), **stores), session="s").send("Three")
    assert texts(await stores["memory"].load("s")) == ["One", "Two", "Three", "Ok"]


async def test_a_turn_that_is_extended_as_it_is_stored_can_still_pause():
    class SteeringMemory(InMemoryMemory):
        async def append(self, session, messages, /, *, expected):
            if not expected:
                await chat.steer("Pay")
            return await super().append(session, messages, expected=expected)

    pay = tool(name="pay", requires_confirmation=True)(lambda: None)
    model = ScriptedAdapter(["Hello", calls("pay"), "Paid"])
    agent = Agent(model, tools=[pay], memory=SteeringMemory(), journal=InMemoryJournal())
    await (chat := ChatController(agent, session="s")).send("Hi")
    await chat.load()
    await chat.approve(chat.state.pending[0].id)
    assert texts(await agent.memory.load("s")) == ["Hi", "Hello", "Pay", "", "", "Paid"]


async def test_a_live_turn_is_not_taken_over_by_another_chat():
    agent = Agent(model := Held(), memory=InMemoryMemory(), journal=InMemoryJournal())
    first, second = (ChatController(agent, session="s") for _ in range(2))
    sending = await start_turn(first, "One")
    with pytest.raises(ConflictError, match="Stop the last turn"):
        await second.send("Other")
    for action in (second.retry, second.regenerate):
        await action()
        assert isinstance(second.state.error, ConflictError)
    await second.steer("Two")
    model.release.set()
    await sending
    await second.load()
    for chat in (first, second):
        assert (texts(chat.state.messages), chat.state.error) == (
            ["One", "Hello", "Two", "Hello"],
            None,
        )


async def test_a_turn_that_another_chat_stops_and_continues_is_shown_once():
    stores = {"memory": InMemoryMemory(), "journal": InMemoryJournal()}
    first = ChatController(Agent(Held(), **stores), session="s")
    second = ChatController(Agent(ScriptedAdapter(["Ok"]), **stores), session="s")
    sending = await start_turn(first, "One")
    await second.load()
    await second.stop()
    await second.send("Two")
    await sending
    assert texts(first.state.messages) == texts(second.state.messages) == ["One", "Two", "Ok"]


async def test_a_stop_ends_a_load_that_never_returns():
    class BlockedMemory(InMemoryMemory):
        async def load(self, session, /):
            has_started.set()
            await forever()

    has_started = asyncio.Event()
    chat = ChatController(Agent(ScriptedAdapter([]), memory=BlockedMemory()))
    sending = asyncio.create_task(chat.send("One"))
    await has_started.wait()
    async with asyncio.timeout(10):
        await asyncio.gather(chat.stop(), sending)
    assert (chat.state.status, texts(chat.state.messages)) == ("idle", ["One"])


async def test_a_question_is_answered_in_place(stores):
    model = ScriptedAdapter([calls("ask_user", question="Seat?"), "Booked"])
    chat = ChatController(Agent(model, tools=[create_ask_user_tool()], **stores), session="s")
    await chat.send("Book")
    await chat.resolve(chat.state.pending[0].id, "Aisle")
    stored = await stores["memory"].load("s")
    assert (chat.state.error, results(stored)[0].text, stored[-1].text) == (None, "Aisle", "Booked")
