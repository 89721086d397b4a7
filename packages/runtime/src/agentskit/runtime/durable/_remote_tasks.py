"""Cancelling the tasks that a cancelled run and its descendants hold on other servers."""

from typing import Any

from agentskit.core import Journal
from agentskit.core.steps import logger

from ._executor import Program
from ._run_tree import RunNode
from ._storage import StoredRun, get_journal

REMOTE_KIND = "a2a"  # The `Program.kind` of a run that stands for a task on another server.


async def cancel_remote_descendants(program: Program, stored: StoredRun, context: Any) -> None:
    """Call `Program.cancel_remote_task` for each unfinished descendant. A failure is logged.

    No process executes a paused child, so its own code would never see the cancellation.
    """
    journal, options = get_journal(program), {"context": context}
    root = RunNode.create_root(program, stored.log, stored.state.session, journal, options)
    await _cancel_children(root, journal)


async def _cancel_children(node: RunNode, journal: Journal) -> None:
    for key, call in node.iter_children():
        run_id = call.arguments["run_id"]
        # An inspection lists toolboxes and replays workflows, so other runs are spared it.
        if key in node.log.results or not await has_remote_task(journal, run_id):
            continue
        try:
            program = (await node.inspect("resume")).children[key]
            if child := await node.load_child(program, call):
                await program.cancel_remote_task(child.log, child.scope.context)
                await _cancel_children(child, journal)
        except Exception as error:
            logger.warning("The remote task under the run %r was not cancelled: %r", run_id, error)


async def has_remote_task(journal: Journal, run_id: str) -> bool:
    """Whether the run, or a descendant, stands for a remote task that may be unfinished."""
    state, _ = await journal.load(run_id)
    states = [state] if state else []
    while states:
        if (state := states.pop()).kind == REMOTE_KIND and state.status != "completed":
            return True
        states += await journal.runs(parent_id=state.run_id)
    return False
