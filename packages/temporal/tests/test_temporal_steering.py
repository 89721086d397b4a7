"""Steering and forking on Temporal."""

import pytest

from agentskit.core import ChatController, ConfigError, ConflictError, MessageReceived, ToolContext
from agentskit.memory import InMemoryMemory
from agentskit.runtime import Agent, Blocked, Guard
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import create_ask_user_tool, tool
from support.agents import by_step, events_of, texts
from support.temporal import wait_until


async def test_messages_reach_a_submitted_a_paused_and_an_answering_run(serve, temporal):
    @tool(requires_confirmation=True)
    async def refund():
        """Refund."""

    def redact(text, context):
        if text == "attack":
            raise Blocked("No.")
        return text.replace("4242", "*")

    async def reply(request):
        if (step := sum(message.role == "assistant" for message in request.messages)) == 1:
            await runtime.send_message("r", "late")
        said = [message.text for message in request.messages if message.role == "user"]
        return "+".join(said) if step else calls("refund")

    options = {"memory": InMemoryMemory(), "guards": [Guard(input=redact)]}
    agent = Agent(ScriptedAdapter(reply), tools=[refund], **options)
    runtime, by_name = temporal.runtime(agent), temporal.runtime(agent.name)
    await runtime.submit_task("a", run_id="r", session="s")
    await runtime.send_message("r", "early 4242")
    with pytest.raises(Blocked):
        await runtime.send_message("r", "attack")
    async with serve(agent):
        paused = await runtime.wait_for_result("r")
        await by_name.send_message("r", "attack")
        await by_name.send_message("r", "paused 4242")
        assert (await runtime.wait_for_result("r")).pending == paused.pending
        events = await events_of(runtime.resume_stream("r", approve=[paused.pending[0].id]))
        with pytest.raises(ConflictError, match="completed"):
            await runtime.send_message("r", "b")
    received = [event.message for event in events if isinstance(event, MessageReceived)]
    notice = "[The user's message was blocked. No.]"
    assert texts(received) == [notice, "paused *", "late"]
    assert events[-1].result.content == f"a+early *+{notice}+paused *+late"
    assert texts(await agent.memory.load("s")) == texts(events[-1].result.messages)


async def test_a_completed_run_is_forked(serve):
    keys = []

    @tool
    async def pay(call: ToolContext):
        """Pay."""
        keys.append(call.idempotency_key)

    agent = Agent(by_step(calls("pay"), calls("pay"), "Done"), tools=[pay], memory=InMemoryMemory())
    async with serve(agent) as runtime:
        original = await runtime.run("Buy", session="s")
        with pytest.raises(ConfigError, match="from 0 to 3"):
            await runtime.fork_run(original.run_id, step=4)
        result = await runtime.resume(await runtime.fork_run(original.run_id, step=1))
    assert (result.steps, len(keys), len(set(keys))) == (3, 3, 3)
    assert texts(agent.adapter.requests[-1].messages) == texts(original.messages[:-1])
    assert texts(await agent.memory.load("s")) == texts(original.messages)


async def test_a_chat_steers_a_turn_and_answers_its_question(serve):
    async def reply(request):
        if len(request.messages) > 1:
            return "Booked"
        await wait_until(lambda: chat.state.event)
        await chat.steer("Morning")
        return calls("ask_user", question="Seat?")

    guards = [Guard(input=lambda text, _: text.replace("4242", "*"))]
    tools = [create_ask_user_tool()]
    agent = Agent(ScriptedAdapter(reply), tools=tools, guards=guards, memory=InMemoryMemory())
    async with serve(agent) as runtime:
        await (chat := ChatController(runtime, session="s")).send("Book")
        await chat.load()
        assert texts(chat.state.queued) == ["Morning"]
        await chat.resolve(chat.state.pending[0].id, "Aisle, card 4242")
    assert chat.state.messages[2].parts[0].text == "Aisle, card *"
    assert texts(chat.state.messages) == ["Book", "", "", "Morning", "Booked"]
    assert (chat.state.messages, chat.state.queued) == (await agent.memory.load("s"), ())
