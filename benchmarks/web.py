"""Serve 500 chat streams at once, beside Pydantic AI's adapter for the same protocol.

    uv run python benchmarks/web.py [--rounds 3]

Each server is its own process, on the same uvicorn, and asks loop/provider.py for 100 tokens, 10 ms
apart. The peer's model client runs on httpx and on aiohttp, and the better figure counts. Figures
are medians of the server's CPU time; every answer is checked. Exits 1 if a ratio is under 2.
"""

import argparse
import asyncio
import json
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
STREAMS, TOKENS, TARGET = 500, 100, 2.0
MODEL = f"paced-{TOKENS}"
PROTOCOLS = {"/api/chat": "text-delta", "/api/ag-ui": "TEXT_MESSAGE_CONTENT"}


def our_app(url):
    from agentskit.adapters import adapter_for
    from agentskit.runtime import Agent
    from agentskit.web import ChatApp

    return ChatApp(Agent(adapter_for(f"openai-chat:{MODEL}", base_url=url)))


def peer_app(url, options):
    sys.path.insert(0, str(HERE / "loop/contenders"))
    from peer_pydantic_ai import build, connect
    from pydantic_ai.ui.ag_ui import AGUIAdapter
    from pydantic_ai.ui.vercel_ai import VercelAIAdapter
    from starlette.applications import Starlette
    from starlette.routing import Route

    agent = build(connect(url, MODEL, options), [])

    def route(path, adapter):
        async def endpoint(request):
            return await adapter.dispatch_request(request, agent=agent)

        return Route(path, endpoint, methods=["POST"])

    return Starlette(routes=[route("/api/chat", VercelAIAdapter), route("/api/ag-ui", AGUIAdapter)])


def serve(name, url):
    import uvicorn
    from starlette.responses import JSONResponse

    app = our_app(url) if name == "agentskit" else peer_app(url, name.split("+"))

    async def with_clock(scope, receive, send):
        chosen = JSONResponse(time.process_time()) if scope.get("path") == "/cpu" else app
        await chosen(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(
        with_clock, http="httptools", log_level="warning", timeout_keep_alive=600
    )
    asyncio.run(uvicorn.Server(config).serve([listener]))


async def cpu_seconds(origin, path, streams):
    import aiohttp
    from loop.provider import deltas

    async def chat(id):
        message = {"id": "1", "role": "user"}
        body = {"id": id, "trigger": "submit-message"}
        body["messages"] = [{**message, "parts": [{"type": "text", "text": "Hi"}]}]
        if path == "/api/ag-ui":
            body = {"threadId": id, "runId": "1", "messages": [{**message, "content": "Hi"}]}
            body |= {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
        async with client.post(path, json=body, raise_for_status=True) as response:
            return await response.text()

    async def clock():
        async with client.get("/cpu") as response:
            return await response.json()

    async with aiohttp.ClientSession(origin, connector=aiohttp.TCPConnector(limit=0)) as client:
        before = await clock()
        answers = await asyncio.gather(*(chat(f"{time.time_ns()}-{n}") for n in range(streams)))
        spent = await clock() - before
    for answer in answers:
        events = [json.loads(line[6:]) for line in answer.split("\n") if line.startswith("data: {")]
        text = "".join(event["delta"] for event in events if event["type"] == PROTOCOLS[path])
        if text != "".join(deltas(TOKENS)):
            raise SystemExit(f"A wrong answer from {origin}{path}: {answer[-500:]}")
    return spent


@contextmanager
def started(*command):
    from peers import QUIET

    with subprocess.Popen(command, env=QUIET, stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def compare(rounds):
    from importlib.metadata import version

    from peers import provider, python_for

    same = [f"{name}=={version(name)}" for name in ("uvicorn", "httptools")]
    peer = python_for("web", ["pydantic-ai-slim[ui,ag-ui,openai]", "openai[aiohttp]", *same])
    pythons = {"agentskit": sys.executable, "pydantic_ai": peer, "pydantic_ai+aiohttp": peer}
    ratios = []
    with ExitStack() as stack:
        url = stack.enter_context(provider())
        servers = {
            name: stack.enter_context(started(python, __file__, "--serve", name, url))
            for name, python in pythons.items()
        }
        for path in PROTOCOLS:
            samples = {name: [] for name in servers}
            for streams in [5] + [STREAMS] * rounds:  # The first round only warms up.
                for name, origin in servers.items():
                    samples[name].append(asyncio.run(cpu_seconds(origin, path, streams)))
            ours, *peers = medians = [statistics.median(taken[1:]) for taken in samples.values()]
            ratios.append(min(peers) / ours)
            figures = [f"{name} {cpu:.2f} s" for name, cpu in zip(samples, medians, strict=True)]
            print(f"{path}: {', '.join(figures)}; {ratios[-1]:.1f}x (target {TARGET}x)", flush=True)
    return min(ratios) >= TARGET


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(*arguments.serve)
    else:
        sys.exit(not compare(arguments.rounds))
