"""Accepting the model's answer: its `output_type`, and then the `output_validator`."""

from copy import deepcopy
from typing import Any

from agentskit.core import ConfigError, OperationFinished

from ._blocking import call_sync_or_async
from ._resolved import ResolvedConfig
from .durable import OperationScope, StepExecutor, operation


@operation
async def validate_output(scope: OperationScope[ResolvedConfig], text: str) -> OperationFinished:
    """The validator's objection, or the text of its replacement if it returned one."""
    output_type, validator = scope.target.output_type, scope.target.agent.output_validator
    assert validator
    output = output_type.parse(text) if output_type else text
    try:
        replacement = await call_sync_or_async(validator, deepcopy(output), scope.context)
    except ValueError as error:
        return OperationFinished(str(error), is_error=True)
    if replacement is None or (type(replacement) is type(output) and replacement == output):
        return OperationFinished()
    # Pydantic would coerce the verdict `False` to the number 0.
    is_verdict = isinstance(replacement, bool) and not isinstance(output, bool)
    try:
        if output_type and not is_verdict:
            return OperationFinished(output_type.serialize(replacement))
        if isinstance(replacement, str):
            return OperationFinished(replacement)
    except ValueError:
        pass
    # `return False` looks like a veto, and must not pass as consent.
    raise ConfigError(
        f"The output_validator returned a {type(replacement).__name__} that is not a valid output. "
        "Return None to accept the output, return a replacement, or raise ValueError."
    )


async def review_answer(
    executor: StepExecutor, config: ResolvedConfig, text: str, step: int
) -> tuple[str, Any] | ValueError:
    """The run's `content` and `output`, or the error to show to the model."""
    try:
        output = config.output_type.parse(text) if config.output_type else text
    except ValueError as error:
        return error
    if config.agent.output_validator is None:
        return text, output
    if not (verdict := executor.log.results.get(key := f"output/{step}")):
        verdict = await executor.run_operation(validate_output, text)
        if verdict.is_error:
            return ValueError(verdict.value)
        executor.record(key, verdict, defer=True)
    if verdict.value is None:
        return text, output
    return verdict.value, executor.program.parse_output(verdict.value)
