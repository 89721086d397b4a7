"""A scripted model server on loopback. It runs in threads, so it also serves subprocesses.

    with Provider([calls("add", a=1, b=2), "It is 3."]) as provider:
        adapter = adapter_for("openai-chat:test", base_url=provider.url)
        ...
        assert provider.requests[1].json["messages"][-1]["role"] == "tool"

A reply is one of these, and `replies` may instead be a function from a `Seen` to one:

    "text" or ["te", "xt"]             text, in OpenAI's chat format
    calls("add", a=1)                  a tool call; add several together, or text + calls
    error(401, "Wrong key")            a failure
    Response([bytes, event, HANG])     anything else, piece by piece
"""

import json
import os
import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = object()  # Send nothing more until the client hangs up.
DROP = object()  # Close the connection in the middle of the body.
DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}


@dataclass
class Response:
    """`pieces` are bytes, dicts to send as events, `threading.Event`s to wait for, HANG or DROP."""

    pieces: list
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Seen:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def calls(name, /, **arguments):
    return [{"name": name, "arguments": json.dumps(arguments)}]


def error(status, message, /, headers=None, **fields):
    body = json.dumps({"error": {"message": message, **fields}}).encode()
    return Response([body], status, {"content-type": "application/json", **(headers or {})})


def as_response(reply):
    if isinstance(reply, Response):
        return reply
    pieces, finish = [], "stop"
    for index, item in enumerate([reply] if isinstance(reply, str) else reply):
        if isinstance(item, str):
            pieces.append(delta(content=item))
        elif isinstance(item, dict):
            call = {"index": index, "id": f"call_{os.urandom(6).hex()}", "type": "function"}
            pieces.append(delta(tool_calls=[{**call, "function": item}]))
            finish = "tool_calls"
        else:
            pieces.append(item)
    return Response([*pieces, delta(finish), {"choices": [], "usage": USAGE}, DONE])


def as_bytes(piece):
    if isinstance(piece, bytes):
        return piece
    name = f"event: {piece['type']}\n" if "type" in piece else ""
    compact = json.dumps(piece, separators=(",", ":"), ensure_ascii=False)
    return f"{name}data: {compact}\n\n".encode()


class Provider(ThreadingHTTPServer):
    """`requests` is what it was sent. `hanging` and `hung_up` are set around a HANG."""

    request_queue_size = 1024

    def __init__(self, replies=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = replies if callable(replies) else list(replies)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.requests = []
        self.get_routes = {}  # From a path to its JSON, or to a function that returns it.
        self.connections = []
        self.hanging = threading.Event()
        self.hung_up = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def reply_to(self, seen):
        self.requests.append(seen)
        if callable(self.replies):
            return self.replies(seen)
        return self.replies.pop(0) if self.replies else error(400, "The script has run out.")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        value = self.server.get_routes.get(self.path)
        body = json.dumps(value() if callable(value) else value).encode()
        self.send_response(404 if value is None else 200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers["content-length"]))
        response = as_response(self.server.reply_to(Seen(self.path, headers, body)))
        self.send_response(response.status)
        usual = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        for name, value in {**usual, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in response.pieces:
            if piece is HANG:
                self.server.hanging.set()
                watcher = select.poll()
                watcher.register(self.connection, select.POLLIN)
                watcher.poll()
                self.server.hung_up.set()
            if piece is HANG or piece is DROP:
                self.close_connection = True
                return
            if isinstance(piece, threading.Event):
                piece.wait()
            elif data := as_bytes(piece):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
