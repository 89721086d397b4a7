"""The caller's decisions on pending calls: parsing them, and checking that they still apply."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from agentskit.core import ConfigError, ConflictError, RunResult


@dataclass(frozen=True, slots=True)
class Decision:
    """One decision. `value` is an approval's edited arguments, a denial's reason, or a result."""

    kind: Literal["approve", "deny", "result"]
    value: Any = None

    def applies_to(self, reason: str | None) -> bool:
        """Whether it resolves a call that is pending for `reason`.

        An approval may arrive late or twice, so it never restarts a call that has started.
        """
        return reason == "approval" if self.kind == "approve" else reason is not None


def parse_decisions(options: Mapping[str, Any]) -> dict[str, Decision]:
    """The decisions in `approve=`, `arguments=`, `deny=` and `results=`, by call id."""
    approve, deny = options.get("approve", ()), options.get("deny", ())
    reasons = deny if isinstance(deny, Mapping) else dict.fromkeys(_parse_ids("deny", deny), "")
    if not all(isinstance(reason, str) for reason in reasons.values()):
        raise ConfigError(f"deny={deny!r} must map each call id to a reason, which is a string.")
    if not isinstance(results := options.get("results", {}), Mapping):
        raise ConfigError(f"results={results!r} must map each call id to its result.")
    decisions: dict[str, Decision] = {}
    for call_id, decision in [
        *((call_id, Decision("approve")) for call_id in _parse_ids("approve", approve)),
        *(
            (call_id, Decision("deny", reasons[call_id]))
            for call_id in _parse_ids("deny", [*reasons])
        ),
        *(
            (call_id, Decision("result", results[call_id]))
            for call_id in _parse_ids("results", [*results])
        ),
    ]:
        if decisions.setdefault(call_id, decision).kind != decision.kind:
            raise ConfigError(f"The call {call_id!r} was given two different decisions.")
    if not isinstance(edits := options.get("arguments", {}), Mapping):
        raise ConfigError(f"arguments={edits!r} must map each call id to its new arguments.")
    for call_id, arguments in edits.items():
        if call_id not in decisions or decisions[call_id].kind != "approve":
            raise ConfigError(
                f"arguments= has the key {call_id!r}, which is not a call id in approve=. "
                "Pass approve=[call.id], arguments={call.id: {...}}."
            )
        decisions[call_id] = Decision("approve", _copy_arguments(call_id, arguments))
    return decisions


def check_edits_accepted(result: RunResult[Any], decisions: Mapping[str, Decision]) -> None:
    """Raise `ConfigError` if the run has paused again because it rejected edited arguments."""
    for call in result.pending:
        if call.error and call.id in decisions:
            error = ConfigError(
                f"The arguments= for the call {call.id!r} were rejected, and it is still pending. "
                f"Resume with other arguments, or deny it. Cause: {call.error}"
            )
            error.run_id = result.run_id
            raise error


def check_decisions(decisions: Mapping[str, Decision], waiting: Mapping[str, str]) -> None:
    """Raise `ConflictError` if any decision is stale. `waiting` maps call ids to their reasons."""
    for call_id, decision in decisions.items():
        if call_id not in waiting:
            raise ConflictError(
                f"The call {call_id!r} is not pending; it may have been decided already. "
                f"Pending now: {list(waiting)}."
            )
        if not decision.applies_to(waiting[call_id]):
            raise ConflictError(
                f"The call {call_id!r} is not waiting for approval ({waiting[call_id]}). "
                "Resolve it with results= or deny=."
            )


def _copy_arguments(call_id: str, arguments: Any) -> Any:
    try:
        return json.loads(json.dumps({**arguments}, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"arguments[{call_id!r}] must be a JSON object: {error}.") from None


def _parse_ids(option: str, value: object) -> list[str]:
    # Iterating over {id: False} would approve the call that it is meant to refuse.
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise ConfigError(f"{option}= takes a list of call ids, not a {type(value).__name__}.")
    call_ids = list(value)
    for call_id in call_ids:
        if not isinstance(call_id, str):
            raise ConfigError(f"Name a call by its `.id`, not by a {type(call_id).__name__}.")
    return call_ids
