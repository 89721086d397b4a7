"""The interface between the server and wherever executions run, and its default implementation."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, cast
from uuid import uuid4

from agentskit.core import (
    InboxEntry,
    Journal,
    Observer,
    PendingCall,
    RunFinished,
    RunResult,
    RunState,
    ToolFinished,
)
from agentskit.flow import Catalog, Flow, FlowResult, NodeResult, Pipeline
from agentskit.flow.hosting import FlowEmit, PipelineProgram, create_listener, import_results
from agentskit.runtime import Agent
from agentskit.runtime.durable import StoredRun, get_program, resume_run

COPY_OF = "copy_of"  # The metadata key with the id of the node run that a copy is to replace.


@dataclass(frozen=True, slots=True)
class Job:
    """An execution, as its executor sees it.

    Attributes:
        run_id: The pipeline run. An execution and its re-runs share it, one at a time.
        previous: The results to start from, if the executor does not have that run.
    """

    execution_id: str
    run_id: str
    pipeline: Pipeline
    input: str
    previous: Sequence[NodeResult]


class Executor(Protocol):
    """Holds and executes the pipeline runs behind the server's executions."""

    async def run(self, job: Job, emit: FlowEmit, /) -> FlowResult:
        """Start or continue the run until it pauses or ends. Events may be repeated.

        The call is cancelled both when the execution is, and when the server stops; in that case
        the next server calls it again.
        """

    async def send_input(self, job: Job, entries: Sequence[InboxEntry], /) -> None:
        """Durably add `entries` to the run's inbox. `run` follows, unless it is under way."""

    async def cancel(self, run_id: str, /) -> None:
        """Stop whatever outlives `run`, and drop unapplied decisions. A re-run may follow.

        It is called until it returns, by the next server too, and a re-run waits for that. The
        run may be paused, finished or unknown.
        """

    async def delete(self, run_id: str, node_runs: Mapping[str, bool] | None, /) -> None:
        """Delete the run, and its node runs whose ids start with a key of `node_runs`, or all.

        Where the value is true, the node run's tool calls stay, and only its answer is deleted.
        """


@dataclass(frozen=True)
class InProcess:
    """Runs executions in the server's own event loop.

    Node runs whose pipeline run is not in the journal, as in a database of schema version 2, have
    its id as their `session`.
    """

    catalog: Catalog
    journal: Journal
    observers: Sequence[Observer] = ()

    async def run(self, job: Job, emit: FlowEmit, /) -> FlowResult:
        """See `Executor`."""
        agents = self.catalog.agents(
            job.pipeline, Agent, journal=self.journal, observers=self.observers
        )
        program = get_program(Flow(job.pipeline, agents, journal=self.journal))
        await self._create_run(job)
        # One server holds the database, so any lease in it is a dead server's.
        result = await resume_run(program, job.run_id, {"takeover": True}, create_listener(emit))
        return cast(FlowResult, result.output)

    async def send_input(self, job: Job, entries: Sequence[InboxEntry], /) -> None:
        """See `Executor`."""
        await self._create_run(job)
        for entry in entries:
            await self.journal.append_input(job.run_id, replace(entry, time=time.time()))

    async def cancel(self, run_id: str, /) -> None:
        """See `Executor`."""
        state, records = await self.journal.load(run_id)
        if state:
            waiting: dict[str, Any] = StoredRun.parse(state, records, 0).log.waiting
            pending = tuple([PendingCall(id, "", {}, reason) for id, reason in waiting.items()])
            result: RunResult[Any] = RunResult(run_id, status="cancelled", pending=pending)
            record = RunFinished(result, key="end", time=time.time())
            state = replace(state, status="cancelled", lease_until=0.0, wake_at=None)
            await self.journal.append(state, [record], expected=records.version)

    async def delete(self, run_id: str, node_runs: Mapping[str, bool] | None, /) -> None:
        """See `Executor`."""
        if node_runs is None:
            await self.journal.delete(session=run_id)
        else:
            for state in await self.journal.runs(parent_id=run_id):
                await self._update_state(state.run_id, parent_id=None, session=run_id)
            await self._restore_copies(run_id)
            for state in await self.journal.runs(session=run_id):
                if state.run_id.startswith(tuple(node_runs)):
                    if any(state.run_id.startswith(key) for key in node_runs if node_runs[key]):
                        await self._copy_tool_calls(state)
                    await self.journal.delete(run_id=state.run_id)
            await self._restore_copies(run_id)
        await self.journal.delete(run_id=run_id)

    async def _copy_tool_calls(self, state: RunState) -> None:
        """Store the node run's records up to its last tool result, if it has one, as a copy."""
        _, records = await self.journal.load(state.run_id)
        if ends := [i + 1 for i, record in enumerate(records) if isinstance(record, ToolFinished)]:
            metadata = {COPY_OF: state.run_id}
            copy = replace(state, run_id=str(uuid4()), status="failed", metadata=metadata)
            await self.journal.append(copy, [*records][: ends[-1]], expected=0)

    async def _restore_copies(self, run_id: str) -> None:
        """Replace each copied node run. A crash at any point leaves its tool results in a copy."""
        for copy in await self.journal.runs(session=run_id):
            if original_id := copy.metadata.get(COPY_OF):
                _, records = await self.journal.load(copy.run_id)
                await self.journal.delete(run_id=original_id)
                _, deleted = await self.journal.load(original_id)
                state = replace(copy, run_id=original_id, metadata={})
                await self.journal.append(state, [*records], expected=deleted.version)
                await self.journal.delete(run_id=copy.run_id)

    async def _create_run(self, job: Job) -> None:
        """Store the run with `job.previous` unless it exists, and attach its node runs to it."""
        state, records = await self.journal.load(job.run_id)
        if state is None:
            now, kind = time.time(), PipelineProgram.kind
            state = RunState(
                job.run_id,
                "queued",
                updated_at=now,
                name=job.pipeline.id,
                kind=kind,
                created_at=now,
            )
            imported = import_results(job.run_id, job.input, job.previous)
            await self.journal.append(state, imported, expected=records.version)
        await self._restore_copies(job.run_id)
        for child in await self.journal.runs(session=job.run_id):
            await self._update_state(child.run_id, parent_id=job.run_id, session=None)

    async def _update_state(self, run_id: str, **changes: Any) -> None:
        state, records = await self.journal.load(run_id)
        if state:
            await self.journal.append(replace(state, **changes), [], expected=records.version)
