"""Drives one Monty script, answering it each time it stops to ask for something.

Monty's blocking API is used, from a thread. Its async one can abort the process at exit, when
one of its own threads calls into an interpreter that is shutting down.
"""

import asyncio
import functools
import json
import os
import signal
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import date
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any

import pydantic_monty as monty

from agentskit.core import Execution, ToolError

from ._limits import KILLED, Limits, Output

HostFunction = Callable[[dict[str, Any]], Awaitable[Any]]

MAX_WORKERS = 64
MAX_PENDING = 1000
MAX_VALUE = 4_000_000  # Characters of JSON in one value that leaves a script.

_pool_locks: dict[int, threading.Lock] = {}  # By pid: a forked child may inherit a held lock.


@functools.cache
def _pool(process: int) -> monty.Monty:
    """The workers of one process, so that a forked child never talks to its parent's."""
    return monty.Monty(max_processes=MAX_WORKERS).__enter__()


class Script:
    """One run of one script.

    `functions` are async inside the script and take keyword arguments. Those that it starts
    before it waits run together, and all of them end before it goes on, so its path does not
    depend on which was quickest. Their time is not counted against it. A `ToolError` from one is
    a `RuntimeError` in the script; anything else that they raise ends the run and propagates.
    """

    def __init__(
        self,
        limits: Limits,
        *,
        folder: Path | None = None,
        functions: Mapping[str, HostFunction] | None = None,
        policy: monty.OSPolicy | None = None,
    ) -> None:
        self._limits = limits
        self._folder = folder
        self._functions = functions or {}
        self._policy = policy or {}
        self._output = Output(limits.output)
        self._thread = ThreadPoolExecutor(1, "agentskit-monty")
        self._resources = ExitStack()
        self._worker: int | None = None
        self._step: asyncio.Future[Any] | None = None
        self._calls: dict[int, monty.FunctionSnapshot] = {}

    async def run(self, code: str, *, show_value: bool = False) -> Execution:
        """Run to the end. With `show_value`, a final expression's value is printed as JSON."""
        try:
            await self._in_thread(self._check_out)
            async with asyncio.timeout(self._limits.timeout) as self._clock:
                end = await self._drive(code)
            if show_value and (value := end.output) is not None:
                self._output.stdout.write(value if isinstance(value, str) else _as_json(value))
            if self._calls:
                names = sorted({call.function_name for call in self._calls.values()})
                raise ToolError(f"Calls of {', '.join(names)} were never awaited, so did not run.")
        except TimeoutError:
            return self._output.finish(KILLED, timed_out=True)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            self._output.stderr.write(error.display())
            return self._output.finish(1)
        except (monty.MontyError, ToolError) as error:
            self._output.stderr.write(str(error))
            return self._output.finish(1)
        finally:
            await self._close()
        return self._output.finish(0)

    async def _drive(self, code: str) -> monty.MontyComplete:
        state = await self._in_thread(lambda: self._skip_ahead(self._start(code)))
        while not isinstance(state, monty.MontyComplete):
            if isinstance(state, monty.FutureSnapshot):
                answer: Any = await self._settle(state.pending_call_ids)
            else:
                answer = await self._sleep(state)
            state = await self._in_thread(self._resume, state, answer)
        return state

    async def _settle(self, ids: list[int]) -> dict[int, Any]:
        ids = sorted(ids)
        calls = [self._calls.pop(id) for id in ids]
        loop, deadline = asyncio.get_running_loop(), self._clock.when()
        assert deadline is not None
        left = deadline - loop.time()
        if any(not call.is_os_function for call in calls):
            self._clock.reschedule(None)
        # Every call ends before one's exception is raised, so that no effect is cut short.
        outcomes = await asyncio.gather(
            *[self._outcome(call, left) for call in calls], return_exceptions=True
        )
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        if self._clock.when() is None:
            self._clock.reschedule(loop.time() + left)
        return dict(zip(ids, outcomes, strict=True))

    async def _outcome(self, call: monty.FunctionSnapshot, left: float) -> Any:
        name = call.function_name
        if call.is_os_function:
            async with asyncio.timeout(left):
                return await self._sleep(call)
        try:
            if call.args:
                raise ToolError("it takes keyword arguments only.")
            return {"return_value": await self._functions[name](json.loads(_as_json(call.kwargs)))}
        except ToolError as error:
            return {"exc_type": "RuntimeError", "message": f"{name}: {error}"}

    @staticmethod
    async def _sleep(call: monty.FunctionSnapshot) -> Any:
        await asyncio.sleep(call.args[0])
        return {"return_value": None}

    async def _in_thread[T](self, function: Callable[..., T], *arguments: Any) -> T:
        self._step = asyncio.wrap_future(self._thread.submit(function, *arguments))
        return await self._step  # type: ignore[no-any-return]

    async def _close(self) -> None:
        interrupted = self._step is not None and self._step.cancelled()
        if interrupted and self._worker is not None:
            with suppress(OSError):
                os.kill(self._worker, getattr(signal, "SIGKILL", signal.SIGTERM))
        # This queues behind any step under way, and goes ahead even if we are cancelled again.
        closing = self._thread.submit(self._resources.close)
        self._thread.shutdown(wait=False)
        if self._worker is not None:
            await asyncio.shield(asyncio.wrap_future(closing))

    # The rest runs in the thread.

    def _check_out(self) -> None:
        with _pool_locks.setdefault(os.getpid(), threading.Lock()):
            pool = _pool(os.getpid())
        limits: monty.ResourceLimits = {
            "max_memory": self._limits.memory,
            # A backstop, should this process die and leave the worker behind.
            "max_feed_duration_secs": self._limits.timeout + 5,
            "max_suspensions": 2**31,  # Each file operation is one; time is the real limit.
        }
        session = pool.checkout(limits=limits, os_policy={**self._policy, "sleep": "call_host"})
        self._session = self._resources.enter_context(session)
        self._worker = self._session.worker_pid

    def _start(self, code: str) -> monty.SyncSnapshot:
        mount = None
        if self._folder is not None:
            mount = monty.MountDir(
                host_path=self._folder,
                virtual_path="/sandbox",
                mode="read-write",
                write_bytes_limit=self._limits.file_size,
            )
            self._resources.enter_context(mount)
        return self._session.feed_start(
            code,
            mount=mount,
            external_lookup=dict(self._functions),
            print_callback=lambda stream, text: getattr(self._output, stream).write(text),
        )

    def _resume(self, state: Any, answer: Any) -> Any:
        return self._skip_ahead(state.resume(answer))

    def _skip_ahead(self, state: monty.SyncSnapshot) -> Any:
        """Go on until the script ends, sleeps, or waits for the calls that it has started."""
        while not isinstance(state, monty.MontyComplete | monty.FutureSnapshot):
            if isinstance(state, monty.FunctionSnapshot):
                if state.function_name == "time.sleep":
                    break
                if state.function_name in {"asyncio.sleep", *self._functions}:
                    if len(self._calls) >= MAX_PENDING:
                        raise ToolError(f"More than {MAX_PENDING} calls are waiting at once.")
                    self._calls[state.call_id] = state
                    state = state.resume({"future": ...})
                    continue
            state = state.resume_auto()
        return state


def _as_json(value: Any) -> str:
    """Encode piece by piece, since a small value that repeats its own parts can have vast text."""
    pieces, size = [], 0
    encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain)
    try:
        for piece in encoder.iterencode(value):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_VALUE:
                raise ValueError(f"it is over {MAX_VALUE:,} characters")
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"The value cannot be sent as JSON: {error}.") from None
    return "".join(pieces)


def _plain(value: Any) -> Any:
    if isinstance(value, monty.MontyClassProxy):
        return value.attributes
    if isinstance(value, date | Decimal | PurePath):
        return value.isoformat() if isinstance(value, date) else str(value)
    raise TypeError(f"it holds a {type(value).__name__}")
