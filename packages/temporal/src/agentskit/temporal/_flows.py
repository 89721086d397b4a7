"""A pipeline on Temporal, as its callers see it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from agentskit.core import Emit, RunResult
from agentskit.flow import (
    Flow,
    FlowEvent,
    FlowResult,
    NodeFinished,
    NodeResult,
)
from agentskit.flow.hosting import (
    RETRY_SIGNAL,
    FlowEmit,
    FlowRunner,
    PipelineProgram,
    create_listener,
)
from agentskit.runtime.durable import get_program

from ._client import RunClient
from ._programs import dump_definition
from ._queue import TaskQueue
from ._runtime import TemporalRunManager
from ._state import WorkflowState


class PipelineClient(RunClient):
    """Sends its own pipeline with each run, so that workers need only the code behind the nodes."""

    program: PipelineProgram
    resume_input = (RETRY_SIGNAL,)

    def __init__(self, queue: TaskQueue, flow: Flow) -> None:
        definition = dump_definition(flow.pipeline, flow.concurrency)
        super().__init__(queue, get_program(flow), definition)

    def restore_result(self, state: WorkflowState) -> RunResult[Any]:
        """The result, with the `FlowResult` as its output."""
        output = self.program.restore_flow_result(state.checkpoint.load_run().log)
        return replace(state.outcome, output=output)  # type: ignore[no-any-return]


class TemporalFlow(FlowRunner, TemporalRunManager[FlowResult]):
    """Runs a flow on the workers that serve it, with the methods of `agentskit.flow.Flow`."""

    def __init__(self, temporal: Any, client: PipelineClient, served: Flow) -> None:
        super().__init__(temporal, client)
        self.served = served

    async def paused(self) -> list[FlowResult]:
        """This pipeline's runs that wait for the caller, newest first."""
        return await self._list_paused(None)

    def _convert_result(self, result: RunResult[Any]) -> FlowResult:
        return cast(FlowResult, result.output)

    async def _start_run(
        self, input: str, options: Mapping[str, Any], emit: FlowEmit | None
    ) -> FlowResult:
        result = await self._client.start_run(input, options, emit and _create_listener(emit))
        return cast(FlowResult, result.output)

    async def _resume_run(
        self, run: FlowResult | str, options: Mapping[str, Any], emit: FlowEmit | None
    ) -> FlowResult:
        run_id = run if isinstance(run, str) else run.run_id
        result = await self._client.resume_run(run_id, options, emit and _create_listener(emit))
        return cast(FlowResult, result.output)


def _create_listener(emit: FlowEmit) -> Emit:
    """`create_listener`, without the results that a run repeats when it continues as new."""
    results: dict[tuple[str, int, int | None], NodeResult] = {}

    async def emit_once(event: FlowEvent) -> None:
        if isinstance(event, NodeFinished):
            key = event.result.node_id, event.result.iteration, event.result.item_index
            if results.get(key) == event.result:
                return
            results[key] = event.result
        await emit(event)

    return create_listener(emit_once)
