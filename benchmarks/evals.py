"""The eval runner's own CPU time per case, beside pydantic-evals', at 1,000 and 10,000 cases.

    python benchmarks/evals.py

The subject answers at once. Each case is checked for equality, four run at a time, and the
accuracy is worked out. "With a checkpoint" also writes each trial to disk, as the command does.
"""

import asyncio
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

SIZES, ROUNDS = (1_000, 10_000), 3
PEER = ["pydantic-evals==2.85.0"]


def ours(size, checkpoint=False):
    from agentskit.core import RunResult, RunStream
    from agentskit.eval import Case, evaluate, exact

    class Echo:
        resume = None

        def stream(self, task, **options):
            async def run(emit):
                return RunResult("run", task, task)

            return RunStream(run)

    cases = [Case(f"question {n}", f"question {n}") for n in range(size)]

    async def accuracy():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "checkpoint") if checkpoint else None
            report = await evaluate(Echo(), cases, [exact()], progress=False, checkpoint=path)
        return report.accuracy

    return accuracy


def pydantic_evals(size):
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    async def echo(task):
        return task

    cases = [Case(inputs=f"question {n}", expected_output=f"question {n}") for n in range(size)]
    dataset = Dataset(name="echo", cases=cases, evaluators=[EqualsExpected()])

    async def accuracy():
        report = await dataset.evaluate(echo, max_concurrency=4, progress=False)
        return report.averages().assertions

    return accuracy


CONTENDERS = {
    "AgentsKit": ours,
    "AgentsKit, with a checkpoint": partial(ours, checkpoint=True),
    "pydantic-evals": pydantic_evals,
}


async def measure(prepare, size):
    await prepare(20)()
    accuracy = prepare(size)
    began = time.process_time()
    assert await accuracy() == 1
    seconds = time.process_time() - began
    return seconds / size, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    from peers import QUIET, python_for

    peer = python_for("evals", PEER)
    print("| Runner | Cases | Per case | Peak memory | Ratio |\n|---|--:|--:|--:|--:|")
    for size in SIZES:
        samples = {name: [] for name in CONTENDERS}
        for _ in range(ROUNDS):
            for name, found in samples.items():
                python = peer if name == "pydantic-evals" else sys.executable
                command = [python, __file__, name, str(size)]
                found.append(json.loads(subprocess.check_output(command, env=QUIET)))
        medians = {name: statistics.median_low(found) for name, found in samples.items()}
        for name, (seconds, megabytes) in medians.items():
            ratio = medians["pydantic-evals"][0] / seconds
            figures = f"{seconds * 1e6:.0f} µs | {megabytes:.0f} MB | {ratio:.1f}x"
            print(f"| {name} | {size:,} | {figures} |")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(asyncio.run(measure(CONTENDERS[sys.argv[1]], int(sys.argv[2])))))
    else:
        main()
