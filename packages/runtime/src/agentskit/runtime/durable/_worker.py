"""The worker that starts submitted runs, recovers interrupted ones, and wakes paused ones."""

import asyncio
import inspect
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from agentskit.core import AgentsKitError, ConfigError, ConflictError, RunFailed, RunState
from agentskit.core.steps import logger
from agentskit.core.threads import run_in_thread

from ._cancellation import cancel_run
from ._compatibility import check_recorded_calls
from ._executor import Program, RunCancelled, get_program
from ._gate import EffectGate
from ._launch import check_unstored_options, continue_run
from ._storage import StoredRun, get_journal, is_due, load_run

MIN_PAGE_SIZE = 8
MAX_PAGE_SIZE = 200
MAX_ISOLATION_SECONDS = 60.0
MAX_RETRY_DELAY_SECONDS = 300.0  # For a run that cannot be claimed. The delay doubles up to this.

_sigterm_workers: set[Worker] = set()


@dataclass(slots=True)
class _ActiveRun:
    task: asyncio.Task[None]
    gate: EffectGate
    suspect_until: float


@dataclass(slots=True)
class _Backoff:
    delay: float
    retry_at: float


class Worker:
    """Serves the runs of some agents, pipelines and workflows, inside `async with`.

    Any number of workers may share a journal. On exit, and on SIGTERM unless the application
    handles that, each run is handed over to the others as soon as it can be interrupted safely.

    Args:
        load_context: Gives a run's `context=` from its `RunState`; sync or async.
        concurrency: The most runs that this worker executes at once.
        max_attempts: A run that is recovered this often without making progress is marked
            "failed", since it may be what kills the workers. `resume` still continues it.
        poll_interval: Seconds between queries for due runs.
        shutdown_timeout: Seconds that a running step which is not retry-safe gets to finish.
    """

    def __init__(
        self,
        runtimes: Sequence[Any],
        *,
        load_context: Callable[[RunState], Any] | None = None,
        concurrency: int = 100,
        max_attempts: int = 4,
        poll_interval: float = 0.25,
        shutdown_timeout: float = 20.0,
    ) -> None:
        if not isinstance(runtimes, Sequence) or not runtimes:
            raise ConfigError("Worker takes a list of agents, pipelines and workflows.")
        if concurrency < 1 or max_attempts < 1 or not poll_interval > 0:
            raise ConfigError("Worker needs concurrency, max_attempts and poll_interval above 0.")
        if not (load_context is None or callable(load_context)):
            raise ConfigError("load_context must be a function of a run's RunState.")
        self._programs = [get_program(runtime) for runtime in runtimes]
        owners = [(id(get_journal(each)), each.kind, each.name) for each in self._programs]
        if len(set(owners)) < len(owners):
            _, kind, name = max(owners, key=owners.count)
            raise ConfigError(f"Two {kind}s are named {name!r}. Give each its own name=.")
        self._load_context, self._concurrency = load_context, concurrency
        self._max_attempts, self._poll_interval = max_attempts, poll_interval
        self._shutdown_timeout = shutdown_timeout
        self._active: dict[str, _ActiveRun] = {}
        self._backoffs: dict[str, _Backoff] = {}
        self._poll_task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self._poll_task:
            raise ConfigError("This worker is already running.")
        self._slot_freed = asyncio.Event()
        self._poll_task = asyncio.create_task(self._poll_forever())
        self._loop = asyncio.get_running_loop()
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGTERM) in {signal.SIG_DFL, _handle_sigterm}:
            # Not the loop's handler, which would still run after a server installs its own.
            signal.signal(signal.SIGTERM, _handle_sigterm)
            _sigterm_workers.add(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self in _sigterm_workers:
            _sigterm_workers.remove(self)
            if not _sigterm_workers and signal.getsignal(signal.SIGTERM) is _handle_sigterm:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if poll_task := self._poll_task:
            poll_task.cancel()
            await asyncio.wait([poll_task])
        await asyncio.gather(*map(self._hand_over, [*self._active.values()]))
        self._poll_task = None

    async def _hand_over(self, run: _ActiveRun) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(run.gate.close(), self._shutdown_timeout)
        run.task.cancel()
        await asyncio.wait([run.task])

    async def _poll_forever(self) -> None:
        while True:
            now = time.time()
            self._backoffs = {
                run_id: backoff
                for run_id, backoff in self._backoffs.items()
                if backoff.retry_at + MAX_RETRY_DELAY_SECONDS > now
            }
            self._slot_freed.clear()
            has_backlog = False
            for program in self._programs:
                try:
                    has_backlog |= await self._start_due_runs(program, now)
                except Exception as error:
                    logger.error("The worker cannot list the runs of %r: %s", program.name, error)
                    await asyncio.sleep(self._poll_interval * 4)
            self._programs.append(self._programs.pop(0))  # Each gets the free slots in turn.
            if has_backlog:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._slot_freed.wait(), self._poll_interval)
            else:
                await asyncio.sleep(self._poll_interval)

    async def _start_due_runs(self, program: Program, now: float) -> bool:
        """Fill the free slots, and return whether they ran out."""
        after, page_size = None, max(self._concurrency - len(self._active), MIN_PAGE_SIZE)
        while len(self._active) < self._concurrency:
            page_size = min(page_size, MAX_PAGE_SIZE)
            page = await get_journal(program).runs(
                name=program.name, due_before=now, limit=page_size, after=after
            )
            for state in page:
                if state.kind == program.kind and self._can_start(state, now):
                    gate = EffectGate()
                    task = asyncio.create_task(self._serve_run(program, state.run_id, gate))
                    suspect_until = now + MAX_ISOLATION_SECONDS if _is_suspect(state) else 0.0
                    self._active[state.run_id] = _ActiveRun(task, gate, suspect_until)
            if len(page) < page_size:
                break
            after, page_size = page[-1], 2 * page_size
        return len(self._active) >= self._concurrency

    def _can_start(self, state: RunState, now: float) -> bool:
        backoff = self._backoffs.get(state.run_id)
        if state.run_id in self._active or (backoff and backoff.retry_at > now):
            return False
        # A run that kills its worker also kills the runs beside it. Those that were lost twice
        # start one at a time, so that only the cause uses up its attempts.
        if _is_suspect(state) and any(run.suspect_until > now for run in self._active.values()):
            return False
        return len(self._active) < self._concurrency

    async def _serve_run(self, program: Program, run_id: str, gate: EffectGate) -> None:
        stored = None
        try:
            stored = await load_run(program, run_id)
            record_count = len(stored.log.records)
            if is_due(stored.state, time.time()):
                await self._continue_run(program, stored, gate)
            self._backoffs.pop(run_id, None)
        except Exception as error:
            new_records = stored.log.records[record_count:] if stored else []
            has_failed = bool(new_records) and isinstance(new_records[-1], RunFailed)
            if not has_failed:  # It may still be due, and must not be retried in a busy loop.
                self._extend_backoff(run_id)
            # Losing a run to another worker or to `cancel` is not an error.
            if not isinstance(error, ConflictError) or (
                has_failed and not isinstance(error, RunCancelled)
            ):
                exc_info = None if isinstance(error, AgentsKitError) else error
                message = "The run %r failed in the worker: %s"
                logger.error(message, run_id, error, exc_info=exc_info)
        finally:
            del self._active[run_id]
            self._slot_freed.set()

    def _extend_backoff(self, run_id: str) -> None:
        previous = self._backoffs.get(run_id)
        delay = min(
            2 * previous.delay if previous else 4 * self._poll_interval, MAX_RETRY_DELAY_SECONDS
        )
        self._backoffs[run_id] = _Backoff(delay, time.time() + delay)

    async def _continue_run(self, program: Program, stored: StoredRun, gate: EffectGate) -> None:
        journal, state = get_journal(program), stored.state
        if stored.log.is_cancelled:
            await cancel_run(journal, state)  # Its canceller stopped halfway.
        elif state.status == "running" and state.attempts >= self._max_attempts:
            message = f"The run was set aside: it was lost with {state.attempts + 1} workers."
            logger.error("%s Its id is %r.", message, state.run_id)
            failure = RunFailed(AgentsKitError(message), key="end", time=time.time())
            state = replace(
                state, status="failed", updated_at=failure.time, lease_until=0.0, attempts=0
            )
            await journal.append(state, [failure], expected=stored.version)
        else:
            options = {}
            if load := self._load_context:
                context = await (
                    load(state) if inspect.iscoroutinefunction(load) else run_in_thread(load, state)
                )
                options["context"] = await context if inspect.isawaitable(context) else context
            if stored.log.intents or stored.log.waiting:
                await _check_compatibility(program, stored, options)
            stored.attempts = state.attempts + (state.status == "running")
            await continue_run(program, stored, options, gate=gate)


async def _check_compatibility(
    program: Program, stored: StoredRun, options: dict[str, Any]
) -> None:
    """A run that this code would break stays due, for a worker that has the earlier code."""
    check_unstored_options(stored, options)
    try:
        await check_recorded_calls(program, stored, {}, options)
    except (ConfigError, ConflictError) as error:
        raise ConfigError(f"It was not resumed, and is unchanged. {error}") from None


def _handle_sigterm(*_: object) -> None:
    """Hand over the runs of every worker, and then end the process as the default handler would."""

    async def terminate() -> None:
        await asyncio.gather(*[worker.__aexit__() for worker in _sigterm_workers])
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM)  # A container's process 1 ignores the signal.

    if worker := next(iter(_sigterm_workers), None):
        asyncio.run_coroutine_threadsafe(terminate(), worker._loop)
    else:  # A server has restored this handler after the last worker stopped.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _is_suspect(state: RunState) -> bool:
    return state.status == "running" and state.attempts > 0
