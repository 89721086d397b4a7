"""`erase_data`: by session, by metadata and by age."""

import asyncio
import time

import pytest

from agentskit.core import ConfigError, ConflictError
from agentskit.memory import InMemoryJournal, InMemoryMemory, SQLiteJournal, SQLiteMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step
from support.stores import DURABLE, StoreLocation


def create_agent(**options):
    options = {"journal": InMemoryJournal(), "memory": InMemoryMemory()} | options
    return Agent(ScriptedAdapter(lambda _: "Done"), **options)


@pytest.mark.parametrize("kind", DURABLE)
async def test_a_users_history_is_erased_after_retention_has_deleted_the_runs(kind, request):
    location = StoreLocation(kind, request)
    agent = create_agent(memory=(memory := location.open_memory()))
    for session, tenant, user in [("1", "x", "ann"), ("2", "x", "ann"), ("3", "y", "ann")]:
        for request_id in "ab":
            metadata = {"tenant": tenant, "user": user, "request": request_id}
            await agent.run("Hi", session=session, metadata=metadata)
    await agent.run("Hi", session="1")
    assert await agent.journal.delete(before=time.time() + 1) == 7
    assert "ann" not in location.dump_contents()

    await agent.erase_data(metadata={"tenant": "x", "user": "ann"}, session="2")
    assert sorted(await memory.sessions()) == ["1", "3"]
    await agent.erase_data(metadata={"tenant": "x", "user": "ann"})
    assert await memory.sessions() == await memory.find_sessions(metadata={"user": "ann"}) == ["3"]
    assert await memory.delete_sessions(before=time.time() + 1) == 1
    await agent.run("Hi", session="3", metadata={"user": "bob"})
    await agent.erase_data(metadata={"user": "ann"})
    assert await memory.sessions() == ["3"]
    await memory.aclose()


async def test_metadata_finds_history_without_a_journal_and_after_a_resume():
    @tool(requires_confirmation=True)
    def refund() -> None:
        """Refund."""

    memory, options = InMemoryMemory(), {"metadata": {"user": "ann"}}
    model = by_step(calls("refund"), "Done")
    agent = Agent(model, tools=[refund], memory=memory, journal=InMemoryJournal())
    paused = await agent.run("Hi", session="resumed", **options)
    await agent.resume(paused.run_id, approve=[paused.pending[0].id])
    agent = create_agent(memory=memory, journal=None)
    await agent.run("Hi", session="direct", **options)
    assert len(await memory.sessions()) == 2
    await agent.erase_data(**options)
    assert await memory.sessions() == []


async def test_retention_deletes_old_history_and_finished_runs_only():
    agent = create_agent()
    await agent.run("Hi", session="old")
    await agent.submit_task("Hi", run_id="queued")
    cutoff = time.time()
    await agent.run("Hi", session="new", run_id="new")
    await agent.erase_data(before=cutoff)
    assert [state.run_id for state in await agent.journal.runs()] == ["new", "queued"]
    assert await agent.memory.sessions() == ["new"]
    for options in ({}, {"metadata": {}}, {"before": cutoff, "session": "new"}):
        with pytest.raises(ConfigError, match="which data"):
            await agent.erase_data(**options)


async def test_a_run_that_is_storing_its_turn_leaves_no_history():
    class SlowMemory(InMemoryMemory):
        async def append(self, *args, **options):
            is_storing.set()
            await asyncio.sleep(0.05)
            return await super().append(*args, **options)

    is_storing, agent = asyncio.Event(), create_agent(memory=SlowMemory())
    run = asyncio.create_task(agent.run("Hi", session="s"))
    await is_storing.wait()
    await agent.erase_data(session="s")
    with pytest.raises(ConflictError):
        await run
    assert (await agent.memory.sessions(), await agent.journal.runs()) == ([], [])


async def test_erased_text_is_in_none_of_the_sqlite_files(tmp_path):
    def list_files_with_secret():
        return [path.name for path in tmp_path.iterdir() if b"4242-4242" in path.read_bytes()]

    path = tmp_path / "app.db"
    agent = create_agent(journal=SQLiteJournal(path), memory=SQLiteMemory(path))
    await agent.run("My card is 4242-4242", session="s")
    assert list_files_with_secret() == ["app.db-wal"]
    await agent.erase_data(session="s")
    assert list_files_with_secret() == []
