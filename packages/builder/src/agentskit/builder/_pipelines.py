"""Stored pipelines and their revisions. Given `db`, a function is in one transaction."""

from uuid import UUID, uuid4, uuid5

from agentskit.flow import Catalog, Pipeline, Problem

from ._database import Connection
from ._errors import NotFound, StaleRevision
from ._rows import milliseconds, put
from ._schemas import Saved, now

_PREVIEW = 500
_ID_NAMESPACE = UUID("6f1d0c52-8a43-4b7e-9d35-2c7be0a41f96")
_CONTENT_FIELDS = ("name", "description", "nodes", "edges")


def problems(catalog: Catalog, pipeline: Pipeline) -> list[Problem]:
    """What keeps a pipeline from running on this server."""
    found = catalog.problems(pipeline)
    for node in pipeline.nodes:
        if node.kind == "function":
            message = f"The node {node.id!r} is a function, which only Python can run. Use a tool."
            found.append(Problem("unknown_function", message, (node.id,)))
    return found


def create(db: Connection, draft: Pipeline, idempotency_key: str | None = None) -> Saved:
    """Save a new pipeline, under a new id.

    A repeated `idempotency_key` names the pipeline that it first created. `draft` is then saved
    as a change to revision 1, if it differs.
    """
    id = str(uuid5(_ID_NAMESPACE, idempotency_key) if idempotency_key else uuid4())
    if not db.execute("SELECT 1 FROM revisions WHERE pipeline_id = ?", (id,)).fetchone():
        return _save(db, draft.model_copy(update={"id": id, "created_at": now()}), 1)
    current = read(db, id)
    return current if _has_same_content(draft, current) else _save_next(db, current, draft, 1)


def update(db: Connection, id: str, draft: Saved) -> Saved:
    """Save the next revision, unless `draft` was made from another than the current one.

    Repeating the update that produced the current revision returns it, and stores nothing.
    """
    current = read(db, id)
    if draft.revision == current.revision - 1 and _has_same_content(draft, current):
        return current
    return _save_next(db, current, draft, draft.revision)


def _has_same_content(first: Pipeline, second: Pipeline) -> bool:
    return all(getattr(first, name) == getattr(second, name) for name in _CONTENT_FIELDS)


def _save_next(db: Connection, current: Saved, draft: Pipeline, base_revision: int) -> Saved:
    if base_revision != current.revision:
        raise StaleRevision(current.revision)
    identity = {"id": current.id, "created_at": current.created_at}
    return _save(db, draft.model_copy(update=identity), current.revision + 1)


def read(db: Connection, id: str, revision: int | None = None) -> Saved:
    """A pipeline at `revision`, by default its current one."""
    current = revision_of(db, id)
    return snapshot(db, id, current if revision is None else revision)


def snapshot(db: Connection, id: str, revision: int) -> Saved:
    """A revision, even of a deleted pipeline if an execution ran it."""
    query = "SELECT body FROM revisions WHERE pipeline_id = ? AND revision = ?"
    if not (row := db.execute(query, (id, revision)).fetchone()):
        raise NotFound(f"The pipeline {id!r} has no revision {revision}.")
    return Saved.model_validate_json(row["body"])


def revision_of(db: Connection, id: str) -> int:
    """A pipeline's current revision."""
    if not (row := db.execute("SELECT revision FROM pipelines WHERE id = ?", (id,)).fetchone()):
        raise NotFound(f"There is no pipeline {id!r}.")
    return int(row["revision"])


def delete(db: Connection, id: str, revision: int | None) -> None:
    """Delete a pipeline. Its executions stay, and so do the revisions that they ran."""
    if revision not in (current := revision_of(db, id), None):
        raise StaleRevision(current)
    db.execute("DELETE FROM pipelines WHERE id = ?", (id,))
    delete_unused_revisions(db, id)


def delete_unused_revisions(db: Connection, id: str) -> None:
    """If a pipeline has been deleted, delete those of its revisions that no execution ran."""
    db.execute(
        "DELETE FROM revisions WHERE pipeline_id = :id "
        "AND NOT EXISTS (SELECT 1 FROM pipelines WHERE id = :id) AND revision NOT IN "
        "(SELECT pipeline_revision FROM executions WHERE pipeline_id = :id)",
        {"id": id},
    )


def _save(db: Connection, pipeline: Pipeline, revision: int) -> Saved:
    moment = now()
    saved = Saved.model_validate(dict(pipeline) | {"revision": revision, "updated_at": moment})
    [position] = db.execute("SELECT coalesce(max(position), 0) + 1 FROM pipelines").fetchone()
    both = {
        "revision": revision,
        "name": saved.name,
        "node_count": len(saved.nodes),
        "updated_at": milliseconds(moment),
    }
    listed = {
        "id": saved.id,
        "position": position,
        "description": saved.description[:_PREVIEW],
        "created_at": milliseconds(saved.created_at or moment),
    }
    put(db, "pipelines", both | listed)
    body = saved.model_dump_json()
    put(db, "revisions", both | {"pipeline_id": saved.id, "body": body})
    return saved
