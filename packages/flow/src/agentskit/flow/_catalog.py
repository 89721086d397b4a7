"""The models, tools and skills behind the names that a pipeline uses."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from agentskit.core import Adapter, ConfigError, Runtime, Skill, Tool

from ._operations import Agents
from ._pipeline import Node, Pipeline
from ._problems import Problem, find_problems, refuse


class Catalog:
    """Everything that a pipeline may choose from. So a file never holds an address, key or code.

    `models` are adapters, named by their `.model` or by a mapping. The first is the default.
    """

    def __init__(
        self,
        models: Mapping[str, Adapter] | Iterable[Adapter],
        tools: Iterable[Tool] = (),
        skills: Iterable[Skill] = (),
    ) -> None:
        if not isinstance(models, Mapping):
            models = _by_name("model", [(getattr(m, "model", "default"), m) for m in models])
        if not models:
            raise ConfigError("A catalog needs at least one model.")
        self.models: Mapping[str, Adapter] = dict(models)
        self.default_model: str = next(iter(models))
        self.tools: Mapping[str, Tool] = _by_name("tool", [(tool.name, tool) for tool in tools])
        self.skills: Mapping[str, Skill] = _by_name("skill", [(s.name, s) for s in skills])

    def problems(self, pipeline: Pipeline) -> list[Problem]:
        """The mistakes in the graph, and the names in it that this catalog lacks."""
        return [*find_problems(pipeline), *(p for node in pipeline.nodes for p in self._in(node))]

    def agents(
        self, pipeline: Pipeline, agent: Callable[..., Runtime[Any]], /, **options: Any
    ) -> Agents:
        """The `agents` of a `Flow`: `catalog.agents(pipeline, Agent, journal=journal)`.

        `agent` is called for each node with its adapter, `name`, `system_prompt`, `tools` and
        `skills`, and with `options`. A pipeline with `problems` raises `PipelineError` now.
        """
        refuse(self.problems(pipeline))

        def agent_for(node: Node) -> Runtime[Any]:
            return agent(
                self.models[node.model or self.default_model],
                name=node.id,
                system_prompt=node.system_prompt,
                tools=[self.tools[name] for name in dict.fromkeys(node.tools)],
                skills=[self.skills[name] for name in dict.fromkeys(node.skills)],
                **options,
            )

        return agent_for

    def _in(self, node: Node) -> Iterator[Problem]:
        for kind, names, known in (
            ("model", [node.model] if node.model else [], self.models),
            ("tool", node.tools, self.tools),
            ("skill", node.skills, self.skills),
        ):
            if unknown := [name for name in names if name not in known]:
                message = (
                    f"The node {node.id!r} uses the {kind} {', '.join(map(repr, unknown))}, which "
                    f"is not on offer. The {kind}s are: {', '.join(known) or 'none'}."
                )
                yield Problem(f"unknown_{kind}", message, (node.id,))
        for skill in filter(None, map(self.skills.get, dict.fromkeys(node.skills))):
            brought = [tool.name for tool in skill.on_activate()] if skill.on_activate else []
            if missing := [name for name in skill.tools if name not in [*node.tools, *brought]]:
                message = (
                    f"The skill {skill.name!r} needs the tool {', '.join(map(repr, missing))}. "
                    f"Add it to the node {node.id!r}."
                )
                yield Problem("missing_tool", message, (node.id,))


def _by_name(kind: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in pairs:
        if named.setdefault(name, value) is not value:
            raise ConfigError(f"Two {kind}s are named {name!r}. Remove or rename one.")
    return named
