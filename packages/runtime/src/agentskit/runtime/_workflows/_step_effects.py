"""The operations that call a step's `reconcile` and `undo` functions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from agentskit.core import OperationFinished

from .._blocking import call_sync_or_async
from ..durable import Attempt, OperationScope, Verdict, call_undo, operation, reconcile_attempt
from ._step import Step, create_step_context, resolve_step

type Scope = OperationScope[Any]
type Target = Step[..., Any] | str  # As for `call_step`.


@operation
async def reconcile_step(
    scope: Scope, key: str, target: Target, arguments: Sequence[Any], attempt: Attempt
) -> Verdict:
    """Ask the step's `reconcile` function what became of `attempt`."""
    step, arguments = resolve_step(target, arguments, scope)

    async def query() -> OperationFinished:
        value = await _call_function(scope, key, step, arguments, step.reconcile)
        data = step.result_codec.encode(value)
        step.result_codec.decode(data)  # A result that misfits must not be recorded.
        return OperationFinished(data)

    return await reconcile_attempt(step.name, query, attempt, step.timeout)


@operation
async def undo_step(
    scope: Scope, key: str, target: Target, arguments: Sequence[Any], record: OperationFinished
) -> OperationFinished:
    """Call the step's `undo` function."""
    step, arguments = resolve_step(target, arguments, scope)
    assert step.undo
    function = partial(_call_function, scope, key, step, arguments, step.undo, record)
    return await call_undo(step.name, function, step.undo.timeout or step.timeout)


@operation
async def reconcile_undo_step(
    scope: Scope,
    key: str,
    target: Target,
    arguments: Sequence[Any],
    record: OperationFinished,
    attempt: Attempt,
) -> Verdict:
    """Ask the `reconcile` function of the step's `undo` what became of `attempt`."""
    step, arguments = resolve_step(target, arguments, scope)

    async def query() -> OperationFinished:
        assert step.undo
        await _call_function(scope, key, step, arguments, step.undo.reconcile, record)
        return OperationFinished()

    return await reconcile_attempt(step.name, query, attempt, step.timeout)


async def _call_function(
    scope: Scope,
    key: str,
    step: Step[..., Any],
    arguments: Sequence[Any],
    function: Step[..., Any] | None,
    record: OperationFinished | None = None,
) -> Any:
    """Call `function` with those of the step's arguments that it names."""
    assert function
    values = {"result": step.result_codec.decode(record.value)} if record else {}
    values |= {n: p.default for n, p in step.parameters.items() if p.default is not p.empty}
    values |= zip(step.parameter_names, arguments, strict=False)
    context_names = [*step.context_names, *function.context_names]
    values |= dict.fromkeys(context_names, create_step_context(scope, key))
    if not any(each.kind is each.VAR_KEYWORD for each in function.parameters.values()):
        values = {name: value for name, value in values.items() if name in function.parameters}
    return await call_sync_or_async(partial(function.function, **values))
