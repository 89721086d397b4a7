"""What a workflow's function calls to make its effects durable."""

import json
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from types import CodeType
from typing import Any, overload

from agentskit.core import (
    ApprovalDecided,
    ApprovalRequested,
    ConfigError,
    ConflictError,
    LimitExceeded,
    Message,
    OperationFinished,
    OperationStarted,
    OutcomeUnknown,
    PendingCall,
    RunResult,
    Runtime,
    StorageError,
    ToolCall,
    UntrustedLabel,
    codec,
)

from .._inner_calls import create_digest
from .._tool_operations import confirm_call
from ..durable import (
    Decision,
    StepExecutor,
    Suspended,
    create_start_event,
    get_program,
    label_child_task,
    run_tracked_step,
)
from ._branches import Branches, RunAborted
from ._exceptions import decode_exception, encode_exception
from ._step import CONTEXT_PLACEHOLDER, Step, call_step
from ._step_effects import reconcile_step
from ._values import encode_argument


class WorkflowContext:
    """The first argument of a workflow's function.

    Each method takes a key that is unique in the run. When the run is resumed, the function is
    called again, and a key that has completed returns its recorded result at once. So the function
    itself must do no I/O, and take the time or a random value only from a step.

    Attributes:
        run_id: The id of this run.
    """

    def __init__(self, executor: StepExecutor, branches: Branches) -> None:
        self.run_id = executor.info.run_id
        self._executor, self._branches = executor, branches
        self._used_keys: set[str] = set()
        self._steps: dict[int, Step[..., Any]] = {}
        self._signal_counts = Counter[str]()
        self._signal_cursors = Counter[str]()  # By name: no earlier inbox entry is unconsumed.
        self._consumed_signals = {
            record.value
            for key, record in executor.log.results.items()
            if key.startswith("step/signal:") and not record.is_error
        }
        self.child_failures: dict[str, Exception] = {}

    @property
    def context(self) -> Any:
        """The run's `context=`. With Temporal's `context_for`, it can only be passed to steps."""
        return self._executor.get_context()

    @overload
    async def run_step[R](
        self, key: str, function: Callable[..., Awaitable[R]], /, *args: Any
    ) -> R: ...
    @overload
    async def run_step[R](self, key: str, function: Callable[..., R], /, *args: Any) -> R: ...
    async def run_step(self, key: str, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call `function(*args)` once, and return its result as its return type.

        Its exception is recorded and raised here, on replay too. A function without `@step` is
        not retry-safe. A recorded key with other arguments ends the run with `ConflictError`.
        """
        self._reserve_key(key)
        if not isinstance(target := function, Step):
            target = self._steps.get(id(function)) or self._steps.setdefault(
                id(function), Step(function)
            )
        scope = self._executor.scope
        call = ToolCall(key, target.name, self._encode_arguments(target, args))
        attempt = partial(self._attempt_step, target, call, args)
        record, value = await self._branches.run_attempts(f"step/{key}", attempt)
        if record.is_error:
            original = scope and scope.cache.pop(f"exception/{key}", None)
            raise original or decode_exception(record.value)
        return value

    async def run_agent[Output](
        self, key: str, agent: Runtime[Output], task: Any, /
    ) -> RunResult[Output]:
        """Run an agent or another workflow as a child run, until it completes.

        It shares this run's journal, context and limits, and its pending calls are this run's.
        Its failure is raised here. If that ends this run, a resume continues the child.
        """
        self._reserve_key(key)
        child = get_program(agent)
        messages = create_start_event(child.create_task(task), {}).messages
        digest = create_digest(child.name, *map(codec.dumps, messages))
        rank_key = f"step/{key}" if f"step/{key}" in self._executor.log.results else f"child/{key}"

        async def attempt() -> RunResult[Output]:
            executor, results = self._executor, self._executor.log.results
            recorded = results.get(f"task/{key}") or executor.record(
                f"task/{key}", OperationFinished(digest), defer=True
            )
            if recorded.value != digest:
                raise RunAborted(_create_changed_error(key, "another agent or task"))
            if failure := results.get(f"step/{key}"):
                raise self.child_failures.setdefault(key, decode_exception(failure.value))
            try:
                name, label = f"{child.kind}:{child.name}", self._label_task(messages)
                return await executor.run_child(
                    key, child, messages, call_id=key, name=name, untrusted=label
                )
            except (ConfigError, ConflictError, StorageError) as error:
                raise RunAborted(error) from None
            except Exception as error:
                try:
                    executor.budget.check_limits()
                except (LimitExceeded, ConfigError) as limit_error:
                    raise RunAborted(limit_error) from None
                executor.record(f"step/{key}", OperationFinished(encode_exception(error), True))
                raise self.child_failures.setdefault(key, error) from error.__cause__

        return await self._branches.run_attempts(rank_key, attempt)

    async def request_approval(self, key: str, question: str, /) -> bool:
        """Wait for a person's decision. The pending call's id is `key`."""
        self._reserve_key(key)
        executor, pending = (
            self._executor,
            PendingCall(key, "request_approval", {"question": question}),
        )

        async def attempt() -> bool:
            request = executor.log.results.get(f"approval-request/{key}")
            if request and request.call.arguments != pending.arguments:
                raise RunAborted(_create_changed_error(key, "another question"))
            if recorded := executor.log.results.get(f"approval/{key}"):
                return bool(recorded.approved)
            if request is None:
                await executor.emit(
                    executor.record(f"approval-request/{key}", ApprovalRequested(pending))
                )
            if decision := executor.take_decision(key):
                if decision.kind == "approve" and decision.value is not None:
                    raise Suspended([replace(pending, error="A question cannot be edited.")])
                is_approved = decision.kind == "approve" or decision.value is True
            elif executor.is_durable:
                raise Suspended([pending])
            else:
                is_approved = await executor.run_operation(confirm_call, pending) is True
            decided = executor.record(f"approval/{key}", ApprovalDecided(key, is_approved))
            await self._commit()
            await executor.emit(decided)
            return is_approved

        return await self._branches.run_attempts(f"approval/{key}", attempt)

    async def sleep_for(self, key: str, seconds: float, /) -> None:
        """Wait until `seconds` after this was first reached. A minute or more pauses the run."""
        _check_seconds("seconds", seconds)
        self._reserve_key(key)

        async def attempt() -> None:
            if f"step/{key}" not in self._executor.log.results:
                if (deadline := self._get_deadline(key, seconds)) > self._executor.get_time():
                    raise Suspended(wake_at=deadline)
                self._executor.record(f"step/{key}", OperationFinished())

        await self._branches.run_attempts(f"step/{key}", attempt)

    async def wait_for_signal(self, name: str, /, *, timeout: float | None = None) -> Any:
        """The value of the next signal called `name`, which may have been sent already.

        Unless `timeout` is under a minute, the run pauses. At the timeout it raises `TimeoutError`.
        """
        executor = self._executor
        if not executor.is_durable:
            raise ConfigError("Only a workflow with a journal= can receive signals.")
        _check_seconds("timeout", timeout or 0)
        self._signal_counts[name] += 1
        key = f"signal:{name}:{self._signal_counts[name]}"
        self._reserve_key(key)

        async def attempt() -> OperationFinished:
            if recorded := executor.log.results.get(f"step/{key}"):
                return recorded  # type: ignore[no-any-return]
            deadline = None if timeout is None else self._get_deadline(key, timeout)
            index = self._find_signal(name, deadline)
            if index is None and (deadline is None or deadline > executor.get_time()):
                raise Suspended(wake_at=deadline)
            if index is None:
                # A signal that was sent in time may not have been read yet.
                await self._commit(refresh=True)
                index = self._find_signal(name, deadline)
            self._consumed_signals.add(index)
            record = executor.record(f"step/{key}", OperationFinished(index, index is None))
            await self._commit()
            return record

        record = await self._branches.run_attempts(f"step/{key}", attempt)
        if record.is_error:
            raise TimeoutError(f"No signal {name!r} came within {timeout:g} s.")
        return json.loads(json.dumps(executor.log.inbox[record.value].value))

    async def _attempt_step(
        self, target: Step[..., Any], call: ToolCall, args: Any
    ) -> tuple[OperationFinished, Any]:
        executor, key = self._executor, f"step/{call.id}"
        intent = executor.log.intents.get(key)
        try:
            if intent and not _has_same_arguments(intent.call, call):
                raise _create_changed_error(call.id, "other arguments")
            if intent and (decision := executor.take_decision(call.id)):
                executor.record(key, _convert_decision(target, call.id, decision))
                await executor.commit()
            is_new = key not in executor.log.results
            packed: tuple[Any, Any] = target, args
            if is_new and not executor.is_local:
                packed = target._pack_call(args, executor.program.target)
            run_step: Callable[..., Awaitable[OperationFinished]]
            if target.reconcile or target.undo:
                query = partial(executor.run_operation, reconcile_step, call.id, *packed)
                reconcile = query if target.reconcile else None
                run_step = partial(run_tracked_step, executor, reconcile=reconcile)
            else:
                run_step = partial(executor.run_step, defer_intent=True)
            record = await run_step(
                key,
                partial(executor.run_operation, retry_safe=target.retry_safe),
                call_step,
                call.id,
                *packed,
                intent=OperationStarted(call),
                retry_safe=target.retry_safe,
            )
            if is_new:
                await executor.emit(record)
                self._check_arguments_unchanged(target, call, args)
            return record, None if record.is_error else _decode_result(
                target, call.id, record.value
            )
        except OutcomeUnknown:
            raise  # Without a journal the run cannot pause, so the workflow decides.
        except Exception as error:
            raise RunAborted(error) from None

    def _label_task(self, task: Sequence[Message]) -> UntrustedLabel | None:
        """The function may have put any earlier child's answer in `task`."""
        log = self._executor.log
        if not log.untrusted_sources:
            return None
        literals = _list_literals(getattr(self._executor.program.target.function, "__code__", None))
        text = "\n".join(message.text for message in task)
        return label_child_task(log, text, log.untrusted_sources, literals)

    def _encode_arguments(self, target: Step[..., Any], args: Sequence[Any]) -> dict[str, Any]:
        names, context = target.parameter_names, self.context
        return {
            names[index] if index < len(names) else str(index): (
                CONTEXT_PLACEHOLDER
                if value is context and value is not None
                else encode_argument(value)
            )
            for index, value in enumerate(args)
        }

    def _check_arguments_unchanged(
        self, target: Step[..., Any], call: ToolCall, args: Sequence[Any]
    ) -> None:
        """Raise if the step has mutated an argument, which a replay would not do again."""
        if self._executor.is_durable and self._executor.is_local:
            for name, value in self._encode_arguments(target, args).items():
                if value != call.arguments[name]:
                    raise ConfigError(
                        f"The argument {name!r} was mutated while the step {call.id!r} ran. Its "
                        "result is recorded, but a resume sees the argument as it was before. "
                        "Return the new value from the step, or pass it a copy."
                    )

    async def _commit(self, refresh: bool = False) -> None:
        try:
            await (self._executor.refresh() if refresh else self._executor.commit())
        except Exception as error:
            raise RunAborted(error) from None

    def _get_deadline(self, key: str, seconds: float) -> float:
        executor = self._executor
        timer = executor.log.results.get(f"timer/{key}")
        timer = timer or executor.record(
            f"timer/{key}", OperationFinished(executor.get_time() + seconds)
        )
        return float(timer.value)

    def _find_signal(self, name: str, deadline: float | None) -> int | None:
        inbox = self._executor.log.inbox
        for index in range(self._signal_cursors[name], len(inbox)):
            entry, self._signal_cursors[name] = inbox[index], index
            is_match = entry.kind == "signal" and entry.name == name
            if is_match and index not in self._consumed_signals:
                return index if deadline is None or entry.time <= deadline else None
        return None

    def _reserve_key(self, key: str) -> None:
        if not isinstance(key, str) or not key:
            raise ConfigError(f"A step's key is a non-empty string, not {key!r}.")
        if key in self._used_keys:
            raise ConfigError(
                f"The key {key!r} is used twice in this run. In a loop, put the index in the key."
            )
        self._used_keys.add(key)


def _list_literals(constant: object) -> list[str]:
    """The string literals in a code object, and in the functions that it defines."""
    items = constant.co_consts if isinstance(constant, CodeType) else constant
    if isinstance(items, tuple):
        return [text for item in items for text in _list_literals(item)]
    return [constant] if isinstance(constant, str) else []


def _check_seconds(parameter: str, value: object) -> None:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ConfigError(f"{parameter} must be a finite number of seconds, not {value!r}.")


def _has_same_arguments(recorded: ToolCall, call: ToolCall) -> bool:
    """Parameter names may change. An argument may be the context in only one of two processes."""
    return len(recorded.arguments) == len(call.arguments) and all(
        old == new or CONTEXT_PLACEHOLDER in (old, new)
        for old, new in zip(recorded.arguments.values(), call.arguments.values(), strict=True)
    )


def _convert_decision(target: Step[..., Any], key: str, decision: Decision) -> OperationFinished:
    value = decision.value
    if decision.kind == "deny":
        value = OutcomeUnknown(
            f"The step {key!r} was interrupted, and was not run again. {value}".strip()
        )
    if isinstance(value, Exception):
        return OperationFinished(encode_exception(value), is_error=True)
    if target.result_codec.annotation in (None, type(None)):
        value = None  # Any result, such as a chat's note, only confirms the effect.
    data = target.result_codec.encode(value)
    _decode_result(target, key, data)  # A result that misfits must not be recorded.
    return OperationFinished(data)


def _decode_result(target: Step[..., Any], key: str, data: Any) -> Any:
    try:
        return target.result_codec.decode(data)
    except ValueError as error:
        raise ConfigError(
            f"The result of the step {key!r} does not fit the return type of {target.name!r}. "
            f"Correct the type or the result, and resume the run. {error}"
        ) from None


def _create_changed_error(key: str, difference: str) -> ConflictError:
    return ConflictError(
        f"The key {key!r} was recorded with {difference}, so the workflow's code has changed or is "
        "not deterministic. Resume the run with its original code; nothing is lost."
    )
