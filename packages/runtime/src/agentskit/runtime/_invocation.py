"""Running a tool's function: its timeout, its progress, and its result."""

import asyncio
import json
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from agentskit.core import Emit, OutcomeUnknown, Tool, ToolCall, ToolError, ToolProgress, ToolResult
from agentskit.core.steps import result_of

from ._tables import expand_tables
from .durable import is_response_lost

PROGRESS_DELAY_SECONDS = 0.1  # A yielded value is the result if the generator ends within this.


async def invoke_tool(
    function: Callable[[], Any],
    tool: Tool,
    call: ToolCall,
    emit: Emit,
    timeout_seconds: float | None,
) -> ToolResult:
    """What `function` returns or raises, as a result. A timeout raises `OutcomeUnknown`."""
    timeout = asyncio.timeout(None if timeout_seconds == math.inf else timeout_seconds)
    try:
        async with timeout:
            running = function()
            if isinstance(running, AsyncGenerator):
                running = _consume_generator(running, call, emit)
            return create_return_result(call, await running)
    except OutcomeUnknown:
        raise
    except Exception as error:
        if timeout.expired():
            message = f"The tool timed out after {timeout_seconds:g} s, so its outcome is unknown."
            raise OutcomeUnknown(message) from None
        return _create_error_result(tool, call, error)
    except (asyncio.CancelledError, SystemExit) as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        # The tool called `sys.exit` or awaited something cancelled. No one cancelled the run.
        failure = RuntimeError(type(error).__name__)
        failure.__cause__ = error
        return result_of(call, failure)


def create_return_result(call: ToolCall, value: Any) -> ToolResult:
    """The result for a value that a tool has returned. It never raises."""
    try:
        return result_of(call, expand_tables(value))
    except Exception:
        # The effect has happened. A model that is told of a failure would cause it again.
        return result_of(call, str(value))


def _create_error_result(tool: Tool, call: ToolCall, error: Exception) -> ToolResult:
    """Only a tool with `reconcile` or `undo` is known to have an effect that is worth a pause."""
    result = result_of(call, error)
    if isinstance(error, ToolError) or not is_response_lost(error):
        return result
    message = f"{result.text} It may still have taken effect."
    if tool.reconcile or tool.undo:
        raise OutcomeUnknown(message)
    return result if tool.retry_safe else result_of(call, ToolError(message))


async def _consume_generator(values: AsyncGenerator[Any], call: ToolCall, emit: Emit) -> Any:
    """The last value. A value is progress once anything but the end follows it, a wait included."""
    value = None
    unsent: list[ToolProgress] = []
    timer: asyncio.Task[None] | None = None

    async def send_after_delay() -> None:
        await asyncio.sleep(PROGRESS_DELAY_SECONDS)
        await emit(unsent.pop())

    async def flush_progress() -> None:
        if timer and unsent:
            timer.cancel()
            await emit(unsent.pop())
        elif timer and not timer.cancelling():
            await timer  # It is sending the value, which a cancellation could lose.

    try:
        async with aclosing(values):
            async for value in values:
                await flush_progress()
                # A copy, since the tool may go on to change the value.
                unsent.append(ToolProgress(call.id, _convert_to_json(call, value)))
                timer = asyncio.create_task(send_after_delay())
    except Exception:
        await flush_progress()
        raise
    finally:
        if timer:
            timer.cancel()
    return value


def _convert_to_json(call: ToolCall, value: Any) -> Any:
    text = create_return_result(call, value).text
    try:
        return value if isinstance(value, str) else json.loads(text)
    except ValueError:
        return text
