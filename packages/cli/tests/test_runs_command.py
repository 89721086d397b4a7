"""`agentskit runs`, on the journal of a user's own agent."""

import asyncio
import json
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentskit.cli import main
from agentskit.core import Message, RunStarted, RunState
from agentskit.memory import SQLiteJournal
from support.stores import JOURNALED, StoreLocation
from support.untrusted import READ, UNNAMED, Mailbox, send

APP = '''
from agentskit import memory
from agentskit.core import ToolContext
from agentskit.runtime import Agent
from agentskit.testing import calls
from agentskit.tools import tool
from support.agents import by_step

@tool(requires_confirmation=True)
async def refund(order: int, call: ToolContext) -> str:
    """Refund an order."""
    with open("ledger", "a") as ledger:
        ledger.write(f"{{order}} by {{call.context}}\\n")
    return "Sent \\x1b[2J\\napproved   [forged]"

clerk = "the clerk"
model = by_step([calls("refund", order=n) for n in {orders}], 'Done \\x1b]0;x\\x07 """ {{x}}')
journal = memory.{kind}Journal({address!r})
agent = Agent(model, system_prompt="Be fair.", tools=[refund], journal=journal)
elsewhere = Agent(model, tools=[refund], journal=memory.InMemoryJournal())
'''
AGENT = ["--agent", "shop:agent"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("shop", None)


def pause(orders=(7,), kind="SQLite", address="app.db", **options):
    Path("shop.py").write_text(APP.format(orders=orders, kind=kind, address=address))
    agent = runpy.run_path("shop.py")["agent"]
    agent.run_sync("Refund \x1b[31morder 7", run_id="abc123", session="customer-12", **options)
    return agent


def runs(*arguments, code=0):
    result = CliRunner().invoke(main, ["runs", *arguments], catch_exceptions=False, color=True)
    assert result.exit_code == code, result.output
    return result


def ledger():
    return Path("ledger").read_text().splitlines() if Path("ledger").exists() else []


@pytest.mark.parametrize("kind", JOURNALED)
def test_a_paused_run_is_listed_shown_and_approved_once(kind, request):
    address = StoreLocation(kind, request).address
    pause(kind=kind, address=address)
    row = runs("list", address, "--status", "paused").stdout.splitlines()[1].split()
    assert (row[0], row[1], row[4], row[5]) == ("abc123", "paused", "customer-12", "Refund")
    assert 'waiting    refund {"order": 7} [call_1_1]' in runs("show", address, "abc").stdout

    assert "Done" in runs("approve", address, "abc", *AGENT, "--context", "shop:clerk").stdout
    assert "is completed" in runs("approve", address, "abc", *AGENT, code=1).stderr
    assert ledger() == ["7 by the clerk"]
    assert runs("list", address, "--status", "paused").stdout == "No runs.\n"


def test_of_several_calls_none_is_approved_unnamed():
    pause(orders=(7, 8))
    assert "[call_1_2]" in runs("approve", "app.db", "abc", *AGENT, code=1).stderr
    assert "No call other" in runs("approve", "app.db", "abc", "other", *AGENT, code=1).stderr
    assert "[call_1_1]" in runs("approve", "app.db", "abc", "call_1_2", *AGENT, code=3).stdout
    runs("deny", "app.db", "abc", "--all", "--reason", "Too late.", *AGENT)
    assert ledger() == ["8 by None"]
    assert "The call was denied. Too late." in runs("show", "app.db", "abc").stdout


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"context": 1}, "Pass --context"), ({"context": 1, "max_steps": 5}, "from Python")],
)
def test_a_run_that_needs_its_options_again_says_how_to_give_them(options, remedy):
    pause(**options)
    assert remedy in runs("approve", "app.db", "abc", *AGENT, code=1).stderr
    assert not ledger()


def test_an_agent_with_another_journal_approves_nothing():
    pause()
    refused = runs("approve", "app.db", "abc", "--agent", "shop:elsewhere", code=1)
    assert "journal=" in refused.stderr
    assert not ledger()


def test_text_from_a_run_cannot_steer_the_terminal_or_pass_for_an_entry():
    pause()
    printed = runs("approve", "app.db", "abc", *AGENT).stdout + runs("list", "app.db").stdout
    printed += runs("show", "app.db", "abc").stdout + runs("show", "app.db", "abc", "--full").stdout
    assert "Be fair." in printed
    assert not {"\x1b", "\x07"} & set(printed)
    assert "\napproved   [forged]" not in printed


def test_json_has_the_state_and_the_records():
    pause()
    [row] = json.loads(runs("list", "app.db", "--json").stdout)
    assert (row["run_id"], row["task"]) == ("abc123", "Refund \x1b[31morder 7")
    shown = json.loads(runs("show", "app.db", "abc123", "--json").stdout)
    assert (shown["status"], shown["records"][0]["type"]) == ("paused", "RunStarted")


def test_a_run_whose_lease_ran_out_is_shown_as_crashed():
    agent = pause()
    started = RunStarted("abd", (Message.user("Hi"),))
    asyncio.run(agent.journal.append(RunState("abd", lease_until=1), [started], expected=0))
    assert "abd  crashed" in runs("list", "app.db", "--status", "crashed").stdout
    assert "1 more" in runs("list", "app.db", "-n", "1").stderr
    assert "2 runs start with" in runs("show", "app.db", "ab", code=1).stderr
    assert "no run 'x'" in runs("show", "app.db", "x", code=1).stderr


def test_no_database_is_created_or_altered_by_mistake(tmp_path):
    with closing(sqlite3.connect("other.db")) as db:
        db.execute("CREATE TABLE mine (x)")
    Path("notes.txt").write_text("Not a database, though it is long enough to be one.")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "no file" in runs("list", "new/typo.db", code=1).stderr
    assert "holds no journal" in runs("list", "other.db", code=1).stderr
    assert "not a database" in runs("list", "notes.txt", code=1).stderr
    assert "hunter2" not in runs("list", "mysql://me:hunter2@localhost/x", code=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_no_tables_are_created_in_postgres(request):
    location = StoreLocation("Postgres", request)
    assert "holds no journal" in runs("list", location.address, code=1).stderr
    assert not location.execute_sql("SELECT 1 FROM pg_tables WHERE tablename LIKE 'agentskit%'")


def test_an_exported_run_is_a_test_that_needs_no_key_and_notices_a_new_prompt(monkeypatch):
    def run_pytest():
        command = [sys.executable, "-B", "-m", "pytest", "-q"]
        return subprocess.run(command, cwd="tests", capture_output=True, text=True).stdout

    pause()
    runs("approve", "app.db", "abc", *AGENT)
    written = runs("export", "app.db", "abc", "--agent", "shop.py:agent", "--name", "refund")
    assert "pytest tests/test_refund.py" in written.stdout
    shop = Path("shop.py").read_text().replace("from support.agents import by_step", "")
    lines = [line for line in shop.splitlines() if not line.startswith("model =")]
    hosted = "from agentskit.adapters import adapter_for\nmodel = adapter_for('openai:gpt-5.5')"
    Path("shop.py").write_text(shop := "\n".join([hosted, *lines]))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    assert "1 passed" in run_pytest()
    Path("shop.py").write_text(shop.replace("Be fair.", "Be very strict."))
    failed = run_pytest()
    assert "+Be very strict." in failed
    assert "1 failed" in failed
    assert len(ledger()) == 1


def test_show_names_the_new_target_and_the_untrusted_source():
    agent = Mailbox().create_agent(READ, send(UNNAMED), journal=SQLiteJournal("app.db"))
    agent.run_sync("Read", run_id="r")
    lines = runs("show", "app.db", "r").output.splitlines()
    assert {f'new target "{UNNAMED}"', "untrusted  read_inbox()"} <= {*lines}
