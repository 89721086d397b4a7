"""The operations behind a tool call: listing tools, reviewing a call, confirming it, running it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from agentskit.core import (
    ConfigError,
    PendingCall,
    Tool,
    ToolCall,
    ToolContext,
    ToolError,
    ToolResult,
)
from agentskit.core.steps import result_of

from ._blocking import call_sync_or_async
from ._guards import Blocked, guard_call, guard_result
from ._inner_calls import InnerCalls, create_digest
from ._invocation import invoke_tool
from ._middleware import call_tool_through
from ._resolved import ResolvedConfig, list_delegating_agents
from ._validation import normalize_arguments, validate_arguments
from .durable import OperationScope, ignore_event, operation

type Scope = OperationScope[ResolvedConfig]


class LocalCall(NamedTuple):
    """What only a local executor can pass to `call_tool`.

    Attributes:
        arguments: The validated arguments.
        call_inner: `ToolContext.call`.
        is_resumed: Call `tool.resume` in place of `tool.function`.
    """

    tool: Tool
    arguments: Any
    call_inner: Callable[[Tool, Mapping[str, Any]], Awaitable[ToolResult]] | None = None
    is_resumed: bool = False


@operation
async def list_tools(scope: Scope) -> tuple[Sequence[Sequence[Tool]], Sequence[str]]:
    """What the toolboxes offer, and the names of those tools that have no function."""
    groups = await scope.target.list_toolbox_tools(scope.context)
    return groups, [tool.name for group in groups for tool in group if tool.function is None]


@operation
async def review_call(
    scope: Scope, call: ToolCall, tool: Tool | None
) -> ToolCall | PendingCall | ToolResult:
    """The call as the guards leave it, as a `PendingCall` if the tool requires confirmation of it.

    An invalid or blocked call gives its result.
    """
    tool = tool or await find_run_tool(scope, call)
    try:
        arguments = normalize_arguments(tool, call.arguments)
    except Exception as error:
        return result_of(call, error)
    call = replace(call, arguments=deepcopy(arguments))
    try:
        call = await guard_call(scope.target.agent.guards, call, scope.context)
    except (ToolError, Blocked) as refusal:
        return result_of(call, ToolError(str(refusal)))
    try:
        if call.arguments != arguments:
            call = replace(call, arguments=normalize_arguments(tool, call.arguments))
    except Exception as error:
        return result_of(call, error)
    is_gated = await requires_approval(scope, call, tool)
    return PendingCall(call.id, call.name, call.arguments) if is_gated else call


async def requires_approval(scope: Scope, call: ToolCall, tool: Tool) -> bool:
    """What the tool's `requires_confirmation` says of `call`."""
    gate: Any = tool.requires_confirmation
    if callable(gate):
        gate = await call_sync_or_async(gate, deepcopy(call), scope.context)
        gate = gate is None or gate  # A missing `return` must not skip the approval.
    return bool(gate)


@operation
async def review_result(scope: Scope, call: ToolCall, result: ToolResult) -> ToolResult:
    """A result that does not come from `call_tool`, as the result guards leave it."""
    return await guard_result(scope.target.result_checks, call, result, scope.context)


@operation
async def confirm_call(scope: Scope, call: PendingCall) -> bool | str:
    """Ask the nearest `on_confirm`, or else the run's `approver`. A string is a denial's reason."""
    if on_confirm := find_on_confirm([*scope.ancestors, scope.target]):
        # A person answers one question at a time.
        async with scope.tree_cache.setdefault("confirmation lock", asyncio.Lock()):
            answer = await call_sync_or_async(on_confirm, deepcopy(call))
    elif approver := scope.options.get("approver"):
        answer = await approver(deepcopy(call))
    else:
        answer = "It needs approval, and there is no one to ask."
        if call.new_targets:
            targets = ", ".join(map(repr, call.new_targets))
            answer += f" Untrusted content has come in, and the user has not named {targets}."
    return answer if answer is True or isinstance(answer, str) else ""


@operation
async def set_up_tool(scope: Scope, call: ToolCall, tool: Tool) -> ToolResult | None:
    """Run the tool's `setup` if it has not run. A failure is the call's result."""
    owner = list_delegating_agents([*scope.ancestors, scope.target])[0]
    try:
        await owner.open_tools.open(tool, get_timeout(scope, tool))
    except Exception as error:
        return result_of(call, error)
    return None


@operation
async def call_tool(scope: Scope, call: ToolCall, local: LocalCall | None) -> ToolResult:
    """Run the tool. Without `local`, it is found, validated and set up here, in one round trip."""
    if local is None:
        inner_calls = InnerCalls(call.id, partial(_raise_unsupported_inner_call, call.name))
        try:
            tool = await find_run_tool(scope, call)
            local = LocalCall(tool, validate_arguments(tool, call.arguments), inner_calls.call)
        except Exception as error:
            return replace(result_of(call, error), reason="not run")
        if failure := await set_up_tool.function(scope, call, tool):
            return failure
        return await inner_calls.supervise(call_tool.function(scope, call, local))
    config = scope.target
    if config.tool_wrappers:
        run_tool = partial(_invoke_wrapped_call, scope, local)
        result = await call_tool_through(config.tool_wrappers, scope.context, call, run_tool)
    else:
        result = await _invoke_call(scope, call, local)
    if config.result_checks:  # Here, so that an unguarded result never leaves this process.
        result = await guard_result(config.result_checks, call, result, scope.context)
    return result


async def _invoke_wrapped_call(scope: Scope, local: LocalCall, call: ToolCall) -> ToolResult:
    """Middleware may have changed the arguments, or an earlier attempt their validated form."""
    arguments = validate_arguments(local.tool, call.arguments)
    return await _invoke_call(scope, call, local._replace(arguments=arguments))


def _invoke_call(scope: Scope, call: ToolCall, local: LocalCall) -> Awaitable[ToolResult]:
    tool, context = local.tool, create_tool_context(scope, call, local.call_inner)
    function = tool.resume if local.is_resumed else tool.function
    assert function
    bound = partial(function, local.arguments, context)
    emit = ignore_event if scope.target.result_checks else scope.emit  # Progress is not guarded.
    return invoke_tool(bound, tool, call, emit, get_timeout(scope, tool))


def find_on_confirm(targets: Sequence[Any]) -> Any:
    """The `on_confirm` of the innermost agent that has one."""
    callbacks = (config.agent.on_confirm for config in reversed(list_delegating_agents(targets)))
    return next(filter(None, callbacks), None)


async def _raise_unsupported_inner_call(outer_name: str, *_: object) -> ToolResult:
    # A remote operation can neither record an intent nor wait for an approval.
    raise ConfigError(
        f"The tool {outer_name!r} calls other tools, as code mode does, which cannot be done on "
        "Temporal. Give those tools to the agent itself."
    )


async def find_run_tool(scope: Scope, call: ToolCall) -> Tool:
    """The run's tool for `call`, with its functions."""
    groups = await scope.target.list_toolbox_tools(scope.context)
    tools = scope.target.merge_tools(groups, scope.ancestors)
    if call.name not in tools:
        raise create_missing_tool_error(call)
    return tools[call.name]


def create_missing_tool_error(call: ToolCall) -> ConfigError:
    """The error for a recorded call whose tool the agent no longer has."""
    return ConfigError(
        f"The run was using the tool {call.name!r}, which this agent lacks. "
        "Resume it with the agent and tools that started it."
    )


def create_changed_tool_error(call: ToolCall, error: Exception) -> ConfigError:
    """The error for a recorded call that no longer passes validation."""
    reason = error if isinstance(error, ToolError) else type(error).__name__
    return ConfigError(
        f"The tool {call.name!r} no longer accepts the recorded call {call.id!r}: {reason} "
        "Resume with the tool as it was, or resolve the call with results= or deny=."
    )


def create_tool_context(scope: Scope, call: ToolCall, call_inner: Any = None) -> ToolContext:
    """The context of each attempt at `call`, and of its reconciliation and reversal."""
    run, key = scope.run, create_digest(scope.run.run_id, call.id)
    return ToolContext(scope.context, run.session, run.run_id, key, call_inner, call.id)


def get_timeout(scope: Scope, tool: Tool) -> float | None:
    """The seconds allowed for one call of `tool`."""
    return scope.target.agent.limits.tool_seconds if tool.timeout is None else tool.timeout
