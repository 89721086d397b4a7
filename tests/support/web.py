"""A real server for an ASGI app, and requests in the shape that useChat sends."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, nullcontext

import httpx
import uvicorn

from agentskit.core import Done, Message, TextDelta, ToolCall, ToolCallDelta


@asynccontextmanager
async def serving(app):
    """Serves `app` on loopback in this event loop, and gives a client of it."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    finished = asyncio.Event()
    server.capture_signals, server.main_loop = nullcontext, finished.wait
    running = asyncio.create_task(server.serve([listener]))
    try:
        async with httpx.AsyncClient(base_url=url, timeout=60, verify=False) as client:
            client.url = url
            yield client
    finally:
        finished.set()
        await running


class Held:
    """A model that says "Hel", and "lo" once `release` is set."""

    def __init__(self):
        self.release, self.closed = asyncio.Event(), asyncio.Event()

    @asynccontextmanager
    async def stream(self, request):
        async def chunks():
            yield TextDelta("Hel")
            await self.release.wait()
            yield TextDelta("lo")
            yield Done(Message.assistant("Hello"))

        try:
            yield chunks()
        finally:
            self.closed.set()


class StreamedArguments:
    """A model that writes half of a call of `note`, and the rest once `release` is set.

    Its final call has the id `call_id`, which differs from the streamed one after a retry.
    """

    def __init__(self, call_id="1"):
        self.release, self._call_id = asyncio.Event(), call_id

    @asynccontextmanager
    async def stream(self, request):
        async def chunks():
            if request.messages[-1].role == "tool":
                yield TextDelta("Done")
                yield Done(Message.assistant("Done"))
                return
            yield TextDelta("Noting.")
            yield ToolCallDelta("1", "note", '{"text": "Hel')
            await self.release.wait()
            yield ToolCallDelta("1", "note", 'lo"}')
            yield (call := ToolCall(self._call_id, "note", {"text": "Hello"}))
            yield Done(Message.assistant("Noting.", call), "tool_calls")

        yield chunks()


def user(text, id="u"):
    return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}


def saying(text, chat="chat", **fields):
    return {"id": chat, "messages": [user(text)], "trigger": "submit-message", **fields}


def answering(request, approved=True, chat="chat"):
    approval = {"id": request["approvalId"], "approved": approved}
    part = {"state": "approval-responded", "approval": approval}
    return {"id": chat, "messages": [{"id": "a", "role": "assistant", "parts": [part]}]}


def chunks_of(response, kind=None):
    assert response.status_code == 200, response.text
    lines = [line for line in response.text.split("\n") if line.startswith("data: {")]
    return [c for line in lines if (c := json.loads(line[6:]))["type"] == kind or not kind]


def text_of(response):
    return "".join(chunk["delta"] for chunk in chunks_of(response, "text-delta"))
