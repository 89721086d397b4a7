"""Reversing the effects of a run and its descendants, newest first.

Each reversal is the step `undo/<call id>` of the run that is being undone.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, Literal

from agentskit.core import (
    ConfigError,
    ConflictError,
    OperationAborted,
    OperationFinished,
    OperationStarted,
    OutcomeUnknown,
    Record,
    ToolError,
    codec,
)
from agentskit.core.redaction import redact_secrets
from agentskit.core.steps import logger

from ._executor import StepExecutor, Suspended
from ._inspection import BoundOperation, Effect
from ._log import RunLog
from ._reconciliation import load_attempt, run_tracked_step
from ._run_tree import RunNode
from ._transport_errors import is_response_lost

type UndoStatus = Literal["undone", "planned", "no undo", "failed", "unknown"]


@dataclass(frozen=True, slots=True)
class UndoEntry:
    """One call or step. `id` has the form of a `PendingCall.id`, and `detail` gives any cause."""

    id: str
    name: str
    arguments: Mapping[str, Any]
    status: UndoStatus
    detail: str = ""


@dataclass(frozen=True, slots=True)
class UndoReport:
    """The effects of a run, newest first. It is true unless one has failed or is unknown."""

    run_id: str
    entries: tuple[UndoEntry, ...]

    @property
    def undone(self) -> tuple[UndoEntry, ...]:
        """What has been reversed, by this call or an earlier one."""
        return self._select("undone")

    @property
    def planned(self) -> tuple[UndoEntry, ...]:
        """In a dry run, what would be reversed."""
        return self._select("planned")

    @property
    def irreversible(self) -> tuple[UndoEntry, ...]:
        """What completed and has no `undo`."""
        return self._select("no undo")

    @property
    def failed(self) -> tuple[UndoEntry, ...]:
        """What is still in effect, since its `undo` raised or was not found."""
        return self._select("failed")

    @property
    def unknown(self) -> tuple[UndoEntry, ...]:
        """What may be in effect, since the call or its reversal was interrupted."""
        return self._select("unknown")

    def __bool__(self) -> bool:
        return not (self.failed or self.unknown)

    def __str__(self) -> str:
        lines = [f"{e.status}: {e.name} [{e.id}] {e.detail}".strip() for e in self.entries]
        return "\n".join(lines) or "The run has no effects."

    def _select(self, status: UndoStatus) -> tuple[UndoEntry, ...]:
        return tuple([entry for entry in self.entries if entry.status == status])


@dataclass(frozen=True, slots=True)
class _Reversal:
    """An effect in a tree. `owners` are its run and that run's ancestors, the outermost last."""

    effect: Effect
    owners: tuple[RunNode, ...]
    time: float

    @property
    def id(self) -> str:
        return self.owners[0].prefix + self.effect.call.id

    def find_step(self, kind: str) -> tuple[RunLog, str]:
        """The log and key of a step. A child workflow that failed may have undone itself."""
        steps = [(n.log, f"{kind}/{self.id.removeprefix(n.prefix)}") for n in self.owners]
        started = (s for s in reversed(steps) if s[1] in s[0].intents or s[1] in s[0].results)
        return next(started, steps[-1])

    def create_entry(self, status: UndoStatus, detail: str = "") -> UndoEntry:
        return UndoEntry(self.id, self.effect.call.name, self.effect.call.arguments, status, detail)

    def run_operation(
        self, executor: StepExecutor, bound: BoundOperation, *args: Any, retry_safe: bool = True
    ) -> Awaitable[Any]:
        operation, scope = bound.operation, self.owners[0].scope
        if len(self.owners) > 1:  # A descendant's operation gets the descendant's scope.
            operation = operation.bind_scope(scope)
        return executor.run_operation(operation, *bound.args, *args, retry_safe=retry_safe)


async def reverse_effects(
    root: RunNode, executor: StepExecutor | None, retry_ids: Collection[str] = ()
) -> UndoReport:
    """Undo `root`, which `executor` has claimed. Without an executor, only report the plan."""
    reversals = sorted(await _list_reversals((root,)), key=lambda each: each.time)
    entries = [await _reverse(each, executor, each.id in retry_ids) for each in reversed(reversals)]
    return UndoReport(root.log.started.run_id, tuple(filter(None, entries)))


async def plan_undo(root: RunNode, retry_ids: Collection[str]) -> UndoReport:
    """What `reverse_effects` would do. It raises for an id that cannot be retried."""
    plan = await reverse_effects(root, None)
    if invalid_ids := set(retry_ids) - {entry.id for entry in plan.unknown + plan.planned}:
        raise ConfigError(
            f"retry= takes a list of ids from `UndoReport.unknown`, not {sorted(invalid_ids)}."
        )
    return await reverse_effects(root, None, retry_ids) if retry_ids else plan


def encode_report(report: UndoReport) -> list[Any]:
    """The entries of `report`, as JSON."""
    return [[*astuple(entry)] for entry in report.entries]


def decode_report(run_id: str, entries: list[Any]) -> UndoReport:
    """The inverse of `encode_report`."""
    return UndoReport(run_id, tuple([UndoEntry(*entry) for entry in entries]))


def attach_report(error: Exception, report: UndoReport) -> None:
    """Add `report` to the `error` that made a workflow undo itself."""
    vars(error)["undo_report"] = report
    error.add_note(f"The run was undone:\n{report}")


async def call_undo(
    name: str, function: Callable[[], Awaitable[Any]], timeout_seconds: float | None
) -> OperationFinished:
    """The result of an `undo` function. A timeout or a lost response raises `OutcomeUnknown`."""
    timeout = asyncio.timeout(None if timeout_seconds == math.inf else timeout_seconds)
    try:
        async with timeout:
            await function()
    except OutcomeUnknown:
        raise
    except Exception as error:
        if timeout.expired():
            raise OutcomeUnknown(f"The undo function of {name!r} timed out.") from None
        logger.error("The undo function of %r failed.", name, exc_info=error)
        if not isinstance(error, ToolError) and is_response_lost(error):
            raise OutcomeUnknown(f"The undo function of {name!r} lost its response.") from None
        return OperationFinished(redact_secrets(f"{type(error).__name__}: {error}"), is_error=True)
    return OperationFinished()


async def _list_reversals(owners: tuple[RunNode, ...]) -> list[_Reversal]:
    node = owners[0]
    inspection = await node.inspect("undo")
    # The order of a log holds even if the clocks of its writers differ.
    positions, latest_time = {}, 0.0
    for index, record in enumerate(node.log.records):
        latest_time = max(latest_time, record.time)
        positions[record.key] = latest_time, index
    effects, reversals = [*inspection.effects], []
    latest_keys = {call.id: key for key, call in node.iter_children()}
    for key, call in node.iter_children():
        if (program := inspection.children.get(key)) is None:
            error = "The code no longer has this child run's agent or workflow."
            effects.append(Effect(key, call, None, error=error))
            continue
        try:
            child = await node.load_child(program, call, inspection.variant_names.get(key))
        except (ConfigError, ConflictError) as conflict:
            effects.append(Effect(key, call, None, error=str(conflict)))
            continue
        if child:
            if key != latest_keys[call.id]:  # A pipeline's node has run again, with the same ids.
                child = replace(child, prefix=f"{node.prefix}{key.removeprefix('child/')}/")
            reversals += await _list_reversals((child, *owners))
        elif node.journal is None or key in node.log.results:
            effects.append(Effect(key, call, None))  # Its records are not available.
    effects.sort(key=lambda effect: positions[effect.key])
    return reversals + [_Reversal(each, owners, positions[each.key][0]) for each in effects]


async def _reverse(
    reversal: _Reversal, executor: StepExecutor | None, is_forced: bool
) -> UndoEntry | None:
    effect, (log, key) = reversal.effect, reversal.find_step("undo")
    recorded = log.results.get(key)
    if recorded and not recorded.is_error:
        return reversal.create_entry("undone")
    if effect.error:
        return reversal.create_entry("failed", effect.error)
    result = effect.result or await _reconcile_effect(reversal, executor)
    if result is True:
        return None
    if not result:
        if executor is None and effect.reconcile and effect.undo:
            return reversal.create_entry("planned", "If reconciliation finds it applied.")
        return reversal.create_entry("unknown", "It may have taken effect, and was not reversed.")
    if effect.undo is None:
        return reversal.create_entry("no undo")
    unknown = reversal.create_entry("unknown", "Its reversal was interrupted.")
    is_interrupted = key in log.intents and not recorded and not is_forced
    is_recoverable = effect.is_undo_retry_safe or (
        effect.reconcile_undo and log is reversal.owners[-1].log
    )
    if is_interrupted and not is_recoverable:
        return unknown
    if executor is None:
        return reversal.create_entry("planned", f"It failed: {recorded.value}" if recorded else "")
    key = f"undo/{reversal.id}"
    if key in executor.log.intents and not is_interrupted:
        executor.record(key, OperationAborted())
    run_operation = partial(reversal.run_operation, executor)
    try:
        record: OperationFinished = await run_tracked_step(
            executor,
            key,
            partial(run_operation, effect.undo, result, retry_safe=effect.is_undo_retry_safe),
            intent=OperationStarted(replace(effect.call, id=key, name=f"undo_{effect.call.name}")),
            retry_safe=effect.is_undo_retry_safe,
            reconcile=effect.reconcile_undo
            and partial(run_operation, effect.reconcile_undo, result),
        )
    except Suspended, OutcomeUnknown:
        return unknown
    return reversal.create_entry("failed" if record.is_error else "undone", record.value or "")


async def _reconcile_effect(reversal: _Reversal, executor: StepExecutor | None) -> Record | bool:
    """A `Verdict`. It is recorded, since the reversal changes the service's answer."""
    effect, (log, key) = reversal.effect, reversal.find_step("undo-verdict")
    if key not in log.results:
        if executor is None or effect.reconcile is None:
            return False
        attempt = await load_attempt(executor, reversal.owners[0].log, effect.key, False)
        verdict = await reversal.run_operation(executor, effect.reconcile, attempt)
        # A retry-safe step may have had earlier attempts, which nothing has waited for.
        if not verdict or (verdict is True and effect.is_retry_safe):
            return False
        executor.record(key, OperationFinished(verdict is True or codec.encode(verdict)))
    value = log.results[key].value
    return value is True or codec.decode(value)
