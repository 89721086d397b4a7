"""Reading tasks: from the runtime's journal or, if it has none, from a bounded cache."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from agentskit.core import Journal
from agentskit.runtime.durable import Program, StoredRun

from ._tasks import CALLER_KEY, TaskView, create_session


class TaskEntry(NamedTuple):
    """A task in a listing. Listings are sorted by these fields, in descending order."""

    updated_at: float
    id: str


class TaskStore(Protocol):
    """The tasks that are not executing in this process. Each caller sees only its own."""

    async def load_task(self, caller: str, task_id: str) -> TaskView | None:
        """The task, if it exists and belongs to `caller`."""

    async def list_tasks(self, caller: str, context_id: str) -> Sequence[TaskEntry]:
        """The caller's tasks, in one context unless `context_id` is empty."""

    def save_task(self, view: TaskView) -> None:
        """Note a change that the runtime has made."""


class JournalTaskStore:
    """A `TaskStore` that derives each task from its run, and writes nothing."""

    def __init__(self, program: Program, journal: Journal) -> None:
        self._program, self._journal = program, journal

    async def load_task(self, caller: str, task_id: str) -> TaskView | None:
        """See `TaskStore`."""
        state, records = await self._journal.load(task_id)
        if (
            state is None
            or state.metadata.get(CALLER_KEY) != caller
            or (state.kind, state.name, state.parent_id)
            != (self._program.kind, self._program.name, None)
        ):
            return None
        stored = StoredRun.parse(state, records, records.version)
        return TaskView.from_stored_run(stored, self._program)

    async def list_tasks(self, caller: str, context_id: str) -> Sequence[TaskEntry]:
        """See `TaskStore`."""
        states = await self._journal.runs(
            name=self._program.name,
            session=create_session(caller, context_id) if context_id else None,
            metadata={CALLER_KEY: caller},
            top_level=True,
        )
        return [TaskEntry(s.updated_at, s.run_id) for s in states if s.kind == self._program.kind]

    def save_task(self, view: TaskView) -> None:
        """The run has recorded the change."""


class CachedTaskStore:
    """A `TaskStore` that holds the `max_tasks` most recently updated tasks in memory."""

    def __init__(self, max_tasks: int) -> None:
        self._max_tasks = max_tasks
        self._views: OrderedDict[str, TaskView] = OrderedDict()

    async def load_task(self, caller: str, task_id: str) -> TaskView | None:
        """See `TaskStore`."""
        view = self._views.get(task_id)
        return view if view and view.caller == caller else None

    async def list_tasks(self, caller: str, context_id: str) -> Sequence[TaskEntry]:
        """See `TaskStore`."""
        return [
            TaskEntry(view.updated_at, view.id)
            for view in self._views.values()
            if view.caller == caller and context_id in {"", view.context_id}
        ]

    def save_task(self, view: TaskView) -> None:
        """See `TaskStore`."""
        self._views[view.id] = view
        self._views.move_to_end(view.id)
        if len(self._views) > self._max_tasks:
            self._views.popitem(last=False)
