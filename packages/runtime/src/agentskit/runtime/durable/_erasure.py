"""Deleting runs together with their sessions' history: by owner, or by age."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from agentskit.core import (
    ChatMemory,
    ConfigError,
    InboxEntry,
    Journal,
    RunFailed,
    RunFinished,
    RunState,
    StorageError,
)

from ._cancellation import cancel_run
from ._paging import map_in_pages

MAX_STOP_WAIT_SECONDS = 2.0  # A live worker reads its inbox sooner. A dead one writes nothing.


async def erase_data(
    journal: Journal | None,
    memory: ChatMemory | None,
    session: str | None,
    metadata: Mapping[str, str] | None,
    before: float | None,
) -> None:
    """See `RunManager.erase_data`."""
    if (session is not None or bool(metadata)) == (before is not None):
        raise ConfigError("Say which data to erase: pass session= or metadata=, or else before=.")
    if before is not None:
        return await _erase_by_age(journal, memory, before)
    if metadata and journal is None and not hasattr(memory, "find_sessions"):
        raise ConfigError("Without a journal= or a built-in memory=, pass session=, not metadata=.")
    runs = await journal.runs(session=session, metadata=metadata, top_level=True) if journal else ()
    if journal:
        # An unfinished run could otherwise store its turn after the history was cleared.
        unfinished = [run for run in runs if run.status in {"queued", "running", "paused"}]
        await map_in_pages(partial(_try_cancel_run, journal), unfinished)
        deadline = time.time() + MAX_STOP_WAIT_SECONDS
        for run in unfinished:
            with suppress(StorageError):
                await _wait_until_stopped(journal, run.run_id, min(deadline, run.lease_until))
    if memory:
        sessions = {run.session for run in runs} if metadata else {session}
        sessions |= await find_tagged_sessions(memory, session, metadata)
        await map_in_pages(memory.clear, [name for name in sessions if name is not None])
    if journal:
        # The runs go last: they name the sessions, so an interrupted call can be repeated.
        await map_in_pages(lambda run: journal.delete(run_id=run.run_id), runs)
    return None


async def find_tagged_sessions(
    memory: ChatMemory | None, session: str | None, metadata: Mapping[str, str] | None
) -> set[str]:
    """The sessions in which a run with `metadata` stored a turn, even if that run is deleted."""
    if not metadata or (find_sessions := getattr(memory, "find_sessions", None)) is None:
        return set()
    return {name for name in await find_sessions(metadata=metadata) if session in {None, name}}


async def _erase_by_age(journal: Journal | None, memory: ChatMemory | None, before: float) -> None:
    if memory:
        if not hasattr(memory, "delete_sessions"):
            raise ConfigError("before= needs a memory that has `delete_sessions(before=)`.")
        await memory.delete_sessions(before=before)
    if journal:
        await journal.delete(before=before)


async def _try_cancel_run(journal: Journal, run: RunState) -> None:
    with suppress(StorageError):  # A damaged run can still be deleted.
        await cancel_run(journal, run)


async def _wait_until_stopped(journal: Journal, run_id: str, deadline: float) -> None:
    while time.time() < deadline:
        _, records = await journal.load(run_id)
        last = next((r for r in reversed(records) if not isinstance(r, InboxEntry)), None)
        if last is None or isinstance(last, RunFailed | RunFinished):
            return
        await asyncio.sleep(0.02)
