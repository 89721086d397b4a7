"""One run that pauses for 300 approvals on SQLite, beside LangGraph's `interrupt`.

    uv run python benchmarks/approvals.py

Each side resumes the run from its store after every pause, and syncs each commit. It fails unless
ours takes less CPU time than the better of LangGraph's sync and async checkpointers.
"""

import asyncio
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import QUIET, python_for

APPROVAL_COUNT = 300


async def run_ours(path):
    from agentskit.memory import SQLiteJournal
    from agentskit.runtime import Agent
    from agentskit.testing import ScriptedAdapter, calls
    from agentskit.tools import tool

    @tool(requires_confirmation=True)
    async def add(a: int, b: int) -> int:
        """Add two integers."""
        return a + b

    def generate_reply(request):
        step = len(request.messages) // 2
        return calls("add", a=step, b=1) if step < APPROVAL_COUNT else "Done."

    journal, adapter = SQLiteJournal(path), ScriptedAdapter(generate_reply)
    agent = Agent(adapter, tools=[add], journal=journal, max_steps=APPROVAL_COUNT + 1)
    started_at, pause_count = time.process_time(), 0
    result = await agent.run("Go.")
    while result.pending:
        pause_count += 1
        result = await agent.resume(result.run_id, approve=[result.pending[0].id])
    return started_at, pause_count, len(result.messages)


def build_graph():
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.graph import END, START, MessagesState, StateGraph
    from langgraph.types import interrupt

    def call_model(state):
        step = len(state["messages"]) // 2
        call = {"name": "add", "args": {"a": step, "b": 1}, "id": f"call_{step}"}
        reply = AIMessage("", tool_calls=[call]) if step < APPROVAL_COUNT else AIMessage("Done.")
        return {"messages": [reply]}

    def call_tool(state):
        [call] = state["messages"][-1].tool_calls
        assert interrupt(call)
        return {"messages": [ToolMessage(str(sum(call["args"].values())), tool_call_id=call["id"])]}

    graph = StateGraph(MessagesState).add_node(call_model).add_node(call_tool)
    graph.add_edge(START, "call_model").add_edge("call_tool", "call_model")
    return graph.add_conditional_edges(
        "call_model", lambda state: "call_tool" if state["messages"][-1].tool_calls else END
    )


async def approve_all(invoke):
    from langgraph.types import Command

    config = {"configurable": {"thread_id": "run"}}
    started_at, pause_count = time.process_time(), 0
    state = await invoke({"messages": [("user", "Go.")]}, config, durability="sync")
    while "__interrupt__" in state:
        pause_count += 1
        state = await invoke(Command(resume=True), config, durability="sync")
    return started_at, pause_count, len(state["messages"])


async def run_langgraph_sync(path):
    from langgraph.checkpoint.sqlite import SqliteSaver

    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA synchronous=FULL")
    graph = build_graph().compile(SqliteSaver(connection))

    async def invoke(*args, **options):
        return graph.invoke(*args, **options)

    return await approve_all(invoke)


async def run_langgraph_async(path):
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    connection = await aiosqlite.connect(path)
    await connection.execute("PRAGMA synchronous=FULL")
    return await approve_all(build_graph().compile(AsyncSqliteSaver(connection)).ainvoke)


async def measure_contender(name, path):
    started_at, pause_count, message_count = await globals()[f"run_{name}"](path)
    assert (pause_count, message_count) == (APPROVAL_COUNT, 2 * APPROVAL_COUNT + 2)
    print(time.process_time() - started_at, flush=True)
    os._exit(0)  # Teardown is not measured.


def main():
    peer = python_for("langgraph-sqlite", ["langgraph", "langgraph-checkpoint-sqlite"])
    pythons = {"ours": sys.executable, "langgraph_sync": peer, "langgraph_async": peer}
    cpu_seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, python in pythons.items():
            command = [python, __file__, name, Path(directory, f"{name}.db")]
            cpu_seconds[name] = float(subprocess.check_output(command, env=QUIET))
            print(f"{APPROVAL_COUNT} approvals, {name:16} {cpu_seconds[name]:.2f} s of CPU")
    our_seconds = cpu_seconds.pop("ours")
    ratio = min(cpu_seconds.values()) / our_seconds
    print(f"{ratio:.1f}x, of a target of 1x")
    return int(ratio < 1)


if __name__ == "__main__":
    sys.exit(asyncio.run(measure_contender(*sys.argv[1:])) if sys.argv[1:] else main())
