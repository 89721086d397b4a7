"""The hand-over of events from a run to whoever iterates over it."""

import asyncio
from collections.abc import (
    Callable,
    Coroutine,
)
from typing import Any, Self

from ._errors import ConfigError
from ._events import Emit, Event, RunResult
from ._requests import Done


class RunStream[Output]:
    """A run's events: enter it with `async with`, iterate, then `await result()`.

    The run has a task of its own, so its timeouts and context variables never touch the reader,
    and any task may close the stream. Leaving the block cancels whatever is unfinished. A run
    that fails raises from the iteration, after the events that came first.
    """

    def __init__(self, run: Callable[[Emit], Coroutine[Any, Any, RunResult[Output]]]) -> None:
        self._run = run
        self._task: asyncio.Task[RunResult[Output]] | None = None
        self._events: list[Event] = []
        self._has_events = asyncio.Event()
        self._is_empty = asyncio.Event()

    async def __aenter__(self) -> Self:
        if self._task:
            raise ConfigError("Enter the stream once.")
        self._task = asyncio.create_task(self._run(self._emit))
        self._task.add_done_callback(lambda _: self._has_events.set())
        return self

    async def __aexit__(self, *args: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if not self._task:
                raise ConfigError("Enter the stream with `async with` first.")
            if self._task.done():
                if not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            self._is_empty.set()
            self._has_events.clear()
            await self._has_events.wait()
        return self._events.pop(0)

    async def result(self) -> RunResult[Output]:
        """Wait for the run to end, skipping any unread events."""
        async for _ in self:
            pass
        if not self._task or self._task.cancelled():
            raise ConfigError("The stream was closed first.")
        return self._task.result()

    async def aclose(self) -> None:
        """Cancel the run, and wait until it has cleaned up."""
        if self._task:
            self._events.clear()
            if self._task.cancel():
                await asyncio.gather(self._task, return_exceptions=True)

    async def _emit(self, event: Event) -> None:
        self._events.append(event)
        self._has_events.set()
        # Up to 256 tokens are buffered, which saves a task switch for each. The run waits at
        # `Done`, because effects follow: a reader that has left must not cause them.
        if type(event) is Done or len(self._events) >= 256:
            self._is_empty.clear()
            await self._is_empty.wait()
