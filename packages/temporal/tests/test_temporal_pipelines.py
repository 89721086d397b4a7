import asyncio
from itertools import pairwise

import pytest

from agentskit.core import BadRequestError, ConflictError, TextDelta, Tool
from agentskit.flow import (
    Catalog,
    Edge,
    Flow,
    ForEach,
    Loop,
    Node,
    NodeEvent,
    NodeFinished,
    Pipeline,
)
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from support.temporal import fetch_histories


def create_chain(*nodes):
    edges = [Edge(source=a.id, target=b.id) for a, b in pairwise(nodes)]
    return Pipeline(nodes=list(nodes), edges=edges)


def create_flow(pipeline, model, tools=(), **functions):
    return Flow(pipeline, Catalog([model], tools).agents(pipeline, Agent), functions=functions)


async def test_a_pipeline_pauses_fails_and_goes_on_without_repeating(serve, temporal, prefix):
    paid = []

    async def pay(arguments, _):
        paid.append(arguments)

    pipeline = create_chain(
        Node(id="payer", tools=["pay"]),
        Node(id="check", kind="approval"),
        Node(id="shout", function="shout"),
    )
    model = ScriptedAdapter([calls("pay", to=["a"]), BadRequestError("No"), "Paid"])
    tools = [Tool("pay", function=pay, requires_confirmation=True)]
    flow = create_flow(pipeline, model, tools, shout=lambda task: task.text.upper())
    async with serve(flow) as remote:
        [call] = (await remote.run("Go", run_id="r")).pending
        assert call.arguments == {"to": ["a"]}
        assert [result.pending for result in await remote.paused()] == [(call,)]
        edit = {"approve": [call.id], "arguments": {call.id: {"to": ["b"]}}}
        assert (await remote.resume("r", **edit)).error == "payer: No"
        with pytest.raises(ConflictError):
            await remote.resume("r", approve=[call.id])
        async with remote.resume_stream("r") as events:
            node_events = [event.event async for event in events if isinstance(event, NodeEvent)]
        assert TextDelta("Paid") in node_events
        result = await remote.resume("r", approve=["check"])
        assert await remote.run("Go", run_id="r") == result
    assert (result.output, paid, len(model.requests)) == ("PAID", [{"to": ["b"]}], 3)
    replayer = await temporal.replayer(flow)
    for history in await fetch_histories(temporal, f"{prefix}.flow.pipeline:r"):
        await replayer.replay_workflow(history)


async def test_a_loop_around_a_map_pauses_and_repeats_nothing(serve, temporal, prefix):
    iterations = []

    def plan(task):
        iterations.append(task.iteration)
        return ["x", "y"]

    chain = create_chain(
        Node(id="plan", function="plan"),
        Node(id="write", for_each=ForEach()),
        Node(id="check", kind="approval"),
    )
    loop = Edge(source="check", target="plan", loop=Loop(max_iterations=2))
    model = ScriptedAdapter(lambda request: request.messages[-1].text[-1].upper())
    flow = create_flow(Pipeline(nodes=chain.nodes, edges=[*chain.edges, loop]), model, plan=plan)
    async with serve(flow) as remote:
        await remote.run("Go", run_id="r")
        async with remote.resume_stream("r", approve=["check"]) as events:
            results = [event.result async for event in events if isinstance(event, NodeFinished)]
        result = await remote.resume("r", approve=["check@2"])
    assert (2, 1) in [(each.iteration, each.item_index) for each in results]
    assert (result.output, iterations, len(model.requests)) == ('["X", "Y"]', [1, 2], 4)
    replayer = await temporal.replayer(flow)
    for history in await fetch_histories(temporal, f"{prefix}.flow.pipeline:r"):
        await replayer.replay_workflow(history)


async def test_a_completed_run_is_resumed_with_the_nodes_that_have_changed(serve, temporal):
    executed = []

    def name(task):
        executed.append(task.node.function)
        return task.node.function

    def create_flow_ending_with(last):
        pipeline = create_chain(Node(id="a", function="first"), Node(id="b", function=last))
        return Flow(pipeline, functions=dict.fromkeys(["first", "old", "new"], name))

    async with serve(create_flow_ending_with("old")) as remote:
        await remote.run("Go", run_id="r")
        results = [
            await temporal.flow(create_flow_ending_with("new")).resume("r") for _ in range(2)
        ]
    assert ([each.output for each in results], executed) == (["new"] * 2, ["first", "old", "new"])


async def test_a_function_that_was_interrupted_waits_for_its_result(serve):
    executed, started = [], asyncio.Event()

    async def pay(task):
        executed.append(task.node.id)
        if not started.is_set():
            started.set()
            await asyncio.Event().wait()

    flow = Flow(create_chain(Node(id="a", function="pay")), functions={"pay": pay})
    async with serve(flow) as remote:
        async with remote.stream("Go", run_id="r"):
            await started.wait()
        [item] = (await remote.resume("r")).pending
        result = await remote.resume("r", results={item.id: "Paid"})
    assert (item.reason, result.output, executed) == ("outcome unknown", "Paid", ["a"])


async def test_nodes_that_start_together_may_overfill_one_request(serve, temporal, prefix):
    pipeline = Pipeline(nodes=[Node(id=f"n{n}", function="count") for n in range(40)])
    flow = Flow(pipeline, functions={"count": lambda task: len(task.text)}, concurrency=40)
    async with serve(flow) as remote:
        result = await remote.run("x" * 120_000, run_id="r")
    assert [node.output for node in result.nodes.values()] == ["120000"] * 40
    for history in await fetch_histories(temporal, f"{prefix}.flow.pipeline:r"):
        await (await temporal.replayer(flow)).replay_workflow(history)


async def test_a_node_starts_when_its_own_inputs_are_ready(serve):
    c_ran = asyncio.Event()

    async def work(task):
        await c_ran.wait() if task.node.id == "b" else None
        c_ran.set() if task.node.id == "c" else None
        return task.node.id

    nodes = [Node(id=id, function="work") for id in "abc"]
    flow = Flow(
        Pipeline(nodes=nodes, edges=[Edge(source="a", target="c")]), functions={"work": work}
    )
    async with serve(flow) as remote:
        assert (await remote.run("Go")).status == "completed"


async def test_a_long_pipeline_continues_as_new_and_runs_each_node_once(serve, temporal, prefix):
    executed = []

    async def work(task):
        executed.append(task.node.id)

    ids = [f"n{n}" for n in range(16)]
    edges = [Edge(source=a, target=b) for a, b in zip(ids, ids[2:], strict=False)]
    pipeline = Pipeline(nodes=[Node(id=id, function="work") for id in ids], edges=edges)
    async with (
        serve(Flow(pipeline, functions={"work": work})) as remote,
        remote.stream("Go", run_id="r") as events,
    ):
        finished = [event.result async for event in events if isinstance(event, NodeFinished)]
        result = await events.result()
    assert sorted(executed) == sorted(each.node_id for each in finished) == sorted(ids)
    assert not any(node.reused for node in result.nodes.values())
    assert len(await fetch_histories(temporal, f"{prefix}.flow.pipeline:r")) > 1


async def test_a_functions_crash_is_named_and_its_message_stays_out_of_history(serve):
    def fail_sync(_):
        raise KeyError("hunter2")

    async def fail_async(task):
        fail_sync(task)

    functions = {"fail_sync": fail_sync, "fail_async": fail_async}
    pipeline = Pipeline(nodes=[Node(id=name, function=name) for name in functions])
    async with serve(Flow(pipeline, functions=functions)) as remote:
        result = await remote.run("Go")
    assert result.error.count("KeyError") == 2
    assert "hunter2" not in result.error
