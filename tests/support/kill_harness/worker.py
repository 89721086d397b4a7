"""A process that the supervisor kills. It runs a `Worker`, and callers that compete with it."""

import asyncio
import logging
import os
import random

import agentskit.memory
from agentskit.core import AgentsKitError
from agentskit.runtime import Worker
from agentskit.runtime._workflows import _branches
from agentskit.runtime.durable import _local, _writer

from .ledger import SCENARIOS, TIMER_SECONDS, Ledger, get_scenario
from .runtimes import build_runtimes, build_task, resolve_result

CALLER_COUNT = 2
LEASE_SECONDS = 0.7


def open_stores(kind, address):
    return [getattr(agentskit.memory, kind + name)(address) for name in ("Memory", "Journal")]


def is_submitted(job):
    """Whether only a `Worker` starts, recovers and wakes the job's run."""
    return int(job) // len(SCENARIOS) % 2 == 0 or get_scenario(job) == "signals"


def run_process(kind, address, directory):
    os.setpgid(0, 0)  # The process group also holds the sandbox's subprocesses.
    logging.disable(logging.CRITICAL)
    _writer.LEASE_SECONDS, _local.STORAGE_RETRY_DELAY_SECONDS = LEASE_SECONDS, 0.02
    _branches.MAX_IN_PLACE_WAIT_SECONDS = TIMER_SECONDS["long"] / 2
    ledger, (memory, journal) = Ledger(directory / "ledger"), open_stores(kind, address)
    runtimes = build_runtimes(ledger, memory, journal)

    async def advance_job(job):
        runtime, (task, options) = runtimes[get_scenario(job)], build_task(job)
        if not is_submitted(job):
            return await resolve_result(runtime, ledger, job, await runtime.run(task, **options))
        state, _ = await journal.load(job)
        if state.status == "failed":  # A caller's `resume` has raised, so the caller retries.
            result = await runtime.resume(job)
            ledger.append_entry(job, "error", "resumed_after_failure")
        elif state.status == "completed" or (state.status == "paused" and not state.wake_at):
            result = await runtime.wait_for_result(job)
        else:
            return False
        return await resolve_result(runtime, ledger, job, result)

    async def run_caller():
        while True:
            await asyncio.sleep(random.uniform(0.02, 0.06))
            if jobs := [*(directory / "open").iterdir()]:
                path = random.choice(jobs)
                try:
                    if await advance_job(path.name):
                        path.unlink(missing_ok=True)
                except AgentsKitError as error:
                    ledger.append_entry(path.name, "error", type(error).__name__)
                except Exception as error:
                    ledger.append_entry(path.name, "exception", repr(error)[:200])

    async def serve_jobs():
        served = [*{id(runtime): runtime for runtime in runtimes.values()}.values()]
        async with Worker(served, poll_interval=0.1, max_attempts=100):
            await asyncio.gather(*(run_caller() for _ in range(CALLER_COUNT)))

    asyncio.run(serve_jobs())
