import asyncio
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.core import ConfigError, ConflictError, OperationFinished
from agentskit.flow import (
    Condition,
    Edge,
    Flow,
    Node,
    NodeFinished,
    Pipeline,
    PipelineError,
    Position,
)
from agentskit.memory import InMemoryJournal


class Graph:
    """Function nodes that return their id, unless given a behaviour. "ok" is an approval."""

    def __init__(self, ids, edges, **behaviours):
        self.behaviours, self.ran, self.prompts = behaviours, [], {}
        nodes = [
            Node(id=id, kind="approval") if id == "ok" else Node(id=id, function="step")
            for id in ids.split()
        ]
        edges = [edge(*e.split(">")) if isinstance(e, str) else e for e in edges]
        self.pipeline = Pipeline(nodes=nodes, edges=edges)

    async def step(self, task):
        self.ran.append(task.node.id)
        self.prompts[task.node.id] = task.prompt
        behaviour = self.behaviours.get(task.node.id, task.node.id)
        return await behaviour() if callable(behaviour) else behaviour

    def flow(self, **options):
        return Flow(self.pipeline, functions={"step": self.step}, **options)

    def change(self, id, **fields):
        nodes = [n.model_copy(update=fields) if n.id == id else n for n in self.pipeline.nodes]
        self.pipeline = self.pipeline.model_copy(update={"nodes": nodes})


def edge(source, target, **condition):
    return Edge(source=source, target=target, condition=condition or None)


def statuses(result):
    return {id: node.status for id, node in result.nodes.items()}


async def broken():
    raise RuntimeError("boom")


async def test_a_node_starts_when_its_own_inputs_are_ready():
    c_finished = asyncio.Event()
    graph = Graph("a b c", ["a>c"], b=c_finished.wait)
    order = []
    async with asyncio.timeout(5), graph.flow().stream("go") as events:
        async for event in events:
            if isinstance(event, NodeFinished):
                order.append(event.result.node_id)
                if order[-1] == "c":
                    assert "b" in graph.ran
                    c_finished.set()
    assert order == ["a", "c", "b"]


@pytest.mark.parametrize(
    ("answer", "chosen", "skipped"), [("Long.", "l2", {"short"}), ("no", "short", {"l1", "l2"})]
)
async def test_branches_of_unequal_length_rejoin_once(answer, chosen, skipped):
    choices = [edge("pick", "l1", op="equals", value="long"), edge("pick", "short", op="otherwise")]
    graph = Graph(
        "pick l1 l2 short join", [*choices, "l1>l2", "l2>join", "short>join"], pick=answer
    )
    result = await graph.flow().run("go")
    assert {id for id, status in statuses(result).items() if status == "skipped"} == skipped
    assert graph.ran.count("join") == 1
    assert graph.prompts["join"] == f"go\n\n---\n\n{chosen}"


async def test_outputs_are_joined_in_the_order_of_the_nodes_however_they_finish():
    b_ran = asyncio.Event()

    async def a():
        await b_ran.wait()
        return "first"

    async def b():
        b_ran.set()
        return {"n": 2}

    graph = Graph("a b join last", ["b>join", "a>join"], a=a, b=b)
    result = await graph.flow().run("go")
    assert graph.prompts["join"].split("\n\n---\n\n") == ["go", "first", '{"n":2}']
    assert result.output == "join\n\n---\n\nlast"


@pytest.mark.parametrize(
    ("output", "condition", "status"),
    [
        ("**Yes.**\n", {"op": "equals", "value": "yes"}, "completed"),
        ("yesterday", {"op": "equals", "value": "yes"}, "skipped"),
        ("-5", {"op": "notEquals", "value": "5"}, "completed"),
        ("An URGENT case", {"op": "contains", "value": "urgent"}, "completed"),
        ("An URGENT case", {"op": "notContains", "value": "urgent"}, "skipped"),
        ("10", {"op": "greaterThan", "value": 9}, "completed"),
        (".5", {"op": "lessThan", "value": 1}, "completed"),
        (
            '```json\n{"a":[true]}\n```',
            {"op": "equals", "value": "true", "field": "a.0"},
            "completed",
        ),
        ("about ten", {"op": "greaterThan", "value": 9}, "failed"),
        ("{}", {"op": "notEquals", "value": "x", "field": "a"}, "failed"),
        ("text", {"op": "equals", "value": "__import__('os')"}, "skipped"),
    ],
)
async def test_a_condition_is_tested_as_data_and_never_guessed(output, condition, status):
    result = await Graph("a b", [edge("a", "b", **condition)], a=output).flow().run("go")
    assert result.nodes["b"].status == status


async def test_a_failure_blocks_only_what_follows_and_a_rerun_does_only_that():
    graph = Graph(
        "a bad after free join", ["a>bad", "bad>after", "after>join", "free>join"], bad=broken
    )
    failed = await graph.flow().run("go")
    assert failed.status == "failed"
    assert failed.error == "bad: It failed with RuntimeError. The log has the traceback."
    assert [*statuses(failed).values()] == [
        "completed",
        "failed",
        "blocked",
        "completed",
        "blocked",
    ]
    graph.behaviours.clear()
    graph.ran.clear()
    assert (await graph.flow().resume(failed)).output == "join"
    assert graph.ran == ["bad", "after", "join"]


async def test_a_changed_node_runs_again_with_what_follows_but_a_moved_one_does_not():
    graph = Graph("a b c other", ["a>b", "b>c"])
    first = await graph.flow().run("go")
    graph.ran.clear()
    graph.change("a", name="Renamed", position=Position(x=1, y=2), retries=3)
    graph.change("b", system_prompt="Changed")
    await graph.flow().resume(first)
    assert graph.ran == ["b", "c"]


async def test_an_approval_holds_what_follows_and_a_denial_is_not_bypassed_by_another_input():
    graph = Graph("draft ok send", ["draft>ok", "ok>send", "draft>send"])
    flow = graph.flow()
    paused = await flow.run("go")
    assert [(item.id, item.text) for item in paused.pending] == [("ok", "draft")]
    denied = await flow.resume(paused, deny={"ok": "Too long."})
    assert (denied.error, graph.ran) == ("ok: It was denied. Too long.", ["draft"])
    edited = await flow.resume(await flow.resume(denied), results={"ok": "edited"})
    assert graph.prompts["send"].endswith("edited")
    with pytest.raises(ConflictError, match="not pending"):
        await flow.resume(edited, approve=["ok"])


async def test_an_approval_does_not_cover_text_that_has_changed_since():
    graph = Graph("draft ok send", ["draft>ok", "ok>send"])
    paused = await graph.flow().run("go")
    graph.change("draft", system_prompt="Changed")
    assert (await graph.flow().resume(paused, approve=["ok"])).status == "paused"
    assert "send" not in graph.ran


@pytest.mark.parametrize("way_on", ["retries", "results", "deny"])
async def test_a_function_that_was_cut_off_runs_again_only_if_that_is_asked_for(way_on):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def hang():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    graph = Graph("a b c", ["a>b", "b>c"], b=hang)
    graph.change("b", retries=int(way_on == "retries"))
    flow = graph.flow(journal=InMemoryJournal())
    running = asyncio.create_task(flow.run("go", run_id="r"))
    await started.wait()
    with pytest.raises(ConflictError, match="holds the run"):
        await flow.resume("r")
    running.cancel()
    await asyncio.wait([running])
    assert stopped.is_set()
    graph.behaviours.clear()
    with pytest.raises(ConflictError, match="another task"):
        await flow.run("other", run_id="r")
    if way_on != "retries":
        [item] = (await flow.resume("r")).pending
        assert (item.id, item.reason, graph.ran) == ("b", "outcome unknown", ["a", "b"])
        with pytest.raises(ConflictError, match="not waiting for approval"):
            await flow.resume("r", approve=["b"])
        await flow.resume("r", **{way_on: {"b": "by hand"}})
    result = await flow.resume("r")
    assert (result.output, result.nodes["b"].output == "by hand") == ("c", way_on == "results")
    assert graph.ran == [*("abc" if way_on == "results" else "abbc")]


@pytest.mark.parametrize("journaled", [True, False])
@pytest.mark.parametrize("from_the_start", [True, False])
async def test_a_run_that_had_a_context_is_not_resumed_without_one(journaled, from_the_start):
    graph = Graph("ok b", ["ok>b"])
    flow = graph.flow(journal=InMemoryJournal() if journaled else None)
    paused = await flow.run("go", context="ann" if from_the_start else None)
    if not from_the_start:
        paused = await flow.resume(paused, context="ann")
    run = paused.run_id if journaled else paused
    with pytest.raises(ConfigError, match="was given context="):
        await flow.resume(run, approve=["ok"])
    assert (await flow.resume(run, approve=["ok"], context="ann")).output == "b"


@pytest.mark.parametrize(
    ("ids", "edges", "named"),
    [
        ("a b c", ["a>b", "b>c", "c>b"], "cycle: b -> c -> b"),
        ("a", ["a>a"], "cycle: a -> a"),
        ("a", ["a>ghost"], "no node 'ghost'"),
        ("a a", [], "2 nodes are called 'a'"),
        ("a b", ["a>b", "a>b"], "twice"),
        ("a b", [edge("a", "b", op="lessThan", value="few")], "'few' is not a number"),
        ("", [], "no nodes"),
    ],
)
def test_a_graph_that_cannot_run_is_refused_by_name(ids, edges, named):
    with pytest.raises(PipelineError, match=named):
        Graph(ids, edges).flow()


async def test_a_result_that_cannot_be_recorded_stops_the_run_before_what_follows():
    class FullJournal(InMemoryJournal):
        async def append(self, state, records, /, *, expected):
            if any(isinstance(record, OperationFinished) for record in records):
                raise OSError("disk full")
            return await super().append(state, records, expected=expected)

    graph = Graph("a b slow", ["a>b"], slow=asyncio.Event().wait)
    with pytest.raises(OSError, match="disk full"):
        await graph.flow(journal=FullJournal()).run("go")
    assert "b" not in graph.ran
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_the_longest_allowed_chain_runs():
    ids = [f"n{i}" for i in range(10_000)]
    graph = Graph(" ".join(ids), [f"n{i}>n{i + 1}" for i in range(9_999)])
    assert (await graph.flow().run("go")).output == "n9999"


@given(
    st.dictionaries(st.tuples(st.integers(0, 7), st.integers(0, 7)), st.booleans(), max_size=16),
    st.sets(st.integers(0, 7), max_size=2),
    st.lists(st.integers(0, 4), min_size=8, max_size=8),
    st.integers(1, 4),
)
def test_any_graph_ends_as_a_serial_walk_would_within_the_limit(pairs, failing, delays, limit):
    pairs = {(a, b): taken for (a, b), taken in pairs.items() if a < b}
    expected = {}
    for node in range(8):
        before = [(expected[str(a)], taken) for (a, b), taken in pairs.items() if b == node]
        if any(status in ("failed", "blocked") for status, _ in before):
            expected[str(node)] = "blocked"
        elif before and ("completed", True) not in before:
            expected[str(node)] = "skipped"
        else:
            expected[str(node)] = "failed" if node in failing else "completed"
    count = Counter()

    async def step(task):
        count.update(["running", task.node.id])
        count["peak"] = max(count["peak"], count["running"])
        for _ in range(delays[int(task.node.id)]):
            await asyncio.sleep(0)
        count["running"] -= 1
        if int(task.node.id) in failing:
            raise ConflictError("failed")

    never = Condition(op="equals", value="never")
    pipeline = Pipeline(
        nodes=[Node(id=id, function="step") for id in expected],
        edges=[
            Edge(source=a, target=b, condition=None if t else never) for (a, b), t in pairs.items()
        ],
    )
    result = asyncio.run(Flow(pipeline, functions={"step": step}, concurrency=limit).run(""))
    assert statuses(result) == expected
    assert count["peak"] <= limit
    assert all(count[id] == (s in ("completed", "failed")) for id, s in expected.items())
