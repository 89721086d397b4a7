"""Matching an agent's recorded calls with its current tools and guards."""

from collections.abc import Collection, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentskit.core import (
    ConfigError,
    Done,
    Record,
    RunStarted,
    Tool,
    ToolCall,
    ToolError,
    ToolFinished,
    ToolStarted,
)

from ._builtin_tools import BuiltinTool
from ._guards import Blocked, guard_call
from ._tool_effects import reconcile_call, reconcile_undo_call, undo_call
from ._tool_operations import (
    Scope,
    create_changed_tool_error,
    create_missing_tool_error,
    requires_approval,
)
from ._validation import validate_arguments
from .durable import (
    BoundOperation,
    Effect,
    Incompatibility,
    Inspection,
    InspectionPurpose,
    Program,
    RunLog,
    operation,
)


async def inspect_agents(
    program: Program, log: RunLog, scope: Scope, purpose: InspectionPurpose
) -> Inspection:
    """`Program.inspect_run` for a run with handoffs: each call is matched with its own agent."""
    replies = [record.message for record in log.records if isinstance(record, Done)]
    calls_by_agent: dict[str, dict[str, ToolCall]] = {}
    for reply in replies:
        calls = calls_by_agent.setdefault(reply.agent_name or program.name, {})
        calls.update({call.id: call for call in reply.tool_calls})
    effects: list[Effect] = []
    incompatibilities: list[Incompatibility] = []
    children, variant_names = {}, {}
    for name, calls in calls_by_agent.items():
        try:
            variant = program.get_variant(name)
        except ConfigError as error:
            if name == replies[-1].agent_name and purpose != "undo":
                raise
            effects += [
                Effect(key, call, None, error=str(error))
                for key, call in _list_undoable_calls(log, calls)
            ]
            continue
        agent_scope = scope.select_variant(name, variant.target)
        inspection = await inspect_calls(log, agent_scope, purpose, calls)
        effects += [_bind_effect(effect, agent_scope) for effect in inspection.effects]
        incompatibilities += inspection.incompatibilities
        for key, intent in log.intents.items():
            if key.startswith("child/") and intent.call.id in calls:
                with suppress(ConfigError):
                    children[key] = variant.get_child(intent.call.name)
                    variant_names[key] = name
    return Inspection(effects, incompatibilities, children, variant_names)


async def inspect_calls(
    log: RunLog, scope: Scope, purpose: InspectionPurpose, call_ids: Collection[str] | None = None
) -> Inspection:
    """See `Program.inspect_run`. It leaves out the children, and calls outside `call_ids`."""
    if scope.remote:
        return Inspection(await _list_remote_effects(log, scope, call_ids))
    config = scope.target
    calls = {
        record.call.id: ToolCall(record.call.id, record.call.name, record.call.arguments)
        for key, record in [*log.results.items(), *log.intents.items()]
        if key.startswith(("approval-request/", "edit/", "tool/")) and hasattr(record, "call")
    }
    if call_ids is not None:
        calls = {key: call for key, call in calls.items() if _is_within(key, call_ids)}
    tools = config.list_static_tools(scope.ancestors)
    open_calls = [call for call in calls.values() if f"tool/{call.id}" not in log.results]
    if purpose != "resume" or any(
        config.toolboxes[1] or call.name not in tools for call in open_calls
    ):
        tools = config.merge_tools(await config.list_toolbox_tools(scope.context), scope.ancestors)
    effects, incompatibilities = [], []
    for call in open_calls if purpose == "resume" else calls.values():
        outer_call = calls.get(call.id.rpartition("/")[0])
        tool = _find_tool(call, calls, tools)
        if purpose == "undo":
            effects += _list_effects(log, scope, call, tool)
            continue
        if outer_call and not _get_inner_tools(_find_tool(outer_call, calls, tools)):
            continue  # Only the outer tool's code knows which tool it called.
        if f"tool/{call.id}" not in log.results and (error := _check_open_call(log, call, tool)):
            incompatibilities.append(Incompatibility(call, "broken", error))
        elif purpose == "check" and tool:
            incompatibilities += await _check_policy(log, scope, call, tool)
    return Inspection(effects, incompatibilities)


@operation
async def list_call_effects(
    scope: Scope, records: Sequence[Record], call_ids: Sequence[str] | None
) -> list[tuple[Any, ...]]:
    """The fields of each `Effect` in `records`, with a flag in place of each operation."""
    log = RunLog(RunStarted(scope.run.run_id, ()), records)
    inspection = await inspect_calls(log, scope, "undo", None if call_ids is None else {*call_ids})
    return [
        (
            (each.key, each.call, each.result, each.is_retry_safe),
            (bool(each.reconcile), bool(each.undo), bool(each.reconcile_undo)),
            (each.is_undo_retry_safe, each.error),
        )
        for each in inspection.effects
    ]


async def _list_remote_effects(
    log: RunLog, scope: Scope, call_ids: Collection[str] | None
) -> list[Effect]:
    """Only a worker can list a toolbox."""
    assert scope.remote
    if not log.intents:
        return []
    prefixes = ("approval-request/", "edit/", "tool/", "attempt/")
    records = [record for record in log.records if record.key.startswith(prefixes)]
    rows = await scope.remote.run_operation(
        list_call_effects.bind_scope(scope), records, None if call_ids is None else [*call_ids]
    )
    effects = []
    operations: list[Any] = [reconcile_call, undo_call, reconcile_undo_call]
    for (key, call, result, is_retry_safe), flags, (is_undo_retry_safe, error) in rows:
        reconcile, undo, reconcile_undo = (
            BoundOperation(each, (call, None)) if flag else None
            for each, flag in zip(operations, flags, strict=True)
        )
        effects.append(
            Effect(
                key,
                call,
                result,
                is_retry_safe,
                reconcile,
                undo,
                reconcile_undo,
                is_undo_retry_safe,
                error,
            )
        )
    return effects


def _is_within(call_id: str, outer_ids: Container[str]) -> bool:
    """Whether the call, or one that it is an inner call of, is among `outer_ids`."""
    outer_id = call_id.rpartition("/")[0]
    return call_id in outer_ids or (bool(outer_id) and _is_within(outer_id, outer_ids))


def _list_undoable_calls(log: RunLog, call_ids: Container[str]) -> list[tuple[str, ToolCall]]:
    """The key of each started call whose tool had `undo` or `reconcile`, with the call."""
    return [
        (key, intent.call)
        for key, intent in log.intents.items()
        if f"attempt/{key}" in log.results and _is_within(intent.call.id, call_ids)
    ]


def _bind_effect(effect: Effect, scope: Scope) -> Effect:
    """`effect`, with operations that get `scope` whichever agent's executor runs them."""

    def bind(bound: BoundOperation | None) -> BoundOperation | None:
        return bound and bound._replace(operation=bound.operation.bind_scope(scope))

    return replace(
        effect,
        reconcile=bind(effect.reconcile),
        undo=bind(effect.undo),
        reconcile_undo=bind(effect.reconcile_undo),
    )


def _find_tool(
    call: ToolCall, calls: Mapping[str, ToolCall], tools: Mapping[str, Tool]
) -> Tool | None:
    if outer_call := calls.get(call.id.rpartition("/")[0]):
        tools = _get_inner_tools(_find_tool(outer_call, calls, tools)) or tools
    return tools.get(call.name)


def _get_inner_tools(tool: Tool | None) -> dict[str, Tool]:
    return {each.name: each for each in getattr(tool and tool.function, "inner_tools", ())}


def _list_effects(log: RunLog, scope: Scope, call: ToolCall, tool: Tool | None) -> list[Effect]:
    key = f"tool/{call.id}"
    record = log.results.get(key)
    if not isinstance(log.intents.get(key), ToolStarted) or isinstance(tool, BuiltinTool):
        return []
    # A result guard or middleware may have put an error in place of an applied call's result.
    may_hide_effect = (
        tool and tool.undo and (scope.target.result_checks or scope.target.tool_wrappers)
    )
    if record and (
        record.result.reason == "outcome unknown" or (record.result.is_error and may_hide_effect)
    ):
        record = None
    is_inner = f"tool/{call.id.rpartition('/')[0]}" in log.intents
    if record and f"edit/{call.id}" in log.results and not is_inner:  # Revert `add_edit_note`.
        record = ToolFinished(replace(record.result, parts=record.result.parts[:-1]))
    if (record and record.result.is_error) or (_get_inner_tools(tool) and tool and not tool.undo):
        return []
    effect = Effect(key, call, record)
    if tool is None:
        error = "The agent lacks this tool. Add it to tools=, and undo the run again."
        return [replace(effect, error=error) if f"attempt/{key}" in log.results else effect]
    reconcile_undo = getattr(tool.undo, "reconcile", None)
    return [
        replace(
            effect,
            is_retry_safe=tool.retry_safe,
            reconcile=tool.reconcile and BoundOperation(reconcile_call, (call, tool)),
            undo=tool.undo and BoundOperation(undo_call, (call, tool)),
            reconcile_undo=reconcile_undo and BoundOperation(reconcile_undo_call, (call, tool)),
            is_undo_retry_safe=getattr(tool.undo, "retry_safe", False),
        )
    ]


def _check_open_call(log: RunLog, call: ToolCall, tool: Tool | None) -> ConfigError | None:
    if tool is None:
        return create_missing_tool_error(call)
    try:
        if f"tool/{call.id}" not in log.intents or tool.retry_safe or tool.reconcile:
            validate_arguments(tool, call.arguments)
    except Exception as error:
        return create_changed_tool_error(call, error)
    return None


async def _check_policy(
    log: RunLog, scope: Scope, call: ToolCall, tool: Tool
) -> list[Incompatibility]:
    was_gated = f"approval-request/{call.id}" in log.results
    if f"tool/{call.id}" in log.results and f"tool/{call.id}" not in log.intents:
        return []  # It was denied.
    try:
        await guard_call(scope.target.agent.guards, call, scope.context)
        is_gated = not was_gated and await requires_approval(scope, call, tool)
    except (Blocked, ToolError) as refusal:
        return [Incompatibility(call, "blocked", refusal)]
    except Exception as error:
        message = f"A guard or approval rule raised {error!r}. Does it need context=?"
        return [Incompatibility(call, "blocked", ConfigError(message))]
    gated = ToolError("It ran without approval, which it now needs.")
    return [Incompatibility(call, "gated", gated)] if is_gated else []
