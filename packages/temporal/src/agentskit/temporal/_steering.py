"""Steering and forking an agent's runs on Temporal."""

import os
from dataclasses import replace
from typing import Any

from agentskit.core import ConflictError, Message
from agentskit.runtime.durable import StoredRun
from agentskit.runtime.remote import (
    check_accepts_messages,
    create_completed_error,
    create_fork,
    create_message_entry,
)

from ._client import RunClient
from ._state import Checkpoint, Invocation, WorkflowState


async def send_message(
    client: RunClient, run_id: str, message: str | Message, context: Any
) -> None:
    """See `TemporalRuntime.send_message`."""
    queue, program = client.queue, client.program
    state = (await queue.fetch_execution(run_id))[1]
    stored = state.get_checkpoint().load_run()
    check_accepts_messages(stored)
    if program.has_input_guards:
        identity = queue.connection.identify_context(context)
        context = await queue.connection.resolve_context(
            state.invocation.identity if identity is None else identity
        )
    if await queue.send_message(
        run_id, await create_message_entry(program, stored, message, context)
    ):
        return
    check_accepts_messages((await queue.fetch_execution(run_id))[1].get_checkpoint().load_run())
    raise create_completed_error(run_id)


async def fork_run(client: RunClient, run_id: str, step: int) -> str:
    """See `TemporalRuntime.fork_run`. A fork waits as an interrupted run does."""
    state = (await client.queue.fetch_execution(run_id))[1]
    fork = create_fork(client.program, await _load_records(client, state), step)
    await client.queue.start_workflow(
        WorkflowState(
            Checkpoint(
                replace(fork.state, status="cancelled"), fork.log.started, (*fork.log.records,)
            ),
            Invocation(os.urandom(16).hex(), state.invocation.identity),
            is_guarded=True,
            status="cancelled",
        )
    )
    return fork.state.run_id


async def _load_records(client: RunClient, state: WorkflowState) -> StoredRun:
    run_id, checkpoint = state.checkpoint.state.run_id, state.get_checkpoint()
    if state.status == "running":
        queried = await client.queue.query_checkpoint(client.queue.get_workflow_id(run_id))
        checkpoint = queried or checkpoint
    if not checkpoint.records:
        raise ConflictError(
            f"The run {run_id!r} has no steps to fork: no worker has reported any, or it was "
            "completed by a release that did not keep them."
        )
    return checkpoint.load_run()
