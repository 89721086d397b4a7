"""The attempts of an agent node, each of which continues the same run."""

from dataclasses import replace
from typing import Any

from agentskit.core import (
    ConfigError,
    Message,
    OperationFinished,
    RunResult,
)
from agentskit.runtime.durable import (
    Budget,
    Program,
    RunManager,
    StepExecutor,
    Suspended,
    get_program,
    label_child_task,
    merge_sources,
)

from ._operations import format_output, replace_surrogates, run_node_runtime
from ._results import NodeResult, NodeTask, Pending

_FINISH_ERRORS = {
    "length": "The answer was cut at the model's output limit. Ask for a shorter one.",
    "refusal": "The model refused, or a safety filter stopped it. Reword the node's prompt.",
}


class NotResumable(ConfigError):
    """The node's run has had an effect, and its records are gone."""

    def __init__(self) -> None:
        super().__init__(
            "It has used a tool, and starting again would repeat that. "
            "With a journal=, a node continues from its last step instead."
        )


class AgentNode:
    """Runs an agent node as the child run `<node id>/<digest>`.

    A runtime that is not a program runs in an operation under the same run id. As a child run it
    would collide with its own records, if it wraps an agent that shares the pipeline's journal.

    Attributes:
        totals: The fields of the node's result that do not depend on how it ends.
    """

    def __init__(self, executor: StepExecutor, task: NodeTask, earlier: NodeResult | None) -> None:
        self._executor, self._task = executor, task
        self._pending = earlier.pending if earlier else ()
        self._effect_key = f"effect/{task.node.id}/{task.key}"
        self.totals: dict[str, Any] = {
            "restarts": earlier.restarts if earlier else 0,
            "had_effects": self._effect_key in executor.log.results,
        }
        if earlier:
            self.totals |= {"usage": earlier.usage, "cost": earlier.cost}
            self.totals["had_effects"] |= earlier.had_effects

    async def run_attempt(self) -> dict[str, Any]:
        """The other fields of the node's result."""
        node_id = self._task.node.id
        runtime = self._executor.program.target.create_runtime(node_id)
        while True:
            key = f"{node_id}/{self._task.key}"
            key += f"/{self.totals['restarts']}" if self.totals["restarts"] else ""
            result, output, is_new = await (
                self._run_child(key, get_program(runtime))
                if isinstance(runtime, RunManager)
                else self._run_runtime(key)
            )
            if is_new or result.finish not in _FINISH_ERRORS or result.tool_calls:
                break
            self.totals["restarts"] += 1  # That run would give the same invalid answer for ever.
        if result.untrusted:
            sources = merge_sources(self._task.untrusted_sources, result.untrusted.sources)
            self.totals["untrusted_sources"] = sources
        if result.pending:
            pending = [
                Pending(
                    call.id,
                    node_id,
                    call.reason,
                    "",
                    call.name,
                    dict(call.arguments),
                    call.error,
                    call.new_targets,
                    call.untrusted_sources,
                )
                for call in result.pending
            ]
            return {"status": "paused", "pending": tuple(pending)}
        output, content = replace_surrogates(output), replace_surrogates(result.content)
        if result.finish in _FINISH_ERRORS:
            return {"status": "failed", "output": content, "error": _FINISH_ERRORS[result.finish]}
        raw_output = None if content == output else content
        return {"status": "completed", "output": output, "raw_output": raw_output}

    async def _run_child(self, key: str, child: Program) -> tuple[RunResult[Any], str, bool]:
        executor, step_key = self._executor, f"child/{key}"
        has_records = child.journal or (executor.is_durable and step_key in executor.log.intents)
        if not has_records and (self.totals["had_effects"] or self._pending):
            raise NotResumable
        was_recorded = step_key in executor.log.results
        task, name = (Message.user(self._task.prompt),), self._task.node.id
        label = label_child_task(executor.log, task[0].text, self._task.untrusted_sources)
        try:
            result = await executor.run_child(
                key, child, task, call_id=self._task.id, name=name, untrusted=label
            )
        except Suspended as suspension:
            return RunResult("", pending=tuple(suspension.pending)), "", True
        finally:
            budget = Budget(child.limits, None, 0.0)
            for model, usage in executor.log.child_replies.get(step_key, ()):
                budget.add_reply(model, usage)
            self.totals |= {"usage": budget.usage, "cost": budget.cost}
            self.totals["had_effects"] |= step_key in executor.effect_keys
        is_new = not was_recorded and step_key not in executor.restored_keys
        return result, format_output(result.output), is_new

    async def _run_runtime(self, key: str) -> tuple[RunResult[Any], str, bool]:
        executor, node_id = self._executor, self._task.node.id
        if not executor.is_local:  # A remote operation cannot record an effect before it starts.
            raise ConfigError(f"On Temporal, the node {node_id!r} needs an Agent from agents=.")
        if must_resume := self.totals["had_effects"]:
            await self._record_effect()
        decisions = self._take_decisions()
        try:
            result, output, is_new = await executor.run_operation(
                run_node_runtime,
                self._task,
                f"{executor.info.run_id}/{key}",
                decisions if decisions or must_resume else None,
                self._record_effect,
            )
        except ConfigError as error:
            if must_resume and error.run_id is None:  # The run did not start.
                raise NotResumable from error
            raise
        self.totals |= {"usage": result.usage, "cost": result.cost}
        pending = [replace(call, id=f"{self._task.id}/{call.id}") for call in result.pending]
        return replace(result, pending=tuple(pending)), output, is_new

    def _take_decisions(self) -> dict[str, Any]:
        """The decisions on the node's pending calls, as keywords of `Runtime.resume`."""
        options: dict[str, Any] = {}
        for item in self._pending:
            if decision := self._executor.take_decision(item.id):
                call_id = item.id.removeprefix(f"{self._task.id}/")
                if decision.kind == "approve":
                    options.setdefault("approve", []).append(call_id)
                    if decision.value is not None:
                        options.setdefault("arguments", {})[call_id] = decision.value
                else:
                    name = "deny" if decision.kind == "deny" else "results"
                    options.setdefault(name, {})[call_id] = decision.value
        return options

    async def _record_effect(self) -> None:
        self.totals["had_effects"] = True
        if self._effect_key not in self._executor.log.results:
            self._executor.record(self._effect_key, OperationFinished())
            await self._executor.commit()
