"""An agent's turn, rebuilt from its records and described for a model."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, cast

from agentskit.core import (
    ApprovalDecided,
    ApprovalRequested,
    ChildFinished,
    Message,
    OperationStarted,
    RunFinished,
    RunResult,
    RunStarted,
    ToolCall,
    ToolFinished,
    ToolResult,
    ToolStarted,
    codec,
)
from agentskit.core.loop import Turn

from ._sizes import format_part, truncate_result
from .durable import RunLog

MAX_DESCRIBED_RESULT_CHARS = 200
ACTIVE_AGENT_KEY = "agent"
GUARDED_TASK_KEY = "guarded-task"

# These say nothing about the turn, and come between the results of one reply.
_STATUS_RECORDS = (
    ToolStarted,
    ApprovalRequested,
    ApprovalDecided,
    RunStarted,
    RunFinished,
    OperationStarted,
    ChildFinished,
)


def restore_task(log: RunLog) -> tuple[Message, ...]:
    """The task, with any rewrite by the input guards of an agent that it was handed to."""
    recorded = log.results.get(GUARDED_TASK_KEY)
    return tuple(map(codec.decode, recorded.value)) if recorded else log.started.messages


def restore_turn(log: RunLog) -> Turn:
    """The turn as far as it is recorded."""
    turn = Turn(log.started.run_id, list(restore_task(log)))
    records = [record for record in log.records if not isinstance(record, _STATUS_RECORDS)]
    for record_type, group in groupby(records, type):
        if record_type is ToolFinished:  # One at a time, parallel calls would be quadratic.
            turn.add_results([cast(ToolFinished, record).result for record in group])
        else:
            for record in group:
                turn.apply(record)
    return turn


def restore_agent_result(log: RunLog, entry_name: str) -> RunResult[Any]:
    """The work so far, in a run of the agent `entry_name`."""
    activated = log.results.get(ACTIVE_AGENT_KEY)
    name = activated.name if activated else entry_name
    return restore_turn(log).result(agent_name=name, queued=list_unread_messages(log))


def list_unread_messages(log: RunLog) -> tuple[Message, ...]:
    """The steering messages that the run has yet to read."""
    return tuple([codec.decode(entry.value["message"]) for entry in log.unread_messages.values()])


def describe_calls(messages: Sequence[Message]) -> str:
    """The calls in `messages`. A model that is not told about them would make them again."""
    results = {
        part.call_id: part
        for message in messages
        for part in message.parts
        if isinstance(part, ToolResult)
    }
    calls = [call for message in messages for call in message.tool_calls]
    return format_calls((call, results.get(call.id)) for call in calls)


def format_calls(calls: Iterable[tuple[ToolCall, ToolResult | None]]) -> str:
    """A paragraph with each call and the start of its result; empty if there are no calls."""
    lines = [
        f"\n{format_part(call)}: {truncate_result(result, MAX_DESCRIBED_RESULT_CHARS).text}"
        if result
        else f"\n{format_part(call)}: No result; it may have taken effect."
        for call, result in calls
    ]
    return "".join(["\nIt had made these calls, which were not undone:", *lines]) if lines else ""
