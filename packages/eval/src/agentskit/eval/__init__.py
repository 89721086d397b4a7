"""Score an agent on a set of cases, in a script or in CI."""

from ._cases import Case
from ._compare import Change, Comparison
from ._datasets import load_cases
from ._judge import judge
from ._report import Report
from ._runner import evaluate
from ._scorers import Scorer, contains, exact, number, pattern, structured, tool_calls
from ._trials import Score, Trial

__all__ = [
    "Case",
    "Change",
    "Comparison",
    "Report",
    "Score",
    "Scorer",
    "Trial",
    "contains",
    "evaluate",
    "exact",
    "judge",
    "load_cases",
    "number",
    "pattern",
    "structured",
    "tool_calls",
]
