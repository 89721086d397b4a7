"""Pipelines: scheduling beside LangGraph, the critical path, and the builder under load.

python benchmarks/pipelines.py [scheduling] [path] [streams] [lists]
"""

import asyncio
import json
import operator
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, closing
from itertools import pairwise
from pathlib import Path
from typing import Annotated, TypedDict

from peers import QUIET, python_for

LANGGRAPH = ["langgraph==1.3.6"]
SHAPES = [(shape, size) for shape in ("chain", "fan-out") for size in (100, 1000)]
TOKENS, PACE = 200, 0.02  # each reply in `streams`: 50 tokens a second


def edges_of(shape, size):
    ids = [f"n{index}" for index in range(size)]
    if shape == "chain":
        return ids, list(pairwise(ids))
    return ids, [edge for id in ids[1:-1] for edge in ((ids[0], id), (id, ids[-1]))]


def our_graph(ids, edges, step):
    from agentskit.flow import Edge, Flow, Node, Pipeline

    async def function(task):
        return await step(task.node.id)

    pipeline = Pipeline(
        nodes=[Node(id=id, function="step") for id in ids],
        edges=[Edge(source=source, target=target) for source, target in edges],
    )
    flow = Flow(pipeline, functions={"step": function}, concurrency=len(ids))
    return lambda: flow.run("go")


def peer_graph(ids, edges, step):
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        done: Annotated[int, operator.add]  # the cheapest state that parallel nodes can share

    def node(id):
        async def function(state):
            await step(id)
            return {"done": 1}

        return function

    graph = StateGraph(State)
    for id in ids:
        graph.add_node(id, node(id))
    for id in ids:
        sources = [source for source, target in edges if target == id] or [START]
        graph.add_edge(sources if len(sources) > 1 else sources[0], id)
    compiled = graph.compile()
    return lambda: compiled.ainvoke({"done": 0}, {"recursion_limit": len(ids) + 10})


async def cost_per_node(build):
    """CPU microseconds per node, for nodes that yield to the loop once. Building is left out."""
    ran = []

    async def step(id):
        await asyncio.sleep(0)
        ran.append(id)
        return id

    costs = []
    for shape, size in SHAPES:
        ids, edges = edges_of(shape, size)
        run, samples = build(ids, edges, step), []
        for _ in range(21 if size == 100 else 4):
            ran.clear()
            began = time.process_time()
            await run()
            samples.append((time.process_time() - began) / size * 1e6)
            assert sorted(ran) == sorted(ids)
        costs.append(statistics.median(samples[1:]))
    return costs


async def wall_time(build):
    """Seconds for three lanes of one second each, in 1, 4 and 10 steps, between two 0.1 s nodes."""
    lanes = [[f"lane{steps}-{index}" for index in range(steps)] for steps in (1, 4, 10)]
    seconds = {"first": 0.1, "last": 0.1} | {id: 1 / len(lane) for lane in lanes for id in lane}
    edges = [edge for lane in lanes for edge in pairwise(["first", *lane, "last"])]
    run, samples = build([*seconds], edges, lambda id: asyncio.sleep(seconds[id])), []
    for _ in range(3):
        began = time.perf_counter()
        await run()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


def side_by_side(measure):
    for python, build in (
        (sys.executable, our_graph),
        (python_for("langgraph", LANGGRAPH), peer_graph),
    ):
        command = [python, __file__, "--measure", measure.__name__, build.__name__]
        yield json.loads(subprocess.check_output(command, env=QUIET))


async def scheduling():
    for (shape, size), ours, peer in zip(SHAPES, *side_by_side(cost_per_node), strict=True):
        print(f"{shape} of {size}: {ours:.1f} us a node, LangGraph {peer:.0f} ({peer / ours:.0f}x)")


async def path():
    ours, peer = side_by_side(wall_time)
    print(f"critical path 1.2 s: {ours:.3f} s (+{ours / 1.2 - 1:.1%}), LangGraph {peer:.3f} s")


async def run_server(db):
    from agentskit.adapters import create_adapter
    from agentskit.builder import create_app, serve
    from agentskit.core import TextDelta
    from agentskit.flow import Catalog

    async def model(request):
        for index in range(TOKENS):
            await asyncio.sleep(PACE)
            yield TextDelta(f"{index}@{time.time()} ")

    app = create_app(Catalog({"paced": create_adapter(model)}), db)
    await serve(app, port=0, on_ready=lambda url: print(url, flush=True))


@asynccontextmanager
async def server():
    """A builder in another process: a session, a way to run its one pipeline, and its file."""
    import aiohttp

    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "builder.db")
        command = [sys.executable, __file__, "--serve", db]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                url, connector = process.stdout.readline().strip(), aiohttp.TCPConnector(limit=0)
                async with aiohttp.ClientSession(
                    url, connector=connector, raise_for_status=True
                ) as http:
                    saved = await http.post("/api/pipelines", json={"nodes": [{"id": "a"}]})
                    yield http, (await saved.json())["id"], db
            finally:
                process.terminate()


async def streams():
    async def follow():
        started = await http.post("/api/executions", json={"pipelineId": pipeline, "input": "go"})
        ids, tokens = [], []
        async with http.get(f"/api/executions/{(await started.json())['id']}/stream") as stream:
            async for line in stream.content:
                if line.startswith(b"id: "):
                    ids.append(int(line[4:]))
                elif line.startswith(b"data: ") and (token := json.loads(line[6:]).get("token")):
                    index, made = token.split("@")
                    tokens.append(int(index))
                    delays.append(time.time() - float(made))
        return ids == [*range(1, TOKENS + 5)] and tokens == [*range(TOKENS)]

    delays = []
    async with server() as (http, pipeline, _):
        began = time.perf_counter()
        whole = await asyncio.gather(*(follow() for _ in range(100)))
        seconds = time.perf_counter() - began
    cuts = statistics.quantiles(delays, n=100)
    print(
        f"{sum(whole)} of 100 whole, in {seconds:.1f} s (a reply takes {TOKENS * PACE:g} s); "
        f"token to reader: median {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms"
    )
    assert all(whole)


FILL = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
INSERT INTO executions SELECT i, hex(randomblob(16)), hex(randomblob(16)), 'p' || (i % 20), 'Name',
    1, NULL, iif(i % 7, 'completed', 'failed'), hex(randomblob(100)), 900, 300, 0.01,
    abs(random() % 9000), :now - (100000 - i) * 25000, :now, NULL, 0, 0 FROM n
"""


async def lists():
    async with server() as (http, _, db):
        with closing(sqlite3.connect(db)) as connection, connection:
            connection.execute(FILL, {"now": int(time.time() * 1000)})
        filters = ["", "?cursor=100", "?status=completed", "?pipelineId=p3&status=failed"]
        for query in [*filters, "/metrics"]:
            samples = []
            for _ in range(11):
                began = time.perf_counter()
                body = await (await http.get(f"/api/executions{query}")).json()
                samples.append((time.perf_counter() - began) * 1000)
            count = body.get("total") or body["executions"]
            print(f"/api/executions{query}: {statistics.median(samples):.1f} ms, over {count:,}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--measure", measure, build]:
            print(json.dumps(asyncio.run(globals()[measure](globals()[build]))))
        case ["--serve", db]:
            asyncio.run(run_server(db))
        case chosen:
            for part in (scheduling, path, streams, lists):
                if not chosen or part.__name__ in chosen:
                    asyncio.run(part())
