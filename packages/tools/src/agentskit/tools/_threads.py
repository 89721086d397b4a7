"""Iterating over a sync generator from the event loop."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import Future
from contextlib import closing
from queue import SimpleQueue
from typing import Any

from agentskit.core.threads import run_in_thread


async def iterate_in_thread(generator: Generator[Any, Any, Any]) -> AsyncGenerator[Any]:
    """Yield the values of `generator`, then its return value unless that is None.

    It is advanced and closed on one thread, since it may hold an SQLite connection.
    """
    requests = SimpleQueue[Future[tuple[Any, bool]] | None]()

    def serve_requests() -> None:
        with closing(generator):
            while request := requests.get():
                try:
                    request.set_result((next(generator), False))
                except StopIteration as stop:
                    request.set_result((stop.value, True))
                except BaseException as error:
                    request.set_exception(error)

    loop = asyncio.get_running_loop()
    task = asyncio.Task(run_in_thread(serve_requests), loop=loop, eager_start=True)
    try:
        if task.done():
            task.result()  # The thread could not be started.
        is_finished = False
        while not is_finished:
            future = Future[tuple[Any, bool]]()
            future.set_running_or_notify_cancel()
            requests.put(future)
            value, is_finished = await asyncio.wrap_future(future)
            if not is_finished or value is not None:
                yield value
    finally:
        requests.put(None)
        task.cancel()
