"""The operations that call a tool's `reconcile` and `undo` functions."""

from functools import partial
from typing import Any

from agentskit.core import ConfigError, OperationFinished, Tool, ToolCall, ToolError, ToolFinished

from ._invocation import create_return_result
from ._tool_operations import (
    Scope,
    create_tool_context,
    find_run_tool,
    get_timeout,
    review_result,
    set_up_tool,
)
from ._validation import validate_arguments
from .durable import Attempt, Verdict, call_undo, operation, reconcile_attempt


@operation
async def reconcile_call(
    scope: Scope, call: ToolCall, local_tool: Tool | None, attempt: Attempt
) -> Verdict:
    """Ask the tool's `reconcile` function what became of `attempt`."""
    tool = local_tool or await find_run_tool(scope, call)
    if tool.reconcile is None:
        return False

    async def query() -> ToolFinished:
        value = await _call_function(scope, call, tool, tool.reconcile)
        result = create_return_result(call, value)
        return ToolFinished(await review_result.function(scope, call, result))

    return await reconcile_attempt(call.name, query, attempt, get_timeout(scope, tool))


@operation
async def undo_call(
    scope: Scope, call: ToolCall, local_tool: Tool | None, record: ToolFinished
) -> OperationFinished:
    """Call the tool's `undo` function."""
    try:
        tool = local_tool or await find_run_tool(scope, call)
    except ConfigError as error:
        return OperationFinished(str(error), is_error=True)
    function = partial(_call_function, scope, call, tool, tool.undo, record.result)
    timeout = getattr(tool.undo, "timeout", None) or get_timeout(scope, tool)
    return await call_undo(call.name, function, timeout)


@operation
async def reconcile_undo_call(
    scope: Scope, call: ToolCall, local_tool: Tool | None, record: ToolFinished, attempt: Attempt
) -> Verdict:
    """Ask the `reconcile` function of the tool's `undo` what became of `attempt`."""
    tool = local_tool or await find_run_tool(scope, call)

    async def query() -> OperationFinished:
        await _call_function(
            scope, call, tool, getattr(tool.undo, "reconcile", None), record.result
        )
        return OperationFinished()

    return await reconcile_attempt(call.name, query, attempt, get_timeout(scope, tool))


async def _call_function(
    scope: Scope, call: ToolCall, tool: Tool, function: Any, *args: Any
) -> Any:
    arguments = validate_arguments(tool, call.arguments)
    if failure := await set_up_tool.function(scope, call, tool):
        raise ToolError(failure.text)
    return await function(arguments, create_tool_context(scope, call), *args)
