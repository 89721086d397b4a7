"""100,000 runs in one process: memory, tasks, threads and sockets must stay flat.

    python benchmarks/soak.py [RUNS]

Fifty run at once over HTTP, and take turns at every way in and out: run, stream, a stream that is
left early, a cancelled run, a provider's error, a chat, a blocking call, and a session on SQLite
that pauses for approval. Exits 1 if anything grows after the first fifth. Linux only.
"""

import asyncio
import contextlib
import gc
import sys
import tempfile
import threading
from pathlib import Path

from peers import provider

from agentskit.adapters import adapter_for
from agentskit.core import ChatController, ProviderError, TextDelta
from agentskit.memory import SQLiteJournal, SQLiteMemory
from agentskit.runtime import Agent
from agentskit.tools import tool

AT_ONCE = 50
# A pool may keep a connection for each run at once, and Python starts a few threads as needed.
SLACK = {"MiB": 5, "tasks": 0, "threads": 8, "open files": AT_ONCE}


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def ways(url, database):
    def model(scenario):
        return adapter_for(f"openai-chat:{scenario}", base_url=url, api_key="unused")

    worker = Agent(model("tools-1"), tools=[tool(add)])
    slow, broken = Agent(model("paced-100")), Agent(model("unknown"))
    stores = {"memory": SQLiteMemory(database), "journal": SQLiteJournal(database)}
    gated = Agent(model("tools-1"), tools=[tool(add, requires_confirmation=True)], **stores)

    async def run(_):
        assert (await worker.run("Go")).steps == 2

    async def stream(_):
        async with worker.stream("Go") as events:
            assert (await events.result()).steps == 2

    async def leave(_):
        async with slow.stream("Go") as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    break

    async def cancel(_):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(slow.run("Go"), 0.02)

    async def fail(_):
        with contextlib.suppress(ProviderError):
            raise AssertionError(await broken.run("Go"))

    async def chat(_):
        controller = ChatController(worker)
        await controller.send("Go")
        assert controller.state.result.steps == 2

    async def block(_):
        assert (await asyncio.to_thread(worker.run_sync, "Go")).steps == 2

    async def approve(number):
        paused = await gated.run("Go", session=str(number))
        done = await gated.resume(paused.run_id, approve=[call.id for call in paused.pending])
        assert done.status == "completed"

    return [run, stream, leave, cancel, fail, chat, block, approve]


def held():
    gc.collect()
    return {
        "MiB": int(Path("/proc/self/statm").read_text().split()[1]) // 256,
        "tasks": len(asyncio.all_tasks()),
        "threads": threading.active_count(),
        "open files": len(list(Path("/proc/self/fd").iterdir())),
    }


async def soak(runs, kinds):
    async def lane(numbers):
        for number in numbers:
            await kinds[number % len(kinds)](number)

    readings, tenth = [], runs // 10
    for start in range(0, runs, tenth):
        numbers = iter(range(start, start + tenth))
        await asyncio.gather(*(lane(numbers) for _ in range(AT_ONCE)))
        readings.append(held())
        print(f"{start + tenth:>8,} runs: {readings[-1]}", flush=True)
    return [name for name, slack in SLACK.items() if readings[-1][name] > readings[1][name] + slack]


if __name__ == "__main__":
    with provider() as url, tempfile.TemporaryDirectory() as folder:
        runs = int(sys.argv[1]) if sys.argv[1:] else 100_000
        grown = asyncio.run(soak(runs, ways(url, Path(folder, "soak.db"))))
    sys.exit(f"These grew: {', '.join(grown)}" if grown else 0)
