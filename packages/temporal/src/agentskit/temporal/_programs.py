"""How a worker finds the program of a workflow or an activity."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from threading import RLock
from typing import Any

from temporalio import workflow

from agentskit.core import ConfigError, Event, Observer, RunInfo
from agentskit.flow import Catalog, Flow, Pipeline
from agentskit.runtime import Agent, Workflow
from agentskit.runtime.durable import Program, get_program

from ._connection import Connection
from ._discovery import find_children
from ._state import ProgramPath, VariantName

BUILDER_NAME = "builder"
MAX_CACHED_PROGRAMS = 1024


def get_served_name(served: Any) -> str:
    """The name by which callers and workers agree on a task queue."""
    if isinstance(served, Catalog):
        return BUILDER_NAME
    try:
        program = get_program(served)
    except ConfigError:
        raise ConfigError(
            "A worker serves an Agent, a Flow, a workflow or a Catalog, "
            f"not {type(served).__name__}."
        ) from None
    return f"{'flow' if program.kind == 'pipeline' else program.kind}.{program.name}"


def dump_definition(pipeline: Pipeline, concurrency: int) -> str:
    """A pipeline's `WorkflowState.definition`, without the fields that a subclass adds."""
    include = set(Pipeline.model_fields)
    fields = pipeline.model_dump(mode="json", include=include, exclude_defaults=True)
    return json.dumps({"pipeline": fields, "concurrency": concurrency})


def hash_definition(definition: str | None) -> str | None:
    """A digest of `WorkflowState.definition`."""
    return definition and sha256(definition.encode()).hexdigest()[:32]


class ProgramRegistry:
    """The programs behind one task queue. Workflow threads and activities share it."""

    def __init__(self, served: Any, all_served: Sequence[Any]) -> None:
        self._served, self._all_served, self._lock = served, all_served, RLock()
        self._children: dict[Program, dict[str, Program]] = {}
        self._chains: dict[tuple[str | None, ProgramPath], tuple[Program, ...]] = {}

    def get_cached(self, digest: str | None, path: ProgramPath) -> tuple[Program, ...] | None:
        """What `resolve` has returned for the definition with this `digest`, if it is cached."""
        return self._chains.get((digest, path))

    def resolve(self, definition: str | None, path: ProgramPath) -> tuple[Program, ...]:
        """The top-level program, followed by each descendant along `path`."""
        key = hash_definition(definition), path
        with self._lock:
            if not (chain := self._chains.pop(key, None)):
                if path:
                    *ancestors, program = self.resolve(definition, path[:-1])
                    if isinstance(element := path[-1], VariantName):
                        chain = (*ancestors, program.get_variant(element.name))
                    else:
                        chain = (*ancestors, program, self._get_child(program, element))
                else:
                    chain = (self._create_program(definition),)
            if len(self._chains) >= MAX_CACHED_PROGRAMS:
                del self._chains[next(iter(self._chains))]
            self._chains[key] = chain
            return chain

    def get_reference(self, parent: Program, child: Program, name: str) -> str:
        """The element of a path that leads from `parent` to the `child` that it calls `name`."""
        if not isinstance(parent.target, Workflow):
            return name
        for is_cached in (True, False):  # The application may have registered it since.
            for reference, program in self._list_children(parent, is_cached).items():
                if program is child:
                    return reference
        raise _create_unknown_child_error(parent, name)

    async def aclose(self) -> None:
        """Tear down the tools that the programs have used."""
        for chain in [*self._chains.values()]:
            await chain[-1].aclose()

    def _get_child(self, parent: Program, reference: str) -> Program:
        if not isinstance(parent.target, Workflow):
            return parent.get_child(reference)
        is_cached = reference in self._children.get(parent, ())
        if child := self._list_children(parent, is_cached).get(reference):
            return child
        raise _create_unknown_child_error(parent, reference)

    def _list_children(self, parent: Program, is_cached: bool) -> dict[str, Program]:
        if not (is_cached and parent in self._children):
            self._children[parent] = find_children(parent.target, self._all_served)
        return self._children[parent]

    def _create_program(self, definition: str | None) -> Program:
        if definition is None:
            return get_program(self._served)
        served, fields = self._served, json.loads(definition)
        pipeline, concurrency = Pipeline.model_validate(fields["pipeline"]), fields["concurrency"]
        if isinstance(served, Catalog):
            agents = served.agents(pipeline, Agent)
            return get_program(Flow(pipeline, agents, concurrency=concurrency))
        return get_program(replace(served, pipeline=pipeline, concurrency=concurrency))


def _create_unknown_child_error(parent: Program, name: str) -> ConfigError:
    return ConfigError(
        f"A worker cannot find the child {name!r} of the workflow {parent.name!r}. Create it "
        "outside the workflow's function, and refer to it by a global or closure variable, serve "
        "it on the same worker, or add it to @workflow(children=[...])."
    )


@dataclass(frozen=True)
class WorkerContext:
    """What a workflow gets from the worker that runs it.

    Attributes:
        notify_observers: Calls observers outside the workflow's thread.
    """

    programs: ProgramRegistry
    connection: Connection
    notify_observers: Callable[[Sequence[Observer], Event, RunInfo], object] = field(repr=False)


def get_worker_context() -> WorkerContext:
    """The context of the worker that runs the current workflow."""
    return workflow.extern_functions()["agentskit"]()  # type: ignore[no-any-return]
