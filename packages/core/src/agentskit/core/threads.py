"""The one way in which every package runs sync code from the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from threading import Thread
from typing import Any


async def run_in_thread[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function` in a thread of its own, with the caller's context variables.

    There is no pool, so a slow call never delays another. A thread cannot be stopped: after a
    cancellation it runs on, and as a daemon it does not keep the process alive.
    """
    future = Future[T]()
    future.set_running_or_notify_cancel()

    def call_function() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=copy_context().run, args=[call_function], daemon=True).start()
    return await asyncio.wrap_future(future)
