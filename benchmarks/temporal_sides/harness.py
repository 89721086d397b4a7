"""What both sides of temporal_steps.py do, as a worker or as a caller."""

import asyncio
import os
import sys
import time

ADDRESS, URL, STEPS = os.environ["ADDRESS"], os.environ["URL"], int(os.environ["STEPS"])
MODEL = f"tools-{STEPS - 1}"  # The last step is the answer.


async def serve(worker, run):
    """A worker answers a line with its CPU time; a caller, with the time of that many runs."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Temporal's SDK logs to standard output.
    if sys.argv[1] == "worker":
        async with worker():
            while await asyncio.to_thread(sys.stdin.readline):
                print(time.process_time(), file=answers, flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        began = time.perf_counter()
        steps = await asyncio.gather(*(run() for _ in range(int(line))))
        assert set(steps) == {STEPS}, steps
        print(time.perf_counter() - began, file=answers, flush=True)
