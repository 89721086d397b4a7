"""An agent as a durable program: core's loop, and the steps before and after it."""

from collections.abc import Awaitable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any, cast

from agentskit.core import Corrected, Message, PendingCall, RunResult, Tool
from agentskit.core.loop import Turn, run_loop

from ._approval import UnknownOutcomes
from ._builtin_tools import BuiltinTool
from ._guards import guard_input
from ._handoff_graph import HandoffGraph
from ._handoffs import create_agent_config, find_session_agent, run_agents, wrap_model_calls
from ._history import load_fork_history, load_history, store_completed_turn
from ._inspection import inspect_agents, inspect_calls
from ._model_calls import ModelCalls
from ._output import OutputError
from ._output_validation import review_answer
from ._provenance import Provenance
from ._resolved import ResolvedConfig
from ._sources import retrieve_earlier_sources, retrieve_sources
from ._steering import receive_messages
from ._system_prompt import resolve_system_prompt
from ._tool_calls import ToolCalls
from ._tool_operations import list_tools
from ._transcripts import ACTIVE_AGENT_KEY, list_unread_messages, restore_agent_result, restore_turn
from .durable import (
    Inspection,
    InspectionPurpose,
    OperationScope,
    Program,
    RunLog,
    StepExecutor,
    get_program,
)


class AgentProgram(Program):
    """The program of an `Agent`. It has a variant for each agent in `handoff_graph`."""

    kind = "agent"
    target: ResolvedConfig

    def __init__(self, config: ResolvedConfig) -> None:
        agent = config.agent
        self.target, self.name, self.journal = config, agent.name, agent.journal
        self.limits, self.observers = agent.limits, agent.observers
        self.model = getattr(agent.adapter, "model", "")
        self.live_runs = {}
        self._has_own_input_guards = any(guard.input for guard in agent.guards)
        self._entry_config = config
        self._variants: dict[str, AgentProgram] = {}

    @cached_property
    def handoff_graph(self) -> HandoffGraph:
        """It is resolved on first use, since a list in `handoffs=` may be filled in later."""
        return HandoffGraph(self._entry_config.agent)

    @property
    def has_input_guards(self) -> bool:  # type: ignore[override]
        """See `Program`."""
        return self._has_own_input_guards or self._has_handoff_input_guards()

    async def execute(self, executor: StepExecutor) -> RunResult[Any]:
        """See `Program`."""
        # Folding the recorded steps gives the same turn as replaying each one, at less cost.
        turn, chat_turn = restore_turn(executor.log), executor.log.started.chat_turn
        history = executor.history or ()
        uses_memory = self._uses_memory(executor)
        if uses_memory and (fork := executor.log.fork):
            history = await executor.run_operation(load_fork_history, dict(fork))
        elif uses_memory:
            is_extended = bool(executor.log.unread_messages)
            history = await executor.run_operation(
                load_history, chat_turn, turn.steps > 0, is_extended
            )

        def run_agent() -> Awaitable[tuple[tuple[PendingCall, ...], Any]]:
            return cast("AgentProgram", executor.program)._run_until_valid(executor, turn, history)

        pending, answer = await (
            run_agents(executor, self.handoff_graph, turn, history, run_agent)
            if self._has_handoffs(executor.log)
            else run_agent()
        )
        name = executor.program.target.agent.name
        if pending:
            queued = list_unread_messages(executor.log)
            return turn.result(
                status="paused",
                queued=queued,
                pending=pending,
                chat_turn=chat_turn,
                agent_name=name,
            )
        if uses_memory and not executor.log.fork:
            await store_completed_turn(executor, turn)
        content, output, untrusted = answer
        result = turn.result(
            output=output, chat_turn=chat_turn, agent_name=name, untrusted=untrusted
        )
        return result if result.content == content else replace(result, content=content)

    def restore_result(self, log: RunLog) -> RunResult[Any]:
        """See `Program`."""
        return restore_agent_result(log, self.name)

    def parse_output(self, content: str) -> Any:
        """See `Program`."""
        output_type = self.target.output_type
        return output_type.restore(content) if output_type else content

    def restore_output(self, result: RunResult[Any]) -> RunResult[Any]:
        """See `Program`. The type is that of the agent that answered, if the code still has it."""
        name = result.agent_name or self.name
        if name != self.name and name not in self.handoff_graph.agents:
            return replace(result, output=result.content)
        program = self if name == self.target.agent.name else self.get_variant(name)
        return replace(result, output=program.parse_output(result.content), agent_name=name)

    def get_variant(self, name: str) -> AgentProgram:
        """The program while the agent `name` has the conversation."""
        if name not in self._variants:
            config = create_agent_config(self.handoff_graph, self._entry_config, name)
            variant = copy(self)
            variant.target, variant.model = config, getattr(config.agent.adapter, "model", "")
            self._variants[name] = variant
        return self._variants[name]

    async def guard_task(
        self, executor: StepExecutor, task: tuple[Message, ...]
    ) -> tuple[Message, ...]:
        """See `Program`."""
        if self._has_handoff_input_guards():  # The session may be with one of those agents.
            history = executor.history or ()
            if self._uses_memory(executor):
                chat_turn = executor.log.started.chat_turn
                history = await executor.run_operation(load_history, chat_turn, True)
            executor.select_variant(find_session_agent(self.handoff_graph, [*history, *task]))
        elif not self._has_own_input_guards:
            return task
        guarded = tuple(await executor.run_operation(guard_input, task))
        return task if guarded == task else guarded

    async def aclose(self) -> None:
        """See `Program`."""
        await self.target.open_tools.close()

    def get_child(self, name: str) -> Program:
        """See `Program`."""
        delegates = self.target.get_delegates()
        return get_program(delegates[name]) if name in delegates else super().get_child(name)

    async def inspect_run(
        self, log: RunLog, scope: OperationScope[Any], purpose: InspectionPurpose
    ) -> Inspection:
        """See `Program`."""
        if self._has_handoffs(log):
            return await inspect_agents(self, log, scope, purpose)
        children = (await super().inspect_run(log, scope, purpose)).children
        return replace(await inspect_calls(log, scope, purpose), children=children)

    def _uses_memory(self, executor: StepExecutor) -> bool:
        started = executor.log.started
        return (
            self.target.agent.memory is not None
            and executor.info.session is not None
            and not executor.ancestors
            and (executor.history is None or started.chat_turn is not None)
            and "history" not in started.options  # That chat stores its own turns.
        )

    def _has_handoffs(self, log: RunLog) -> bool:
        return bool(self._entry_config.agent.handoffs) or ACTIVE_AGENT_KEY in log.results

    def _has_handoff_input_guards(self) -> bool:
        if not self._entry_config.agent.handoffs:
            return False
        return any(map(self.handoff_graph.list_input_checks, self.handoff_graph.agents))

    async def _run_until_valid(
        self, executor: StepExecutor, turn: Turn, history: Sequence[Message]
    ) -> tuple[tuple[PendingCall, ...], Any]:
        """Loop until there are calls to wait for, or an answer's content, output and label."""
        config, agent = await resolve_system_prompt(executor, self.target), self.target.agent
        tools, external_names = await self._list_tools(executor)
        await self._retrieve_sources(executor, turn)
        unknown_outcomes = UnknownOutcomes([*_get_last_turn(history), *turn.messages])
        earlier_sources = (
            await retrieve_earlier_sources(executor, history) if agent.retriever is not None else {}
        )
        call_model = ModelCalls(executor, config, turn, history, tools, earlier_sources).call_model
        provenance = Provenance(executor.log, history, turn, tools, config.system, earlier_sources)
        if config.handoff_graph:
            call_model = wrap_model_calls(executor, turn, call_model)  # type: ignore[assignment]
        call_tool = ToolCalls(
            executor, config, turn, tools, external_names, unknown_outcomes, provenance
        ).call_tool
        retries_left = agent.output_retries
        if executor.log.unread_messages:  # They may follow an answer, which would end the loop.
            await receive_messages(executor, turn)
        while not (
            pending := await run_loop(turn, call_model, call_tool, executor.emit, agent.max_steps)
        ):
            executor.budget.check_prices()
            answer = await review_answer(executor, config, turn.messages[-1].text, turn.steps)
            if not isinstance(answer, ValueError):
                return (), (*answer, provenance.label_answer(answer[0]))
            if turn.finish == "refusal":
                raise OutputError(f"The model refused: {turn.messages[-1].text}")
            cause = "it was cut at the token limit" if turn.finish == "length" else answer
            if retries_left <= 0:
                raise OutputError(f"The model's answer is not valid: {cause}")
            retries_left -= 1
            expected = "JSON" if config.output_type else "answer"
            advice = f"That answer is not valid: {cause}\nReply with the corrected {expected} only."
            correction = executor.record(
                f"correction/{turn.steps}", Corrected(provenance.create_feedback(advice))
            )
            turn.apply(correction)
            await executor.emit(correction)
            await executor.commit()  # This finds the messages that were sent during the reply.
        return pending, None

    async def _list_tools(self, executor: StepExecutor) -> tuple[dict[str, Tool], set[str]]:
        """The run's tools, and the names of those that have no function."""
        config = self.target
        groups, external_names = (
            await executor.run_operation(list_tools) if any(config.toolboxes) else (((), ()), ())
        )
        tools = config.merge_tools(groups, [ancestor.target for ancestor in executor.ancestors])
        # A remote executor's toolbox tools have lost their functions, so their list decides.
        listed_ids = {id(tool) for group in groups for tool in group}
        return tools, {
            name
            for name, tool in tools.items()
            if tool.function is None
            and (
                name in external_names
                if id(tool) in listed_ids
                else not isinstance(tool, BuiltinTool)
            )
        }

    async def _retrieve_sources(self, executor: StepExecutor, turn: Turn) -> None:
        if self.target.agent.retriever is None:
            return
        if recorded := executor.log.results.get(key := self.target.get_step_key("sources")):
            turn.apply(recorded)  # Another agent of the run may have retrieved since.
            return
        task = turn.messages[: len(executor.log.started.messages)]
        if query := next(
            (message.text for message in reversed(task) if message.role == "user"), ""
        ):
            retrieved = await executor.run_step(
                key, executor.run_operation, retrieve_sources, query
            )
            turn.apply(retrieved)
            await executor.emit(retrieved)


def _get_last_turn(history: Sequence[Message]) -> list[Message]:
    run_id = history[-1].run_id if history else None
    return [*takewhile(lambda message: message.run_id == run_id, reversed(history))][::-1]
