"""A report as one web page. The template escapes every value."""

from collections.abc import Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from jinja2 import Environment, StrictUndefined

from ._text import as_text, brief, dollars, duration, inert, percent

if TYPE_CHECKING:
    from ._report import Report

_BINS = 20
_WORST_FIRST = ["error", "failed", "passed"]


class _Bin(NamedTuple):
    start: float
    end: float
    trials: int


def render(report: Report, baseline: Report | None) -> str:
    """The page."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        text=as_text, brief=brief, dollars=dollars, duration=duration, percent=percent
    )
    template = files("agentskit.eval").joinpath("report.html.jinja").read_text("utf-8")
    page = environment.from_string(template).render(
        report=report,
        trials=sorted(report.trials, key=lambda trial: _WORST_FIRST.index(trial.status)),
        repeated=any(trial.repeat > 1 for trial in report.trials),
        changes=baseline and report.compare(baseline),
        bins=_histogram(report.latencies),
    )
    return inert(page)


def _histogram(ordered: Sequence[float]) -> list[_Bin]:
    if not ordered:
        return []
    width = ordered[-1] / _BINS or 1e-9
    counts = [0] * _BINS
    for seconds in ordered:
        counts[min(int(seconds / width), _BINS - 1)] += 1
    return [_Bin(index * width, (index + 1) * width, count) for index, count in enumerate(counts)]
