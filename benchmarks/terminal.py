"""How the terminal chat keeps up with a fast model: CPU per token, and the delay of a typed key.

    python benchmarks/terminal.py

Each case runs the real app on a 120 by 40 pseudo-terminal. A model in the same process streams
at a fixed rate while keys are typed, and each key is timed until the terminal is sent its echo.
CPU is the whole process's, over the first and the last 3 seconds of the reply. Exits with 1 if
a case costs over 1.5 times the first case per token, or if its median key takes over 100 ms.
"""

import asyncio
import itertools
import json
import os
import pty
import select
import subprocess
import sys
import termios
import time
from statistics import median, quantiles

WINDOW_SECONDS = 3
MIXED = (
    "## Findings\n\nThe **first** cause is that `total()` rounds each line, so the errors add up "
    "over a long cart, and the second is that the discount is applied twice.\n\n"
    "- One point, with a [link](https://example.com)\n- Another point\n\n"
    "```python\ndef total(items):\n    return sum(item.cents for item in items)\n```\n\n"
)
SHAPES = {
    "mixed": ("", MIXED),
    "one code block": ("```python\n", "def total(items):\n    return sum(items) + 1  # cents\n\n"),
    "one paragraph": ("", "The errors add up over a long cart, and so the total is wrong. "),
}
CASES = [  # messages of history, tokens a second, seconds, shape of the reply
    (0, 1000, 6, "mixed"),
    (2000, 1000, 30, "mixed"),
    (20_000, 1000, 6, "mixed"),
    (2000, 10_000, 6, "mixed"),
    (2000, 1000, 9, "one code block"),
    (2000, 1000, 9, "one paragraph"),
]


async def run_app(history, rate, seconds, shape, report):
    from agentskit.adapters import create_adapter
    from agentskit.core import Message
    from agentskit.memory import InMemoryMemory
    from agentskit.runtime import Agent
    from agentskit.tui import ChatApp

    async def model(request):
        opening, text = SHAPES[shape]
        characters = itertools.chain(opening, itertools.cycle(text))
        start, cpu = time.monotonic(), [time.process_time()]
        for count in range(1, rate * seconds + 1):
            yield "".join(itertools.islice(characters, 4))
            if (early := start + count / rate - time.monotonic()) > 0:
                await asyncio.sleep(early)
            if count % (rate * WINDOW_SECONDS) == 0:
                cpu.append(time.process_time())
        costs = [(b - a) / (rate * WINDOW_SECONDS) * 1e6 for a, b in itertools.pairwise(cpu)]
        reached = rate * seconds / (time.monotonic() - start)
        os.write(report, json.dumps([costs[0], costs[-1], reached]).encode())

    memory = InMemoryMemory()
    turns = [(Message.user(f"Why {n}?"), Message.assistant(MIXED)) for n in range(history // 2)]
    await memory.append("s", [message for turn in turns for message in turn], expected=0)
    agent = Agent(create_adapter(model), memory=memory)
    await ChatApp(agent, session="s").run_async()


def read_until(terminal, text, patience=60.0):
    seen, deadline = b"", time.monotonic() + patience
    while select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0]:
        seen = seen[-100:] + os.read(terminal, 1 << 16)
        if text.encode() in seen:
            return True
    return False


def measure(case):
    terminal, its_end = pty.openpty()
    termios.tcsetwinsize(its_end, (40, 120))
    results, report = os.pipe()
    command = [sys.executable, __file__, json.dumps([*case, report])]
    ends = dict.fromkeys(["stdin", "stdout", "stderr"], its_end)
    env = os.environ | {"COLUMNS": "120", "LINES": "40", "COLORTERM": "truecolor"}
    with subprocess.Popen(command, **ends, pass_fds=[report], env=env) as app:
        try:
            assert read_until(terminal, "Findings" if case[0] else "Ask anything")
            os.write(terminal, b"Go\r")
            assert read_until(terminal, "Esc stops")
            delays, keys = [], itertools.cycle("αβγδεζηθ")
            while not select.select([results], [], [], 0)[0]:
                key, start = next(keys), time.monotonic()
                os.write(terminal, f"\x7f{key}".encode())
                assert read_until(terminal, key)
                delays.append((time.monotonic() - start) * 1000)
                read_until(terminal, "nothing of the kind", patience=0.2)
            return *json.loads(os.read(results, 1000)), delays
        finally:
            app.kill()


def main():
    print("| History | Reply | Tokens/s | CPU µs/token, first | last | Key ms, median | p95 |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    baseline, passed = None, True
    for case in CASES:
        history, rate, seconds, shape = case
        first, last, reached, delays = measure(case)
        baseline = baseline or max(first, last)
        passed &= last <= 1.5 * baseline and median(delays) <= 100
        print(
            f"| {history:,} | {rate * seconds:,} tokens, {shape} | {reached:,.0f} | {first:.0f} "
            f"| {last:.0f} | {median(delays):.0f} | {quantiles(delays, n=20)[-1]:.0f} |",
            flush=True,
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(run_app(*json.loads(sys.argv[1]))) if sys.argv[1:] else main())
