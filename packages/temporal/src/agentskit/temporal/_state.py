"""The values that clients, workflows and activities exchange. Their field names are stored.

A run is one workflow id, and a chain of executions. Each execution starts from a `WorkflowState`
and ends with the next one: it continues as new or, once the run has ended for good, returns it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from agentskit.core import InboxEntry, Record, RunInfo, RunStarted, RunState, RunStatus, Usage
from agentskit.runtime.durable import Decision, RunLog, StoredRun

from ._names import PAUSED_WORKFLOW, RUNNING_WORKFLOW, STOPPED_WORKFLOW


@dataclass(frozen=True, slots=True)
class Invocation:
    """The call that started or resumed a run.

    Attributes:
        id: Only its holder can stop the run. It also names the Redis stream of live events.
        identity: What `identify` returned for the caller's `context=`.
        is_live: The caller reads that stream.
    """

    id: str
    identity: Any = None
    is_live: bool = False


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """What a journal would hold of a run.

    Attributes:
        started: The first event, as the caller submitted it.
        children: The child runs, by run id. `None` marks one whose workflow was terminated, so
            that its records are lost.
    """

    state: RunState
    started: RunStarted
    records: tuple[Record, ...] = ()
    children: Mapping[str, Checkpoint | None] = field(default_factory=dict)

    def load_run(self) -> StoredRun:
        """The run, with its records indexed."""
        return StoredRun(self.state, RunLog(self.started, self.records), self.records)


@dataclass(frozen=True, slots=True)
class VariantName:
    """In a path, replaces the program before it with its `Program.get_variant(name)`."""

    name: str


type ProgramPath = tuple[str | VariantName, ...]


@dataclass(frozen=True, slots=True)
class ParentLink:
    """What a child run knows of its ancestors.

    Attributes:
        path: The `Program.get_child` names that lead from the top-level program to the child's.
        budgets: The usage, cost and seconds of each ancestor, the top-level one first.
    """

    info: RunInfo
    call_id: str
    path: ProgramPath
    budgets: tuple[tuple[Usage, float | None, float], ...]


@dataclass(frozen=True, slots=True)
class WorkflowState:
    """A run between two executions.

    Attributes:
        definition: The JSON of a program that the caller defines, as it does a pipeline.
        is_guarded: The caller has applied the input guards to the task.
        decisions: The caller's decisions that the run has not applied yet.
        inbox: Input that is not among the checkpoint's records yet.
        events: The events of the execution that has just ended, for callers that stream the run.
        outcome: That execution's result or error.
        is_rollover: That execution ended only because its history was long.
        is_woken: Input or a timer has continued the run, and no caller has resumed it since.
        has_effects: A step that is not retry-safe has started in this workflow, or in a child.
    """

    checkpoint: Checkpoint
    invocation: Invocation
    definition: str | None = None
    parent: ParentLink | None = None
    is_guarded: bool = False
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    inbox: tuple[InboxEntry, ...] = ()
    status: RunStatus = "running"
    events: tuple[Any, ...] = ()
    outcome: Any = None
    is_rollover: bool = False
    is_woken: bool = False
    has_effects: bool = False

    @property
    def is_cancelled(self) -> bool:
        """Whether the run was ended with `cancel`. A run that its caller only stopped was not."""
        entries = (*self.inbox, *self.checkpoint.records)
        return self.status != "completed" and any(
            isinstance(entry, InboxEntry) and entry.kind == "cancel" for entry in entries
        )

    @property
    def workflow_type(self) -> str:
        """The workflow that an execution from this state runs."""
        types = {"running": RUNNING_WORKFLOW, "paused": PAUSED_WORKFLOW}
        return types.get(self.status, STOPPED_WORKFLOW)

    def get_checkpoint(self) -> Checkpoint:
        """`checkpoint`, with the status and the input that have arrived since."""
        checkpoint = self.checkpoint
        run = replace(checkpoint.state, status=self.status)
        return replace(checkpoint, state=run, records=(*checkpoint.records, *self.inbox))

    def create_memo(self) -> dict[str, Any]:
        """What a listing of workflows shows of the run."""
        state = self.checkpoint.state
        return {"session": state.session, "status": self.status, "metadata": dict(state.metadata)}


@dataclass(frozen=True, slots=True)
class ActivityContext:
    """What an activity builds its `OperationScope` from.

    Attributes:
        definition_digest: Identifies `WorkflowState.definition`, which is too large to repeat.
        path: See `ParentLink`.
        step: The number of the run's latest model call, which its live tokens belong to.
        attempt_id: Names the lock that the operation holds, if its outcome may be reconciled.
    """

    definition_digest: str | None
    path: ProgramPath
    info: RunInfo
    invocation: Invocation
    step: int
    attempt_id: str | None = None
