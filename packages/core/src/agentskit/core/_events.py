"""What a run reports while it goes, and what it returns."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ._errors import AgentsKitError
from ._messages import Document, Message, ToolCall, ToolResult, UntrustedLabel
from ._requests import (
    Finish,
    ReasoningDelta,
    Record,
    Request,
    TextDelta,
    ToolCallDelta,
    Usage,
)

RunStatus = Literal["queued", "running", "paused", "completed", "failed", "cancelled"]


@dataclass(frozen=True, slots=True)
class PendingCall:
    """A call that waits for the caller.

    The reason is "approval" for a gated tool, "external" for a tool with no function, and
    "outcome unknown" for one that was started and never reported back. `error` says why
    the last `resume(arguments=)` for this call was rejected. `new_targets` are those that the user
    did not name, in a call that was made after the content of `untrusted_sources` had come in.
    """

    id: str
    name: str
    arguments: Mapping[str, Any]
    reason: Literal["approval", "external", "outcome unknown"] = "approval"
    error: str = ""
    new_targets: tuple[str, ...] = ()
    untrusted_sources: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ChatTurn:
    """Marks a run as a turn of a `ChatController`, and says where the turn belongs.

    Attributes:
        version: The version of the session's history when the turn began.
        edit_index: For an edit, the index of the first stored message that the turn replaces.
    """

    version: int
    edit_index: int | None = None


@dataclass(frozen=True, slots=True)
class RunResult[Output]:
    """What a run has done.

    Attributes:
        content: The text of the last reply.
        output: The validated answer, or the text if no type was asked for. It is `None` until
            the run has completed.
        messages: This run's turn: the task, then every reply and tool result.
        status: `run` returns "completed" or "paused". "limited" appears on
            `LimitExceeded.result`, and the journal's other statuses in `Runtime.list_open_turns`.
        steps: The number of model replies.
        usage: Tokens spent, by delegates too.
        duration: Seconds spent running, not counting pauses.
        finish: Why the last reply ended; "length" means that it was cut short.
        pending: The calls that a paused run waits for.
        sources: What the retriever found.
        cost: The price of `usage`, if the agent has a pricing function.
        chat_turn: The run's option of that name.
        untrusted: Set if untrusted content came in during this run, or with its task.
        agent_name: The agent that has the conversation: after a handoff, not the one that was run.
        queued: The steering messages that an unfinished run has yet to read.
    """

    run_id: str
    content: str = ""
    output: Output = None  # type: ignore[assignment]
    messages: tuple[Message, ...] = ()
    status: RunStatus | Literal["limited"] = "completed"
    steps: int = 0
    usage: Usage = Usage()
    duration: float = 0.0
    finish: Finish | None = None
    pending: tuple[PendingCall, ...] = ()
    sources: tuple[Document, ...] = ()
    cost: float | None = None
    chat_turn: ChatTurn | None = None
    agent_name: str = ""
    untrusted: UntrustedLabel | None = None
    queued: tuple[Message, ...] = ()

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """Every call that the model made, in order."""
        return tuple(call for message in self.messages for call in message.tool_calls)


class LimitExceeded(AgentsKitError):
    """A run reached a `limit`: "steps", "tokens", "cost" or "seconds".

    `result` holds the work so far.
    """

    def __init__(self, message: str, result: RunResult[Any] | None = None, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit
        # Optional in the signature only so that pickle can rebuild the error.
        self.result: RunResult[Any] = result  # type: ignore[assignment]


@dataclass(frozen=True, slots=True)
class RunInfo:
    """Which run an observed event belongs to.

    A delegate's run has a `parent`, and the `call_id` that started it there.
    """

    run_id: str
    session: str | None = None
    agent: str = "agent"
    model: str = ""
    parent: RunInfo | None = None
    call_id: str | None = None


@dataclass(frozen=True, slots=True)
class RunStarted(Record):
    """A run's first event. `messages` is its turn so far: the task, or more when `resumed`.

    `history` and `chat_turn` are the run's options of those names. `options` names those that
    cannot be stored, such as "context", so that a resume without them can be refused. `digest`
    identifies the task as it was before an input guard rewrote it. `untrusted` is set for a child
    run whose task was written after untrusted content had come in.
    """

    run_id: str
    messages: tuple[Message, ...]
    resumed: bool = False
    history: tuple[Message, ...] | None = None
    options: tuple[str, ...] = ()
    chat_turn: ChatTurn | None = None
    digest: str = ""
    untrusted: UntrustedLabel | None = None


@dataclass(frozen=True, slots=True)
class Retrieved(Record):
    """The retriever has answered."""

    sources: tuple[Document, ...]


@dataclass(frozen=True, slots=True)
class StepStarted(Record):
    """The model is being called. A step starts again if its request overflowed the window."""

    step: int
    request: Request


@dataclass(frozen=True, slots=True)
class ApprovalRequested(Record):
    """A gated call needs a yes."""

    call: PendingCall


@dataclass(frozen=True, slots=True)
class ApprovalDecided(Record):
    """A gated call was approved or denied."""

    call_id: str
    approved: bool


@dataclass(frozen=True, slots=True)
class ToolStarted(Record):
    """A call is about to take effect. In a journal, this is its intent."""

    call: ToolCall


@dataclass(frozen=True, slots=True)
class ToolProgress:
    """A running tool has yielded a value that is not its result."""

    call_id: str
    value: Any


@dataclass(frozen=True, slots=True)
class ToolFinished(Record):
    """A call has its result. A refused or invalid call finishes without having started."""

    result: ToolResult


@dataclass(frozen=True, slots=True)
class Corrected(Record):
    """The answer was not valid, and `message` shows the model its mistake."""

    message: Message


@dataclass(frozen=True, slots=True)
class MessageReceived(Record):
    """A steering `message` from `send_message` has joined the turn, before a model call."""

    message: Message


@dataclass(frozen=True, slots=True)
class Compacted(Record):
    """From here on, requests hold `summary` in place of their first `dropped` messages.

    `usage` and `model` are the summariser's. Stored history stays whole.
    """

    dropped: int
    summary: str = ""
    usage: Usage = Usage()
    model: str = ""


@dataclass(frozen=True, slots=True)
class PlanUpdated(Record):
    """The model has written or ticked off its plan: each step's text, and whether it is done."""

    steps: tuple[tuple[str, bool], ...]


@dataclass(frozen=True, slots=True)
class AgentActivated(Record):
    """The following events are those of the agent `name`, which uses `model`.

    It follows a handoff, and the start of a run or resume that an earlier handoff still governs.
    """

    name: str
    model: str = ""


@dataclass(frozen=True, slots=True)
class Delegated:
    """An event of the delegate that serves `call_id`. The wrapping keeps its text apart."""

    call_id: str
    event: Event


@dataclass(frozen=True, slots=True)
class OperationStarted(Record):
    """The intent of a step that is not a tool call, such as a workflow's or a pipeline's."""

    call: ToolCall


@dataclass(frozen=True, slots=True)
class OperationFinished(Record):
    """The result of a step that has no record type of its own. `value` is JSON."""

    value: Any = None
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class OperationAborted(Record):
    """The step's intent is void: it did not take effect, so it may run again."""


@dataclass(frozen=True, slots=True)
class ChildFinished(Record):
    """A child run has returned or raised. `result` is set only if it completed.

    `replies` holds the model and usage of each reply since the child's previous such record.
    `untrusted` is the label of a child that has raised, whose error may quote its model.
    """

    result: RunResult[Any] | None = None
    replies: tuple[tuple[str, Usage], ...] = ()
    untrusted: UntrustedLabel | None = None


@dataclass(frozen=True, slots=True)
class InboxEntry(Record):
    """Input to a run from outside; see `Journal.append_input`. `value` is JSON."""

    kind: Literal["cancel", "decision", "message", "signal"]
    name: str = ""
    value: Any = None


@dataclass(frozen=True, slots=True)
class RunFinished(Record):
    """The last event of a run that completed or paused."""

    result: RunResult[Any]


@dataclass(frozen=True, slots=True)
class RunFailed(Record):
    """What observers get last from a run that raised or was cancelled. A stream raises instead."""

    error: BaseException


Event = Record | TextDelta | ReasoningDelta | ToolCallDelta | ToolCall | ToolProgress | Delegated

# Reports one event. It may wait for a slow listener.
Emit = Callable[[Event], Awaitable[None]]
