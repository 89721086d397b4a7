import asyncio
import enum
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import pytest
from pydantic import BaseModel

from agentskit.core import ConfigError, ConflictError, InboxEntry, ServerError, Tool
from agentskit.flow import Condition, Edge, Flow, Node, NodeEvent, NodeFinished, Pipeline
from agentskit.memory import InMemoryJournal, SQLiteJournal
from agentskit.observability import JSONLinesObserver
from agentskit.runtime import Agent, RunCancelled
from agentskit.runtime.durable import get_program, resume_run
from agentskit.testing import Cassette, ScriptedAdapter, calls

REVIEW = Node(id="review", kind="approval")


def create_pipeline(*nodes, chain=True, **fields):
    pairs = pairwise(nodes) if chain else ()
    edges = [Edge(source=source.id, target=target.id) for source, target in pairs]
    return Pipeline(nodes=nodes, edges=edges, **fields)


def create_paying_agent(ledger, replies, *, journal=None, **tool_options):
    async def pay(arguments, context):
        ledger.append(context.context)
        return "paid"

    tools = [Tool("pay", function=pay, **tool_options)]
    return Agent(ScriptedAdapter(replies), tools=tools, journal=journal)


class RuntimeProxy:
    """A runtime that is not a program."""

    def __init__(self, agent):
        self.stream, self.resume_stream = agent.stream, agent.resume_stream


async def test_paused_run_is_listed_only_by_its_pipeline():
    journal = InMemoryJournal()
    flow = Flow(create_pipeline(REVIEW, id="orders"), journal=journal)
    other = Flow(create_pipeline(REVIEW, id="refunds"), journal=journal)
    result = await flow.run("Draft", run_id="r", metadata={"tenant": "acme"})
    [state] = await journal.runs(metadata={"tenant": "acme"})
    assert (state.status, state.kind, state.name) == ("paused", "pipeline", "orders")
    assert (await flow.paused(), await other.paused()) == ([result], [])
    assert await Agent(ScriptedAdapter([]), name="orders", journal=journal).paused() == []
    with pytest.raises(ConflictError, match="belongs to the pipeline 'orders'"):
        await other.resume("r", approve=["review"])


@pytest.mark.parametrize("method", ["delete", "erase_data"])
async def test_deleting_a_run_deletes_its_node_runs(method):
    journal = InMemoryJournal()
    agent = Agent(ScriptedAdapter(["Personal data."]), journal=journal)
    flow = Flow(create_pipeline(Node(id="draft")), lambda node: agent, journal=journal)
    await flow.run("Personal data.", run_id="r", metadata={"user": "ann"})
    assert len(await journal.runs()) == 2
    if method == "delete":
        await journal.delete(run_id="r")
    else:
        await flow.erase_data(metadata={"user": "ann"})
    assert not await journal.runs()


async def test_cancel_is_final_for_the_run_and_its_nodes():
    ledger, journal = [], InMemoryJournal()
    agent = create_paying_agent(ledger, [calls("pay")], requires_confirmation=True)
    flow = Flow(create_pipeline(Node(id="a")), lambda node: agent, journal=journal)
    paused = await flow.run("go")
    await flow.cancel(paused.run_id)
    with pytest.raises(RunCancelled):
        await flow.resume(paused, approve=[paused.pending[0].id])
    assert ([state.status for state in await journal.runs()], ledger) == (["cancelled"] * 2, [])


async def test_malformed_or_premature_decision_is_refused():
    flow = Flow(create_pipeline(REVIEW))
    with pytest.raises(ConflictError, match="not pending"):
        await flow.run("go", approve=["review"])
    with pytest.raises(ConfigError, match="list of call ids"):
        await flow.resume(await flow.run("go"), approve={"review": False})


@pytest.mark.parametrize("has_journal", [True, False])
async def test_function_that_timed_out_is_not_run_again_unasked(has_journal):
    ledger, release = [], threading.Event()

    def charge(task):
        ledger.append(task.input)
        release.wait()

    pipeline = create_pipeline(Node(id="charge", function="f", timeout=0.05), REVIEW, chain=False)
    journal = InMemoryJournal() if has_journal else None
    flow = Flow(pipeline, functions={"f": charge}, journal=journal)
    try:
        result = await flow.resume(await flow.run("order 7"), approve=["review"])
    finally:
        release.set()
    assert (result.status, ledger) == ("paused" if has_journal else "failed", ["order 7"])
    assert [(item.id, item.reason) for item in result.pending] == [("charge", "outcome unknown")]
    assert (await flow.resume(result, results={"charge": "charged"})).status == "completed"
    assert ledger == ["order 7"]


async def test_sync_functions_do_not_wait_for_a_thread_pool():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
    barrier = threading.Barrier(16, timeout=10)
    nodes = [Node(id=f"n{index}", function="f") for index in range(16)]
    flow = Flow(Pipeline(nodes=nodes), functions={"f": lambda _: barrier.wait()})
    assert (await flow.run("go")).status == "completed"


async def test_inbox_decisions_apply_while_another_node_runs():
    ledger, journal, finished_ids = [], InMemoryJournal(), set()
    agent = create_paying_agent(ledger, [calls("pay"), "Paid"], requires_confirmation=True)
    both_completed = asyncio.Event()

    async def wait(_):
        await both_completed.wait()

    pipeline = create_pipeline(Node(id="slow", function="f"), REVIEW, Node(id="a"), chain=False)
    flow = Flow(pipeline, lambda node: agent, functions={"f": wait}, journal=journal)
    async with asyncio.timeout(10), flow.stream("go", run_id="r") as events:
        async for event in events:
            if isinstance(event, NodeFinished):
                for item in event.result.pending:
                    entry = InboxEntry("decision", item.id, ["approve", None], time=time.time())
                    await journal.append_input("r", entry)
                if event.result.status == "completed":
                    finished_ids.add(event.result.node_id)
                if finished_ids == {"review", "a"}:
                    both_completed.set()
        assert ((await events.result()).status, len(ledger)) == ("completed", 1)


async def test_recovery_does_not_repeat_a_failed_node():
    attempts = []

    def fail(task):
        attempts.append(task.context)
        raise RuntimeError("declined")

    pipeline = create_pipeline(Node(id="charge", function="f"), REVIEW, chain=False)
    flow = Flow(pipeline, functions={"f": fail}, journal=InMemoryJournal())
    await flow.run("go", run_id="r", context="ann")
    await resume_run(get_program(flow), "r", {"context": "ann"})
    assert attempts == ["ann"]
    await flow.resume("r", context="ann")
    assert attempts == ["ann", "ann"]


async def test_agents_inherit_the_journal_across_a_restart(tmp_path):
    ledger = []

    async def run_flow(replies, method, *args, **options):
        agent = create_paying_agent(ledger, replies, requires_confirmation=True)
        async with SQLiteJournal(tmp_path / "runs.db") as journal:
            flow = Flow(create_pipeline(Node(id="a")), lambda node: agent, journal=journal)
            return await getattr(flow, method)(*args, context="ann", **options)

    paused = await run_flow([calls("pay")], "run", "go", run_id="r")
    failed = await run_flow([ServerError("down")], "resume", "r", approve=[paused.pending[0].id])
    assert (failed.error, failed.usage.total_tokens) == ("a: down", 15)
    completed = await run_flow(["Paid"], "resume", "r")
    assert (completed.output, completed.usage.total_tokens, ledger) == ("Paid", 30, ["ann"])


async def test_node_run_in_the_journal_of_its_agent_needs_its_context_again():
    ledger = []
    replies = [ServerError("down"), calls("pay"), "Paid"]
    agent = create_paying_agent(ledger, replies, journal=InMemoryJournal())
    flow = Flow(create_pipeline(Node(id="a")), lambda node: agent)
    await flow.run("go", run_id="r", context="ann")
    assert "was given context=" in (await flow.run("go", run_id="r")).error
    assert ((await flow.run("go", run_id="r", context="ann")).output, ledger) == ("Paid", ["ann"])


async def test_any_runtime_can_pause_and_resume_in_a_shared_journal():
    ledger, journal = [], InMemoryJournal()
    replies = [calls("pay"), "Paid"]
    agent = create_paying_agent(ledger, replies, journal=journal, requires_confirmation=True)
    flow = Flow(create_pipeline(Node(id="a")), lambda node: RuntimeProxy(agent), journal=journal)
    [item] = (await flow.run("go", run_id="r", context="ann")).pending
    async with flow.resume_stream("r", approve=[item.id], context="ann") as events:
        assert {event.node_id async for event in events if isinstance(event, NodeEvent)} == {"a"}
        result = await events.result()
    assert (result.output, result.usage.total_tokens, ledger) == ("Paid", 30, ["ann"])


async def test_runtime_without_a_journal_is_not_restarted_after_an_effect():
    ledger = []
    agent = create_paying_agent(ledger, [calls("pay"), ServerError("down"), calls("pay")])
    pipeline = create_pipeline(Node(id="a", retries=1, retry_delay=0))
    flow = Flow(pipeline, lambda node: RuntimeProxy(agent), journal=InMemoryJournal())
    result = await flow.resume(await flow.run("go"))
    assert (result.error.count("down"), result.error.count("journal="), len(ledger)) == (1, 1, 1)


async def test_cassette_records_and_plays_node_agents(tmp_path):
    ledger = []
    for is_recording, replies in [(True, [calls("pay"), "Paid", "Sent"]), (False, [])]:
        agent = create_paying_agent(ledger, replies, requires_confirmation=True)
        with Cassette(tmp_path / "cassette.yaml", record=is_recording) as cassette:
            agent = cassette.use(replace(agent, on_confirm=lambda call: True))
            flow = Flow(create_pipeline(Node(id="a"), Node(id="b")), lambda _, agent=agent: agent)
            assert ((await flow.run("go")).output, len(ledger)) == ("Sent", 1)


async def test_observer_of_a_node_agent_gets_a_whole_trace(tmp_path):
    path = tmp_path / "trace.jsonl"
    agent = Agent(ScriptedAdapter(["Hi"]), observers=[JSONLinesObserver(path)])
    await Flow(create_pipeline(Node(id="a")), lambda node: agent).run("go")
    model, run = map(json.loads, path.read_text().splitlines())
    assert (run.get("parent_id"), model["parent_id"]) == (None, run["id"])


class Team(enum.Enum):
    BILLING = "billing"


class Ticket(BaseModel):
    team: str = "billing"


@pytest.mark.parametrize(
    ("output_type", "reply", "field", "expected"),
    [
        (Literal["billing", "technical"], '{"value": "billing"}', None, "billing"),
        (Team, '{"value": "billing"}', None, "billing"),
        (Ticket, "Here: ```json\n{}\n```", "team", '{"team":"billing"}'),
    ],
)
async def test_edges_carry_validated_output_with_the_same_digests(
    output_type, reply, field, expected
):
    async def run_flow(output_type, condition):
        agent = Agent(ScriptedAdapter([reply]), output_type=output_type)
        pipeline = Pipeline(
            nodes=[Node(id="triage"), Node(id="billing", function="echo")],
            edges=[Edge(source="triage", target="billing", condition=condition)],
        )
        flow = Flow(pipeline, lambda node: agent, functions={"echo": lambda task: task.text})
        return (await flow.run("I was charged twice.")).nodes["billing"]

    typed = await run_flow(output_type, Condition(op="equals", value="billing", field=field))
    assert (typed.output, typed.key) == (expected, (await run_flow(str, None)).key)
