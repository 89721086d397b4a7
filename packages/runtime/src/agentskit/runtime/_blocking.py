"""Calling async code from sync code, and a user's sync hooks from async code."""

import asyncio
import contextlib
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any

from agentskit.core.threads import run_in_thread

from ._gevent import create_event_loop

_CANCELLATION_TIMEOUT_SECONDS = 5
_THREAD_NAME = "agentskit-blocking-calls"

# One loop serves every blocking call of a process, so connections are pooled between calls, and
# a loop that the caller is already running (a notebook's) is unaffected. There is no lock, since
# a forked child could inherit it while another thread holds it.
_loops: dict[tuple[int, int | None], asyncio.AbstractEventLoop] = {}


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for `coroutine`, which sees the caller's context variables. Ctrl-C cancels it."""
    loop = _get_background_loop()
    future: Future[T] = Future()
    tasks: list[asyncio.Task[T]] = []

    def copy_result(task: asyncio.Task[T]) -> None:
        try:
            future.set_result(task.result())
        except BaseException as error:
            future.set_exception(error)

    def start_task() -> None:
        tasks.append(loop.create_task(coroutine))
        tasks[0].add_done_callback(copy_result)

    loop.call_soon_threadsafe(start_task)
    try:
        return future.result()
    finally:
        if not future.done():
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            wait([future], _CANCELLATION_TIMEOUT_SECONDS)  # The journal records the cancellation.


def _get_background_loop() -> asyncio.AbstractEventLoop:
    # A forked child inherits a loop but not its thread. An async tool that makes a blocking call
    # blocks its own loop, so that call needs another.
    caller = threading.current_thread()
    key = os.getpid(), caller.ident if caller.name == _THREAD_NAME else None
    if key not in _loops:
        loop = create_event_loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=_run_loop, args=[loop], name=_THREAD_NAME, daemon=True).start()
        else:
            loop.close()
    return _loops[key]


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # These also stop the loop. The task keeps the exception, which its caller then raises.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


async def call_sync_or_async(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's hook. A sync one runs in a thread, since it may block on user input."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    value = await run_in_thread(function, *arguments)
    return await value if inspect.isawaitable(value) else value
