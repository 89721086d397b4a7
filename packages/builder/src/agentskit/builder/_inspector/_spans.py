"""Folds one run's records into spans, the rows of its timeline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from agentskit.core import (
    AgentActivated,
    ApprovalDecided,
    ApprovalRequested,
    ChildFinished,
    Compacted,
    Corrected,
    Done,
    Event,
    InboxEntry,
    Message,
    MessageReceived,
    OperationAborted,
    OperationFinished,
    OperationStarted,
    PendingCall,
    ProviderError,
    Record,
    Request,
    Retrieved,
    RunFailed,
    RunFinished,
    RunStarted,
    RunState,
    StepStarted,
    ToolCall,
    ToolFinished,
    ToolStarted,
    UntrustedLabel,
    Usage,
    codec,
)
from agentskit.runtime.durable import convert_records, get_child_id

type SpanKind = Literal[
    "input",
    "model",
    "tool",
    "step",
    "child",
    "approval",
    "wait",
    "retrieval",
    "handoff",
    "undo",
    "note",
]

_TOOL_STATUSES = {"denied": "denied", "not run": "skipped", "outcome unknown": "unknown"}
_UNKNOWN_OUTCOME_NOTE = "It was interrupted, and the run paused for a verdict on its outcome."


@dataclass(slots=True)
class Span:
    """One row of a timeline. Times are Unix times, and 0 in a run of format 1.

    Attributes:
        status: `None` until a record ends the span. Until then the run's state determines it.
        inputs: What the step was given, by label: messages, calls, text or JSON. So is `outputs`.
        replies: The model and usage of each reply that it paid for.
        step: For a model call, its number from 1.
        agent_name: In a run with handoffs, the agent that had the conversation.
        untrusted: The label of its result, or of a child run's task.
    """

    kind: SpanKind
    name: str
    start: float
    end: float = 0.0
    status: str | None = None
    call_id: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    replies: Sequence[tuple[str, Usage]] = ()
    child_id: str | None = None
    step: int = 0
    agent_name: str = ""
    untrusted: UntrustedLabel | None = None


class RunSpans:
    """The spans of one run, in order of their first record. One that has ended never changes.

    Attributes:
        claim_time: When a worker last claimed the run. An older open span was interrupted.
        model_start: When the agent's next model call began, or will have begun.
        node_texts: The text of each approval node that waits, by its id.
    """

    def __init__(self, records: Sequence[Event], state: RunState) -> None:
        self._is_agent = state.kind == "agent"
        self.spans: list[Span] = []
        self.claim_time = self.model_start = self._progress_time = 0.0
        self.step_count = 0
        self.agent_name = self.model = ""
        self.node_texts: dict[str, str] = {}
        self.request: Request | None = None
        self.new_inputs: list[Any] = []
        self.unanswered_calls: dict[str, ToolCall] = {}
        self._open_steps: dict[str, Span] = {}  # By call id.
        self._open_waits: dict[str, Span] = {}
        self._unread_messages: dict[str, Span] = {}  # By step key.
        self._call_ids: dict[str, str] = {}  # By step key.
        self._inbox: list[InboxEntry] = []
        for record in convert_records(records, state.status):
            self._apply_record(record)
            if not isinstance(record, InboxEntry):
                self.model_start = record.time
            if not isinstance(record, InboxEntry | RunStarted):
                self._progress_time = record.time

    def _apply_record(self, record: Record) -> None:
        match record:
            case Done():
                self._add_reply(record)
            case ToolStarted(call):
                self._start_step(record, "tool", call)
            case ToolFinished():
                self._finish_tool(record)
            case OperationStarted():
                self._start_operation(record)
            case OperationFinished():
                self._finish_operation(record)
            case OperationAborted() if record.key in self._unread_messages:
                unread = self._unread_messages.pop(record.key)
                unread.end, unread.status = record.time, "blocked"
            case OperationAborted():
                span = self._open_steps.get(self._call_ids.get(record.key, ""))
                if span and span.kind != "child":
                    self._finish_step(record, span, "skipped", Note="It did not take effect.")
            case ChildFinished():
                self._finish_child(record)
            case ApprovalRequested(call) if record.key.startswith("edit/"):
                if wait := self._open_waits.get(call.id):
                    wait.outputs["Edited arguments"] = call
            case ApprovalRequested(call):
                self._start_wait(record, call)
            case ApprovalDecided(call_id, approved):
                self._finish_wait(record, call_id, "approved" if approved else "denied")
            case StepStarted(_, request):
                self.request = request
            case RunStarted():
                self._start_run(record)
            case RunFinished(result):
                for call in result.pending:
                    self._start_wait(record, call)
                    if call.reason == "outcome unknown" and (span := self._open_steps.get(call.id)):
                        span.outputs["Note"] = _UNKNOWN_OUTCOME_NOTE
            case _:
                self._add_annotation(record)

    def _add_annotation(self, record: Record) -> None:
        match record:
            case Retrieved(sources):
                span = self._add_event(record, "retrieval", "Retrieval", Documents=sources)
                span.start = self.model_start
            case Compacted(dropped, summary, usage, model):
                text = summary or f"Requests leave out the first {dropped} messages."
                span = self._add_event(record, "note", "Context compacted", Summary=text)
                span.start = self.model_start
                span.replies = [(model, usage)] if usage.total_tokens else ()
            case Corrected(message):
                self.new_inputs.append(message)
                self._add_event(record, "note", "Answer rejected", Correction=message)
            case AgentActivated(name, model):
                self.agent_name, self.model, self.request = name, model, None
                self._add_event(record, "handoff", f"Handoff to {name}", Model=model)
            case MessageReceived(message):
                self.new_inputs.append(message)
                unread = self._unread_messages.pop(record.key, None)
                span = unread or self._add_event(record, "input", "Message")
                span.end, span.status, span.outputs = record.time, "completed", {"Message": message}
            case RunFailed(error):
                text = str(error) or type(error).__name__
                span = self._add_event(record, "note", "Stopped", "failed", Error=text)
                if isinstance(error, ProviderError) and self.is_awaiting_model():
                    span.kind, span.name = "model", self.model or "Model"
                    span.start, span.inputs = self.model_start, self.get_model_inputs()
            case InboxEntry(kind, name, value):
                self._inbox.append(record)
                if kind == "cancel":
                    self._add_event(record, "note", "Cancel requested", "cancelled")
                elif kind == "message":
                    message = codec.decode(value["message"])
                    span = self._add_event(record, "input", "Message", Message=message)
                    span.end, span.status = 0.0, None
                    self._unread_messages[f"message/{name}"] = span
                elif kind == "signal" and name:
                    self._add_event(record, "input", f"Signal {name}", Value=value)

    def _add_event(
        self, record: Record, kind: SpanKind, name: str, status: str = "completed", **outputs: Any
    ) -> Span:
        span = Span(kind, name, record.time, record.time, status, outputs=outputs)
        self.spans.append(span)
        return span

    def _start_run(self, record: RunStarted) -> None:
        self.claim_time = record.time
        if not record.resumed:
            self.new_inputs += record.messages
            span = self._add_event(record, "input", "Task")
            span.inputs, span.untrusted = {"Task": record.messages}, record.untrusted
            if record.history:
                span.inputs["Earlier messages"] = record.history

    def _add_reply(self, record: Done) -> None:
        self.step_count += 1
        span = self._add_event(record, "model", record.model or "Model", Reply=record.message)
        # A fork's first record is newer than the replies that it has copied.
        span.start, span.step = min(self.model_start, record.time), self.step_count
        span.agent_name = self.agent_name = record.message.agent_name
        self.model = record.model
        span.replies, span.inputs = [(record.model, record.usage)], self.get_model_inputs()
        if record.finish not in {"stop", "tool_calls"}:
            span.outputs["Finish reason"] = record.finish
        self.new_inputs = []
        self.unanswered_calls = {call.id: call for call in record.message.tool_calls}

    def is_awaiting_model(self) -> bool:
        """Whether this is an agent's run whose next step is a model call."""
        return self._is_agent and bool(self.new_inputs) and not self.unanswered_calls

    def get_model_inputs(self) -> dict[str, Any]:
        """The next request's messages that no earlier request had, with its instructions."""
        return {"New input": [*self.new_inputs], "Instructions": self.request}

    def _start_step(self, record: Record, kind: SpanKind, call: ToolCall) -> Span:
        self._call_ids[record.key] = call.id
        self._finish_wait(record, call.id, "completed")
        if (span := self._open_steps.get(call.id)) and span.kind != "child":
            if span.start >= self.claim_time:  # A retry, or a delegate's call.
                return span
            self._finish_step(record, span, "interrupted", Note="It was started again.")
            span.end, span = span.start, None
        if span is None:
            span = Span(kind, call.name or call.id, record.time, call_id=call.id)
            span.inputs, span.agent_name = {"Arguments": call}, self.agent_name
            self.spans.append(self._open_steps.setdefault(call.id, span))
        return span

    def _finish_step(self, record: Record, span: Span, status: str, **outputs: Any) -> None:
        span.end, span.status = record.time, status
        span.outputs |= outputs
        self._open_steps.pop(span.call_id, None)
        self._finish_wait(record, span.call_id, "completed")

    def _finish_tool(self, record: ToolFinished) -> None:
        result = record.result
        call = self.unanswered_calls.pop(result.call_id, None)
        if call:  # The model does not see an inner call's result.
            self.new_inputs.append(Message("tool", (result,)))
        span = self._open_steps.get(result.call_id) or self._start_step(
            record, "tool", call or ToolCall(result.call_id, result.name, {})
        )
        span.untrusted = result.untrusted
        status = _TOOL_STATUSES.get(result.reason or "") or _get_status(result.is_error)
        self._finish_step(record, span, status, Result=result)

    def _start_operation(self, record: OperationStarted) -> None:
        call, prefix = record.call, record.key.partition("/")[0]
        if child_id := get_child_id(record):
            span = self._open_steps.get(call.id)
            if span is None or span.child_id:  # Otherwise it is the span of a delegate's call.
                if span:
                    self._finish_step(record, span, "failed")
                span = self._start_step(record, "child", call)
                span.name, span.inputs = call.id, {}
            span.kind, span.child_id = "child", child_id
            self._call_ids[record.key] = call.id
            return
        span = self._start_step(record, "undo" if prefix == "undo" else "step", call)
        if prefix == "node":  # Its intent has only the attempt and the digest.
            span.name, span.inputs = call.id, {"Function": call.name}
        elif prefix == "step":
            span.name = call.id
            span.inputs = {"Function": call.name, "Arguments": call}

    def _finish_child(self, record: ChildFinished) -> None:
        call_id = self._call_ids.get(record.key, record.key.removeprefix("child/"))
        if span := self._open_steps.get(call_id):
            span.kind = "child"  # In format 1, nothing else marks a delegate's call.
            span.replies = [*span.replies, *record.replies]
            span.untrusted = record.result.untrusted if record.result else record.untrusted
            # A delegate's call and a pipeline's node end with a record of their own.
            is_workflow_step = record.key == f"child/{call_id}" and not span.inputs
            if record.result and is_workflow_step:
                self._finish_step(record, span, "completed", Result=record.result.content)

    def _finish_operation(self, record: OperationFinished) -> None:
        prefix, _, key = record.key.partition("/")
        value, status = record.value, _get_status(record.is_error)
        span = self._open_steps.get(self._call_ids.get(record.key, key))
        if prefix == "node":
            self._finish_node(record)
        elif prefix == "timer":
            span = self._start_step(record, "wait", ToolCall(key, _format_wait_name(key), {}))
            span.inputs = {"Deadline": Timestamp(value)}
        elif prefix == "step" and key.startswith("signal:"):
            if span is None:
                span = self._add_event(record, "wait", _format_wait_name(key))
                span.start = self._progress_time
            if record.is_error:
                self._finish_step(record, span, status, Error="No signal came in time.")
            else:
                self._finish_step(record, span, status, Value=self._inbox[value].value)
        elif prefix in {"step", "undo"} and span:
            if record.is_error:
                error = value["message"] if isinstance(value, dict) else value
                self._finish_step(record, span, status, Error=error)
            else:
                self._finish_step(record, span, status, Result=value)
        elif record.key == "fork":
            self.spans[0].start = self.spans[0].end = min(each.start for each in self.spans)
            note = f"The steps above were copied from the run {value['run_id']}."
            self._add_event(record, "note", "Forked", Note=note)
        elif record.key == "undo":
            self._add_event(record, "note", "Undo started")

    def _finish_node(self, record: OperationFinished) -> None:
        result = record.value
        task_id = _get_node_task_id(result)
        if result["status"] == "paused":
            self.node_texts |= {item["id"]: item.get("text", "") for item in result["pending"]}
            return
        span = self._open_steps.get(task_id) or self._add_event(record, "step", task_id)
        span.call_id = task_id
        if not span.replies and any(result.get("usage", {}).values()):
            span.replies = [("", Usage(**result["usage"]))]
        status = "denied" if result.get("denied") else result["status"]
        outputs = {"Output": result.get("output"), "Error": result.get("error")}
        self._finish_step(record, span, status, **outputs)

    def _start_wait(self, record: Record, call: PendingCall) -> None:
        outer_ids = (call.id[:index] for index, character in enumerate(call.id) if character == "/")
        outer_spans = filter(None, map(self._open_steps.get, outer_ids))
        is_in_child = any(span.kind == "child" for span in outer_spans)
        if not (call.id in self._open_waits or is_in_child or call.reason == "outcome unknown"):
            span = Span("approval", call.name or call.id, record.time, call_id=call.id)
            span.inputs = {"Arguments": call, "Text": self.node_texts.get(call.id) or None}
            self.spans.append(self._open_waits.setdefault(call.id, span))

    def _finish_wait(self, record: Record, call_id: str, status: str) -> None:
        if span := self._open_waits.pop(call_id, None):
            span.end, span.status = record.time, status


class Timestamp(float):
    """A Unix time among a span's inputs."""


def sum_usage(replies: Iterable[tuple[str, Usage]]) -> Usage:
    """The tokens of all `replies`."""
    return sum((usage for _, usage in replies), Usage())


def _get_status(is_error: bool) -> str:
    return "failed" if is_error else "completed"


def _format_wait_name(key: str) -> str:
    is_signal = key.startswith("signal:")
    return f"Wait for {key.removeprefix('signal:').rpartition(':')[0]}" if is_signal else key


def _get_node_task_id(result: dict[str, Any]) -> str:
    """The `NodeTask.id` of a stored `NodeResult`."""
    iteration, index = result.get("iteration", 1), result.get("item_index")
    task_id: str = result["node_id"] if iteration == 1 else f"{result['node_id']}@{iteration}"
    return task_id if index is None else f"{task_id}:{index}"
