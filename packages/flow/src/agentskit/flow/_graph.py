"""A validated pipeline, indexed once for all of its runs."""

import json
from hashlib import sha256

from ._loops import find_loop_bodies
from ._pipeline import Edge, Node, Pipeline
from ._problems import find_problems, refuse


class Graph:
    """The nodes of a pipeline, and the edges between them.

    Attributes:
        outgoing: Each node's edges. Like `incoming`, it omits loop edges, so it is acyclic.
        loop_edges: The loop edge that repeats a node, by the node's id.
        loop_bodies: The nodes that each loop repeats, by the id of its edge's source.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        refuse(find_problems(pipeline))
        self.nodes = {node.id: node for node in pipeline.nodes}
        self.outgoing: dict[str, list[Edge]] = {node_id: [] for node_id in self.nodes}
        self.incoming: dict[str, list[Edge]] = {node_id: [] for node_id in self.nodes}
        for edge in pipeline.edges:
            if not edge.loop:
                self.outgoing[edge.source].append(edge)
        for edges in self.outgoing.values():  # In the order of the nodes, whatever the edges' is.
            for edge in edges:
                self.incoming[edge.target].append(edge)
        self.in_degrees = {node_id: len(edges) for node_id, edges in self.incoming.items()}
        self.roots = [node for node in pipeline.nodes if not self.incoming[node.id]]
        self.leaf_ids = [node_id for node_id in self.nodes if not self.outgoing[node_id]]
        self.node_digests = {node.id: _hash_node(node) for node in pipeline.nodes}
        self.loop_edges: dict[str, Edge] = {}
        self.loop_bodies: dict[str, list[str]] = {}
        for index, node_ids in find_loop_bodies(pipeline).items():
            self.loop_edges |= dict.fromkeys(node_ids, pipeline.edges[index])
            self.loop_bodies[pipeline.edges[index].source] = node_ids


def hash_text(text: str) -> str:
    """The digest that step keys and idempotency keys are made of."""
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:24]


def _hash_node(node: Node) -> str:
    """The name, position, retries and limits do not affect the output, so they may change."""
    fields = [node.id, node.kind, node.system_prompt, node.model, node.tools, node.skills]
    selector = [node.for_each.source, node.for_each.field] if node.for_each else []
    return hash_text(json.dumps([*fields, node.function, *selector]))
