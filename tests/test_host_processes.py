"""The sync API inside a host application that forks or uses gevent's monkey patching."""

import subprocess
import sys
import textwrap
from pathlib import Path

from support.provider import Provider

PRELUDE = """
import asyncio, os, sys, threading, time
from agentskit.adapters import adapter_for
from agentskit.memory import SQLiteJournal, SQLiteMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import mcp_tools, tool

def create_agent(only_tool, **options):
    def generate_reply(request):
        last_part = request.messages[-1].parts[0]
        return last_part.text if request.messages[-1].role == "tool" else calls(only_tool.name)

    options["on_confirm"] = lambda call: True
    return Agent(ScriptedAdapter(generate_reply), tools=[only_tool], **options)
"""
GEVENT_PRELUDE = """
from gevent import monkey
monkey.patch_all()
import django.conf, gevent
django.conf.settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "django.db"}}
)
django.setup()
from django.db import connection

def query_database():
    return str(connection.cursor().execute("SELECT 42").fetchone()[0])
"""
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "test", "version": "1"}},
        "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "pong"}]},
    }
    if "id" in request:
        error = {"error": {"code": -32601, "message": "Method not found"}}
        body = {"result": results[request["method"]]} if request["method"] in results else error
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
"""


def run_script(directory, source, *, prelude=""):
    """Run `source` in a new process, and return the words that it printed."""
    (directory / "server.py").write_text(MCP_SERVER)
    (directory / "host.py").write_text(prelude + PRELUDE + textwrap.dedent(source))
    command = [sys.executable, "-u", "-W", "ignore::DeprecationWarning", "host.py"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=30)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.split()


def test_run_sync_works_in_forked_workers_and_afterwards_in_the_parent(tmp_path):
    with Provider(lambda _: "Hello") as provider:
        source = f"""
        import multiprocessing

        agent = Agent(adapter_for("vllm:m", base_url={provider.url!r}),
                      memory=SQLiteMemory("app.db"), journal=SQLiteJournal("app.db"))

        def run_task(session):
            return agent.run_sync("Hi", session=session).content

        run_task("parent")
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(run_task, "abcd"), run_task("parent"))
        """
        assert run_script(tmp_path, source) == ["Hello"] * 5


def test_fork_while_another_thread_creates_the_background_loop(tmp_path):
    source = """
    import signal

    agent = Agent(ScriptedAdapter(lambda request: "Hello"))
    is_creating, has_forked = threading.Event(), threading.Event()
    new_event_loop = asyncio.new_event_loop

    def create_loop_after_fork():
        asyncio.new_event_loop = new_event_loop
        is_creating.set()
        has_forked.wait()
        return new_event_loop()

    asyncio.new_event_loop = create_loop_after_fork
    threading.Thread(target=lambda: print(agent.run_sync("Hi").content)).start()
    is_creating.wait()
    if os.fork() == 0:
        signal.alarm(20)
        os._exit(agent.run_sync("Hi").content != "Hello")
    print(os.wait()[1])
    has_forked.set()
    """
    assert run_script(tmp_path, source) == ["0", "Hello"]


def test_forked_child_can_neither_use_nor_close_the_mcp_connection_of_its_parent(tmp_path):
    source = """
    import logging

    with mcp_tools([sys.executable, "server.py"]) as tools:
        agent = create_agent(tools[0])
        if os.fork() == 0:
            logging.basicConfig(filename="child.log")
            print(agent.run_sync("Go").content)
            sys.exit()
        print(os.wait()[1], agent.run_sync("Go").content)
    """
    assert " ".join(run_script(tmp_path, source)) == "The tool failed with ConfigError. 0 pong"
    assert "Open them in each worker process." in (tmp_path / "child.log").read_text()


def test_many_greenlets_use_django_around_run_sync_and_in_a_sync_tool(tmp_path):
    with Provider(lambda _: "Hello") as provider:
        source = f"""
        barrier = threading.Barrier(20)

        @tool
        def query() -> str:
            barrier.wait()
            return query_database()

        agent = create_agent(query, journal=SQLiteJournal("app.db"), memory=SQLiteMemory("app.db"))
        http_agent = Agent(adapter_for("vllm:m", base_url={provider.url!r}))

        def handle_request(session):
            answers = agent.run_sync("Go", session=session), http_agent.run_sync("Hi")
            return ",".join([*(answer.content for answer in answers), query_database()])

        greenlets = [gevent.spawn(handle_request, str(index)) for index in range(20)]
        print(*(greenlet.get() for greenlet in greenlets), query_database())
        print(len(asyncio.run(agent.journal.runs(status="completed"))))
        """
        output = run_script(tmp_path, source, prelude=GEVENT_PRELUDE)
    assert output == [*["42,Hello,42"] * 20, "42", "20"]


def test_gevent_with_mcp_tools_a_nested_run_sync_and_a_killed_caller(tmp_path):
    source = """
    with mcp_tools([sys.executable, "server.py"]) as tools:
        @tool
        async def consult() -> str:
            return create_agent(tools[0]).run_sync("Go").content

        print(query_database(), create_agent(consult).run_sync("Go").content)

    async def wait_forever(request):
        caller.kill(block=False)
        try:
            await asyncio.Event().wait()
        finally:
            print("cancelled")

    caller = gevent.spawn(Agent(ScriptedAdapter(wait_forever)).run_sync, "Go")
    caller.join()
    print(query_database())
    """
    output = run_script(tmp_path, source, prelude=GEVENT_PRELUDE)
    assert output == ["42", "pong", "cancelled", "42"]


def test_gevent_child_does_not_continue_a_run_of_its_parent(tmp_path):
    source = """
    has_started, parent_pid = threading.Event(), os.getpid()

    async def generate_reply(request):
        has_started.set()
        await asyncio.sleep(0.2)
        print("parent" if os.getpid() == parent_pid else "child")
        return "Hello"

    caller = gevent.spawn(Agent(ScriptedAdapter(generate_reply)).run_sync, "Go")
    has_started.wait()
    if (child_pid := os.fork()) == 0:
        time.sleep(0.4)
        os._exit(create_agent(tool(query_database)).run_sync("Go").content != "42")
    print(os.waitpid(child_pid, 0)[1], caller.get().content)
    """
    assert run_script(tmp_path, source, prelude=GEVENT_PRELUDE) == ["parent", "0", "Hello"]


def test_both_copies_of_the_gevent_module_are_identical():
    runtime_copy, tools_copy = Path(__file__).parents[1].glob("packages/*/src/**/_gevent.py")
    assert runtime_copy.read_text() == tools_copy.read_text()
