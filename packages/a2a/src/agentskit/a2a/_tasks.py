"""An A2A task as a view of a run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import quote, unquote

from a2a import types
from a2a.types import TaskState
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from pydantic_core import to_json

from agentskit.core import Message, PendingCall, RunFailed, RunResult
from agentskit.runtime.durable import Program, RunCancelled, StoredRun
from agentskit.web import public_message

from ._extensions import PENDING_CALLS_URI, encode_pending_calls
from ._parts import create_json_part, create_text_part, encode_parts

ANSWER_ARTIFACT_ID = "answer"
SETTLED_STATES = TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES
CALLER_KEY, CONTEXT_KEY, MESSAGE_KEY = "a2a.caller", "a2a.context", "a2a.message"
_INCOMPLETE_ANSWERS = {
    "length": "The answer was truncated at the model's output limit.",
    "refusal": "The model refused, or a safety filter stopped it.",
}


@dataclass(frozen=True, slots=True)
class TaskView:
    """The state of a task, whose `id` is its run's.

    Attributes:
        caller: The result of `create_caller_key` for the user who owns it.
        request: The message that started it, as the input guards left it.
        needs_recovery: Its run was interrupted, or is due, and no process executes it.
    """

    id: str
    caller: str
    context_id: str
    message_id: str
    request: Message | None = None
    state: TaskState = TaskState.TASK_STATE_WORKING
    updated_at: float = 0.0
    answer: Sequence[types.Part] = ()
    pending: Sequence[PendingCall] = ()
    error: str = ""
    needs_recovery: bool = False

    @classmethod
    def from_stored_run(cls, stored: StoredRun, program: Program) -> TaskView:
        """The task of a run that was started with `create_run_options`."""
        state, log, now = stored.state, stored.log, time.time()
        context_id, message_id = (unquote(state.metadata[k]) for k in (CONTEXT_KEY, MESSAGE_KEY))
        caller, request = state.metadata[CALLER_KEY], log.started.messages[0]
        view = cls(state.run_id, caller, context_id, message_id, request)
        if state.status == "completed":
            view = view.with_result(stored.restore_result(program))
        elif log.is_cancelled:
            view = view.with_error(RunCancelled())
        elif state.status == "failed":
            failure = next(r for r in reversed(log.records) if isinstance(r, RunFailed))
            view = view.with_error(failure.error)
        elif state.status == "running":
            view = replace(view, needs_recovery=state.lease_until <= now)
        elif state.status == "cancelled" or (state.wake_at is not None and state.wake_at <= now):
            # "cancelled" without an inbox entry means that the server was shut down.
            view = replace(view, needs_recovery=True)
        elif state.status == "paused":
            view = view.with_result(stored.restore_result(program))
        return replace(view, updated_at=state.updated_at)

    def create_run_options(self) -> dict[str, Any]:
        """The options that store the task's identity with its run."""
        context_id, message_id = quote(self.context_id, safe=""), quote(self.message_id, safe="")
        metadata = {CALLER_KEY: self.caller, CONTEXT_KEY: context_id, MESSAGE_KEY: message_id}
        session = create_session(self.caller, self.context_id)
        return {"run_id": self.id, "session": session, "metadata": metadata}

    def with_state(self, state: TaskState, **changes: Any) -> Self:
        """The task after a transition to `state`, now."""
        changes = {"answer": (), "pending": (), "needs_recovery": False, **changes}
        return replace(self, state=state, updated_at=time.time(), **changes)

    def with_result(self, result: RunResult[Any]) -> Self:
        """The task after its run returned. One that waits for a timer or signal is working."""
        if result.pending:
            return self.with_state(TaskState.TASK_STATE_INPUT_REQUIRED, pending=result.pending)
        if result.status != "completed":
            return self.with_state(TaskState.TASK_STATE_WORKING)
        last_parts = result.messages[-1].parts if result.messages else ()
        answer = [part for part in encode_parts(last_parts) if not part.HasField("text")]
        if not isinstance(result.output, str | None):  # `content` may have a Markdown fence.
            answer.insert(0, create_json_part(to_json(result.output, fallback=str).decode()))
        elif result.content or not answer:
            answer.insert(0, create_text_part(result.content))
        if error := _INCOMPLETE_ANSWERS.get(result.finish or ""):  # A2A has no finish reason.
            return self.with_state(TaskState.TASK_STATE_FAILED, answer=answer, error=error)
        return self.with_state(TaskState.TASK_STATE_COMPLETED, answer=answer)

    def with_error(self, error: BaseException) -> Self:
        """The task after its run raised `error`."""
        if isinstance(error, RunCancelled):
            return self.with_state(TaskState.TASK_STATE_CANCELED)
        return self.with_state(TaskState.TASK_STATE_FAILED, error=public_message(error))

    def create_task(self) -> types.Task:
        """The protocol's form of the task."""
        task = types.Task(id=self.id, context_id=self.context_id, status=self._create_status())
        if self.answer:
            task.artifacts.add(artifact_id=ANSWER_ARTIFACT_ID, parts=self.answer)
        if self.request:
            task.history.add(
                message_id=self.message_id,
                context_id=self.context_id,
                task_id=self.id,
                role=types.Role.ROLE_USER,
                parts=encode_parts(self.request.parts),
            )
        return task

    def create_status_update(self) -> types.TaskStatusUpdateEvent:
        """The event that reports `state`."""
        return types.TaskStatusUpdateEvent(
            task_id=self.id, context_id=self.context_id, status=self._create_status()
        )

    def create_answer_update(
        self, parts: Sequence[types.Part], *, append: bool = False
    ) -> types.TaskArtifactUpdateEvent:
        """The event that replaces the answer with `parts`, or appends them."""
        return types.TaskArtifactUpdateEvent(
            task_id=self.id,
            context_id=self.context_id,
            artifact=types.Artifact(artifact_id=ANSWER_ARTIFACT_ID, parts=parts),
            append=append,
            last_chunk=self.state == TaskState.TASK_STATE_COMPLETED,
        )

    def _create_status(self) -> types.TaskStatus:
        status = types.TaskStatus(state=self.state)
        status.timestamp.FromMicroseconds(int(self.updated_at * 1e6))
        if self.pending or self.error:
            message = status.message
            message.message_id = f"{self.id}-{status.timestamp.ToMicroseconds()}"
            message.task_id, message.context_id = self.id, self.context_id
            message.role = types.Role.ROLE_AGENT
            if self.pending:
                message.extensions.append(PENDING_CALLS_URI)
                message.parts.extend(encode_pending_calls(self.pending))
            else:
                message.parts.append(create_text_part(self.error))
        return status


def create_caller_key(user_id: str) -> str:
    """A non-empty ASCII string without "/" that is unique to the user."""
    return f"user:{quote(user_id, safe='', errors='surrogatepass')}"


def create_session(caller: str, context_id: str) -> str:
    """The session of an A2A context. Two callers never share one."""
    return f"a2a/{caller}/{quote(context_id, safe='')}"
