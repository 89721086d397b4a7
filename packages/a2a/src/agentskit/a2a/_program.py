"""A remote task as a durable program.

Round `n` has the steps `send/n`, which records the task's id, and `wait/n`, which records the
state that it settled in. If that requires input, the decisions are recorded and sent in round
`n + 1`.
"""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import (
    AuthenticationError,
    BadRequestError,
    Journal,
    Message,
    Observer,
    OperationAborted,
    OperationFinished,
    OperationStarted,
    PendingCall,
    ProviderError,
    RateLimitError,
    RunResult,
    Text,
    ToolCall,
    UntrustedLabel,
    codec,
)
from agentskit.core.steps import logger, result_of
from agentskit.runtime.durable import Operation, Program, RunLog, StepExecutor, Suspended

from ._connection import MAX_ERROR_LENGTH, Connection
from ._extensions import DEDUPLICATION_URI, PENDING_CALLS_URI
from ._input import collect_decisions, collect_text
from ._operations import (
    TRACKER_KEY,
    Envelope,
    Preparation,
    cancel_a2a_task,
    prepare_a2a_task,
    send_a2a_message,
    wait_for_a2a_task,
)
from ._tracker import TaskOutcome
from ._transport import ConnectError

CANCEL_TIMEOUT_SECONDS = 5.0
MAX_ROUNDS = 100
_COMPLETED, _INPUT_REQUIRED = "TASK_STATE_COMPLETED", "TASK_STATE_INPUT_REQUIRED"
_NOT_ACCEPTED_ERRORS = (AuthenticationError, BadRequestError, ConnectError, RateLimitError)


class RemoteProgram(Program):
    """The program of a `RemoteAgent`."""

    kind = "a2a"
    target: Connection

    def __init__(
        self, name: str, target: Connection, journal: Journal | None, observers: Sequence[Observer]
    ) -> None:
        self.name, self.target, self.journal, self.observers = name, target, journal, observers

    async def execute(self, executor: StepExecutor) -> RunResult[Any]:
        """See `Program`."""
        started = executor.log.started
        try:
            answer = await self._run_rounds(executor)
        except Suspended as suspension:
            pending = tuple(suspension.pending)
            result: RunResult[Any] = RunResult(started.run_id, status="paused", pending=pending)
            return replace(result, messages=started.messages, chat_turn=started.chat_turn)
        except Exception, asyncio.CancelledError:
            if executor.is_cancelled or not executor.is_durable:  # Nothing can resume the run.
                await _abandon_task(executor)
            raise
        finally:
            if executor.scope and (tracker := executor.scope.cache.pop(TRACKER_KEY, None)):
                await tracker.aclose()
        executor.record("answer", OperationFinished(codec.encode(answer)), defer=True)
        result = self.restore_result(executor.log)
        return replace(result, output=result.content, chat_turn=started.chat_turn)

    def restore_result(self, log: RunLog) -> RunResult[Any]:
        """See `Program`."""
        if not (record := log.results.get("answer")):
            return RunResult(log.started.run_id, messages=log.started.messages)
        answer: Message = codec.decode(record.value)
        messages, label = (*log.started.messages, answer), UntrustedLabel((self.name,))
        return RunResult(log.started.run_id, answer.text, messages=messages, untrusted=label)

    async def cancel_remote_task(self, log: RunLog, context: Any) -> None:
        """See `Program`."""
        if task_id := get_task_id(log):
            await self.target.cancel_task(task_id, context)

    async def aclose(self) -> None:
        """See `Program`."""
        await self.target.aclose()

    async def _run_rounds(self, executor: StepExecutor) -> Message:
        preparation: Preparation = await _run_step(executor, "prepare", prepare_a2a_task)
        extensions = [DEDUPLICATION_URI] if preparation["deduplicates"] else []
        content, context_id = _create_request(executor)
        envelope = Envelope(message_id="", task_id="", context_id=context_id, extensions=extensions)
        for index in range(MAX_ROUNDS):
            envelope["message_id"] = f"{preparation['nonce']}-{index}"
            task_id, outcome = await self._send_message(executor, index, envelope, content)
            outcome = outcome or await _run_step(
                executor, f"wait/{index}", wait_for_a2a_task, task_id
            )
            message: Message = codec.decode(outcome["message"])
            if outcome["state"] == _COMPLETED:
                return message
            if outcome["state"] != _INPUT_REQUIRED:
                raise self._create_task_error(outcome["state"], message.text)
            envelope = Envelope(
                message_id="", task_id=task_id, context_id="", extensions=extensions
            )
            if calls := [PendingCall(**fields) for fields in outcome["pending"]]:
                content = Message.user(await collect_decisions(executor, index, calls))
                envelope["extensions"] = [*extensions, PENDING_CALLS_URI]
            elif reply := await collect_text(executor, index, message.text):
                content = reply
            else:
                await _abandon_task(executor)
                raise self._create_task_error(_INPUT_REQUIRED, message.text)
        await _abandon_task(executor)
        raise ProviderError(f"The remote agent {self.name!r} required input {MAX_ROUNDS} times.")

    async def _send_message(
        self, executor: StepExecutor, index: int, envelope: Envelope, content: Message
    ) -> tuple[str, TaskOutcome | None]:
        key = f"send/{index}"
        call = ToolCall(f"send_{index}", "send_message", {"message_id": envelope["message_id"]})
        if decision := executor.take_decision(call.id):  # Its outcome was unknown.
            is_result = decision.kind == "result" and not isinstance(decision.value, Exception)
            message = Message.assistant(*result_of(call, decision.value).parts)
            state = _COMPLETED if is_result else "TASK_STATE_CANCELED"
            outcome = TaskOutcome(state=state, message=codec.encode(message), pending=[])
            executor.record(key, OperationFinished([envelope["task_id"], outcome]))
        retry_safe = DEDUPLICATION_URI in envelope["extensions"]

        async def send() -> OperationFinished:
            try:
                value = await executor.run_operation(
                    send_a2a_message, envelope, content, executor.is_local, retry_safe=retry_safe
                )
            except _NOT_ACCEPTED_ERRORS:
                executor.record(key, OperationAborted())
                raise
            return OperationFinished(list(value))

        intent = OperationStarted(call)
        record = await executor.run_step(key, send, intent=intent, retry_safe=retry_safe)
        task_id, recorded_outcome = record.value
        return task_id, recorded_outcome

    def _create_task_error(self, state: str, text: str) -> ProviderError:
        error_type = AuthenticationError if state == "TASK_STATE_AUTH_REQUIRED" else ProviderError
        state = state.removeprefix("TASK_STATE_").lower().replace("_", "-")
        message = f"The task of the remote agent {self.name!r} stopped in the state {state!r}."
        return error_type(f"{message} {text[:MAX_ERROR_LENGTH]}".strip())


def get_task_id(log: RunLog) -> str:
    """The id of the run's remote task, or "" if it is not known."""
    return str(record.value[0]) if (record := log.results.get("send/0")) else ""


async def _run_step(
    executor: StepExecutor, key: str, operation: Operation[..., Any], *args: Any
) -> Any:
    async def run() -> OperationFinished:
        return OperationFinished(await executor.run_operation(operation, *args))

    return (await executor.run_step(key, run)).value


def _create_request(executor: StepExecutor) -> tuple[Message, str]:
    """The first message and its context id. A2A takes one message, so history is quoted in it."""
    *earlier, last = [*(executor.history or ()), *executor.log.started.messages]
    quotes = [Text(f"{message.role}: {message.text}\n\n") for message in earlier if message.text]
    session = executor.info.session
    has_context = session is not None and executor.history is None and not executor.ancestors
    context_id = str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(session))) if has_context else ""
    return Message.user(*quotes, *last.parts), context_id


async def _abandon_task(executor: StepExecutor) -> None:
    """Cancel the remote task. Cancellation of this call waits until the request has ended.

    A cancelled child run is interrupted twice: by its own inbox, and by its parent.
    """
    if task_id := get_task_id(executor.log):
        request = asyncio.create_task(_request_cancellation(executor, task_id))
        try:
            await asyncio.shield(request)
        finally:
            await asyncio.shield(request)


async def _request_cancellation(executor: StepExecutor, task_id: str) -> None:
    """A failure is logged, so that it does not replace the run's error."""
    try:
        async with asyncio.timeout(CANCEL_TIMEOUT_SECONDS):
            await executor.run_operation(cancel_a2a_task, task_id)
    except (ProviderError, TimeoutError) as error:
        logger.warning("The remote task %r was not cancelled: %r", task_id, error)
