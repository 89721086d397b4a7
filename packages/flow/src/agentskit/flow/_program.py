"""A pipeline as a durable program."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from agentskit.core import Journal, Record, RunResult, RunStarted
from agentskit.runtime.durable import Program, RunLog, StepExecutor, get_program

from ._graph import Graph
from ._nodes import NodeRunner, create_pending_call
from ._operations import NodeResolver
from ._records import RETRY_SIGNAL, find_result, get_step_key
from ._results import FlowResult, NodeResult
from ._scheduler import Scheduler
from ._traversal import Traversal


@dataclass(eq=False)
class PipelineProgram(Program):
    """The program of a `Flow`. The `output` of `execute` is the `FlowResult`.

    A node's failure stands until the inbox gets `RETRY_SIGNAL`, so recovering a run repeats no
    failed node. With `retries_failures`, claiming the run counts as that signal.
    """

    kind = "pipeline"
    can_reopen = True

    name: str
    graph: Graph
    target: NodeResolver
    concurrency: int
    journal: Journal | None = None
    retries_failures: bool = False

    async def execute(self, executor: StepExecutor) -> RunResult[Any]:
        """See `Program`."""
        log = executor.log
        claim_keys = _list_keys_after(log, lambda record: isinstance(record, RunStarted))
        retry_keys = (
            claim_keys if self.retries_failures else _list_keys_after(log, _is_retry_signal)
        )
        traversal = self._create_traversal(log)
        runner = NodeRunner(executor, claim_keys, retry_keys)
        await Scheduler(executor, traversal, runner, self.concurrency).run()
        result = traversal.create_result("context" in log.option_names)
        pending = tuple(map(create_pending_call, result.pending))
        return RunResult(
            result.run_id, result.output, result, status=result.status, pending=pending
        )

    def restore_result(self, log: RunLog) -> RunResult[Any]:
        """See `Program`."""
        return RunResult(log.started.run_id, messages=log.started.messages)

    def restore_flow_result(self, log: RunLog) -> FlowResult:
        """What `log` holds for this pipeline, without running anything."""
        traversal = self._create_traversal(log)
        claim_keys = _list_keys_after(log, lambda record: isinstance(record, RunStarted))
        while traversal.ready:
            plan = traversal.ready.popleft()
            if isinstance(plan, NodeResult):
                traversal.add_result(plan)
            elif result := find_result(log, plan):
                reused = get_step_key(result.node_id, result.key) not in claim_keys
                traversal.add_result(replace(result, reused=reused))
        return traversal.create_result("context" in log.option_names)

    def get_child(self, name: str) -> Program:
        """The agent of the node `name`."""
        return get_program(self.target.create_runtime(name))

    def _create_traversal(self, log: RunLog) -> Traversal:
        return Traversal(self.graph, log.started.run_id, log.started.messages[0].text)


def _is_retry_signal(record: Record) -> bool:
    return record == RETRY_SIGNAL


def _list_keys_after(log: RunLog, is_boundary: Callable[[Record], bool]) -> set[str]:
    """The keys of the records after the last one for which `is_boundary` is true."""
    records = takewhile(lambda record: not is_boundary(record), reversed(log.records))
    return {record.key for record in records}
