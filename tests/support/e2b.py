"""A stand-in for E2B on loopback, written from its API and the source of its SDK.

It serves the REST API and the machines' own daemon, which speaks the Connect protocol in JSON.
Each machine is one long-lived bubblewrap container, so commands really run.
"""

import asyncio
import itertools
import json
import os
import struct
import threading
from base64 import b64decode, b64encode
from contextlib import contextmanager

from aiohttp import web

KEY = "e2b_" + "0123456789" * 4

# Runs in the machine. Like E2B's daemon, it reports an end only once the pipes have closed.
DAEMON = """
import asyncio, base64, json, sys
from asyncio.subprocess import PIPE
def say(job, event):
    print(json.dumps([job, event]), flush=True)
async def run(job, argv, env, data):
    env = {"PATH": "/usr/bin:/bin", **env}
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
    child = await asyncio.create_subprocess_exec(*argv, env=env, **pipes)
    say(job, {"start": {"pid": child.pid}})
    child.stdin.write(base64.b64decode(data))
    child.stdin.close()
    async def pump(name):
        while chunk := await getattr(child, name).read(32768):
            say(job, {"data": {name: base64.b64encode(chunk).decode()}})
    await asyncio.gather(pump("stdout"), pump("stderr"))
    say(job, {"end": {"exitCode": await child.wait(), "exited": True}})
async def main():
    async with asyncio.TaskGroup() as jobs:
        while line := await asyncio.to_thread(sys.stdin.readline):
            jobs.create_task(run(*json.loads(line)))
asyncio.run(main())
"""


class Machine:
    async def start(self, bwrap):
        line = [bwrap, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--dev", "/dev"]
        for path in ("/usr", "/bin", "/lib", "/lib64"):
            line += ["--ro-bind-try", path, path]
        self.process = await asyncio.create_subprocess_exec(
            *[*line, "--dir", "/tmp", "--", "/usr/bin/python3", "-c", DAEMON],
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={},
        )
        self.jobs = []
        self.reading = asyncio.create_task(self.read())

    async def read(self):
        async for line in self.process.stdout:
            job, event = json.loads(line)
            self.jobs[job].put_nowait(event)

    async def run(self, argv, env=None, data=b""):
        self.jobs.append(events := asyncio.Queue())
        job = [len(self.jobs) - 1, argv, env or {}, b64encode(data).decode()]
        self.process.stdin.write(json.dumps(job).encode() + b"\n")
        while "end" not in (event := await events.get()):
            yield event
        yield event

    async def stop(self):
        self.process.kill()
        await self.reading
        await self.process.wait()


def refusal(status, message):
    return web.json_response({"code": status, "message": message}, status=status)


def frame(message, flags=0):
    data = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


class FakeE2B:
    def __init__(self, bwrap):
        self.bwrap = bwrap
        self.created = []
        self.machines = {}
        self.ids = itertools.count()

    def machine(self, request):
        return self.machines[request.headers["E2b-Sandbox-Id"]]

    @web.middleware
    async def admit(self, request, handler):
        if name := request.headers.get("E2b-Sandbox-Id"):
            if request.headers.get("X-Access-Token") != f"token-{name}":
                return refusal(401, "invalid access token")
        elif (key := request.headers.get("X-API-Key")) != KEY:
            return refusal(401, f"Invalid API key {key}")
        if (name := name or request.match_info.get("id")) and name not in self.machines:
            return refusal(404, "sandbox not found")
        return await handler(request)

    async def create(self, request):
        self.created.append(body := await request.json())
        name = f"box{next(self.ids)}"
        self.machines[name] = Machine()
        await self.machines[name].start(self.bwrap)
        made = {"templateID": body["templateID"], "sandboxID": name, "clientID": "client"}
        made |= {"envdVersion": "0.6.2", "envdAccessToken": f"token-{name}"}
        return web.json_response(made, status=201)

    async def extend(self, request):
        return web.Response(status=204)

    async def kill(self, request):
        await self.machines.pop(request.match_info["id"]).stop()
        return web.Response(status=204)

    async def upload(self, request):
        path, data = request.query["path"], (await request.post())["file"].file.read()
        save = ["sh", "-c", 'mkdir -p "$(dirname "$0")" && cat > "$0"', path]
        async for _ in self.machine(request).run(save, data=data):
            pass
        return web.json_response([{"name": os.path.split(path)[1], "type": "file", "path": path}])

    async def download(self, request):
        path = request.query["path"]
        _, *chunks, last = [event async for event in self.machine(request).run(["cat", path])]
        if last["end"]["exitCode"]:
            return refusal(404, f"path '{path}' does not exist")
        return web.Response(body=b"".join(b64decode(chunk["data"]["stdout"]) for chunk in chunks))

    async def start_process(self, request):
        asked = json.loads((await request.read())[5:])["process"]
        response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
        await response.prepare(request)
        argv = [asked["cmd"], *asked["args"]]
        async for event in self.machine(request).run(argv, asked.get("envs")):
            await response.write(frame({"event": event}))
        await response.write(frame({}, flags=2))
        return response

    async def open(self):
        app = web.Application(middlewares=[self.admit])
        app.router.add_post("/v2/sandboxes", self.create)
        app.router.add_post("/sandboxes/{id}/timeout", self.extend)
        app.router.add_delete("/sandboxes/{id}", self.kill)
        app.router.add_post("/files", self.upload)
        app.router.add_get("/files", self.download)
        app.router.add_post("/process.Process/Start", self.start_process)
        self.runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"

    async def expire_all(self):
        for name in list(self.machines):
            await self.machines.pop(name).stop()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    @contextmanager
    def serving(self):
        """Serve from a thread, since each rule of a contract suite has a loop of its own."""
        self.loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        thread.start()
        self.call(self.open())
        try:
            yield self
        finally:
            self.call(self.expire_all())
            self.call(self.runner.cleanup())
            self.loop.call_soon_threadsafe(self.loop.stop)
            thread.join()
            self.loop.close()
