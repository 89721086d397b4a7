"""Event loops in a process that gevent has monkey patched.

`runtime` and `tools` each have an identical copy, since neither may import the other.
"""

import asyncio
import functools
import importlib
import os
import selectors
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def create_event_loop() -> asyncio.AbstractEventLoop:
    """A loop to run in a new `threading.Thread`, which under gevent is a greenlet."""
    monkey = sys.modules.get("gevent.monkey")
    if not (monkey and monkey.is_module_patched("threading")):
        return asyncio.new_event_loop()
    _install_switch_tracer(sys.modules["gevent"].get_hub())
    owner_pid = os.getpid()

    class ProcessBoundSelector(selectors.DefaultSelector):
        def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
            events = super().select(timeout)
            # A greenlet survives a fork, and would repeat the parent's effects in the child.
            # Raising would run cleanup code on the parent's connections, so it blocks forever.
            if os.getpid() != owner_pid:
                threading.Event().wait()
            return events

    loop = asyncio.SelectorEventLoop(ProcessBoundSelector())
    loop._watcher = _ChildWatcher()  # type: ignore[attr-defined]
    return loop


class _ChildWatcher:
    """Replaces asyncio's, whose `os.waitid` is not patched and would block every greenlet."""

    def add_child_handler(self, pid: int, callback: Callable[..., None], transport: Any) -> None:
        loop = asyncio.get_running_loop()

        def wait_for_exit() -> None:
            return_code = transport.get_extra_info("subprocess").wait()
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(callback, pid, return_code, transport)

        threading.Thread(target=wait_for_exit, daemon=True).start()


@functools.cache
def _install_switch_tracer(hub: Any) -> None:
    """Make asyncio's running loop and current task local to a greenlet.

    asyncio stores both per OS thread. The host's greenlets would see our loop as theirs, so
    Django would refuse their queries and no second loop could start.
    """

    def trace_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        # Only a switch to the hub suspends a loop. SQLAlchemy's own greenlets need it running.
        if target is hub and (loop := asyncio._get_running_loop()):
            if task := asyncio.current_task(loop):
                asyncio._leave_task(loop, task)
            asyncio._set_running_loop(None)
            origin.agentskit_asyncio_state = loop, task
        elif state := vars(target).pop("agentskit_asyncio_state", None):
            loop, task = state
            asyncio._set_running_loop(loop)
            if task:
                asyncio._enter_task(loop, task)
        if previous_tracer:
            previous_tracer(event, greenlets)

    previous_tracer = importlib.import_module("greenlet").settrace(trace_switch)
