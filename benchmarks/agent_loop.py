"""Time the agent loop beside its peers, round-robin, each in its own process.

    uv run python benchmarks/agent_loop.py [--rounds 3] [--peers agno,strands | all]

Figures are medians of the client's CPU time (and peak memory) against loop/provider.py; every
answer is checked. Each peer runs on its default transport and on aiohttp, and the better figure
counts. Exits 1 if a ratio is under its target. Linux only.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from peers import QUIET, provider, python_for

LOOP = Path(__file__).resolve().parent / "loop"
PEERS = {
    "agno": ["agno"],
    "strands": ["strands-agents[openai]"],
    "openai_agents": ["openai-agents"],
    "pydantic_ai": ["pydantic-ai-slim[openai]"],
    "langchain": ["langchain", "langchain-openai"],
}
TARGETS = {  # the best peer's figure divided by ours
    "cold_cpu_ms": 4.5,
    "stream_us_per_chunk": 15.0,
    "step_ms_of_20": 8.0,
    "step_ms_of_200": 20.0,
    "500_runs_cpu_s": 3.5,
    "500_runs_mb": 2.2,
}


def measure(python, url, contender, workload):
    command = [python, LOOP / "worker.py", url, contender, workload]
    done = subprocess.run(command, env=QUIET, capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise SystemExit(f"{contender} failed on {workload}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def sample(contenders, rounds):
    samples = defaultdict(lambda: defaultdict(list))
    with provider() as url:
        for name, python in contenders.items():
            measure(python, url, name, "cold")  # compiles bytecode
        for workload in ["cold", "cold", "warm", "concurrent"] * rounds:
            for name, python in contenders.items():
                for figure, value in measure(python, url, name, workload).items():
                    samples[figure][name].append(value)
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", default="agno,strands", help=f"all, or of {','.join(PEERS)}")
    options = parser.parse_args()
    contenders = {"ours": Path(sys.executable)}
    for peer in PEERS if options.peers == "all" else options.peers.split(","):
        contenders[f"peer_{peer}"] = python_for(peer, [*PEERS[peer], "openai"])
        with_aiohttp = [*PEERS[peer], "openai[aiohttp]"]
        contenders[f"peer_{peer}+aiohttp"] = python_for(f"{peer}-aiohttp", with_aiohttp)

    samples, short = sample(contenders, options.rounds), False
    for figure, target in TARGETS.items():
        medians = {name: statistics.median(values) for name, values in samples[figure].items()}
        ours = medians.pop("ours")
        ratio = min(medians.values()) / ours
        short |= ratio < target
        print(f"{figure:20} ours {ours:.3g}: {ratio:.1f}x of {target}x")
        for name in sorted(medians, key=medians.get):
            print(f"    {name:28} {medians[name]:.4g}")
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
