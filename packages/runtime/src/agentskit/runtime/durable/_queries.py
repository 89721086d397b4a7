"""Reading a journal without the programs that wrote it, for the command line and the inspector."""

import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from agentskit.core import (
    Event,
    Journal,
    OperationStarted,
    PendingCall,
    RunFinished,
    RunStarted,
    RunState,
)

MAX_PAGE_SIZE = 1000


def get_status(state: RunState) -> str:
    """The status, with "crashed" for a running run whose lease has expired."""
    is_crashed = state.status == "running" and state.lease_until < time.time()
    return "crashed" if is_crashed else state.status


def get_child_id(record: Event) -> str | None:
    """The id of the child run that `record` starts, if it starts one."""
    is_child = isinstance(record, OperationStarted) and record.key.startswith("child/")
    return record.call.arguments["run_id"] if is_child else None  # type: ignore[union-attr]


def get_pending_calls(state: RunState, records: Sequence[Event]) -> tuple[PendingCall, ...]:
    """The calls that a paused run waits for."""
    results = (record.result for record in reversed(records) if isinstance(record, RunFinished))
    result = next(results, None) if state.status == "paused" else None
    return result.pending if result else ()


def get_task_text(records: Sequence[Event]) -> str:
    """The text of the last user message in the run's task."""
    messages = records[0].messages if records and isinstance(records[0], RunStarted) else ()
    return next((message.text for message in reversed(messages) if message.role == "user"), "")


async def iter_runs(
    journal: Journal, page_size: int = MAX_PAGE_SIZE, after: RunState | None = None, **filters: Any
) -> AsyncIterator[RunState]:
    """The matching top-level runs, newest first, with one page in memory at a time."""
    while True:
        page = await journal.runs(top_level=True, limit=page_size, after=after, **filters)
        for state in page:
            yield state
        if len(page) < page_size:
            return
        after, page_size = page[-1], min(2 * page_size, MAX_PAGE_SIZE)
