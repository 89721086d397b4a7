"""Worker CPU per step on Temporal, beside Pydantic AI's integration, and runs per second.

    python benchmarks/temporal_steps.py [--model http|scripted] [--steps 10] [--runs 40]

A step is one model call and one tool call. Both sides use one real server, their own defaults, and
workers in processes of their own. With `http` the model is loop/provider.py; `scripted` answers in
the worker, which leaves only the cost of the integration and of Temporal's SDK.
"""

import argparse
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from peers import QUIET, provider, python_for

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))

from support.temporal import TemporalServer  # noqa: E402

PEER = ["pydantic-ai-slim[temporal,openai]==2.85.0", "temporalio==1.38.0"]
ROUNDS = 3


class Process:
    """Answers each line that it is sent with a number; see temporal_sides/harness.py."""

    def __init__(self, stack, command, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = stack.enter_context(subprocess.Popen(command, env=env, **pipes))
        stack.callback(self.process.kill)

    def ask(self, line=""):
        print(line, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


class Side:
    def __init__(self, stack, python, script, env):
        self.start = lambda role: Process(stack, [python, HERE / script, role], env)
        self.workers = [self.start("worker")]
        self.caller = self.start("caller")

    def measure(self, runs):
        """The workers' CPU seconds and the wall seconds that `runs` runs at once take."""
        before = sum(worker.ask() for worker in self.workers)
        seconds = self.caller.ask(runs)
        return sum(worker.ask() for worker in self.workers) - before, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=["http", "scripted"], default="http")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--runs", type=int, default=40)
    given = parser.parse_args()
    peer = python_for("pydantic-ai-temporal", PEER)
    with ExitStack() as stack:
        server = stack.enter_context(TemporalServer())
        url = stack.enter_context(provider())
        env = QUIET | {"ADDRESS": server.address, "STEPS": str(given.steps)}
        env["URL"] = url if given.model == "http" else ""
        sides = {
            "AgentsKit": Side(stack, sys.executable, "temporal_sides/ours.py", env),
            "Pydantic AI": Side(stack, peer, "temporal_sides/theirs.py", env),
        }
        print(f"{given.runs} runs at once, of {given.steps} steps each, on the {given.model} model")
        for workers in (1, 2):
            for side in sides.values():
                side.workers += [side.start("worker") for _ in range(workers - len(side.workers))]
                side.measure(4 * workers)  # warms up
            rounds = [[side.measure(given.runs) for side in sides.values()] for _ in range(ROUNDS)]
            costs = []
            for name, measured in zip(sides, zip(*rounds, strict=True), strict=True):
                cpu, seconds = map(statistics.median, zip(*measured, strict=True))
                costs.append(cpu * 1000 / given.runs / given.steps)
                rate = given.runs / seconds
                print(f"{workers} worker(s)  {name:12} {costs[-1]:6.2f} ms/step {rate:6.2f} runs/s")
            print(f"{workers} worker(s)  ratio        {costs[1] / costs[0]:6.2f}x", flush=True)


if __name__ == "__main__":
    main()
