"""Who may list, resume, approve and cancel a run."""

import asyncio
import contextlib
import sqlite3
from dataclasses import replace

import pytest

from agentskit.core import ConfigError, ConflictError, StorageError, codec
from agentskit.memory import InMemoryJournal, SQLiteJournal
from agentskit.runtime import Agent, Guard, RunCancelled
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step, forever


@pytest.fixture
def payments():
    return []


@pytest.fixture
def billing(payments):
    @tool(requires_confirmation=True)
    async def refund(cents: int) -> None:
        """Refund an order."""
        payments.append(cents)

    model = by_step(calls("refund", cents=5), "Done")
    return Agent(model, name="billing", tools=[refund], journal=InMemoryJournal())


async def pause_run(agent, run_id="r"):
    return [call.id for call in (await agent.run("Refund", run_id=run_id)).pending]


async def test_another_agent_cannot_list_resume_or_cancel_a_run(billing, payments):
    approve, staging = await pause_run(billing), replace(billing, name="staging")
    assert await staging.paused() == []
    for attempt in (staging.resume("r", approve=approve), staging.cancel("r"), pause_run(staging)):
        with pytest.raises(ConflictError, match="belongs to the agent 'billing'"):
            await attempt
    assert (len(await billing.paused()), payments) == (1, [])


async def test_a_child_run_is_reached_only_through_its_parent(billing, payments):
    model = by_step(calls("delegate_billing", task="Refund"), "Done")
    lead = Agent(model, name="lead", delegates=[billing], journal=billing.journal)
    [pending_id] = await pause_run(lead)
    [child] = await billing.journal.runs(parent_id="r")
    assert (child.name, child.status, await billing.paused()) == ("billing", "paused", [])
    assert 0 < child.created_at <= child.updated_at
    with pytest.raises(ConflictError, match="child of the run 'r'"):
        await billing.resume(child.run_id, approve=[pending_id.partition("/")[2]])

    await lead.cancel("r")
    assert [state.status for state in await billing.journal.runs()] == ["cancelled"] * 2
    assert (await billing.journal.delete(run_id="r"), payments) == (2, [])


@pytest.mark.parametrize(
    "create_options",
    [
        lambda id: {"approve": {id: False}},
        lambda id: {"approve": {id: True}},
        lambda id: {"approve": id},
        lambda id: {"approve": True},
        lambda id: {"approve": [[id]]},
        lambda id: {"deny": {id: False}},
        lambda id: {"results": [id]},
        lambda id: {"approve": [id], "deny": [id]},
    ],
)
async def test_a_malformed_decision_changes_nothing(billing, payments, create_options):
    [call_id] = await pause_run(billing)
    before = await billing.journal.load("r")
    with pytest.raises(ConfigError):
        await billing.resume("r", **create_options(call_id))
    assert (await billing.journal.load("r"), payments) == (before, [])


async def test_cancel_is_final(billing, payments):
    approve = await pause_run(billing)
    for _ in range(2):
        await billing.cancel("r")
    for attempt in (
        pause_run(billing),
        billing.resume("r"),
        billing.resume("r", approve=approve, takeover=True),
    ):
        with pytest.raises(RunCancelled):
            await attempt
    assert payments == []


async def test_cancel_from_another_process_stops_a_running_delegate(tmp_path):
    started = asyncio.Event()

    @tool
    async def wait() -> None:
        """Wait."""
        started.set()
        await forever()

    def create_lead():
        helper = Agent(by_step(calls("wait"), "Done"), name="helper", tools=[wait])
        model = by_step(calls("delegate_helper", task="Wait"), "Done")
        return Agent(model, delegates=[helper], journal=SQLiteJournal(tmp_path / "a.db"))

    running = asyncio.create_task(create_lead().run("Go", run_id="r"))
    await started.wait()
    await create_lead().cancel("r")
    with pytest.raises(RunCancelled):
        await running
    assert [state.status for state in await create_lead().journal.runs()] == ["cancelled"] * 2


async def test_a_run_id_names_one_task_even_if_a_guard_makes_two_alike():
    guard = Guard(input=lambda text, _: text[:5] + "[hidden]")
    agent = Agent(ScriptedAdapter(["Noted"]), guards=[guard], journal=InMemoryJournal())
    for _ in range(2):
        assert (await agent.run("Card 4111", run_id="r")).content == "Noted"
    with pytest.raises(ConflictError, match="another task"):
        await agent.run("Card 5500", run_id="r")
    assert "Card 4111" not in "".join(map(codec.dumps, (await agent.journal.load("r"))[1]))


async def test_an_approval_is_kept_if_the_tool_no_longer_accepts_the_call(billing, payments):
    @tool(requires_confirmation=True)
    async def refund(cents: int, currency: str) -> None:
        """Refund an order."""

    approve = await pause_run(billing)
    with pytest.raises(ConfigError, match="no longer accepts"):
        await replace(billing, tools=[refund]).resume("r", approve=approve)
    await billing.resume("r", approve=approve)
    assert payments == [5]


async def test_a_damaged_run_hides_no_other(billing, tmp_path):
    agent = replace(billing, journal=SQLiteJournal(tmp_path / "a.db"))
    for run_id in ("damaged", "intact"):
        await pause_run(agent, run_id)
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute("UPDATE agentskit_batches SET batch = batch || ' ' WHERE rowid = 1")
    agent = replace(billing, journal=SQLiteJournal(tmp_path / "a.db"))
    assert [run.run_id for run in await agent.paused()] == ["intact"]
    with pytest.raises(StorageError, match="damaged"):
        await agent.resume("damaged")
