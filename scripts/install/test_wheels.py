"""Each wheel, installed with only what it requires, does what its README says."""

import os
import pty
import re
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from agentskit.a2a import RemoteAgent
from support.builder import Client, graph
from support.packages import PROJECTS, ROOT, with_siblings
from support.provider import Provider
from support.temporal import TemporalServer
from support.web import saying

EXAMPLE = re.compile(r"^## Example.*?^```(python|sh)\n(.*?)^```\n(.*?)^## ", re.S | re.M)
# Extras whose modules could lean on another extra's libraries, unnoticed in the workspace.
EXTRAS = {
    ("adapters", "langchain"): "agentskit.adapters._langchain_bridge",
    ("memory", "postgres"): "agentskit.memory._vectors.postgres, psycopg",
    ("memory", "redis"): "agentskit.memory._vectors.redis, redis.asyncio",
    ("observability", "otel"): "agentskit.observability._sender",
    ("tools", "browser"): "agentskit.tools._page_tools",
    ("tools", "mcp"): "agentskit.tools._mcp.remote, agentskit.tools._mcp.http",
    ("tools", "web"): "agentskit.tools._http, agentskit.tools._readable",
}


def install(name, extras, wheels, machine):
    siblings = [wheels[sibling] for sibling in with_siblings(name, extras) - {name}]
    suffix = f"[{','.join(extras)}]" if extras else ""
    machine.run("uv", "pip", "install", f"{wheels[name]}{suffix}", *siblings)


@pytest.mark.parametrize(("name", "extra"), EXTRAS)
def test_an_extra_needs_no_other(name, extra, wheels, machine):
    install(name, [extra], wheels, machine)
    machine.run("python", "-c", f"import {EXTRAS[name, extra]}")


@pytest.mark.parametrize("name", PROJECTS)
async def test_the_example_runs_with_the_wheel_alone(name, wheels, machine):
    readme = (ROOT / "packages" / name / "README.md").read_text("utf-8")
    language, example, remark = EXAMPLE.search(readme).groups()
    assert sum(map(bool, example.splitlines())) <= 10
    install(name, re.findall(rf"packages/{name}\[(\w+)\]", readme), wheels, machine)
    machine.run("python", "-c", f"from agentskit.{name} import *")

    (machine.folder / "example").write_text(example, "utf-8")
    command = ["python", "example"] if language == "python" else ["sh", "-e", "example"]
    promised = re.findall(r"(?:prints|answers)[^`]*`([^`]+)`", remark)[0]
    assert promised in await USES.get(name, read_its_output)(machine, command)


async def read_its_output(machine, command):
    with Provider(lambda _: "Hello!") as provider:
        machine.env["OLLAMA_HOST"] = provider.origin
        return machine.run(*command)


async def give_it_a_temporal_server(machine, command):
    example = machine.folder / "example"
    with TemporalServer() as server:
        before, after = example.read_text("utf-8").split("localhost:7233")
        example.write_text(before + server.address + after, "utf-8")
        return machine.run(*command)


async def chat_over_http(machine, command):
    with serving(machine, command) as url:
        return httpx.post(f"{url}/api/chat", json=saying("hello"), trust_env=False).text


async def call_over_a2a(machine, command):
    with started(machine, command, stdout=subprocess.PIPE, text=True) as process:
        async with RemoteAgent(process.stdout.readline().strip()) as remote:
            return (await remote.run("Ada")).output


async def run_a_pipeline(machine, command):
    with serving(machine, command) as url:
        async with Client(url) as api:
            return (await api.ended(await api.start(graph("a"), "hello")))["output"]


async def type_in_a_terminal(machine, command):
    ours, theirs = pty.openpty()
    screen = b""
    with started(machine, command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        for awaited, keys in [(b"Enter", b"hello\r"), (b"HELLO", b"\x11")]:  # The last is Ctrl+Q.
            while awaited not in screen:
                screen += os.read(ours, 65536)
            os.write(ours, keys)
        assert process.wait() == 0
    os.close(ours)
    return screen.decode(errors="replace")


USES = {
    "a2a": call_over_a2a,
    "builder": run_a_pipeline,
    "temporal": give_it_a_temporal_server,
    "tui": type_in_a_terminal,
    "web": chat_over_http,
}


@contextmanager
def started(machine, command, **streams):
    with subprocess.Popen(command, cwd=machine.folder, env=machine.env, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(machine, command):
    """The address that a server prints. Its page, and the page's files, must be in the wheel."""
    with started(machine, command, stdout=subprocess.PIPE, text=True) as process:
        url = process.stdout.readline().strip()
        with httpx.Client(base_url=url, trust_env=False) as client:
            page = client.get("/").raise_for_status()
            [script, *_] = re.findall(r'<script[^>]* src="([^"]+)"', page.text)
            assert "javascript" in client.get(script).headers["content-type"]
        yield url
