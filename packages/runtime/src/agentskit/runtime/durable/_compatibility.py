"""Checking stored runs against the current code, without calling a model or a tool."""

import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from agentskit.core import ConfigError, ConflictError, Journal, RunState, StorageError

from ._decisions import Decision
from ._executor import Program, get_program
from ._inspection import FindingKind, Incompatibility, InspectionPurpose
from ._run_tree import RunNode
from ._storage import StoredRun, get_journal


@dataclass(frozen=True, slots=True)
class CheckFinding:
    """A recorded call of an unfinished run that the current code treats differently.

    Attributes:
        kind: "broken" if the run cannot be resumed; "diverged" if a workflow no longer reaches a
            recorded step; "blocked" if a guard now blocks the call; "gated" if it now needs
            approval.
    """

    run_id: str
    call_id: str
    name: str
    kind: FindingKind
    detail: str

    def __str__(self) -> str:
        call = f" {self.name} [{self.call_id}]" if self.call_id else ""
        return f"{self.kind}: run {self.run_id}{call}: {self.detail}"


@dataclass(frozen=True, slots=True)
class CheckReport:
    """What `check_runs` found in `run_count` runs. It is true if it found nothing."""

    run_count: int
    findings: tuple[CheckFinding, ...]

    def __bool__(self) -> bool:
        return not self.findings

    def __str__(self) -> str:
        return "\n".join([*map(str, self.findings), self.summary])

    @property
    def summary(self) -> str:
        """One line with the counts."""
        affected_count = len({finding.run_id for finding in self.findings})
        return f"Unfinished runs: {self.run_count:,} checked, {affected_count:,} affected."


async def check_runs(
    runtime: Any,
    journal: Journal | None = None,
    /,
    *,
    load_context: Callable[[RunState], Any] | None = None,
) -> CheckReport:
    """Check the queued, running, paused and failed runs of an agent, pipeline or workflow.

    It calls guards and toolboxes and replays workflows. It calls no model, tool or step, and
    writes nothing.

    Args:
        journal: Where the runs are. By default it is the runtime's own.
        load_context: Gives a run's `context=`, as for a `Worker`; sync or async.
    """
    program = get_program(runtime)
    journal = journal or get_journal(program)
    states = {
        state.run_id: state
        for status in ("queued", "running", "paused", "failed")
        for name in {program.name, ""}
        for state in await journal.runs(status=status, name=name, top_level=True)
        if state.kind in {program.kind, ""}
    }
    findings: list[CheckFinding] = []
    run_count = 0
    for run_id in states:
        state, records = await journal.load(run_id)
        if state is None:
            continue
        try:
            stored = StoredRun.parse(state, records, records.version)
            if stored.state.kind != program.kind or "undo-end" in stored.log.results:
                continue
            context = load_context(state) if load_context else None
            options = {"context": await context if inspect.isawaitable(context) else context}
            root = RunNode.create_root(program, stored.log, state.session, journal, options)
            findings += [
                CheckFinding(run_id, call_id, each.call.name, each.kind, str(each.error))
                async for call_id, each in _iter_incompatibilities(root, "check")
            ]
        except (ConfigError, StorageError) as error:
            findings.append(CheckFinding(run_id, "", "", "broken", str(error)))
        run_count += 1
    return CheckReport(run_count, tuple(findings))


async def check_recorded_calls(
    program: Program,
    stored: StoredRun,
    decisions: Mapping[str, Decision],
    options: Mapping[str, Any],
) -> None:
    """Raise if the code rejects an open call, unless a decision resolves or replaces that call."""
    root = RunNode.create_root(program, stored.log, stored.state.session, program.journal, options)
    async for call_id, incompatibility in _iter_incompatibilities(root, "resume"):
        decision = decisions.get(call_id) or stored.log.decisions.get(call_id)
        if incompatibility.kind == "broken" and decision in (None, Decision("approve")):
            raise incompatibility.error


async def _iter_incompatibilities(
    node: RunNode, purpose: InspectionPurpose
) -> AsyncIterator[tuple[str, Incompatibility]]:
    inspection = await node.inspect(purpose)
    for incompatibility in inspection.incompatibilities:
        yield node.prefix + incompatibility.call.id, incompatibility
    for key, call in node.iter_children():
        is_open = key not in node.log.results
        if key not in inspection.children or not (is_open or purpose == "check"):
            continue
        try:
            child = await node.load_child(inspection.children[key], call)
        except ConflictError as error:
            if is_open:
                yield node.prefix + call.id, Incompatibility(call, "broken", error)
            continue
        if child:
            async for call_id, each in _iter_incompatibilities(child, purpose):
                if is_open or each.kind in {"blocked", "gated"}:
                    yield call_id, each
