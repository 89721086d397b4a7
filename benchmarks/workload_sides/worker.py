"""Measure one side of workloads.py in this process, and print its figures as a JSON line.

A workload is a function that sets up, and returns what to time and the answer to expect.
"""

import asyncio
import gc
import importlib
import inspect
import json
import logging
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from provider import FINAL_DELTAS, deltas, items
from pydantic import BaseModel
from spare_tools import spare

side = importlib.import_module(f"with_{sys.argv[1]}")
logging.getLogger("asyncio").disabled = True  # It reports each peer's client as it is dropped.
SECONDS_EACH = 0.3
THREAD = ThreadPoolExecutor(1)


class Item(BaseModel):
    name: str
    cents: int


class Basket(BaseModel):
    items: list[Item]


async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def tools(count):
    return [side.declare(function) for function in (add, *map(spare, range(count - 1)))]


def model(scenario, server="PROVIDER", *options):
    return side.connect(os.environ[server], scenario, ["aiohttp", *options])


def text(count=FINAL_DELTAS):
    return "".join(deltas(count))


def reply(method, tokens, *how):
    agent = side.build(model(f"text-{tokens}", *how))
    return partial(getattr(side, method), agent), text(tokens)


def paced_reply(method, tokens):
    return partial(getattr(side, method), side.build(model(f"paced-{tokens}-1"))), text(tokens)


def steps(count, server="PROVIDER"):
    return partial(side.run, side.build(model("tools-10", server), tools(count))), text()


def large_results(kilobytes):
    async def add(a: int, b: int) -> str:
        """Add two integers, at length."""
        return f'{a + b}: "a row", café\n'.ljust(50, ".") * 20 * kilobytes

    return partial(side.run, side.build(model("tools-5"), [side.declare(add)])), text()


def pictures(turns):
    noise = random.Random(turns)
    photos = [None if turn % 10 else noise.randbytes(200_000) for turn in range(turns)]
    history = side.history([("What is this?", photo, text(100)) for photo in photos])
    return partial(side.run, side.build(model("text-20")), history=history), text(20)


def structured(count):
    agent = side.build(model(f"json-{count}"), output=Basket)
    return partial(side.run, agent), Basket(items=items(count))


def built(count):
    given = model("text-20"), tools(count)
    return lambda: side.build(*given) is not None, True


def built_and_run(count):
    given = model("text-20"), tools(count)

    async def request():
        return await side.run(side.build(*given))

    return request, text(20)


async def session(kind, turns):
    agent = side.build(model("text-100"), store=side.store(kind))
    turn = partial(side.run, agent, session=os.urandom(8).hex())
    for _ in range(turns):
        await turn()
    return turn, text(100)


def workloads():
    for tokens in (200, 2000):
        for method in ("run", "run_sync", "stream", "chat"):
            yield f"{method}, {tokens} tokens", partial(reply, method, tokens)
        # Through a gateway we stream, so that its timeout cannot lose a reply. The peers do not.
        yield (
            f"through a gateway, {tokens} tokens",
            partial(reply, "run", tokens, "PROVIDER", "gateway"),
        )
    for method in ("run", "run_sync", "stream"):
        yield f"{method}, 200 tokens that come one by one", partial(paced_reply, method, 200)
    for count in (20, 200):
        yield f"10 steps, {count} tools", partial(steps, count)
    for size in (100, 1000):
        yield f"5 results of {size} kB", partial(large_results, size)
    for turns in (20, 200):
        yield f"history of {turns} turns, {turns // 10} images", partial(pictures, turns)
    for count in (5, 50):
        yield f"structured output, {count} items", partial(structured, count)
    yield "TLS, 10 steps", partial(steps, 20, "TLS_PROVIDER")
    yield "TLS, stream of 2000 tokens", partial(reply, "stream", 2000, "TLS_PROVIDER")
    for count in (10, 100):
        yield f"build an agent, {count} tools", partial(built, count)
        yield f"build and run an agent, {count} tools", partial(built_and_run, count)
    for kind in getattr(side, "STORES", ()):
        for turns in (20, 200):
            yield f"session of {turns} turns, {kind}", partial(session, kind, turns)


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def measure(name, workload):
    use, expected = await settled(workload())
    # Each use makes a session longer, so all sides make the same few.
    fixed = name.startswith("session")

    async def once():
        # A peer's blocking call cannot be made from inside an event loop.
        answer = await (
            asyncio.wrap_future(THREAD.submit(use)) if "run_sync" in name else settled(use())
        )
        assert answer == expected, f"{name} gave {answer!r:.200}"

    await once()
    gc.collect()
    count, started = 0, time.process_time()
    while count < 5 or not (fixed or time.process_time() - started > SECONDS_EACH):
        for _ in range(100 if name.startswith("build an agent") else 1):
            await once()
            count += 1
    return (time.process_time() - started) / count


async def main(words):
    chosen = [pair for pair in workloads() if not words or any(word in pair[0] for word in words)]
    figures = {name: await measure(name, workload) for name, workload in chosen}
    print(json.dumps(figures), flush=True)
    os._exit(0)  # teardown is not measured


asyncio.run(main(sys.argv[2:]))
