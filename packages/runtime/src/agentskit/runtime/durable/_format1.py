"""Converts the records of format version 1, which have no keys, as they are loaded.

The stored records are never rewritten. A run that has been resumed since has newer ones after them.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import (
    ApprovalDecided,
    ApprovalRequested,
    ChatTurn,
    ChildFinished,
    Compacted,
    Delegated,
    Done,
    Event,
    InboxEntry,
    OperationFinished,
    PendingCall,
    Record,
    Retrieved,
    RunFailed,
    RunStarted,
    RunStatus,
    StepStarted,
    ToolFinished,
    ToolProgress,
    ToolStarted,
)

_EDIT_ID = re.compile(r"[0-9a-f]{32}-edit-(\d+)-(\d+)")


def convert_records(records: Sequence[Event], status: RunStatus) -> Iterator[Record]:
    """A run's records in the current format."""
    for record in records:
        match record:
            case Record() if record.time:
                yield record
            case RunStarted(run_id, resumed=False) if edit := _EDIT_ID.fullmatch(run_id):
                yield replace(record, chat_turn=ChatTurn(int(edit[1]), int(edit[2])))
            case ToolStarted(call):
                yield replace(record, key=f"tool/{call.id}")
            case ToolFinished(result):
                yield replace(record, key=f"tool/{result.call_id}")
            case ApprovalRequested(call):
                yield replace(record, key=f"approval-request/{call.id}")
            case ApprovalDecided(call_id):
                yield replace(record, key=f"approval/{call_id}")
            case Compacted():
                yield replace(record, key="compaction")
            case Retrieved():
                yield replace(record, key="sources")
            case StepStarted():
                yield replace(record, key="request")
            case ToolProgress(_, {"flow": 1, "result": node_result}):
                yield from convert_node_result(node_result)
            case Delegated(call_id):
                yield from _convert_delegated(call_id, record)
            case Record():
                yield record
    # `cancel` voided the pending calls, whereas a cancelled task recorded its error.
    last = records[-1] if records and status == "cancelled" else None
    if isinstance(last, Record) and not (last.time or isinstance(last, RunFailed | RunStarted)):
        yield InboxEntry("cancel")


def convert_node_result(result: Mapping[str, Any]) -> Iterator[Record]:
    """The records of a pipeline's node, from the JSON of its `NodeResult`."""
    key = f"node/{result['node_id']}/{result['key']}"
    yield OperationFinished(result, result["status"] == "failed", key=key)
    yield ApprovalDecided(result["node_id"], result["status"] == "completed")
    for item in result.get("pending", ()):
        call = PendingCall(item["id"], item["tool"] or "", item["arguments"], item["reason"])
        yield ApprovalRequested(call, key=f"approval-request/{call.id}")


def detect_kind(records: Sequence[Event]) -> str:
    """The kind of a run whose state has none. Only a pipeline stored `ToolProgress`."""
    return "pipeline" if len(records) > 1 and isinstance(records[1], ToolProgress) else "agent"


def extract_child_records(records: Sequence[Event], call_id: str) -> list[Event]:
    """The records of a delegate, which were nested in those of its parent."""
    return [r.event for r in records if isinstance(r, Delegated) and r.call_id == call_id]


def _convert_delegated(call_id: str, event: Event) -> Iterator[Record]:
    while isinstance(event, Delegated):
        event = event.event
    if isinstance(event, Done) or (isinstance(event, Compacted) and event.usage.total_tokens):
        yield ChildFinished(None, ((event.model, event.usage),), key=f"child/{call_id}")
