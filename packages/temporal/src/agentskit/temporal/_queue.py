"""Requests about the workflows of the runs on one task queue."""

import asyncio
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import TemporalError, WorkflowAlreadyStartedError

from agentskit.core import ConfigError, ConflictError, InboxEntry

from . import _names as names
from ._connection import Connection
from ._following import update_execution, wait_for_execution
from ._payloads import decode_payload, encode_payload
from ._rpc import describe_latest, fetch_input, is_open, request_if_exists, retry_request
from ._signals import address_signal
from ._state import Checkpoint, WorkflowState

QUERY_TIMEOUT_SECONDS = 10

type Execution = tuple[str, WorkflowState]
"""An execution's id, and the state that it started from or, if it has closed, returned."""


class TaskQueue:
    """The task queue of what workers serve under `served_name`. No method limits its own time."""

    def __init__(self, connection: Connection, served_name: str) -> None:
        self.connection = connection
        self.name = names.get_queue_name(connection.prefix, served_name)

    def get_workflow_id(self, run_id: str) -> str:
        """The id of a run's workflow."""
        return names.get_workflow_id(self.name, run_id)

    async def start_workflow(
        self, state: WorkflowState, *, can_reuse_id: bool = False
    ) -> str | None:
        """The id of the new execution, or `None` if the run id is taken."""
        client, policies = await self.connection.get_client(), WorkflowIDReusePolicy
        policy = policies.ALLOW_DUPLICATE if can_reuse_id else policies.REJECT_DUPLICATE
        with suppress(WorkflowAlreadyStartedError):
            handle = await retry_request(
                lambda: client.start_workflow(
                    state.workflow_type,
                    encode_payload(state),
                    id=self.get_workflow_id(state.checkpoint.state.run_id),
                    task_queue=self.name,
                    id_reuse_policy=policy,
                    memo=state.create_memo(),
                )
            )
            return handle.result_run_id
        return None

    async def fetch_execution(self, run_id: str) -> Execution:
        """A run's latest execution. An unknown run raises `ConfigError`."""
        if execution := await self._find_execution(self.get_workflow_id(run_id)):
            return execution
        raise self._create_unknown_run_error(run_id)

    async def find_state(self, workflow_id: str) -> WorkflowState | None:
        """A workflow's latest state, unless it is unknown, was terminated or has expired."""
        with suppress(ConflictError):
            execution = await request_if_exists(partial(self._find_execution, workflow_id))
            return execution[1] if execution else None
        return None

    async def query_checkpoint(self, workflow_id: str) -> Checkpoint | None:
        """The records of a running workflow, if a worker answers."""
        handle = (await self.connection.get_client()).get_workflow_handle(workflow_id)
        with suppress(TemporalError, TimeoutError):
            async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
                payload = await handle.query(names.CHECKPOINT_QUERY, result_type=RawValue)
            return decode_payload(payload)  # type: ignore[no-any-return]
        return None

    async def update_state(
        self, run_id: str, execution_id: str, changes: Mapping[str, Any]
    ) -> Execution:
        """Replace fields of a waiting execution's state. Returns the execution that follows it."""
        client, payload = await self.connection.get_client(), encode_payload(changes)
        return await update_execution(client, self.get_workflow_id(run_id), execution_id, payload)

    async def send_input(self, run_id: str, entry: InboxEntry, *, wakes: bool = True) -> None:
        """Add `entry` to a run's inbox. It `wakes` a paused run; a closed one ignores it."""
        await self._send_signal(run_id, names.INPUT_SIGNAL, (stamp_entry(entry), wakes))

    async def send_message(self, run_id: str, entry: InboxEntry) -> bool:
        """Add a steering message to a run's inbox; `False` if the run has closed.

        The server closes no workflow that has an unhandled signal.
        """
        return await self._send_signal(run_id, names.MESSAGE_SIGNAL, stamp_entry(entry))

    async def send_signal(self, run_id: str, signal: InboxEntry) -> None:
        """Send `signal` to an unfinished run, or through its top-level run to a child."""
        root_id = run_id
        while not (execution := await self._find_execution(self.get_workflow_id(root_id))):
            if not (root_id := root_id.rpartition("/")[0]):
                raise self._create_unknown_run_error(run_id)
        state, child_key = execution[1], f"child{run_id.removeprefix(root_id)}"
        is_finished = state.status == "completed" or state.is_cancelled
        if is_finished or child_key in state.checkpoint.load_run().log.results:
            raise ConflictError(f"The run {run_id!r} has ended, so it takes no signal.")
        entry = stamp_entry(signal if root_id == run_id else address_signal(signal, run_id))
        if not await self._send_signal(root_id, names.INPUT_SIGNAL, (entry, True)):
            raise ConflictError(f"The run {run_id!r} has ended, so it takes no signal.")

    async def fetch_current_execution(self, run_id: str) -> Execution:
        """`fetch_execution`, past a pause that input or a timer is about to end."""
        execution_id, state = await self.fetch_execution(run_id)
        if state.status != "paused":
            return execution_id, state
        client, workflow_id = await self.connection.get_client(), self.get_workflow_id(run_id)
        handle = client.get_workflow_handle(workflow_id, run_id=execution_id)
        if (state.checkpoint.state.wake_at or math.inf) <= time.time() or any(
            event.workflow_execution_signaled_event_attributes.signal_name == names.INPUT_SIGNAL
            for event in (await retry_request(handle.fetch_history)).events
        ):
            return await wait_for_execution(client, workflow_id, execution_id)
        return execution_id, state

    async def detect_failing_tasks(self, run_id: str) -> NoReturn:
        """Raise once workers have failed to advance the run for as long as an outage may last."""
        client, stalled_at = await self.connection.get_client(), None
        while True:
            await asyncio.sleep(self.connection.outage_timeout_seconds / 2)
            latest = await describe_latest(client, self.get_workflow_id(run_id))
            task = latest.raw_description.pending_workflow_task if latest else None
            # A worker that dies fails one attempt too, but then none starts the second.
            if not (latest and task and task.attempt + task.HasField("started_time") > 2):
                stalled_at = None
            elif stalled_at == (stalled_at := (latest.run_id, latest.history_length)):
                raise ConflictError(
                    f"Workers keep failing to replay the run {run_id!r}, probably because its code "
                    "has changed or is not deterministic. Their log has the cause. The run goes "
                    "on once they have its original code; nothing is lost."
                )

    async def stop_run(self, run_id: str, invocation_id: str | None) -> None:
        """Interrupt a run, and wait until it is resumable. `None` stands for any invocation."""
        await self._send_signal(run_id, names.STOP_SIGNAL, invocation_id)
        execution_id, state = await self.fetch_execution(run_id)
        if state.status == "running" and invocation_id in {None, state.invocation.id}:
            await self.wait_for_end(run_id, execution_id)

    async def wait_for_end(self, run_id: str, execution_id: str) -> WorkflowState:
        """The state in which a run next ends or waits."""
        while True:
            execution_id, state = await self._wait_for_execution(run_id, execution_id)
            if state.status != "running":
                return state

    async def cancel_run(self, run_id: str) -> None:
        """End an unfinished run and its children for good, and wait until they have ended."""
        execution_id, state = await self.fetch_execution(run_id)
        await self.send_input(run_id, InboxEntry("cancel"))
        while not state.is_cancelled:
            if state.status == "completed":
                raise ConflictError(f"The run {run_id!r} is completed, so it cannot be cancelled.")
            execution_id, state = await self._wait_for_execution(run_id, execution_id)

    async def _wait_for_execution(self, run_id: str, execution_id: str) -> Execution:
        client = await self.connection.get_client()
        return await wait_for_execution(client, self.get_workflow_id(run_id), execution_id)

    async def _find_execution(self, workflow_id: str) -> Execution | None:
        client = await self.connection.get_client()
        if (latest := await describe_latest(client, workflow_id)) is None:
            return None
        if not is_open(latest):
            return await wait_for_execution(client, workflow_id, latest.run_id)
        return latest.run_id, decode_payload(await fetch_input(client, workflow_id, latest.run_id))

    async def _send_signal(self, run_id: str, name: str, value: Any) -> bool:
        client = await self.connection.get_client()
        handle = client.get_workflow_handle(self.get_workflow_id(run_id))

        async def send() -> bool:
            await handle.signal(name, encode_payload(value))
            return True

        return bool(await request_if_exists(send))

    def _create_unknown_run_error(self, run_id: str) -> ConfigError:
        return ConfigError(f"Temporal has no run {run_id!r} on {self.name!r}. Check the id.")


def stamp_entry(entry: InboxEntry) -> InboxEntry:
    """`entry` with its time, and a key by which a repeated delivery is recognized."""
    return replace(entry, key=f"input/{os.urandom(8).hex()}", time=time.time())
