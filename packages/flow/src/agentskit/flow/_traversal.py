"""Which tasks of a run are ready, and what each is given. Nothing here waits or does I/O."""

from collections import deque
from collections.abc import Iterable
from typing import Literal

from agentskit.runtime.durable import merge_sources

from ._conditions import is_taken
from ._graph import Graph, hash_text
from ._maps import merge_results, split_task
from ._pipeline import Edge, Node, joined
from ._results import FlowResult, NodeResult, NodeTask, create_result


class Traversal:
    """One pass over a graph, in dependency order.

    Attributes:
        ready: The tasks to run, and the results of nodes that need none. Each leads to one call
            of `add_result`.
    """

    def __init__(self, graph: Graph, run_id: str, input: str) -> None:
        self.ready: deque[NodeTask | NodeResult] = deque()
        self._graph, self._run_id = graph, run_id
        self._input, self._input_digest = input, hash_text(input)
        self._results: dict[str, NodeResult] = {}
        self._history: dict[tuple[int, str, int], NodeResult] = {}
        self._in_degrees = graph.in_degrees.copy()
        self._blocked_ids: set[str] = set()
        self._iterations: dict[str, int] = {}
        self._maps: dict[str, tuple[NodeTask, int]] = {}  # With the number of items.
        self._unfinished_counts: dict[str, int] = {}
        self._merged: dict[str, NodeResult] = {}
        for node in graph.roots:
            self._enqueue_node(node)

    def add_result(self, result: NodeResult) -> None:
        """Store `result`, and enqueue whatever waited only for it."""
        graph, node_id = self._graph, result.node_id
        if result.item_index is not None:
            self._history[result.iteration, node_id, result.item_index] = result
            self._unfinished_counts[node_id] -= 1
            self._enqueue_merged_result(node_id)
            return
        if result.status == "paused" and self._merged.get(node_id, result) is not result:
            return  # One of its items was decided on meanwhile.
        self._results[node_id] = result
        if result.status == "paused":
            return
        edges: Iterable[Edge] = graph.outgoing[node_id]
        if loop := graph.loop_edges.get(node_id):
            # The edges that leave a loop wait for its end, and its last node passes all of them.
            is_last = node_id == loop.source
            if is_last and self._repeat_loop(loop, result):
                return
            edges = [
                edge
                for source_id in (graph.loop_bodies[node_id] if is_last else [node_id])
                for edge in graph.outgoing[source_id]
                if (graph.loop_edges.get(edge.target) is loop) != is_last
            ]
        for edge in edges:
            if result.status in ("failed", "blocked"):
                self._blocked_ids.add(edge.target)
            self._in_degrees[edge.target] -= 1
            if not self._in_degrees[edge.target]:
                self._enqueue_node(graph.nodes[edge.target])

    def requeue_task(self, task: NodeTask) -> None:
        """Make a paused task ready again."""
        self._results.pop(task.node.id, None)
        if task.item_index is not None:
            self._unfinished_counts[task.node.id] += 1
        self.ready.append(task)

    def create_result(self, had_context: bool) -> FlowResult:
        """The run's result so far. It is paused while any node has no final result."""
        results = self._results
        nodes = {node_id: results[node_id] for node_id in self._graph.nodes if node_id in results}
        statuses = {node.status for node in nodes.values()}
        status: Literal["paused", "failed", "completed"] = "completed"
        if "paused" in statuses or len(nodes) < len(self._graph.nodes):
            status = "paused"
        elif "failed" in statuses:
            status = "failed"
        leaves = [nodes[node_id] for node_id in self._graph.leaf_ids if node_id in nodes]
        output = joined([node.output for node in leaves if node.status == "completed"])
        history = tuple([self._history[key] for key in sorted(self._history)])
        return FlowResult(self._run_id, status, self._input, output, nodes, had_context, history)

    def _enqueue_node(self, node: Node, feedback: Iterable[NodeResult] = ()) -> None:
        plan = self._plan_node(node, feedback)
        if not node.for_each or isinstance(plan, NodeResult):
            self.ready.append(plan)
            return
        edges = self._graph.incoming[node.id]
        source_id = node.for_each.source or (edges[0].source if edges else None)
        if source_id and source_id not in plan.inputs:
            self.ready.append(create_result(plan, "skipped"))
            return
        try:
            tasks = split_task(plan, node.for_each, source_id)
        except ValueError as error:
            origin = f"the output of {source_id!r}" if source_id else "the input"
            reason = f"`forEach` cannot use {origin}: {error}. Change that text, or `forEach`."
            self.ready.append(create_result(plan, "failed", error=reason))
            return
        self._maps[node.id], self._unfinished_counts[node.id] = (plan, len(tasks)), len(tasks)
        self.ready += tasks
        self._enqueue_merged_result(node.id)

    def _enqueue_merged_result(self, node_id: str) -> None:
        if not self._unfinished_counts[node_id]:
            task, item_count = self._maps[node_id]
            items = [self._history[task.iteration, node_id, index] for index in range(item_count)]
            self._merged[node_id] = merge_results(task, items)
            self.ready.append(self._merged[node_id])

    def _plan_node(self, node: Node, feedback: Iterable[NodeResult]) -> NodeTask | NodeResult:
        """A node's task, or its result if it is not to run."""
        graph, iteration = self._graph, self._iterations.get(node_id := node.id, 1)
        if node_id in self._blocked_ids:
            return NodeResult(node_id, "blocked", "", iteration=iteration)
        sources: list[NodeResult] = []
        for edge in graph.incoming[node_id]:
            source = self._results[edge.source]
            if source.status == "skipped" or (sources and sources[-1] is source):
                continue
            try:
                if not edge.condition or is_taken(edge, source.output, graph.outgoing[edge.source]):
                    sources.append(source)
            except ValueError as error:
                return NodeResult(node_id, "failed", "", error=str(error), iteration=iteration)
        sources += feedback
        if graph.incoming[node_id] and not sources:
            return NodeResult(node_id, "skipped", "", iteration=iteration)
        inputs: dict[str, str] = {}
        untrusted_sources: tuple[str, ...] = ()
        digest_parts = [graph.node_digests[node_id], self._input_digest]
        for source in sources:
            inputs[source.node_id] = source.output
            if source.untrusted_sources:
                untrusted_sources = merge_sources(untrusted_sources, source.untrusted_sources)
            # Digests are part of idempotency keys, so they do not depend on an output's validation.
            text = source.output if source.raw_output is None else source.raw_output
            digest_parts.append(f"{source.key}{len(text)}:{text}")
        if iteration > 1:
            digest_parts.append(f"@{iteration}")
        digest = hash_text("".join(digest_parts))
        run_id = f"{self._run_id}/{node_id}/{digest}"
        return NodeTask(
            node, run_id, digest, self._input, inputs, None, iteration, None, untrusted_sources
        )

    def _repeat_loop(self, edge: Edge, last: NodeResult) -> bool:
        """Begin the next iteration, or return `False` if the loop has ended with `last`."""
        assert edge.loop
        graph, error = self._graph, None
        try:
            if last.status != "completed" or not is_taken(
                edge, last.output, graph.outgoing[edge.source]
            ):
                return False
        except ValueError as condition_error:
            error = str(condition_error)
        if not error and last.iteration >= edge.loop.max_iterations:
            if not edge.condition or edge.loop.on_limit == "continue":
                return False
            error = (
                f"The loop from {edge.source!r} reached its limit of {last.iteration} iterations. "
                "Raise `maxIterations` and run it again, or set `onLimit` to `continue`."
            )
        first, iteration = self._results[edge.target], last.iteration + 1
        for node_id in graph.loop_bodies[edge.source]:
            self._history[last.iteration, node_id, -1] = self._results.pop(node_id)
            self._iterations[node_id] = iteration
            self._in_degrees[node_id] = sum(
                graph.loop_edges.get(incoming.source) is edge
                for incoming in graph.incoming[node_id]
            )
        if error:
            self.ready.append(
                NodeResult(edge.target, "failed", "", error=error, iteration=iteration)
            )
        else:
            feedback = [last] if first is last or first.status == "skipped" else [first, last]
            self._enqueue_node(graph.nodes[edge.target], feedback)
        return True
