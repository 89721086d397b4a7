"""Formats a journal's runs as lines without control characters."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from agentskit.core import (
    ApprovalDecided,
    ApprovalRequested,
    Compacted,
    Corrected,
    Delegated,
    Done,
    Event,
    InboxEntry,
    Message,
    MessageReceived,
    OperationAborted,
    OperationFinished,
    OperationStarted,
    PendingCall,
    Retrieved,
    RunFailed,
    RunFinished,
    RunStarted,
    RunState,
    StepStarted,
    ToolCall,
    ToolFinished,
    ToolProgress,
    ToolResult,
    codec,
)
from agentskit.runtime.durable import convert_records, get_child_id, get_pending_calls, get_status

from ._run_queries import RunTree
from ._terminal import format_new_targets, inert, one_line

_MAX_ENTRY_WIDTH = 160
_INDENT = "    "
_MAX_UNIX_TIME = 32_503_680_000  # The year 3000. A later timer may overflow `localtime`.


def format_table(runs: Sequence[tuple[RunState, str]]) -> Iterator[str]:
    """One row for each run and its task."""
    rows = [("RUN", "STATUS", "UPDATED", "SESSION", "TASK", "NAME", "TOKENS", "COST")]
    rows += [
        (
            one_line(state.run_id),
            get_status(state),
            _format_time(state.updated_at),
            one_line(state.session or "-", 24),
            one_line(task, 40) or "-",
            one_line(state.name or "-", 24),
            f"{state.usage.total_tokens:,}",
            "-" if state.cost is None else f"{state.cost:.4f}",
        )
        for state, task in runs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths, strict=False)).rstrip()


def format_run(run: RunTree, full: bool) -> Iterator[str]:
    """What a run and its children did, in order. Without `full`, each entry is one line."""
    state = run.state
    details = [get_status(state), f"{state.duration:.1f} s"]
    details += [f"{state.kind} {state.name}"] if state.name else []
    details += [] if state.session is None else [f"session {state.session}"]
    details += [f"{key}={value}" for key, value in state.metadata.items()]
    yield one_line(f"Run {state.run_id}: {', '.join(details)}")
    yield from _format_records(run, full, "")
    yield from format_pending_calls(get_pending_calls(state, run.records))
    if state.status == "paused" and state.wake_at is not None:
        yield f"{'wakes':<10} {_format_time(state.wake_at)}"


def encode_run(run: RunTree) -> dict[str, Any]:
    """A run's state, records and children, as JSON."""
    return asdict(run.state) | {
        "status": get_status(run.state),
        "records": [*map(codec.encode, run.records)],
        "children": [*map(encode_run, run.children.values())],
        "error": run.error,
    }


def format_pending_calls(pending: Sequence[PendingCall]) -> Iterator[str]:
    """Each pending call with all its arguments, since they are what gets approved."""
    for call in pending:
        yield f"{'waiting':<10} {format_call(call)} ({call.reason})"
        yield from format_new_targets(call.new_targets, call.untrusted_sources)


def format_call(call: ToolCall | PendingCall) -> str:
    """A call on one line. JSON shows control characters as escapes, so nothing is hidden."""
    arguments = inert(_format_json(getattr(call, "malformed", None) or call.arguments))
    return f"{one_line(call.name)} {arguments} [{one_line(call.id)}]".lstrip()


def _format_records(run: RunTree, full: bool, indent: str) -> Iterator[str]:
    if run.error:
        yield f"{indent}{'damaged':<10} {one_line(run.error)}"
    children = dict(run.children)
    for record in run.records:
        if child := children.pop(get_child_id(record) or "", None):
            state = child.state
            title = f"{state.kind} {state.name} [{state.run_id}]: {get_status(state)}"
            yield f"{indent}{'child':<10} {one_line(title)}"
            yield from _format_records(child, full, indent + _INDENT)
            continue
        prefix = indent
        while isinstance(record, Delegated):  # Format 1 nested a delegate's records.
            record, prefix = record.event, prefix + _INDENT
        for label, text in _list_entries(record, full):
            # Continuation lines are marked, so that no text can be mistaken for an entry.
            full_text = inert(text).replace("\n", f"\n{prefix}{'|':>10} ") if full else None
            yield f"{prefix}{label:<10} {full_text or one_line(text, _MAX_ENTRY_WIDTH)}".rstrip()


def _list_entries(record: Event, full: bool) -> Iterator[tuple[str, str]]:
    match record:
        case RunStarted(resumed=True):
            if record.key != "history":
                yield "resumed", ""
        case RunStarted():
            yield from ((message.role, _format_content(message)) for message in record.messages)
        case StepStarted(_, request) if full and request.system:
            yield "system", request.system
        case Retrieved(sources):
            yield "retrieved", ", ".join(each.source or each.id for each in sources) or "nothing"
        case Done(message):
            if message.text:
                yield "assistant", message.text
            yield from (("call", format_call(call)) for call in message.tool_calls)
        case ApprovalRequested(call):
            yield "asked", format_call(call)
            yield from (("new target", target) for target in call.new_targets)
        case ApprovalDecided(call_id, approved):
            yield "approved" if approved else "denied", f"[{call_id}]"
        case ToolFinished(result):
            label = "error" if result.is_error else "result"
            mark = " (untrusted)" if result.untrusted else ""
            yield label, f"{result.name}{mark}: {_format_content(result)}"
        case OperationStarted(call):
            yield "step", format_call(call)
        case OperationFinished():
            yield from _list_step_results(record)
        case OperationAborted():
            yield "voided", record.key
        case ToolProgress():  # Format 1 stored a pipeline node's result as this.
            for converted in convert_records([record], "running"):
                if isinstance(converted, OperationFinished):
                    yield from _list_step_results(converted)
        case InboxEntry("message", _, value):
            yield "sent", codec.decode(value["message"]).text
        case MessageReceived(message):
            yield "user", message.text
        case InboxEntry(kind, name, value) if name or kind != "signal":
            yield kind, f"{name} {'' if value is None else _format_json(value)}".strip()
        case Corrected(message):
            yield "corrected", message.text
        case Compacted(dropped):
            yield "compacted", f"{dropped} messages left out"
        case RunFinished(result):
            cost = "" if result.cost is None else f", cost {result.cost:.4f}"
            steps = f"steps {result.steps}, " if result.steps else ""
            output = f": {result.content}" if result.content and not result.steps else ""
            yield result.status, f"{steps}tokens {result.usage.total_tokens:,}{cost}{output}"
        case RunFailed(error):
            yield "stopped", str(error) or type(error).__name__


def _list_step_results(record: OperationFinished) -> Iterator[tuple[str, str]]:
    kind, _, key = record.key.partition("/")
    value, label = record.value, "error" if record.is_error else "result"
    if kind == "timer":
        yield "timer", f"{key}: until {_format_time(value)}"
    elif kind == "node":
        text = value.get("error") or value.get("output") or value["status"]
        yield label, f"{value['node_id']}: {text}"
    elif kind == "step" and key.startswith("signal:"):
        yield "timed out" if record.is_error else "received", key
    elif kind == "step":
        yield label, f"{key}: {value['message'] if record.is_error else _format_json(value)}"


def _format_content(holder: Message | ToolResult) -> str:
    media = [f"[{part.media_type}]" for part in holder.parts if hasattr(part, "media_type")]
    return " ".join(filter(None, [holder.text, *media]))


def _format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _format_time(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(min(unix_time, _MAX_UNIX_TIME)))
