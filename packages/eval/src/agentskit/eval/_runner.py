"""Runs every case, a few at a time."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentskit.core import ConfigError, Runtime
from agentskit.core.threads import run_in_thread

from ._attempt import Examiner, Pricing
from ._cases import Case, with_ids
from ._datasets import load_cases
from ._files import Checkpoint
from ._report import Report
from ._scorers import ScoreFunction, Scorer, as_scorer, default_scorers
from ._setup import setup_of
from ._trials import Trial, record_of

_Job = tuple[Case, int, dict[str, Scorer]]


async def evaluate(
    runtime: Runtime[Any],
    cases: Iterable[Case] | str | os.PathLike[str],
    scorers: Sequence[Scorer | ScoreFunction] = (),
    *,
    name: str = "eval",
    concurrency: int = 4,
    timeout: float | None = 300,
    repeats: int = 1,
    pricing: Pricing | None = None,
    context: Any = None,
    progress: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Report:
    """Run each case, without a session, and score it.

    A case that cannot be scored raises `ConfigError` before any is run. After that, a crash, a
    timeout or a pause is an error in that trial alone. Cancelling stops the running trials.

    Args:
        cases: Cases, or the path of a file of them.
        scorers: All must agree for a trial to pass. By default they suit each case: `contains`
            for text, `structured` for a mapping, and `tool_calls` if it has `tools`.
        timeout: Seconds for each run, and again for each scorer.
        pricing: Such as `agentskit.observability.price`. An agent's own `Limits(pricing=)` wins.
        context: Given to every run.
        progress: Show a bar, if standard error is a terminal.
        checkpoint: A file that gets each trial as it ends; `Report.load` reads it. Given the
            checkpoint of an unfinished eval, only its errors and missing trials are run; one
            made with another model, prompt or tools raises `ConfigError`. It is removed when
            the eval completes.
    """
    if not hasattr(runtime, "resume"):
        raise ConfigError(f"An eval needs an Agent, not a {type(runtime).__name__}.")
    for option, value in {
        "concurrency": concurrency,
        "repeats": repeats,
        "timeout": timeout,
    }.items():
        if value is not None and not value > 0:
            raise ConfigError(f"{option} is {value}; it must be above zero.")
    if isinstance(cases, str | os.PathLike):
        cases = await run_in_thread(load_cases, cases, need_expected=not scorers)
    jobs = _plan(with_ids(cases), [as_scorer(scorer) for scorer in scorers], repeats)
    log, trials = None, {}
    if checkpoint is not None:
        used = {label: scorer for _, _, named in jobs for label, scorer in named.items()}
        log = Checkpoint(Path(checkpoint), setup_of(runtime, used))
        trials = await run_in_thread(lambda: _still_valid(log.recorded(), jobs))
        await run_in_thread(log.start, {"name": name, "planned": len(jobs)}, list(trials.values()))

    examiner, began = Examiner(runtime, timeout, pricing, context), time.perf_counter()
    # Workers share one iterator, so there are `concurrency` tasks however many cases there are.
    waiting = iter([index for index in range(len(jobs)) if index not in trials])

    async def work(advance: Callable[[Trial], None]) -> None:
        for index in waiting:
            trial = trials[index] = await examiner.attempt(*jobs[index])
            if log:
                log.add(trial)
            advance(trial)

    with _progress_bar(progress, name, len(jobs), trials.values()) as advance:
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(concurrency, len(jobs))):
                    workers.create_task(work(advance))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
    if checkpoint is not None:
        Path(checkpoint).unlink(missing_ok=True)
    ordered = tuple(trials[index] for index in sorted(trials))
    return Report(name, ordered, len(jobs), time.perf_counter() - began)


def _plan(cases: list[Case], scorers: list[Scorer], repeats: int) -> list[_Job]:
    jobs: list[_Job] = []
    for case in cases:
        named: dict[str, Scorer] = {}
        for scorer in scorers or default_scorers(case):
            try:
                if scorer.check:
                    scorer.check(case)
            except ValueError as error:
                raise ConfigError(
                    f"The scorer {scorer.name} cannot score the case {case.id!r}: {error}."
                ) from None
            taken = scorer.name in named
            named[f"{scorer.name} #{len(named) + 1}" if taken else scorer.name] = scorer
        jobs += [(case, repeat, named) for repeat in range(1, repeats + 1)]
    return jobs


def _still_valid(recorded: Iterable[Trial], jobs: list[_Job]) -> dict[int, Trial]:
    """The recorded trials whose case and scorers are unchanged, by their job's position."""
    known = {(trial.case.id, trial.repeat): trial for trial in recorded if not trial.error}
    return {
        index: replace(trial, case=case)
        for index, (case, repeat, scorers) in enumerate(jobs)
        if (trial := known.get((case.id, repeat)))
        and trial.scores.keys() == scorers.keys()
        and record_of(trial.case) == record_of(case)
    }


@contextmanager
def _progress_bar(
    wanted: bool, name: str, planned: int, finished: Iterable[Trial]
) -> Iterator[Callable[[Trial], None]]:
    if not (wanted and os.isatty(2)):
        yield lambda trial: None
        return
    from ._terminal import progress_bar

    with progress_bar(name, planned) as advance:
        for trial in finished:
            advance(trial)
        yield advance
