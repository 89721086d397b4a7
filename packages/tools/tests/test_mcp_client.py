import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import types
from mcp.server import Server

from agentskit.core import ConfigError, File, Image, Text, ToolError, ToolProgress
from agentskit.core.codec import dumps
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import mcp_servers, mcp_tools
from agentskit.tools._mcp.endpoint import read_endpoints
from agentskit.tools._mcp.http import serve
from support.mcp_servers import create_agent
from support.processes import gone
from support.programs import free_port


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").touch()
    return tmp_path / "log"


@pytest.fixture
def odd(log):
    return [sys.executable, "-S", str(Path(__file__).with_name("odd_mcp_server.py")), str(log)]


@pytest.fixture
def say(use):
    async def call(*tool, **arguments):
        return "".join(
            part.text for part in await use(*tool, **arguments) if isinstance(part, Text)
        )

    return call


def reference(node, name):
    return [node[0], node[1] / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"]


async def test_the_reference_everything_server(node, use, say, monkeypatch):
    monkeypatch.setenv("OUR_SECRET", "hunter2")
    async with mcp_tools(reference(node, "everything"), env={"MODE": "test"}) as tools:
        assert "5" in await say(tools, "get-sum", a=2, b=3)
        assert Image in map(type, await use(tools, "get-tiny-image"))
        assert "temperature" in await say(tools, "get-structured-content", location="Chicago")
        assert "demo://" in await say(tools, "get-resource-links", count=2)
        assert "Resource 1" in await say(tools, "get-resource-reference", resourceType="Blob")
        environment = json.loads(await say(tools, "get-env"))
    assert environment["MODE"] == "test"
    assert "OUR_SECRET" not in environment


async def test_an_agent_uses_the_reference_filesystem_server(node, tmp_path):
    (tmp_path / "notes.txt").write_text("Room 12")
    script = [
        calls("read_text_file", path=str(tmp_path / "notes.txt")),
        calls("read_text_file", path=7),
        calls("write_file", path=str(tmp_path / "new.txt"), content="x"),
    ]
    command = [*reference(node, "filesystem"), tmp_path]
    async with mcp_tools(command, trusted=["read_text_file"]) as tools:
        result = await Agent(ScriptedAdapter([script, "Ok"]), tools=tools).run("Go")
    read, invalid, gated = result.messages[2].parts
    assert (read.text, invalid.is_error, gated.is_error) == ("Room 12", True, True)
    assert not (tmp_path / "new.txt").exists()


async def test_every_page_is_listed_and_odd_names_reach_their_own_tools(odd, say):
    async with mcp_tools(odd) as tools:
        assert len({one.name for one in tools}) == 10
        assert [await say(one) for one in tools[5:]] == ["a.b", "a_b", "a/b", "9 lives", "é" * 70]
        assert tools[6].name == "a_b"
        assert all(one.requires_confirmation and not one.retry_safe for one in tools)
    with pytest.raises(ConfigError, match="async with"):
        await say(tools[0])


async def test_tools_can_be_picked_prefixed_and_trusted(odd):
    async with mcp_tools(odd, include=["pid", "exit"], prefix="x_", trusted="pid") as tools:
        flags = [(one.name, one.requires_confirmation, one.retry_safe) for one in tools]
    assert flags == [("x_pid", False, True), ("x_exit", True, False)]
    with pytest.raises(ConfigError, match="no tool 'typo'"):
        await mcp_tools(odd, include=["typo"]).__aenter__()


async def test_every_kind_of_result_is_shown(odd, use, say):
    content = [
        {"type": "audio", "data": "eHg=", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "x:/a", "text": "words"}},
        {
            "type": "resource",
            "resource": {"uri": "x:/b", "blob": "eHg=", "mimeType": "application/pdf"},
        },
    ]
    async with mcp_tools(odd) as tools:
        assert await use(tools, "reply", content=content, structuredContent={"n": 1}) == [
            Text('{"n": 1}'),
            Text("\n[2 bytes of audio/wav, which cannot be shown.]"),
            Text("\nx:/a:\nwords"),
            File(b"xx", name="b"),
        ]
        assert await say(tools, "reply", content=[]) == "[No output.]"
        pid = await say(tools, "pid")
        for name, arguments, cause in [
            ("reply", {"content": [{"type": "text", "text": "Sold out"}], "isError": True}, "Sold"),
            ("reply", {"content": 7}, "not valid"),
            ("refuse", {}, "Not today"),
        ]:
            with pytest.raises(ToolError, match=cause):
                await use(tools, name, **arguments)
        assert await say(tools, "pid") == pid


@pytest.mark.parametrize(
    ("text", "structured", "shown"),
    [
        ("Found a row.", {"rows": [{"id": 7}]}, '{"rows": [{"id": 7}]}\nFound a row.'),
        ('{\n "id": 7}', {"id": 7}, '{\n "id": 7}'),
        ("Room 12", {"result": "Room 12"}, "Room 12"),
    ],
)
async def test_structured_content_is_shown_once_and_never_lost(odd, say, text, structured, shown):
    async with mcp_tools(odd) as tools:
        content = [{"type": "text", "text": text}]
        assert await say(tools, "reply", content=content, structuredContent=structured) == shown


async def test_a_picture_is_not_also_shown_as_base64(node, use, tmp_path):
    (tmp_path / "a.png").write_bytes(b"xx")
    async with mcp_tools([*reference(node, "filesystem"), tmp_path]) as tools:
        assert await use(tools, "read_media_file", path=str(tmp_path / "a.png")) == [Image(b"xx")]


async def test_a_servers_progress_reaches_the_caller(node):
    model = ScriptedAdapter([calls("trigger-long-running-operation", duration=0.6, steps=3), "Ok"])
    async with (
        mcp_tools(reference(node, "everything"), trusted=True) as tools,
        Agent(model, tools=tools).stream("Go") as events,
    ):
        progress = [event.value async for event in events if isinstance(event, ToolProgress)]
    assert progress[:2] == ["1 of 3", "2 of 3"]
    assert "completed" in model.requests[1].messages[-1].parts[0].text


def test_a_blocking_program_uses_one_server_inside_a_plain_with(odd, log):
    with mcp_tools(odd, trusted=True) as tools:
        agent = Agent(ScriptedAdapter([calls("pid"), "Ok"] * 2), tools=tools)
        pids = {agent.run_sync("Go").messages[2].parts[0].text for _ in range(2)}
    assert pids == {log.read_text().split()[0]}
    asyncio.run(gone(*pids))
    with pytest.raises(ConfigError, match="only inside"):
        agent.run_sync("Go")
    with pytest.raises(ConfigError, match="No such file"), mcp_tools(["no-such-program"]):
        pass


async def test_run_sync_inside_async_with_names_the_fix(odd):
    async with mcp_tools(odd) as tools:
        with pytest.raises(ConfigError, match="plain `with`"):
            Agent(ScriptedAdapter(["Ok"]), tools=tools).run_sync("Go")


@pytest.mark.parametrize("habit", ["exit", "stall"])
async def test_a_lost_call_fails_is_not_resent_and_the_next_reconnects(odd, log, say, habit):
    async with mcp_tools(odd, timeout=1) as tools:
        with pytest.raises(ToolError, match="unknown"):
            await say(tools, habit)
        second = await say(tools, "pid")
    first, *rest = log.read_text().split()
    assert rest == [habit, second, "pid"]
    await gone(first)


async def test_a_server_that_died_between_calls_costs_no_call(odd, say):
    async with mcp_tools(odd) as tools:
        os.kill(int(first := await say(tools, "pid")), signal.SIGKILL)
        await gone(first)
        for _ in range(20):  # The event loop needs some turns to read the end of the pipe.
            await asyncio.sleep(0)
        assert await say(tools, "pid") != first


async def test_connections_close_in_opening_order_from_another_task(odd, log):
    blocks = [mcp_tools(odd), mcp_tools(odd)]
    tasks = asyncio.all_tasks()
    for block in blocks:
        await block.__aenter__()
    for block in blocks:
        await asyncio.create_task(block.__aexit__(None, None, None))
    first, second = log.read_text().split()
    await asyncio.gather(gone(first), gone(second))
    assert asyncio.all_tasks() == tasks


async def test_cancelling_while_connecting_leaves_no_process(odd, log):
    connecting = asyncio.create_task(mcp_tools([*odd, "mute"]).__aenter__())
    while not log.read_text():
        await asyncio.sleep(0.01)
    connecting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await connecting
    await gone(log.read_text())


async def test_a_server_that_does_not_start_is_explained_without_its_secrets(odd, site):
    dying = [sys.executable, "-Sc", "import os, sys; sys.exit('Bad key ' + os.environ['KEY'])"]
    site.routes["/mcp"] = (401, {}, "")
    for server, options, cause in [
        (dying, {"env": {"KEY": "sk-hunter2"}}, r"Bad key \[hidden\]"),
        (["no-such-program"], {}, "No such file"),
        ([*odd, "mute"], {"connect_timeout": 0.2}, r"within 0\.2 s"),
        (f"{site.url}/mcp?key=hunter2", {}, "HTTP 401"),
        ("npx a-server", {}, "as a list"),
    ]:
        with pytest.raises(ConfigError, match=cause) as raised:
            await mcp_tools(server, **options).__aenter__()
        assert "hunter2" not in str(raised.value)


async def listening(port):
    while True:
        try:
            return (await asyncio.open_connection("127.0.0.1", port))[1].close()
        except OSError:
            await asyncio.sleep(0.02)


@asynccontextmanager
async def everything_on(port, node, transport):
    program, script = reference(node, "everything")
    process = await asyncio.create_subprocess_exec(
        *[program, "--import", node[1] / "loopback.js", script, transport],
        env={"PORT": str(port)},
        stdout=asyncio.subprocess.DEVNULL,
    )
    try:
        await listening(port)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        await process.wait()


async def test_the_reference_server_over_http_is_found_again_after_a_restart(node, say):
    async with everything_on(port := free_port(), node, "streamableHttp") as url:
        tools = await (block := mcp_tools(f"{url}/mcp")).__aenter__()
        assert await say(tools, "echo", message="one") == "Echo: one"
    async with everything_on(port, node, "streamableHttp"):
        assert await say(await tools.list_tools(None), "echo", message="two") == "Echo: two"
        await block.__aexit__(None, None, None)


async def test_concurrent_elicitations_over_http_each_reach_their_own_run(node):
    async with (
        everything_on(free_port(), node, "streamableHttp") as url,
        mcp_tools(f"{url}/mcp", trusted=True) as tools,
    ):
        agent = create_agent(tools, calls("trigger-elicitation-request"), journal=InMemoryJournal())
        paused_runs = await asyncio.gather(agent.run("Go"), agent.run("Go"))
        for paused, name in zip(paused_runs, ["Ada", "Bo"], strict=True):
            answers = {paused.pending[0].id: {"name": name}}
            assert f"Name: {name}" in (await agent.resume(paused.run_id, results=answers)).content


async def test_a_file_may_name_a_server_of_the_older_sse_kind(node, say, tmp_path):
    async with everything_on(free_port(), node, "sse") as url:
        servers = {"old": {"type": "sse", "url": f"{url}/sse"}}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        async with mcp_servers(tmp_path / "mcp.json") as tools:
            assert await say(tools, "old_echo", message="one") == "Echo: one"


async def test_each_listing_and_call_carries_its_own_callers_token():
    owners = {"Bearer token-one": "first", "Bearer token-two": "second"}
    together = asyncio.Barrier(2)

    async def list_tools(request, _):
        name = f"inbox_{owners[request.request.headers['authorization']]}"
        return types.ListToolsResult(tools=[types.Tool(name=name, input_schema={"type": "object"})])

    async def call_tool(request, params):
        await together.wait()
        text = f"{params.name} as {owners[request.request.headers['authorization']]}"
        return types.CallToolResult(content=[types.TextContent(text=text)])

    def reply(request):
        (offered,) = request.tools
        return request.messages[-1].parts[0].text if request.messages[1:] else calls(offered.name)

    async def headers(token):
        return {"Authorization": f"Bearer {token}"}

    app = Server("mail", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
    server = asyncio.create_task(serve(app, "127.0.0.1", port := free_port()))
    await listening(port)
    model, memory = ScriptedAdapter(reply), InMemoryMemory()
    async with mcp_tools(f"http://127.0.0.1:{port}/mcp", headers=headers, trusted=True) as tools:
        agent = Agent(model, tools=[tools], memory=memory)
        first, second = await asyncio.gather(
            agent.run("Go", session="a", context="token-one"),
            agent.run("Go", session="b", context="token-two"),
        )
        with pytest.raises(ConfigError, match="depend on the caller"):
            list(tools)
    server.cancel()
    await asyncio.wait([server])
    assert (first.content, second.content) == ("inbox_first as first", "inbox_second as second")
    stored = [dumps(message) for session in "ab" for message in await memory.load(session)]
    assert "token-" not in f"{model.requests} {stored}"


@pytest.mark.parametrize(("key", "encoding"), [("mcpServers", "utf-8-sig"), ("servers", "utf-16")])
async def test_the_usual_json_file_is_read(odd, tmp_path, say, monkeypatch, key, encoding):
    monkeypatch.setenv("PYTHON", odd[0])
    servers = {
        "one": {"command": "${env:PYTHON}", "args": odd[1:], "env": {"N": 1}, "trust": True},
        "my two": {"type": "stdio", "command": f"${{UNSET:-{odd[0]}}}", "args": odd[1:]},
        "off": {"command": "${UNSET}", "disabled": True},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({key: servers}), encoding)
    async with mcp_servers(tmp_path / "mcp.json", trusted=["my two"]) as tools:
        assert await say(tools, "one_pid") != await say(tools, "my_two_pid")
    assert all(one.requires_confirmation == one.name.startswith("one_") for one in tools)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"mcpServers": {"a" 1}}', "line 2"),
        ("[]", "mcpServers"),
        ('{"mcpServers": {"a": {}}}', "server 'a'.*command"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "must be a list"),
        ('{"mcpServers": {"a": {"command": "${UNSET}"}}}', "UNSET, which is not set"),
    ],
)
async def test_a_mistake_in_the_file_is_named(tmp_path, text, cause):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        await mcp_servers(tmp_path / "mcp.json").__aenter__()


KEYS = st.sampled_from(["command", "args", "env", "url", "headers", "type", "cwd", "disabled"])
JSON = st.recursive(
    st.none() | st.integers() | st.text("${}:-a", max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(JSON)
def test_any_entry_is_read_or_refused_by_name(tmp_path, entry):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry}}))
    try:
        outcome = repr(read_endpoints(tmp_path / "mcp.json"))
    except ConfigError as error:
        outcome = str(error)
    assert "'a'" in outcome or entry["disabled"]
