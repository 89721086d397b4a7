"""Finding runs by session, status or metadata, and deleting them.

Temporal's listings lag by a moment, and can select by no field of ours. So a session's chat turns
are also named in the memo of a small workflow, which one request reads consistently.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import Any

from temporalio import workflow
from temporalio.api.common.v1 import WorkflowExecution as ExecutionReference
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy

from agentskit.core import ChatMemory
from agentskit.runtime.durable import find_tagged_sessions
from agentskit.runtime.remote import MAX_RECENT_RUNS

from . import _names as names
from ._blobs import FIRST_CHECK_DELAY, wait_until_closed
from ._queue import TaskQueue
from ._rpc import describe_latest, request_if_exists, retry_request
from ._state import Checkpoint, WorkflowState

MAX_REMEMBERED_PAUSES = 256
LISTING_POLL_SECONDS = 0.05


@workflow.defn(name=names.INDEX_WORKFLOW)
class IndexWorkflow:
    """Holds a memo."""

    @workflow.run
    async def run(self, workflow_id: str) -> None:
        """Stay open for as long as the run that the memo names first."""
        await wait_until_closed(workflow_id)


class RunIndex:
    """Finds the runs on one task queue. No method limits its own time."""

    def __init__(self, queue: TaskQueue) -> None:
        self._connection, self._queue = queue.connection, queue
        # A caller expects to find a run that it has just seen pause, before any listing has it.
        self._paused_sessions: dict[str, str | None] = {}

    def remember_pause(self, workflow_id: str, session: str | None) -> None:
        """Note a run that has just paused."""
        if len(self._paused_sessions) >= MAX_REMEMBERED_PAUSES:
            del self._paused_sessions[next(iter(self._paused_sessions))]
        self._paused_sessions[workflow_id] = session

    async def list_paused(self, session: str | None) -> list[WorkflowState]:
        """The runs that are paused, newest first."""
        executions = await _list_executions(
            await self._connection.get_client(),
            f"TaskQueue = '{self._queue.name}' AND WorkflowType = '{names.PAUSED_WORKFLOW}' "
            "AND ExecutionStatus = 'Running'",
        )
        executions.sort(key=lambda execution: execution.start_time, reverse=True)
        listed = {each.id: await each.memo_value("session", None) for each in executions}
        unlisted = {k: v for k, v in reversed(self._paused_sessions.items()) if k not in listed}
        states = []
        for workflow_id, run_session in (unlisted | listed).items():
            if session in {None, run_session}:
                if (
                    state := await self._queue.find_state(workflow_id)
                ) and state.status == "paused":
                    states.append(state)
                else:
                    self._paused_sessions.pop(workflow_id, None)
        return states

    async def load_latest_turn(self, session: str) -> Checkpoint | None:
        """The session's latest chat turn that was accepted, as it stands."""
        for workflow_id in await self._list_turn_ids(session):
            state = await self._queue.find_state(workflow_id)
            if state is None or state.checkpoint.state.session != session:
                continue  # Its start failed.
            if state.status == "running":
                return await self._queue.query_checkpoint(workflow_id) or state.get_checkpoint()
            if state.checkpoint.records or state.status == "cancelled":  # Else a guard refused it.
                return state.get_checkpoint()
        return None

    async def _list_turn_ids(self, session: str) -> list[str]:
        client = await self._connection.get_client()
        latest = await describe_latest(client, self._get_index_id(session))
        if latest is None or latest.status == WorkflowExecutionStatus.TERMINATED:
            return []
        return await latest.memo_value("workflow_ids", [])  # type: ignore[no-any-return]

    async def add_turn(self, session: str, workflow_id: str) -> None:
        """Name a chat turn before it starts, so that no crash can hide it."""
        workflow_ids = [workflow_id, *await self._list_turn_ids(session)][:MAX_RECENT_RUNS]
        memo = {"session": session, "workflow_ids": workflow_ids}
        await self._start_index(self._get_index_id(session), workflow_id, memo)

    async def erase_data(
        self, session: str | None, metadata: Mapping[str, str], memory: ChatMemory | None
    ) -> None:
        """Delete the runs that match on any task queue of the prefix, and their sessions."""
        runs: dict[str, str | None] = {}
        indexes: dict[str, str] = {}
        for execution in await self._scan_workflows():
            if "session" not in (memo := await execution.memo()):
                continue  # It is a child or a blob.
            if execution.workflow_type == names.INDEX_WORKFLOW:
                indexes[execution.id] = memo["session"]
            elif session in {None, memo["session"]} and (
                metadata.items() <= memo.get("metadata", {}).items()
            ):
                runs[execution.id] = memo["session"]
        sessions = {name for name in (runs.values() if metadata else [session]) if name is not None}
        sessions |= await find_tagged_sessions(memory, session, metadata)
        workflow_ids = [*(key for key, name in indexes.items() if name in sessions), *runs]
        # The runs end first, so that none stores its turn after the history was cleared. They
        # name the sessions, so they are deleted last: an interrupted call can be repeated.
        await self._terminate_workflows(workflow_ids)
        for name in sessions:
            if memory:
                await memory.clear(name)
        await self.delete_workflows(workflow_ids)

    async def erase_finished(self, before: float) -> None:
        """Delete the runs that ended or failed before a Unix time, on any queue of the prefix."""
        executions = sorted(await self._scan_workflows(), key=lambda each: each.start_time)
        workflow_ids = []
        for workflow_id, latest in {each.id: each for each in executions}.items():
            is_stopped = latest.workflow_type == names.STOPPED_WORKFLOW
            ended_at = latest.close_time or (latest.start_time if is_stopped else None)
            is_continued = latest.status == WorkflowExecutionStatus.CONTINUED_AS_NEW
            is_root = workflow_id == names.get_root_id(workflow_id)
            if is_root and not is_continued and ended_at and ended_at.timestamp() < before:
                workflow_ids.append(workflow_id)
        await self.delete_workflows(workflow_ids)

    async def delete_workflows(self, workflow_ids: Sequence[str]) -> None:
        """Delete every execution of these workflows, with their children and blobs."""
        client = await self._connection.get_client()
        await self._wait_for_listing(client)
        for root_id in workflow_ids:
            executions = await _list_executions(client, f"WorkflowId STARTS_WITH '{root_id}'")
            for execution in sorted(executions, key=lambda execution: execution.id == root_id):
                if names.get_root_id(execution.id) == root_id:
                    await _delete_execution(client, execution.id, execution.run_id)

    async def _terminate_workflows(self, workflow_ids: Sequence[str]) -> None:
        client = await self._connection.get_client()
        for workflow_id in workflow_ids:
            await request_if_exists(client.get_workflow_handle(workflow_id).terminate)

    async def _scan_workflows(self) -> list[WorkflowExecution]:
        client, prefix = await self._connection.get_client(), self._connection.prefix
        await self._wait_for_listing(client)
        conditions = [
            f"TaskQueue STARTS_WITH '{names.get_queue_name(prefix, kind)}'"
            for kind in ("agent.", "flow.", "workflow.", "builder")
        ]
        # A long name is hashed, and may have lost its prefix.
        conditions.append(f"TaskQueue = '{self._queue.name}'")
        return await _list_executions(client, " OR ".join(conditions))

    async def _wait_for_listing(self, client: Client) -> None:
        """Wait until listings have caught up, by starting a workflow and looking for it."""
        marker_id = f"{self._queue.name}/marker:{os.urandom(16).hex()}"
        await self._start_index(marker_id, marker_id, {})
        try:
            while not await _list_executions(client, f"WorkflowId = '{marker_id}'"):
                await asyncio.sleep(LISTING_POLL_SECONDS)
        finally:
            await _delete_execution(client, marker_id, "")

    async def _start_index(self, index_id: str, workflow_id: str, memo: dict[str, Any]) -> None:
        client = await self._connection.get_client()
        await retry_request(
            lambda: client.start_workflow(
                IndexWorkflow.run,
                workflow_id,
                id=index_id,
                task_queue=self._queue.name,
                id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
                start_delay=FIRST_CHECK_DELAY,
                memo=memo,
            )
        )

    def _get_index_id(self, session: str) -> str:
        return f"{self._queue.name}/session:{sha256(ascii(session).encode()).hexdigest()}"


async def _list_executions(client: Client, query: str) -> list[WorkflowExecution]:
    async def read_pages() -> list[WorkflowExecution]:
        return [execution async for execution in client.list_workflows(query)]

    return await retry_request(read_pages)


async def _delete_execution(client: Client, workflow_id: str, execution_id: str) -> None:
    reference = ExecutionReference(workflow_id=workflow_id, run_id=execution_id)
    request = DeleteWorkflowExecutionRequest(
        namespace=client.namespace, workflow_execution=reference
    )
    await request_if_exists(partial(client.workflow_service.delete_workflow_execution, request))
