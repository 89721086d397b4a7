"""A stored run and its descendants, each with the current code for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from agentskit.core import Journal, RunInfo, ToolCall

from ._executor import Program
from ._inspection import Inspection, InspectionPurpose
from ._log import RunLog
from ._operations import OperationScope, ignore_event
from ._storage import StoredRun


@dataclass(frozen=True, slots=True)
class RunNode:
    """One run of a tree.

    Attributes:
        journal: Holds its children, if anything does.
        prefix: What the ids of its calls start with in the tree's top-level run.
    """

    program: Program
    log: RunLog
    scope: OperationScope[Any]
    journal: Journal | None
    prefix: str = ""

    @classmethod
    def create_root(
        cls,
        program: Program,
        log: RunLog,
        session: str | None,
        journal: Journal | None,
        options: Mapping[str, Any],
    ) -> Self:
        """The node of a top-level run."""
        info = RunInfo(log.started.run_id, session, program.name, program.model)
        return cls(
            program, log, OperationScope(program.target, (), info, options, ignore_event), journal
        )

    async def inspect(self, purpose: InspectionPurpose) -> Inspection:
        """See `Program.inspect_run`."""
        return await self.program.inspect_run(self.log, self.scope, purpose)

    def iter_children(self) -> Iterator[tuple[str, ToolCall]]:
        """The step key and the call of each child run."""
        intents = self.log.intents.items()
        return ((key, intent.call) for key, intent in intents if key.startswith("child/"))

    async def load_child(
        self, program: Program, call: ToolCall, variant_name: str | None = None
    ) -> RunNode | None:
        """The child run that `call` started, if it is stored. See `Inspection.variant_names`."""
        run_id, parent, remote = call.arguments["run_id"], self.scope, self.scope.remote
        if remote:
            remote = remote.select_variant(variant_name) if variant_name else remote
            if not (child := remote.load_child(self.program, program, call)):
                return None
            log, remote = child
        elif self.journal is None:
            return None
        else:
            state, records = await self.journal.load(run_id)
            if state is None:
                return None
            stored = StoredRun.parse(state, records, records.version)
            stored.check_owner(program, state.parent_id)
            log = stored.log
        info = RunInfo(run_id, parent.run.session, program.name, program.model, parent.run, call.id)
        ancestors = (*parent.ancestors, parent.target)
        scope = OperationScope(
            program.target, ancestors, info, parent.options, ignore_event, remote=remote
        )
        return RunNode(program, log, scope, self.journal, f"{self.prefix}{call.id}/")
