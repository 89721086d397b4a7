"""The builder's executor, for workers that serve a `Catalog`."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, cast

from agentskit.core import (
    ConfigError,
    ConflictError,
    InboxEntry,
    PendingCall,
    RunFinished,
    RunResult,
    RunStarted,
    RunState,
    RunStatus,
)
from agentskit.flow import Flow, FlowResult, NodeResult, Pipeline
from agentskit.flow.hosting import FlowEmit, create_listener, import_results

from ._client import RunRequest
from ._connection import Connection
from ._flows import PipelineClient
from ._index import RunIndex
from ._programs import BUILDER_NAME, dump_definition
from ._queue import TaskQueue, stamp_entry
from ._state import Checkpoint, Invocation, WorkflowState


class Job(Protocol):
    """What the builder hands to its executor."""

    @property
    def run_id(self) -> str: ...
    @property
    def pipeline(self) -> Pipeline: ...
    @property
    def input(self) -> str: ...
    @property
    def previous(self) -> Sequence[NodeResult]: ...


class TemporalExecutor:
    """Sends the builder's executions to the workers that serve a `Catalog`.

    An execution goes on while the builder is down, and the next builder joins it.
    """

    def __init__(self, connection: Connection, concurrency: int) -> None:
        self._connection, self._concurrency = connection, concurrency
        self._queue = TaskQueue(connection, BUILDER_NAME)

    async def run(self, job: Job, emit: FlowEmit, /) -> FlowResult:
        """Start, continue or join the job's run, until it pauses or ends."""
        flow = Flow(job.pipeline, _raise_worker_required, concurrency=self._concurrency)
        state = self._create_state(job, "running")
        request = RunRequest(job.run_id, state.invocation, initial_state=state, is_detached=True)
        client = PipelineClient(self._queue, flow)
        result = await client.execute_request(request, create_listener(emit))
        return cast(FlowResult, result.output)

    async def send_input(self, job: Job, entries: Sequence[InboxEntry], /) -> None:
        """Add `entries` to the run's inbox. A run that waits reads them at the next `run`."""

        async def send_entries() -> None:
            inbox = tuple(map(stamp_entry, entries))
            state = replace(self._create_state(job, "cancelled"), inbox=inbox)
            if not await self._queue.start_workflow(state):
                for entry in entries:
                    await self._queue.send_input(job.run_id, entry, wakes=False)

        await self._connection.supervise(send_entries(), None)

    async def cancel(self, run_id: str, /) -> None:
        """Stop the run, and drop its unapplied decisions. A re-run continues its nodes."""

        async def stop_run() -> None:
            with suppress(ConfigError, ConflictError):  # The run is unknown, or has expired.
                await self._queue.stop_run(run_id, None)
                execution_id, state = await self._queue.fetch_execution(run_id)
                if state.status != "completed":
                    changes = {
                        "status": "cancelled",
                        "checkpoint": _drop_decisions(state.checkpoint),
                        "inbox": None,
                    }
                    await self._queue.update_state(run_id, execution_id, changes)

        await self._connection.supervise(stop_run(), self._queue.name)

    async def delete(self, run_id: str, node_runs: Mapping[str, bool] | None, /) -> None:
        """Delete the run. A history cannot be edited, so a single re-run's steps stay in it."""
        if node_runs is None:
            deletion = RunIndex(self._queue).delete_workflows([self._queue.get_workflow_id(run_id)])
            await self._connection.supervise(deletion, None)

    def _create_state(self, job: Job, status: RunStatus) -> WorkflowState:
        records = import_results(job.run_id, job.input, job.previous)
        run = RunState(job.run_id, name=job.pipeline.id, kind="pipeline", created_at=time.time())
        return WorkflowState(
            Checkpoint(run, cast(RunStarted, records[0]), tuple(records)),
            Invocation(os.urandom(16).hex(), is_live=bool(self._connection.redis)),
            dump_definition(job.pipeline, self._concurrency),
            status=status,
        )


def _raise_worker_required(*_: object) -> Any:
    raise ConfigError("Only a worker builds the agents of the builder's pipelines.")


def _drop_decisions(checkpoint: Checkpoint) -> Checkpoint:
    """`checkpoint` with a record of its end, which voids the decisions before it."""
    waiting: dict[str, Any] = checkpoint.load_run().log.waiting
    pending = tuple([PendingCall(call_id, "", {}, reason) for call_id, reason in waiting.items()])
    result: RunResult[Any] = RunResult(checkpoint.state.run_id, status="cancelled", pending=pending)
    record = RunFinished(result, key="end", time=time.time())
    return replace(checkpoint, records=(*checkpoint.records, record))
