"""`agentskit runs` on workflows, pipelines and child runs, and its filters, cancel and delete."""

import asyncio
import json
import runpy
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from agentskit.cli import main
from agentskit.runtime import RunCancelled

APP = '''
from agentskit.flow import Edge, Flow, Node, Pipeline
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent, workflow
from agentskit.testing import calls
from agentskit.tools import tool
from support.agents import by_step

@tool(requires_confirmation=True)
async def refund(order: int) -> str:
    """Refund an order."""
    return f"Refunded {order}"

def double(number: int) -> int:
    return 2 * number

journal = SQLiteJournal("app.db")
clerk = Agent(by_step(calls("refund", order=7), "Done"), name="clerk", tools=[refund])
greeter = Agent(by_step("Hello"), name="greeter", journal=journal)

@workflow(journal=journal)
async def review(run, task: str) -> str:
    await run.run_step("double", double, 21)
    answer = (await run.run_agent("ask", clerk, task)).content
    return f"{answer} {await run.wait_for_signal('score')}"

nodes = [Node(id="upper", function="upper"), Node(id="check", kind="approval")]
pipeline = Pipeline(id="shout", nodes=nodes, edges=[Edge(source="upper", target="check")])
flow = Flow(pipeline, functions={"upper": lambda task: task.text.upper()}, journal=journal)
'''


@pytest.fixture(autouse=True)
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("desk.py").write_text(APP)
    yield SimpleNamespace(**runpy.run_path("desk.py"))
    sys.modules.pop("desk", None)


def invoke(subcommand, *arguments, code=0, input=None):
    arguments = ["runs", subcommand, "app.db", *arguments]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False, input=input)
    assert result.exit_code == code, result.output
    return result


def list_ids(*arguments):
    return [row["run_id"] for row in json.loads(invoke("list", "--json", *arguments).stdout)]


def test_a_workflow_is_shown_with_its_steps_and_children_and_approved(app):
    app.review.run_sync("Refund it", run_id="r1", metadata={"tenant": "acme"})
    shown = invoke("show", "r").stdout
    assert "workflow review, tenant=acme" in shown
    assert 'step       double {"number": 21} [double]\nresult     double: 42\n' in shown
    assert "child      agent clerk [r1/ask]: paused\n    user       Refund it\n" in shown
    assert shown.endswith('waiting    refund {"order": 7} [ask/call_1_1] (approval)\n')
    [child] = json.loads(invoke("show", "r1", "--json").stdout)["children"]
    assert (child["run_id"], child["parent_id"]) == ("r1/ask", "r1")

    agent = ["--agent", "desk:review"]
    assert "Name its parent, 'r1'" in invoke("approve", "r1/ask", *agent, code=1).stderr
    assert "timer or a signal" in invoke("approve", "r1", *agent, code=3).stdout
    asyncio.run(app.review.send_signal("r1", "score", 5))
    app.review.resume_sync("r1")
    shown = invoke("show", "r1").stdout
    assert "    result     refund: Refunded 7\n" in shown
    assert "signal     score 5\n" in shown
    assert shown.endswith(": Done 5\n")


def test_a_pipeline_is_shown_approved_and_denied(app):
    for run_id in "ab":
        asyncio.run(app.flow.run("hello", run_id=run_id))
    assert "result     upper: HELLO\n" in invoke("show", "a").stdout
    assert "belongs to the pipeline" in invoke("deny", "a", "--agent", "desk:review", code=1).stderr
    assert invoke("approve", "a", "--agent", "desk:flow").stdout == "HELLO\n"
    assert "failed at check" in invoke("deny", "b", "--agent", "desk:flow", code=1).stderr


def test_runs_are_filtered_and_paged_and_a_damaged_one_hides_no_other(app):
    for index in range(5):
        metadata = {"tenant": "ab"[index % 2]}
        app.greeter.run_sync(f"Task {index}", run_id=f"g {index}", metadata=metadata)
    app.review.run_sync("Refund it", run_id="r1", metadata={"tenant": "a"})
    assert list_ids("--metadata", "tenant=a") == ["r1", "g 4", "g 2", "g 0"]
    first_page = invoke("list", "--name", "greeter", "-n", "2")
    assert first_page.stdout.splitlines()[1].split()[-3] == "greeter"
    cursor = shlex.split(first_page.stderr)[-1]
    invoke("delete", "g 3")
    assert list_ids("--name", "greeter", "--after", cursor) == ["g 2", "g 1", "g 0"]
    assert "KEY=VALUE" in invoke("list", "--metadata", "tenant", code=2).stderr
    assert "cursor" in invoke("list", "--after", "g 2", code=2).stderr

    with closing(sqlite3.connect("app.db", isolation_level=None)) as connection:
        connection.execute("UPDATE agentskit_batches SET batch = replace(batch, 'Task 2', 'x')")
    listing = invoke("list").stdout
    assert ("(damaged)" in listing, listing.count("Task ")) == (True, 3)
    assert "damaged" in invoke("show", "g 2", code=1).stderr
    invoke("delete", "g 2")
    assert list_ids() == ["r1", "g 4", "g 1", "g 0"]


def test_cancel_is_final_and_delete_takes_an_id_or_confirmed_filters(app):
    for run_id in ("r1", "r2"):
        app.review.run_sync("Refund it", run_id=run_id, metadata={"user": run_id})
    app.greeter.run_sync("Hi", run_id="done")
    assert "is completed" in invoke("cancel", "done", code=1).stderr
    assert invoke("cancel", "r1").stdout == "Cancelled r1.\n"
    with pytest.raises(RunCancelled):
        app.review.resume_sync("r1", approve=["ask/call_1_1"])

    invoke("delete", code=2)
    invoke("delete", "r1", "--name", "review", code=2)
    invoke("delete", "r2/ask", code=1)
    invoke("delete", "--name", "review", input="n\n", code=1)
    assert ": 0." in invoke("delete", "--older-than", "1", "--yes").stdout
    assert ": 2." in invoke("delete", "--name", "review", "--older-than", "0", "-y").stdout
    assert list_ids() == ["done", "r2"]
    invoke("delete", "--metadata", "user=r2", input="y\n")
    assert [state.run_id for state in asyncio.run(app.journal.runs())] == ["done"]
