"""The stand-in for a provider that the adapter suite directs."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Literal

from agentskit.core import Finish, Usage

POLL = 0.005


@dataclass(frozen=True)
class FakeCall:
    """A tool call as a provider holds it. `arguments` is JSON text, which may be cut short."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class FakeReply:
    """What the provider is to say: `pieces` of text, then `calls`, then why it stopped."""

    pieces: tuple[str, ...] = ("Alpha", " bêta\u2028\n", "gamma 🙂")
    calls: tuple[FakeCall, ...] = ()
    finish: Finish = "stop"
    usage: Usage = Usage(input_tokens=12, output_tokens=7)


@dataclass(frozen=True)
class Scene:
    """How the provider treats each request, until the suite sets another scene.

    Attributes:
        status: Anything but 200 is a refusal, and there is no reply.
        midway: What happens after the first piece of text: the provider waits to be `released`,
            drops the connection, or closes it in good order as if it had finished.
        silent: The provider waits to be `released` before it says anything.
    """

    reply: FakeReply = FakeReply()
    status: int = 200
    midway: Literal["wait", "drop", "close"] | None = None
    silent: bool = False
    released: threading.Event = field(default_factory=threading.Event)

    def split[Frame](self, frames: Iterable[Frame]) -> tuple[list[Frame], list[Frame]]:
        """The frames before and after the midway point."""
        frames = list(frames)
        if self.midway is None:
            return frames, []
        first, *_, last = [piece.split()[0] for piece in self.reply.pieces]
        for index, frame in enumerate(frames, 1):
            if first in repr(frame) and last not in repr(frame):
                return frames[:index], frames[index:]
        raise AssertionError("`encode` must give each of reply.pieces a frame of its own.")


class FakeProvider:
    """Takes the place of whatever an adapter talks to. Wire it in by one of three methods.

    `encode` turns a `FakeReply` into the frames that the real provider would send for it, with
    a frame for each piece of text. The suite adds the refusals, stalls and broken connections.

    Attributes:
        received: The body of each request so far.
        open: How many replies are under way.
        url: The address of the server, if `serve` has started one.
    """

    def __init__(self) -> None:
        self.scene = Scene()
        self.received: list[str] = []
        self.open = 0
        self.url: str | None = None
        self._lock = threading.Lock()
        self._servers = ExitStack()

    def serve(
        self,
        encode: Callable[[FakeReply], Iterable[str | bytes]],
        *,
        content_type: str = "text/event-stream",
    ) -> str:
        """For an HTTP adapter: answer a POST to any path on a loopback port, and return its URL."""
        from ._provider_http import serving

        self.url = self._servers.enter_context(serving(self, encode, content_type))
        return self.url

    async def stream[Frame](
        self, encode: Callable[[FakeReply], Iterable[Frame]], sent: object = None
    ) -> AsyncGenerator[Frame]:
        """For an adapter around a client object: the frames of one reply, of any type.

        `sent` is what the adapter gave the client. A failure is raised: `ConnectionError` if a
        retry could help, and `PermissionError` if not.
        """
        with self.answering(repr(sent)) as scene:
            _raise_refusal(scene)
            before, after = scene.split(encode(scene.reply))
            while scene.silent and not scene.released.is_set():
                await asyncio.sleep(POLL)
            for frame in before:
                yield frame
            if scene.midway in {"drop", "close"}:
                raise ConnectionError("The fake provider hung up.")
            while scene.midway == "wait" and not scene.released.is_set():
                await asyncio.sleep(POLL)
            for frame in after:
                yield frame

    def work(self) -> None:
        """For a model whose words cannot be dictated: call this at each step of its work.

        Any thread may call it. It raises when the suite wants the model to fail.
        """
        with self.answering("") as scene:
            _raise_refusal(scene)

    @contextmanager
    def answering(self, body: str) -> Iterator[Scene]:
        """Record a request, and count it as open during the block."""
        scene = self.scene
        with self._lock:
            self.received.append(body)
            self.open += 1
        try:
            yield scene
        finally:
            with self._lock:
                self.open -= 1

    def close(self) -> None:
        """Stop waiting and serving."""
        self.scene.released.set()
        self._servers.close()


def _raise_refusal(scene: Scene) -> None:
    if scene.status != 200:
        kind = ConnectionError if scene.status >= 429 else PermissionError
        raise kind("The fake provider refused.")
