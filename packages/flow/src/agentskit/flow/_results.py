"""What passes between the scheduler, the nodes and the caller."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from agentskit.core import Event, Usage

from ._pipeline import Node, joined


@dataclass(frozen=True, slots=True)
class Pending:
    """Something that waits for a person.

    An approval node's `id` is the node's, and `text` is what it would pass on. A tool call's is
    "node/call", with the `tool` and its `arguments`. `reason` is as in `PendingCall`. A function
    node that was interrupted waits under its own id, as "outcome unknown". In a loop or a map,
    `NodeTask.id` takes the place of the node's id. `error` says why the last `arguments=` for it
    were rejected. The last two fields are as in `PendingCall`.
    """

    id: str
    node_id: str
    reason: Literal["approval", "external", "outcome unknown"] = "approval"
    text: str = ""
    tool: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    error: str = field(default="", compare=False)
    new_targets: tuple[str, ...] = ()
    untrusted_sources: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class NodeResult:
    """How one node ended.

    Attributes:
        status: "skipped" means that no edge to it was taken, and "blocked" that a node before
            it failed. A node that was `denied` is "failed".
        key: A digest of the node, the input and everything before it. A result is reused for as
            long as its key is the same.
        reused: It comes from an earlier run, and nothing was done or spent for it in this one.
        had_effects: Its agent called a tool that is not safe to run again.
        restarts: How often its agent has started a new run, after a truncated or refused answer.
        cost: As in `RunResult`. Like `usage` and `duration`, a map's is the sum of its items'.
        raw_output: The model's text, if `output` is the validated form of it.
        iteration: Like `item_index`, as in `NodeTask`.
        untrusted_sources: The calls whose untrusted output reached this node or one before it.
    """

    node_id: str
    status: Literal["completed", "paused", "failed", "skipped", "blocked"]
    key: str
    output: str = ""
    error: str | None = None
    pending: tuple[Pending, ...] = ()
    usage: Usage = Usage()
    cost: float | None = None
    duration: float = 0.0
    attempts: int = 0
    reused: bool = False
    had_effects: bool = False
    restarts: int = 0
    raw_output: str | None = None
    denied: bool = False
    iteration: int = 1
    item_index: int | None = None
    untrusted_sources: tuple[str, ...] = ()


@dataclass(slots=True)  # Not frozen: it has one owner, and a frozen one is slower to make.
class NodeTask:
    """One node's work. It is what a function node is called with.

    Attributes:
        run_id: The same each time this work is attempted, so it serves as an idempotency key.
        input: The pipeline's input.
        inputs: The outputs that reached this node, by node id, in the pipeline's order.
        context: The run's `context=`.
        iteration: Which iteration of its loop this is, from 1.
        item_index: With `for_each`, which item this is, from 0. The item replaces the text that
            has the list, in `inputs` or `input`.
        untrusted_sources: The calls whose untrusted output has shaped `inputs`.
    """

    node: Node
    run_id: str
    key: str
    input: str
    inputs: Mapping[str, str]
    context: Any = field(default=None, repr=False)
    iteration: int = 1
    item_index: int | None = None
    untrusted_sources: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        """The node's id, then "@iteration" after the first, then ":item_index" for an item."""
        task_id = self.node.id if self.iteration == 1 else f"{self.node.id}@{self.iteration}"
        return task_id if self.item_index is None else f"{task_id}:{self.item_index}"

    @property
    def prompt(self) -> str:
        """What an agent is asked: the input, then `inputs`, with `---` between them."""
        return joined([self.input, *self.inputs.values()])

    @property
    def text(self) -> str:
        """`inputs` alone, or the pipeline's input for a node with none."""
        return joined([*self.inputs.values()]) if self.inputs else self.input


def parse_task_id(task_id: str) -> tuple[str, int, int | None]:
    """The node id, iteration and item index in a `NodeTask.id`."""
    prefix, _, index = task_id.partition(":")
    node_id, _, iteration = prefix.partition("@")
    return node_id, int(iteration) if iteration else 1, int(index) if index else None


def create_result(task: NodeTask, status: Any, output: str = "", **fields: Any) -> NodeResult:
    """A result of `task`."""
    if task.iteration > 1 or task.item_index is not None:
        fields["iteration"], fields["item_index"] = task.iteration, task.item_index
    if task.untrusted_sources:
        fields.setdefault("untrusted_sources", task.untrusted_sources)
    return NodeResult(task.node.id, status, task.key, output, **fields)


@dataclass(frozen=True, slots=True)
class FlowResult:
    """What a run has done. It is "paused" while anything waits, even if a node has failed.

    `output` joins the outputs of the completed nodes that no edge leaves. `nodes` lacks those
    that come after a paused one. If the run `had_context`, it needs `context=` again to go on.
    `history` has the results that `nodes` does not: those of items, and of earlier iterations.
    """

    run_id: str
    status: Literal["completed", "paused", "failed"]
    input: str
    output: str
    nodes: Mapping[str, NodeResult]
    had_context: bool = False
    history: tuple[NodeResult, ...] = ()

    @property
    def pending(self) -> tuple[Pending, ...]:
        """Everything that waits for a person."""
        return tuple(item for node in self.nodes.values() for item in node.pending)

    @property
    def error(self) -> str | None:
        """Which nodes failed and why, one on a line."""
        failed = [node for node in self.nodes.values() if node.status == "failed"]
        return "\n".join(f"{node.node_id}: {node.error}" for node in failed) or None

    @property
    def usage(self) -> Usage:
        """The tokens behind this result, those of reused nodes included."""
        results = [*self.nodes.values(), *self.history]
        return sum((each.usage for each in results if each.item_index is None), Usage())


@dataclass(frozen=True, slots=True)
class NodeStarted:
    """A node begins an attempt, or continues after a pause. Its text so far is not its output.

    `key`, `iteration` and `item_index` are as in `NodeResult`.
    """

    node_id: str
    attempt: int = 1
    key: str = field(default="", compare=False)
    iteration: int = 1
    item_index: int | None = None


@dataclass(frozen=True, slots=True)
class NodeEvent:
    """An event of a node's agent, such as a `TextDelta`."""

    node_id: str
    event: Event
    iteration: int = 1
    item_index: int | None = None


@dataclass(frozen=True, slots=True)
class NodeFinished:
    """A node, or one of its items or iterations, has a result, which the journal already holds."""

    result: NodeResult


FlowEvent = NodeStarted | NodeEvent | NodeFinished

FlowEmit = Callable[[FlowEvent], Awaitable[None]]
"""Reports one event. Nodes that run together call it concurrently."""
