"""The long form. The exit code is 1 if the audit finds any fault."""

import argparse
import asyncio
import json
import shutil
import signal
import sys
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from ..servers import PostgresServer, RedisServer
from ..temporal import TemporalServer
from .supervisor import Supervisor
from .temporal import TemporalSupervisor

SERVER_TYPES = {
    "SQLite": nullcontext,
    "Postgres": PostgresServer,
    "Redis": RedisServer,
    "Temporal": partial(TemporalServer, on_disk=True),
}


def get_address(kind, server):
    if kind == "Temporal":
        return server.address
    return server.url("postgres") if kind == "Postgres" else server.url


def run_backend(kind, fault_count, seed):
    directory = Path(tempfile.mkdtemp(prefix="kill-harness-"))
    with SERVER_TYPES[kind]() as server:
        supervisor_type = TemporalSupervisor if kind == "Temporal" else Supervisor
        address = get_address(kind, server) if server else str(directory / "journal.db")
        supervisor = supervisor_type(kind, address, server, directory, seed)
        faults = asyncio.run(supervisor.run_faults(fault_count))
    counts = {"repeats": 0, "losses": 0, "unapproved": 0, "unreconciled": 0} | supervisor.counts
    print(*faults, f"{kind} {json.dumps(counts)}", sep="\n", flush=True)
    if faults:
        print(f"The ledger is kept in {directory}.")
    else:
        shutil.rmtree(directory)
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", choices=SERVER_TYPES)
    parser.add_argument("--faults", type=int, default=200, help="For each backend.")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding kills the workers.
    kinds = options.backends or SERVER_TYPES
    sys.exit(any([run_backend(kind, options.faults, options.seed) for kind in kinds]))  # noqa: C419
