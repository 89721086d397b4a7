"""The process that is never killed: it opens jobs, sends signals, injects faults and audits."""

import asyncio
import itertools
import multiprocessing
import os
import random
import resource
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

from . import worker
from .ledger import SCENARIOS, SIGNAL_COUNT, Ledger, get_scenario
from .proxy import AcknowledgementDroppingProxy
from .runtimes import build_runtimes, build_task

PROCESS_COUNT = 3
OPEN_JOB_COUNT = 2 * len(SCENARIOS)
DRAIN_TIMEOUT_SECONDS = 50
PRELOADED_MODULES = [worker.__name__, "psycopg", "redis.asyncio", "jsonschema", "pydantic_monty"]


class ProcessPool:
    """Processes that run `target(*args)`, each replaced when it is killed."""

    def __init__(self, target, *args):
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload([*PRELOADED_MODULES, target.__module__])
        self.target, self.args, self.retired = target, args, []

    def __enter__(self):
        self.processes = [self.start_process() for _ in range(PROCESS_COUNT)]
        return self

    def __exit__(self, *_):
        for process in [*self.processes, *self.retired]:
            self.kill_process(process)

    def start_process(self):
        process = self.context.Process(target=self.target, args=self.args)
        process.start()
        return process

    def kill_process(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
        process.close()

    def replace_process(self, index, signal_number):
        process, self.processes[index] = self.processes[index], self.start_process()
        if signal_number == signal.SIGKILL:
            self.kill_process(process)
        else:
            process.terminate()
            self.retired.append(process)


class Supervisor:
    """One seeded test of the journal `kind` at `address`. `server` is None for SQLite."""

    scenarios = SCENARIOS
    lease_seconds = worker.LEASE_SECONDS
    time_scale = 1

    def __init__(self, kind, address, server, directory, seed):
        self.kind, self.address, self.server, self.directory = kind, address, server, directory
        self.generator, self.counts = random.Random(seed), Counter()
        self.ledger, self.unsent_signals = Ledger(directory / "ledger"), {}
        self.stopped_index, self.resume_at = None, 0.0
        self.job_ids = (str(n) for n in itertools.count() if get_scenario(n) in self.scenarios)
        self.jobs = []
        for name in ("ledger", "open"):
            (directory / name).mkdir()

    async def run_faults(self, fault_count):
        """Inject faults, let every job finish, and return the faults that the audit finds."""
        async with AsyncExitStack() as self.stack:
            await self.start_workers()
            await self.open_jobs()
            await self.wait_until(lambda: any(self.ledger.directory.iterdir()))
            for _ in range(fault_count):
                await asyncio.sleep(self.generator.uniform(0.05, 0.4) * self.time_scale)
                await self.open_jobs()
                await self.send_signals(0.3)
                self.inject_fault()
            self.stop_faults()
            await self.send_signals(1.0)
            await self.wait_until(lambda: not self.count_open_jobs())
            return await self.audit_jobs()

    async def start_workers(self):
        self.memory, journal = worker.open_stores(self.kind, self.address)
        for store in (self.memory, journal):
            await self.stack.enter_async_context(store)
        self.runtimes = build_runtimes(self.ledger, self.memory, journal)
        address, self.proxy = self.address, None
        if self.server:
            proxy = AcknowledgementDroppingProxy(self.server.port, random.Random(0))
            self.proxy = await self.stack.enter_async_context(proxy)
            address = address.replace(f":{self.server.port}/", f":{proxy.port}/")
        pool = ProcessPool(worker.run_process, self.kind, address, self.directory)
        self.pool = self.stack.enter_context(pool)

    def count_open_jobs(self):
        return len([*(self.directory / "open").iterdir()])

    async def wait_until(self, condition):
        deadline = time.monotonic() + DRAIN_TIMEOUT_SECONDS * self.time_scale
        while not condition() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)

    async def open_jobs(self):
        if self.kind == "SQLite" and self.stopped_index is not None:
            return  # The stopped process may hold the write lock.
        for _ in range(OPEN_JOB_COUNT - self.count_open_jobs()):
            self.jobs.append(job := next(self.job_ids))
            self.counts["jobs"] += 1
            await self.start_job(job)
            (self.directory / "open" / job).touch()
            if get_scenario(job) == "signals":
                self.unsent_signals[job] = [*range(SIGNAL_COUNT)]

    async def start_job(self, job):
        if worker.is_submitted(job):
            task, options = build_task(job)
            await self.runtimes[get_scenario(job)].submit_task(task, **options)

    async def send_signals(self, probability):
        if self.kind == "SQLite" and self.stopped_index is not None:
            return
        for job, values in self.unsent_signals.items():
            while values and self.generator.random() < probability:
                await self.runtimes["signals"].send_signal(job, "next", values.pop(0))

    def inject_fault(self):
        if time.monotonic() > self.resume_at:
            self.resume_process()
        index, sample = self.generator.randrange(PROCESS_COUNT), self.generator.random()
        if index == self.stopped_index:
            return
        pid = self.pool.processes[index].pid
        assert self.pool.processes[index].is_alive(), "A worker process has exited by itself."
        if sample < 0.65:
            signal_number = signal.SIGKILL if sample < 0.5 else signal.SIGTERM
            self.pool.replace_process(index, signal_number)
            self.counts[signal_number.name] += 1
        elif sample < 0.8 and self.stopped_index is None:
            os.kill(pid, signal.SIGSTOP)
            seconds = self.lease_seconds * self.generator.uniform(1.2, 2.5)
            self.stopped_index, self.resume_at = index, time.monotonic() + seconds
            self.counts["SIGSTOP"] += 1
        elif sample > 0.96 and self.server:
            self.server.kill()
            time.sleep(self.generator.choice([0, 0, 0.5, 2.5]))
            self.server.start()
            self.counts["server_crashes"] += 1
        elif sample > 0.92 and not self.server:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
            self.counts["file_size_limits"] += 1

    def resume_process(self):
        if self.stopped_index is not None:
            os.kill(self.pool.processes[self.stopped_index].pid, signal.SIGCONT)
            self.stopped_index = None

    def stop_faults(self):
        self.resume_process()
        if self.proxy:
            self.proxy.drop_probability = 0.0
            self.counts["dropped_acknowledgements"] = self.proxy.drop_count
        for process in self.pool.processes:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    async def audit_jobs(self):
        faults = []
        for job in self.jobs:
            turn_count = sum(message.role == "user" for message in await self.memory.load(job))
            for kind, description in self.ledger.audit_job(job, turn_count, self.counts):
                faults.append(f"{kind}: job {job} ({get_scenario(job)}): {description}")
                self.counts[kind] += 1
        return faults
