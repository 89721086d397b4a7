"""Deciding whether a tool call may run."""

import json
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from agentskit.core import (
    ApprovalDecided,
    ApprovalRequested,
    Message,
    PendingCall,
    RunInfo,
    Text,
    Tool,
    ToolCall,
    ToolError,
    ToolResult,
)
from agentskit.core.steps import result_of

from ._tool_operations import confirm_call, find_on_confirm, review_call
from .durable import Decision, StepExecutor, Suspended


async def request_approval(
    executor: StepExecutor,
    call: ToolCall,
    decision: Decision | None,
    pending: PendingCall | None = None,
) -> ToolResult | None:
    """`None` once `call` is approved, or else its denial. With no one to ask, it suspends.

    `pending` is the request, if it has more to say than `call`.
    """
    recorded = executor.log.results.get(f"approval/{call.id}")
    if recorded and recorded.approved:
        return None
    if decision is None:
        pending = pending or PendingCall(call.id, call.name, call.arguments)
        key, request = f"approval-request/{call.id}", ApprovalRequested(pending)
        if executor.log.waiting.get(call.id) != "approval":
            executor.record(key, request)
        await executor.emit(deepcopy(request))  # A listener may edit the arguments in place.
        targets = [program.target for program in (*executor.ancestors, executor.program)]
        if executor.is_durable and not find_on_confirm(targets):
            raise Suspended([pending])
        pending = replace(pending, id=_get_call_path(executor.info) + call.id)
        if (answer := await executor.run_operation(confirm_call, pending)) is not True:
            return await deny_call(executor, call, answer or "")
    await executor.emit(executor.record(f"approval/{call.id}", ApprovalDecided(call.id, True)))
    return None


async def request_result(executor: StepExecutor, call: ToolCall) -> Decision:
    """Suspend an external call. A chat's run that cannot be resumed asks that chat instead."""
    pending = PendingCall(call.id, call.name, call.arguments, "external")
    options = executor.scope.options if executor.scope else {}
    if executor.is_durable or not options.keys() >= {"chat_turn", "approver"}:
        raise Suspended([pending])
    pending = replace(pending, id=_get_call_path(executor.info) + call.id)
    match await options["approver"](deepcopy(pending)):
        case [result]:
            return Decision("result", result)
        case True:
            return Decision("deny", "It has no function, so it needs a result.")
        case reason:
            return Decision("deny", reason)


async def edit_call(
    executor: StepExecutor, call: ToolCall, tool: Tool, arguments: Any, pending: PendingCall
) -> ToolCall:
    """`call` with an approver's `arguments`. If they are invalid or blocked, it stays `pending`."""
    outcome = await executor.run_operation(
        review_call, replace(call, arguments=arguments), tool if executor.is_local else None
    )
    if isinstance(outcome, ToolResult):
        raise Suspended([replace(pending, error=outcome.text)])
    if outcome.arguments != call.arguments:
        request = ApprovalRequested(PendingCall(call.id, call.name, outcome.arguments))
        await executor.emit(deepcopy(executor.record(f"edit/{call.id}", request, defer=True)))
    return replace(call, arguments=outcome.arguments)


def add_edit_note(executor: StepExecutor, result: ToolResult) -> ToolResult:
    """Tell the model of an edit, since the conversation holds the arguments that it wrote."""
    if not (edit := executor.log.results.get(f"edit/{result.call_id}")):
        return result
    arguments = json.dumps(edit.call.arguments, ensure_ascii=False, sort_keys=True)
    note = Text(f"\n[The approver changed the arguments to {arguments}]")
    return replace(result, parts=(*result.parts, note))


async def deny_call(executor: StepExecutor, call: ToolCall, reason: str) -> ToolResult:
    """Record a denial, and return what the model is told."""
    await executor.emit(executor.record(f"approval/{call.id}", ApprovalDecided(call.id, False)))
    result = result_of(call, ToolError(f"The call was denied. {reason}".strip()))
    return replace(result, reason="denied")


class UnknownOutcomes:
    """The calls that may have taken effect without a result. An identical one needs approval."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self._signatures: set[tuple[str, str]] = set()
        calls: tuple[ToolCall, ...] = ()
        for message in messages:
            if message.role != "tool":
                calls = message.tool_calls
                continue
            for part in message.parts:
                if isinstance(part, ToolResult) and part.reason == "outcome unknown":
                    self._signatures.update(_sign_call(c) for c in calls if c.id == part.call_id)

    def __contains__(self, call: ToolCall) -> bool:
        return bool(self._signatures) and _sign_call(call) in self._signatures

    def add(self, call: ToolCall) -> None:
        """Note another such call."""
        self._signatures.add(_sign_call(call))


def _sign_call(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(dict(call.arguments), sort_keys=True, default=str)


def _get_call_path(run: RunInfo) -> str:
    """The prefix under which the top-level run shows this run's calls."""
    return f"{_get_call_path(run.parent)}{run.call_id}/" if run.parent else ""
