"""Durable programs, and the keyed steps that they are made of.

A program is an async function whose effects are steps. To resume a run, the executor calls the
function again, and a step whose key has a recorded result returns that result. The program itself
does no I/O, and uses no randomness and only the executor's clock.
"""

import asyncio
import inspect
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar

from agentskit.core import (
    AgentsKitError,
    ChildFinished,
    ConfigError,
    ConflictError,
    Delegated,
    Emit,
    Event,
    InboxEntry,
    Journal,
    LimitExceeded,
    Message,
    Observer,
    OperationAborted,
    OperationStarted,
    OutcomeUnknown,
    PendingCall,
    Record,
    RunFailed,
    RunFinished,
    RunInfo,
    RunResult,
    RunStarted,
    RunStatus,
    ToolCall,
    UntrustedLabel,
)
from agentskit.core.steps import logger, notify

from ._attempts import get_host_id, hold_attempt
from ._budget import Budget, Limits
from ._decisions import Decision
from ._gate import EffectGate
from ._inspection import Effect, Inspection, InspectionPurpose
from ._labels import create_label
from ._log import Intent, RunLog, prevents_end
from ._operations import Operation, OperationScope, ignore_event


class Suspended(BaseException):
    """Unwinds a branch of a program that cannot continue yet.

    It waits for the calls in `pending`, for the Unix time `wake_at`, or for input.
    It is not an `Exception`, so that a tool's or workflow's own handlers do not catch it.
    """

    def __init__(self, pending: Sequence[PendingCall] = (), wake_at: float | None = None) -> None:
        self.pending, self.wake_at = pending, wake_at


class RunCancelled(ConflictError):
    """The run was ended with `cancel`, which is final."""

    def __init__(self, message: str = "The run was cancelled. Start a new run instead.") -> None:
        super().__init__(message)


class Program(ABC):
    """What an executor runs. A run belongs to the program with its `kind` and `name`.

    Attributes:
        target: What the program's operations work on; see `OperationScope`.
        model: The "provider:model" that observers are shown, if there is one.
        can_reopen: Resuming a completed run executes it again, since its steps may have changed.
        has_input_guards: `guard_task` may refuse or rewrite a task.
        live_runs: If it takes messages, its top-level runs that execute without a journal, by id.
    """

    kind: ClassVar[str]
    can_reopen: ClassVar[bool] = False
    name: str
    target: Any
    journal: Journal | None = None
    limits: Limits = Limits()
    observers: Sequence[Observer] = ()
    model: str = ""
    has_input_guards: bool = False
    live_runs: dict[str, StepExecutor] | None = None

    @abstractmethod
    async def execute(self, executor: StepExecutor) -> RunResult[Any]:
        """Run until completed, or until every branch waits. The executor adds usage and cost."""

    @abstractmethod
    def restore_result(self, log: RunLog) -> RunResult[Any]:
        """The work so far, without `output`."""

    def create_task(self, task: Any) -> Any:
        """The `Task` that stands for what `run` was given."""
        return task

    def parse_output(self, content: str) -> Any:
        """A completed run's `output`, from its `content`."""
        return content

    def restore_output(self, result: RunResult[Any]) -> RunResult[Any]:
        """A completed run's stored `result`, with its `output`."""
        return replace(result, output=self.parse_output(result.content))

    def get_variant(self, name: str) -> Program:
        """This program with another `target` and `model`, such as an agent's after a handoff."""
        raise ConfigError(f"The {self.kind} {self.name!r} has no variant {name!r}.")

    async def guard_task(
        self, executor: StepExecutor, task: tuple[Message, ...]
    ) -> tuple[Message, ...]:
        """The task as it may be stored. This runs once, before the run's first record."""
        return task

    async def aclose(self) -> None:  # noqa: B027
        """Release what its operations have set up in this process."""

    async def cancel_remote_task(self, log: RunLog, context: Any) -> None:  # noqa: B027
        """Cancel the task that a cancelled run holds on another server."""

    def get_child(self, name: str) -> Program:
        """The program that `run_child` was given with this `name`, for a remote executor."""
        raise ConfigError(f"The {self.kind} {self.name!r} has no child {name!r}.")

    async def inspect_run(
        self, log: RunLog, scope: OperationScope[Any], purpose: InspectionPurpose
    ) -> Inspection:
        """Match the records with this code. It calls no model, tool or step, and writes nothing."""
        effects, children = [], {}
        for key, intent in log.intents.items():
            if key.startswith("child/"):
                with suppress(ConfigError, KeyError):
                    children[key] = self.get_child(intent.call.name)
            elif isinstance(intent, OperationStarted) and not key.startswith("undo/"):
                effects.append(Effect(key, intent.call, log.results.get(key)))
        return Inspection(effects, (), children)


def check_observers(observers: Sequence[Observer]) -> None:
    """Raise `ConfigError` for an observer that would never be notified."""
    for observer in observers:
        name = getattr(observer, "__name__", type(observer).__name__)
        on_event = getattr(observer, "on_event", None)
        if isinstance(observer, type) or not callable(on_event):
            raise ConfigError(
                f"The observer {name!r} must be an instance with a method on_event(event, run)."
            )
        if inspect.iscoroutinefunction(on_event):
            raise ConfigError(
                f"{name}.on_event is async, but observers are never awaited. Define it with `def`, "
                "and pass slow work to a queue; or iterate over `stream(...)` instead."
            )


def get_program(runtime: Any) -> Program:
    """The program behind an agent, a pipeline or a workflow."""
    if not isinstance(program := getattr(runtime, "_program", None), Program):
        raise ConfigError(f"Expected an Agent, a Flow or a workflow, not {runtime!r}.")
    return program


class StepExecutor(ABC):
    """Executes one run of a program. Subclasses decide where records go and operations run.

    Attributes:
        ancestors: The programs of the run's ancestors, the top-level one first.
        history: The run's `history=`, if it was given one.
        emit: Publishes an event to the observers and then to the listener.
        is_durable: The records outlive the process, so the run can pause.
        is_local: Operations run in this process, so they can be passed any object.
        scope: What operations get, if they run in this process.
        metadata: The run's `metadata=`, or its top-level run's.
        journal: Holds the run and its children, if a journal does.
        gate: The worker's, if one executes the run.
        wake_at: The Unix time at which a paused run should be continued.
        loop: The event loop that executes the run.
        input_received: Set whenever the inbox gets an entry.
        effect_keys: The steps that are not retry-safe and have started since the claim, and the
            local children that started one.
        restored_keys: The children that had completed in a journal, unknown to this run's log.
    """

    is_durable: bool
    is_local: bool
    scope: OperationScope[Any] | None = None
    journal: Journal | None = None
    gate: EffectGate | None = None
    metadata: Mapping[str, str] = MappingProxyType({})

    def __init__(
        self,
        program: Program,
        log: RunLog,
        info: RunInfo,
        budget: Budget,
        *,
        ancestors: tuple[Program, ...] = (),
        decisions: Mapping[str, Decision] = {},
        observers: Sequence[Observer] = (),
        listener: Emit | None = None,
    ) -> None:
        self.program, self.log, self.info, self.budget = program, log, info, budget
        self.ancestors, self.observers = ancestors, observers
        self.history: Sequence[Message] | None = log.history
        self.wake_at: float | None = None
        self.input_received = asyncio.Event()
        self.effect_keys: set[str] = set()
        self.restored_keys: set[str] = set()
        self._child_wake_times: dict[str, float | None] = {}
        self._decisions = dict(decisions)
        self._listener = listener or ignore_event
        self.emit: Emit = self._publish if observers else self._listener
        self.loop = asyncio.get_running_loop()
        self._timeout = asyncio.timeout_at(budget.deadline)
        self._is_interruptible = self._has_started = False
        self._interruption: Exception | None = None
        for model, usage in log.replies:
            budget.add_reply(model, usage)

    # The interface for programs

    @abstractmethod
    def run_operation[T](
        self, operation: Operation[..., T], /, *args: Any, retry_safe: bool = True
    ) -> Awaitable[T]:
        """Run `operation` without recording it.

        If the process that runs it is lost, it is run again or, unless it is `retry_safe`,
        raises `OutcomeUnknown`.
        """

    async def run_step[R: Record](
        self,
        key: str,
        function: Callable[..., Awaitable[R]],
        /,
        *args: Any,
        intent: Intent | None = None,
        retry_safe: bool = False,
        defer_intent: bool = False,
    ) -> R:
        """The recorded result of the step `key`, or else that of `function(*args)`, recorded.

        A step with an effect has an `intent`, which is committed before it starts, and its result
        is committed before it returns. An intent without a result suspends a durable run as
        "outcome unknown", unless the step is `retry_safe`. Only then may `defer_intent` leave the
        intent to the next commit. An exception from `function` is not recorded.
        """
        if recorded := self.log.results.get(key):
            return recorded  # type: ignore[no-any-return]
        if intent is None:
            return self.record(key, await function(*args))
        try:
            if key in self.log.intents and not retry_safe:
                raise OutcomeUnknown(f"The step {key!r} was interrupted. It may have taken effect.")
            async with self.gate if self.gate and not retry_safe else nullcontext():
                await self._begin_step(key, intent, defer_intent and retry_safe)
                if not retry_safe:
                    self.effect_keys.add(key)
                result = self.record(key, await function(*args))
        except OutcomeUnknown:
            if not self.is_durable:
                raise
            call = self.log.intents[key].call
            pending = PendingCall(call.id, call.name, call.arguments, "outcome unknown")
            raise Suspended([pending]) from None
        await self.commit()
        return result

    async def run_child(
        self,
        key: str,
        child: Program,
        task: tuple[Message, ...],
        *,
        call_id: str,
        name: str,
        untrusted: UntrustedLabel | None = None,
    ) -> RunResult[Any]:
        """Run or continue the child run `<run id>/<key>`, and return it once it has completed.

        It shares this run's journal, options, limits and observers. Its events and pending calls
        appear here under `call_id`. `name` finds `child` through `Program.get_child`.
        `untrusted` is the label of `task`.
        """
        step_key = f"child/{key}"
        if recorded := self.log.results.get(step_key):
            return child.restore_output(recorded.result)
        option_names = ("context",) if "context" in self.log.option_names else ()
        run_id = f"{self.info.run_id}/{key}"
        started = RunStarted(run_id, task, options=option_names, untrusted=untrusted)
        intent = OperationStarted(ToolCall(call_id, name, {"run_id": started.run_id}), key=step_key)
        prefix = f"{call_id}/"
        decisions = {}
        for pending_id, decision in (self.log.decisions | self._decisions).items():
            if pending_id.startswith(prefix):
                decisions[pending_id.removeprefix(prefix)] = decision
                self.take_decision(pending_id)  # A later call with that id needs its own.
        try:
            result = await self._execute_child(child, started, intent, decisions)
        except AgentsKitError as error:
            if (partial := getattr(error, "result", None)) and partial.untrusted:
                self.record(step_key, ChildFinished(untrusted=partial.untrusted))
            raise
        if result.status == "paused":
            pending = [replace(call, id=prefix + call.id) for call in result.pending]
            raise Suspended(pending, self._child_wake_times.pop(step_key, None))
        return result

    def select_variant(self, name: str) -> None:
        """Use `program.get_variant(name)` from here on. No operation may be under way."""
        self.program = self.program.get_variant(name)
        if self.scope:
            self.scope.target = self.program.target

    def create_attempt(self) -> dict[str, Any]:
        """JSON that identifies a new attempt at an effect: its "id", and where it will run."""
        return {"id": os.urandom(16).hex(), "host": get_host_id()}

    async def run_attempt[T](
        self, attempt_id: str, function: Callable[..., Awaitable[T]], /, *args: Any
    ) -> T:
        """Call `function`, so that the attempt's lock is held where its operation runs."""
        with hold_attempt(attempt_id):
            return await function(*args)

    async def locate_attempt(self, attempt: Mapping[str, Any]) -> Mapping[str, Any]:
        """What `create_attempt` returned, with the "host" that the attempt was started on."""
        return attempt

    def has_decision(self, call_id: str) -> bool:
        """Whether a decision on `call_id` has yet to be taken."""
        return call_id in self._decisions or call_id in self.log.decisions

    def take_decision(self, call_id: str) -> Decision | None:
        """The caller's decision on `call_id`, if one applies. The program records its outcome."""
        decision = self._decisions.pop(call_id, None) or self.log.decisions.pop(call_id, None)
        return decision if decision and decision.applies_to(self.log.waiting.get(call_id)) else None

    def record[R: Record](self, key: str, record: R, *, defer: bool = False) -> R:
        """Add `record` to the log, and start to store it unless `defer` leaves that to the next."""
        if record.time:  # An adapter may return one `Done` to several runs.
            record = replace(record)
        # Neither field is part of the record's value, so a new record is stamped without a copy.
        object.__setattr__(record, "key", key)
        object.__setattr__(record, "time", self.get_time())
        self.log.apply(record)
        self._store(record, defer)
        return record

    @abstractmethod
    async def commit(self) -> None:
        """Wait until every record is durable."""

    async def refresh(self) -> None:
        """`commit`, and read any input that has arrived."""
        await self.commit()

    def get_scope(self) -> OperationScope[Any]:
        """The scope in which the run is inspected. Without a local `scope`, it has a `remote`."""
        assert self.scope
        return self.scope

    def get_context(self) -> Any:
        """The run's `context=`, as far as a program may have it."""
        return self.scope.context if self.scope else None

    @property
    def is_cancelled(self) -> bool:
        """Whether `cancel` has ended the run, so that it will never be resumed."""
        return self.log.is_cancelled

    def get_time(self) -> float:
        """The Unix time."""
        return time.time()

    # The run's lifecycle

    async def execute(self) -> RunResult[Any]:
        """Claim the run and execute its program, until it completes or pauses."""
        try:
            async with self._timeout:
                self._is_interruptible = True
                await self._start()
                result = await self._execute_program()
        except BaseException as error:
            if isinstance(error, TimeoutError) and self._timeout.expired():
                seconds = round(self.budget.seconds, 2)
                cause = self._interruption or self.budget.create_limit_error("seconds", seconds)
                await self._fail(cause)
                raise cause from None
            await self._fail(error)
            raise
        await self.emit(RunFinished(result))
        return result

    def receive_input(self, entry: InboxEntry) -> None:
        """Add an entry that is already stored to the inbox."""
        self.log.apply(entry)
        self.input_received.set()
        if self.log.is_cancelled:
            self.interrupt(RunCancelled())

    @property
    def has_ended(self) -> bool:
        """Whether this execution has recorded its end, so that it reads no further input."""
        return bool(self.log.records) and isinstance(self.log.records[-1], RunFinished | RunFailed)

    def interrupt(self, error: Exception) -> None:
        """Cancel whatever is under way, and end the run with `error`."""
        if self._interruption is None:
            self._interruption = error
            if self._is_interruptible and not self._timeout.expired():
                self._timeout.reschedule(0)

    async def _start(self) -> None:
        started = self.log.started
        if self.log.records:
            await self._claim(RunStarted(started.run_id, (), True, options=self.log.option_names))
            messages = self.program.restore_result(self.log).messages
            # A submitted run has only its first record, its input and this claim.
            is_resumed = len(self.log.records) - len(self.log.inbox) > 2
            started = replace(started, messages=messages, resumed=is_resumed)
        else:
            if (task := await self._guard_task(started.messages)) is not started.messages:
                started = replace(started, messages=task)
            await self._claim(started)
        self._has_started = True
        await self.emit(started)

    async def _guard_task(self, task: tuple[Message, ...]) -> tuple[Message, ...]:
        return await self.program.guard_task(self, task)

    async def _execute_program(self) -> RunResult[Any]:
        while True:
            self._check_interruption()
            self.wake_at, input_count = None, len(self.log.inbox)
            result = self._add_totals(await self.program.execute(self))
            if result.status == "completed" and self.log.unread_messages:
                continue
            if result.status == "paused" and prevents_end(self.log.inbox[input_count:], "paused"):
                continue  # The new input may be what it waits for.
            self._set_interruptible(False)  # The work is done, and must not be lost to a deadline.
            finished = RunFinished(replace(result, messages=(), sources=()))
            assert result.status != "limited"  # A limit raises.
            if await self._close(finished, result.status):
                self._check_interruption()
                if result.pending:  # Callers edit the arguments, which the records also hold.
                    result = replace(result, pending=deepcopy(result.pending))
                return result
            self._set_interruptible(True)

    def _set_interruptible(self, is_interruptible: bool) -> None:
        self._is_interruptible = is_interruptible
        if not self._timeout.expired():
            self._timeout.reschedule(self.budget.deadline if is_interruptible else None)

    async def _fail(self, error: BaseException) -> None:
        self._is_interruptible = False
        if isinstance(error, LimitExceeded) or (
            self.ancestors and isinstance(error, AgentsKitError)
        ):
            result = self._add_totals(self.program.restore_result(self.log))
            is_limited = isinstance(error, LimitExceeded)
            vars(error)["result"] = replace(result, status="limited" if is_limited else "failed")
        if isinstance(error, Exception) and not self.ancestors:
            vars(error)["run_id"] = self.info.run_id
            if not isinstance(error, AgentsKitError):
                error.add_note(f"This ended the run {self.info.run_id!r}.")
        if self._has_started:
            notify(self.observers, RunFailed(error), self.info)
        is_cancelled = isinstance(error, asyncio.CancelledError | RunCancelled)
        try:
            if self.log.records:
                await self._close(RunFailed(error), "cancelled" if is_cancelled else "failed")
        except Exception as close_error:
            # The first error is the one to raise. The lease expires by itself.
            logger.info("The end of the run %r was not recorded: %s", self.info.run_id, close_error)

    async def _begin_step(self, key: str, intent: Intent, defer: bool) -> None:
        is_first_attempt = key not in self.log.intents
        intent = self.record(key, intent, defer=defer)
        try:
            if not defer:
                await self.commit()
            self._check_interruption()
            await self.emit(intent)
        except BaseException:
            if is_first_attempt:
                self.record(key, OperationAborted())  # It never started, so its outcome is known.
            raise

    def _record_child_end(self, key: str, result: RunResult[Any] | None, budget: Budget) -> None:
        """Record a completed child's result, and its replies that this log does not have yet."""
        replies = tuple(budget.replies[len(self.log.child_replies.get(key, ())) :])
        result = result if result and result.status == "completed" else None
        if result or replies:
            self.record(key, ChildFinished(result, replies))

    def _create_child_listener(self, call_id: str) -> Emit | None:
        if self._listener is ignore_event:
            return None
        return lambda event: self._listener(Delegated(call_id, event))

    def _check_interruption(self) -> None:
        if self._interruption:
            raise self._interruption

    def _add_totals(self, result: RunResult[Any]) -> RunResult[Any]:
        budget, log = self.budget, self.log
        if log.untrusted_sources and not result.untrusted:
            label = create_label(result.content, log.untrusted_sources, log.given_urls)
            result = replace(result, untrusted=label)
        return replace(result, usage=budget.usage, cost=budget.cost, duration=budget.seconds)

    async def _publish(self, event: Event) -> None:
        notify(self.observers, event, self.info)
        await self._listener(event)

    # The interface for subclasses

    @abstractmethod
    def _store(self, record: Record, defer: bool) -> None:
        """Start to store a record that the log already has."""

    @abstractmethod
    async def _claim(self, started: RunStarted) -> None:
        """Record `started`, and become the run's only worker."""

    @abstractmethod
    async def _close(self, record: RunFinished | RunFailed, status: RunStatus) -> bool:
        """Commit the last record and release the run. `False` if `prevents_end`."""

    @abstractmethod
    async def _execute_child(
        self,
        child: Program,
        started: RunStarted,
        intent: OperationStarted,
        decisions: Mapping[str, Decision],
    ) -> RunResult[Any]:
        """Record `intent`, run the child until it returns or raises, and `_record_child_end`.

        A paused child's `wake_at` goes to `_child_wake_times`, under the intent's key.
        """
