"""Projects the events of a pipeline run onto its execution's record and event stream."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from agentskit.core import (
    Compacted,
    ConflictError,
    Delegated,
    Done,
    Event,
    StepStarted,
    TextDelta,
    ToolFinished,
    ToolStarted,
    Usage,
)
from agentskit.flow import (
    Catalog,
    FlowEvent,
    FlowResult,
    NodeEvent,
    NodeFinished,
    NodeResult,
    NodeStarted,
    Pending,
)
from agentskit.runtime.durable import Decision, check_decisions

from ._executor import Job
from ._log import Log
from ._records import NodeState, Record
from ._schemas import FINISHED, AgentResult, Status, Waiting, now

Pricing = Callable[[str, Usage], float | None]

FINAL_NODE_STATUSES = ("completed", "failed", "skipped", "blocked")
MAX_PREVIEW_CHARS = 2000


class Projection:
    """The only writer of one execution's rows.

    The run is the source of truth, and reports its results again whenever it continues.

    Attributes:
        may_lag: The server has restarted, so events may have been missed or may be repeated.
        has_new_input: Decisions were sent since the executor was last called.
    """

    def __init__(self, record: Record, log: Log, catalog: Catalog, pricing: Pricing) -> None:
        self.record, self.log = record, log
        self.may_lag = self.has_new_input = False
        self._summary, self._catalog, self._pricing = record.summary, catalog, pricing
        self._started_at: float | None = None
        self._streaming_ids: set[str] = set()
        self._decided_ids: set[str] = set()
        self._map_ids = {node.id for node in record.pipeline.nodes if node.for_each}

    def create_job(self) -> Job:
        """The execution as its executor sees it."""
        record = self.record
        previous = [result for node in record.nodes.values() for result in node.list_results()]
        return Job(self._summary.id, record.run_id, record.pipeline, record.input, previous)

    def start(self) -> None:
        """The execution starts, or continues after a pause or a restart."""
        name = "execution_resumed" if self.record.last_event_id else "execution_start"
        self._summary.status = "running"
        self._started_at = time.monotonic() - self._summary.duration_ms / 1000
        self._mark_changed()
        self.log.event(name, executionId=self._summary.id)

    async def handle_event(self, event: FlowEvent) -> None:
        """Apply an event of the run."""
        if isinstance(event, NodeFinished):
            result = event.result
            if result.item_index is not None:
                self._finish_item(result)
            # The run may report an old pause just before it reads the decision on it.
            elif not (result.pending and result.reused and result.node_id in self._decided_ids):
                self._finish_node(result)
        elif not (node := self._open_iteration(event)):
            pass  # It is a repeated event.
        elif isinstance(event, NodeStarted):
            self._start_node(node, event)
        else:
            await self._handle_agent_event(node, event.event, event.item_index)

    def accept_decisions(self, decisions: Mapping[str, Decision]) -> Mapping[str, Decision]:
        """Accept all of `decisions`, or raise `ConflictError`. None at all approves what waits."""
        nodes = self.record.nodes
        waiting = {item.id: item for node in nodes.values() for item in node.shown.pending}
        if not decisions:
            if len(waiting) != 1:
                raise ConflictError(f"Say what to approve or deny. Pending now: {list(waiting)}.")
            decisions = dict.fromkeys(waiting, Decision("approve"))
        check_decisions(decisions, {id: item.reason for id, item in waiting.items()})
        for id, decision in decisions.items():
            # The node's other calls, if any, are listed again when it next pauses.
            shown = nodes[waiting[id].agent_id].shown
            shown.status, shown.pending = "pending", []
            self._decided_ids.add(shown.agent_id)
            self._mark_changed(shown.agent_id)
            self._add_event("approval_decided", shown, id=id, action=decision.kind)
        if self._summary.status == "paused":
            self._summary.status = "pending"
        return decisions

    def apply_result(self, result: FlowResult) -> None:
        """The run has paused or ended."""
        for node_result in result.nodes.values():
            self._finish_node(node_result)
        nodes = [node.shown for node in self.record.nodes.values()]
        if result.status == "failed":
            self._summary.denied = all(node.denied for node in nodes if node.status == "failed")
        elif result.status == "completed":
            self._summary.reused = all(node.reused for node in nodes if node.status == "completed")
        self.finish(result.status, result.output, result.error)

    def finish(self, status: Status, output: str | None = None, error: str | None = None) -> None:
        """The execution pauses or ends."""
        summary = self._summary
        summary.status = status
        self._mark_changed()
        self._started_at = None
        if status not in FINISHED:
            self.log.event("execution_paused", pending=self.record.shown().pending)
            return
        self.record.output, summary.completed_at = output, now()
        summary.error = error and _to_strict_json(error[:MAX_PREVIEW_CHARS])
        for id, node in self.record.nodes.items():
            if node.shown.status not in FINAL_NODE_STATUSES:
                node.shown.status, node.shown.pending = "cancelled", []
                node.shown.interrupted_tools = [*node.open_calls.values()]
                self._mark_changed(id)
        result = self.record.shown()
        result.last_event_id += 1
        if status == "completed":
            self.log.event("execution_done", result=result)
        else:
            self.log.event("execution_error", error=summary.error, status=status, result=result)

    def _open_iteration(self, task: NodeStarted | NodeEvent | NodeResult) -> NodeState | None:
        """The node, at `task.iteration`, or `None` if that iteration has ended."""
        node = self.record.nodes[task.node_id]
        shown = node.shown
        if task.iteration > shown.iteration:
            shown.iteration, shown.status, shown.output = task.iteration, "pending", ""
            shown.completed_items, shown.completed_at, shown.pending = 0, None, []
            self._mark_changed(task.node_id)
            self._add_event("agent_iteration", shown, iteration=task.iteration)
        is_open = task.iteration == shown.iteration and shown.status not in FINAL_NODE_STATUSES
        return node if is_open else None

    def _track_key(self, node: NodeState, task: NodeStarted | NodeResult) -> None:
        """Add `task.key` to the node. Another first key means another run, without effects."""
        if not task.key:
            return
        first_index = 0 if task.node_id in self._map_ids else None
        if (task.iteration, task.item_index) == (1, first_index) and task.key != node.key:
            node.key, node.task_keys, node.effects, node.earlier_usage = task.key, {}, [], Usage()
        node.task_keys[task.key] = isinstance(task, NodeResult) and task.status == "completed"

    def _finish_item(self, result: NodeResult) -> None:
        if (node := self._open_iteration(result)) and not node.task_keys.get(result.key):
            self._track_key(node, result)
            self._mark_changed(result.node_id)
            if result.status == "completed":
                node.shown.completed_items += 1
                self._add_event("agent_item", node.shown, completedItems=node.shown.completed_items)

    def _start_node(self, node: NodeState, event: NodeStarted) -> None:
        shown = node.shown
        self._track_key(node, event)
        shown.status, shown.attempts, shown.pending = "running", event.attempt, []
        self._streaming_ids.discard(event.node_id)
        shown.started_at = shown.started_at or now()
        self._mark_changed(event.node_id)
        self._add_event("agent_start", shown, agentName=shown.agent_name, attempt=event.attempt)

    async def _handle_agent_event(
        self, node: NodeState, event: Event, item_index: int | None, is_delegated: bool = False
    ) -> None:
        shown, id = node.shown, node.shown.agent_id
        prefix = "" if item_index is None else f"{item_index}/"  # Call ids are unique per run only.
        prefix = prefix if shown.iteration == 1 else f"{shown.iteration}/{prefix}"
        match event:
            case TextDelta(text) if not is_delegated and item_index is None:
                self._streaming_ids.add(id)
                self._add_event("agent_token", shown, token=text)
            case StepStarted() if not is_delegated and id in self._streaming_ids:
                self._streaming_ids.remove(id)  # Only the last reply is the node's output.
                self._add_event("agent_reset", shown)
            case Done() | Compacted() if event.model or type(event) is Done:
                self._add_usage(shown, event.model, event.usage)
            case ToolStarted(call):
                arguments = _to_strict_json(dict(call.arguments))
                self._add_event(
                    "agent_tool",
                    shown,
                    callId=prefix + call.id,
                    tool=call.name,
                    arguments=arguments,
                )
                if not ((tool := self._catalog.tools.get(call.name)) and tool.retry_safe):
                    node.effects = sorted({*node.effects, call.name})
                    node.open_calls[prefix + call.id] = call.name
                    self._mark_changed(id)
                    await self.log.sync()
            case ToolFinished(result):
                if node.open_calls.pop(call_id := prefix + result.call_id, None):
                    self._mark_changed(id)
                fields = {"callId": call_id, "tool": result.name, "isError": result.is_error}
                text = result.text[:MAX_PREVIEW_CHARS]
                self._add_event("agent_tool_done", shown, **fields, text=text)
            case Delegated(_, inner_event):
                await self._handle_agent_event(node, inner_event, item_index, is_delegated=True)

    def _finish_node(self, result: NodeResult) -> None:
        """Apply a result, unless this execution has it already."""
        if not (node := self._open_iteration(result)):
            return
        shown = node.shown
        pending = [
            replace(item, arguments=_to_strict_json(item.arguments)) for item in result.pending
        ]
        waiting = [*map(_convert_pending, pending)]
        if waiting and waiting == shown.pending:
            return
        # After a restart, the run also reports as reused what it finished for this execution.
        is_inherited = any(
            each.key == result.key and not each.pending for each in node.list_results()
        )
        shown.reused = result.reused and not pending and (is_inherited or not self.may_lag)
        self._track_key(node, result)
        if self.may_lag and not shown.reused and result.attempts:
            self._reconcile_usage(node, result)
        if node.result and node.result.status == "completed":
            node.other_results[node.result.iteration] = node.result
        node.other_results.pop(result.iteration, None)
        node.result = replace(result, pending=tuple(pending))
        shown.status, shown.output, shown.error = result.status, result.output, result.error
        shown.pending, shown.denied = waiting, result.denied
        shown.duration_ms = 0 if shown.reused else round(result.duration * 1000)
        shown.completed_at = None if pending else now()
        self._mark_changed(result.node_id)
        match result.status:
            case "completed":
                self._add_event("agent_done", shown, agentResult=shown)
            case "failed":
                shown.interrupted_tools = [*node.open_calls.values()]
                self._add_event("agent_error", shown, error=result.error, agentResult=shown)
            case "paused":
                self._add_event("approval_requested", shown, pending=shown.pending)
            case _:
                self._add_event("agent_skipped", shown, status=result.status)

    def _reconcile_usage(self, node: NodeState, result: NodeResult) -> None:
        """Add the tokens that the run has recorded and whose events were missed."""
        shown, earlier = node.shown, Usage() if result.restarts else node.earlier_usage
        missing = Usage(
            max(result.usage.input_tokens - earlier.input_tokens - shown.input_tokens, 0),
            max(result.usage.output_tokens - earlier.output_tokens - shown.output_tokens, 0),
        )
        if missing.total_tokens:
            name = next(
                each.model for each in self.record.pipeline.nodes if each.id == result.node_id
            )
            adapter = self._catalog.models.get(name or self._catalog.default_model)
            self._add_usage(shown, shown.model or getattr(adapter, "model", ""), missing)

    def _add_usage(self, shown: AgentResult, model: str, usage: Usage) -> None:
        summary = self._summary
        cost = self._pricing(model, usage) if usage.total_tokens else None
        shown.model = model or shown.model
        shown.input_tokens += usage.input_tokens
        shown.output_tokens += usage.output_tokens
        shown.cost_usd = _add_costs(shown.cost_usd, cost)
        summary.total_input_tokens += usage.input_tokens
        summary.total_output_tokens += usage.output_tokens
        summary.total_cost_usd = _add_costs(summary.total_cost_usd, cost)
        self._mark_changed(shown.agent_id)

    def _add_event(self, name: str, node: AgentResult, **data: Any) -> None:
        self.log.event(name, agentId=node.agent_id, **data)

    def _mark_changed(self, node_id: str | None = None) -> None:
        if self._started_at is not None:
            self._summary.duration_ms = round((time.monotonic() - self._started_at) * 1000)
        self.log.changed(node_id)


def _convert_pending(item: Pending) -> Waiting:
    return Waiting(
        id=item.id,
        agent_id=item.node_id,
        reason=item.reason,
        text=item.text,
        tool=item.tool,
        arguments=item.arguments,
        new_targets=item.new_targets,
        untrusted_sources=item.untrusted_sources,
    )


def _add_costs(total: float | None, cost: float | None) -> float | None:
    return None if total is None or cost is None else total + cost


def _to_strict_json(value: Any) -> Any:
    """A model's JSON without the lone surrogates and NaNs that strict JSON has no room for."""
    text = json.dumps(value, ensure_ascii=False, default=str).encode("utf-8", "replace")
    return json.loads(text, parse_constant=str)
