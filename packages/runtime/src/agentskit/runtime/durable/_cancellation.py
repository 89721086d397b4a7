"""Cancelling a stored run from any process."""

import time
from contextlib import suppress
from dataclasses import replace

from agentskit.core import ConflictError, InboxEntry, Journal, RunState


async def cancel_run(journal: Journal, state: RunState) -> bool:
    """Cancel a run and its descendants. A run that completes first returns `False`."""
    run_id = state.run_id
    if state.status == "completed":
        return False
    await journal.append_input(run_id, InboxEntry("cancel", time=time.time()))
    while True:
        current, records = await journal.load(run_id)
        if current and current.status == "completed":
            return False
        if current is None or current.status == "cancelled":
            break
        with suppress(ConflictError):
            cancelled = replace(
                current, status="cancelled", updated_at=time.time(), lease_until=0.0, wake_at=None
            )
            await journal.append(cancelled, [], expected=records.version)
    for child in await journal.runs(parent_id=run_id):
        await cancel_run(journal, child)
    return True
