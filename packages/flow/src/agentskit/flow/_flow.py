"""A pipeline together with the means to run it."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Protocol, Self, TypedDict, Unpack, cast

from agentskit.core import (
    ConfigError,
    Journal,
    Log,
    RunState,
    RunStream,
)
from agentskit.runtime.durable import (
    RunManager,
    StoredRun,
    check_option_names,
    continue_run,
    list_runs,
    load_runs,
    start_run,
)

from ._graph import Graph
from ._operations import Agents, Functions, NodeResolver
from ._pipeline import Pipeline
from ._problems import Problem, refuse
from ._program import PipelineProgram
from ._records import create_listener, import_results
from ._results import FlowEmit, FlowEvent, FlowResult


class FlowOptions(TypedDict, total=False):
    """The keywords of `Flow.run` and `Flow.resume`. What waits is named by `Pending.id`.

    Attributes:
        approve: Approval nodes to pass, and gated calls to run.
        arguments: Replaces the arguments of a call in `approve`. They are validated again.
        deny: What to refuse, or a mapping from each to the reason.
        results: What a call returned, or what an approval node is to pass on instead.
        takeover: Displace the worker that holds the run, because it is dead.
        context: Passed to each node, and never stored. Once given, each resume needs it.
    """

    approve: Sequence[str]
    arguments: Mapping[str, Mapping[str, Any]]
    deny: Sequence[str] | Mapping[str, str]
    results: Mapping[str, str]
    takeover: bool
    context: Any


class FlowRunOptions(FlowOptions, total=False):
    """The keywords of `Flow.run`. `metadata` is stored with the run and with its nodes' runs."""

    run_id: str | None
    metadata: Mapping[str, str]


class FlowStream(Protocol):
    """A run's events, used as an agent's `RunStream` is. Leaving the block cancels the run."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *_: object) -> None: ...
    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> FlowEvent: ...

    async def result(self) -> FlowResult:
        """Wait for the run to end, skipping any unread events."""


class FlowRunner:
    """The methods that start and resume a pipeline's runs, on any executor."""

    _start_run: Callable[..., Awaitable[FlowResult]]
    _resume_run: Callable[..., Awaitable[FlowResult]]

    async def run(self, input: str, /, **options: Unpack[FlowRunOptions]) -> FlowResult:
        """Run until every node has ended or waits. A node's failure is in the result, not raised.

        With a journal, a known `run_id` continues that run and never starts over.
        """
        check_option_names(options, "run", FlowRunOptions)
        return await self._start_run(input, options, None)

    def stream(self, input: str, /, **options: Unpack[FlowRunOptions]) -> FlowStream:
        """`run`, with its events."""
        check_option_names(options, "run", FlowRunOptions)
        return _create_stream(partial(self._start_run, input, options))

    async def resume(self, run: FlowResult | str, /, **options: Unpack[FlowOptions]) -> FlowResult:
        """Continue from a result, or from a run id in the journal.

        Only the nodes that failed, were decided on or have changed run, and what follows them.
        A decision on something that does not wait for it raises `ConflictError`.
        """
        check_option_names(options, "resume", FlowOptions)
        return await self._resume_run(run, options, None)

    def resume_stream(self, run: FlowResult | str, /, **options: Unpack[FlowOptions]) -> FlowStream:
        """`resume`, with its events."""
        check_option_names(options, "resume", FlowOptions)
        return _create_stream(partial(self._resume_run, run, options))


@dataclass(frozen=True)
class Flow(FlowRunner, RunManager[FlowResult]):
    """Runs a pipeline. One that cannot run raises `PipelineError` here, before anything starts.

    Attributes:
        agents: Gives an agent node its runtime; see `Catalog.agents`.
        functions: What function nodes call, by name.
        journal: Records each node's result and each step of its agents, so that a run continues
            by its id in any process. The runs belong to `pipeline.id`.
        concurrency: The most nodes that run at once in one run.
    """

    pipeline: Pipeline
    agents: Agents | None = None
    _: KW_ONLY
    functions: Functions = field(default_factory=dict)
    journal: Journal | None = None
    concurrency: int = 16
    _program: PipelineProgram = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.concurrency < 1:
            raise ConfigError(f"concurrency is {self.concurrency}; it must be at least 1.")
        graph = Graph(self.pipeline)
        problems = []
        for node in self.pipeline.nodes:
            if node.function and node.function not in self.functions:
                message = f"The node {node.id!r} calls {node.function!r}. Give that function."
                problems.append(Problem("unknown_function", message, (node.id,)))
            elif node.kind == "agent" and self.agents is None:
                message = f"The node {node.id!r} is an agent. Pass agents= to make its runtime."
                problems.append(Problem("no_agents", message, (node.id,)))
        refuse(problems)
        resolver = NodeResolver(graph.nodes, self.agents, self.functions)
        program = PipelineProgram(self.pipeline.id, graph, resolver, self.concurrency, self.journal)
        object.__setattr__(self, "_program", program)

    async def paused(self) -> list[FlowResult]:
        """This pipeline's runs that wait for the caller, newest first."""
        program = self._program
        runs = await load_runs(program, await list_runs(program, "paused", None))
        return [
            program.restore_flow_result(run.log) for run in runs if run.state.status == "paused"
        ]

    def _restore_result(self, stored: StoredRun) -> FlowResult:
        return self._program.restore_flow_result(stored.log)

    async def _start_run(
        self, input: str, options: Mapping[str, Any], emit: FlowEmit | None
    ) -> FlowResult:
        program = replace(self._program, retries_failures=True)
        result = await start_run(program, input, options, emit and create_listener(emit))
        return cast(FlowResult, result.output)

    async def _resume_run(
        self, run: FlowResult | str, options: Mapping[str, Any], emit: FlowEmit | None
    ) -> FlowResult:
        program = replace(self._program, retries_failures=True)
        listener = emit and create_listener(emit)
        run_id = run if isinstance(run, str) else run.run_id
        state, records = await self.journal.load(run_id) if self.journal else (None, Log())
        if state:
            stored = StoredRun.parse(state, records, records.version)
            stored.check_owner(program)
        elif isinstance(run, str):
            raise ConfigError(f"There is no run {run_id!r}. Check the id and the flow's journal=.")
        else:
            results = [*run.history, *run.nodes.values()]
            imported = import_results(run_id, run.input, results, run.had_context)
            state = RunState(run_id, kind=program.kind, created_at=time.time())
            stored = StoredRun.parse(state, imported, records.version)
            stored.is_imported = True
        return cast(FlowResult, (await continue_run(program, stored, options, listener)).output)


def _create_stream(execute: Any) -> FlowStream:
    return cast(FlowStream, RunStream(execute))  # It passes events on without inspecting them.
