"""Cancellation, guards, chats and erasure, which must work as they do on a journal."""

import asyncio
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from agentskit.core import ChatController, ConfigError, ConflictError, ServerError, Tool
from agentskit.memory import InMemoryMemory
from agentskit.runtime import Agent, Blocked, Guard
from agentskit.testing import ScriptedAdapter, calls
from support.temporal import fetch_histories


def create_payment_tool(payments, **flags):
    async def pay(_, context):
        payments.append(context.idempotency_key)
        return "Paid"

    return Tool("pay", function=pay, **flags)


async def test_cancel_ends_a_running_run_and_its_delegate(serve, connect):
    payments, has_started, has_ended = [], asyncio.Event(), asyncio.Event()

    async def reply(_):
        has_started.set()
        try:
            await asyncio.Event().wait()
        finally:
            has_ended.set()

    clerk = Agent(ScriptedAdapter(reply), name="clerk", tools=[create_payment_tool(payments)])
    lead = Agent(ScriptedAdapter([calls("delegate_clerk", task="Pay")]), delegates=[clerk])
    async with serve(lead) as runtime:
        running = asyncio.create_task(runtime.run("Go", run_id="r"))
        await has_started.wait()
        await connect().runtime("agent").cancel("r")
        for attempt in (running, runtime.resume("r")):
            with pytest.raises(ConflictError, match="was cancelled"):
                await attempt
        await has_ended.wait()


async def test_malformed_decisions_and_other_agents_leave_a_paused_run_unchanged(serve):
    payments = []
    tools = [create_payment_tool(payments, requires_confirmation=True)]
    agent = Agent(ScriptedAdapter([calls("pay"), "Done"]), tools=tools)
    async with serve(agent) as runtime, serve(replace(agent, name="other")) as other:
        [call] = (await runtime.run("Go", run_id="r", metadata={"tenant": "a"})).pending
        for decisions in ({"approve": {call.id: False}}, {"approve": call.id}, {"deny": [call]}):
            with pytest.raises(ConfigError):
                await runtime.resume("r", **decisions)
        with pytest.raises(ConfigError, match="has no run"):
            await other.resume("r", approve=[call.id])
        with pytest.raises(ConflictError, match="another task"):
            await runtime.run("Go", run_id="r", metadata={"tenant": "b"})
        assert (payments, await other.paused()) == ([], [])
        await runtime.resume("r", approve=[call.id])
        with pytest.raises(ConflictError, match="is completed"):
            await runtime.cancel("r")
    assert len(payments) == 1


async def test_a_caller_applies_input_guards_once_and_before_anything_is_stored(
    serve, temporal, prefix
):
    def redact(text, _):
        if "forbidden" in text:
            raise Blocked("Not that.")
        return "checked " + text.replace("4242", "#").replace("1111", "#")

    model = ScriptedAdapter(lambda request: request.messages[-1].text)
    async with serve(Agent(model, guards=[Guard(input=redact)])) as runtime:
        for _ in range(2):
            assert (await runtime.run("card 4242", run_id="r")).content == "checked card #"
        with pytest.raises(ConflictError, match="another task"):
            await runtime.run("card 1111", run_id="r")
        with pytest.raises(Blocked):
            await runtime.run("forbidden", run_id="blocked")
        with pytest.raises(ConfigError, match="has no run"):
            await runtime.resume("blocked")
        assert (await temporal.runtime("agent").run("card 4242")).content == "checked card #"
    [history] = await fetch_histories(temporal, f"{prefix}.agent.agent:r")
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert (b"card #" in stored, b"card 4242" in stored) == (True, False)


async def test_a_reply_is_stored_only_as_the_output_guards_leave_it(serve, temporal, prefix):
    guard = Guard(output=lambda text, _: text.replace("4242", "#"))
    async with serve(Agent(ScriptedAdapter(["card 4242"]), guards=[guard])) as runtime:
        assert (await runtime.run("Go", run_id="r")).content == "card #"
    [history] = await fetch_histories(temporal, f"{prefix}.agent.agent:r")
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert (b"card #" in stored, b"card 4242" in stored) == (True, False)


async def test_a_tool_whose_context_could_not_be_loaded_runs_after_a_resume(serve, connect):
    payments, outcomes = [], [None, OSError("The vault is down.")]

    def load_context(identity):
        if outcomes and (error := outcomes.pop(0)):
            raise error
        return identity

    agent = Agent(ScriptedAdapter([calls("pay"), "Done"]), tools=[create_payment_tool(payments)])
    async with serve(agent, connect(identify=str, context_for=load_context)) as runtime:
        with pytest.raises(Exception, match="failed with OSError"):
            await runtime.run("Go", run_id="r", context=7)
        assert (await runtime.resume("r", context=7)).status == "completed"
    assert len(payments) == 1


@pytest.mark.parametrize("agent_has_memory", [True, False])
async def test_a_failed_chat_turn_survives_a_restart_and_retry_resumes_it(
    serve, connect, agent_has_memory
):
    payments, memory = [], InMemoryMemory()
    model = ScriptedAdapter(["Hello", calls("pay"), ServerError("Down"), "Done"])
    agent = Agent(model, tools=[create_payment_tool(payments)])
    agent = replace(agent, memory=memory) if agent_has_memory else agent

    def create_chat():
        chat_memory = None if agent_has_memory else memory
        return ChatController(connect().runtime(agent), session="s", memory=chat_memory)

    async with serve(agent):
        chat = create_chat()
        await chat.send("Hi")
        await chat.send("Pay")
        restarted = create_chat()
        await restarted.load()
        assert restarted.state.messages == chat.state.messages
        await restarted.retry()
    assert [message.text for message in await memory.load("s")] == [
        *("Hi", "Hello", "Pay", "", "", "Done")
    ]
    assert (len(payments), model.requests[3].messages) == (1, model.requests[2].messages)


async def test_another_chat_must_stop_a_running_turn_first_and_keeps_its_effects(serve, connect):
    payments, is_waiting = [], asyncio.Event()

    async def reply(request):
        if request.messages[-1].role == "tool":
            is_waiting.set()
            await asyncio.Event().wait()
        return calls("pay") if request.messages[-1].text == "Pay" else "Done"

    model = ScriptedAdapter(reply)
    agent = Agent(model, tools=[create_payment_tool(payments)], memory=InMemoryMemory())
    async with serve(agent, graceful_shutdown_timeout=timedelta(0)) as runtime:
        sending = asyncio.create_task(ChatController(runtime, session="s").send("Pay"))
        await is_waiting.wait()
        restarted = ChatController(connect().runtime(agent), session="s")
        await restarted.load()
        assert [message.role for message in restarted.state.messages] == [
            *("user", "assistant", "tool")
        ]
        with pytest.raises(ConflictError, match="Stop the last turn"):
            await restarted.send("Is it paid?")
        await restarted.stop()
        await restarted.send("Is it paid?")
        await sending
    assert (model.requests[-1].messages[2].parts[0].text, len(payments)) == ("Paid", 1)
    assert restarted.state.messages[-1].text == "Done"


async def test_erase_data_deletes_the_matching_runs_and_their_history(serve, connect, prefix):
    memory, tools = InMemoryMemory(), [create_payment_tool([], requires_confirmation=True)]
    model = ScriptedAdapter(lambda r: calls("pay") if r.messages[-1].text == "Pay" else "Done")
    async with serve(Agent(model, tools=tools, memory=memory)) as runtime:
        chat = ChatController(runtime, session="chat")
        await chat.send("Pay")
        await runtime.run("Hi", run_id="done", session="a", metadata={"tenant": "a"})
        for tenant in "ab":
            await runtime.run("Pay", run_id=tenant, session=tenant, metadata={"tenant": tenant})
        await chat.clear()
        await runtime.erase_data(metadata={"tenant": "a"})
        assert [result.run_id for result in await runtime.paused()] == ["b"]
        assert (await runtime.list_open_turns("chat"), await memory.sessions()) == ([], [])
        await runtime.run("Hi", run_id="old")
        cutoff = time.time()
        await runtime.run("Hi", run_id="new")
        with pytest.raises(ConfigError, match="or else before="):
            await runtime.erase_data(session="b", before=cutoff)
        await runtime.erase_data(before=cutoff)
    client = await connect().client()
    query = f"TaskQueue = '{prefix}.agent.agent'"
    expected_ids = {f"{prefix}.agent.agent:{run_id}" for run_id in ("b", "new")}
    async with asyncio.timeout(30):
        while {each.id async for each in client.list_workflows(query)} != expected_ids:
            await asyncio.sleep(0.1)
