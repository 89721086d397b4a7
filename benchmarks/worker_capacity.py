"""A `Worker` with 100,000 sleeping workflows, and with 5,000 concurrent runs on each store.

    uv run python benchmarks/worker_capacity.py [sleeping] [SQLite] [Postgres] [Redis]

The exit code is 1 if a run fails or a step repeats, or if sleeping runs grow the process.
"""

import asyncio
import gc
import logging
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from agentskit.memory import PostgresJournal, RedisJournal, SQLiteJournal
from agentskit.runtime import Worker, workflow

SLEEPING_COUNTS = (10_000, 100_000)
MAX_BYTES_PER_SLEEPING_RUN = 100
CONCURRENT_RUN_COUNT = 5_000
STEP_COUNT = 5
BATCH_SIZE = 500


async def measure_sleeping_runs(journal):
    @workflow(journal=journal)
    async def remind(run) -> None:
        await run.sleep_for("delay", 86_400)

    sizes, run_count = [], 0
    async with Worker([remind], concurrency=BATCH_SIZE, poll_interval=0.05):
        for target_count in SLEEPING_COUNTS:
            while run_count < target_count:
                await asyncio.gather(*(remind.submit_task(None) for _ in range(BATCH_SIZE)))
                for status in ("queued", "running"):
                    while await journal.runs(status=status, limit=1):
                        await asyncio.sleep(0.05)
                run_count += BATCH_SIZE
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss)
            cpu = time.process_time()
            await asyncio.sleep(2)
            print(
                f"{run_count:7,} sleeping: {sizes[-1] / 1e6:.1f} MB resident, "
                f"{len(asyncio.all_tasks())} tasks, idle CPU {(time.process_time() - cpu) / 2:.1%}"
            )
    growth = (sizes[1] - sizes[0]) / (SLEEPING_COUNTS[1] - SLEEPING_COUNTS[0])
    return (
        len(await journal.runs(status="paused")) == run_count
        and growth < MAX_BYTES_PER_SLEEPING_RUN
    )


async def measure_concurrent_runs(journal):
    barrier, call_count = asyncio.Barrier(CONCURRENT_RUN_COUNT), 0

    async def increment(total: int) -> int:
        nonlocal call_count
        call_count += 1
        if total == 0:
            await barrier.wait()  # Every run is under way at the same time.
        return total + 1

    @workflow(journal=journal)
    async def count(run) -> int:
        total = 0
        for index in range(STEP_COUNT):
            total = await run.run_step(f"increment/{index}", increment, total)
        return total

    run_ids = await asyncio.gather(*(count.submit_task(None) for _ in range(CONCURRENT_RUN_COUNT)))
    wall, cpu = time.perf_counter(), time.process_time()
    async with Worker([count], concurrency=CONCURRENT_RUN_COUNT), asyncio.timeout(300):
        results = [await count.wait_for_result(run_id) for run_id in run_ids]
    completed_count = sum(result.output == STEP_COUNT for result in results)
    print(
        f"{type(journal).__name__}: {completed_count:,} of {CONCURRENT_RUN_COUNT:,} completed, "
        f"{call_count:,} steps, {time.perf_counter() - wall:.1f} s, "
        f"CPU {time.process_time() - cpu:.1f} s"
    )
    return (completed_count, call_count) == (len(run_ids), len(run_ids) * STEP_COUNT)


def run_case(name):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.servers import PostgresServer, RedisServer

    with ExitStack() as stack:
        if name == "Postgres":
            journal = PostgresJournal(
                stack.enter_context(PostgresServer(fsync=True)).url("postgres")
            )
        elif name == "Redis":
            journal = RedisJournal(stack.enter_context(RedisServer()).url)
        else:
            journal = SQLiteJournal(Path(stack.enter_context(tempfile.TemporaryDirectory()), "db"))
        measure = measure_sleeping_runs if name == "sleeping" else measure_concurrent_runs
        return asyncio.run(measure(journal))


if __name__ == "__main__":
    logging.basicConfig()
    outcomes = [*map(run_case, sys.argv[1:] or ["sleeping", "SQLite", "Postgres", "Redis"])]
    sys.exit(not all(outcomes))
