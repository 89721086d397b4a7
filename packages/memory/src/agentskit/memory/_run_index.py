"""A run's stored label and index entries, and the index partitions that answer a query.

An entry is a family letter, a term, a partition letter and a position:

    Family  Term                                           Position
    r       any or one name, alone or with the session     descending `updated_at`
            or with one metadata item
    p       the parent's key                               descending `updated_at`
    l       any or one name; running top-level runs        `lease_until`
    w       any or one name; waiting top-level runs        `wake_at`

The partition letter encodes the status and whether the run is a child. A query merges the
partitions that it allows, so those two filters combine with any term at no cost in entries.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import get_args

from agentskit.core import ConfigError, RunState, RunStatus, Usage

from ._backend import WAKE_PREFIX, Head, IndexRange
from ._log_store import RANGE_END, Partition, encode_position, validate_time
from ._records import decode_line, encode_line, escape_text, hash_id, unescape_text

MAX_METADATA_ITEMS = 64
MAX_METADATA_LENGTH = 65_536
FINISHED_STATUSES = ("completed", "failed", "cancelled")

# A running run's times change with every append. Its positions are rounded down to a multiple of
# this, so most appends leave the index alone. Queries sort by the exact times in the labels.
_RUNNING_RESOLUTION_SECONDS = 4

_TERM_LENGTH = 24

# These letters are stored. A child run has the upper-case letter.
_PARTITION_LETTERS = {
    "queued": "q",
    "running": "r",
    "paused": "p",
    "completed": "c",
    "failed": "f",
    "cancelled": "x",
}
_DUE_FAMILIES = {"running": "l", "queued": WAKE_PREFIX, "paused": WAKE_PREFIX}


def validate_state(state: RunState) -> None:
    if not isinstance(state, RunState):
        raise ConfigError(f"Expected a RunState, not {type(state).__name__}.")
    _validate_status(state.status)
    validate_metadata(state.metadata)
    validate_time("updated_at", state.updated_at)
    validate_time("lease_until", state.lease_until)
    if state.wake_at is not None:
        validate_time("wake_at", state.wake_at)


def encode_run_label(state: RunState) -> str:
    """The fields in the order of `RunState`. A label of format 1 has only the first six."""
    usage = state.usage
    try:
        return encode_line(
            [
                escape_text(state.run_id),
                state.status,
                None if state.session is None else escape_text(state.session),
                state.updated_at,
                state.lease_until,
                state.duration,
                escape_text(state.name),
                escape_text(state.kind),
                None if state.parent_id is None else escape_text(state.parent_id),
                {escape_text(key): escape_text(value) for key, value in state.metadata.items()},
                state.created_at,
                state.wake_at,
                [
                    usage.input_tokens,
                    usage.output_tokens,
                    usage.cached_tokens,
                    usage.cache_write_tokens,
                    usage.reasoning_tokens,
                ],
                state.cost,
                state.attempts,
            ]
        )
    except (TypeError, AttributeError) as error:
        raise ConfigError(
            "run_id, session, name, kind and parent_id must be strings, and the other fields of "
            f"RunState must have their declared types: {error}"
        ) from error


def decode_run_state(head: Head) -> RunState:
    fields = decode_line(head.label)
    if len(fields) == 6:
        fields += ["", "", None, {}, 0.0, None, (), None, 0]
    for index in (0, 2, 6, 7, 8):
        fields[index] = fields[index] and unescape_text(fields[index])
    fields[9] = {unescape_text(key): unescape_text(value) for key, value in fields[9].items()}
    if head.input_time is not None and (fields[11] is None or head.input_time < fields[11]):
        fields[11] = head.input_time
    fields[12] = Usage(*fields[12])
    return RunState(*fields)


def build_run_entries(state: RunState) -> str:
    """The run's index entries, in the form of `Write.entries`."""
    return _build_entries(
        state.status,
        state.name,
        state.session,
        state.parent_id,
        tuple(state.metadata.items()),
        _round_time(-state.updated_at, state.status),
        _round_time(_get_due_time(state), state.status),
    )


@lru_cache(maxsize=256)  # A running run's consecutive appends have the same arguments.
def _build_entries(
    status: str,
    name: str,
    session: str | None,
    parent_id: str | None,
    metadata_items: Iterable[tuple[str, str]],
    sort_time: float,
    due_time: float,
) -> str:
    letter = _get_partition_letter(status, parent_id is not None)
    suffix = letter + encode_position(sort_time)
    scopes = ["", *_list_scopes(session, metadata_items)]
    terms = [_hash_term(term_name, scope) for scope in scopes for term_name in (None, name)]
    entries = [f"r{term}{suffix}" for term in terms]
    if parent_id is not None:
        entries.append(_build_parent_prefix(hash_id(parent_id)) + suffix)
    elif family := _DUE_FAMILIES.get(status):
        entries += [family + term + letter + encode_position(due_time) for term in terms[:2]]
    return " ".join(entries)


def build_children_range(parent_key: str) -> IndexRange:
    prefix = _build_parent_prefix(parent_key)
    return prefix, prefix + RANGE_END


def build_deletion_ranges(session: str | None, before: float | None) -> list[IndexRange]:
    """The entries of the runs that `Journal.delete` selects."""
    prefix = "r" + _hash_term(None, *_list_scopes(session, ()))
    if before is None:
        return [(prefix, prefix + RANGE_END)]
    prefixes = [prefix + _PARTITION_LETTERS[status] for status in FINISHED_STATUSES]
    start = encode_position(-before) + RANGE_END
    return [(prefix + start, prefix + RANGE_END) for prefix in prefixes]


@dataclass(frozen=True, slots=True)
class RunQuery:
    """The conditions of `Journal.runs`."""

    status: RunStatus | None
    session: str | None
    name: str | None
    parent_id: str | None
    top_level: bool
    metadata: Mapping[str, str]
    due_before: float | None
    after: RunState | None

    def __post_init__(self) -> None:
        if self.status is not None:
            _validate_status(self.status)
        for parameter in ("session", "name", "parent_id"):
            if not isinstance(value := getattr(self, parameter), str | None):
                raise ConfigError(f"{parameter} must be a string, not {type(value).__name__}.")
        validate_metadata(self.metadata)
        if self.due_before is not None:
            validate_time("due_before", self.due_before)
        if not isinstance(self.after, RunState | None):
            raise ConfigError("after must be the last RunState of the previous page.")

    def build_partitions(self) -> list[Partition]:
        """The parts of the index that hold every match."""
        terms = [
            _hash_term(self.name, scope)
            for scope in _list_scopes(self.session, self.metadata.items())
        ]
        prefixes = [f"r{term}" for term in terms or [_hash_term(self.name)]]
        if self.parent_id is not None:
            prefixes.insert(0, _build_parent_prefix(hash_id(self.parent_id)))
        stop = RANGE_END
        partitions = []
        for status in [self.status] if self.status else _PARTITION_LETTERS:
            if self.due_before is not None:
                if status not in _DUE_FAMILIES:
                    continue
                prefixes = [_DUE_FAMILIES[status] + _hash_term(self.name)]
                stop = encode_position(self.due_before) + RANGE_END
            start = ""
            if self.after:
                start = encode_position(_round_time(self._get_sort_time(self.after), status))
                start += "" if status == "running" else hash_id(self.after.run_id)
            for is_child in filter(self._allows_level, (False, True)):
                letter = _get_partition_letter(status, is_child)
                partitions.append(Partition([prefix + letter for prefix in prefixes], start, stop))
        return partitions

    def match_head(self, head: Head) -> tuple[str, RunState] | None:
        """The run's exact position and its state, if it meets every condition."""
        state = decode_run_state(head)
        sort_time = self._get_sort_time(state)
        is_match = (
            self.status in (None, state.status)
            and self.session in (None, state.session)
            and self.name in (None, state.name)
            and self.parent_id in (None, state.parent_id)
            and self._allows_level(state.parent_id is not None)
            and self.metadata.items() <= state.metadata.items()
            and (self.due_before is None or (sort_time <= self.due_before and sort_time < math.inf))
            and (
                self.after is None
                or (sort_time, hash_id(state.run_id))
                > (self._get_sort_time(self.after), hash_id(self.after.run_id))
            )
        )
        return (encode_position(sort_time), state) if is_match else None

    def _allows_level(self, is_child: bool) -> bool:
        if is_child:
            return not self.top_level and self.due_before is None
        return self.parent_id is None

    def _get_sort_time(self, state: RunState) -> float:
        return -state.updated_at if self.due_before is None else _get_due_time(state)


def _get_due_time(state: RunState) -> float:
    if state.status == "running":
        return state.lease_until
    return math.inf if state.wake_at is None or state.status in FINISHED_STATUSES else state.wake_at


def _round_time(time: float, status: str) -> float:
    if status == "running" and math.isfinite(time):
        return time // _RUNNING_RESOLUTION_SECONDS * _RUNNING_RESOLUTION_SECONDS
    return time


def _get_partition_letter(status: str, is_child: bool) -> str:
    return _PARTITION_LETTERS[status].upper() if is_child else _PARTITION_LETTERS[status]


def _build_parent_prefix(parent_key: str) -> str:
    return f"p{parent_key[:_TERM_LENGTH]}"


def _list_scopes(session: str | None, metadata_items: Iterable[tuple[str, str]]) -> list[str]:
    scopes = [] if session is None else [f"session\n{escape_text(session)}"]
    for key, value in metadata_items:
        scopes.append(f"metadata\n{escape_text(key)}\n{escape_text(value)}")
    return scopes


def _hash_term(name: str | None, scope: str = "") -> str:
    text = f"*\n{scope}" if name is None else f"={escape_text(name)}\n{scope}"
    return sha256(text.encode()).hexdigest()[:_TERM_LENGTH]


def _validate_status(status: object) -> None:
    if not isinstance(status, str) or status not in _PARTITION_LETTERS:
        raise ConfigError(f"{status!r} is not a status. Use one of {get_args(RunStatus)}.")


def validate_metadata(metadata: object) -> None:
    if not isinstance(metadata, (dict, Mapping)):
        raise ConfigError(f"metadata must be a mapping, not {type(metadata).__name__}.")
    length = 0
    for key, value in metadata.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise ConfigError(f"metadata keys and values must be strings. Convert item {key!r}.")
        length += len(key) + len(value)
    if len(metadata) > MAX_METADATA_ITEMS or length > MAX_METADATA_LENGTH:
        raise ConfigError(
            f"metadata has {len(metadata)} items and {length:,} characters. The limit is "
            f"{MAX_METADATA_ITEMS} items and {MAX_METADATA_LENGTH:,} characters in total."
        )
