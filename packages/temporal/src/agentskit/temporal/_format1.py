"""Converts the state of a run that waits in a payload of format version 1."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from types import SimpleNamespace
from typing import Any

from agentskit.core import (
    Delegated,
    Event,
    Message,
    OperationStarted,
    Record,
    RunResult,
    RunStarted,
    RunState,
    RunStatus,
    ToolCall,
    Usage,
)
from agentskit.runtime.durable import convert_node_result, convert_records, extract_child_records

from ._state import Checkpoint, Invocation, WorkflowState


def convert_object(tag: str, fields: Mapping[str, Any]) -> Any:
    """A tagged object whose `fields` are decoded. Only a "State" has a class today."""
    value = SimpleNamespace(**fields)
    if tag != "State":
        return value
    invocation = Invocation(value.ticket.id, value.ticket.identity)
    work, status, outcome, definition = value.work, value.status, value.outcome, None
    if hasattr(work, "pipeline"):
        checkpoint = _convert_pipeline(work, status, invocation.identity is not None)
        definition = json.dumps({"pipeline": work.pipeline, "concurrency": work.concurrency})
        if isinstance(outcome, SimpleNamespace):
            outcome = RunResult(work.run_id, outcome.output, status=status)
    else:
        old = work.checkpoint
        checkpoint = _convert_checkpoint(old.opening, old.records, old.session, status)
        checkpoint = replace(checkpoint, state=replace(checkpoint.state, duration=old.seconds))
    return WorkflowState(checkpoint, invocation, definition, status=status, outcome=outcome)


def _convert_pipeline(work: Any, status: RunStatus, has_context: bool) -> Checkpoint:
    options = ("context",) if has_context else ()
    started = RunStarted(work.run_id, (Message.user(work.input),), options=options)
    records: list[Record] = [started]
    children = {}
    for run_id, old in work.checkpoints.items():
        children[run_id] = _convert_checkpoint(old.opening, old.records, None, "paused")
        key = run_id.removeprefix(f"{work.run_id}/")
        node_id = key.partition("/")[0]
        call = ToolCall(node_id, node_id, {"run_id": run_id})
        records.append(OperationStarted(call, key=f"child/{key}"))
    for result in work.results:
        text = json.dumps(result, default=lambda v: asdict(v) if isinstance(v, Usage) else vars(v))
        records += convert_node_result(json.loads(text))
    return Checkpoint(RunState(work.run_id, status), started, tuple(records), children)


def _convert_checkpoint(
    started: Any, records: Sequence[Event], session: str | None, status: RunStatus
) -> Checkpoint:
    assert isinstance(started, RunStarted)
    children = {}
    for call_id in dict.fromkeys(r.call_id for r in records if isinstance(r, Delegated)):
        child_records = extract_child_records(records, call_id)
        child = _convert_checkpoint(child_records[0], child_records, session, "paused")
        children[child.state.run_id] = child
    state = RunState(started.run_id, status, session)
    return Checkpoint(state, started, tuple(convert_records(records, status)), children)
