"""Pages of runs, and of the runs that wait for a decision."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agentskit.core import RunState, StorageError
from agentskit.core.threads import run_in_thread
from agentskit.runtime.durable import get_status, get_task_text, iter_runs

from .._errors import NotFound
from ._content import shorten_text
from ._reader import LoadedRun, LRUCache, RunReader, encode_state
from ._schemas import RunFilter, format_cursor
from ._spans import sum_usage

# A filter that the index cannot answer returns a short page after this many runs, with a cursor.
MAX_SCANNED_RUNS = 1000
MAX_CACHED_PREVIEWS = 4 * MAX_SCANNED_RUNS
PREVIEW_TIMEOUT_SECONDS = 0.1


class RunLister:
    """Lists runs from the journal's index, and adds previews of what only their records hold."""

    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        # Each has the `updated_at` of the state that it was computed for.
        self._previews = LRUCache[str, tuple[float, dict[str, Any]]](MAX_CACHED_PREVIEWS)
        self._preview_task: asyncio.Task[None] | None = None

    async def list_runs(self, query: RunFilter, metadata: dict[str, str]) -> dict[str, Any]:
        """A page of runs. A long run does not delay it: its preview comes with a later request."""
        states, cursor = await self._scan_runs(query, metadata, needs_decision=False)
        outdated = [state for state in states if self._get_preview(state) is None]
        if outdated and (self._preview_task is None or self._preview_task.done()):
            outdated.sort(key=lambda state: state.run_id in self._previews)
            self._preview_task = asyncio.create_task(self._load_previews(outdated))
        if outdated and self._preview_task:
            await asyncio.wait([self._preview_task], timeout=PREVIEW_TIMEOUT_SECONDS)
        return {"items": [*map(self._encode_row, states)], "nextCursor": cursor}

    async def list_inbox(
        self, query: RunFilter, metadata: dict[str, str]
    ) -> tuple[list[LoadedRun], str | None]:
        """A page of the paused runs that have pending calls, and the next page's cursor."""
        query = query.model_copy(update={"status": "paused"})
        states, cursor = await self._scan_runs(query, metadata, needs_decision=True)
        runs = []
        for state in states:
            with suppress(NotFound):
                runs.append(await self._reader.load_run(state.run_id))
        return [run for run in runs if run.pending], cursor

    async def aclose(self) -> None:
        """Stop loading previews."""
        if self._preview_task:
            self._preview_task.cancel()
            await asyncio.wait([self._preview_task])

    async def _scan_runs(
        self, query: RunFilter, metadata: dict[str, str], needs_decision: bool
    ) -> tuple[list[RunState], str | None]:
        states: list[RunState] = []
        scanned_count = 0
        async for state in iter_runs(
            self._reader.journal,
            query.limit + 1,
            query.get_start(),
            status="running" if query.status == "crashed" else query.status,
            name=query.name,
            session=query.session,
            metadata=metadata,
        ):
            if query.since is not None and state.updated_at < query.since:
                break
            if query.status in {None, get_status(state)} and (
                not needs_decision or (await self._load_preview(state)).get("pendingCount")
            ):
                if len(states) == query.limit:
                    return states, format_cursor(states[-1])
                states.append(state)
            if (scanned_count := scanned_count + 1) == MAX_SCANNED_RUNS:
                return states, format_cursor(state)
        return states, None

    def _encode_row(self, state: RunState) -> dict[str, Any]:
        row, preview = encode_state(state), self._get_preview(state)
        if preview is None and state.status == "running" and state.run_id in self._previews:
            preview = {"task": self._previews[state.run_id][1].get("task")}
        return row | (preview or {})

    def _get_preview(self, state: RunState) -> dict[str, Any] | None:
        updated_at, preview = self._previews.get(state.run_id, (None, None))
        return preview if updated_at == state.updated_at else None

    async def _load_previews(self, states: Sequence[RunState]) -> None:
        for state in states:
            await self._load_preview(state)

    async def _load_preview(self, state: RunState) -> dict[str, Any]:
        if preview := self._get_preview(state):
            return preview
        try:
            run = await self._reader.load_run(state.run_id, should_cache=False)
        except NotFound, StorageError:
            return {}  # Opening the run shows the cause. It may be transient, so it is not cached.
        preview = {
            "task": shorten_text(get_task_text(run.stored.records)),
            "kind": run.state.kind,
            "tokens": run.state.usage.total_tokens
            or sum_usage(run.stored.log.replies).total_tokens,
            "cost": await run_in_thread(self._reader.compute_run_cost, run),
            "pendingCount": len(run.pending),
        }
        return self._previews.put(state.run_id, (state.updated_at, preview))[1]
