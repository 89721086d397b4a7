"""`agentskit runs cancel`, `undo` and `check`."""

import json
import runpy
import sys
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentskit.a2a import A2AApp
from agentskit.cli import main
from agentskit.core.threads import run_in_thread
from agentskit.memory import InMemoryJournal
from support.a2a import create_refund_agent
from support.web import serving

APP = """
from dataclasses import replace
from pathlib import Path
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent, Blocked, Guard
from agentskit.testing import calls
from agentskit.tools import tool
from support.agents import by_step

@tool(undo=lambda name: Path(name).unlink())
def create(name: str): Path(name).touch()

@tool(requires_confirmation=True)
def pay(cents: int): ...

@tool(name="pay", requires_confirmation=True)
def pay_in_currency(cents: int, currency: str): ...

def block_for_ann(call, user):
    if user == "ann": raise Blocked("Not for Ann.")

adapter = by_step(calls("create", name="order"), calls("pay", cents=5))
agent = Agent(adapter, tools=[create, pay], journal=SQLiteJournal("app.db"))
changed = replace(agent, tools=[create, pay_in_currency], journal=None)
renamed = replace(agent, name="renamed")
guarded = replace(agent, guards=[Guard(tool=block_for_ann)])

async def load_user(state): return state.metadata["user"]
"""


@pytest.fixture(autouse=True)
def paused_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("shop.py").write_text(APP)
    runpy.run_path("shop.py")["agent"].run_sync("Go", run_id="r1", metadata={"user": "ann"})
    yield
    sys.modules.pop("shop", None)


def invoke(subcommand, *arguments, code=0, input=None):
    arguments = ["runs", subcommand, "app.db", *arguments]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False, input=input)
    assert result.exit_code == code, result.output
    return result.output


def test_undo_shows_the_plan_and_asks_first():
    output = invoke("undo", "r1", "--agent", "shop:agent", input="n\n", code=1)
    assert 'planned  create({"name": "order"})' in output
    assert "has no such run" in invoke("undo", "r1", "--agent", "shop:changed", "-y", code=1)
    assert Path("order").exists()
    assert "undone   create" in invoke("undo", "r1", "--agent", "shop:agent", input="y\n")
    assert not Path("order").exists()
    output = invoke("show", "r1")
    assert "cancelled" in output
    assert "undo_create" in output


def test_a_failed_reversal_sets_the_exit_code():
    Path("order").unlink()
    assert "FileNotFoundError" in invoke("undo", "r1", "--agent", "shop:agent", "-y", code=1)


def test_check_reports_the_runs_that_would_break():
    assert "1 checked, 0 affected" in invoke("check", "--agent", "shop:agent")
    assert "broken: run r1 pay" in invoke("check", "--agent", "shop:changed", code=1)
    report = json.loads(invoke("check", "--agent", "shop:changed", "--json", code=1))
    assert [finding["kind"] for finding in report["findings"]] == ["broken"]
    assert "Not checked: the paused runs of agent" in invoke("check", "--agent", "shop:renamed")


def test_send_adds_a_message_to_a_paused_run():
    assert "Sent to r1" in invoke("send", "r1", "Use the blue card", "--agent", "shop:agent")
    assert "Use the blue card" in invoke("show", "r1")
    assert "empty" in invoke("send", "r1", " ", "--agent", "shop:agent", code=1)


def test_fork_continues_a_copy_without_repeating_its_effects():
    Path("order").unlink()
    assert "pay" in invoke("fork", "r1", "--step", "1", "--agent", "shop:agent", code=3)
    assert not Path("order").exists()
    assert "from 0 to 2" in invoke("fork", "r1", "--step", "3", "--agent", "shop:agent", code=1)
    invoke("fork", "r1", "--step", "0", "-m", "Again", "--agent", "shop:agent", code=3)
    assert Path("order").exists()


def test_load_context_gives_each_run_its_own_context():
    flags = ["--agent", "shop:guarded", "--load-context"]
    assert "0 affected" in invoke("check", *flags[:2])
    assert "Not for Ann" in invoke("check", *flags, "shop:load_user", code=1)
    assert "not a function" in invoke("check", *flags, "shop:adapter", code=2)
    assert "not both" in invoke("check", *flags, "shop:load_user", "--context", "shop:pay", code=2)


REMOTE_APP = """
from agentskit.a2a import RemoteAgent
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls

remote = RemoteAgent({url!r})
model = ScriptedAdapter([calls("delegate_remote", task="Refund.")])
agent = Agent(model, delegates=[remote], journal=SQLiteJournal("app.db"))
"""


async def test_cancel_needs_the_agent_to_reach_a_remote_task():
    served_agent = create_refund_agent([], journal=InMemoryJournal())
    async with serving(A2AApp(served_agent)) as client:
        Path("shop.py").write_text(REMOTE_APP.format(url=client.url))
        app = runpy.run_path("shop.py")
        async with app["remote"]:
            await app["agent"].run("Go", run_id="r2")
        assert "with --agent" in await run_in_thread(partial(invoke, "cancel", "r2", code=1))
        assert await served_agent.paused()
        await run_in_thread(invoke, "cancel", "r2", "--agent", "shop:agent")
    assert [state.status for state in await served_agent.journal.runs()] == ["cancelled"]
