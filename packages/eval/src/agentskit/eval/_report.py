"""The outcome of an eval: its trials, and the figures that follow from them."""

import json
import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

from agentskit.core import ConfigError, Usage

from . import _files
from ._compare import Comparison, compare, pass_rates
from ._statistics import percentile, total, wilson_interval
from ._text import percent
from ._trials import Trial, record_of


@dataclass(frozen=True, repr=False)
class Report:
    """What an eval found.

    Attributes:
        trials: The finished trials, in the dataset's order.
        planned: How many there should be. An interrupted eval has fewer.
        seconds: How long the whole eval took.
    """

    name: str
    trials: tuple[Trial, ...]
    planned: int
    seconds: float = 0.0

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Report:
        """Read a JSON report or a checkpoint. A damaged or newer one raises `StorageError`."""
        record = _files.read(Path(path))
        return cls(record["name"], record["trials"], record["planned"], record["seconds"])

    def __repr__(self) -> str:
        return f"<Report {self.name!r}: {self.passed} of {len(self.trials)} passed>"

    @cached_property
    def _statuses(self) -> Counter[str]:
        return Counter(trial.status for trial in self.trials)

    @cached_property
    def latencies(self) -> list[float]:
        """The seconds of each trial that gave no error, shortest first."""
        return sorted(trial.seconds for trial in self.trials if not trial.error)

    @property
    def passed(self) -> int:
        """How many trials passed."""
        return self._statuses["passed"]

    @property
    def failed(self) -> int:
        """How many trials gave a wrong answer."""
        return self._statuses["failed"]

    @property
    def errors(self) -> int:
        """How many trials crashed, timed out, paused or could not be scored."""
        return self._statuses["error"]

    @property
    def accuracy(self) -> float:
        """The share of trials that passed. Errors count against it."""
        return self.passed / len(self.trials) if self.trials else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of `accuracy`.

        Its sample size is the number of cases, since repeats of one case are not independent.
        """
        return wilson_interval(self.accuracy, len({trial.case.id for trial in self.trials}))

    @property
    def flaky(self) -> list[str]:
        """The ids of cases that passed in some repeats only."""
        return [name for name, rate in pass_rates(self.trials).items() if 0 < rate < 1]

    @property
    def by_scorer(self) -> dict[str, tuple[int, int]]:
        """For each scorer, how many trials it passed and how many it scored."""
        counts: dict[str, tuple[int, int]] = {}
        for trial in self.trials:
            for name, score in trial.scores.items():
                passed, scored = counts.get(name, (0, 0))
                counts[name] = passed + score.passed, scored + 1
        return counts

    @property
    def usage(self) -> Usage:
        """The agent's tokens over all trials."""
        return sum((trial.usage for trial in self.trials), Usage())

    @property
    def cost(self) -> float | None:
        """What the agent cost over all trials, or `None` if any price is unknown."""
        return total(trial.cost for trial in self.trials)

    @property
    def scoring_cost(self) -> float | None:
        """What model judges cost."""
        return total(trial.scoring_cost for trial in self.trials)

    def latency(self, rank: float = 50) -> float:
        """A percentile of `latencies`."""
        return percentile(self.latencies, rank)

    def compare(self, baseline: Report) -> Comparison:
        """What has changed since `baseline`. Cases are paired by id."""
        return compare(baseline.trials, self.trials)

    def problems(self, threshold: float = 1.0) -> list[str]:
        """Why CI should fail: it was interrupted, a trial errored, or accuracy is too low.

        In a test, write `assert not report.problems(0.9)`.
        """
        if not 0 <= threshold <= 1:
            raise ConfigError(f"The threshold {threshold} is not a share from 0 to 1, such as 0.9.")
        found = []
        if len(self.trials) < self.planned:
            found.append(f"Only {len(self.trials)} of {self.planned} trials finished.")
        if self.errors:
            found.append(f"{self.errors} of {len(self.trials)} trials ended in an error.")
        if self.accuracy < threshold:
            found.append(
                f"Accuracy is {percent(self.accuracy)}, under the threshold of "
                f"{percent(threshold)}."
            )
        return found

    def print(self, *, baseline: Report | None = None, file: TextIO | None = None) -> None:
        """Show a table of trials and a summary. In a long eval, only those that did not pass."""
        from ._terminal import show

        show(self, baseline, file)

    def render(self, format: str, *, baseline: Report | None = None) -> str:
        """The report as "json", which `load` reads back, as JUnit "xml", or as "html".

        The page has no scripts and loads nothing.
        """
        if format == "json":
            return self._as_json(baseline)
        if format == "xml":
            from . import _junit

            return _junit.render(self)
        if format == "html":
            from . import _html

            return _html.render(self, baseline)
        raise ConfigError(f"A report cannot be {format!r}. Use json, xml or html.")

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        baseline: Report | None = None,
    ) -> None:
        """Write a file in one step, by default in the format that its suffix names."""
        path = Path(path)
        _files.write(path, self.render(format or path.suffix.lower()[1:], baseline=baseline))

    def _as_json(self, baseline: Report | None) -> str:
        summary = {
            "passed": self.passed,
            "failed": self.failed,
            "errors": self.errors,
            "accuracy": self.accuracy,
            "interval": self.interval,
            "latency": {f"p{rank}": self.latency(rank) for rank in (50, 95, 99)},
            "usage": self.usage,
            "cost": self.cost,
            "scoring_cost": self.scoring_cost,
            "comparison": baseline and self.compare(baseline),
        }
        record = {
            "format": _files.REPORT,
            "v": _files.VERSION,
            "name": self.name,
            "planned": self.planned,
            "seconds": self.seconds,
            "summary": record_of(summary),
            "trials": [{"status": trial.status, **record_of(trial)} for trial in self.trials],
        }
        return f"{json.dumps(record, indent=1)}\n"
