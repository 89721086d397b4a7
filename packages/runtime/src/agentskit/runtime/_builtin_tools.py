"""The tools that the runtime adds to an agent: one for its plan, and one for each delegate."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agentskit.core import (
    LimitExceeded,
    Message,
    PlanUpdated,
    ProviderError,
    RunResult,
    Tool,
    ToolCall,
    ToolError,
    ToolResult,
    UntrustedLabel,
)

from ._guards import Blocked
from ._invocation import create_return_result
from ._transcripts import describe_calls
from .durable import StepExecutor

PLANNING_PROMPT = (
    "When a task takes several steps, first write them down with update_plan. Call it again, "
    "with the whole plan, each time that you finish a step or change course."
)

_PLAN_STEP_SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "done": {"type": "boolean"}},
    "required": ["text", "done"],
    "additionalProperties": False,
}
_PLAN_SCHEMA = {
    "type": "object",
    "properties": {"steps": {"type": "array", "items": _PLAN_STEP_SCHEMA, "maxItems": 100}},
    "required": ["steps"],
    "additionalProperties": False,
}
_DELEGATE_SCHEMA = {
    "type": "object",
    "properties": {
        "task": {
            "type": "string",
            "description": "The whole task. The delegate sees nothing else of this conversation.",
        }
    },
    "required": ["task"],
    "additionalProperties": False,
}


@dataclass(frozen=True, kw_only=True)
class BuiltinTool(Tool):
    """A tool that is part of the program, not an operation: `handler` is given the executor."""

    handler: Callable[[StepExecutor, ToolCall], Awaitable[Any]]
    retry_safe: bool = True


@dataclass(frozen=True, kw_only=True)
class DelegateTool(BuiltinTool):
    """Its `handler` is also given the label of the task, and returns a `ToolResult`."""

    handler: Callable[..., Awaitable[ToolResult]]


async def _update_plan(executor: StepExecutor, call: ToolCall) -> str:
    steps = tuple((step["text"], step["done"]) for step in call.arguments["steps"])
    await executor.emit(executor.record(f"plan/{call.id}", PlanUpdated(steps)))
    next_step = next((text for text, is_done in steps if not is_done), None)
    return "Every step is done." if next_step is None else f"Noted. Next: {next_step}"


PLAN_TOOL: Tool = BuiltinTool(
    "update_plan",
    "Write or revise your plan: every step in order, and whether it is done.",
    _PLAN_SCHEMA,
    handler=_update_plan,
)


def create_delegate_tool(name: str, description: str) -> Tool:
    """The tool that runs the delegate `name` as a child run."""
    return DelegateTool(
        f"delegate_{name}",
        f"Hand a task to {name}. {description}".strip(),
        _DELEGATE_SCHEMA,
        validate=_validate_task,
        handler=partial(_run_delegate, name),
    )


def _validate_task(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(arguments.get("task"), str) or len(arguments) > 1:
        raise ToolError('Invalid arguments. Give exactly one: "task", a string.')
    return arguments


async def _run_delegate(
    name: str, executor: StepExecutor, call: ToolCall, untrusted: UntrustedLabel | None
) -> ToolResult:
    child, task = executor.program.get_child(name), (Message.user(call.arguments["task"]),)
    try:
        result = await executor.run_child(
            call.id, child, task, call_id=call.id, name=name, untrusted=untrusted
        )
        value, untrusted = result.output, result.untrusted
        if result.finish == "length" and isinstance(value, str):
            value += "\n[This answer is incomplete: it reached the output token limit]"
    except (ProviderError, LimitExceeded, Blocked) as error:
        # A shared limit leaves the call open, so a resume with a higher one continues the delegate.
        executor.budget.check_limits()
        if isinstance(error, LimitExceeded) and error.limit == "spending":
            raise
        result = getattr(error, "result", None) or RunResult("")
        value = ToolError(f"The delegate failed: {error}{describe_calls(result.messages)}")
        untrusted = result.untrusted
    return replace(create_return_result(call, value), untrusted=untrusted)
