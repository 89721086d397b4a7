"""Turns a run's events into a tree of timed operations, which every observer here shows."""

import logging
import re
import time
from asyncio import CancelledError
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import unquote

from agentskit.core import (
    AgentActivated,
    AgentsKitError,
    ApprovalDecided,
    ApprovalRequested,
    Compacted,
    ContextOverflowError,
    Corrected,
    Done,
    Event,
    MessageReceived,
    OperationFinished,
    OperationStarted,
    PlanUpdated,
    ReasoningDelta,
    Retrieved,
    RunFailed,
    RunFinished,
    RunInfo,
    RunStarted,
    StepStarted,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolFinished,
    ToolStarted,
    Usage,
)

from ._prices import Pricing, load_price_list, price

Status = Literal["ok", "error", "paused", "cancelled"]

_CHUNKS = frozenset([TextDelta, ReasoningDelta, ToolCallDelta, ToolCall])
_SESSION_SEGMENT = re.compile(r"[^\s/:,\"]+")

logger = logging.getLogger("agentskit")


@dataclass(slots=True, eq=False)
class Operation:
    """A run, a model call, a tool call or a workflow's step.

    Only `opening`, `closing` and `detail` can hold what users, models or tools wrote.

    Attributes:
        name: The agent's name, the "provider:model" that was asked, or the tool's or step's.
        opening: The event that began it. A refused call is begun by its `ToolFinished`.
        closing: The event that ended it, unless it was cut off.
        start: Nanoseconds since the epoch, as are `first_chunk` and `end`.
        error: The name of the error's class.
        detail: The error's message, if it is one of ours. Others may hold anything.
        usage: For an agent, the sum of the model calls beneath it, as is `cost`.
        child_counts: For an agent, its own model calls and tool calls, by kind.
        state: Whatever the observer keeps with it.
    """

    kind: Literal["agent", "model", "tool", "step"]
    name: str
    run: RunInfo
    parent: Operation | None
    opening: Event
    call_id: str = ""
    closing: Event | None = None
    start: int = field(default_factory=time.time_ns)
    first_chunk: int = 0
    end: int = 0
    status: Status = "ok"
    error: str = ""
    detail: str = ""
    usage: Usage = Usage()
    cost: float | None = None
    child_counts: Counter[str] = field(default_factory=Counter)
    state: Any = None

    @property
    def seconds(self) -> float:
        """How long it took."""
        return (self.end - self.start) / 1e9

    @property
    def session(self) -> str | None:
        """The run's session id, with a digest in place of each e-mail address in it."""
        session = self.run.session
        if session and ("@" in session or "%40" in session):
            return _SESSION_SEGMENT.sub(_pseudonymize_address, session)
        return session

    @property
    def answered_by(self) -> str:
        """The model that replied, which after a fallback is not the one that was asked."""
        return getattr(self.closing, "model", "") or self.name


@dataclass(slots=True)
class _OpenRun:
    root: Operation
    agent: Operation  # After a handoff to another agent, a child of `root`.
    model: Operation | None = None
    last_step: StepStarted | None = None
    tools: dict[str, Operation] = field(default_factory=dict)
    steps: dict[str, Operation] = field(default_factory=dict)


class OperationObserver:
    """The base of our observers. Each operation is opened, then closed once, before its parent."""

    def __init__(self, pricing: Pricing | None = price) -> None:
        self._pricing = pricing
        if pricing is price:
            load_price_list()
        # By identity, since two workers that race to resume a run have equal `RunInfo`s.
        self._runs: dict[int, _OpenRun] = {}

    def on_event(self, event: Event, run: RunInfo, /) -> None:
        """Take note of an event; see `agentskit.core.Observer`."""
        current = self._runs.get(id(run))
        if current is None:
            if isinstance(event, RunStarted):
                self._start_run(event, run)
        elif type(event) in _CHUNKS:
            if current.model and not current.model.first_chunk:
                current.model.first_chunk = time.time_ns()
        elif isinstance(event, StepStarted):
            self._start_step(current, event)
        elif isinstance(event, Done):
            if model := current.model:
                current.model = None
                self._finish_reply(model, event)
        elif isinstance(event, ToolStarted):
            call = event.call
            current.tools[call.id] = self._start_tool(current, event, call.id, call.name)
        elif isinstance(event, ToolFinished):
            self._finish_tool(current, event)
        elif isinstance(event, OperationStarted) and event.key.startswith("step/"):
            step = Operation("step", event.call.name, run, current.agent, event, event.call.id)
            current.steps[event.key] = self._open(step)
        elif isinstance(event, OperationFinished) and event.key in current.steps:
            self._finish_workflow_step(current.steps.pop(event.key), event)
        elif isinstance(event, RunFinished | RunFailed):
            self._finish_run(self._runs.pop(id(run)), event)
        elif isinstance(event, AgentActivated):
            self._switch_agent(current, event)
        elif isinstance(event, Compacted) and event.usage.total_tokens:
            agent = current.agent
            summary = self._open(Operation("model", event.model, agent.run, agent, event))
            self._finish_reply(summary, event)
        elif note := _note_of(event):
            self._noted(current.agent, *note)

    def _opened(self, operation: Operation) -> None:
        """Called in the task that does the work."""

    def _noted(self, agent: Operation, name: str, facts: dict[str, Any]) -> None:
        """Called for something that takes no time. `facts` holds no content."""

    def _closed(self, operation: Operation) -> None:
        """Called in the task that did the work, unless the operation was cut off."""

    def _open(self, operation: Operation) -> Operation:
        if operation.parent:
            operation.parent.child_counts[operation.kind] += 1
        self._opened(operation)
        return operation

    def _close(
        self, operation: Operation, status: Status = "ok", error: BaseException | None = None
    ) -> None:
        # The clock can be set back.
        operation.end = max(operation.end or time.time_ns(), operation.start)
        operation.status = status
        if error is not None:
            operation.error = type(error).__name__
            operation.detail = str(error) if isinstance(error, AgentsKitError) else ""
        self._closed(operation)

    def _start_run(self, event: RunStarted, run: RunInfo) -> None:
        above = self._runs.get(id(run.parent))
        parent = above.tools.get(run.call_id or "", above.agent) if above else None
        cost = 0.0 if self._pricing else None
        agent = Operation("agent", run.agent, run, parent, event, cost=cost)
        self._runs[id(run)] = _OpenRun(agent, self._open(agent))

    def _switch_agent(self, current: _OpenRun, event: AgentActivated) -> None:
        root = current.root
        if current.agent is not root:
            self._close(current.agent)
        current.agent = root
        if event.name != root.name:
            run = replace(root.run, agent=event.name, model=event.model)
            cost = 0.0 if self._pricing else None
            current.agent = self._open(Operation("agent", event.name, run, root, event, cost=cost))

    def _start_step(self, current: _OpenRun, event: StepStarted) -> None:
        if current.model:  # A step starts again only when its request overflowed.
            self._close(current.model, "error", ContextOverflowError("The request was too long."))
        agent, current.last_step = current.agent, event
        current.model = self._open(Operation("model", agent.run.model, agent.run, agent, event))

    def _finish_reply(self, model: Operation, event: Done | Compacted) -> None:
        model.closing, model.usage = event, event.usage
        model.end = time.time_ns()  # The pricing function's time is not the model's.
        model.cost = self._cost_of(model)
        above = model.parent
        while above:
            if above.kind == "agent":
                above.usage += event.usage
                # A sum that left out an unpriced reply would look like the whole cost.
                known = above.cost is not None and model.cost is not None
                above.cost = above.cost + model.cost if known else None  # type: ignore[operator]
            above = above.parent
        self._close(model)

    def _cost_of(self, model: Operation) -> float | None:
        try:
            cost = self._pricing(model.answered_by, model.usage) if self._pricing else None
            return None if cost is None else float(cost)
        except Exception:  # The call must still be closed, or its span would be lost.
            logger.exception("The pricing function failed for %s.", model.answered_by)
            return None

    def _start_tool(self, current: _OpenRun, event: Event, call_id: str, name: str) -> Operation:
        # A call made by another tool has that tool's call id in front of its own.
        parent = current.tools.get(call_id.rpartition("/")[0], current.agent)
        return self._open(Operation("tool", name, current.agent.run, parent, event, call_id))

    def _finish_tool(self, current: _OpenRun, event: ToolFinished) -> None:
        result = event.result
        tool = current.tools.pop(result.call_id, None)
        if tool is None:
            name, step = result.name, current.last_step
            if step and "/" not in result.call_id:
                # A name that the model made up is its own text, and would flood a metric's labels.
                name = (
                    name if any(name == known.name for known in step.request.tools) else "unknown"
                )
            tool = self._start_tool(current, event, result.call_id, name)
        tool.closing = event
        if result.is_error:
            tool.error = "ToolRefused" if tool.opening is event else "ToolError"
            tool.detail = result.text
        self._close(tool, "error" if result.is_error else "ok")

    def _finish_workflow_step(self, step: Operation, event: OperationFinished) -> None:
        step.closing = event
        if event.is_error:
            step.error = event.value["types"][0].partition(":")[2]
            step.detail = event.value["message"]
        self._close(step, "error" if event.is_error else "ok")

    def _finish_run(self, current: _OpenRun, event: RunFinished | RunFailed) -> None:
        error: BaseException | None = None
        if isinstance(event, RunFinished):
            status: Status = "paused" if event.result.status == "paused" else "ok"
        elif isinstance(event.error, CancelledError):
            status = "cancelled"
        else:
            status, error = "error", event.error
        for operation in [*reversed(current.tools.values()), *current.steps.values()]:
            self._close(operation, "paused" if status == "paused" else "cancelled")
        if current.model:
            self._close(current.model, status, error)
        for agent in dict.fromkeys([current.agent, current.root]):
            agent.closing = event
            self._close(agent, status, error)


def _pseudonymize_address(segment: re.Match[str]) -> str:
    """`ChatApp`, `A2AApp` and `MCPServer` put the percent-encoded user id in the session id."""
    from hashlib import sha256

    address = unquote(segment[0])
    if "." not in address.partition("@")[2]:
        return segment[0]
    return f"sha256-{sha256(address.encode(errors='replace')).hexdigest()[:16]}"


def _note_of(event: Event) -> tuple[str, dict[str, Any]] | None:
    match event:
        case ApprovalRequested(call):
            return "approval_requested", {"tool": call.name, "call_id": call.id}
        case ApprovalDecided(call_id, approved):
            return "approved" if approved else "denied", {"call_id": call_id}
        case Retrieved(sources):
            return "retrieved", {"documents": len(sources)}
        case Compacted(dropped):
            return "compacted", {"messages": dropped}
        case PlanUpdated(steps):
            return "plan_updated", {"steps": len(steps), "done": sum(done for _, done in steps)}
        case MessageReceived():
            return "message_received", {}
        case Corrected():
            return "answer_corrected", {}
    return None
