"""Actions that overlap, with a memory that takes its time as real ones do."""

import asyncio
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentskit.core import ChatController, ConflictError
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent
from agentskit.testing import calls
from agentskit.tools import tool
from support.agents import assert_every_call_has_its_result, by_step, texts

MOMENTS = 70


async def pass_moments(count):
    for _ in range(count):
        await asyncio.sleep(0)


class SlowMemory(InMemoryMemory):
    async def load(self, session):
        stored = await super().load(session)
        await pass_moments(3)
        return stored

    async def clear(self, session):
        await pass_moments(3)
        await super().clear(session)


@pytest.fixture(params=["bare adapter", "agent", "agent with memory", "agent with journal"])
def new_chat(request):
    def new_chat(*replies, **config):
        model, memory = by_step(*replies), SlowMemory()
        if request.param == "bare adapter":
            return ChatController(model, session="s", memory=memory, **config), memory
        if request.param == "agent":
            return ChatController(Agent(model, **config), session="s", memory=memory), memory
        journal = InMemoryJournal() if request.param == "agent with journal" else None
        agent = Agent(model, memory=memory, journal=journal, **config)
        return ChatController(agent, session="s"), memory

    return new_chat


async def begin(chat, text):
    sending = asyncio.create_task(chat.send(text))
    while chat.state.status != "streaming":
        await pass_moments(1)
    return sending


def said(messages):
    return [message.text for message in messages if message.role == "user"]


@pytest.mark.parametrize("gap", [0, 2, 5])
async def test_two_stops_at_any_moment_store_each_message_exactly_once(new_chat, gap):
    for moments in range(MOMENTS):
        chat, memory = new_chat("Hello")
        sending = asyncio.create_task(chat.send("First"))
        await pass_moments(moments)
        stopping = asyncio.create_task(chat.stop())
        await pass_moments(gap)
        await asyncio.gather(chat.stop(), stopping, sending)
        await chat.send("Second")
        assert said(await memory.load("s")) == ["First", "Second"]


async def test_a_double_click_sends_once_and_the_chat_does_not_look_idle_meanwhile(new_chat):
    (chat, memory), statuses = new_chat("Hello"), []
    chat.subscribe(lambda state: statuses.append(state.status))
    outcomes = await asyncio.gather(chat.send("Hi"), chat.send("Hi"), return_exceptions=True)
    assert isinstance(outcomes[1], ConflictError)
    assert set(statuses[statuses.index("streaming") : -1]) == {"streaming"}
    assert texts(await memory.load("s")) == ["Hi", "Hello"]


async def test_a_load_that_a_send_overtakes_changes_nothing(new_chat):
    (chat, _), statuses = new_chat("Hello"), []
    await chat.send("First")
    chat.subscribe(lambda state: statuses.append(state.status))
    await asyncio.gather(chat.load(), chat.send("Second"))
    assert set(statuses[:-1]) == {"streaming"}


async def test_a_message_sent_during_a_clear_is_cleared_or_starts_the_next_chat(new_chat):
    for moments in range(20):
        chat, memory = new_chat("Hello")
        await chat.send("Old")
        clearing = asyncio.create_task(chat.clear())
        await pass_moments(moments)
        await asyncio.gather(chat.send("New"), clearing)
        stored = texts(await memory.load("s"))
        assert (chat.state.error, texts(chat.state.messages)) == (None, stored)
        assert stored in ([], ["New", "Hello"])


async def test_an_approval_that_comes_just_after_a_stop_is_refused(new_chat):
    paid = []
    pay = tool(name="pay", requires_confirmation=True)(lambda: paid.append(1))
    for moments in range(1, 12):
        chat, _ = new_chat(calls("pay"), "Paid", tools=[pay])
        await chat.send("Pay")
        [call] = chat.state.pending
        stopping = asyncio.create_task(chat.stop())
        await pass_moments(moments)
        with pytest.raises(ConflictError):
            await chat.approve(call.id)
        await stopping
        assert (chat.state.status, paid) == ("idle", [])


async def test_a_stop_that_comes_as_the_run_pauses_leaves_nothing_to_approve(new_chat):
    pay = tool(name="pay", requires_confirmation=True)(nothing)
    for moments in range(MOMENTS):
        chat, _ = new_chat(calls("pay"), tools=[pay])
        sending = await begin(chat, "Pay")
        await pass_moments(moments)
        await asyncio.gather(chat.stop(), sending)
        assert not chat.state.pending
        await chat.load()
        assert not chat.state.pending


async def test_a_retry_is_refused_while_the_first_turn_is_starting(new_chat):
    chat, _ = new_chat("Hello")
    sending = await begin(chat, "Hi")
    with pytest.raises(ConflictError):
        await chat.retry()
    await sending


ACTIONS = ["send", "stop", "retry", "regenerate", "load", "clear", "approve", "deny"]


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 50)), max_size=12))
async def test_overlapping_actions_leave_the_view_and_the_store_in_agreement(new_chat, script):
    pay = tool(name="pay", requires_confirmation=True)(nothing)
    chat, memory = new_chat(calls("pay"), "Paid", tools=[pay])

    async def act(name, number):
        with suppress(ConflictError):
            if name == "send":
                await chat.send(str(number))
            elif name not in {"approve", "deny"}:
                await getattr(chat, name)()
            elif chat.state.pending:
                await getattr(chat, name)(chat.state.pending[0].id)

    async with asyncio.timeout(10), asyncio.TaskGroup() as group:
        for number, (name, moments) in enumerate([("send", 20), *script]):
            group.create_task(act(name, number))
            await pass_moments(moments)
    await chat.load()
    await chat.stop()
    await chat.send("Last")
    await chat.approve(chat.state.pending[0].id)

    stored = await memory.load("s")
    assert (chat.state.status, chat.state.messages) == ("idle", stored)
    assert len(set(said(stored))) == len(said(stored))
    assert_every_call_has_its_result(stored)


async def nothing():
    pass
