"""What an append and a load cost in each chat memory, at 100 messages and at 100,000.

    python benchmarks/memory.py [InMemory File SQLite Redis Postgres]

The two histories are in separate stores and are measured alternately. Every write is synced.
Exits with 1 if an append to the long history takes over 1.5 times as long as to the short one.
"""

import asyncio
import contextlib
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import agentskit.memory
from agentskit.core import Message

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.servers import PostgresServer, RedisServer

MESSAGE_COUNTS = (100, 100_000)
ROUND_COUNT = 50
TURN = [Message.user("Where is my order? " * 4), Message.assistant("It is on its way. " * 10)]


def create_store_pair(kind, role, stack):
    """Two empty stores of the class `kind + role`. `stack` owns their servers and files."""
    store_class = getattr(agentskit.memory, kind + role)
    if kind == "InMemory":
        return [store_class(), store_class()]
    if kind == "Redis":
        url = stack.enter_context(RedisServer()).url
        return [store_class(url.removesuffix("0") + database) for database in "01"]
    if kind == "Postgres":
        server = stack.enter_context(PostgresServer(fsync=True))
        for name in ("small", "large"):
            server.execute(f"CREATE DATABASE {name}")
        return [store_class(server.url(name)) for name in ("small", "large")]
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    return [store_class(directory / name) for name in ("small", "large")]


async def record_milliseconds(awaitable, samples):
    started_at = time.perf_counter()
    result = await awaitable
    samples.append((time.perf_counter() - started_at) * 1000)
    return result


async def measure_stores(stores):
    """For each store, the median milliseconds of each operation."""
    versions = [0, 0]
    samples = [{"append": [], "first load": [], "load after append": []} for _ in stores]
    for index, (store, message_count) in enumerate(zip(stores, MESSAGE_COUNTS, strict=True)):
        for _ in range(message_count // 20):
            versions[index] = await store.append("s", TURN * 10, expected=versions[index])
    for _ in range(ROUND_COUNT):
        for index, store in enumerate(stores):
            write = store.append("s", TURN, expected=versions[index])
            versions[index] = await record_milliseconds(write, samples[index]["append"])
    for store, message_count, times in zip(stores, MESSAGE_COUNTS, samples, strict=True):
        history = await record_milliseconds(store.load("s"), times["first load"])
        for _ in range(ROUND_COUNT):
            await store.append("s", TURN, expected=history.version)
            history = await record_milliseconds(store.load("s"), times["load after append"])
        assert len(history) == message_count + 2 * ROUND_COUNT * len(TURN)
        await store.aclose()
    return [{name: median(values) for name, values in times.items()} for times in samples]


def main():
    max_ratio = 0.0
    print(f"{'median ms':28}{MESSAGE_COUNTS[0]:>10,}{MESSAGE_COUNTS[1]:>10,}{'ratio':>8}")
    for kind in sys.argv[1:] or ["InMemory", "File", "SQLite", "Redis", "Postgres"]:
        with contextlib.ExitStack() as stack:
            short, long = asyncio.run(measure_stores(create_store_pair(kind, "Memory", stack)))
        for name in short:
            ratio = long[name] / short[name]
            print(f"{kind:10}{name:18}{short[name]:10.3f}{long[name]:10.3f}{ratio:8.2f}")
        max_ratio = max(max_ratio, long["append"] / short["append"])
    return int(max_ratio > 1.5)


if __name__ == "__main__":
    sys.exit(main())
