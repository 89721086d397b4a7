"""What changed since a baseline, case by case."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from ._statistics import sign_test
from ._trials import Trial


@dataclass(frozen=True, slots=True)
class Change:
    """The share of a case's trials that passed, in the baseline and now."""

    id: str
    before: float
    after: float


@dataclass(frozen=True, slots=True)
class Comparison:
    """Two evals side by side. `before` and `after` are accuracies on the cases that both have."""

    regressed: tuple[Change, ...]
    improved: tuple[Change, ...]
    unchanged: int
    added: tuple[str, ...]
    removed: tuple[str, ...]
    before: float
    after: float

    @property
    def p_value(self) -> float:
        """The chance of so lopsided a change if the agent were no better or worse (sign test)."""
        return sign_test(len(self.improved), len(self.regressed))


def compare(baseline: Iterable[Trial], trials: Iterable[Trial]) -> Comparison:
    """Pair the cases of two evals by id."""
    before, after = pass_rates(baseline), pass_rates(trials)
    pairs = [Change(name, before[name], rate) for name, rate in after.items() if name in before]
    return Comparison(
        regressed=tuple(pair for pair in pairs if pair.after < pair.before),
        improved=tuple(pair for pair in pairs if pair.after > pair.before),
        unchanged=sum(pair.after == pair.before for pair in pairs),
        added=tuple(name for name in after if name not in before),
        removed=tuple(name for name in before if name not in after),
        before=fmean([pair.before for pair in pairs] or [0]),
        after=fmean([pair.after for pair in pairs] or [0]),
    )


def pass_rates(trials: Iterable[Trial]) -> dict[str, float]:
    """The share of each case's trials that passed, by id."""
    outcomes: defaultdict[str, list[bool]] = defaultdict(list)
    for trial in trials:
        outcomes[trial.case.id].append(trial.status == "passed")
    return {name: sum(passes) / len(passes) for name, passes in outcomes.items()}
