"""A journaled run on SQLite, beside LangGraph with its SQLite checkpointer.

    uv run python benchmarks/journal.py

Both sides have an in-process scripted model and one tool, and the same durability: WAL with
synchronous=FULL, and each step on disk before the next starts. LangGraph runs a bare two-node
graph, async and blocking, and the better figure counts. The floor is as many bare one-row commits
as our run makes: an intent and a result for each step, the start and the end.
"""

import asyncio
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from peers import QUIET, python_for

RUNS = 15


async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def ours(path, steps):
    from agentskit.memory import SQLiteJournal
    from agentskit.runtime import Agent
    from agentskit.testing import ScriptedAdapter, calls
    from agentskit.tools import tool

    def reply(request):
        step = len(request.messages) // 2
        return calls("add", a=step, b=1) if step < steps else "Done."

    agent = Agent(
        ScriptedAdapter(reply), tools=[tool(add)], journal=SQLiteJournal(path), max_steps=steps + 1
    )

    async def run(name):
        return len((await agent.run("Go.", run_id=name)).messages)

    return run


async def floor(path, steps):
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA wal_autocheckpoint=200;"
        "CREATE TABLE records (record)"
    )

    async def run(name):
        insert = "INSERT INTO records VALUES (zeroblob(200))"
        return sum(db.execute(insert).rowcount for _ in range(2 * steps + 2))

    return run


def graph_of(steps):
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.graph import END, START, MessagesState, StateGraph

    def model(state):
        step = len(state["messages"]) // 2
        call = {"name": "add", "args": {"a": step, "b": 1}, "id": f"call_{step}"}
        return {
            "messages": [AIMessage("", tool_calls=[call]) if step < steps else AIMessage("Done.")]
        }

    def tools(state):
        [call] = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(str(sum(call["args"].values())), tool_call_id=call["id"])]}

    graph = StateGraph(MessagesState).add_node(model).add_node(tools)
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges(
        "model", lambda s: "tools" if s["messages"][-1].tool_calls else END
    )


def arguments(name, steps):
    config = {"configurable": {"thread_id": name}, "recursion_limit": 2 * steps + 5}
    return {"messages": [("user", "Go.")]}, config


async def langgraph_blocking(path, steps):
    from langgraph.checkpoint.sqlite import SqliteSaver

    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA synchronous=FULL")
    graph = graph_of(steps).compile(SqliteSaver(connection))

    async def run(name):
        return len(graph.invoke(*arguments(name, steps), durability="sync")["messages"])

    return run


async def langgraph_async(path, steps):
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    connection = await aiosqlite.connect(path)
    await connection.execute("PRAGMA synchronous=FULL")
    graph = graph_of(steps).compile(AsyncSqliteSaver(connection))

    async def run(name):
        return len((await graph.ainvoke(*arguments(name, steps), durability="sync"))["messages"])

    return run


async def work(contender, steps, runs, folder):
    path = Path(folder) / f"{contender}-{steps}.db"
    run, cpu, wall = await globals()[contender](path, steps), [], []
    for number in range(runs + 1):
        began = time.process_time(), time.perf_counter()
        assert await run(f"run {number}") == 2 * steps + 2
        cpu.append(time.process_time() - began[0])
        wall.append(time.perf_counter() - began[1])
    with closing(sqlite3.connect(path)) as db:
        [(size,)] = db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
    figures = (
        statistics.median(cpu[1:]) * 1e3,
        statistics.median(wall[1:]) * 1e3,
        size / (runs + 1) / 1e3,
    )
    print(json.dumps(figures), flush=True)
    os._exit(0)  # Teardown is not measured.


def main():
    peer = python_for("langgraph-sqlite", ["langgraph", "langgraph-checkpoint-sqlite"])
    pythons = {"ours": sys.executable, "langgraph_blocking": peer, "langgraph_async": peer}
    pythons["floor"] = sys.executable
    with tempfile.TemporaryDirectory() as folder:
        for steps, runs in [(20, RUNS), (200, 2)]:
            figures = {}
            for name, python in pythons.items():
                command = [python, __file__, name, str(steps), str(runs), folder]
                figures[name] = cpu, wall, size = json.loads(
                    subprocess.check_output(command, env=QUIET)
                )
                print(
                    f"{steps} steps, {name:18} CPU {cpu:.1f} ms, wall {wall:.1f} ms, {size:.0f} kB"
                )
            own, _ = figures.pop("ours"), figures.pop("floor")
            cpu, wall, size = (min(peer[i] for peer in figures.values()) / own[i] for i in range(3))
            print(f"{steps} steps: CPU {cpu:.1f}x, wall {wall:.1f}x, bytes {size:.0f}x")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(work(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]))
    else:
        main()
