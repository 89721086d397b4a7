"""Tools that hold something open, for async and blocking programs alike."""

import asyncio
import functools
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from agentskit.core import ConfigError

from ._gevent import create_event_loop

_THREAD_NAME = "agentskit-tools"


class Block[T]:
    """Entered by `async with`, it lives on that event loop; by `with`, on one of its own."""

    def __init__(self, inner: AbstractAsyncContextManager[T]) -> None:
        self._inner = inner

    async def __aenter__(self) -> T:
        return await self._inner.__aenter__()

    async def __aexit__(self, *_: object) -> None:
        await self._inner.__aexit__(None, None, None)

    def __enter__(self) -> T:
        enter_future: Future[T] = Future()
        self._exit_future: Future[None] = Future()
        self._pid = os.getpid()
        self._loop = create_event_loop()
        self._task = self._loop.create_task(self._keep_open(enter_future))
        self._thread = threading.Thread(target=self._run_loop, name=_THREAD_NAME, daemon=True)
        self._thread.start()
        try:
            return enter_future.result()
        except BaseException:
            self._stop_loop()
            raise

    def __exit__(self, *_: object) -> None:
        if os.getpid() == self._pid:  # In a forked child, the parent still owns the resources.
            self._stop_loop()
            self._exit_future.result()

    async def _keep_open(self, enter_future: Future[T]) -> None:
        try:
            async with self as value:
                enter_future.set_result(value)
                with suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()
        except Exception as error:
            (self._exit_future if enter_future.done() else enter_future).set_exception(error)
        else:
            self._exit_future.set_result(None)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._task]))

    def _stop_loop(self) -> None:
        with suppress(RuntimeError):  # It failed to open, and its loop has closed.
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()


def block[**P, T](function: Callable[P, AsyncIterator[T]]) -> Callable[P, Block[T]]:
    """`asynccontextmanager`, for a `Block`."""

    @functools.wraps(function)
    def make(*args: P.args, **kwargs: P.kwargs) -> Block[T]:
        return Block(asynccontextmanager(function)(*args, **kwargs))

    return make


class Home:
    """The event loop of the block that this is made in, which alone may use what it holds."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pid = os.getpid()
        self._has_own_thread = threading.current_thread().name == _THREAD_NAME

    async def run[T](
        self, function: Callable[..., Coroutine[Any, Any, T]], /, *arguments: Any
    ) -> T:
        """Await a call there. Cancelling this cancels the call."""
        if asyncio.get_running_loop() is self._loop:
            return await function(*arguments)
        if os.getpid() != self._pid:
            raise ConfigError(
                "These tools were opened before this process was forked, and belong to its parent. "
                "Open them in each worker process."
            )
        if self._loop.is_closed():
            raise ConfigError("These tools work only inside their `with` or `async with` block.")
        if not self._has_own_thread:  # A blocking call may be holding that loop up.
            raise ConfigError(
                "Tools from `async with` work only on its event loop, with `await agent.run(...)`. "
                "For run_sync, open them with a plain `with`."
            )
        call = asyncio.run_coroutine_threadsafe(function(*arguments), self._loop)
        return await asyncio.wrap_future(call)
