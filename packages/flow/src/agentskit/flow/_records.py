"""A node's result as a record of the run, and a run's events as those of a pipeline."""

import time
from collections.abc import Iterable
from dataclasses import asdict, fields, replace
from typing import Any

from agentskit.core import (
    Delegated,
    Emit,
    Event,
    InboxEntry,
    Message,
    OperationFinished,
    OperationStarted,
    Record,
    RunStarted,
    Usage,
)
from agentskit.runtime.durable import RunLog, convert_node_result

from ._results import (
    FlowEmit,
    NodeEvent,
    NodeFinished,
    NodeResult,
    NodeStarted,
    NodeTask,
    Pending,
    create_result,
    parse_task_id,
)

RETRY_SIGNAL = InboxEntry("signal", "retry")
"""In a run's inbox, it makes the nodes that had failed before it run again."""

_FIELD_DEFAULTS = [(field.name, field.default) for field in fields(NodeResult)]
_UNKNOWN_OUTCOME_TEXT = (
    "Its function was interrupted, and may have taken effect. "
    "Give its result, or deny it and then resume to run it again."
)


def get_step_key(node_id: str, digest: str) -> str:
    """The key of a node's intent and result."""
    return f"node/{node_id}/{digest}"


def encode_result(result: NodeResult) -> OperationFinished:
    """`result` as a record, without the fields that are at their defaults."""
    value: dict[str, Any] = {
        name: item
        for name, default in _FIELD_DEFAULTS
        if (item := getattr(result, name)) is not default
    }
    if "usage" in value:
        value["usage"] = asdict(result.usage)
    if "pending" in value:
        value["pending"] = [asdict(item) for item in result.pending]
    return OperationFinished(value, result.status == "failed")


def decode_result(record: OperationFinished, **changes: Any) -> NodeResult:
    """The inverse of `encode_result`."""
    value = record.value | changes
    value["usage"] = Usage(**value.get("usage", {}))
    value["pending"] = tuple([_decode_pending(item) for item in value.get("pending", ())])
    if "untrusted_sources" in value:
        value["untrusted_sources"] = tuple(value["untrusted_sources"])
    return NodeResult(**value)


def _decode_pending(item: dict[str, Any]) -> Pending:
    targets, sources = item.get("new_targets", ()), item.get("untrusted_sources", ())
    return replace(Pending(**item), new_targets=tuple(targets), untrusted_sources=tuple(sources))


def find_result(log: RunLog, task: NodeTask) -> NodeResult | None:
    """The recorded result of `task`. An interrupted function's outcome is unknown."""
    key = get_step_key(task.node.id, task.key)
    if record := log.results.get(key):
        return decode_result(record)
    return create_unknown_outcome(task) if key in log.intents and not task.node.retries else None


def create_unknown_outcome(task: NodeTask) -> NodeResult:
    """The result of a function that started and never returned."""
    pending = Pending(task.id, task.node.id, "outcome unknown", _UNKNOWN_OUTCOME_TEXT)
    return create_result(task, "paused", pending=(pending,), attempts=1)


def import_results(
    run_id: str, input: str, results: Iterable[NodeResult], had_context: bool = False
) -> list[Record]:
    """The records of a run that has `results`, for one that no journal holds."""
    option_names = ("context",) if had_context else ()
    records: list[Record] = [RunStarted(run_id, (Message.user(input),), options=option_names)]
    for result in results:
        records += convert_node_result(encode_result(result).value)
    now = time.time()
    return [replace(record, time=now) for record in records]


def create_listener(emit: FlowEmit) -> Emit:
    """A listener for a pipeline's run that passes each node's events to `emit`."""

    async def handle_event(event: Event) -> None:
        match event:
            case Delegated(task_id, agent_event):
                node_id, iteration, index = parse_task_id(task_id)
                await emit(NodeEvent(node_id, agent_event, iteration, index))
            case OperationStarted(call):
                node_id, iteration, index = parse_task_id(call.id)
                attempt, key = call.arguments["attempt"], call.arguments["key"]
                await emit(NodeStarted(node_id, attempt, key, iteration, index))
            case OperationFinished():
                await emit(NodeFinished(decode_result(event)))

    return handle_event
