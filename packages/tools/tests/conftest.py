import inspect
import json
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from agentskit.core import Tool, ToolContext
from support.programs import program


@pytest.fixture(scope="session")
def use():
    """Calls a tool as a runtime would: `await use(tools, "grep", pattern="x")`."""

    async def call(tools, name=None, caller=None, /, **arguments):
        chosen = tools if isinstance(tools, Tool) else next(t for t in tools if t.name == name)
        checked = chosen.validate(arguments) if chosen.validate else arguments
        running = chosen.function(checked, caller or ToolContext())
        return [v async for v in running][-1] if inspect.isasyncgen(running) else await running

    return call


@pytest.fixture(scope="session")
def node():
    """Node.js, and the folder with the official MCP packages."""
    folder = Path(__file__).parent / "node"
    path = program("node", "apt-get install nodejs")
    if not (folder / "node_modules").is_dir():
        pytest.skip("Run `npm install` in packages/tools/tests/node.")
    return path, folder


@pytest.fixture
def scripted_server(tmp_path):
    """The command of scripted_mcp_server.py for some tools, each a name or a declaration."""
    (tmp_path / "calls.log").touch()

    def create_command(*tools):
        declarations = [
            {"name": item, "inputSchema": {"type": "object"}} if isinstance(item, str) else item
            for item in tools
        ]
        script = Path(__file__).with_name("scripted_mcp_server.py")
        return [sys.executable, "-S", script, json.dumps(declarations), tmp_path / "calls.log"]

    create_command.get_calls = lambda: (tmp_path / "calls.log").read_text().split()
    return create_command


@dataclass
class Seen:
    method: str
    path: str
    headers: object
    body: bytes


class Site(ThreadingHTTPServer):
    """A server on loopback. A route is a body, (status, headers, body), or a function for one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes, self.requests, self.closing = {}, [], threading.Event()
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def handle_error(self, *_):
        """Clients hang up early on purpose."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(seen := Seen(self.command, self.path, self.headers, body))
        reply = self.server.routes.get(self.path.partition("?")[0], (404, {}, "No such page"))
        reply = reply(seen) if callable(reply) else reply
        status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode() if isinstance(body, str) else body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture(scope="session")
def guard():
    """A guard whose only names are on loopback. Of them, just site.test is allowed."""
    from agentskit.tools import AddressGuard

    async def resolver(host):
        return ["127.0.0.1"] if host in ("site.test", "inner.test", "127.0.0.1") else []

    return AddressGuard(["site.test"], resolver=resolver)
