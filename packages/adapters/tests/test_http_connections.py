"""Pools, proxies, and quiet exits."""

import asyncio
import gzip
import os
import subprocess
import sys
import threading

import pytest

from agentskit.adapters import adapter_for
from agentskit.core import ConfigError, Image, Message, Request
from support.adapters import collect_chunks
from support.provider import HANG, Provider, Response
from support.wire import DIALECTS, frames, reply

SCRIPT = """
import asyncio, gc, sys, threading
from agentskit.adapters import adapter_for
from agentskit.core import Message, Request

adapter = adapter_for("openai-chat:x", base_url=sys.argv[1])
assert "aiohttp" not in sys.modules

async def ask(adapter=adapter):
    async with adapter.stream(Request([Message.user("Hi")])) as chunks:
        print([chunk async for chunk in chunks][-1].message.text)
"""


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("provider", DIALECTS)
async def test_one_connection_serves_reply_after_reply(provider, monkeypatch):
    monkeypatch.setattr("agentskit.adapters._http.endpoint._LINGER_SECONDS", 30)
    with Provider(lambda _: reply(provider)) as server:
        for _ in range(5):
            await collect_chunks(adapter_for(f"{provider}:x", base_url=server.url))
    assert len(server.connections) == 1


async def test_a_server_that_stays_on_after_its_last_event_holds_nobody_up():
    with Provider([Response([*frames("openai-chat"), HANG])]) as server:
        chunks = await collect_chunks(adapter_for("openai-chat:x", base_url=server.url))
        assert chunks[-1].message.text == "Hello"
        assert await asyncio.to_thread(server.hung_up.wait, 20)


async def test_no_stream_waits_for_another_to_end():
    streams, everyone = 150, threading.Event()

    def answer(_):
        if len(server.requests) == streams:
            everyone.set()
        return [everyone, "Hello"]

    with Provider(answer) as server:
        adapter = adapter_for("openai-chat:x", base_url=server.url)
        replies = await asyncio.gather(*[collect_chunks(adapter) for _ in range(streams)])
    assert {chunks[-1].message.text for chunks in replies} == {"Hello"}


async def test_closing_spares_other_adapters_and_leaves_this_one_usable():
    with Provider(lambda _: "Hello") as server:
        first, second = (adapter_for("openai-chat:x", base_url=server.url) for _ in range(2))
        await collect_chunks(first)
        await collect_chunks(second)
        await first.aclose()
        await collect_chunks(second)
        before = len(server.connections)
        await second.aclose()
        await collect_chunks(first)
        assert len(server.connections) == before + 1


async def test_a_large_request_arrives_whole(recwarn):
    with Provider(["Hello"]) as server:
        request = Request([Message.user(Image(bytes(3 * 2**20)))])
        await collect_chunks(adapter_for("openai-chat:x", base_url=server.url), request)
    assert len(server.requests[0].json["messages"][0]["content"][0]["image_url"]["url"]) > 2**22
    assert not [warning for warning in recwarn if "large body" in str(warning.message)]


@pytest.mark.parametrize(
    ("flags", "program"),
    [
        (["-W", "always"], "asyncio.run(ask()); gc.collect(); asyncio.run(ask())"),
        (
            [],
            "loop = asyncio.new_event_loop(); loop.run_until_complete(ask()); loop.close()\n"
            "asyncio.new_event_loop().run_until_complete(ask()); gc.collect()",
        ),
        (
            [],
            "loop = asyncio.new_event_loop()\n"
            "threading.Thread(target=loop.run_forever, daemon=True).start()\n"
            "for _ in range(2): asyncio.run_coroutine_threadsafe(ask(), loop).result()",
        ),
    ],
    ids=["asyncio.run", "loops never shut down", "a loop that is still running"],
)
def test_a_script_that_never_closes_exits_quietly(flags, program):
    with Provider(["One", "Two"]) as server:
        command = [sys.executable, *flags, "-c", SCRIPT + program, server.url]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("One\nTwo\n", "")


@pytest.mark.parametrize(
    ("provider", "exempt", "answer"),
    [
        ("openai-chat", "", "Proxied"),
        ("openai-chat", "example.test, 10.0.0.0/8", "Proxied"),
        ("openai-chat", "example.test, 127.0.0.1", "Direct"),
        ("openai-chat", "127.0.0.0/8", "Direct"),
        ("openai-chat", "*", "Direct"),
        ("ollama", "", "Direct"),
    ],
)
async def test_proxy_variables_are_read_once(monkeypatch, provider, exempt, answer):
    with Provider(["Direct"]) as server, Provider(["Proxied"]) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin)
        monkeypatch.setenv("NO_PROXY", exempt)
        adapter = adapter_for(f"{provider}:x", base_url=server.url)
        monkeypatch.delenv("HTTP_PROXY")
        assert (await collect_chunks(adapter))[-1].message.text == answer


def test_a_socks_proxy_is_refused_with_a_way_out(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    with pytest.raises(ConfigError, match="client=httpx"):
        adapter_for("groq:x", api_key="key")


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_reading_resumes_after_a_slow_reader_has_filled_the_buffer(encoding):
    pieces = ["x" * 10_000] * 300
    data = b"".join(frames("openai-chat", pieces))
    data = gzip.compress(data) if encoding == "gzip" else data
    with Provider([Response([data], headers={"content-encoding": encoding})]) as server:
        adapter = adapter_for("openai-chat:test", base_url=server.url)
        async with adapter.stream(Request([Message.user("Hi")])) as stream:
            await anext(stream)
            await asyncio.sleep(0.1)
            *_, done = [chunk async for chunk in stream]
    assert done.message.text == "".join(pieces)


def test_first_requests_import_aiohttp_outside_the_event_loop():
    script = """
import asyncio, sys, threading
from agentskit.adapters import adapter_for
from agentskit.runtime import Agent

def print_importing_thread(event, arguments):
    if event == "import" and arguments[0] == "aiohttp":
        print(threading.current_thread() is threading.main_thread(), threading.active_count())

sys.addaudithook(print_importing_thread)
agent = Agent(adapter_for("openai-chat:test", base_url=sys.argv[1]))
print(*[result.content for result in asyncio.run(agent.run_batch(["Hi"] * 3))])
"""
    with Provider(lambda _: "Ok") as server:
        output = subprocess.check_output([sys.executable, "-c", script, server.url], text=True)
    assert output.splitlines() == ["False 2", "Ok Ok Ok"]
