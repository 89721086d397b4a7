"""What a program can tell about a stored run without executing anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from agentskit.core import Record, ToolCall

from ._operations import Operation


class BoundOperation(NamedTuple):
    """An operation with its first arguments."""

    operation: Operation[..., Any]
    args: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Effect:
    """A step that was started and has not failed.

    Attributes:
        result: `None` if its outcome is unknown.
        reconcile: Takes the attempt, and returns a `Verdict`.
        undo: Takes the result, and reverses the effect. It returns an `OperationFinished`.
        reconcile_undo: Takes the result and an attempt at `undo`, and returns a `Verdict`.
        error: Why the step's code cannot be found, if it may have an `undo`.
    """

    key: str
    call: ToolCall
    result: Record | None
    is_retry_safe: bool = False
    reconcile: BoundOperation | None = None
    undo: BoundOperation | None = None
    reconcile_undo: BoundOperation | None = None
    is_undo_retry_safe: bool = False
    error: str = ""


type FindingKind = Literal["broken", "diverged", "blocked", "gated"]


class Incompatibility(NamedTuple):
    """A recorded call that the current code treats differently. See `CheckFinding`."""

    call: ToolCall
    kind: FindingKind
    error: Exception


@dataclass(frozen=True, slots=True)
class Inspection:
    """One run's records, matched with the current code.

    Attributes:
        children: The `Program` of each child run that the code still has, by step key.
        variant_names: The variant of the program that started each of them, if one did.
    """

    effects: Sequence[Effect] = ()
    incompatibilities: Sequence[Incompatibility] = ()
    children: Mapping[str, Any] = field(default_factory=dict)
    variant_names: Mapping[str, str] = field(default_factory=dict)


# "resume" needs only the "broken" incompatibilities, "check" all of them, and "undo" the effects.
type InspectionPurpose = Literal["resume", "check", "undo"]
