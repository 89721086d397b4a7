"""The user's answer to `ask_user`, which is a tool result that input guards must see."""

from collections.abc import Sequence
from typing import Any

from agentskit.core import ToolCall, ToolError, ToolResult
from agentskit.core.steps import result_of

from ._guards import Blocked, TextCheck, apply_result_checks
from ._resolved import ResolvedConfig, list_delegating_agents
from .durable import OperationScope, StepExecutor, operation

ASK_USER_TOOL_NAME = "ask_user"


async def guard_user_answer(
    executor: StepExecutor, call: ToolCall, result: ToolResult
) -> ToolResult:
    """`result` as the input guards leave it, if `call` is a question to the user."""
    if call.name == ASK_USER_TOOL_NAME and _list_input_checks(
        [program.target for program in (*executor.ancestors, executor.program)]
    ):
        return await executor.run_operation(review_user_answer, call, result)
    return result


@operation
async def review_user_answer(
    scope: OperationScope[ResolvedConfig], call: ToolCall, result: ToolResult
) -> ToolResult:
    """Apply the input guards. A blocked answer becomes an error, so the model can ask again."""
    checks = _list_input_checks([*scope.ancestors, scope.target])
    try:
        return await apply_result_checks(checks, result, scope.context)
    except Blocked as error:
        return result_of(call, ToolError(f"The user's answer was blocked. {error}"))


def _list_input_checks(targets: Sequence[Any]) -> list[TextCheck]:
    """A delegate's question must not let the user's text bypass its ancestors' guards."""
    checks: list[TextCheck] = []
    for config in list_delegating_agents(targets):
        checks += [
            guard.input
            for guard in config.agent.guards
            if guard.input and guard.input not in checks
        ]
    return checks
