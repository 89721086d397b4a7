"""What a page of runs and an idle worker's poll cost in each journal, at two numbers of runs.

    python benchmarks/run_queries.py [--runs 1000000] [SQLite Redis Postgres]

The smaller journal has 10,000 runs. In both, 1,000 runs spread evenly over time have the rare
values that the filters select, so a page has the same length, and a scan would pass more runs in
the larger journal. The two are measured alternately, and the fastest round counts, as scheduling
delays can exceed these times. Exits with 1 if a ratio is over 1.5.
"""

import argparse
import asyncio
import contextlib
import sys

from memory import create_store_pair, record_milliseconds

from agentskit.core import RunState

SMALL_RUN_COUNT = 10_000
RARE_RUN_COUNT = 1000
ROUND_COUNT = 40
PAGE_SIZE = 50
NOW = 2e9
QUERIES = {
    "no filter": {},
    "later page": {"after": RunState("", updated_at=5000.0)},
    "status": {"status": "failed"},
    "name + status": {"name": "rare", "status": "paused"},
    "metadata + status": {"metadata": {"tenant": "rare"}, "status": "paused"},
    "metadata + name": {"metadata": {"tenant": "common"}, "name": "rare"},
    "session + name": {"session": "rare", "name": "common"},
    "parent": {"parent_id": "0"},
    "idle poll": {"due_before": NOW, "name": "common"},
}


def create_state(index, run_count):
    rare_index, remainder = divmod(index, run_count // RARE_RUN_COUNT)
    variant = None if remainder else rare_index % 5
    status = "paused" if variant in (0, 1) or index % 10 == 1 else "completed"
    return RunState(
        str(index),
        "failed" if variant == 2 else "running" if index % 100 == 2 else status,
        "rare" if variant == 3 else None,
        updated_at=float(index),
        lease_until=NOW + 30,
        name="rare" if variant == 0 else "common",
        parent_id="0" if variant == 4 else None,
        metadata={"tenant": "rare" if variant == 1 else "common"},
        wake_at=NOW + 1 + index,
    )


async def measure_journals(journals, run_counts):
    """For each query, the minimum milliseconds in each journal."""
    for journal, run_count in zip(journals, run_counts, strict=True):
        for start in range(0, run_count, 1000):
            states = [create_state(index, run_count) for index in range(start, start + 1000)]
            await asyncio.gather(*(journal.append(state, [], expected=0) for state in states))
    best_times = {}
    for name, conditions in QUERIES.items():
        samples = [[], []]
        for _ in range(ROUND_COUNT):
            for journal, times in zip(journals, samples, strict=True):
                page = await record_milliseconds(journal.runs(**conditions, limit=PAGE_SIZE), times)
                assert len(page) == (0 if name == "idle poll" else PAGE_SIZE), name
        best_times[name] = [min(times) for times in samples]
    for journal in journals:
        await journal.aclose()
    return best_times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("kinds", nargs="*", default=["SQLite", "Redis", "Postgres"])
    arguments = parser.parse_args()
    run_counts, max_ratio = (SMALL_RUN_COUNT, arguments.runs), 0.0
    print(f"{'minimum ms':28}{run_counts[0]:>10,}{run_counts[1]:>10,}{'ratio':>8}")
    for kind in arguments.kinds:
        with contextlib.ExitStack() as stack:
            journals = create_store_pair(kind, "Journal", stack)
            best_times = asyncio.run(measure_journals(journals, run_counts))
        for name, (small, large) in best_times.items():
            print(f"{kind:10}{name:18}{small:10.3f}{large:10.3f}{large / small:8.2f}", flush=True)
            max_ratio = max(max_ratio, large / small)
    return int(max_ratio > 1.5)


if __name__ == "__main__":
    sys.exit(main())
