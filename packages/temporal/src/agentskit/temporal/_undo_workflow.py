"""The workflow behind `undo_run`. Its history is the journal of the reversals."""

from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue

from agentskit.core import AgentsKitError
from agentskit.runtime.durable import RunNode, encode_report, plan_undo, reverse_effects

from ._executor import WorkflowExecutor
from ._names import UNDO_WORKFLOW
from ._payloads import decode_payload, encode_payload


@workflow.defn(name=UNDO_WORKFLOW, failure_exception_types=[TypeError, ValueError])
class UndoWorkflow:
    """Reverses the effects of a run that has ended for good."""

    @workflow.run
    async def run(self, payload: RawValue) -> RawValue:
        """Returns the run's state with the reversals' records, and the report as its `outcome`."""
        state, retry_ids, is_dry_run = decode_payload(payload)
        checkpoint = state.checkpoint
        outcome: Any
        try:
            executor = WorkflowExecutor(state, [], lambda _: None, can_roll_over=False)
            root = RunNode(executor.program, executor.log, executor.get_scope(), None)
            try:
                undo = (
                    plan_undo(root, retry_ids)
                    if is_dry_run
                    else reverse_effects(root, executor, retry_ids)
                )
                outcome = encode_report(await undo)
            finally:
                checkpoint = executor.create_checkpoint(state.status)
        except AgentsKitError as error:
            outcome = error
        return encode_payload(replace(state, checkpoint=checkpoint, outcome=outcome))
