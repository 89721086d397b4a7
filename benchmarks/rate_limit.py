"""2,000 gathered runs against a rate-limited loopback server, with and without the limiter.

Target: with `RateLimitedAdapter` no run fails, at 90% or more of the allowed rate.
"""

import asyncio
import json
import sys
import time
from multiprocessing import Pipe, Process

from aiohttp import web

from agentskit.adapters import RateLimitedAdapter, adapter_for
from agentskit.runtime import Agent

RUN_COUNT = 2000
REQUESTS_PER_SECOND = 200
TOKENS_PER_REPLY = 100
LATENCY_SECONDS = 0.05
MIN_RATE_FRACTION = 0.9
REPLY = {
    "choices": [{"index": 0, "delta": {"content": "Ok"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": TOKENS_PER_REPLY - 10, "completion_tokens": 10},
}
BODY = f"data: {json.dumps(REPLY)}\n\ndata: [DONE]\n\n".encode()
RPM = REQUESTS_PER_SECOND * 60
# The label, the limiter's options, and whether the server sends rate limit headers.
SCENARIOS = [
    ("No limiter", None, True),
    ("requests_per_minute", {"requests_per_minute": RPM}, False),
    ("tokens_per_minute", {"tokens_per_minute": RPM * TOKENS_PER_REPLY}, False),
    ("Headers only", {}, True),
    ("A rate 3x too high, and headers", {"requests_per_minute": RPM * 3}, True),
    ("Retry-After only", {}, False),
]


async def serve(connection, has_headers):
    """A token bucket that holds one second's requests."""
    level, updated_at, rejected_count = REQUESTS_PER_SECOND, time.monotonic(), 0

    async def handle_completion(request):
        nonlocal level, updated_at, rejected_count
        await request.read()
        now = time.monotonic()
        level = min(REQUESTS_PER_SECOND, level + (now - updated_at) * REQUESTS_PER_SECOND)
        updated_at, is_accepted = now, level >= 1
        level -= is_accepted
        headers = {
            "x-ratelimit-limit-requests": str(REQUESTS_PER_SECOND),
            "x-ratelimit-remaining-requests": str(int(level)),
            "x-ratelimit-reset-requests": f"{1 - level / REQUESTS_PER_SECOND:.3f}s",
        }
        headers = headers if has_headers else {}
        if not is_accepted:
            rejected_count += 1
            error = {"error": {"message": "Rate limit reached"}}
            return web.json_response(error, status=429, headers=headers | {"retry-after": "1"})
        await asyncio.sleep(LATENCY_SECONDS)
        return web.Response(body=BODY, content_type="text/event-stream", headers=headers)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle_completion)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=RUN_COUNT).start()
    connection.send(runner.addresses[0][1])
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_reader(connection, stopped.set)
    await stopped.wait()
    connection.send(rejected_count)


def run_server(connection, has_headers):
    asyncio.run(serve(connection, has_headers))


async def measure_runs(port, options):
    adapter = adapter_for("openai-chat:test", base_url=f"http://127.0.0.1:{port}/v1")
    agent = Agent(adapter if options is None else RateLimitedAdapter(adapter, **options))
    started_at = time.monotonic()
    runs = (agent.run("Hello") for _ in range(RUN_COUNT))
    results = await asyncio.gather(*runs, return_exceptions=True)
    seconds = time.monotonic() - started_at
    await adapter.aclose()
    return sum(isinstance(result, Exception) for result in results), seconds


def main():
    is_met = True
    for label, options, has_headers in SCENARIOS:
        connection, server_connection = Pipe()
        server = Process(target=run_server, args=(server_connection, has_headers), daemon=True)
        server.start()
        failed_count, seconds = asyncio.run(measure_runs(connection.recv(), options))
        connection.send("stop")
        rejected_count = connection.recv()
        server.join()
        # The server's initial burst can add up to 10% to this.
        fraction = (RUN_COUNT - failed_count) / (REQUESTS_PER_SECOND * seconds)
        print(
            f"{label:<32} {failed_count:>5} failed, {rejected_count:>5} rejections, "
            f"{fraction:.0%} of the allowed rate"
        )
        if options is not None:
            is_met &= not failed_count and fraction >= MIN_RATE_FRACTION
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
