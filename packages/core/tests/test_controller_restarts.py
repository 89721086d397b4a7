"""A chat's turn is one run. Each `open_chat()` stands for a new process."""

import asyncio
from dataclasses import replace

import pytest

from agentskit.core import ChatController, ConfigError, ConflictError, ServerError, codec
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, RunCancelled
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step, forever, results, texts


class Application:
    def __init__(self, memory_owner):
        self.journal, self.memory, self.payments = InMemoryJournal(), InMemoryMemory(), []
        self.memory_owner, self.is_blocked = memory_owner, asyncio.Event()

    def create_agent(self, replies, **config):
        async def pay() -> str:
            self.payments.append(1)
            return "Receipt 1"

        async def block() -> None:
            self.is_blocked.set()
            await forever()

        tools = [tool(pay), tool(block), tool(name="gated", requires_confirmation=True)(pay)]
        self.model = ScriptedAdapter(replies) if isinstance(replies, list) else replies
        memory = self.memory if self.memory_owner == "agent" else None
        return Agent(self.model, tools=tools, journal=self.journal, memory=memory, **config)

    def open_chat(self, replies, **config):
        memory = self.memory if self.memory_owner == "chat" else None
        return ChatController(self.create_agent(replies, **config), session="s", memory=memory)

    async def interrupt_turn(self, interruption):
        """Store one turn, and interrupt the next after it has paid."""
        await self.open_chat(["Hello"]).send("Hi")

        async def reply(request):
            if request.messages[-1].role == "user":
                return calls("pay")
            self.is_blocked.set()
            return ServerError("Down") if interruption == "failure" else await forever()

        chat = self.open_chat(ScriptedAdapter(reply))
        sending = asyncio.create_task(chat.send("Pay"))
        await self.is_blocked.wait()
        if interruption != "failure":
            await chat.stop()
        await sending
        state, records = await self.journal.load((await self.journal.runs())[0].run_id)
        if interruption == "kill":
            running = replace(state, status="running", lease_until=state.updated_at + 30)
            await self.journal.append(running, [], expected=records.version)
        return state.run_id


@pytest.fixture(params=["agent", "chat"])
def app(request):
    return Application(request.param)


INTERRUPTIONS = pytest.mark.parametrize("interruption", ["failure", "stop", "kill"])


@INTERRUPTIONS
async def test_retry_after_a_restart_resumes_the_same_run(app, interruption):
    run_id = await app.interrupt_turn(interruption)
    chat = app.open_chat(["Paid"])
    await chat.load()
    assert texts(chat.state.messages) == ["Hi", "Hello", "Pay", "", ""]
    await chat.retry()
    assert (chat.state.result.run_id, app.payments) == (run_id, [1])
    assert texts(app.model.requests[0].messages) == ["Hi", "Hello", "Pay", "", ""]
    assert texts(await app.memory.load("s")) == ["Hi", "Hello", "Pay", "", "", "Paid"]


@INTERRUPTIONS
async def test_the_next_message_knows_the_effect_and_ends_the_old_run(app, interruption):
    stale_chat = app.open_chat(["Yes"])
    stale_model = app.model
    await stale_chat.load()
    run_id = await app.interrupt_turn(interruption)
    await stale_chat.send("Did it work?")
    assert [result.text for result in results(stale_model.requests[0].messages)] == ["Receipt 1"]
    assert texts(await app.memory.load("s")) == [
        "Hi",
        "Hello",
        "Pay",
        "",
        "",
        "Did it work?",
        "Yes",
    ]
    with pytest.raises(RunCancelled):
        await app.create_agent([]).resume(run_id)


async def test_a_stopped_delegates_effects_reach_the_next_request(app):
    helper = app.create_agent(by_step(calls("pay"), calls("block")), name="helper")
    chat = app.open_chat([calls("delegate_helper", task="Pay")], delegates=[helper])
    sending = asyncio.create_task(chat.send("Pay"))
    await app.is_blocked.wait()
    await asyncio.gather(chat.stop(), sending)
    await app.open_chat(["Yes"]).send("Did it work?")
    [result] = results(app.model.requests[0].messages)
    assert (result.reason, "pay({}): Receipt 1" in result.text) == ("outcome unknown", True)


async def test_a_call_stopped_at_its_approval_is_shown_as_not_run(app):
    chat = app.open_chat([[calls("pay"), calls("gated")]])
    await chat.send("Pay")
    with pytest.raises(ConflictError, match="approve or deny"):
        await app.open_chat([]).send("Hello?")
    await chat.stop()
    reopened = app.open_chat(["Fine"])
    await reopened.load()
    for state in (chat.state, reopened.state):
        assert [result.reason for result in results(state.messages)] == [None, "not run"]
    await reopened.retry()
    assert (texts(await app.memory.load("s")), app.payments) == (["Pay", "", "", "Fine"], [1])


async def test_a_turn_that_an_operator_approved_is_not_lost(app):
    await app.open_chat(["Hello"]).send("Hi")
    await app.open_chat([calls("gated")]).send("Pay")
    operator = app.create_agent(["Paid"])
    [paused] = await operator.paused()
    await operator.resume(paused.run_id, approve=[paused.pending[0].id])
    assert texts(app.model.requests[0].messages)[:3] == ["Hi", "Hello", "Pay"]
    await app.open_chat(["Bye"]).send("Thanks")
    expected = ["Hi", "Hello", "Pay", "", "", "Paid", "Thanks", "Bye"]
    assert texts(await app.memory.load("s")) == expected


async def test_a_refused_resume_keeps_the_pending_call_in_view(app):
    await app.create_agent([calls("gated")]).run("Pay", session="s", context="alice")
    chat = app.open_chat([])
    await chat.load()
    await chat.approve(chat.state.pending[0].id)
    assert (type(chat.state.error), len(chat.state.pending)) == (ConfigError, 1)


async def test_a_stop_during_the_first_load_prevents_every_effect(app):
    chat = app.open_chat([calls("pay")])
    sending = asyncio.create_task(chat.send("Pay"))
    await asyncio.sleep(0)
    await asyncio.gather(chat.stop(), sending)
    assert (texts(chat.state.messages), app.model.requests) == (["Pay"], [])


async def test_a_stopped_regeneration_leaves_the_stored_answer(app):
    await app.open_chat(["Hello"]).send("Hi")

    async def reply(_):
        app.is_blocked.set()
        await forever()

    chat, reopened = app.open_chat(ScriptedAdapter(reply)), app.open_chat([])
    await chat.load()
    regenerating = asyncio.create_task(chat.regenerate())
    await app.is_blocked.wait()
    await asyncio.gather(chat.stop(), regenerating)
    await reopened.load()
    for state in (chat.state, reopened.state):
        assert (texts(state.messages), state.has_open_turn) == (["Hi", "Hello"], False)


async def test_clear_deletes_the_chats_runs(app):
    await app.interrupt_turn("failure")
    chat = app.open_chat([])
    await chat.clear()
    await chat.load()
    assert (chat.state.messages, list(await app.journal.runs())) == ((), [])


async def test_journal_bytes_are_linear_in_the_length_of_a_chat(app):
    chat, sizes = app.open_chat(ScriptedAdapter(lambda _: "y" * 500)), []
    for _ in range(20):
        await chat.send("x" * 500)
        records = (await app.journal.load(chat.state.result.run_id))[1]
        sizes.append(sum(len(codec.dumps(record)) for record in records))
    assert sizes[-1] < 1.1 * sizes[0]


async def test_a_stale_regeneration_is_refused_before_the_model_and_leaves_no_turn(app):
    stale_chat = app.open_chat(["One", "Three"])
    await stale_chat.send("First")
    await app.open_chat(["Two"]).send("Second")
    await stale_chat.regenerate()
    assert isinstance(stale_chat.state.error, ConflictError)
    await stale_chat.send("Third")
    assert texts(await app.memory.load("s")) == ["First", "One", "Second", "Two", "Third", "Three"]
