"""Resolves one node: from its recorded result, from a decision, or by running it with retries."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from dataclasses import replace
from typing import Any

from agentskit.core import (
    ApprovalDecided,
    ApprovalRequested,
    OperationAborted,
    OperationFinished,
    OperationStarted,
    OutcomeUnknown,
    PendingCall,
    ToolCall,
)
from agentskit.runtime.durable import Decision, StepExecutor, Suspended, ignore_event

from ._agent_node import AgentNode, NotResumable
from ._operations import (
    Failure,
    call_node_function,
    describe_error,
    format_output,
    wait_with_timeout,
)
from ._records import (
    create_unknown_outcome,
    decode_result,
    encode_result,
    find_result,
    get_step_key,
)
from ._results import NodeResult, NodeTask, Pending, create_result

MAX_RETRY_DELAY_SECONDS = 60.0


class _AttemptFailed(Exception):
    """Carries a `Failure` out of a step, which then records no result."""


class NodeRunner:
    """Runs the nodes of one run. A node's failure is its result; cancellation propagates.

    Args:
        claim_keys: The steps recorded since the run was claimed. Any other result is `reused`.
        retry_keys: The steps recorded since a retry was last requested. Any other failure is void.
    """

    def __init__(
        self, executor: StepExecutor, claim_keys: Container[str], retry_keys: Container[str]
    ) -> None:
        self._executor, self._claim_keys, self._retry_keys = executor, claim_keys, retry_keys
        self._get_time: Callable[[], float] = asyncio.get_running_loop().time
        # Only a journal, a parent or a listener reads a step's records, and they double its cost.
        self._needs_steps = bool(
            executor.is_durable or executor.ancestors or executor.emit is not ignore_event
        )

    async def run_node(self, task: NodeTask | NodeResult) -> NodeResult:
        """The node's result, once it is durable and has been emitted."""
        result = task if isinstance(task, NodeResult) else await self._resolve_task(task)
        if self._executor.emit is not ignore_event:
            await self._executor.emit(encode_result(result))
        return result

    async def _resolve_task(self, task: NodeTask) -> NodeResult:
        executor, node = self._executor, task.node
        key = get_step_key(node.id, task.key)
        if earlier := find_result(executor.log, task):
            if not any(executor.has_decision(item.id) for item in earlier.pending):
                if earlier.pending or earlier.status != "failed" or key in self._retry_keys:
                    return replace(earlier, reused=key not in self._claim_keys)
            elif node.kind != "agent":
                if not (decision := executor.take_decision(task.id)):
                    return replace(earlier, reused=True)
                if decision.kind == "approve" and decision.value is not None:
                    error = "A node has no arguments. To pass on other text, use results=."
                    rejected = replace(earlier.pending[0], error=error)
                    return replace(earlier, reused=True, pending=(rejected,))
                result = _apply_decision(task, decision)
                decided = ApprovalDecided(task.id, result.status == "completed")
                executor.record(f"approval/{task.id}", decided, defer=True)
                return await self._record_result(key, result, earlier)
            executor.record(key, OperationAborted(), defer=True)
        if node.kind == "function":
            return await self._run_function(key, task)
        if node.kind == "agent":
            return await self._record_result(key, await self._run_agent(task, earlier), earlier)
        pending = (Pending(task.id, node.id, text=task.text),)
        result = create_result(task, "paused", pending=pending)
        return await self._record_result(key, result, None)

    async def _run_function(self, key: str, task: NodeTask) -> NodeResult:
        executor, node = self._executor, task.node
        started_at, attempt = self._get_time(), 0

        async def call_function() -> NodeResult:
            output = await executor.run_operation(
                call_node_function,
                task.id,
                task.key,
                task.input,
                task.inputs,
                retry_safe=node.retries > 0,
            )
            if not isinstance(output, str):
                raise _AttemptFailed(output)
            duration = self._get_time() - started_at
            return create_result(task, "completed", output, duration=duration, attempts=attempt)

        while True:
            attempt += 1
            try:
                if self._needs_steps:
                    return await self._run_step(key, task, attempt, call_function)
                return await call_function()
            except Suspended:
                return create_unknown_outcome(task)
            except OutcomeUnknown as error:  # There is no journal, so only the result can say so.
                return replace(create_unknown_outcome(task), status="failed", error=str(error))
            except _AttemptFailed as error:
                failure: Failure = error.args[0]
            if not await _wait_for_retry(task, attempt, failure):
                result = create_result(task, "failed", error=failure["error"])
                result = replace(result, duration=self._get_time() - started_at, attempts=attempt)
                return await self._record_result(key, result, None)

    async def _run_step(
        self, key: str, task: NodeTask, attempt: int, function: Callable[[], Awaitable[NodeResult]]
    ) -> NodeResult:
        async def create_record() -> OperationFinished:
            return encode_result(await function())

        intent, retry_safe = _create_intent(task, attempt), task.node.retries > 0
        return decode_result(
            await self._executor.run_step(key, create_record, intent=intent, retry_safe=retry_safe)
        )

    async def _run_agent(self, task: NodeTask, earlier: NodeResult | None) -> NodeResult:
        node, agent = task.node, AgentNode(self._executor, task, earlier)
        started_at, attempt = self._get_time() - (earlier.duration if earlier else 0.0), 0
        fields: dict[str, Any] = {"status": "failed", "error": earlier.error if earlier else None}
        while True:
            attempt += 1
            await self._executor.emit(_create_intent(task, attempt))
            try:
                fields = await wait_with_timeout(agent.run_attempt(), node.timeout)
                break
            except NotResumable as error:
                cause = (fields["error"] or "").partition("\n\n")[0]
                fields["error"] = f"{cause}\n\n{error}".strip()
                break
            except Exception as error:
                failure = describe_error(node.id, error)
                fields["error"] = failure["error"]
            if not await _wait_for_retry(task, attempt, failure):
                break
        duration = self._get_time() - started_at
        return create_result(task, duration=duration, attempts=attempt, **fields, **agent.totals)

    async def _record_result(
        self, key: str, result: NodeResult, earlier: NodeResult | None
    ) -> NodeResult:
        executor = self._executor
        executor.record(key, encode_result(result))
        for item in result.pending:
            if not (earlier and item in earlier.pending):
                executor.take_decision(item.id)  # It was made before this request.
                request = ApprovalRequested(create_pending_call(item))
                executor.record(f"approval-request/{item.id}", request)
        await executor.commit()
        return result


def create_pending_call(item: Pending) -> PendingCall:
    """`item` as the executor represents it."""
    return PendingCall(
        item.id,
        item.tool or "",
        item.arguments,
        item.reason,
        item.error,
        item.new_targets,
        item.untrusted_sources,
    )


def _create_intent(task: NodeTask, attempt: int) -> OperationStarted:
    arguments = {"attempt": attempt, "key": task.key}
    return OperationStarted(ToolCall(task.id, task.node.function or "", arguments))


def _apply_decision(task: NodeTask, decision: Decision) -> NodeResult:
    if decision.kind == "deny":
        # Were it only skipped, a later node with another input would run in spite of the denial.
        error = f"It was denied. {decision.value or ''}".strip()
        return create_result(task, "failed", error=error, denied=True)
    output = format_output(decision.value) if decision.kind == "result" else task.text
    return create_result(task, "completed", output)


async def _wait_for_retry(task: NodeTask, attempt: int, failure: Failure) -> bool:
    """Sleep until the next attempt is due, or return `False` if there is none."""
    if attempt > task.node.retries or failure["retry_after"] is None:
        return False
    delay = max(failure["retry_after"], task.node.retry_delay * 2 ** (attempt - 1))
    await asyncio.sleep(min(delay, MAX_RETRY_DELAY_SECONDS))
    return True
