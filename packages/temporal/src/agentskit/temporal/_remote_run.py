"""A run of a checkpoint's tree, for code in a workflow that inspects and undoes that tree."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from agentskit.core import ToolCall
from agentskit.runtime.durable import Program, RunLog

from ._programs import ProgramRegistry
from ._state import Checkpoint, ProgramPath, VariantName


@dataclass(frozen=True, slots=True)
class CheckpointRun:
    """It implements `RemoteRun`. `path` leads a worker to the run's program."""

    run_operation: Callable[..., Awaitable[Any]]
    programs: ProgramRegistry
    path: ProgramPath
    children: Mapping[str, Checkpoint | None]

    def select_variant(self, name: str) -> Self:
        """See `RemoteRun`."""
        return replace(self, path=(*self.path, VariantName(name)))

    def load_child(
        self, parent: Program, child: Program, call: ToolCall
    ) -> tuple[RunLog, Self] | None:
        """See `RemoteRun`."""
        if (checkpoint := self.children.get(call.arguments["run_id"])) is None:
            return None
        path = (*self.path, self.programs.get_reference(parent, child, call.name))
        return checkpoint.load_run().log, replace(self, path=path, children=checkpoint.children)
