"""A builder server on loopback, and a client for it."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, contextmanager

import httpx

from agentskit.builder import create_app, serve

from .cli import COMMAND


def graph(nodes, edges=""):
    """`graph("a b", "a>b")`. A node may be a dict; a word is an agent whose prompt is that word."""
    nodes = nodes.split() if isinstance(nodes, str) else nodes
    return {
        "name": "Test",
        "nodes": [{"id": n, "systemPrompt": n} if isinstance(n, str) else n for n in nodes],
        "edges": [
            dict(zip(("source", "target"), e.split(">"), strict=True)) for e in edges.split()
        ],
    }


class Client(httpx.AsyncClient):
    def __init__(self, url):
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        super().__init__(base_url=f"{url}/api", timeout=30, trust_env=False, limits=limits)
        self.origin = url

    async def call(self, method, path, body=None):
        response = await self.request(method, path, json=body)
        assert response.is_success, response.text
        return response.json()

    async def start(self, pipeline, text="go"):
        """Save a pipeline, run it, and give the execution's id."""
        saved = await self.call("POST", "/pipelines", pipeline)
        body = {"pipelineId": saved["id"], "input": text}
        return (await self.call("POST", "/executions", body))["id"]

    async def events(self, id, until=lambda event: False, after=None):
        """Events, each with its id as "n", to the end or to one that `until` names or accepts."""
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        found = []
        async with self.stream("GET", f"/executions/{id}/stream", headers=headers) as response:
            async for line in response.aiter_lines():
                if line.startswith("id: "):
                    number = int(line[4:])
                elif line.startswith("data: "):
                    found.append(event := {"n": number, **json.loads(line[6:])})
                    if until(event) if callable(until) else event["type"] == until:
                        break
        return found

    async def ended(self, id):
        await self.events(id)
        return await self.call("GET", f"/executions/{id}")


@asynccontextmanager
async def builder(catalog, db, **options):
    """A server in this event loop."""
    ready = asyncio.get_running_loop().create_future()
    app = create_app(catalog, db, **options)
    serving = asyncio.create_task(serve(app, port=0, on_ready=ready.set_result))
    await asyncio.wait([ready, serving], return_when=asyncio.FIRST_COMPLETED)
    if serving.done():
        serving.result()
    try:
        async with Client(ready.result()) as client:
            yield client
    finally:
        serving.cancel()
        await asyncio.wait([serving])


@contextmanager
def builder_process(*flags, cwd):
    """The real command: its process and its URL."""
    command = [*COMMAND, "builder", "--port", "0", *flags]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()
