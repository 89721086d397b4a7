"""What an execution and its re-runs share. Each function runs inside one transaction."""

from agentskit.core import ConflictError, Usage
from agentskit.flow import Catalog, NodeResult
from agentskit.flow.hosting import Graph, Traversal, derive_item_key

from . import _pipelines, _records
from ._database import Connection
from ._errors import NotFound
from ._records import Changes, NodeState, Record
from ._schemas import FINISHED, RepeatedEffect, RerunPreview


def create_rerun(db: Connection, catalog: Catalog, id: str, revision: int | None) -> Record:
    """Store a pending execution that builds on everything that `id` and its re-runs completed."""
    return _records.insert(db, _build_rerun(db, catalog, id, revision))


def preview_rerun(db: Connection, catalog: Catalog, id: str) -> RerunPreview:
    """The nodes that have had effects, and that a re-run may start from the beginning."""
    record = _build_rerun(db, catalog, id, None)
    safe_ids = _find_unchanged_nodes(record)
    effects = [
        RepeatedEffect(agent_id=node_id, agent_name=state.shown.agent_name, tools=state.effects)
        for node_id, state in record.nodes.items()
        if state.effects and node_id not in safe_ids
    ]
    return RerunPreview(revision=record.pipeline.revision, input=record.input, effects=effects)


def _find_unchanged_nodes(record: Record) -> set[str]:
    """The nodes that are skipped, are reused, or continue from their last step."""
    graph = Graph(record.pipeline)
    traversal = Traversal(graph, record.run_id, record.input)
    reached_ids: set[str] = set()
    changed_ids: set[str] = set()
    while traversal.ready:
        if isinstance(plan := traversal.ready.popleft(), NodeResult):
            reached_ids.add(plan.node_id)
            traversal.add_result(plan)
        elif not plan.item_index:  # A map's first item stands for all of them.
            reached_ids.add(node_id := plan.node.id)
            state, loop = record.nodes[node_id], graph.loop_edges.get(node_id)
            if plan.key not in state.get_task_keys():
                changed_ids.update(graph.loop_bodies[loop.source] if loop else [node_id])
                continue
            for result in state.list_results():
                if plan.key in (result.key, derive_item_key(result.key, 0)):
                    traversal.add_result(result)
    return reached_ids - changed_ids


def list_unshared_runs(db: Connection, id: str) -> dict[str, bool] | None:
    """The `node_runs` of `Executor.delete` for an execution; `None` if no other shares its run."""
    record, others = _read_with_others(db, id)
    if not others:
        return None
    tasks = _find_unshared_tasks(record, others)
    return {f"{record.run_id}/{node_id}/{key}": flag for (node_id, key), flag in tasks.items()}


def delete_execution(db: Connection, id: str) -> None:
    """Delete a finished execution, and the results that others have only inherited from it.

    The latest of the others inherits its effects, for `preview_rerun`.
    """
    record, others = _read_with_others(db, id)
    tasks = _find_unshared_tasks(record, others)
    is_latest = _list_ids(db, record.run_id)[-1] == id
    for other in others:
        changes = Changes(other.summary.id, 0, b"")
        for node_id, state in other.nodes.items():
            updated = state.model_copy()
            if state.result and (node_id, state.result.key) in tasks:
                updated.result = None
            updated.other_results = {
                iteration: result
                for iteration, result in state.other_results.items()
                if (node_id, result.key) not in tasks
            }
            if is_latest and other is others[-1] and node_id in record.nodes:
                updated.effects = sorted({*state.effects, *record.nodes[node_id].effects})
            if updated != state:
                changes.nodes[node_id] = updated.model_dump_json()
        _records.apply(db, changes)
    _records.delete(db, record.summary)


def _read_with_others(db: Connection, id: str) -> tuple[Record, list[Record]]:
    record = _records.read(db, id)
    _records.check_finished(record.summary)
    other_ids = [other_id for other_id in _list_ids(db, record.run_id) if other_id != id]
    return record, [_records.read(db, other_id) for other_id in other_ids]


def _find_unshared_tasks(record: Record, others: list[Record]) -> dict[tuple[str, str], bool]:
    """The node id and key of each task of `record` that none of `others` has completed.

    The value is true if one of them would continue the task, so its tool calls must not repeat.
    """
    tasks, has_answers = {}, False
    for node_id, state in record.nodes.items():
        shared = [
            other.nodes[node_id].get_task_keys() for other in others if node_id in other.nodes
        ]
        for key, is_completed in state.get_task_keys().items():
            keeps_calls = bool(state.effects) and any(key in keys for keys in shared)
            if not any(keys.get(key) for keys in shared) and (is_completed or not keeps_calls):
                tasks[node_id, key] = keeps_calls
                has_answers |= is_completed
    if not others or (last := others[-1].summary).status in FINISHED:
        return tasks
    if has_answers:
        raise ConflictError(
            f"The re-run {last.id!r} is {last.status}, and may reuse this execution's answers. "
            "Wait for it to end, or cancel it."
        )
    return {}


def _list_ids(db: Connection, run_id: str) -> list[str]:
    query = "SELECT id FROM executions WHERE run_id = ? ORDER BY position"
    return [row["id"] for row in db.execute(query, (run_id,))]


def _build_rerun(db: Connection, catalog: Catalog, id: str, revision: int | None) -> Record:
    last = _records.read(db, _list_ids(db, _records.get_run_id(db, id))[-1])
    _records.check_finished(last.summary)
    try:
        pipeline = _pipelines.read(db, last.pipeline.id)
    except NotFound:
        pipeline = last.pipeline
    record = _records.build_record(catalog, pipeline, last.input, revision)
    record.run_id, record.summary.rerun_of = last.run_id, id
    for node_id, state in record.nodes.items():
        if node_id in last.nodes:
            _inherit_state(state, last.nodes[node_id])
    return record


def _inherit_state(state: NodeState, earlier: NodeState) -> None:
    result, shown = earlier.result, earlier.shown
    state.result = result if result and result.status == "completed" else None
    state.key, state.effects, state.other_results = (
        earlier.key,
        earlier.effects,
        earlier.other_results,
    )
    state.task_keys = dict.fromkeys(earlier.get_task_keys(), False)
    state.earlier_usage = earlier.earlier_usage + Usage(shown.input_tokens, shown.output_tokens)
