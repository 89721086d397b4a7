"""One tool call, from the model's request to its recorded result: validate, guard, approve, run."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial

from agentskit.core import (
    ApprovalRequested,
    ConfigError,
    OperationAborted,
    OutcomeUnknown,
    PendingCall,
    Tool,
    ToolCall,
    ToolError,
    ToolFinished,
    ToolResult,
    ToolStarted,
)
from agentskit.core.loop import Turn
from agentskit.core.steps import find_tool, result_of

from ._approval import (
    UnknownOutcomes,
    add_edit_note,
    deny_call,
    edit_call,
    request_approval,
    request_result,
)
from ._builtin_tools import BuiltinTool, DelegateTool
from ._inner_calls import InnerCalls
from ._invocation import create_return_result
from ._provenance import Provenance
from ._resolved import ResolvedConfig
from ._sizes import truncate_result
from ._tool_effects import reconcile_call
from ._tool_operations import (
    LocalCall,
    call_tool,
    create_changed_tool_error,
    create_missing_tool_error,
    review_call,
    review_result,
    set_up_tool,
)
from ._user_answers import guard_user_answer
from ._validation import validate_arguments
from .durable import Attempt, Decision, StepExecutor, Suspended, Verdict, run_tracked_step


class ToolCalls:
    """Executes the tool calls of one run. Each is the step `tool/<call id>`.

    Args:
        external_names: The tools that have no function, so that the caller supplies their results.
    """

    def __init__(
        self,
        executor: StepExecutor,
        config: ResolvedConfig,
        turn: Turn,
        tools: Mapping[str, Tool],
        external_names: Container[str],
        unknown_outcomes: UnknownOutcomes,
        provenance: Provenance,
    ) -> None:
        self._provenance = provenance
        self._executor, self._turn, self._tools = executor, turn, tools
        self._external_names, self._unknown_outcomes = external_names, unknown_outcomes
        self._max_result_chars = config.agent.limits.result_chars
        self._has_result_guard = bool(config.result_checks)
        self._has_tool_guard = any(guard.tool for guard in config.agent.guards)

    async def call_tool(self, call: ToolCall) -> ToolResult | Sequence[PendingCall]:
        """The result that the model will see, or what the call waits for."""
        try:
            return await self._execute_call(call, None)
        except Suspended as suspension:
            return suspension.pending

    async def _execute_call(self, call: ToolCall, inner_tool: Tool | None) -> ToolResult:
        executor, key = self._executor, f"tool/{call.id}"
        try:
            result = await self._resolve_call(key, call, inner_tool)
        except OutcomeUnknown as error:  # The run cannot pause, so the model is told.
            result = replace(result_of(call, error), reason="outcome unknown")
        except asyncio.CancelledError:
            if key in executor.log.intents:  # The outer tool of an inner call has timed out.
                self._unknown_outcomes.add(call)
            raise
        if key not in executor.log.results:
            is_refused = result.is_error and key not in executor.log.intents
            record = self._create_record(call, result, inner_tool, is_refused)
            result = executor.record(key, record).result
            await executor.commit()
        if result.reason == "outcome unknown":
            self._unknown_outcomes.add(call)
        return result

    async def _resolve_call(self, key: str, call: ToolCall, inner_tool: Tool | None) -> ToolResult:
        executor, log = self._executor, self._executor.log
        intent = log.intents.get(key)
        decision = executor.take_decision(call.id)
        if decision and decision.kind != "approve":
            return await self._apply_decision(call, decision, has_started=intent is not None)

        # A call goes on with the arguments that it was started with, or put up for approval with.
        tools = {inner_tool.name: inner_tool} if inner_tool else self._tools
        reviewed = intent or log.results.get(f"approval-request/{call.id}")
        if reviewed and not intent:
            reviewed = log.results.get(f"edit/{call.id}", reviewed)
        if reviewed and call.name not in tools:
            raise create_missing_tool_error(call)
        try:
            tool = find_tool(tools, call, self._turn.finish)
        except ToolError as error:
            return result_of(call, error)
        is_resumed = bool(intent and tool.resume) and self._has_inner_result(key)
        # A remote executor's toolbox tools have lost their functions, `reconcile` included.
        may_reconcile = bool(
            tool.reconcile
            or not (executor.is_local or tool.function or isinstance(tool, BuiltinTool))
        )
        if intent and not (tool.retry_safe or is_resumed or may_reconcile):
            raise Suspended(
                [PendingCall(call.id, call.name, intent.call.arguments, "outcome unknown")]
            )
        is_gated = not intent and (
            reviewed is not None  # It needs its approval even if the tool is no longer gated.
            or (not tool.retry_safe and call in self._unknown_outcomes)
        )
        is_external = tool.function is None if inner_tool else call.name in self._external_names
        request = reviewed.call if isinstance(reviewed, ApprovalRequested) else None
        is_exposed = not reviewed and tool.sink_arguments and self._provenance.is_exposed(call)
        if reviewed:
            call = replace(call, arguments=reviewed.call.arguments)
            if decision and decision.value is not None:
                pending = request or PendingCall(call.id, call.name, call.arguments)
                call = await edit_call(executor, call, tool, decision.value, pending)
        elif (
            tool.requires_confirmation
            or is_gated
            or is_external
            or is_exposed
            or self._has_tool_guard
        ):
            outcome = await executor.run_operation(
                review_call, call, tool if executor.is_local else None
            )
            if isinstance(outcome, ToolResult):
                return outcome
            call = replace(call, arguments=outcome.arguments)
            request = self._provenance.create_request(call, tool) if is_exposed else None
            is_gated |= isinstance(request or outcome, PendingCall)

        arguments = None
        if executor.is_local or isinstance(tool, BuiltinTool):
            try:
                arguments = validate_arguments(tool, call.arguments)
            except Exception as error:
                if reviewed:
                    raise create_changed_tool_error(call, error) from None
                return result_of(call, error)
        if is_gated and (denial := await request_approval(executor, call, decision, request)):
            return denial
        if is_external:
            return await self._apply_decision(call, await request_result(executor, call), False)
        needs_setup = executor.is_local and (tool.setup or tool.teardown)
        if needs_setup and (failure := await executor.run_operation(set_up_tool, call, tool)):
            return failure
        run_step: Callable[..., Awaitable[ToolFinished]] = executor.run_step
        if may_reconcile or tool.undo:
            reconcile = partial(self._reconcile_call, call, tool, inner_tool)
            run_step = partial(
                run_tracked_step,
                executor,
                reconcile=reconcile if may_reconcile and not is_resumed else None,
            )
        record = await run_step(
            key,
            self._run_tool,
            call,
            LocalCall(tool, arguments, None, is_resumed),
            inner_tool,
            intent=ToolStarted(call),
            retry_safe=tool.retry_safe or is_resumed,
        )
        return record.result

    async def _reconcile_call(
        self, call: ToolCall, tool: Tool, inner_tool: Tool | None, attempt: Attempt
    ) -> Verdict:
        local_tool = tool if self._executor.is_local else None
        verdict = await self._executor.run_operation(reconcile_call, call, local_tool, attempt)
        if isinstance(verdict, ToolFinished):
            return self._create_record(call, verdict.result, inner_tool)
        return verdict

    async def _run_tool(
        self, call: ToolCall, local: LocalCall, inner_tool: Tool | None
    ) -> ToolFinished:
        executor, tool = self._executor, local.tool
        try:
            if isinstance(tool, DelegateTool):
                label = self._provenance.label_task(call.arguments["task"])
                result = await self._guard_result(call, await tool.handler(executor, call, label))
            elif isinstance(tool, BuiltinTool):
                value = await tool.handler(executor, call)
                result = await self._guard_result(call, create_return_result(call, value))
            elif executor.is_local:
                inner_calls = InnerCalls(call.id, partial(self._execute_inner_call, tool))
                local = LocalCall(tool, local.arguments, inner_calls.call, local.is_resumed)
                result = await inner_calls.supervise(executor.run_operation(call_tool, call, local))
            else:
                result = await executor.run_operation(
                    call_tool, call, None, retry_safe=tool.retry_safe
                )
                if result.reason == "not run":
                    result = self._reject_call(call, result)
        except OutcomeUnknown as error:
            if not tool.retry_safe or self._has_unknown_inner_call(call):
                raise
            result = result_of(call, error)
            if tool.undo:  # An error result would tell `undo_run` that nothing was applied.
                result = replace(result, reason="outcome unknown")
        return self._create_record(call, result, inner_tool)

    def _reject_call(self, call: ToolCall, result: ToolResult) -> ToolResult:
        """A remote worker has found `call` invalid. An approved call stays open for other code."""
        if f"approval-request/{call.id}" in self._executor.log.results:
            self._executor.record(f"tool/{call.id}", OperationAborted())
            raise create_changed_tool_error(call, ToolError(result.text))
        return replace(result, reason=None)

    async def _execute_inner_call(self, outer_tool: Tool, call: ToolCall, tool: Tool) -> ToolResult:
        executor, key = self._executor, f"tool/{call.id}"
        if recorded := executor.log.results.get(key):
            return recorded.result  # type: ignore[no-any-return]
        try:
            result = await self._execute_call(call, tool)
        except Suspended as suspension:
            is_unknown = any(each.reason == "outcome unknown" for each in suspension.pending)
            if outer_tool.retry_safe or outer_tool.resume or is_unknown:
                raise
            error = ConfigError(
                f"The call of {tool.name!r} must pause the run, but {outer_tool.name!r}, which "
                "made it, could not be started again. Declare that tool retry_safe=True."
            )
            result = executor.record(key, ToolFinished(result_of(call, error))).result
        await executor.emit(ToolFinished(result))
        return result

    async def _apply_decision(
        self, call: ToolCall, decision: Decision, has_started: bool
    ) -> ToolResult:
        if decision.kind == "result":
            result = create_return_result(call, decision.value)
            result = await guard_user_answer(self._executor, call, result)
            return await self._guard_result(call, result)
        if not has_started:
            return await deny_call(self._executor, call, decision.value)
        message = f"The call was interrupted, and was not run again. {decision.value}"
        return replace(result_of(call, ToolError(message.strip())), reason="outcome unknown")

    async def _guard_result(self, call: ToolCall, result: ToolResult) -> ToolResult:
        if not self._has_result_guard:
            return result
        return await self._executor.run_operation(review_result, call, result)

    def _create_record(
        self, call: ToolCall, result: ToolResult, inner_tool: Tool | None, is_refused: bool = False
    ) -> ToolFinished:
        """Only what goes to the model is truncated and annotated."""
        if not is_refused and (tool := inner_tool or self._tools.get(call.name)):
            result = self._provenance.label_result(call, tool, result)
        if not inner_tool:
            result = add_edit_note(self._executor, truncate_result(result, self._max_result_chars))
        return ToolFinished(result)

    def _has_inner_result(self, key: str) -> bool:
        return any(each.startswith(f"{key}/") for each in self._executor.log.results)

    def _has_unknown_inner_call(self, call: ToolCall) -> bool:
        """Whether the end of `call` interrupted an inner call, which may have taken effect."""
        return any(
            call_id.startswith(f"{call.id}/") and reason == "outcome unknown"
            for call_id, reason in self._executor.log.waiting.items()
        )
