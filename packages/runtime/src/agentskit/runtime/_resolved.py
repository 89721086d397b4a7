"""An agent's settings with its skills and one run's options folded in."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import fields, replace
from typing import Any, Self

from agentskit.core import ConfigError, Message, ModelSettings, Tool

from ._builtin_tools import PLAN_TOOL, PLANNING_PROMPT, create_delegate_tool
from ._config import AgentConfig, Delegate, Toolbox, Tools
from ._handoff_graph import HandoffGraph
from ._lifecycle import OpenTools
from ._middleware import list_wrappers
from ._output import get_output_type
from ._signatures import check_callback

_DEFAULT_SETTINGS = ModelSettings()


class ResolvedConfig:
    """What an agent brings to each request, computed once. It is the target of its operations.

    Attributes:
        toolboxes: The agent's toolboxes, and those of the run's `tools=`.
        handoff_graph: The agents of the run, if it has handoffs.
    """

    handoff_graph: HandoffGraph | None = None

    def __init__(self, agent: AgentConfig[Any]) -> None:
        self.agent = agent
        self.output_type = get_output_type(agent.output_type)
        self.open_tools = OpenTools()
        self.settings = agent.settings or _DEFAULT_SETTINGS
        self.examples: list[Message] = []
        self.model_wrappers, self.tool_wrappers = list_wrappers(agent.middleware)
        self.result_checks = [guard.result for guard in agent.guards if guard.result]
        static_prompt = "" if callable(agent.system_prompt) else agent.system_prompt
        prompts = [static_prompt, PLANNING_PROMPT if agent.planning else ""]
        skill_tools: list[Tool] = []
        for skill in agent.skills:
            prompts.append(skill.prompt)
            self.settings = merge_settings(self.settings, skill.settings)
            for question, answer in skill.examples:
                self.examples += [Message.user(question), Message.assistant(answer)]
            skill_tools += skill.on_activate() if skill.on_activate else ()
        self.system = "\n\n".join(filter(None, prompts))
        self._added_prompts = prompts[1:]
        tools, toolboxes = _flatten_tools(agent.tools)
        self._skill_tools, self._agent_tools = _index_tools(skill_tools), _index_tools(tools)
        self._run_tools: list[Tool] = []
        self.toolboxes: tuple[list[Toolbox], list[Toolbox]] = toolboxes, []

    def with_run_options(self, tools: Tools, settings: ModelSettings | None) -> Self:
        """A copy with a run's `tools=` added and its `settings=` merged."""
        config = copy(self)
        config._run_tools, run_toolboxes = _flatten_tools(tools)
        config.toolboxes = self.toolboxes[0], run_toolboxes
        config.settings = merge_settings(self.settings, settings)
        return config

    def with_system_prompt(self, prompt: str) -> Self:
        """A copy with `prompt` in place of the agent's `system_prompt`."""
        config = copy(self)
        config.system = "\n\n".join(filter(None, [prompt, *self._added_prompts]))
        return config

    def with_handoffs(
        self, entry: ResolvedConfig, graph: HandoffGraph, transfer_tools: Sequence[Tool]
    ) -> Self:
        """A copy with `transfer_tools`, for a run whose first agent has `entry`."""
        config = copy(self)
        config.handoff_graph, config.open_tools = graph, entry.open_tools
        config._agent_tools = _index_tools([*self._agent_tools.values(), *transfer_tools])
        config._run_tools = entry._run_tools
        config.toolboxes = self.toolboxes[0], entry.toolboxes[1]
        return config

    def get_step_key(self, key: str) -> str:
        """`key`, made distinct for each agent of a run. The first agent's is unchanged."""
        graph, name = self.handoff_graph, self.agent.name
        return f"{key}/{name}" if graph and name != graph.entry.name else key

    def get_delegates(self) -> Mapping[str, Delegate]:
        """The delegates, by the names that the model knows them by."""
        delegates = self.agent.delegates
        if isinstance(delegates, Mapping):
            return delegates
        by_name = {delegate.name: delegate for delegate in delegates}
        if len(by_name) < len(delegates):
            raise ConfigError("Two delegates have the same name. Give each Agent its own name=.")
        return by_name

    async def list_toolbox_tools(self, context: Any) -> list[list[Tool]]:
        """What each group of `toolboxes` offers to this caller."""
        return [
            [tool for toolbox in group for tool in await toolbox.list_tools(context)]
            for group in self.toolboxes
        ]

    def merge_tools(
        self, toolbox_tools: Sequence[Sequence[Tool]], ancestors: Sequence[Any]
    ) -> dict[str, Tool]:
        """One run's tools. A name means the run's tool, else the agent's, else a skill's."""
        tools = self.list_static_tools(ancestors, toolbox_tools)
        for skill in self.agent.skills:
            _check_requirements(skill.name, "delegate", skill.delegates, self.get_delegates())
            _check_requirements(skill.name, "tool", skill.tools, tools)
        return tools

    def list_static_tools(
        self, ancestors: Sequence[Any], toolbox_tools: Sequence[Sequence[Tool]] = ((), ())
    ) -> dict[str, Tool]:
        """The tools that are known without asking a toolbox, merged with any `toolbox_tools`."""
        delegates, parents = self.get_delegates(), list_delegating_agents(ancestors)
        added = [PLAN_TOOL] if self.agent.planning else []
        if len(parents) < (parents[0] if parents else self).agent.max_depth:
            added[:0] = [
                create_delegate_tool(name, agent.description) for name, agent in delegates.items()
            ]
        added += toolbox_tools[0]
        tools = _index_tools([*self._agent_tools.values(), *added]) if added else self._agent_tools
        if self._skill_tools or self._run_tools or toolbox_tools[1]:
            tools = self._skill_tools | tools | _index_tools([*self._run_tools, *toolbox_tools[1]])
        return tools


def list_delegating_agents(ancestors: Sequence[Any]) -> list[ResolvedConfig]:
    """The agents among the targets of a run's ancestors, the outermost first."""
    return [target for target in ancestors if isinstance(target, ResolvedConfig)]


def merge_settings(base: ModelSettings, overrides: ModelSettings | None) -> ModelSettings:
    """`base`, with each field that `overrides` sets."""
    if overrides is None:
        return base
    values = {field.name: getattr(overrides, field.name) for field in fields(overrides)}
    return replace(base, **{name: value for name, value in values.items() if value is not None})


def _flatten_tools(value: Any) -> tuple[list[Tool], list[Toolbox]]:
    tools: list[Tool] = []
    toolboxes: list[Toolbox] = []
    for item in value if isinstance(value, (list, tuple)) else [value]:
        if isinstance(item, Tool):
            if (predicate := item.requires_confirmation) and callable(predicate):
                option = f"requires_confirmation= of the tool {item.name!r}"
                check_callback(option, predicate, "call", "context")
            tools.append(item)
        elif hasattr(item, "list_tools"):
            toolboxes.append(item)
        elif isinstance(item, Iterable) and not isinstance(item, str | Mapping):
            inner_tools, inner_toolboxes = _flatten_tools(list(item))
            tools += inner_tools
            toolboxes += inner_toolboxes
        else:
            name = getattr(item, "__name__", type(item).__name__)
            raise ConfigError(
                f"{name!r} is not a Tool. Make one from a function with @agentskit.tools.tool."
            )
    return tools, toolboxes


def _index_tools(tools: Sequence[Tool]) -> dict[str, Tool]:
    by_name = {tool.name: tool for tool in tools}
    if len(by_name) < len(tools):
        names = [tool.name for tool in tools]
        raise ConfigError(
            f"Two tools are named {max(by_name, key=names.count)!r}, so the model cannot tell them "
            "apart. Remove one, or rename it with @tool(name=...)."
        )
    return by_name


def _check_requirements(
    skill_name: str, kind: str, names: Sequence[str], available: Mapping[str, object]
) -> None:
    for name in names:
        if name not in available:
            raise ConfigError(
                f"The skill {skill_name!r} needs the {kind} {name!r}. Add it to {kind}s=."
            )
