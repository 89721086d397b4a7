"""A reply on its way down one connection."""

import asyncio

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ._chat import Chat
from ._encoder import Encoder

_KEEP_ALIVE_SECONDS = 15  # Proxies cut a connection that is silent for longer.
_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
}


class ReplyStream(Response):
    """Sends server-sent events until the reply is done or the client has gone."""

    def __init__(self, chat: Chat, encoder: Encoder) -> None:
        self._chat, self._encoder = chat, encoder
        self._keep_alive: asyncio.TimerHandle | None = None
        self._keep_alive_due = False
        self._changed = asyncio.Event()
        self.status_code = 200
        self.init_headers({**_HEADERS, **encoder.headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._chat.reading(self._encoder.reply, self._changed.set):
            tasks = [asyncio.create_task(job) for job in (self._write(send), _hang_up(receive))]
            self._schedule_keep_alive()
            try:
                ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                if self._keep_alive:
                    self._keep_alive.cancel()
                for task in tasks:
                    task.cancel()
        for task in ended:
            # An ASGI server may report a closed connection by raising from `send`.
            if not isinstance(task.exception(), OSError):
                task.result()

    async def _write(self, send: Send) -> None:
        reply, changed = self._encoder.reply, self._changed
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while not reply.done:
            changed.clear()
            body = self._encoder.read()
            if self._keep_alive_due:
                self._keep_alive_due, body = False, body or b":\n\n"
            if body:
                await send({"type": "http.response.body", "body": body, "more_body": True})
            await changed.wait()
        await send({"type": "http.response.body", "body": self._encoder.read()})
        reply.delivered = True

    def _schedule_keep_alive(self) -> None:
        loop = asyncio.get_running_loop()
        self._keep_alive = loop.call_later(_KEEP_ALIVE_SECONDS, self._break_silence)

    def _break_silence(self) -> None:
        self._keep_alive_due = True
        self._changed.set()
        self._schedule_keep_alive()


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
