import asyncio
import json
import runpy
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest

from agentskit.core import ConfigError, Done, File, Message, Text, Tool, ToolError
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import MCPServer, mcp_tools, tool
from support.programs import free_port

SCRIPT = str(Path(__file__).with_name("our_mcp_server.py"))


@asynccontextmanager
async def served(server, **options):
    task = asyncio.create_task(server.serve_http(port=(port := free_port()), **options))
    await asyncio.sleep(0)  # It is listening before it first waits.
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_official_typescript_client_works_with_our_server(node, transport):
    async with served(runpy.run_path(SCRIPT)["server"], token="open-sesame") as url:
        target = [url] if transport == "http" else [sys.executable, SCRIPT]
        client = await asyncio.create_subprocess_exec(
            node[0], node[1] / "client.js", *target, stdout=asyncio.subprocess.PIPE
        )
        seen = json.loads((await client.communicate())[0])
    assert seen["tools"] == ["add", "draw", "helper"]
    assert seen["sum"]["content"] == [{"type": "text", "text": "5"}]
    assert seen["invalid"]["isError"]
    assert seen["picture"]["content"] == [
        {"type": "image", "data": "eHg=", "mimeType": "image/png"}
    ]
    assert seen["progress"] == ["sketching"]
    assert seen["answer"]["content"][0]["text"] == "Hello!"


async def test_a_gated_tool_runs_only_on_the_servers_own_yes(use):
    paid = []

    @tool(requires_confirmation=True)
    def pay(cents: int):
        paid.append(cents)

    for on_confirm in (None, lambda call: "yes", lambda call: call.arguments["cents"] < 5):
        async with served(MCPServer([pay], on_confirm=on_confirm)) as url, mcp_tools(url) as tools:
            with pytest.raises(ToolError, match="approval"):
                await use(tools, "pay", cents=9)
            await asyncio.gather(use(tools, "pay", cents=1), return_exceptions=True)
    assert paid == [1]


async def test_a_yes_is_to_the_arguments_that_the_tool_gets_as_in_an_agent(use):
    shown, paid = [], []

    @tool(requires_confirmation=True)
    def pay(cents: int, shares: dict[str, list[float]], urgent: bool, note: str):
        paid.append({"cents": cents, "shares": shares, "urgent": urgent, "note": note})

    def on_confirm(call):
        shown.append(call.arguments)
        return True

    sent = {"cents": "7", "shares": {"ada": ["0.5"]}, "urgent": "false", "note": "7"}
    async with served(MCPServer([pay], on_confirm=on_confirm)) as url, mcp_tools(url) as tools:
        await use(tools, "pay", **sent)
    model = ScriptedAdapter([calls("pay", **sent), "Paid."])
    await Agent(model, tools=[pay], on_confirm=on_confirm).run("Pay")
    meant = {"cents": 7, "shares": {"ada": [0.5]}, "urgent": False, "note": "7"}
    assert shown == paid == [meant, meant]


async def test_on_confirm_cannot_change_the_call_that_it_approves(use):
    async def echo(arguments, caller):
        return arguments["to"]

    def on_confirm(call):
        call.arguments["to"].append("eve")
        return True

    send = Tool("send", "", {"type": "object"}, echo, requires_confirmation=True)
    async with served(MCPServer([send], on_confirm=on_confirm)) as url, mcp_tools(url) as tools:
        assert await use(tools, "send", to=["ada"]) == [Text('["ada"]')]


async def test_only_a_false_verdict_skips_the_approval(use):
    asked = []

    @tool(requires_confirmation=lambda call, context: call.arguments["verdict"])
    def send(verdict: bool | None) -> str:
        """Send."""
        return "Sent."

    def on_confirm(call):
        asked.append(call.arguments["verdict"])
        return True

    async with served(MCPServer([send], on_confirm=on_confirm)) as url, mcp_tools(url) as tools:
        for verdict in True, False, None:
            await use(tools, "send", verdict=verdict)
    assert asked == [True, None]


async def test_the_tool_contract_holds_for_clients(use):
    events = []

    async def note(event):
        events.append(event)

    async def work(arguments, caller):
        if arguments["n"] == 1:
            raise KeyError("hunter2")
        if arguments["n"] == 2:
            await asyncio.Event().wait()
        return [caller.context, File(b"%PDF", name="a.pdf")]

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    hooks = {"setup": lambda: note("up"), "teardown": lambda: note("down")}
    server = MCPServer([Tool("work", "", schema, work, timeout=0.1, **hooks)], context="owner")
    async with served(server) as url, mcp_tools(url) as tools:
        results = await asyncio.gather(use(tools, "work", n=0), use(tools, "work", n=0))
        assert results == [[Text("owner"), File(b"%PDF", name="a.pdf")]] * 2
        for n, cause in {
            "x": "invalid at",
            1: r"^The tool failed with KeyError\.$",
            2: "0.1 s",
        }.items():
            with pytest.raises(ToolError, match=cause):
                await use(tools, "work", n=n)
    assert events == ["up", "down"]


async def test_an_agent_remembers_its_session_and_reports_a_pause(use):
    refund = tool(lambda: None, name="refund", requires_confirmation=True)
    model, memory = ScriptedAdapter(["Noted.", calls("refund")]), InMemoryMemory()
    agent = Agent(model, tools=[refund], memory=memory, journal=InMemoryJournal())
    async with served(MCPServer(agents={"desk": agent})) as url, mcp_tools(url) as tools:
        assert await use(tools, "desk", task="Order 7", session="s") == [Text("Noted.")]
        with pytest.raises(ToolError, match=r"paused.*refund \(approval\)"):
            await use(tools, "desk", task="Refund it", session="s")
    assert model.requests[1].messages[0].text == "Order 7"
    assert not await memory.load("s")


async def test_a_truncated_answer_is_a_failed_call(use):
    agent = Agent(ScriptedAdapter([Done(Message.assistant("The total is 12"), "length")]))
    async with served(MCPServer(agents={"desk": agent})) as url, mcp_tools(url) as tools:
        with pytest.raises(ToolError, match=r"incomplete \(length\): The total is 12"):
            await use(tools, "desk", task="Add it up.")


async def test_other_sites_and_strangers_are_turned_away():
    async with served(MCPServer(), token="open-sesame") as url, httpx2.AsyncClient() as http:
        known = {"Authorization": "Bearer open-sesame"}
        for headers, status in [
            ({}, 401),
            ({"Authorization": "Bearer wrong"}, 401),
            ({**known, "Host": "other.test"}, 421),
            ({**known, "Origin": "https://other.test"}, 403),
        ]:
            assert (await http.post(url, json={}, headers=headers)).status_code == status
        with pytest.raises(ConfigError, match="Cannot listen"):
            await MCPServer().serve_http(port=httpx2.URL(url).port)
    with pytest.raises(ConfigError, match="token="):
        MCPServer().asgi_app("0.0.0.0")


async def test_the_log_that_a_client_may_read_has_a_failures_place_but_not_its_words(use, caplog):
    password = "hunter2"

    def log_in():
        raise KeyError(password)

    async with served(MCPServer([tool(log_in)])) as url, mcp_tools(url) as tools:
        with pytest.raises(ToolError, match="KeyError"):
            await use(tools, "log_in")
    assert "in log_in" in caplog.text
    assert password not in caplog.text
