"""One attempt at one case, and its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from agentskit.core import File, Image, Usage

from ._attachments import describe_attachment
from ._cases import Case
from ._text import as_json


@dataclass(frozen=True, slots=True)
class Score:
    """A scorer's verdict.

    Attributes:
        reason: What was wrong, for the report.
        value: A grade from 0 to 1, if the scorer has one finer than pass or fail.
        usage: What the scorer itself spent on `model`.
    """

    passed: bool
    reason: str = ""
    value: float | None = None
    usage: Usage = Usage()
    model: str = ""


@dataclass(frozen=True, slots=True)
class Trial:
    """One run of one case. It passes if nothing went wrong and every scorer agrees.

    Attributes:
        repeat: Which run of the case this is, from 1.
        output: The text of the agent's answer.
        error: Why the run or a scorer gave no verdict.
        seconds: The agent's time, without scoring.
        usage: The agent's tokens, also when it failed. So is `cost`, in the unit of `pricing`.
        scoring_cost: What model judges cost.
    """

    case: Case
    repeat: int = 1
    output: str = ""
    tool_calls: tuple[str, ...] = ()
    scores: Mapping[str, Score] = field(default_factory=dict)
    error: str = ""
    seconds: float = 0.0
    usage: Usage = Usage()
    cost: float | None = None
    scoring_cost: float | None = 0.0

    @property
    def status(self) -> Literal["passed", "failed", "error"]:
        """What came of it."""
        if self.error:
            return "error"
        return "passed" if all(score.passed for score in self.scores.values()) else "failed"

    @property
    def reason(self) -> str:
        """Why it did not pass."""
        failed = [(name, score.reason) for name, score in self.scores.items() if not score.passed]
        return self.error or "; ".join(f"{name}: {why or 'failed'}" for name, why in failed)


def record_of(value: Any) -> Any:
    """A trial, or a part of one, as JSON."""
    if isinstance(value, Trial | Case | Score | Usage):
        record = {part.name: record_of(getattr(value, part.name)) for part in fields(value)}
        if isinstance(value, Case) and not value.attachments:
            del record["attachments"]
        return record
    if isinstance(value, dict):
        return {str(key): record_of(item) for key, item in value.items()}
    if isinstance(value, Image | File):
        return describe_attachment(value)
    if isinstance(value, list | tuple):
        return [record_of(item) for item in value]
    return as_json(value)
