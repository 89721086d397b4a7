import asyncio
import threading
from dataclasses import replace

import pytest

from agentskit.core import (
    AuthenticationError,
    ConfigError,
    ConflictError,
    Done,
    Message,
    ServerError,
    Skill,
    TextDelta,
    Tool,
    ToolStarted,
)
from agentskit.flow import Catalog, Flow, Node, NodeEvent, Pipeline, PipelineError
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls


def payer(replies, *, journal=True, hang=False, tool=None, **node):
    """A flow of one agent with the tool `pay`, and the list of payments made."""
    paid = []

    async def pay(arguments, context):
        paid.append(context.idempotency_key)
        if hang:
            await asyncio.Event().wait()
        return "paid"

    pipeline = Pipeline(nodes=[Node(id="a", tools=["pay"], retry_delay=0, **node)])
    catalog = Catalog([ScriptedAdapter(replies)], [Tool("pay", function=pay, **(tool or {}))])
    agents = catalog.agents(pipeline, Agent, journal=InMemoryJournal() if journal else None)
    return Flow(pipeline, agents), paid


async def test_tokens_stream_under_their_node_and_usage_adds_up():
    flow, _ = payer([calls("pay"), "All paid"])
    async with flow.stream("go") as stream:
        events = [event async for event in stream if isinstance(event, NodeEvent)]
        result = await stream.result()
    tokens = [(e.node_id, e.event.text) for e in events if isinstance(e.event, TextDelta)]
    assert tokens == [("a", "All"), ("a", " paid")]
    assert (result.output, result.usage.total_tokens) == ("All paid", 30)


@pytest.mark.parametrize("journal", [InMemoryJournal(), None])
async def test_an_approver_edits_a_calls_arguments_but_not_a_nodes(journal):
    schema = {"type": "object", "properties": {"cents": {"type": "integer"}}}
    tool = {"schema": schema, "requires_confirmation": True}
    flow, paid = payer([calls("pay", cents=9), "Paid"], tool=tool)
    pipeline = Pipeline(nodes=[*flow.pipeline.nodes, Node(id="review", kind="approval")])
    flow = replace(flow, pipeline=pipeline, journal=journal)
    paused, call_id = await flow.run("go"), "a/call_1_1"
    for pending_id, message in (call_id, "integer"), ("review", "results="):
        with pytest.raises(ConfigError, match=message):
            await flow.resume(paused, approve=[pending_id], arguments={pending_id: {"cents": "x"}})
    edits = {"approve": [call_id, "review"], "arguments": {call_id: {"cents": 3}}}
    async with flow.resume_stream(paused, **edits) as stream:
        events = [event.event async for event in stream if isinstance(event, NodeEvent)]
        assert (await stream.result()).status == "completed"
    started = [event.call.arguments for event in events if isinstance(event, ToolStarted)]
    assert (started, len(paid)) == ([{"cents": 3}], 1)


async def test_neither_a_retry_nor_a_rerun_repeats_a_tool():
    flow, paid = payer([calls("pay"), ServerError("1"), ServerError("2"), "Done"], retries=1)
    failed = await flow.run("go")
    assert (failed.error, failed.nodes["a"].attempts, failed.usage.total_tokens) == ("a: 2", 2, 15)
    assert (await flow.resume(failed)).output == "Done"
    assert len(paid) == 1


async def test_without_a_journal_a_node_that_had_an_effect_is_not_started_again():
    flow, paid = payer([calls("pay"), ServerError("down"), calls("pay")], journal=False, retries=2)
    failed = await flow.run("go")
    assert "journal" in failed.error
    assert "down" in failed.error
    assert "journal" in (await flow.resume(failed)).error
    assert len(paid) == 1


@pytest.mark.parametrize("journal", [True, False])
async def test_a_run_that_is_cut_off_in_a_tool_does_not_repeat_it(journal):
    flow, paid = payer([calls("pay"), calls("pay")], journal=journal, hang=True)
    flow = replace(flow, journal=InMemoryJournal())
    async with flow.stream("go", run_id="r") as events:
        async for event in events:
            if isinstance(event, NodeEvent) and isinstance(event.event, ToolStarted):
                while not paid:
                    await asyncio.sleep(0)
                break
    async with asyncio.timeout(5):
        result = await flow.resume("r")
    assert (result.status, len(paid)) == ("paused", 1)


async def test_without_a_journal_a_node_with_only_safe_tools_is_retried():
    replies = [calls("pay"), ServerError("down"), "Done"]
    flow, _ = payer(replies, journal=False, retries=1, tool={"retry_safe": True})
    assert (await flow.run("go")).output == "Done"


async def test_an_error_that_a_retry_cannot_mend_is_not_retried():
    flow, _ = payer([AuthenticationError("Wrong key")], retries=5)
    assert (await flow.run("go")).nodes["a"].attempts == 1


async def test_an_answer_that_was_cut_short_is_not_passed_on():
    flow, _ = payer([Done(Message.assistant("Half an"), "length")])
    result = await flow.run("go")
    assert (result.status, result.output, result.nodes["a"].output) == ("failed", "", "Half an")


@pytest.mark.parametrize(("decision", "payments"), [("approve", 1), ("deny", 0)])
async def test_a_gated_tool_pauses_the_pipeline(decision, payments):
    flow, paid = payer([calls("pay"), "Done"], tool={"requires_confirmation": True})
    paused = await flow.run("go")
    [item] = paused.pending
    assert (item.tool, paid) == ("pay", [])
    for _ in range(2):  # as after a crash that lost the first result
        assert (await flow.resume(paused, **{decision: [item.id]})).output == "Done"
    assert len(paid) == payments


async def test_a_timeout_during_a_tool_pauses_instead_of_running_it_again():
    flow, paid = payer([calls("pay"), "Done"], hang=True, retries=1, timeout=0.5)
    paused = await flow.run("go")
    [item] = paused.pending
    assert item.reason == "outcome unknown"
    with pytest.raises(ConflictError, match="not waiting for approval"):
        await flow.resume(paused, approve=[item.id])
    assert (await flow.resume(paused, results={item.id: "paid"})).output == "Done"
    assert len(paid) == 1


async def test_a_blocking_function_that_timed_out_is_not_run_beside_itself():
    release = threading.Event()
    pipeline = Pipeline(nodes=[Node(id="a", function="f", timeout=0.01, retries=3, retry_delay=0)])
    result = await Flow(pipeline, functions={"f": lambda task: release.wait()}).run("go")
    release.set()
    assert "timed out after 0.01 s" in result.error
    assert result.nodes["a"].attempts == 1


def test_a_name_that_the_catalog_lacks_is_refused_before_anything_runs():
    node = Node(id="a", model="http://elsewhere", tools=["shell"], skills=["pays", "nope"])
    catalog = Catalog([ScriptedAdapter([])], skills=[Skill("pays", "Pays.", tools=["pay"])])
    with pytest.raises(PipelineError) as refused:
        catalog.agents(Pipeline(nodes=[node]), Agent)
    codes = [problem.code for problem in refused.value.problems]
    assert codes == ["unknown_model", "unknown_tool", "unknown_skill", "missing_tool"]


async def test_a_rerun_asks_again_after_an_answer_that_was_cut_short():
    cut = Done(Message.assistant("Half an"), "length")
    flow, paid = payer([cut, cut, calls("pay"), "Whole"], tool={"requires_confirmation": True})
    assert (await flow.resume(await flow.run("go", run_id="r"))).status == "failed"
    paused = await flow.run("go", run_id="r")  # with no earlier result, as in the builder
    done = await flow.resume(paused, approve=[paused.pending[0].id])
    assert (done.output, len(paid)) == ("Whole", 1)


async def test_an_answer_that_was_cut_short_after_a_tool_does_not_repeat_the_tool():
    flow, paid = payer([calls("pay"), Done(Message.assistant("Half"), "length"), calls("pay")])
    again = await flow.resume(await flow.run("go"))
    assert (again.status, len(paid)) == ("failed", 1)


@pytest.mark.parametrize("has_results", [True, False])
async def test_an_agent_that_sweeps_a_shared_journal_leaves_a_pipeline_alone(has_results):
    journal, model = InMemoryJournal(), ScriptedAdapter(["Mine"])
    node = Node(id="a", kind="approval") if has_results else Node(id="a", function="f", retries=1)

    async def hang(_):
        await asyncio.Event().wait()

    flow = Flow(Pipeline(nodes=[node]), functions={"f": hang}, journal=journal)
    async with flow.stream("go", run_id="r") as events:
        await anext(events)
    before = repr(await journal.load("r"))
    agent = Agent(model, journal=journal)
    for attempt in (agent.resume("r"), agent.run("go", run_id="r")):
        with pytest.raises(ConflictError, match="belongs to the pipeline"):
            await attempt
    assert (repr(await journal.load("r")), model.requests) == (before, [])
