import asyncio
import json
import random
from collections import Counter

import pytest

from agentskit.core import ConflictError, Tool, ToolError
from agentskit.flow import Flow, NodeEvent, PipelineError, dumps, loads
from agentskit.memory import InMemoryJournal, SQLiteJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls

REVISE = {"op": "startsWith", "value": "revise"}
LOOP = {"loop": {"maxIterations": 3}}


def load_pipeline(nodes, edges=()):
    """A string in `nodes` is a function node; an edge is "a>b", or that and its other fields."""
    nodes = [{"id": node, "function": node} if isinstance(node, str) else node for node in nodes]
    pairs = [(edge, {}) if isinstance(edge, str) else edge for edge in edges]
    edges = [dict(zip(("source", "target"), ids.split(">"), strict=True)) | f for ids, f in pairs]
    return loads(json.dumps({"nodes": nodes, "edges": edges}))


def create_review_flow(executed, journal=None, **loop):
    """Its reviewer accepts the third draft."""

    def write(task):
        executed.append(task.id)
        return f"draft {task.iteration}"

    functions = {
        "write": write,
        "review": lambda task: "Good" if task.text == "draft 3" else "Revise",
        "publish": lambda task: task.text,
    }
    edges = ["write>review", "write>publish", ("review>write", {"condition": REVISE, "loop": loop})]
    return Flow(load_pipeline(functions, edges), functions=functions, journal=journal)


async def test_loop_gives_its_first_node_the_last_draft_and_the_feedback():
    model = ScriptedAdapter(["One", "Revise it", "Two", "Good"])
    edges = ["write>review", ("review>write", {"condition": REVISE, **LOOP})]
    flow = Flow(load_pipeline([{"id": "write"}, {"id": "review"}], edges), lambda _: Agent(model))
    result = await flow.run("Go")
    prompts = [request.messages[-1].text.split("\n\n---\n\n") for request in model.requests]
    assert prompts == [["Go"], ["Go", "One"], ["Go", "One", "Revise it"], ["Go", "Two"]]
    assert (result.output, [each.output for each in result.history]) == (
        "Good",
        ["Revise it", "One"],
    )
    assert result.usage.input_tokens == 4 * result.nodes["write"].usage.input_tokens > 0


@pytest.mark.parametrize("has_journal", [True, False])
async def test_loop_fails_at_its_limit_and_continues_under_a_higher_one(has_journal):
    executed, journal = [], InMemoryJournal() if has_journal else None
    failed = await create_review_flow(executed, journal, maxIterations=2).run("Go")
    assert "limit of 2 iterations" in failed.error
    assert failed.nodes["publish"].status == "blocked"
    result = await create_review_flow(executed, journal, maxIterations=9).resume(failed)
    assert (result.nodes["publish"].output, executed) == (
        "draft 3",
        ["write", "write@2", "write@3"],
    )


async def test_loop_can_continue_with_its_last_outputs():
    result = await create_review_flow([], maxIterations=2, onLimit="continue").run("Go")
    assert (result.status, result.nodes["publish"].output) == ("completed", "draft 2")


async def test_repeated_approval_does_not_approve_the_next_iteration():
    pipeline = load_pipeline([{"id": "ok", "kind": "approval"}], [("ok>ok", LOOP)])
    flow = Flow(pipeline, journal=InMemoryJournal())
    await flow.run("Go", run_id="r")
    paused = await flow.resume("r", approve=["ok"])
    assert ([item.id for item in paused.pending], await flow.paused()) == (["ok@2"], [paused])
    with pytest.raises(ConflictError):
        await flow.resume("r", approve=["ok"])


@pytest.mark.parametrize("has_journal", [True, False])
async def test_map_keeps_order_limits_concurrency_and_retries_only_failed_items(has_journal):
    executed, running, counts = [], set(), []

    async def double(task):
        executed.append(task.run_id)
        running.add(task.id)
        counts.append(len(running))
        await asyncio.sleep(0.01 if task.item_index == 0 else 0)
        running.remove(task.id)
        if len(executed) < 5 and task.item_index == 1:
            raise ToolError("No stock")
        return task.text * 2

    pipeline = load_pipeline([{"id": "n", "function": "f", "forEach": {"field": "a.b"}}])
    journal = InMemoryJournal() if has_journal else None
    flow = Flow(pipeline, functions={"f": double}, journal=journal, concurrency=2)
    failed = await flow.run('```json\n{"a": {"b": ["é", "x", "x", [1]]}}\n```')
    assert failed.error == "n: 1 of 4 items failed. Item 1: No stock"
    assert (await flow.resume(failed)).output == '["éé", "xx", "xx", "[1][1]"]'
    assert (len(executed), len({*executed}), max(counts)) == (5, 4, 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("[]", "[]"), ("[1, 2, 3]", "`maxItems` is 2"), ("{}", "not a list"), ("a, b", "not JSON")],
)
async def test_map_starts_no_item_for_an_empty_or_invalid_list(text, expected):
    executed = []
    pipeline = load_pipeline([{"id": "n", "function": "f", "forEach": {"maxItems": 2}}])
    result = await Flow(pipeline, functions={"f": executed.append}).run(text)
    assert (expected in (result.error or result.output), executed) == (True, [])


async def test_items_pause_separately_and_survive_a_restart(tmp_path):
    paid = []

    async def pay(arguments, context):
        paid.append(arguments["to"])

    def reply(request):
        return "Paid" if request.messages[1:] else calls("pay", to=request.messages[0].text)

    def create_flow(journal):
        tool = Tool("pay", function=pay, requires_confirmation=True)
        agent = Agent(ScriptedAdapter(reply), tools=[tool])
        return Flow(load_pipeline([{"id": "n", "forEach": {}}]), lambda _: agent, journal=journal)

    async with (
        SQLiteJournal(tmp_path / "runs.db") as journal,
        create_flow(journal).stream('["ann", "bob"]', run_id="r") as events,
    ):
        sources = {(e.node_id, e.item_index) async for e in events if isinstance(e, NodeEvent)}
        pending = (await events.result()).pending
    assert sources == {("n", 0), ("n", 1)}
    for item in reversed(pending):
        async with SQLiteJournal(tmp_path / "runs.db") as journal:
            result = await create_flow(journal).resume("r", approve=[item.id])
    assert (result.output, paid) == ('["Paid", "Paid"]', ["bob", "ann"])


@pytest.mark.parametrize("seed", range(12))
async def test_interrupted_map_in_a_loop_repeats_no_task(seed):
    generator, counts = random.Random(seed), Counter()

    async def record_call(task):
        counts[task.id] += 1
        if generator.random() < 0.3:
            run.cancel()
        await asyncio.sleep(generator.random() / 1000)
        return "[1, 2, 3]"

    nodes = [{"id": id, "function": "f"} for id in "abcd"]
    nodes[1]["forEach"] = {}
    pipeline = load_pipeline(nodes, ["a>b", "b>c", "b>d", ("c>a", LOOP)])
    flow = Flow(pipeline, functions={"f": record_call}, journal=InMemoryJournal())
    result, results = None, {}
    while not result or result.status != "completed":
        run = asyncio.create_task(flow.run("Go", run_id="r", results=results))
        await asyncio.wait([run])
        result = None if run.cancelled() else run.result()
        results = {item.id: "[1, 2, 3]" for item in result.pending} if result else {}
    assert (len(counts), {*counts.values()}) == (3 * 5 + 1, {1})


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        (["a>b", "b>a"], "give the one that leads back a `loop`"),
        ([("a>b", LOOP)], "no path from 'b' to 'a'"),
        (["a>b", "b>c", ("c>a", LOOP), ("b>b", LOOP)], "cannot overlap"),
        (["a>b", "c>d", "a>d", "c>b", ("b>a", LOOP), ("d>c", LOOP)], "each wait for another"),
        ([("a>a", {"loop": {"maxIterations": 101}})], "less than or equal to 100"),
        (["a>e", "b>e"], "forEach.source.*a, b"),
    ],
)
def test_invalid_repetition_is_refused(edges, expected):
    with pytest.raises(PipelineError, match=expected):
        load_pipeline([*"abcd", {"id": "e", "forEach": {}}], edges)


@pytest.mark.parametrize("format", ["yaml", "json"])
def test_only_a_file_that_repeats_has_version_2(format):
    plain, mapped = load_pipeline("a"), load_pipeline([{"id": "a", "forEach": {}}])
    for pipeline, version in [(plain, 1), (mapped, 2), (load_pipeline("a", [("a>a", LOOP)]), 2)]:
        text = dumps(pipeline, format)
        assert (f"version: {version}" in text.replace('"', ""), loads(text)) == (True, pipeline)


async def test_unexpected_exception_is_logged_and_not_stored(caplog):
    def fail(task):
        raise RuntimeError("password hunter2")

    journal = InMemoryJournal()
    await Flow(load_pipeline("a"), functions={"a": fail}, journal=journal).run("Go", run_id="r")
    stored = repr(await journal.load("r"))
    assert ("RuntimeError" in stored, "hunter2" in stored) == (True, False)
    assert "hunter2" in caplog.text
