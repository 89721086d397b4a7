"""Loading runs for display. Nothing here writes to the journal."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agentskit.core import Event, Journal, Log, PendingCall, RunState, Usage
from agentskit.core.threads import run_in_thread
from agentskit.runtime.durable import StoredRun, get_pending_calls, get_status

from .._errors import NotFound
from .._projection import Pricing
from ._content import format_arguments
from ._spans import RunSpans

MAX_CACHED_RUNS = 40
MAX_CACHED_PRICES = 20_000


class LRUCache[Key, Value](OrderedDict[Key, Value]):
    """A mapping that keeps its `max_size` most recently stored items."""

    def __init__(self, max_size: int) -> None:
        super().__init__()
        self._max_size = max_size

    def put(self, key: Key, value: Value) -> Value:
        """Store and return `value`."""
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._max_size:
            self.popitem(last=False)
        return value


@dataclass(frozen=True, slots=True)
class LoadedRun:
    """A stored run with its spans."""

    stored: StoredRun
    spans: RunSpans

    @classmethod
    def parse(cls, state: RunState, records: Log[Event]) -> LoadedRun:
        """Fold `records`, which may be of any format version."""
        stored = StoredRun.parse(state, records, records.version)
        return cls(stored, RunSpans(records, stored.state))

    @property
    def state(self) -> RunState:
        """Its index entry, with the `kind` that a run of format 1 lacks."""
        return self.stored.state

    @property
    def pending(self) -> tuple[PendingCall, ...]:
        """The calls that it waits for."""
        return get_pending_calls(self.state, self.stored.records)

    def encode_call(self, call: PendingCall) -> dict[str, Any]:
        """A pending call as JSON. A decision must quote its `digest` of what is shown."""
        content = {
            "id": call.id,
            "name": call.name,
            "reason": call.reason,
            "arguments": format_arguments(call.arguments),
            "newTargets": call.new_targets,
            "untrustedSources": call.untrusted_sources,
            "text": self.spans.node_texts.get(call.id, ""),
        }
        digest = hashlib.sha256(json.dumps([self.state.created_at, content]).encode()).hexdigest()
        return content | {"digest": digest[:32], "error": call.error}


class RunReader:
    """Loads runs, and folds one again only when its version has changed."""

    def __init__(self, journal: Journal, pricing: Pricing) -> None:
        self.journal = journal
        self._pricing = lru_cache(MAX_CACHED_PRICES)(pricing)
        self._runs = LRUCache[str, LoadedRun](MAX_CACHED_RUNS)

    async def load_run(self, run_id: str, *, should_cache: bool = True) -> LoadedRun:
        """The run as it is now. An unknown one raises `NotFound`."""
        state, records = await self.journal.load(run_id)
        run = self._runs.get(run_id)
        if state is None:
            self._runs.pop(run_id, None)
            raise create_not_found_error(run_id)
        if run is None or run.stored.version != records.version:
            run = await run_in_thread(LoadedRun.parse, state, records)
        return self._runs.put(run_id, run) if should_cache else run

    def compute_cost(self, replies: Iterable[tuple[str, Usage]]) -> float | None:
        """The price of `replies`, unless there are none or any has no price or no usage."""
        costs = []
        for model, usage in replies:
            if not usage.total_tokens or (cost := self._pricing(model, usage)) is None:
                return None
            costs.append(cost)
        return sum(costs) if costs else None

    def compute_run_cost(self, run: LoadedRun) -> float | None:
        """The cost that the run recorded, or else the price of its replies."""
        return run.state.cost or self.compute_cost(run.stored.log.replies)


def create_not_found_error(run_id: str) -> NotFound:
    """The error for a run that does not exist, or that the user may not see."""
    return NotFound(f"The journal has no run {run_id!r}.")


def encode_state(state: RunState) -> dict[str, Any]:
    """A run's index entry as JSON."""
    return {
        "id": state.run_id,
        "name": state.name,
        "kind": state.kind,
        "status": get_status(state),
        "session": state.session,
        "parentId": state.parent_id,
        "metadata": dict(state.metadata),
        "createdAt": state.created_at or None,
        "updatedAt": state.updated_at,
        "wakeAt": state.wake_at if state.status == "paused" else None,
        "duration": state.duration,
        "tokens": state.usage.total_tokens,
        "cost": state.cost,
    }
