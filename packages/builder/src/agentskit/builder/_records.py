"""Stored executions and their events. Each function runs inside one transaction."""

from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from agentskit.core import ConflictError, Usage
from agentskit.flow import Catalog, NodeResult, PipelineError
from agentskit.runtime.durable import Decision

from . import _pipelines
from ._database import Connection
from ._errors import NotFound, StaleRevision
from ._rows import columns, from_row, put
from ._schemas import FINISHED, AgentResult, Execution, ExecutionSummary, Saved, now

_PREVIEW = 200
_READ_BYTES = 256 * 1024


class NodeState(BaseModel):
    """What is kept about one node of one execution.

    Attributes:
        shown: What the API says about it.
        result: Its latest result, perhaps from the execution before a re-run.
        other_results: Its completed results in a loop's other iterations, by iteration.
        key: The digest of its latest run, or of that run's first iteration and item.
        task_keys: The digest of each iteration and item, and whether this execution completed it.
        effects: The tools that are not retry-safe and that this run has started.
        earlier_usage: What earlier executions spent on this run.
        open_calls: The name of each such tool that has started and not finished, by call id.
        decisions: Accepted by a server of schema version 2, which had no inbox to send them to.
    """

    shown: AgentResult
    result: NodeResult | None = None
    other_results: dict[int, NodeResult] = {}
    key: str = ""
    task_keys: dict[str, bool] = {}
    effects: list[str] = []
    earlier_usage: Usage = Usage()
    open_calls: dict[str, str] = {}
    decisions: list[dict[str, Any]] = []

    def list_results(self) -> list[NodeResult]:
        """Its results in every iteration."""
        return [*self.other_results.values(), *filter(None, [self.result])]

    def get_task_keys(self) -> dict[str, bool]:
        """`task_keys`, which rows of schema version 2 lack."""
        return self.task_keys or ({self.key: self.shown.status == "completed"} if self.key else {})


@dataclass(slots=True)
class Record:
    """Everything that is kept about an execution, apart from its events."""

    summary: ExecutionSummary
    run_id: str
    pipeline: Saved
    input: str
    nodes: dict[str, NodeState]
    output: str | None = None
    last_event_id: int = 0
    needs_cancellation: bool = False  # It has just ended, but its executor may still be at work.

    def pop_unsent_decisions(self) -> dict[str, Decision]:
        """Remove and return each node's `decisions`, by id."""
        decisions = {}
        for node in self.nodes.values():
            while node.decisions:
                item = node.decisions.pop()
                decisions[item["id"]] = Decision(item["action"], item["text"])
        return decisions

    def shown(self) -> Execution:
        """The execution as the API gives it."""
        agents = [node.shown for node in self.nodes.values()]
        return Execution(
            **dict(self.summary),
            input=self.input,
            output=self.output,
            agents=agents,
            pending=[item for agent in agents for item in agent.pending],
            pipeline=self.pipeline,
            last_event_id=self.last_event_id,
        )


@dataclass(slots=True)
class Changes:
    """What has happened to an execution since its last write. They are stored together."""

    id: str
    last_event_id: int
    frames: bytes
    summary: dict[str, Any] | None = None
    output: str | None = None
    nodes: dict[str, str] = field(default_factory=dict)
    run_to_cancel: str | None = None


def create(
    db: Connection, catalog: Catalog, pipeline_id: str, input: str, revision: int | None
) -> Record:
    """Store a pending execution of a pipeline's current revision."""
    return insert(db, build_record(catalog, _pipelines.read(db, pipeline_id), input, revision))


def delete(db: Connection, summary: ExecutionSummary) -> None:
    """Delete an execution's rows."""
    db.execute("DELETE FROM executions WHERE id = ?", (summary.id,))
    db.execute("DELETE FROM execution_texts WHERE id = ?", (summary.id,))
    db.execute("DELETE FROM execution_nodes WHERE execution_id = ?", (summary.id,))
    db.execute("DELETE FROM events WHERE execution_id = ?", (summary.id,))
    _pipelines.delete_unused_revisions(db, summary.pipeline_id)


def get_run_id(db: Connection, id: str) -> str:
    """The id of an execution's pipeline run."""
    return str(_row(db, id)["run_id"])


def read(db: Connection, id: str) -> Record:
    """An execution."""
    row = _row(db, id)
    pipeline = _pipelines.snapshot(db, row["pipeline_id"], row["pipeline_revision"])
    texts = db.execute("SELECT input, output FROM execution_texts WHERE id = ?", (id,)).fetchone()
    states = db.execute("SELECT node_id, state FROM execution_nodes WHERE execution_id = ?", (id,))
    nodes = _unstarted(pipeline) | {n: NodeState.model_validate_json(state) for n, state in states}
    summary, last = from_row(ExecutionSummary, row), _last_event_id(db, id)
    return Record(summary, row["run_id"], pipeline, texts["input"], nodes, texts["output"], last)


def interrupted(db: Connection) -> list[str]:
    """The executions that were queued or running when the last server stopped, oldest first."""
    query = "SELECT id FROM executions WHERE status IN ('pending', 'running') ORDER BY position"
    return [row["id"] for row in db.execute(query)]


def cancellations(db: Connection) -> list[tuple[str, str]]:
    """The execution and run id of each cancellation that the executor has yet to confirm."""
    return [*map(tuple, db.execute("SELECT execution_id, run_id FROM cancellations"))]


def cancellation_delivered(db: Connection, id: str) -> None:
    """Forget an execution's cancellation."""
    db.execute("DELETE FROM cancellations WHERE execution_id = ?", (id,))


def apply(db: Connection, changes: Changes) -> None:
    """Store an execution's changes."""
    id = changes.id
    if changes.frames:
        db.execute("INSERT INTO events VALUES (?,?,?)", (id, changes.last_event_id, changes.frames))
    if changes.summary:
        assignments = ", ".join(f"{name} = :{name}" for name in changes.summary if name != "id")
        db.execute(f"UPDATE executions SET {assignments} WHERE id = :id", changes.summary)
    if changes.output is not None:
        db.execute("UPDATE execution_texts SET output = ? WHERE id = ?", (changes.output, id))
    for node_id, state in changes.nodes.items():
        put(db, "execution_nodes", {"execution_id": id, "node_id": node_id, "state": state})
    if changes.run_to_cancel:
        put(db, "cancellations", {"execution_id": id, "run_id": changes.run_to_cancel})


def events(db: Connection, id: str, after: int) -> tuple[bytes, int, bool]:
    """Some of the frames that follow the event `after`, the last one's id, and if that is all.

    A row holds the frames of one write, each of which ends in the only blank line that it has.
    """
    finished = _row(db, id)["status"] in FINISHED
    query = "SELECT last_id, frames FROM events WHERE execution_id = ? AND last_id > ? ORDER BY 1"
    found = bytearray()
    for last_id, frames in db.execute(query, (id, after)):
        already_seen = frames.count(b"\n\n") - (last_id - after)
        found += frames.split(b"\n\n", already_seen)[-1]
        after = last_id
        if len(found) > _READ_BYTES:
            return bytes(found), after, False
    return bytes(found), after, finished


def check_finished(summary: ExecutionSummary) -> None:
    """Raise `ConflictError` unless the execution has ended."""
    if summary.status not in FINISHED:
        raise ConflictError(
            f"The execution {summary.id!r} is {summary.status}. Wait for it to end, or cancel it."
        )


def _last_event_id(db: Connection, id: str) -> int:
    query = "SELECT max(last_id) FROM events WHERE execution_id = ?"
    return db.execute(query, (id,)).fetchone()[0] or 0


def _row(db: Connection, id: str) -> Any:
    if not (row := db.execute("SELECT * FROM executions WHERE id = ?", (id,)).fetchone()):
        raise NotFound(f"There is no execution {id!r}.")
    return row


def build_record(catalog: Catalog, pipeline: Saved, input: str, revision: int | None) -> Record:
    """A pending execution of `pipeline`, which must be at `revision` if that is given."""
    if revision not in (None, pipeline.revision):
        raise StaleRevision(pipeline.revision, "nothing was started. Load it, and start again")
    if problems := _pipelines.problems(catalog, pipeline):
        raise PipelineError(problems)
    summary = ExecutionSummary(
        id=str(uuid4()),
        pipeline_id=pipeline.id,
        pipeline_name=pipeline.name,
        pipeline_revision=pipeline.revision,
        input_preview=input[:_PREVIEW],
        started_at=now(),
    )
    return Record(summary, summary.id, pipeline, input, _unstarted(pipeline))


def _unstarted(pipeline: Saved) -> dict[str, NodeState]:
    return {
        node.id: NodeState(shown=AgentResult(agent_id=node.id, agent_name=node.name))
        for node in pipeline.nodes
    }


def insert(db: Connection, record: Record) -> Record:
    """Store a new execution."""
    id = record.summary.id
    put(db, "executions", columns(ExecutionSummary, record.summary) | {"run_id": record.run_id})
    put(db, "execution_texts", {"id": id, "input": record.input})
    inherited = {
        n: node.model_dump_json() for n, node in record.nodes.items() if node.get_task_keys()
    }
    apply(db, Changes(id, 0, b"", nodes=inherited))
    return record
