"""Crashing an agent at every journal boundary, and judging what comes of each crash."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, Literal
from unittest.mock import ANY

from agentskit.core import ConfigError, PendingCall, Task

from ._crash_trial import Scenario, Trial, answer_of
from ._crash_undo import UndoAudit
from ._transcript import Transcript, load_events

_SHOWN_CHARS = 200

Kind = Literal["repeated effect", "lost effect", "changed outcome", "wrong undo"]


@dataclass(frozen=True, slots=True)
class CrashFinding:
    """One thing that went wrong after the crash at `boundary`, which `moment` puts in words."""

    boundary: int
    moment: str
    kind: Kind
    detail: str


@dataclass(frozen=True, slots=True)
class CrashReport:
    """What a crash test found. It is true if it found nothing, and prints as a summary.

    Attributes:
        boundaries: How many crashes were tried.
        needs_operator: Tools that a crash can leave as "outcome unknown". That is safe, but
            the run then waits until someone says what happened.
    """

    boundaries: int
    findings: tuple[CrashFinding, ...]
    needs_operator: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.findings

    def __str__(self) -> str:
        failed = len({finding.boundary for finding in self.findings})
        lines = [f"{self.boundaries - failed} of {self.boundaries} crashes were survived."]
        moments: dict[str, list[str]] = {}
        for finding in self.findings:
            moments.setdefault(f"{finding.kind}: {finding.detail}", []).append(finding.moment)
        for problem, (first, *more) in moments.items():
            others = f", and at {len(more)} more" if more else ""
            lines += [
                f"- {problem}",
                f"  when it crashed {first}{others}" if first else "  without a crash",
            ]
        if self.needs_operator:
            names = ", ".join(self.needs_operator)
            lines.append(f'A crash can pause the run as "outcome unknown" at: {names}.')
        return "\n".join(lines)


class CrashTestFailed(AssertionError):
    """A crash repeated or lost an effect, or changed the outcome. `report` has the findings."""

    def __init__(self, report: CrashReport) -> None:
        super().__init__(report)
        self.report = report


@dataclass(frozen=True, slots=True)
class _Outcome:
    """What a trial came to. `facts` are by a description, such as "the answer"."""

    effects: Counter[str]
    facts: dict[str, Any]


async def crash_test(
    agent: Any,
    task: Task,
    /,
    *,
    effects: Callable[[], Any] | None = None,
    reset: Callable[[], Any] | None = None,
    approve: bool | Callable[[PendingCall], Any] | None = None,
    results: Mapping[str, Any] | None = None,
    **options: Any,
) -> CrashReport:
    """Run `task` once for each journal boundary, crash there, resume, and compare.

    If a call has an `undo`, the finished run is also undone, with a crash at each boundary of that.

    The tools really run, many times, so point them at something disposable. The model is asked
    once for each reply. The agent's own journal, memory and observers are not used. Functions
    may be plain or async, and `options` are those of `Agent.run`.

    Args:
        agent: An `Agent`, or a function that builds one. The function is called again after
            each crash, which also shows up state that only a process's memory holds.
        effects: Lists what has been done to the world, such as the rows of a table. Without
            it, any call that runs twice counts as a repeated effect.
        reset: Puts the world back, before each run.
        approve: The decision on gated calls that pause the run, or a function like `on_confirm`.
        results: By name, the result of each tool that has no function.

    Raises:
        CrashTestFailed: Some crash made a difference.
        ConfigError: Two runs without a crash already differ in their effects.
    """
    __tracebackhide__ = True
    if "run_id" in options:
        raise ConfigError("A crash test gives each run an id of its own. Leave out run_id=.")
    start_agent = agent if callable(agent) else lambda: agent
    scenario = Scenario(start_agent, task, options, approve, results or {})

    async def observe(trial: Trial, *, may_fail: bool = False) -> _Outcome:
        if reset:
            await answer_of(reset)
        before = await _listed(effects)
        try:
            facts = await _facts(trial, (await trial.play()).content)
        except Exception as error:
            if not may_fail:
                raise
            facts = {"failure": error}
        return _Outcome(await _listed(effects) - before, facts)

    clean = Trial(scenario, None)
    expected, control = await observe(clean), await observe(Trial(scenario, None))
    if expected.effects != control.effects:
        raise ConfigError(
            f"Two runs without a crash had different effects: {_short([*expected.effects])} and "
            f"{_short([*control.effects])}. Pass reset= to put the world back before each run, "
            "and leave ids and times out of what effects= lists."
        )
    # A result with a new id or the time in it says nothing about crashes.
    steady = {key: fact for key, fact in expected.facts.items() if control.facts.get(key) == fact}

    findings: list[CrashFinding] = []
    needs_operator: set[str] = set()
    for boundary in count():
        trial = Trial(scenario, boundary)
        outcome = await observe(trial, may_fail=True)
        if (moment := trial.journal.moment) is None:
            if "failure" in outcome.facts:
                raise outcome.facts["failure"]
            break
        problems = [
            *(_effect_changes(expected, outcome) if effects else _repeated_calls(clean, trial)),
            *_outcome_changes(steady, outcome.facts),
        ]
        findings += [CrashFinding(boundary, moment, *problem) for problem in problems]
        needs_operator |= trial.unknown
    if clean.has_undo:
        undo_count, undo_findings, unknown = await _test_undo(scenario, effects, reset)
        findings += [replace(each, boundary=boundary + each.boundary) for each in undo_findings]
        boundary, needs_operator = boundary + undo_count, needs_operator | unknown
    report = CrashReport(boundary, tuple(findings), tuple(sorted(needs_operator)))
    if not report:
        raise CrashTestFailed(report)
    return report


def crash_test_sync(agent: Any, task: Task, /, **options: Any) -> CrashReport:
    """`crash_test`, for a test that is not async."""
    __tracebackhide__ = True
    try:
        return asyncio.run(crash_test(agent, task, **options))
    except CrashTestFailed as failure:
        raise failure.with_traceback(None) from None


async def _test_undo(
    scenario: Scenario, effects: Callable[[], Any] | None, reset: Callable[[], Any] | None
) -> tuple[int, list[CrashFinding], set[str]]:
    """The number of crashes, the findings, and the reversals that needed an operator."""
    audit = UndoAudit(partial(_listed, effects))

    async def observe(trial: Trial, boundary: int | None) -> tuple[_Outcome, Any]:
        if reset:
            await answer_of(reset)
        before = await _listed(effects)
        if boundary is None:
            await audit.start()
        await trial.play()
        report = await trial.undo_run(boundary)
        return _Outcome(await _listed(effects) - before, {}), report

    clean = Trial(scenario, None, audit if effects else None)
    expected, report = await observe(clean, None)
    details = [f"the undo of {entry.name} failed: {entry.detail}" for entry in report.failed]
    if details := details or [*audit.iter_problems()]:
        return (
            1,
            [CrashFinding(0, "", "wrong undo", each[:_SHOWN_CHARS]) for each in details],
            set(),
        )
    findings: list[CrashFinding] = []
    unknown: set[str] = set()
    for boundary in count():
        trial = Trial(scenario, None)
        outcome, report = await observe(trial, boundary)
        if (moment := trial.journal.moment) is None:
            break
        problems = [
            *(_effect_changes(expected, outcome) if effects else _repeated_calls(clean, trial))
        ]
        problems += [
            ("wrong undo", f"the undo of {e.name} failed: {e.detail}") for e in report.failed
        ]
        findings += [CrashFinding(boundary, moment, *problem) for problem in problems]
        unknown |= trial.unknown
    return boundary, findings, unknown


async def _listed(effects: Callable[[], Any] | None) -> Counter[str]:
    listed = await answer_of(effects) if effects else ()
    if isinstance(listed, Mapping):
        listed = listed.items()
    if not isinstance(listed, Iterable) or isinstance(listed, str | bytes):
        raise ConfigError(f"effects= must return a list of what was done, not {_short(listed)}.")
    return Counter(map(repr, listed))


async def _facts(trial: Trial, answer: str) -> dict[str, Any]:
    run = Transcript()
    for record in await load_events(trial.journal, trial.run_id):
        run.apply(record)
    stored = sum(map(len, trial.memory.logs.values()))
    calls = _call_facts(run, "", trial.timed_out)
    return {**calls, "the answer": answer, "the count of stored messages": stored}


def _call_facts(run: Transcript, prefix: str, timed_out: set[str]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for call in [call for step in run.steps for call in step.get("calls", ())]:
        label = f"{call['name']} ({prefix}{call['id']})"
        if call["id"] in run.delegates:
            facts |= _call_facts(run.delegates[call["id"]], f"{prefix}{call['id']}/", timed_out)
        any_words = prefix + call["id"] in timed_out
        facts[f"the error of {label}"] = ANY if any_words else call.get("error")
        facts[f"the result of {label}"] = call.get("result")
    return facts


def _effect_changes(expected: _Outcome, outcome: _Outcome) -> Iterator[tuple[Kind, str]]:
    for effect in expected.effects | outcome.effects:
        usual, times = expected.effects[effect], outcome.effects[effect]
        shown = effect[:_SHOWN_CHARS]
        if not usual:
            yield "changed outcome", f"{shown} happened, which it does not without a crash"
        elif times != usual:
            kind: Kind = "repeated effect" if times > usual else "lost effect"
            yield kind, f"{shown} happened {times} times instead of {usual}"


def _repeated_calls(clean: Trial, trial: Trial) -> Iterator[tuple[Kind, str]]:
    usual = Counter(clean.names[key] for key in clean.attempts.elements())
    for name, times in Counter(trial.names[key] for key in trial.attempts.elements()).items():
        if times > usual[name]:
            advice = "If that is harmless, show it with effects="
            yield "repeated effect", f"{name} ran {times} times instead of {usual[name]}. {advice}"
    for key in clean.attempts.keys() - trial.attempts.keys():
        if key in trial.reconciled:
            yield "lost effect", f"{clean.names[key]} never ran, but was reconciled as applied"


def _outcome_changes(steady: dict[str, Any], facts: dict[str, Any]) -> Iterator[tuple[Kind, str]]:
    if "failure" in facts:
        yield "changed outcome", f"the run failed with {_short(facts['failure'])}"
        return
    for key, usual in steady.items():
        if facts.get(key) != usual:  # Later changes follow from the first.
            yield (
                "changed outcome",
                f"{key} was {_short(facts.get(key))} instead of {_short(usual)}",
            )
            return


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."
