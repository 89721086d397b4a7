"""Signals for child runs, which travel down from the inbox of their top-level run.

A paused child has no open workflow. So its ancestors keep the signal, as the value of an entry that
has no name and therefore only wakes them.
"""

from collections.abc import Iterable
from dataclasses import replace

from agentskit.core import InboxEntry


def address_signal(signal: InboxEntry, run_id: str) -> InboxEntry:
    """The entry by which an ancestor holds `signal` for the run `run_id`."""
    return InboxEntry(
        "signal", value={"run_id": run_id, "name": signal.name, "value": signal.value}
    )


def select_signals(inbox: Iterable[InboxEntry], run_id: str) -> tuple[InboxEntry, ...]:
    """What the child `run_id` gets of its parent's `inbox`, for itself or its descendants."""
    return tuple(
        replace(entry, name=signal["name"], value=signal["value"])
        if signal["run_id"] == run_id
        else entry
        for entry in inbox
        if entry.kind == "signal" and not entry.name and (signal := entry.value)
        if f"{signal['run_id']}/".startswith(f"{run_id}/")
    )
