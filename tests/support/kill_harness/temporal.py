"""The same jobs on Temporal. The supervisor is their caller, and the processes are its workers."""

import asyncio
import logging
import os
from contextlib import suppress

from agentskit.core import AgentsKitError, ConfigError, StorageError
from agentskit.flow import Flow
from agentskit.memory import SQLiteMemory
from agentskit.runtime._workflows import _branches
from agentskit.temporal import Temporal, _worker  # noqa: F401 (preloaded for each process)

from .ledger import SCENARIOS, TIMER_SECONDS, Ledger, get_scenario
from .runtimes import build_runtimes, build_task, resolve_result
from .supervisor import ProcessPool, Supervisor

HEARTBEAT_SECONDS = 3.0
TEMPORAL_SCENARIOS = [name for name in SCENARIOS if name != "script"]  # Temporal has no code mode.


def build_served_runtimes(directory):
    memory = SQLiteMemory(directory / "memory.db")
    runtimes = build_runtimes(Ledger(directory / "ledger"), memory, None)
    return memory, {scenario: runtimes[scenario] for scenario in TEMPORAL_SCENARIOS}


def run_process(address, directory):
    os.setpgid(0, 0)
    logging.disable(logging.CRITICAL)
    _branches.MAX_IN_PLACE_WAIT_SECONDS = TIMER_SECONDS["long"] / 2

    async def serve_jobs():
        served = {id(each): each for each in build_served_runtimes(directory)[1].values()}
        while True:
            with suppress(StorageError):  # The server is down as this process starts.
                async with Temporal(address, heartbeat=HEARTBEAT_SECONDS).worker(*served.values()):
                    await asyncio.Future()
            await asyncio.sleep(0.5)

    asyncio.run(serve_jobs())


class TemporalSupervisor(Supervisor):
    scenarios = TEMPORAL_SCENARIOS
    lease_seconds = HEARTBEAT_SECONDS
    time_scale = 6  # The server takes seconds to notice a lost worker.

    async def start_workers(self):
        temporal = Temporal(self.address, heartbeat=HEARTBEAT_SECONDS)
        self.memory, served = build_served_runtimes(self.directory)
        self.runtimes = {
            scenario: temporal.flow(each) if isinstance(each, Flow) else temporal.runtime(each)
            for scenario, each in served.items()
        }
        self.pool = self.stack.enter_context(ProcessPool(run_process, self.address, self.directory))
        self.proxy, self.callers = None, []
        self.stack.push_async_callback(self.stop_callers)

    async def stop_callers(self):
        for caller in self.callers:
            caller.cancel()
        await asyncio.gather(*self.callers, return_exceptions=True)

    async def start_job(self, job):
        while get_scenario(job) == "signals":  # It must exist before its signals are sent.
            task, options = build_task(job)
            with suppress(ConfigError):  # No worker has polled yet.
                await self.runtimes["signals"].submit_task(task, **options)
                break
        self.callers.append(asyncio.create_task(self.call_until_completed(job)))

    async def call_until_completed(self, job):
        runtime, (task, options) = self.runtimes[get_scenario(job)], build_task(job)
        is_sleeping = False
        while True:
            try:
                # The caller never wakes a run that waits for a timer or a signal.
                call = runtime.wait_for_result(job) if is_sleeping else runtime.run(task, **options)
                is_sleeping = False
                if await resolve_result(runtime, self.ledger, job, await call):
                    return (self.directory / "open" / job).unlink()
                is_sleeping = get_scenario(job) != "pipeline"
            except AgentsKitError as error:
                self.ledger.append_entry(job, "error", type(error).__name__)
            except Exception as error:
                self.ledger.append_entry(job, "exception", repr(error)[:200])
            await asyncio.sleep(0.3)
