"""Handoffs within a run: the transfer tools, and which agent has the conversation.

The active agent is a function of the messages: the author of the last reply, or the agent that a
call in that reply has transferred to. So an edit, a fork or a `history=` carries it along.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from agentskit.core import (
    AgentActivated,
    ConfigError,
    Done,
    LimitExceeded,
    Message,
    MessageReceived,
    OperationFinished,
    Record,
    Tool,
    ToolCall,
    ToolError,
    ToolFinished,
    ToolResult,
    codec,
)
from agentskit.core.loop import Turn
from agentskit.core.steps import logger

from ._builtin_tools import BuiltinTool
from ._guards import Blocked, guard_message
from ._handoff_graph import TRANSFER_TOOL_PREFIX, HandoffGraph
from ._resolved import ResolvedConfig
from ._transcripts import ACTIVE_AGENT_KEY, GUARDED_TASK_KEY, restore_task
from ._user_answers import ASK_USER_TOOL_NAME
from .durable import Budget, OperationScope, StepExecutor, get_program, operation

type CallModel = Callable[[], Awaitable[Done]]


class _Transferred(Exception):
    """Ends an agent's loop, once every call of the reply with the transfer has its result."""


def create_agent_config(graph: HandoffGraph, entry: ResolvedConfig, name: str) -> ResolvedConfig:
    """What the agent `name` brings to each request of a run whose first agent has `entry`."""
    if name not in graph.agents:
        raise ConfigError(
            f"The run was handed to the agent {name!r}, which the handoffs= of "
            f"{graph.entry.name!r} no longer reach. Add it again, or cancel the run."
        )
    is_entry = name == graph.entry.name
    config: ResolvedConfig = entry if is_entry else get_program(graph.merge_agent(name)).target
    tools = [_create_transfer_tool(graph, target) for target in graph.edges[name]]
    return config.with_handoffs(entry, graph, tools)


async def run_agents[T](
    executor: StepExecutor,
    graph: HandoffGraph,
    turn: Turn,
    history: Sequence[Message],
    run_agent: Callable[[], Awaitable[T]],
) -> T:
    """Call `run_agent` with each agent that gets the conversation, until one answers or pauses."""
    previous_name = graph.entry.name
    while True:
        if turn.steps:
            name = _find_active_agent(graph, turn.messages)
        else:
            name = find_session_agent(graph, [*history, *turn.messages])
        # A submitted task was guarded for the agent that had the session at that time.
        needs_guard = not turn.steps and executor.program.target.agent.name != name
        executor.select_variant(name)
        if needs_guard and graph.list_input_checks(name):
            task = restore_task(executor.log)
            _record_task(executor, await executor.run_operation(guard_transfer, name, task))
        if name != previous_name or not _is_recorded(executor, graph, name):
            event = AgentActivated(name, executor.program.model)
            if not _is_recorded(executor, graph, name):
                executor.record(ACTIVE_AGENT_KEY, event, defer=True)
            await executor.emit(event)
        previous_name = name
        task = restore_task(executor.log)
        turn.messages[: len(task)] = task
        try:
            return await run_agent()
        except _Transferred:
            continue
        except LimitExceeded as error:
            if error.limit == "steps" and (cycle := _describe_cycle(turn.messages[len(task) :])):
                raise _create_cycle_error(turn.steps, cycle) from None
            raise


def wrap_model_calls(executor: StepExecutor, turn: Turn, call_model: CallModel) -> CallModel:
    """`call_model`, for as long as the active agent keeps the conversation and its own limits."""
    config: ResolvedConfig = executor.program.target
    graph, limits = config.handoff_graph, config.agent.limits
    assert graph
    budget = None
    if limits is not executor.budget.limits:
        budget = Budget(limits, None, executor.budget.seconds)

    async def call_active_model() -> Done:
        if turn.steps and _find_active_agent(graph, turn.messages) != config.agent.name:
            raise _Transferred
        if budget:
            for reply in executor.budget.replies[len(budget.replies) :]:
                budget.add_reply(*reply)
            budget.check_limits()
        return await call_model()

    return call_active_model


def find_session_agent(graph: HandoffGraph, messages: Sequence[Message]) -> str:
    """The agent that starts the turn after `messages`. It is the first if theirs is gone."""
    if (name := _find_active_agent(graph, messages)) in graph.agents:
        return name
    logger.warning("The session's agent %r is gone, so %r answers.", name, graph.entry.name)
    return graph.entry.name


@operation
async def guard_transfer(
    scope: OperationScope[ResolvedConfig], name: str, task: Sequence[Message]
) -> Sequence[Message]:
    """The task as the input guards of the agent `name` leave it."""
    assert scope.target.handoff_graph
    checks = scope.target.handoff_graph.list_input_checks(name)
    return [
        await guard_message(checks, message, scope.context) if message.role == "user" else message
        for message in task
    ]


def _find_active_agent(graph: HandoffGraph, messages: Sequence[Message]) -> str:
    for index in reversed(range(len(messages))):
        # The text of a reply that was stopped has no author.
        if (reply := messages[index]).agent_name:
            parts = messages[index + 1].parts if index + 1 < len(messages) else ()
            results = [part for part in parts if isinstance(part, ToolResult)]
            if len(results) == len(reply.tool_calls):
                for result in results:
                    target = _get_transfer_target(graph, reply.agent_name, result.name)
                    if target and not result.is_error:
                        return target
            return reply.agent_name
    return graph.entry.name


def _get_transfer_target(graph: HandoffGraph, agent_name: str, tool_name: str) -> str | None:
    """Another tool, such as `transfer_to_savings`, may have the same prefix."""
    name = tool_name.removeprefix(TRANSFER_TOOL_PREFIX)
    return name if name != tool_name and name in graph.edges.get(agent_name, ()) else None


def _is_recorded(executor: StepExecutor, graph: HandoffGraph, name: str) -> bool:
    recorded = executor.log.results.get(ACTIVE_AGENT_KEY)
    return name == (recorded.name if recorded else graph.entry.name)


def _create_transfer_tool(graph: HandoffGraph, name: str) -> Tool:
    description = graph.agents[name].description
    return BuiltinTool(
        TRANSFER_TOOL_PREFIX + name,
        f"Hand the conversation to {name}, who then answers the user. {description}".strip(),
        validate=dict,  # Models add arguments such as a reason, which do no harm.
        handler=partial(_transfer_conversation, graph, name),
    )


async def _transfer_conversation(
    graph: HandoffGraph, name: str, executor: StepExecutor, call: ToolCall
) -> Any:
    reply = next(each for each in reversed(executor.log.records) if isinstance(each, Done)).message
    first_call = next(
        each
        for each in reply.tool_calls
        if _get_transfer_target(graph, reply.agent_name, each.name)
    )
    if call.id != first_call.id:
        return ToolError(f"Only a reply's first transfer is made, which was {first_call.name}.")
    if graph.list_input_checks(name):
        task = restore_task(executor.log)
        later_input = tuple(_iter_later_input(executor.log.records))
        try:
            guarded = tuple(await executor.run_operation(guard_transfer, name, task + later_input))
        except Blocked as refusal:
            return ToolError(f"{name} does not take this conversation. {refusal}")
        if guarded[len(task) :] != later_input:  # Only the task can be recorded again.
            return ToolError(f"{name} does not take the user's later messages as they are written.")
        _record_task(executor, guarded[: len(task)])
    return f"The conversation was handed to {name}, who writes the next reply."


def _iter_later_input(records: Sequence[Record]) -> Iterator[Message]:
    """What the user has added since the task: steering messages and answers to `ask_user`."""
    for record in records:
        if isinstance(record, MessageReceived):
            yield record.message
        elif isinstance(record, ToolFinished) and record.result.name == ASK_USER_TOOL_NAME:
            yield Message.user(*record.result.parts)


def _record_task(executor: StepExecutor, task: Sequence[Message]) -> None:
    if tuple(task) != restore_task(executor.log):
        executor.record(GUARDED_TASK_KEY, OperationFinished([*map(codec.encode, task)]))


def _describe_cycle(messages: Sequence[Message]) -> str:
    """The last agents to reply, if one of them has had the conversation three times."""
    names = [name for name, _ in groupby(filter(None, (each.agent_name for each in messages)))]
    return " -> ".join(names[-6:]) if names and max(Counter(names).values()) >= 3 else ""


def _create_cycle_error(step_count: int, cycle: str) -> LimitExceeded:
    return LimitExceeded(
        f"The run reached its limit of {step_count} steps in a handoff cycle: {cycle}. Say in each "
        "agent's system_prompt and description which requests it must answer itself, remove one "
        "of those handoffs=, or raise max_steps.",
        limit="steps",
    )
