"""The agents that a run can be handed to, and the configuration that each has within that run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import ConfigError, Tool

from ._config import AgentConfig
from ._unions import list_members, unwrap_annotation
from .durable import Limits

TRANSFER_TOOL_PREFIX = "transfer_to_"


class HandoffGraph:
    """The agents that are reachable from `entry`, the agent whose `run` is called.

    Attributes:
        agents: Each of them by name, `entry` included.
        edges: The names that each of them may transfer to.
    """

    def __init__(self, entry: AgentConfig[Any]) -> None:
        self.entry = entry
        self.agents: dict[str, AgentConfig[Any]] = {entry.name: entry}
        self.edges: dict[str, list[str]] = {}
        for agent in (queue := [entry]):
            self.edges[agent.name] = check_handoffs(agent)
            for target in agent.handoffs:
                # An override or `dataclasses.replace` makes `entry` a copy of what a cycle holds.
                if not isinstance(target, AgentConfig) or target.name == entry.name:
                    continue
                if target.name not in self.agents:
                    _check_output_type(entry, target)
                    self.agents[target.name] = target
                    queue.append(target)
                elif self.agents[target.name] is not target:
                    raise _create_duplicate_error(target.name)
        _check_references(entry.name, self.edges)

    def merge_agent(self, name: str) -> AgentConfig[Any]:
        """The agent `name`, with what `entry` imposes on the whole run."""
        entry, agent = self.entry, self.agents[name]
        output_type = entry.output_type if _is_text(agent.output_type) else agent.output_type
        shared_validator = entry.output_validator if output_type == entry.output_type else None
        return replace(
            agent,
            adapter=_apply_spending_cap(entry.adapter, agent.adapter),
            handoffs=(),
            memory=entry.memory,
            max_steps=entry.max_steps,
            max_depth=entry.max_depth,
            limits=entry.limits if agent.limits == Limits() else agent.limits,
            guards=_concatenate(entry.guards, agent.guards),
            middleware=_concatenate(entry.middleware, agent.middleware),
            on_confirm=agent.on_confirm or entry.on_confirm,
            output_type=output_type,
            output_validator=agent.output_validator or shared_validator,
        )

    def list_input_checks(self, name: str) -> list[Any]:
        """The input guards of the agent `name` that `entry` does not have."""
        guards = _concatenate(self.entry.guards, self.agents[name].guards)
        return [guard.input for guard in guards[len(self.entry.guards) :] if guard.input]


def check_handoffs(agent: AgentConfig[Any]) -> list[str]:
    """The names in `agent.handoffs`. Raises `ConfigError` for an item that can never work."""
    if isinstance(agent.handoffs, str) or not isinstance(agent.handoffs, Sequence):
        raise ConfigError(f"handoffs={agent.handoffs!r} must be a list of agents or their names.")
    names: list[str] = []
    for target in agent.handoffs:
        if isinstance(target, AgentConfig):
            _check_context_type(agent, target)
        elif not isinstance(target, str):
            raise ConfigError(
                f"handoffs= takes an Agent or its name, not a {type(target).__name__}. "
                "Pass any other runtime in delegates=."
            )
        name = target if isinstance(target, str) else target.name
        if name == "agent":
            raise ConfigError(
                "An agent in handoffs= has the default name 'agent'. Give it a name=, which the "
                f"model sees as the tool {TRANSFER_TOOL_PREFIX}<name>."
            )
        if name == agent.name or name in names:
            raise _create_duplicate_error(name)
        try:
            Tool(TRANSFER_TOOL_PREFIX + name)
        except ConfigError as error:
            raise ConfigError(f"Rename the agent {name!r} in handoffs=: {error}") from None
        names.append(name)
    return names


def _check_references(entry_name: str, edges: Mapping[str, Sequence[str]]) -> None:
    for source, names in edges.items():
        if unknown := [name for name in names if name not in edges]:
            raise ConfigError(
                f"The agent {source!r} has {unknown[0]!r} in handoffs=, but a run of "
                f"{entry_name!r} reaches only {list(edges)}. Correct the name, or run the agent "
                "whose handoffs= lead to all the others."
            )


def _check_context_type(agent: AgentConfig[Any], target: AgentConfig[Any]) -> None:
    """Generic and structural types are left to type checkers, and to the check of each run."""
    actual: Any = agent.context_type
    expected: Any = target.context_type
    if type(actual) is type(expected) is type and not issubclass(actual, expected):
        raise ConfigError(
            f"The agent {target.name!r} has context_type={expected.__name__}, but {agent.name!r}, "
            f"which hands off to it, has context_type={actual.__name__}. A run has one context=, "
            "so give both the same type."
        )


def _check_output_type(entry: AgentConfig[Any], target: AgentConfig[Any]) -> None:
    if _is_text(entry.output_type) or _is_text(target.output_type):
        return
    accepted = [*map(unwrap_annotation, list_members(entry.output_type))]
    for member in map(unwrap_annotation, list_members(target.output_type)):
        bases = getattr(member, "__mro__", ()) if isinstance(member, type) else (member,)
        if not any(base in accepted for base in bases):
            raise ConfigError(
                f"A run of {entry.name!r} returns {entry.output_type!r}, but {target.name!r}, "
                f"which it can be handed to, returns {member!r}. Give {entry.name!r} the union of "
                "both as its output_type, or none."
            )


def _apply_spending_cap(entry_adapter: Any, adapter: Any) -> Any:
    cap = getattr(entry_adapter, "spending_cap", None)
    if cap is None or getattr(adapter, "spending_cap", None) is not None:
        return adapter
    return cap.wrap_adapter(adapter)


def _is_text(output_type: Any) -> bool:
    return output_type is str or output_type is None


def _concatenate(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [*first, *(item for item in second if item not in first)]


def _create_duplicate_error(name: str) -> ConfigError:
    return ConfigError(
        f"Two agents connected by handoffs= are named {name!r}. Give each Agent its own name=."
    )
