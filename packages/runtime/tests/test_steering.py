"""`send_message`: a message joins an unfinished run exactly once, or its sender gets an error."""

import asyncio
import random
import threading
from contextlib import suppress

import pytest

from agentskit.core import (
    ChatController,
    ConfigError,
    ConflictError,
    Document,
    Done,
    Message,
    MessageReceived,
    ProviderError,
    RunStarted,
    ToolContext,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, Blocked, ContextWindow, Guard, RunCancelled, Worker, check_runs
from agentskit.testing import Cassette, ScriptedAdapter, calls, export_run, replay
from agentskit.tools import tool
from support.agents import Recorder, assert_every_call_has_its_result, texts
from support.stores import JOURNALED, StoreLocation


@tool(requires_confirmation=True)
async def refund() -> str:
    """Refund."""
    return "refunded"


def list_user_texts(messages):
    return [message.text for message in messages if message.role == "user"]


def echo_user_texts(request):
    return "+".join(list_user_texts(request.messages))


@pytest.fixture(params=["no journal", "journal"])
def journal(request):
    return InMemoryJournal() if request.param == "journal" else None


async def test_a_message_follows_the_tool_results_and_keeps_the_prefix(journal):
    @tool
    async def search(call: ToolContext) -> str:
        """Search."""
        await agent.send_message(call.run_id, "In French")
        return "found"

    model, recorder = ScriptedAdapter([[calls("search")] * 2, "Voilà"]), Recorder()
    agent = Agent(
        model, tools=[search], journal=journal, memory=InMemoryMemory(), observers=[recorder]
    )
    result = await agent.run("Find it", session="s", max_steps=5)
    first, second = (request.messages for request in model.requests)
    assert second[: len(first)] == first
    assert [message.role for message in second] == ["user", "assistant", "tool", "user", "user"]
    assert_every_call_has_its_result(second)
    assert len(recorder.of(MessageReceived)) == 2
    assert texts(await agent.memory.load("s")) == texts(result.messages)


@pytest.mark.parametrize("session", [None, "s"])
async def test_a_message_during_the_final_reply_is_answered(journal, session):
    async def reply(request):
        if len(request.messages) == 1:
            await agent.send_message("r", "b")
        return echo_user_texts(request)

    agent = Agent(ScriptedAdapter(reply), journal=journal, memory=InMemoryMemory())
    result = await agent.run("a", run_id="r", session=session)
    assert (texts(result.messages), result.output) == (["a", "a", "b", "a+b"], "a+b")
    assert texts(await agent.memory.load("s")) == (texts(result.messages) if session else [])
    with pytest.raises(ConflictError, match="completed"):
        await agent.send_message("r", "c")


async def test_a_message_while_the_turn_is_being_stored_extends_that_turn(journal):
    class SlowMemory(InMemoryMemory):
        async def append(self, session, messages, /, *, expected):
            if not expected:
                await agent.send_message("r", "b")
            return await super().append(session, messages, expected=expected)

    agent = Agent(ScriptedAdapter(echo_user_texts), journal=journal, memory=SlowMemory())
    await agent.run("a", run_id="r", session="s")
    assert texts(await agent.memory.load("s")) == ["a", "a", "b", "a+b"]


@pytest.mark.parametrize("backend", JOURNALED)
async def test_every_message_is_either_answered_once_or_refused(backend, request):
    location = StoreLocation(backend, request)
    generator, outcomes = random.Random(7), set()

    async def reply(request):
        await asyncio.sleep(generator.random() / 200)
        return echo_user_texts(request)

    async def send_later(run_id, text, accepted):
        await asyncio.sleep(generator.random() / 25)
        with suppress(ConflictError):
            await sender.send_message(run_id, text)
            accepted.append(text)
        outcomes.add(text in accepted)

    async with location.open_journal() as journal, location.open_journal() as other:
        agent = Agent(ScriptedAdapter(reply), journal=journal, memory=InMemoryMemory())
        sender = Agent(ScriptedAdapter([]), journal=other)
        for index in range(12):
            run_id, accepted = await agent.submit_task("task", session=str(index)), []
            await sender.send_message(run_id, "early")
            sends = [send_later(run_id, text, accepted) for text in "abc"]
            result, *_ = await asyncio.gather(agent.resume(run_id), *sends, return_exceptions=True)
            assert sorted(result.content.split("+")) == sorted(["task", "early", *accepted])
            assert texts(await agent.memory.load(str(index))) == texts(result.messages)
    assert True in outcomes


async def test_a_paused_run_stays_paused_and_reads_the_message_after_its_call():
    model = ScriptedAdapter([calls("refund"), "Done"])
    agent = Agent(model, tools=[refund], journal=InMemoryJournal())
    paused = await agent.run("Refund")
    await agent.send_message(paused.run_id, "And apologize")
    assert (await agent.wait_for_result(paused.run_id)).pending == paused.pending
    assert await check_runs(agent)
    assert (await agent.resume(paused.run_id)).pending == paused.pending
    await agent.resume(paused.run_id, approve=[paused.pending[0].id])
    assert [message.role for message in model.requests[1].messages][-2:] == ["tool", "user"]


async def test_a_submitted_run_starts_with_its_message_and_keeps_its_sources_in_place():
    class Retriever:
        async def retrieve(self, query, /, *, context=None):
            return [Document("1", f"About {query}")]

    model, recorder = ScriptedAdapter(["one", "two"]), Recorder()
    options = {"retriever": Retriever(), "observers": [recorder]}
    agent = Agent(model, journal=InMemoryJournal(), memory=InMemoryMemory(), **options)
    run_id = await agent.submit_task("a", session="s")
    await agent.send_message(run_id, "b")
    async with Worker([agent]):
        assert texts((await agent.wait_for_result(run_id)).messages) == ["a", "b", "one"]
    assert not recorder.of(RunStarted)[0].resumed
    await agent.run("c", session="s")
    assert texts(model.requests[1].messages[:2]) == texts(model.requests[0].messages)


async def test_a_message_that_a_failed_call_had_is_not_added_again():
    model = ScriptedAdapter([ProviderError("down"), ProviderError("down"), "ok"])
    agent = Agent(model, journal=InMemoryJournal())
    with pytest.raises(ProviderError):
        await agent.run("a", run_id="r")
    await agent.send_message("r", "b")
    with pytest.raises(ProviderError):
        await agent.resume("r")
    assert texts((await agent.resume("r")).messages) == ["a", "b", "ok"]


async def test_a_reply_that_the_provider_paused_is_continued_first(journal):
    async def reply(request):
        if len(request.messages) > 1:
            return echo_user_texts(request)
        await agent.send_message("r", "b")
        return Done(Message.assistant("searching"), "pause")

    agent = Agent(ScriptedAdapter(reply), journal=journal)
    assert texts((await agent.run("a", run_id="r")).messages) == ["a", "searching", "a", "b", "a+b"]


async def test_input_guards_run_before_anything_is_stored():
    def redact(text, context):
        if "attack" in text:
            raise Blocked("No.")
        return text.replace(context, "***")

    journal = InMemoryJournal()
    agent = Agent(ScriptedAdapter(echo_user_texts), journal=journal, guards=[Guard(input=redact)])
    run_id = await agent.submit_task("a", context="4242")
    with pytest.raises(ConfigError, match="context="):
        await agent.send_message(run_id, "card 4242")
    with pytest.raises(Blocked):
        await agent.send_message(run_id, "attack", context="4242")
    await agent.send_message(run_id, "card 4242", context="4242")
    assert "card 4242" not in repr(await journal.load(run_id))
    assert (await agent.resume(run_id, context="4242")).content == "a+card ***"


async def test_bad_messages_and_runs_are_refused():
    agent = Agent(ScriptedAdapter([]), journal=InMemoryJournal())
    run_id = await agent.submit_task("a")
    for message in (" ", None, Message.assistant("b"), Message.user(calls("refund"))):
        with pytest.raises(ConfigError, match="send_message"):
            await agent.send_message(run_id, message)
    with pytest.raises(ConfigError, match="no run"):
        await agent.send_message("unknown", "b")
    with pytest.raises(ConflictError, match="journal="):
        await Agent(ScriptedAdapter([])).send_message(run_id, "b")
    await agent.cancel(run_id)
    with pytest.raises(RunCancelled):
        await agent.send_message(run_id, "b")


async def test_a_run_without_a_journal_is_reached_from_another_thread():
    has_started, is_sent = threading.Event(), threading.Event()

    @tool
    def wait() -> str:
        """Wait."""
        has_started.set()
        return str(is_sent.wait(10))

    agent = Agent(ScriptedAdapter([calls("wait"), "ok"]), tools=[wait])
    thread = threading.Thread(target=agent.run_sync, args=["a"], kwargs={"run_id": "r"})
    thread.start()
    assert has_started.wait(10)
    await agent.send_message("r", "b")
    is_sent.set()
    thread.join(10)
    assert agent.adapter.requests[1].messages[-1].text == "b"


async def test_compaction_keeps_a_message_and_truncates_the_results_before_it():
    @tool
    async def read(page: int, call: ToolContext) -> str:
        """Read."""
        if page in {0, 7}:
            await agent.send_message(call.run_id, f"Rule {page}")
        return "word " * (5000 if page == 7 else 400)

    model = ScriptedAdapter([*(calls("read", page=page) for page in range(8)), "Done"])
    await (agent := Agent(model, tools=[read], context_window=ContextWindow(tokens=2000))).run("Go")
    note, *_, last = model.requests[-1].messages
    assert "Rule 0" in note.text
    assert last.text == "Rule 7"


def create_steered_agent(journal):
    """Its model sends one message during a tool call's reply, and one during an answer."""

    async def reply(request):
        step = sum(message.role == "assistant" for message in request.messages)
        if step < 2:
            await agent.send_message("r", f"m{step}")
        return echo_user_texts(request) if step else calls("refund")

    agent = Agent(
        ScriptedAdapter(reply), tools=[refund], journal=journal, on_confirm=lambda *_: True
    )
    return agent


async def test_an_exported_run_is_replayed_with_its_messages(tmp_path):
    agent = create_steered_agent(InMemoryJournal())
    await agent.submit_task("a", run_id="r")
    await agent.send_message("r", "early")
    result = await agent.resume("r")
    _, path = await export_run(agent.journal, "r", agent="app:agent", folder=tmp_path)
    assert result.content == "a+early+m0+m1"
    assert texts((await replay(agent, path)).messages) == texts(result.messages)


async def test_a_cassette_delivers_a_message_at_its_recorded_step(tmp_path, journal):
    async def reply(request):
        await asyncio.sleep(0.02)
        return echo_user_texts(request)

    async def converse(cassette, text):
        agent = cassette.use(Agent(ScriptedAdapter(reply), journal=journal))
        async with agent.stream("a", run_id="r") as events:
            await anext(events)
            await anext(events)
            await agent.send_message("r", text)
            return texts((await events.result()).messages)

    for record in (True, False):
        with Cassette(tmp_path / "c.yaml", record=record) as cassette:
            assert await converse(cassette, "b") == ["a", "a", "b", "a+b"]
    with pytest.raises(AssertionError, match="steering"), Cassette(tmp_path / "c.yaml") as cassette:
        await converse(cassette, "other")


@pytest.mark.parametrize("step", [0, 1, 2])
async def test_a_message_passes_the_guards_of_the_agent_that_reads_it(step, tmp_path):
    async def reply(request):
        reply_count = sum(message.role == "assistant" for message in request.messages)
        if reply_count == step - 1:
            await agent.send_message("r", "card 4242")
        return echo_user_texts(request) if reply_count else calls("transfer_to_billing")

    guards = [Guard(input=lambda text, _: text.replace("4242", "***"))]
    billing = Agent(ScriptedAdapter(reply), name="billing", guards=guards)
    agent = Agent(ScriptedAdapter(reply), handoffs=[billing], journal=InMemoryJournal())
    await agent.submit_task("a", run_id="r")
    if step == 0:
        await agent.send_message("r", "card 4242")
    result = await agent.resume("r")
    expected = ("billing", "a+card ***") if step else ("agent", "a+card 4242")
    assert (result.agent_name, result.content) == expected
    _, path = await export_run(agent.journal, "r", agent="app:agent", folder=tmp_path)
    assert (await replay(agent, path)).content == result.content
    step = 0  # The model sends no further message.
    fork = await agent.resume(await agent.fork_run("r", step=1))
    assert fork.agent_name == result.agent_name


async def test_a_message_that_is_blocked_after_a_handoff_is_reported_in_the_turn():
    def block(text, context):
        if text == "attack":
            raise Blocked("Not allowed.")

    @tool(requires_confirmation=True)
    def verify():
        """Verify the customer."""

    billing = Agent(ScriptedAdapter(echo_user_texts), name="billing", guards=[Guard(input=block)])
    model = ScriptedAdapter([[calls("transfer_to_billing"), calls("verify")]])
    stores = {"journal": InMemoryJournal(), "memory": InMemoryMemory()}
    chat = ChatController(Agent(model, tools=[verify], handoffs=[billing], **stores))
    await chat.send("a")
    await chat.steer("attack")
    await chat.steer("b")
    await chat.approve(chat.state.pending[0].id)
    assert chat.state.result.content == "a+[The user's message was blocked. Not allowed.]+b"
    assert (chat.state.queued, chat.state.error) == ((), None)


async def test_no_guard_rewrites_a_message_twice_across_a_handoff():
    def create_guards(suffix):
        return [Guard(input=lambda text, _: text + suffix)]

    billing = Agent(ScriptedAdapter(echo_user_texts), name="billing", guards=create_guards("2"))
    model = ScriptedAdapter([[calls("transfer_to_billing"), calls("refund")]])
    options = {"guards": create_guards("1"), "journal": InMemoryJournal()}
    agent = Agent(model, tools=[refund], handoffs=[billing], **options)
    paused = await agent.run("a")
    await agent.send_message(paused.run_id, "b")
    result = await agent.resume(paused.run_id, approve=[paused.pending[0].id])
    assert result.content == "a12+b12"
