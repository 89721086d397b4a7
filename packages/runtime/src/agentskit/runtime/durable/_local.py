"""The executor that runs operations in this process, and keeps its records in a journal."""

import asyncio
import os
import time
from collections.abc import Awaitable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import (
    ConflictError,
    Emit,
    Event,
    Journal,
    OperationFinished,
    OperationStarted,
    Record,
    RunFailed,
    RunFinished,
    RunInfo,
    RunResult,
    RunStarted,
    RunState,
    RunStatus,
    StorageError,
)

from ._attempts import hold_attempt
from ._budget import Budget
from ._decisions import Decision
from ._executor import Program, RunCancelled, StepExecutor
from ._format1 import extract_child_records
from ._gate import EffectGate
from ._log import RunLog
from ._operations import Operation, OperationScope
from ._storage import StoredRun, hash_task
from ._writer import JournalWriter

MAX_CHILD_CLAIM_ATTEMPTS = 5
MAX_STORAGE_RETRIES = 4
STORAGE_RETRY_DELAY_SECONDS = 0.5  # It is multiplied by 4 for each retry without progress.


class LocalExecutor(StepExecutor):
    """Executes one run. Without a `journal`, its records last as long as the top-level run.

    Replay and crash tests supply a journal with three further members. `async
    wrap_operation(scope, operation, args)` is called in place of every operation; `observers`
    are added to the run's, and replace its descendants' own; and a false `is_durable` makes the
    run behave as it would without a journal. The first two also apply to a node's agent whose
    records go to its pipeline's journal.
    """

    is_local = True
    _worker: Mapping[str, Any] | None = None

    def __init__(
        self,
        program: Program,
        journal: Journal | None,
        stored: StoredRun,
        options: Mapping[str, Any],
        decisions: Mapping[str, Decision],
        listener: Emit | None,
        parent: LocalExecutor | None = None,
        call_id: str | None = None,
        gate: EffectGate | None = None,
    ) -> None:
        state, observers = stored.state, program.observers
        self._test_journal: Any = parent._test_journal if parent else None
        if self._test_journal is not None:
            observers = ()
        elif hasattr(program.journal, "wrap_operation"):
            self._test_journal = program.journal
            observers = [*self._test_journal.observers, *observers]
        if parent:
            inherited = parent.observers
            observers = [*inherited, *(each for each in observers if each not in inherited)]
        super().__init__(
            program,
            stored.log,
            RunInfo(
                state.run_id,
                state.session,
                program.name,
                program.model,
                parent.info if parent else None,
                call_id,
            ),
            Budget(program.limits, parent.budget if parent else None, state.duration),
            ancestors=(*parent.ancestors, parent.program) if parent else (),
            decisions=decisions,
            observers=observers,
            listener=listener,
        )
        if self.history is None and "history" in self.log.option_names:
            self.history = options["history"]
        self.is_durable = getattr(journal, "is_durable", journal is not None)
        self.metadata = state.metadata
        self.gate = parent.gate if parent else gate
        self.journal, self._stored, self._parent = journal, stored, parent
        self._children: dict[str, StoredRun] = {}  # Unfinished ones, if there is no journal.
        self._claimed_children: list[LocalExecutor] = []  # Kept only while `attempts` is above 0.
        self._wrap_operation = getattr(self._test_journal, "wrap_operation", None)
        self._scope: OperationScope[Any] = OperationScope(
            program.target,
            tuple([ancestor.target for ancestor in self.ancestors]),
            self.info,
            options,
            self.emit,
            tree_cache=parent._scope.tree_cache if parent else {},
        )
        self.scope = self._scope
        self._result_count = len(stored.log.results)
        self._writer = (
            None
            if journal is None
            else JournalWriter(
                journal,
                state.run_id,
                stored.version,
                0 if stored.is_imported else len(stored.records),
                self._create_state,
                self.receive_input,
                self.interrupt,
            )
        )

    def run_operation[T](
        self, operation: Operation[..., T], /, *args: Any, retry_safe: bool = True
    ) -> Awaitable[T]:
        """See `StepExecutor`."""
        if self._wrap_operation:
            return self._wrap_operation(self._scope, operation, args)  # type: ignore[no-any-return]
        return operation.function(self._scope, *args)

    def execute(self) -> Coroutine[Any, Any, RunResult[Any]]:
        """See `StepExecutor`."""
        is_chat_turn = self.journal and self.log.started.chat_turn
        return self._execute_with_lock() if is_chat_turn else super().execute()

    async def _execute_with_lock(self) -> RunResult[Any]:
        """Execute a chat turn.

        A chat's user should not wait for a dead worker's lease, so a chat turn's worker also holds
        a lock, which the record "worker" names.
        """
        self._worker = self.create_attempt()
        with hold_attempt(self._worker["id"]):
            return await super().execute()

    async def commit(self) -> None:
        """See `StepExecutor`."""
        if self._writer:
            await self._writer.commit()

    async def refresh(self) -> None:
        """See `StepExecutor`."""
        if self._writer:
            await self._writer.refresh()

    @property
    def is_cancelled(self) -> bool:
        """See `StepExecutor`. An ancestor may learn of the cancellation first."""
        return self.log.is_cancelled or bool(self._parent and self._parent.is_cancelled)

    def _store(self, record: Record, defer: bool) -> None:
        if self._writer:
            self._writer.write(record, defer)

    async def _claim(self, started: RunStarted) -> None:
        if self._writer:
            for record in self._stored.records if self._stored.is_imported else ():
                self._writer.write(record, defer=True)  # type: ignore[arg-type]
            is_rewritten = not started.resumed and started is not self.log.started
            if (
                is_rewritten
                and self._scope.options.get("run_id") == started.run_id
                and not started.chat_turn
            ):
                started = replace(started, digest=await hash_task(self.log.started))
        self.record(f"claim/{os.urandom(8).hex()}", started)
        if self._worker:
            self.record("worker", OperationFinished(self._worker))
        await self.commit()
        if self._parent:
            # A `cancel` of the parent that came before this claim could not find this run.
            await self._parent.refresh()
            self._parent._check_interruption()

    async def _close(self, record: RunFinished | RunFailed, status: RunStatus) -> bool:
        log = self.log
        if isinstance(record, RunFailed) and self.gate and not self._parent:
            status = self._requeue_if_transient(record.error, status)
        if status == "paused" and "history" in log.option_names:
            # Anyone may resume a paused run, not only the chat that can supply its history.
            names = tuple([name for name in log.option_names if name != "history"])
            history = tuple(self.history or ())
            self.record("history", RunStarted(self.info.run_id, (), True, history, names))
        if self._writer:
            record = replace(record, key="end", time=self.get_time())
            if not await self._writer.close(record, status):
                return False
        log.apply(record)
        return True

    def _requeue_if_transient(self, error: BaseException, status: RunStatus) -> RunStatus:
        """A worker's run has no caller to retry it after a shutdown or a store's outage."""
        task, stored = asyncio.current_task(), self._stored
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            self.wake_at = self.get_time()
            return "queued"
        if self._has_progress():
            stored.attempts = 0
        if isinstance(error, StorageError) and stored.attempts < MAX_STORAGE_RETRIES:
            self.wake_at = self.get_time() + STORAGE_RETRY_DELAY_SECONDS * 4**stored.attempts
            stored.attempts += 1
            return "queued"
        return status

    def _create_state(self, status: RunStatus, now: float, lease_until: float) -> RunState:
        state, budget = self._stored.state, self.budget
        if self.log.is_cancelled:
            status, lease_until = "cancelled", 0.0
        return RunState(
            state.run_id,
            status,
            state.session,
            updated_at=now,
            lease_until=lease_until,
            duration=budget.seconds,
            name=self.program.name,
            kind=self.program.kind,
            parent_id=state.parent_id,
            metadata=state.metadata,
            created_at=state.created_at,
            wake_at=self.wake_at if status in {"paused", "queued"} else None,
            usage=budget.usage,
            cost=budget.cost,
            attempts=self._stored.attempts
            if status in {"running", "queued"} and not self._has_progress()
            else 0,
        )

    def _has_progress(self) -> bool:
        """Whether this run or a descendant has recorded a new result since the claim."""
        return len(self.log.results) != self._result_count or any(
            child._has_progress() for child in self._claimed_children
        )

    async def _execute_child(
        self,
        child: Program,
        started: RunStarted,
        intent: OperationStarted,
        decisions: Mapping[str, Decision],
    ) -> RunResult[Any]:
        key, call_id = intent.key, intent.call.id
        if key not in self.log.intents:
            self.record(key, intent)
        await self.commit()
        # A delegate never has a journal of its own, as its parent could not pause with it.
        journal = self.journal or (None if self.program.kind == "agent" else child.journal)
        listener = self._create_child_listener(call_id)
        attempt = 0
        while True:
            attempt += 1
            stored = await self._load_child(child, journal, started, call_id)
            executor = LocalExecutor(
                child, journal, stored, self._scope.options, decisions, listener, self, call_id
            )
            if self._stored.attempts:
                stored.attempts = self._stored.attempts
                self._claimed_children.append(executor)
            for model, usage in stored.log.replies[len(self.log.child_replies.get(key, ())) :]:
                self.budget.charge_reply(model, usage)
            result = None
            try:
                if is_completed := stored.state.status == "completed":
                    self.restored_keys.add(key)
                result = stored.restore_result(child) if is_completed else await executor.execute()
                return result
            except ConflictError:
                # A displaced worker's child may append between this load and this claim.
                if (
                    executor._has_started
                    or not self._writer
                    or self._interruption
                    or attempt == MAX_CHILD_CLAIM_ATTEMPTS
                ):
                    raise
            finally:
                self._child_wake_times[key] = executor.wake_at
                self._record_child_end(key, result, executor.budget)
                if executor.effect_keys:
                    self.effect_keys.add(key)
                if journal is None and result is None:
                    self._children[started.run_id] = stored

    async def _load_child(
        self, child: Program, journal: Journal | None, started: RunStarted, call_id: str
    ) -> StoredRun:
        parent_id = self.info.run_id if self.journal else None
        state = RunState(
            started.run_id,
            session=self.info.session,
            parent_id=parent_id,
            metadata=self._stored.state.metadata,
            created_at=time.time(),
        )
        if journal is None:
            return self._children.pop(started.run_id, None) or StoredRun(state, RunLog(started))
        recorded_state, records = await journal.load(started.run_id)
        if recorded_state:
            stored = StoredRun.parse(recorded_state, records, records.version)
            stored.check_owner(child, parent_id)
            if stored.log.is_cancelled:
                raise RunCancelled
            if parent_id is None and not self._scope.options.get("takeover"):
                stored.check_lease()  # Otherwise this run's own lease covers the child.
            if parent_id is None and stored.state.status != "completed":
                stored.check_options(started.options)
            stored.state = replace(stored.state, parent_id=parent_id)
            return stored
        if not self.log.started.time and (
            imported := await self._import_child(child, started, call_id)
        ):
            stored = StoredRun.parse(state, imported, records.version)
            stored.is_imported = True
            return stored
        return StoredRun(state, RunLog(started), version=records.version)

    async def _import_child(
        self, child: Program, started: RunStarted, call_id: str
    ) -> Sequence[Event]:
        """Format 1 kept a delegate's records in its parent's, and a node's in its own journal."""
        if self.program.kind == "agent" or child.journal is None:
            return extract_child_records(self._stored.records, call_id)
        return (await child.journal.load(started.run_id))[1]
