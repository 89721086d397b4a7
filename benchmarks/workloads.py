"""Each way of calling an agent, on usual inputs and ten times those, beside Agno and Pydantic AI.

    python benchmarks/workloads.py [--rounds 3] [WORD ...]

A word picks the workloads whose names hold it. Figures are the client's CPU time for one use, as
the median of the rounds, and every answer is checked. Peers run on aiohttp, their faster transport,
and ask for non-streaming replies unless the workload streams. Pydantic AI has no stores.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from peers import QUIET, provider, python_for

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))
from support.servers import PostgresServer, RedisServer  # noqa: E402

PEERS = {
    "agno": ["agno", "openai[aiohttp]", "sqlalchemy[asyncio]", "redis", "psycopg[binary]"],
    "pydantic_ai": ["pydantic-ai-slim[openai]", "openai[aiohttp]"],
}


def certificate(folder):
    pem = folder / "loopback.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-keyout", pem, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    return pem


def sample(sides, rounds, words):
    samples = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pem = certificate(folder)
        environment = QUIET | {
            "PYTHONPATH": f"{HERE / 'loop'}:{HERE / 'loop/contenders'}",
            "SSL_CERT_FILE": str(pem),
            "PROVIDER": stack.enter_context(provider()),
            "TLS_PROVIDER": stack.enter_context(provider(pem)),
            "REDIS": stack.enter_context(RedisServer()).url,
            "POSTGRES": stack.enter_context(PostgresServer()).url("postgres"),
        }
        for side, python in [*sides.items()] * rounds:
            command = [python, HERE / "workload_sides/worker.py", side, *words]
            place = tempfile.mkdtemp(dir=folder)
            output = subprocess.check_output(command, env=environment, cwd=place)
            for workload, seconds in json.loads(output.splitlines()[-1]).items():
                samples[workload][side].append(seconds * 1e3)
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("words", nargs="*")
    options = parser.parse_args()
    sides = {"agentskit": sys.executable}
    sides |= {peer: python_for(f"{peer}-workloads", needs) for peer, needs in PEERS.items()}
    print(f"{'CPU ms':44}{''.join(f'{side:>12}' for side in sides)}{'ratio':>8}")
    for workload, by_side in sample(sides, options.rounds, options.words).items():
        ours, *theirs = figures = [median(values) for values in by_side.values()]
        cells = "".join(f"{figure:12.4g}" for figure in figures)
        print(f"{workload:44}{cells:36}{min(theirs) / ours:7.1f}x")


if __name__ == "__main__":
    main()
