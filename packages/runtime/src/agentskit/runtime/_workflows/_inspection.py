"""Matching a workflow's records with its code, by a replay that can start nothing."""

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from agentskit.core import ConfigError, ConflictError, RunResult, Runtime, ToolCall

from ..durable import (
    BoundOperation,
    Budget,
    Effect,
    Incompatibility,
    Inspection,
    OperationScope,
    Program,
    RunLog,
    StepExecutor,
    Suspended,
    get_program,
)
from ._branches import Branches
from ._context import WorkflowContext
from ._exceptions import is_outcome_unknown
from ._step import CONTEXT_PLACEHOLDER, Step
from ._step_effects import reconcile_step, reconcile_undo_step, undo_step
from ._values import ValueCodec, encode_argument


class _ReplayExecutor(StepExecutor):
    """Returns recorded results, and suspends each branch that needs anything else."""

    is_durable = is_local = True

    def _suspend(self, *_: Any, **__: Any) -> NoReturn:
        raise Suspended

    run_operation = record = _store = _claim = _close = _execute_child = _suspend

    async def commit(self) -> None:
        """See `StepExecutor`."""

    def take_decision(self, call_id: str) -> None:
        """A replay consumes no decision."""

    def get_time(self) -> float:
        """Every timer is far in the future, so none is waited for."""
        return 0.0


class _ReplayContext(WorkflowContext):
    """Collects the code that each key stands for."""

    def __init__(self, executor: StepExecutor, branches: Branches) -> None:
        super().__init__(executor, branches)
        self.steps: dict[str, tuple[Any, Sequence[Any]]] = {}
        self.children: dict[str, Program] = {}

    @property
    def has_started(self) -> bool:
        """Whether the function has accepted its input, and reached a key."""
        return bool(self._used_keys)

    async def run_step(self, key: str, function: Callable[..., Any], /, *args: Any) -> Any:
        """See `WorkflowContext`."""
        self.steps[f"step/{key}"] = function, args
        return await super().run_step(key, function, *args)

    async def run_agent[Output](
        self, key: str, agent: Runtime[Output], task: Any, /
    ) -> RunResult[Output]:
        """See `WorkflowContext`."""
        self.children[f"child/{key}"] = get_program(agent)
        return await super().run_agent(key, agent, task)


async def inspect_steps(
    program: Program,
    log: RunLog,
    scope: OperationScope[Any],
    call_body: Callable[[WorkflowContext], Coroutine[Any, Any, None]],
) -> Inspection:
    """See `Program.inspect_run`."""
    executor = _ReplayExecutor(program, log, scope.run, Budget(program.limits, None, 0.0))
    executor.scope = replace(scope, cache={})
    branches, incompatibilities, cause = Branches(executor), [], ""
    context = _ReplayContext(executor, branches)
    try:
        await branches.supervise(call_body(context))
    except Suspended:
        pass
    except Exception as error:
        # An error of the function itself is not a finding: the run may have failed in the same way.
        if isinstance(error, ConfigError | ConflictError) and (
            branches.is_aborted or not context.has_started
        ):
            call = ToolCall("", program.name, {})
            incompatibilities.append(Incompatibility(call, "broken", error))
        else:
            cause = f" It raised {error!r}."
    is_broken, effects = bool(incompatibilities), []
    message = f"The workflow's code no longer reaches this recorded step.{cause}"
    for key, intent in log.intents.items():
        if not key.startswith(("step/", "child/")):
            continue
        if key not in context.steps and key not in context.children and not is_broken:
            incompatibilities.append(Incompatibility(intent.call, "diverged", ConfigError(message)))
        record = log.results.get(key)
        if key.startswith("child/"):
            continue
        if record and record.is_error and not is_outcome_unknown(record.value):
            continue
        effect = Effect(key, intent.call, None if record and record.is_error else record)
        step, args = context.steps.get(key, (None, ()))
        if (
            isinstance(step, Step)
            and (step.undo or step.reconcile)
            and len(args) == len(intent.call.arguments)
        ):
            effect = _bind_functions(effect, step, args, scope)
        elif (
            step is None or len(args) != len(intent.call.arguments)
        ) and f"attempt/{key}" in log.results:
            effect = replace(effect, error=message)
        effects.append(effect)
    return Inspection(effects, incompatibilities, context.children)


def _bind_functions(
    effect: Effect, step: Step[..., Any], args: Sequence[Any], scope: OperationScope[Any]
) -> Effect:
    # The workflow may have changed an argument since the step, but the recorded one took effect.
    recorded = step._pair_annotations([*effect.call.arguments.values()])
    args = [
        value
        if value is scope.context or data in (CONTEXT_PLACEHOLDER, encode_argument(value))
        else ValueCodec(annotation).decode(data)
        for value, (data, annotation) in zip(args, recorded, strict=False)
    ]
    bound = (
        effect.call.id,
        *(step._pack_call(args, scope.target) if scope.remote else (step, args)),
    )
    undo = step.undo
    return replace(
        effect,
        is_retry_safe=step.retry_safe,
        reconcile=BoundOperation(reconcile_step, bound) if step.reconcile else None,
        undo=BoundOperation(undo_step, bound) if undo else None,
        reconcile_undo=BoundOperation(reconcile_undo_step, bound)
        if undo and undo.reconcile
        else None,
        is_undo_retry_safe=bool(undo and undo.retry_safe),
    )
