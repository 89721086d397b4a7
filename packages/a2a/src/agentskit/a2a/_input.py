"""Turning a remote task's request for input into pending calls of the local run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from agentskit.core import Message, OperationFinished, PendingCall, ToolCall, codec
from agentskit.core.steps import result_of
from agentskit.runtime.durable import StepExecutor, Suspended
from agentskit.runtime.remote import request_approval

from ._extensions import encode_decisions

_NO_JOURNAL_REASON = "The caller cannot pause for this call, because it has no journal."


async def collect_decisions(
    executor: StepExecutor, index: int, calls: Sequence[PendingCall]
) -> str:
    """The encoded decisions on `calls`. It suspends until every call has one."""
    decisions: dict[str, Any] = {"approve": [], "deny": {}, "results": {}, "errors": {}}
    pending: list[PendingCall] = []
    for call in calls:
        # The round is part of the id, so that a decision never applies to a later call.
        local_call = PendingCall(f"{index}:{call.id}", call.name, call.arguments, call.reason)
        try:
            record = await executor.run_step(local_call.id, _decide_call, executor, local_call)
        except Suspended as suspension:
            pending += suspension.pending
            continue
        field_name, value = record.value
        if field_name == "approve":
            decisions[field_name].append(call.id)
        else:
            decisions[field_name][call.id] = value
    if pending:
        raise Suspended(pending)
    return encode_decisions(decisions)


async def collect_text(executor: StepExecutor, index: int, question: str) -> Message | None:
    """The reply to a free-form question, or `None` if it is denied or the run cannot pause."""
    call = PendingCall(f"{index}:input", "request_input", {"message": question}, "external")

    async def decide() -> OperationFinished:
        decision = executor.take_decision(call.id)
        if decision is None and executor.is_durable:
            raise Suspended([call])
        if decision is None or decision.kind == "deny":
            return OperationFinished()
        result = result_of(ToolCall(call.id, call.name, call.arguments), decision.value)
        return OperationFinished(codec.encode(Message.user(*result.parts)))

    encoded = (await executor.run_step(call.id, decide)).value
    return None if encoded is None else codec.decode(encoded)


async def _decide_call(executor: StepExecutor, call: PendingCall) -> OperationFinished:
    """The name of the field in `Decisions` that resolves `call`, and its value there."""
    decision = executor.take_decision(call.id)
    tool_call = ToolCall(call.id, call.name, call.arguments)
    if decision and decision.kind == "deny":
        return OperationFinished(["deny", decision.value])
    if decision and decision.kind == "result":
        if isinstance(decision.value, Exception):
            return OperationFinished(["errors", result_of(tool_call, decision.value).text])
        return OperationFinished(["results", to_jsonable_python(decision.value)])
    if decision and decision.value is not None:
        raise Suspended([replace(call, error="A remote agent's call cannot be edited.")])
    if call.reason == "approval":
        denial = await request_approval(executor, tool_call, decision)
        return OperationFinished(["deny", denial.text] if denial else ["approve", None])
    if executor.is_durable:
        raise Suspended([call])
    return OperationFinished(["deny", _NO_JOURNAL_REASON])
