"""Which nodes each loop edge repeats."""

from collections import defaultdict
from collections.abc import Mapping

from ._pipeline import Pipeline


def find_loop_bodies(pipeline: Pipeline) -> dict[int, list[str]]:
    """The nodes on any path from each loop edge's target to its source, by the edge's index."""
    loop_edges = {index: edge for index, edge in enumerate(pipeline.edges) if edge.loop}
    successors, predecessors = defaultdict(list), defaultdict(list)
    for edge in pipeline.edges if loop_edges else ():
        if not edge.loop:
            successors[edge.source].append(edge.target)
            predecessors[edge.target].append(edge.source)
    return {
        index: sorted(
            _find_reachable(edge.target, successors) & _find_reachable(edge.source, predecessors)
        )
        for index, edge in loop_edges.items()
    }


def _find_reachable(start_id: str, neighbors: Mapping[str, list[str]]) -> set[str]:
    visited_ids, stack = {start_id}, [start_id]
    while stack:
        new_ids = {*neighbors[stack.pop()]} - visited_ids
        visited_ids |= new_ids
        stack += new_ids
    return visited_ids
