"""A workflow: an async function as a durable program, and as a `Runtime`."""

import inspect
import json
from annotationlib import Format
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any, Protocol, Unpack, overload

from pydantic_core import to_jsonable_python

from agentskit.core import (
    ConfigError,
    Journal,
    Message,
    Observer,
    OperationAborted,
    ResumeOptions,
    RunOptions,
    RunResult,
    RunStream,
    TextDelta,
)

from .._blocking import run_blocking
from .._open_turns import list_open_turns
from ..durable import (
    Inspection,
    InspectionPurpose,
    Limits,
    OperationScope,
    Program,
    RunLog,
    RunManager,
    StepExecutor,
    Suspended,
    check_observers,
    check_option_names,
    list_paused_results,
    resume_run,
    send_signal,
    start_run,
)
from ._branches import Branches
from ._context import WorkflowContext
from ._inspection import inspect_steps
from ._undo import FAILURE_KEY, undo_and_raise
from ._values import ValueCodec, read_type_hints

type Body[Output] = (
    Callable[[WorkflowContext, Any], Awaitable[Output]]
    | Callable[[WorkflowContext], Awaitable[Output]]
)


@dataclass(frozen=True, eq=False, repr=False)
class Workflow[Output](RunManager[RunResult[Output]]):
    """An async function whose runs are durable. It implements `agentskit.core.Runtime`.

    Attributes:
        function: Takes a `WorkflowContext` and, optionally, the run's input.
        name: Owns its runs in the journal. By default it is the function's name.
        limits: Limits on tokens, cost and seconds, which include its children.
        children: For Temporal's workers, the agents and workflows that it runs without referring
            to them by a global or closure variable.
        undo_on_failure: If the function raises, reverse the run's effects as `undo_run` does. The
            exception is then raised with an `undo_report`, and the run cannot be resumed.
    """

    function: Body[Output]
    _: KW_ONLY
    name: str = ""
    journal: Journal | None = None
    limits: Limits = Limits()
    observers: Sequence[Observer] = ()
    children: Sequence[Any] = ()
    undo_on_failure: bool = False

    memory = None

    def __post_init__(self) -> None:
        if not inspect.iscoroutinefunction(self.function) or len(self._parameter_names) not in {
            1,
            2,
        }:
            raise ConfigError(
                "A workflow is an `async def` function of a WorkflowContext and at most one input. "
                "Put several inputs in a dataclass."
            )
        object.__setattr__(self, "name", self.name or self.function.__name__)

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r}>"

    async def run(self, task: Any = None, /, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """Run until the function returns, or until every branch waits.

        `task` is validated as the function's input. A run that waits only for timers and signals
        is "paused" with no `pending` calls; a `Worker` continues it, and so does `resume`.
        """
        check_option_names(options, "run", RunOptions)
        return await start_run(self._program, task, options)

    def stream(self, task: Any = None, /, **options: Unpack[RunOptions]) -> RunStream[Output]:
        """`run`, with its events. Those of its children arrive as `Delegated`."""
        check_option_names(options, "run", RunOptions)
        if options.get("chat_turn"):
            options.pop("history", None)  # It is unused, and a `Worker` could not supply it again.
        return RunStream(partial(start_run, self._program, task, options))

    def run_sync(self, task: Any = None, /, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """`run`, for code that is not async."""
        return run_blocking(self.run(task, **options))

    async def resume(self, run_id: str, /, **options: Unpack[ResumeOptions]) -> RunResult[Output]:
        """Continue a run in any process, without repeating a completed step."""
        check_option_names(options, "resume", ResumeOptions)
        return await resume_run(self._program, run_id, options)

    def resume_stream(self, run_id: str, /, **options: Unpack[ResumeOptions]) -> RunStream[Output]:
        """`resume`, with its events."""
        check_option_names(options, "resume", ResumeOptions)
        return RunStream(partial(resume_run, self._program, run_id, options))

    def resume_sync(self, run_id: str, /, **options: Unpack[ResumeOptions]) -> RunResult[Output]:
        """`resume`, for code that is not async."""
        return run_blocking(self.resume(run_id, **options))

    async def paused(self, session: str | None = None) -> list[RunResult[Output]]:
        """This workflow's paused runs, newest first."""
        return await list_paused_results(self._program, session)

    async def list_open_turns(self, session: str, /) -> list[RunResult[Output]]:
        """What a chat shows after the session's history; see `agentskit.core.Runtime`."""
        return await list_open_turns(self._program, session, has_memory=False)

    async def send_signal(self, run_id: str, name: str, value: Any = None, /) -> None:
        """Durably send `value`, as JSON, to the run's next `wait_for_signal(name)`."""
        await send_signal(self._program, run_id, name, encode_signal(name, value))

    @cached_property
    def _parameter_names(self) -> list[str]:
        return [*inspect.signature(self.function, annotation_format=Format.FORWARDREF).parameters]

    @cached_property
    def _program(self) -> Program:
        return WorkflowProgram(self, self._parameter_names[1:])


class _WorkflowDecorator(Protocol):
    def __call__[Output](self, function: Body[Output], /) -> Workflow[Output]: ...


@overload
def workflow[Output](function: Body[Output], /) -> Workflow[Output]: ...
@overload
def workflow(
    *,
    name: str = ...,
    journal: Journal | None = ...,
    limits: Limits = ...,
    observers: Sequence[Observer] = ...,
    children: Sequence[Any] = ...,
    undo_on_failure: bool = ...,
) -> _WorkflowDecorator: ...
def workflow(function: Any = None, /, **options: Any) -> Any:
    """Make a `Workflow` from an async function."""
    return partial(Workflow, **options) if function is None else Workflow(function, **options)


class WorkflowProgram(Program):
    """The program of a `Workflow`. Its input and output are stored as the text of messages."""

    kind = "workflow"

    def __init__(self, target: Workflow[Any], input_names: Sequence[str]) -> None:
        self.target, self.name, self.journal = target, target.name, target.journal
        check_observers(target.observers)
        self.limits, self.observers = target.limits, target.observers
        hints = read_type_hints(target.function)
        self._input_codecs = [ValueCodec(hints.get(name, Any)) for name in input_names]
        self._output_codec = ValueCodec(hints.get("return", Any))

    def create_task(self, task: Any) -> tuple[Message, ...]:
        """See `Program`. A chat's messages stand for the text of the last one."""
        messages = [task] if isinstance(task, Message) else task
        if not (
            isinstance(messages, list | tuple)
            and messages
            and all(isinstance(m, Message) for m in messages)
        ):
            if not self._input_codecs:
                return (Message.user(""),)
            messages = [Message.user(_format_input(self._input_codecs[0], task))]
        self._parse_inputs(messages)
        return tuple(messages)

    async def execute(self, executor: StepExecutor) -> RunResult[Any]:
        """See `Program`."""
        if FAILURE_KEY in executor.log.results:
            await undo_and_raise(executor)
        branches, started = Branches(executor), executor.log.started
        context = WorkflowContext(executor, branches)
        body = self.target.function(context, *self._parse_inputs(started.messages))
        try:
            output = await branches.supervise(body)
        except Suspended as suspension:
            executor.wake_at = suspension.wake_at
            pending = tuple(suspension.pending)
            return RunResult(
                started.run_id, messages=started.messages, status="paused", pending=pending
            )
        except Exception as error:
            if self.target.undo_on_failure and not branches.is_aborted:
                await undo_and_raise(executor, error)
            # A child's failure that nothing handled shaped no later step, so it may be retried.
            for key, failure in context.child_failures.items():
                if failure is error or (
                    isinstance(error, ExceptionGroup) and failure in error.exceptions
                ):
                    executor.record(f"step/{key}", OperationAborted())
            raise
        try:
            content = _format_value(self._output_codec, output)
            output = self.parse_output(content)
        except ValueError as error:
            raise ConfigError(
                f"{self.name} returned a value that misfits its return type: {error}"
            ) from None
        await executor.emit(TextDelta(content))
        return RunResult(
            started.run_id, content, output, (*started.messages, Message.assistant(content))
        )

    def restore_result(self, log: RunLog) -> RunResult[Any]:
        """See `Program`."""
        messages, result = log.started.messages, log.last_result
        if result and result.status == "completed":
            messages = (*messages, Message.assistant(result.content))
        return RunResult(log.started.run_id, messages=messages)

    def parse_output(self, content: str) -> Any:
        """See `Program`."""
        return _parse_value(self._output_codec, content)

    async def inspect_run(
        self, log: RunLog, scope: OperationScope[Any], purpose: InspectionPurpose
    ) -> Inspection:
        """See `Program`."""

        async def call_body(context: WorkflowContext) -> None:
            await self.target.function(context, *self._parse_inputs(log.started.messages))

        return await inspect_steps(self, log, scope, call_body)

    def _parse_inputs(self, messages: Sequence[Message]) -> list[Any]:
        try:
            return [
                messages[-1]
                if codec.annotation is Message
                else _parse_value(codec, messages[-1].text)
                for codec in self._input_codecs
            ]
        except ValueError as error:
            raise ConfigError(
                f"The input of the workflow {self.name!r} is not valid: {error}"
            ) from None


def _format_input(codec: ValueCodec, task: Any) -> str:
    """A string that is not itself a valid input is read as JSON, as an eval's case must be."""
    if isinstance(task, str):
        try:
            codec.decode(task)
        except ValueError:
            return task
    return _format_value(codec, task)


def encode_signal(name: str, value: Any) -> Any:
    """The value of the signal `name`, as JSON."""
    if not isinstance(name, str) or not name:
        raise ConfigError(f"A signal's name is a non-empty string, not {name!r}.")
    try:
        return to_jsonable_python(value)
    except ValueError as error:
        raise ConfigError(f"The value of the signal {name!r} is not JSON: {error}") from None


def _format_value(codec: ValueCodec, value: Any) -> str:
    """A string stays as it is, unless it would be read back as something else. The rest is JSON."""
    if isinstance(value, str):
        with suppress(ValueError):
            if _parse_value(codec, value) == value:
                return value
    elif codec.annotation is str:
        raise ConfigError(f"Expected a string, not a {type(value).__name__}.")
    return json.dumps(codec.encode(value), ensure_ascii=False)


def _parse_value(codec: ValueCodec, text: str) -> Any:
    if codec.annotation is not str:
        with suppress(json.JSONDecodeError):
            return codec.decode(json.loads(text))
    return codec.decode(text)
