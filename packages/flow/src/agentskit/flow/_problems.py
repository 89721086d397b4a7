"""What keeps a pipeline from running, found before anything runs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from agentskit.core import ConfigError

from ._conditions import NUMERIC, number_in
from ._loops import find_loop_bodies
from ._pipeline import MAX_LOOPS, Condition, Node, Pipeline

_MOST_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Problem:
    """One mistake, with the ids of the `nodes` and the indexes of the `edges` that it is in."""

    code: str
    message: str
    nodes: tuple[str, ...] = ()
    edges: tuple[int, ...] = ()


class PipelineError(ConfigError):
    """A pipeline cannot be read or run. `problems` has every reason that was found."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = tuple(problems)

    def __str__(self) -> str:
        lines = [problem.message for problem in self.problems[:_MOST_SHOWN]]
        if (more := len(self.problems) - _MOST_SHOWN) > 0:
            lines.append(f"There are {more} more problems.")
        return "\n".join(lines)


def refuse(problems: Sequence[Problem]) -> None:
    """Raise `PipelineError` if there are any."""
    if problems:
        raise PipelineError(problems)


def find_problems(pipeline: Pipeline) -> list[Problem]:
    """The mistakes in the graph itself. `Catalog.problems` also checks the names that it uses."""
    if not pipeline.nodes and not pipeline.edges:
        return [Problem("empty", "The pipeline has no nodes. Add one.")]
    problems = [*_in_nodes(pipeline), *_in_edges(pipeline), *_find_cycle(pipeline, {})]
    return problems or [*_check_list_sources(pipeline), *_check_loops(pipeline)]


def _in_nodes(pipeline: Pipeline) -> Iterator[Problem]:
    for id, count in Counter([node.id for node in pipeline.nodes]).items():
        if count > 1:
            message = f"Duplicate id: {count} nodes are called {id!r}. Give each its own."
            yield Problem("duplicate_id", message, (id,))
    for node in pipeline.nodes:
        if mistake := _in_node(node):
            yield Problem("bad_node", f"The {node.kind} node {node.id!r} {mistake}.", (node.id,))


def _in_node(node: Node) -> str | None:
    if node.kind == "function" and not node.function:
        return "must name its `function`"
    if node.kind != "function" and node.function:
        return "cannot have a `function`"
    if node.kind != "agent" and (node.model or node.tools or node.skills):
        return "cannot have a model, tools or skills"
    return None


def _in_edges(pipeline: Pipeline) -> Iterator[Problem]:
    ids = {node.id for node in pipeline.nodes}
    seen: set[tuple[str, str, Condition | None]] = set()
    for index, edge in enumerate(pipeline.edges):
        if edge.source not in ids or edge.target not in ids:
            missing = edge.target if edge.source in ids else edge.source
            code, mistake = "dangling_edge", f"is dangling: there is no node {missing!r}"
        elif (identity := (edge.source, edge.target, edge.condition)) in seen:
            code, mistake = "duplicate_edge", "is there twice. Remove one"
        else:
            seen.add(identity)
            if not edge.condition or not (mistake := _in_condition(edge.condition)):
                continue
            code = "bad_condition"
        message = f"The edge from {edge.source!r} to {edge.target!r} {mistake}."
        yield Problem(code, message, edges=(index,))


def _in_condition(condition: Condition) -> str:
    if condition.op in NUMERIC:
        try:
            number_in(condition.value)
        except ValueError as error:
            return f"compares numbers, but {error}"
    elif condition.op in ("contains", "notContains", "startsWith") and not condition.value.strip():
        return "needs a `value` for its condition"
    return ""


def _check_list_sources(pipeline: Pipeline) -> Iterator[Problem]:
    sources: dict[str, set[str]] = {node.id: set() for node in pipeline.nodes if node.for_each}
    for edge in pipeline.edges:
        if edge.target in sources and not edge.loop:
            sources[edge.target].add(edge.source)
    for node in pipeline.nodes:
        if not node.for_each:
            continue
        source_id, source_ids = node.for_each.source, sources[node.id]
        if source_id not in source_ids if source_id else len(source_ids) > 1:
            message = (
                f"The node {node.id!r} must name the node that gives its list in `forEach.source`. "
                f"The nodes with an edge to it are: {', '.join(sorted(source_ids)) or 'none'}."
            )
            yield Problem("bad_for_each", message, (node.id,))


def _check_loops(pipeline: Pipeline) -> Iterator[Problem]:
    if (loop_count := sum(edge.loop is not None for edge in pipeline.edges)) > MAX_LOOPS:
        yield Problem("bad_loop", f"The pipeline has {loop_count} loops; the limit is {MAX_LOOPS}.")
        return
    last_ids: dict[str, str] = {}
    for index, body in find_loop_bodies(pipeline).items():
        edge = pipeline.edges[index]
        if not body:
            reason = f"does not lead back: there is no path from {edge.target!r} to {edge.source!r}"
        elif shared_ids := last_ids.keys() & body:
            reason = f"shares {min(shared_ids)!r} with another loop. Loops cannot overlap or nest"
        else:
            last_ids |= dict.fromkeys(body, edge.source)
            continue
        message = f"The loop from {edge.source!r} to {edge.target!r} {reason}."
        yield Problem("bad_loop", message, edges=(index,))
    if last_ids:
        yield from _find_cycle(pipeline, last_ids)


def _find_cycle(pipeline: Pipeline, last_ids: Mapping[str, str]) -> Iterator[Problem]:
    """`last_ids` gives the last node of each node's loop, which edges out of that loop wait for."""
    dependencies = {}
    sorter = TopologicalSorter[str]()
    for index, edge in enumerate(pipeline.edges):
        if not edge.loop:
            last_id = last_ids.get(edge.source)
            source_id = last_id if last_id and last_id != last_ids.get(edge.target) else edge.source
            dependencies[index] = source_id, edge.target
            sorter.add(edge.target, source_id)
    try:
        sorter.prepare()
    except CycleError as error:
        path: list[str] = error.args[1]
        pairs = {*pairwise(path)}
        edges = [index for index, pair in dependencies.items() if pair in pairs]
        message = (
            f"These loops each wait for another to end: {' -> '.join(path)}. Remove an edge."
            if last_ids
            else f"These nodes form a cycle: {' -> '.join(path)}. Remove one of its edges, or "
            "give the one that leads back a `loop` with `maxIterations`."
        )
        yield Problem("cycle", message, tuple(path[:-1]), tuple(edges))
