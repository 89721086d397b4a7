"""Reconciliation, undo, changed tools and untrusted content, on Temporal."""

import asyncio
import threading
from dataclasses import replace

import pytest

from agentskit.core import ConfigError, ToolContext
from agentskit.flow import Edge, Flow, Node, Pipeline
from agentskit.runtime import Agent, EffectNotApplied, RunCancelled, step, workflow
from agentskit.runtime.durable import _reconciliation
from agentskit.testing import calls
from agentskit.tools import tool
from support.agents import by_step
from support.untrusted import NAMED, PAGE, READ, TASK, UNNAMED, Mailbox, list_new_targets, send


class Toolbox:
    def __init__(self, *tools):
        self.tools = tools

    async def list_tools(self, context):
        return self.tools


def create_finder(keys):
    def find_payment(call: ToolContext):
        if call.idempotency_key not in keys:
            raise EffectNotApplied
        return "found"

    return find_payment


@pytest.mark.parametrize("is_applied", [True, False])
async def test_the_timeout_of_a_toolbox_tool_is_reconciled(serve, is_applied):
    keys, attempts = [], []

    @tool(timeout=0.2, reconcile=create_finder(keys))
    async def pay(call: ToolContext):
        attempts.append(call.idempotency_key)
        if is_applied or len(attempts) > 1:
            keys.append(call.idempotency_key)
        return "paid" if len(attempts) > 1 else await asyncio.Future()

    async with serve(Agent(by_step(calls("pay"), "Done"), tools=[Toolbox(pay)])) as runtime:
        result = await runtime.run("Go")
    assert result.messages[2].parts[0].text == ("found" if is_applied else "paid")
    assert len(keys) == 1


async def test_a_thread_that_can_still_act_pauses_the_run(serve, monkeypatch):
    monkeypatch.setattr(_reconciliation, "MAX_ATTEMPT_WAIT_SECONDS", 0.1)
    keys, may_apply, has_applied = [], threading.Event(), threading.Event()

    @tool(timeout=0.2, reconcile=create_finder(keys))
    def pay(call: ToolContext):
        may_apply.wait(30)
        keys.append(call.idempotency_key)
        has_applied.set()

    async with serve(Agent(by_step(calls("pay"), "Done"), tools=[pay])) as runtime:
        assert (await runtime.run("Go", run_id="r")).status == "paused"
        may_apply.set()
        assert has_applied.wait(10)
        assert (await runtime.resume("r")).content == "Done"
    assert len(keys) == 1


async def test_a_workflow_reconciles_its_steps_and_undoes_them_on_failure(serve):
    keys, attempts, cancelled = [], [], []

    @step(timeout=0.5, reconcile=create_finder(keys), undo=lambda item: cancelled.append(item))
    async def book(item: str) -> str:
        attempts.append(item)
        return item if len(attempts) > 1 else await asyncio.Future()

    @workflow(undo_on_failure=True)
    async def book_trip(run, task: str) -> None:
        for item in "ab":
            await run.run_step(item, book, item)
        raise ConfigError("No car is available.")

    async with serve(book_trip) as runtime:
        with pytest.raises(ConfigError, match="No car"):
            await runtime.run("Go", run_id="r")
        with pytest.raises(RunCancelled, match="was undone"):
            await runtime.resume("r")
    assert (attempts, cancelled) == (["a", "a", "b"], ["b", "a"])


async def test_a_changed_tool_never_completes_a_run_unpaid(serve, connect):
    payments = []
    pay = tool(lambda cents: payments.append(cents), name="pay", requires_confirmation=True)
    agent = Agent(by_step(calls("pay", cents=5), "Done"), tools=[pay])
    changed = replace(agent, tools=[tool(lambda cents, currency: None, name="pay")])
    async with serve(agent) as runtime:
        [call] = (await runtime.run("Go", run_id="r")).pending
    async with serve(changed) as runtime:
        for caller in (runtime, connect().runtime("agent")):  # Only the first has the code.
            with pytest.raises(ConfigError, match="no longer accepts"):
                await caller.resume("r", approve=[call.id])
    async with serve(agent) as runtime:
        assert (await runtime.resume("r")).content == "Done"
    assert payments == [5]


def create_booking_tool(cancelled, failing_items=None):
    def cancel_booking(item: str, result: str, call: ToolContext):
        if item in (failing_items or ()):
            failing_items.remove(item)
            raise ConnectionError("The service is down.")
        cancelled.append((result, call.context))

    return tool(lambda item: item.upper(), name="book", undo=cancel_booking)


async def test_undo_run_reaches_toolboxes_handoffs_and_delegates_and_repeats_nothing(
    serve, connect
):
    cancelled = []
    book = create_booking_tool(cancelled, ["b"])
    replies = calls("book", item="a"), calls("transfer_to_desk"), calls("delegate_clerk", task="Go")
    model = by_step(*replies, calls("book", item="c"), "Done")
    clerk = Agent(by_step(calls("book", item="b"), "Done"), name="clerk", tools=[Toolbox(book)])
    desk = Agent(model, name="desk", tools=[book], delegates=[clerk])
    agent = Agent(model, tools=[tool(book, undo=None)], handoffs=[desk])
    async with serve(agent, connect(identify=str)) as runtime:
        await runtime.run("Go", run_id="r", context="ada")
        with pytest.raises(ConfigError, match="context="):
            await runtime.undo_run("r")
        plan = await runtime.undo_run("r", context="ada", dry_run=True)
        assert ([entry.status for entry in plan.entries], cancelled) == (
            ["planned", "planned", "no undo"],
            [],
        )
        report = await runtime.undo_run("r", context="ada")
        assert [entry.status for entry in report.entries] == ["undone", "failed", "no undo"]
        assert all(await asyncio.gather(*[runtime.undo_run("r", context="ada") for _ in "ab"]))
        with pytest.raises(RunCancelled, match="was undone"):
            await runtime.resume("r", context="ada")
    assert cancelled == [("C", "ada"), ("B", "ada")]


async def test_undo_run_cancels_a_paused_pipeline_and_reverses_its_nodes(serve):
    cancelled = []
    agent = Agent(by_step(calls("book", item="a"), "Done"), tools=[create_booking_tool(cancelled)])
    nodes, edges = (
        [Node(id="book"), Node(id="ask", kind="approval")],
        [Edge(source="book", target="ask")],
    )
    flow = Flow(Pipeline(name="trip", nodes=nodes, edges=edges), lambda _: agent)
    async with serve(flow) as runtime:
        await runtime.run("Go", run_id="r")
        with pytest.raises(ConfigError, match="retry="):
            await runtime.undo_run("r", retry=["nothing"])
        assert len((await runtime.undo_run("r")).undone) == 1
        with pytest.raises(RunCancelled):
            await runtime.resume("r", approve=["ask"])
    assert cancelled == [("A", None)]


async def test_the_untrusted_label_crosses_toolboxes_and_child_workflows(serve):
    mailbox = Mailbox()
    options = {"tools": [Toolbox(*mailbox.tools)], "journal": None}
    reader = mailbox.create_agent(READ, answer=PAGE, name="reader", **options)
    writer = mailbox.create_agent([send(NAMED), send(UNNAMED)], name="writer", **options)
    replies = calls("delegate_reader", task="Read"), calls("delegate_writer", task=PAGE)
    async with serve(Agent(by_step(*replies, "Done"), delegates=[reader, writer])) as runtime:
        result = await runtime.run(TASK, run_id="r")
        assert (list_new_targets(result), mailbox.sent) == ([UNNAMED], [NAMED])
        result = await runtime.resume("r", approve=[result.pending[0].id])
    assert (result.untrusted.sources, mailbox.sent) == (("read_inbox()",), [NAMED, UNNAMED])
