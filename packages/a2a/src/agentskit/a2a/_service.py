"""Starting, resuming, following and cancelling the tasks of one runtime."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from a2a.server.events import Event
from a2a.types import TaskState
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.errors import InternalError, TaskNotCancelableError, TaskNotFoundError

from agentskit.core import (
    ConfigError,
    ConflictError,
    Message,
    PendingCall,
    ResumeOptions,
    RunStream,
    Runtime,
)
from agentskit.runtime.durable import get_program

from ._execution import Execution
from ._store import CachedTaskStore, JournalTaskStore, TaskStore
from ._tasks import SETTLED_STATES, TaskView

MAX_POLL_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Caller:
    """The sender of a request. `options` holds the `context=` of its runs, if there is one."""

    key: str
    options: Mapping[str, Any] = field(repr=False)
    can_decide: Callable[[PendingCall], Awaitable[bool]] = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)


class TaskService:
    """Maps operations on tasks to operations on runs."""

    def __init__(self, runtime: Runtime[Any], max_tasks: int) -> None:
        self._runtime, self._max_tasks = runtime, max_tasks
        self._executions: dict[str, Execution] = {}
        self._is_closed = False
        self.store: TaskStore = CachedTaskStore(max_tasks)
        with suppress(ConfigError):  # Other runtimes have no program.
            if (program := get_program(runtime)).journal is not None:
                self.store = JournalTaskStore(program, program.journal)

    async def find_task(self, caller: Caller, task_id: str) -> TaskView | None:
        """The caller's task, if there is one. An interrupted run is continued."""
        view = await self.store.load_task(caller.key, task_id)
        if view and task_id in self._executions:
            return self._executions[task_id].view
        if view and view.needs_recovery:
            with suppress(ConflictError):  # Another process has recovered it.
                return await self.resume_task(caller, view, {})
        return view

    async def get_task(self, caller: Caller, task_id: str) -> TaskView:
        """`find_task`. Another caller's task is indistinguishable from a missing one."""
        if view := await self.find_task(caller, task_id):
            return view
        raise TaskNotFoundError

    async def start_task(self, caller: Caller, view: TaskView, request: Message) -> TaskView:
        """Start the run of a new task, and return once it is stored."""
        options = view.create_run_options() | dict(caller.options)
        return await self._execute(caller, view, self._runtime.stream(request, **options))

    async def resume_task(self, caller: Caller, view: TaskView, options: ResumeOptions) -> TaskView:
        """Continue a task's run. A stale decision raises `ConflictError`."""
        stream = self._runtime.resume_stream(view.id, **{**options, **caller.options})
        return await self._execute(caller, view, stream)

    async def cancel_task(self, caller: Caller, task_id: str) -> TaskView:
        """Cancel a task for good. One that is already cancelled is returned unchanged."""
        if not (view := await self.store.load_task(caller.key, task_id)):
            raise TaskNotFoundError
        if view.state == TaskState.TASK_STATE_CANCELED:
            return view
        if view.state in TERMINAL_TASK_STATES:
            raise TaskNotCancelableError
        try:
            await self._runtime.cancel(task_id)
        except ConflictError:
            raise TaskNotCancelableError from None
        except ConfigError:  # Without a journal, a run ends with its stream.
            if task_id not in self._executions:
                raise TaskNotCancelableError from None
        view = view.with_state(TaskState.TASK_STATE_CANCELED)
        if execution := self._executions.get(task_id):
            execution.view = view
            execution.task.cancel()
            await asyncio.wait([execution.task])
        self.store.save_task(view)
        return view

    async def wait_until_settled(self, caller: Caller, view: TaskView) -> TaskView:
        """The task, once it has ended or requires input."""
        delay = 0.01
        while view.state not in SETTLED_STATES:
            if execution := self._executions.get(view.id):
                await asyncio.wait([execution.task])
                view = execution.view
            else:
                view, delay = await self._poll_task(caller, view, delay)
        return view

    async def iter_events(
        self, caller: Caller, view: TaskView, *, follows_input: bool = False
    ) -> AsyncIterator[Event]:
        """The task, then its updates until it is settled.

        With `follows_input`, a task that requires input now is followed past that state.
        """
        execution, delay = self._executions.get(view.id), 0.01
        yield view.create_task()
        initial = view
        is_waiting = follows_input and view.state not in TERMINAL_TASK_STATES
        while view.state not in SETTLED_STATES or (
            is_waiting and (view.state, view.pending) == (initial.state, initial.pending)
        ):
            if execution := execution or self._executions.get(view.id):
                async for update in execution.iter_updates():
                    yield update
                view, execution = execution.view, None
            else:
                view, delay = await self._poll_task(caller, view, delay)
                if view.answer:
                    yield view.create_answer_update(view.answer)
        if view is not initial:
            yield view.create_status_update()

    async def aclose(self) -> None:
        """Interrupt the runs in this process. Those in a journal can be continued."""
        self._is_closed = True
        tasks = [execution.task for execution in self._executions.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _execute(self, caller: Caller, view: TaskView, stream: RunStream[Any]) -> TaskView:
        self._check_open()
        if view.id in self._executions:
            raise ConflictError("The task is already working on another message.")
        if len(self._executions) >= self._max_tasks:
            raise InternalError(f"{self._max_tasks} tasks are running (max_tasks). Retry later.")
        execution = self._executions[view.id] = Execution(view, stream, self.store, caller.headers)
        execution.task.add_done_callback(lambda _: self._executions.pop(view.id))
        await execution.wait_until_started()
        if execution.rejection:
            raise execution.rejection
        return execution.view

    async def _poll_task(
        self, caller: Caller, view: TaskView, delay: float
    ) -> tuple[TaskView, float]:
        """The state of a task that is not executing in this process, and the next delay."""
        self._check_open()
        await asyncio.sleep(delay)
        return await self.get_task(caller, view.id), min(delay * 1.5, MAX_POLL_SECONDS)

    def _check_open(self) -> None:
        if self._is_closed:
            raise InternalError("The server is shutting down. Retry after it has restarted.")
