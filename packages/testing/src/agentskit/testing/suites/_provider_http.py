"""The fake provider's HTTP server. It runs in threads, so it needs no event loop."""

import select
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from ._provider import POLL, FakeProvider, FakeReply, Scene

Encode = Callable[[FakeReply], Iterable[str | bytes]]


@contextmanager
def serving(provider: FakeProvider, encode: Encode, content_type: str) -> Iterator[str]:
    """Serve on a free loopback port during the block, and give the URL."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.provider, server.encode, server.content_type = provider, encode, content_type
        threading.Thread(target=server.serve_forever, args=[POLL], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    daemon_threads = True
    provider: FakeProvider
    encode: Encode
    content_type: str


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        body = self._body().decode(errors="replace")
        with suppress(ConnectionError), self.server.provider.answering(body) as scene:
            if scene.status != 200:
                self._begin(scene.status, "application/json")
                self._send(['{"error": {"message": "The fake provider refused."}}'])
            else:
                before, after = scene.split(self.server.encode(scene.reply))
                if scene.silent:
                    self._wait(scene)
                self._begin(200, self.server.content_type)
                self._send(before)
                if scene.midway == "drop":
                    return
                if scene.midway == "wait":
                    self._wait(scene)
                    self._send(after)
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: object) -> None:
        """Keep requests out of the test's output."""

    def _body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(pieces)

    def _begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()

    def _send(self, frames: Iterable[str | bytes]) -> None:
        for frame in filter(None, frames):
            data = frame.encode() if isinstance(frame, str) else frame
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _wait(self, scene: Scene) -> None:
        while not scene.released.is_set():
            # The request has been read whole, so the socket is readable only once it is closed.
            if select.select([self.connection], [], [], POLL)[0]:
                raise ConnectionResetError
