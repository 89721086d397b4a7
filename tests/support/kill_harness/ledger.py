"""The record of what each job really did, and its audit."""

import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

SIGNAL_COUNT = 3
TIMER_SECONDS = {"short": 0.05, "long": 0.4}
EXPECTED_EFFECTS = {
    "plain": ["a", "b", "keyed", "c"],
    "approval": ["a", "gated", "b"],
    "delegate": ["a", "child_a", "gated", "child_b", "b"],
    "script": ["s0", "s1", "gated", "keyed", "s2"],
    "pipeline": ["first", "a", "gated", "b", "keyed", "last"],
    "fan_out": ["w0", "w1", "keyed", "child_a", "gated", "child_b", "nested", "published"],
    "timers": ["start", "short", "long"],
    "signals": [*(f"signal{index}_{index}" for index in range(SIGNAL_COUNT)), "timeout"],
}
SCENARIOS = list(EXPECTED_EFFECTS)
AGENT_SCENARIOS = SCENARIOS[:4]
RECONCILED_EFFECTS = {"b", "child_a", "s1", "w1", "nested"}  # These must need no operator.
GATED_EFFECTS = {"gated": "gated", "published": "publish"}  # Effect -> the approval that it needs.


class Entry(NamedTuple):
    kind: str
    name: str
    value: Any
    time: float


def get_scenario(job):
    return SCENARIOS[int(job) % len(SCENARIOS)]


class Ledger:
    """One append-only file for each job."""

    def __init__(self, directory):
        self.directory = Path(directory)

    def append_entry(self, job, kind, name, value=None):
        descriptor = os.open(self.directory / job, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, f"{json.dumps([kind, name, value, time.time()])}\n".encode())
        os.close(descriptor)

    def read_entries(self, job, kind, name=None):
        path = self.directory / job
        lines = path.read_text().splitlines() if path.exists() else []
        entries = [Entry(*json.loads(line)) for line in lines]
        return [entry for entry in entries if entry.kind == kind and name in {None, entry.name}]

    def audit_job(self, job, turn_count, counts):
        """Add to `counts`, and yield each fault's kind and description."""
        scenario, effect_times = get_scenario(job), {}
        counts.update(entry.name for entry in self.read_entries(job, "error"))
        yield from (("exceptions", entry.name) for entry in self.read_entries(job, "exception"))
        for name in EXPECTED_EFFECTS[scenario]:
            effects = self.read_entries(job, "effect", name)
            unknowns = self.read_entries(job, "unknown", name)
            # An effect's value is its idempotency key, if the ledger deduplicates it.
            applied_count = len({effect.value or index for index, effect in enumerate(effects)})
            counts.update(effects=applied_count, unknown_outcomes=bool(unknowns))
            if name in RECONCILED_EFFECTS:
                verdicts = self.read_entries(job, "reconciled", name)
                counts.update(
                    f"reconciled_{'applied' if each.value else 'absent'}" for each in verdicts
                )
                if unknowns:
                    yield "unreconciled", f"{name} needed an operator"
            if applied_count > 1:
                yield "repeats", f"{name} was applied {applied_count} times"
            if not effects and all(entry.value for entry in unknowns):
                yield "losses", f"{name} was neither applied nor reported as unknown"
            if effects and not unknowns:
                effect_times[name] = effects[0].time
            if effects and name in GATED_EFFECTS:
                approvals = self.read_entries(job, "approval", GATED_EFFECTS[name])
                if not approvals or approvals[0].time > effects[0].time:
                    yield "unapproved", name
        for name, seconds in TIMER_SECONDS.items():
            if {name, "start"} <= effect_times.keys() and (
                effect_times[name] - effect_times["start"] < seconds
            ):
                yield "early_timers", name
        answers = {entry.name for entry in self.read_entries(job, "answer")}
        if len(answers) != 1 or any(
            f"ok:{name}" not in min(answers) for name in EXPECTED_EFFECTS[scenario]
        ):
            yield "losses", f"answers={answers}"
        elif scenario in AGENT_SCENARIOS and turn_count != 1:
            yield "repeats" if turn_count else "losses", f"turn_count={turn_count}"
