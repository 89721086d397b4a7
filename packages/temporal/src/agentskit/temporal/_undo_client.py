"""Undoing a run from outside.

Each `undo_run` is a workflow of its own, which starts from the records that the one before it has
returned. Their ids are numbered and never reused, so no two start from the same records.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import count

from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from agentskit.core import ConfigError, ConflictError
from agentskit.runtime.durable import UndoReport, decode_report

from ._following import wait_for_execution
from ._names import UNDO_WORKFLOW
from ._payloads import encode_payload
from ._queue import TaskQueue
from ._rpc import describe_latest, retry_request
from ._state import Checkpoint, Invocation, WorkflowState

MAX_REVERSALS = 2500  # With reconciliation, each takes up to 18 of a history's 51,200 events.


async def undo_run(
    queue: TaskQueue,
    run_id: str,
    invocation: Invocation,
    retry_ids: Collection[str],
    is_dry_run: bool,
) -> UndoReport:
    """See `TemporalRunManager.undo_run`."""
    _, state = await queue.fetch_execution(run_id)
    _check_undoable(state, invocation)
    if is_dry_run or retry_ids:  # The plan validates `retry_ids` before anything is changed.
        _, latest = await _fetch_latest_undo(queue, state)
        workflow_id = _get_undo_id(queue, state, f"plan-{os.urandom(8).hex()}")
        await _start_undo(
            queue, workflow_id, replace(latest, invocation=invocation), retry_ids, True
        )
        plan = _get_report(await _wait_for_undo(queue, workflow_id))
        if is_dry_run:
            return plan
    if state.status != "completed" and not state.is_cancelled:
        await queue.cancel_run(run_id)
        _, state = await queue.fetch_execution(run_id)
    index, latest = await _fetch_latest_undo(queue, state)
    workflow_id = _get_undo_id(queue, state, index)
    # If another caller has just started it, that one's report is this caller's too.
    await _start_undo(queue, workflow_id, replace(latest, invocation=invocation), retry_ids, False)
    return _get_report(await _wait_for_undo(queue, workflow_id))


async def is_undone(queue: TaskQueue, state: WorkflowState) -> bool:
    """Whether `undo_run` was called for the run."""
    client = await queue.connection.get_client()
    return await describe_latest(client, _get_undo_id(queue, state, 0)) is not None


def _check_undoable(state: WorkflowState, invocation: Invocation) -> None:
    checkpoint = state.checkpoint
    run_id = checkpoint.state.run_id
    if state.status == "running":
        raise ConflictError(f"The run {run_id!r} is running. Wait for it, or `cancel` it first.")
    if state.invocation.identity is not None and invocation.identity is None:
        raise ConfigError(f"The run {run_id!r} was given context=. Give that again to undo it.")
    if state.has_effects and not checkpoint.records:
        raise ConfigError(
            f"The run {run_id!r} was completed by an earlier version, which kept no records."
        )
    if (effect_count := _count_tracked_effects(checkpoint)) > MAX_REVERSALS:
        raise ConfigError(
            f"The run {run_id!r} has {effect_count:,} effects with undo= or reconcile=. On "
            f"Temporal, undo_run takes at most {MAX_REVERSALS:,}."
        )


def _count_tracked_effects(checkpoint: Checkpoint) -> int:
    keys = {record.key for record in checkpoint.records if record.key.startswith("attempt/")}
    return len(keys) + sum(map(_count_tracked_effects, filter(None, checkpoint.children.values())))


async def _fetch_latest_undo(queue: TaskQueue, state: WorkflowState) -> tuple[int, WorkflowState]:
    """The number of earlier undos, and the state after the last. One under way is waited for."""
    client = await queue.connection.get_client()
    for index in count():
        if not await describe_latest(client, _get_undo_id(queue, state, index)):
            break
    if index:
        state = await _wait_for_undo(queue, _get_undo_id(queue, state, index - 1))
    return index, replace(state, outcome=None, events=())


async def _start_undo(
    queue: TaskQueue,
    workflow_id: str,
    state: WorkflowState,
    retry_ids: Collection[str],
    is_dry_run: bool,
) -> None:
    client = await queue.connection.get_client()
    with suppress(WorkflowAlreadyStartedError):
        await retry_request(
            lambda: client.start_workflow(
                UNDO_WORKFLOW,
                encode_payload((state, tuple(retry_ids), is_dry_run)),
                id=workflow_id,
                task_queue=queue.name,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        )


async def _wait_for_undo(queue: TaskQueue, workflow_id: str) -> WorkflowState:
    return (await wait_for_execution(await queue.connection.get_client(), workflow_id, ""))[1]


def _get_report(state: WorkflowState) -> UndoReport:
    if isinstance(state.outcome, Exception):
        raise state.outcome
    return decode_report(state.checkpoint.state.run_id, state.outcome)


def _get_undo_id(queue: TaskQueue, state: WorkflowState, suffix: object) -> str:
    """The time tells a run from an expired one that had the same id."""
    run = state.checkpoint.state
    return f"{queue.get_workflow_id(run.run_id)}|undo-{run.created_at:.3f}-{suffix}"
