"""Forking: a new run that starts with a copy of another run's first steps.

The copied records are followed by the record "fork", which names their origin; see `RunLog`.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import replace

from agentskit.core import (
    ApprovalDecided,
    ApprovalRequested,
    ConfigError,
    ConflictError,
    Corrected,
    Done,
    InboxEntry,
    MessageReceived,
    OperationFinished,
    Record,
    Retrieved,
    RunFailed,
    RunFinished,
    RunStarted,
    RunState,
)

from ._system_prompt import is_agent_prompt
from ._transcripts import restore_turn
from .durable import Program, RunLog, StoredRun, get_journal, load_run


async def fork_run(program: Program, run_id: str, step: int) -> str:
    """See `Agent.fork_run`."""
    fork = create_fork(program, await load_run(program, run_id), step)
    await get_journal(program).append(fork.state, fork.log.records, expected=0)
    return fork.state.run_id


def create_fork(program: Program, original: StoredRun, step: int) -> StoredRun:
    """A run with the first `step` replies of `original`. No worker starts it before `resume`."""
    log, now, fork_id = original.log, time.time(), os.urandom(16).hex()
    _check_step(log, step)
    chat_turn = log.started.chat_turn
    # The fork reads the session up to the turn of the first run in its line.
    first_turn = log.fork or {
        "turn_id": original.state.run_id,
        "turn_created_at": original.state.created_at,
        "edit_index": chat_turn and chat_turn.edit_index,
    }
    origin = {**first_turn, "run_id": original.state.run_id, "step": step}
    started = RunStarted(fork_id, log.started.messages, False, log.history, log.option_names)
    records = [
        replace(started, key="submit", time=now),
        # A record of format 1 has no time, and would be converted again.
        *[record if record.time else replace(record, time=now) for record in _select(log, step)],
        OperationFinished(origin, key="fork", time=now),
    ]
    state = RunState(
        fork_id,
        "queued",
        original.state.session,
        updated_at=now,
        name=program.name,
        kind=program.kind,
        metadata=original.state.metadata,
        created_at=now,
    )
    return StoredRun(state, RunLog(started, records), records)


def _check_step(log: RunLog, step: int) -> None:
    run_id, turn = log.started.run_id, restore_turn(log)
    # Without its result, a call that has started would run a second time in the fork.
    started_calls = [call.name for call in turn.open_calls() if f"tool/{call.id}" in log.intents]
    last_step = turn.steps - bool(started_calls)
    if type(step) is not int or not 0 <= step <= last_step:
        cause = f" Its call of {started_calls[0]!r} has no result yet." if started_calls else ""
        raise ConfigError(
            f"The run {run_id!r} cannot be forked at step={step!r}. Pass a step from 0 to "
            f"{last_step}.{cause}"
        )
    undone_ids = {key.split("/")[1] for key in log.intents if key.startswith("undo/")}
    for index, reply in enumerate(_list_replies(log.records)[:step]):
        if any(call.id in undone_ids for call in reply.message.tool_calls):
            raise ConflictError(
                f"Step {index + 1} of the run {run_id!r} was undone, so its results no longer "
                f"hold. Pass a step from 0 to {index}."
            )


def _select(log: RunLog, step: int) -> list[Record]:
    """The records up to reply `step` and its results, without those of the run's lifecycle."""
    records: list[Record] = []
    reply_count = 0
    for record in log.records:
        reply_count += isinstance(record, Done)
        if reply_count > step or record.key == "undo":
            break
        if isinstance(record, RunStarted | RunFinished | RunFailed | InboxEntry):
            continue
        if isinstance(record, Corrected | MessageReceived | Retrieved) and reply_count == step:
            continue  # It is input to the next reply.
        if is_agent_prompt(log, record.key):
            continue
        if record.key not in {"fork", "worker"} and not _is_open_approval(log, record):
            records.append(record)
    return records


def _is_open_approval(log: RunLog, record: Record) -> bool:
    """A call without a result is a new call in the fork, and needs its own approval."""
    call_id = record.key.partition("/")[2]
    is_approval = isinstance(record, ApprovalRequested | ApprovalDecided)
    return is_approval and f"tool/{call_id}" not in log.results


def _list_replies(records: Sequence[Record]) -> list[Done]:
    return [record for record in records if isinstance(record, Done)]
