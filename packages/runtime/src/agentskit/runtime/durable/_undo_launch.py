"""Claiming a stored run in order to undo it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from agentskit.core import (
    OperationFinished,
    RunFailed,
    RunFinished,
    RunStarted,
    RunState,
    RunStatus,
)

from ._attempts import hold_attempt, revoke_attempt
from ._cancellation import cancel_run
from ._executor import Program, RunCancelled
from ._local import LocalExecutor
from ._run_tree import RunNode
from ._storage import StoredRun, get_journal, load_run
from ._undo import UndoReport, plan_undo, reverse_effects


class _UndoExecutor(LocalExecutor):
    """Holds the lease of a run that has ended. Its status stays, so no `Worker` recovers it."""

    async def undo_effects(self, root: RunNode, retry_ids: Collection[str]) -> UndoReport:
        attempt, log = self.create_attempt(), self.log
        failure = next((r for r in reversed(log.records) if isinstance(r, RunFailed)), None)
        end: RunFinished | RunFailed = failure or RunFailed(RunCancelled("The run was undone."))
        if self._stored.state.status == "completed" and log.last_result:
            end = RunFinished(log.last_result)
        with hold_attempt(attempt["id"]):
            self.record("undo", OperationFinished(attempt), defer=True)
            await self._claim(RunStarted(self.info.run_id, (), True, options=log.option_names))
            try:
                return await reverse_effects(root, self, retry_ids)
            finally:
                await self._close(end, "cancelled")

    def _create_state(self, status: RunStatus, now: float, lease_until: float) -> RunState:
        return replace(self._stored.state, updated_at=now, lease_until=lease_until, wake_at=None)


async def undo_stored_run(
    program: Program,
    run_id: str,
    options: Mapping[str, Any],
    retry_ids: Collection[str],
    is_dry_run: bool,
) -> UndoReport:
    """See `RunManager.undo_run`."""
    journal, stored = get_journal(program), await load_run(program, run_id)

    def create_root(stored: StoredRun) -> RunNode:
        return RunNode.create_root(program, stored.log, stored.state.session, journal, options)

    if options["context"] is None and "context" in stored.log.option_names:
        stored.check_options([name for name in stored.log.option_names if name != "context"])
    plan = await plan_undo(create_root(stored), retry_ids)
    if is_dry_run:
        return plan
    _check_lease(stored, options)
    if stored.state.status != "cancelled" and await cancel_run(journal, stored.state):
        stored = await load_run(program, run_id)
    executor = _UndoExecutor(program, journal, stored, options, {}, None)
    return await executor.undo_effects(create_root(stored), retry_ids)


def _check_lease(stored: StoredRun, options: Mapping[str, Any]) -> None:
    """The lease of an undo that was killed on this host need not expire first."""
    earlier = stored.log.results.get("undo")
    has_ended = earlier and revoke_attempt(earlier.value["id"], earlier.value["host"]) == "ended"
    if not (has_ended or options["takeover"]):
        stored.check_lease()
