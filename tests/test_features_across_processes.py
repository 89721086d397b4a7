"""Batches, spending caps, questions, tool search and user memory, continued by another process."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

from agentskit.adapters import RateLimitedAdapter, SpendingCap
from agentskit.core import ChatController, LimitExceeded
from agentskit.memory import LanceVectors, SQLiteJournal
from agentskit.rag import Index, UserMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter
from agentskit.tools import ToolSearch, create_ask_user_tool
from support.agents import texts
from support.documents import WordEmbedder

SCRIPT = """
import asyncio, os, signal
from agentskit.adapters import RateLimitedAdapter, SpendingCap
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls

async def main():
    journal = SQLiteJournal("runs.db")
{body}
asyncio.run(main())
"""


@pytest.fixture
async def journal(tmp_path):
    async with SQLiteJournal(tmp_path / "runs.db") as journal:
        yield journal


async def run_process(directory, body):
    script = SCRIPT.format(body=body)
    options = {"cwd": directory, "env": os.environ | {"PYTHONPATH": str(Path(__file__).parent)}}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script, **options)
    return await process.wait()


async def test_a_question_is_answered_in_another_process(tmp_path, journal):
    body = """
    from agentskit.tools import create_ask_user_tool
    model = ScriptedAdapter([calls("ask_user", question="Which seat?")])
    await Agent(model, tools=[create_ask_user_tool()], journal=journal).run("Book")
    """
    assert await run_process(tmp_path, body) == 0
    model = ScriptedAdapter(lambda request: request.messages[-1].parts[0].text)
    agent = Agent(model, tools=[create_ask_user_tool()], journal=journal)
    [paused] = await agent.paused()
    result = await agent.resume(paused.run_id, results={paused.pending[0].id: "Aisle"})
    assert result.content == "Aisle"


async def test_a_killed_batch_continues_in_another_process(tmp_path, journal):
    body = """
    from agentskit.runtime.durable import _writer
    _writer.LEASE_SECONDS = 1.0
    def reply(request):
        return os.kill(os.getpid(), signal.SIGKILL) if request.messages[-1].text == "c" else "first"
    agent = Agent(RateLimitedAdapter(ScriptedAdapter(reply)), journal=journal)
    await agent.run_batch(list("abcd"), concurrency=1, batch_id="letters")
    """
    assert await run_process(tmp_path, body) == -signal.SIGKILL
    agent = Agent(RateLimitedAdapter(ScriptedAdapter(lambda _: "second")), journal=journal)
    results = await agent.run_batch(list("abcd"), batch_id="letters")
    assert [result.content for result in results] == ["first", "first", "second", "second"]


async def test_processes_share_a_spending_cap_and_a_limited_run_resumes(tmp_path, journal):
    body = """
    model = SpendingCap(journal, tokens=600).wrap_adapter(ScriptedAdapter(lambda _: "Ok"))
    await Agent(model, journal=journal).run_batch(["Hi"] * 45, concurrency=45)
    """
    assert await asyncio.gather(*(run_process(tmp_path, body) for _ in range(2))) == [0, 0]
    cap, model = SpendingCap(journal, tokens=600), ScriptedAdapter(["Resumed."])
    completed = await journal.runs(status="completed", top_level=True)
    # A reply has 15 tokens, and each process has one in flight.
    assert (await cap.get_spending()).usage.total_tokens == len(completed) * 15 in {600, 615}
    [limited] = await journal.runs(status="failed", limit=1)
    with pytest.raises(LimitExceeded):
        await Agent(cap.wrap_adapter(model), journal=journal).resume(limited.run_id)
    agent = Agent(SpendingCap(journal, tokens=1000).wrap_adapter(model), journal=journal)
    assert (await agent.resume(limited.run_id)).content == "Resumed."


async def test_a_deferred_memory_tool_is_approved_in_another_process(tmp_path, journal):
    body = """
    from dataclasses import replace
    from agentskit.memory import LanceVectors
    from agentskit.rag import Index, UserMemory
    from agentskit.tools import ToolSearch
    from support.documents import WordEmbedder
    memory = UserMemory(Index(LanceVectors("facts"), WordEmbedder()), get_user_id=str)
    fact_id = await memory.save_fact("ada", "Lives in Oslo.")
    tools = [replace(tool, requires_confirmation=True) for tool in await memory.list_tools("ada")]
    arguments = dict(fact="Lives in Rome.", replaces=fact_id)
    model = ScriptedAdapter([calls("call_tool", name="save_memory", arguments=arguments)])
    agent = Agent(model, tools=ToolSearch(tools), retriever=memory, journal=journal)
    await agent.run("I moved to Rome", context="ada")
    """
    assert await run_process(tmp_path, body) == 0
    memory = UserMemory(Index(LanceVectors(tmp_path / "facts"), WordEmbedder()), get_user_id=str)
    model = ScriptedAdapter(["Noted.", "In Rome."])
    agent = Agent(model, tools=ToolSearch(memory), retriever=memory, journal=journal)
    [paused] = await agent.paused()
    assert paused.pending[0].name == "save_memory"
    await agent.resume(paused.run_id, approve=[paused.pending[0].id], context="ada")
    assert model.requests[0].messages[1].tool_calls[0].name == "call_tool"
    result = await agent.run("Where do I live?", context="ada")
    assert [fact.content for fact in result.sources] == ["Lives in Rome."]


async def test_a_killed_run_keeps_its_messages_and_is_forked_in_another_process(tmp_path, journal):
    body = """
    async def reply(request):
        await agent.send_message("r", f"m{len(request.messages)}")
        return "first" if len(request.messages) == 1 else os.kill(os.getpid(), signal.SIGKILL)
    agent = Agent(ScriptedAdapter(reply), journal=journal)
    await agent.run("a", run_id="r")
    """
    assert await run_process(tmp_path, body) == -signal.SIGKILL
    agent = Agent(ScriptedAdapter(lambda _: "second"), journal=journal)
    await agent.send_message("r", "b")
    result = await agent.resume("r", takeover=True)
    assert texts(result.messages) == ["a", "first", "m1", "m3", "b", "second"]
    fork_id = await agent.fork_run("r", step=1)
    await agent.send_message(fork_id, "c")
    assert texts((await agent.resume(fork_id)).messages) == ["a", "first", "c", "second"]


async def test_a_killed_chat_turn_is_retried_at_once_with_its_queued_message(tmp_path, journal):
    body = """
    from agentskit.core import ChatController
    async def reply(request):
        await asyncio.sleep(0.01)
        await chat.steer("b")
        os.kill(os.getpid(), signal.SIGKILL)
    chat = ChatController(Agent(ScriptedAdapter(reply), journal=journal), session="s")
    await chat.send("a")
    """
    assert await run_process(tmp_path, body) == -signal.SIGKILL
    chat = ChatController(Agent(ScriptedAdapter(["ok"]), journal=journal), session="s")
    await chat.load()
    assert texts(chat.state.queued) == ["b"]
    await chat.retry()
    assert (chat.state.error, texts(chat.state.messages)) == (None, ["a", "b", "ok"])
