"""An eval in the terminal. Others' words go in as `Text`, which rich never reads as markup."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from ._compare import Comparison
from ._text import brief, dollars, duration, percent
from ._trials import Trial

if TYPE_CHECKING:
    from ._report import Report

_ROWS = 40
_STYLES = {"passed": "green", "failed": "red", "error": "yellow"}
_LOG_WIDTH = 140


@contextmanager
def progress_bar(name: str, planned: int) -> Iterator[Callable[[Trial], None]]:
    """A bar on standard error, and the function that advances it."""
    counts: Counter[str] = Counter()
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[tally]}"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(brief(name, 30), total=planned, tally="")

        def advance(trial: Trial) -> None:
            counts[trial.status] += 1
            tally = ", ".join(f"[{_STYLES[s]}]{count} {s}[/]" for s, count in counts.items())
            bar.update(task, advance=1, tally=tally)

        yield advance


def show(report: Report, baseline: Report | None, file: TextIO | None) -> None:
    """Print the trials, then the figures."""
    console = Console(file=file, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, _LOG_WIDTH)
    summary = Table.grid(padding=(0, 2))
    summary.add_column(style="bold")
    summary.add_column(overflow="fold")
    changes = _changes(report.compare(baseline)) if baseline else ()
    for label, value in [*_figures(report), *changes]:
        summary.add_row(label, Text(value))
    with console.capture() as captured:
        console.print(*_trials(report), summary)
    text = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    # A console that cannot show a character must not cost the report.
    console.file.write(text.encode(console.encoding, "replace").decode(console.encoding))
    console.file.flush()


def _trials(report: Report) -> Iterator[RenderableType]:
    trials = list(report.trials)
    if len(trials) > _ROWS:
        trials = [trial for trial in trials if trial.status != "passed"]
        trials.sort(key=lambda trial: trial.status != "error")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("Result", "Case", "Answer", "Time", "Why"):
        narrow = heading in {"Result", "Time"}
        table.add_column(heading, no_wrap=narrow, overflow="fold")
    repeated = any(trial.repeat > 1 for trial in report.trials)
    for trial in trials[:_ROWS]:
        table.add_row(
            Text(trial.status, _STYLES[trial.status]),
            Text(brief(trial.case.id, 60) + (f" [{trial.repeat}]" if repeated else "")),
            Text(brief(trial.output, 40)),
            duration(trial.seconds),
            Text(brief(trial.reason, 300)),
        )
    if trials:
        yield table
        more = len(trials) - _ROWS
        yield Text(f"{more} more did not pass. A saved report has them all.\n" if more > 0 else "")


def _figures(report: Report) -> Iterator[tuple[str, str]]:
    count, usage = len(report.trials), report.usage
    low, high = map(percent, report.interval)
    yield "Passed", f"{report.passed} of {count} ({report.failed} failed, {report.errors} errored)"
    if count < report.planned:
        yield "Not run", f"{report.planned - count} of {report.planned}"
    yield "Accuracy", f"{percent(report.accuracy)} (95% interval {low} to {high})"
    if len(scorers := report.by_scorer) > 1:
        yield "Scorers", ", ".join(f"{brief(name)} {a} of {b}" for name, (a, b) in scorers.items())
    if flaky := report.flaky:
        yield "Flaky", brief(flaky, 300)
    if report.latencies:
        ranks = (f"p{rank} {duration(report.latency(rank))}" for rank in (50, 95, 99))
        yield "Latency", ", ".join(ranks)
    cost = (
        f"{dollars(report.cost)} for {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    )
    judging = "" if report.scoring_cost == 0 else f"; judging {dollars(report.scoring_cost)}"
    yield "Cost", cost + judging


def _changes(changes: Comparison) -> Iterator[tuple[str, str]]:
    counts = f"{len(changes.added)} new, {len(changes.removed)} gone"
    if not (changes.regressed or changes.improved or changes.unchanged):
        yield "Baseline", f"no case in common: {counts}"
        return
    counts = f"{len(changes.regressed)} regressed, {len(changes.improved)} improved, {counts}"
    shift = f"{percent(changes.before)} -> {percent(changes.after)}"
    yield "Baseline", f"{shift} (p = {changes.p_value:.2g}): {counts}"
    for label, group in (("Regressed", changes.regressed), ("Improved", changes.improved)):
        for change in group[:_ROWS]:
            yield label, f"{brief(change.id)}  {percent(change.before)} -> {percent(change.after)}"
