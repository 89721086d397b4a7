"""What a sandbox call costs: Monty against 2 ms, and Bubblewrap against 1.5x of bare bwrap.

Calls take turns, so that a busy machine slows all of them alike. Times are medians of wall time.
"""

import asyncio
import statistics
import subprocess
import sys
import time
from functools import partial

from agentskit.sandbox import Bubblewrap, Monty

PYTHON = [f"{sys.base_prefix}/bin/python3", "-c"]
SCRIPTS = {"python": (PYTHON, "print(6 * 7)"), "shell": (["/bin/bash", "-c"], "echo 42")}


async def bare(program, code):
    line = ["bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
    for path in ("/usr", "/bin", "/lib", "/lib64", sys.base_prefix):
        line += ["--ro-bind-try", path, path]
    return subprocess.run([*line, *program, code], capture_output=True, text=True, check=True)


async def milliseconds(rounds, *calls):
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            done = await call()
            taken.append(time.perf_counter() - start)
            assert done.stdout == "42\n", done
    return [1000 * statistics.median(taken) for taken in times]


async def main():
    async with Monty() as monty, Bubblewrap() as bubblewrap:
        call = partial(monty.run, "print(6 * 7)")
        [cold], [warm] = await milliseconds(1, call), await milliseconds(500, call)
        print(f"Monty: {warm:.2f} ms warm (target 2), {cold:.0f} ms cold")
        for language, (program, code) in SCRIPTS.items():
            ours, theirs = await milliseconds(
                60, partial(bubblewrap.run, code, language=language), partial(bare, program, code)
            )
            print(
                f"Bubblewrap, {language}: {ours:.1f} ms, bare bwrap {theirs:.1f} ms, "
                f"{ours / theirs:.2f}x (target 1.5)"
            )


if __name__ == "__main__":
    asyncio.run(main())
