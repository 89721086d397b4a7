"""Waiting for work that must not be abandoned half way, on a thread or on the event loop."""

import asyncio
import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import Any

from ._fork import create_fork_safe_lock


class UncancellableFuture(asyncio.Future[Any]):
    """A task that is cancelled while it awaits this gets `CancelledError` once it is done."""

    def cancel(self, msg: object = None) -> bool:
        return False


async def to_the_end[T](work: Coroutine[Any, Any, T]) -> T:
    """Run `work` in full, holding back the caller's cancellation until it has ended."""
    task, ended = asyncio.create_task(work), UncancellableFuture()
    task.add_done_callback(ended.set_result)
    try:
        await ended
    except asyncio.CancelledError:
        if not task.cancelled():
            task.exception()  # Otherwise asyncio logs it as never retrieved.
        raise
    return task.result()


_Job = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]


class Worker:
    """One thread that runs blocking calls in order, for any event loop.

    It starts on first use, and ends when the worker is closed or collected, or at exit. A bare
    queue hands work over in about half the time that an executor takes.

    `cleanup` runs on the thread as it ends, and must not refer to the worker's owner.
    """

    def __init__(self, cleanup: Callable[[], None] = lambda: None) -> None:
        self._cleanup = cleanup
        self._lock = create_fork_safe_lock()
        self._pid: int | None = None  # of the process in which the thread runs

    def run[T](self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Call `function` on the thread. Cancellation waits for it."""
        future = UncancellableFuture()
        with self._lock:
            if self._pid != os.getpid():  # Threads do not survive a fork.
                self._start()
            self._jobs.put((future, function, args))
        return future

    async def aclose(self) -> None:
        """Finish the calls already made, and end the thread."""
        future = UncancellableFuture()
        with self._lock:
            if self._pid != os.getpid():
                return
            self._pid = None
            self._jobs.put((future, self._cleanup, ()))
            self._stop()
        await future

    def _start(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        thread = threading.Thread(
            target=_run_jobs, args=(self._jobs, self._cleanup), name="agentskit-memory", daemon=True
        )
        thread.start()
        _threads[thread] = self._jobs
        self._stop = weakref.finalize(self, self._jobs.put, None)
        self._pid = os.getpid()


_threads: weakref.WeakKeyDictionary[threading.Thread, SimpleQueue[_Job | None]]
_threads = weakref.WeakKeyDictionary()


@atexit.register
def _stop_threads() -> None:
    """Let each thread clean up, so that a SQLite file is whole without its log files."""
    for thread, jobs in list(_threads.items()):
        jobs.put(None)
        thread.join()


def _run_jobs(jobs: SimpleQueue[_Job | None], cleanup: Callable[[], None]) -> None:
    while job := jobs.get():
        _run_job(*job)
        del job  # An idle thread must not keep its owner alive.
    cleanup()


def _run_job(future: asyncio.Future[Any], function: Callable[..., Any], args: Any) -> None:
    resolve: Callable[[Any], None]
    try:
        resolve, outcome = future.set_result, function(*args)
    except BaseException as error:
        resolve, outcome = future.set_exception, error
    with contextlib.suppress(RuntimeError):  # The loop has closed, so no one is waiting.
        future.get_loop().call_soon_threadsafe(resolve, outcome)
