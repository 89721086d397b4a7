"""Answers an agent's operations from a recording."""

import asyncio
import os
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import (
    Done,
    InboxEntry,
    Journal,
    Message,
    OperationFinished,
    PendingCall,
    ProviderError,
    Request,
    Retrieved,
    RunInfo,
    Text,
    Tool,
    ToolCall,
    ToolError,
    ToolResult,
    codec,
)
from agentskit.core.steps import read_reply, result_of

from . import _differences
from ._offline import excused
from ._plain import Plain, parts_of, plain_messages, restore, without_secrets
from ._scripted import ScriptedAdapter
from ._transcript import Recorder, Transcript, restore_reply

_CUT = re.compile(r"\n\[(\d{1,9}) more characters were cut\]\Z")

type RunOperation = Callable[..., Awaitable[Any]]


class ReplayMismatch(AssertionError):
    """The agent no longer does what was recorded. The message has a diff of the first change."""


class Player:
    """Plays recorded runs, and compares what the agent does with them.

    It is the interceptor of an `InterceptingJournal`: its async methods are named for operations.
    Guards really run, so that a change in one shows, but one that turns to a model or another
    machine gets the recorded verdict. `failure` keeps the first mismatch, since code under test
    may swallow the exception.
    """

    def __init__(
        self,
        runs: Sequence[Transcript],
        recorder: Recorder,
        source: str,
        advice: str,
        is_task_guarded: bool = False,
    ):
        self.failure: str | None = None
        self._recorder, self._is_task_guarded = recorder, is_task_guarded
        self._source, self._advice = source, advice
        self._unplayed = list(runs)
        self._paired: dict[Transcript, Transcript] = {}
        self._summaries_given: Counter[Transcript] = Counter()

    async def generate_reply(self, scope: Any, _: RunOperation, request: Request) -> Done:
        """The recorded reply, once everything before it has matched."""
        step = len(self._recorder.transcript(scope.run).steps) + 1
        for message in self._recording(scope.run).list_messages(step):
            await append_message(scope.cache["journal"], scope.run.run_id, message)
        return await read_reply(
            ScriptedAdapter(lambda _: self._get_reply(scope.run)).stream(request),
            scope.emit if request.stream else _ignore_event,
        )

    async def deliver_message(
        self, scope: Any, run_operation: RunOperation, entry: InboxEntry
    ) -> None:
        """Once a run has started, its messages come from the recording, at the recorded steps."""
        if not self._recorder.has_run(scope.run):
            await run_operation(entry)
            return
        sent = plain_messages([codec.decode(entry.value["message"])])
        recorded = plain_messages(self._recording(scope.run).list_messages())
        if without_secrets(sent[0]) not in recorded:
            self._check(iter([("the steering messages", recorded, sent)]))

    async def generate_summary(self, scope: Any, _: RunOperation, request: Request) -> Done:
        """The next recorded summary."""
        recorded = self._recording(scope.run)
        summaries = recorded.data.get("summaries", [])[self._summaries_given[recorded] :]
        self._summaries_given[recorded] += 1
        reply = restore_reply(summaries[0]) if summaries else "[No summary was recorded.]"
        return await read_reply(ScriptedAdapter([reply]).stream(request), _ignore_event)

    async def retrieve_sources(self, scope: Any, *_: object) -> Retrieved:
        """The recorded sources."""
        sources = self._recording(scope.run).data.get("sources", ())
        return Retrieved(tuple(restore(each, "Document") for each in sources))

    async def list_tools(self, scope: Any, _: RunOperation) -> tuple[list[list[Tool]], list[str]]:
        """The recorded tools that the agent lacks. Even listing a toolbox may call a server."""
        recorded = self._recording(scope.run)
        static_names = scope.target.list_static_tools(scope.ancestors)
        agent = recorded.get_agent(scope.target.agent.name)
        tools = [
            _rebuild_tool(recorded, name, **description)
            for name, description in agent.get("tools", {}).items()
            if name not in static_names
        ]
        return [tools, []], [tool.name for tool in tools if tool.function is None]

    async def set_up_tool(self, *_: object) -> None:
        """Nothing is set up."""

    async def call_tool(
        self, scope: Any, _: RunOperation, call: ToolCall, local: Any
    ) -> ToolResult:
        """The recorded result. Inner calls are made again, for their approvals' sake."""
        entry = self._recording(scope.run).calls.get(call.id, {})
        inner_calls = [
            local.call_inner(
                Tool(
                    each["name"],
                    function=_raise_unexpected_call,
                    validate=dict,
                    requires_confirmation="approval" in each,
                    retry_safe=True,
                ),
                each["arguments"],
            )
            for each in entry.get("inner", ())
        ]
        for outcome in await asyncio.gather(*inner_calls, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        return result_of(call, outcome_of(entry, scope.target.agent.limits.result_chars))

    async def call_step(self, scope: Any, _: RunOperation, key: str, *__: object) -> Any:
        """The recorded result of a workflow's step, once its arguments have matched."""
        recorded = self._recording(scope.run).calls.get(key, {})
        arguments = self._recorder.transcript(scope.run).calls[key]["arguments"]
        self._check(iter([(f"the step {key}", recorded.get("arguments"), arguments)]))
        is_error = "exception" in recorded
        return OperationFinished(recorded.get("exception" if is_error else "value"), is_error)

    async def confirm_call(
        self, scope: Any, run_operation: RunOperation, pending: PendingCall
    ) -> Any:
        """The recorded answer of `on_confirm`. A test's own `approver` is really asked."""
        targets = (*scope.ancestors, scope.target)
        if not any(
            getattr(target, "agent", None) and target.agent.on_confirm for target in targets
        ):
            return await run_operation(pending)
        root = run = self._recorder.get_root(scope.run)
        prefix = ""  # The path from a pipeline to its node is not part of the recording.
        while run.parent:
            prefix, run = f"{run.call_id}/{prefix}", run.parent
        entry = self._recording(root).find(pending.id.removeprefix(prefix))
        return entry.get("approval") == "approved" or reason_for_denial(entry)

    async def guard_input(
        self, scope: Any, run_operation: RunOperation, task: Sequence[Message]
    ) -> Any:
        """A recorded task has been rewritten already, so the guards can only block it."""
        guarded = await _run_offline(run_operation, task)
        return (
            task if guarded is None or (self._is_task_guarded and not scope.run.parent) else guarded
        )

    async def guard_transfer(
        self, _: Any, run_operation: RunOperation, name: str, task: Sequence[Message]
    ) -> Any:
        """The verdict of the input guards of the agent that a run is handed to."""
        return await _run_offline(run_operation, name, task) or task

    async def guard_output(self, _: Any, run_operation: RunOperation, message: Message) -> Message:
        """A recorded reply has been rewritten already, so the guards can only block it."""
        await _run_offline(run_operation, message)
        return message

    async def review_call(
        self, scope: Any, run_operation: RunOperation, call: ToolCall, tool: Tool
    ) -> Any:
        """The guards' verdict on a call."""
        verdict = await _run_offline(run_operation, call, tool)
        # Whether a rebuilt tool's call needed approval is known only from the recording.
        if isinstance(verdict, ToolResult) or (
            verdict and tool.function is not _raise_unexpected_call
        ):
            return verdict
        entry = self._recording(scope.run).calls.get(call.id, {})
        if verdict:
            arguments = verdict.arguments
        elif "error" in entry and not entry.keys() & {"ran", "approval"}:
            return result_of(call, ToolError(entry["error"]))
        elif entry.get("edited") == call.arguments:
            arguments = call.arguments
        else:
            arguments = entry.get("rewritten", call.arguments)
        if "approval" in entry:
            return PendingCall(call.id, call.name, arguments)
        return replace(call, arguments=arguments)

    async def review_result(
        self, scope: Any, _: RunOperation, call: ToolCall, result: ToolResult
    ) -> ToolResult:
        """The recorded result, which has been guarded already."""
        entry = self._recording(scope.run).calls.get(call.id, {})
        return result_of(call, outcome_of(entry, scope.target.agent.limits.result_chars))

    async def create_system_prompt(self, scope: Any, run_operation: RunOperation) -> Any:
        """The function's prompt, or the recorded one if it turns to another machine."""
        if (prompt := await _run_offline(run_operation)) is not None:
            return prompt
        recorded = (
            self._recording(scope.run).get_agent(scope.target.agent.name).get("instructions", "")
        )
        added = scope.target.system
        return recorded.removesuffix(added).removesuffix("\n\n") if added else recorded

    async def validate_output(self, scope: Any, run_operation: RunOperation, text: str) -> Any:
        """The validator's verdict, or the recorded one if it turns to another machine."""
        if verdict := await _run_offline(run_operation, text):
            return verdict
        step = self._recording(scope.run).steps[len(self._recorder.transcript(scope.run).steps) - 1]
        if "corrected" not in step:
            return OperationFinished()
        return OperationFinished(step["corrected"].partition(": ")[2].rpartition("\n")[0], True)

    def finish(self) -> None:
        """Raise `ReplayMismatch` unless every recorded run was repeated in full."""
        for now in self._recorder.runs:
            self._check(_differences.whole_run(self._pair(now).data, now.data))
        self._check(
            ("a run that was not started", run.data["task"], None) for run in self._unplayed
        )
        if self.failure:
            raise ReplayMismatch(self.failure)

    def refuse(self, attempt: str) -> ReplayMismatch:
        """The error for something live that was tried during the replay."""
        return self._fail(
            f"Blocked {attempt}: nothing live may run while {self._source} is replayed. "
            "Only the agent that was handed over, and its delegates, are played from it."
        )

    def _fail(self, message: str) -> ReplayMismatch:
        self.failure = self.failure or message
        return ReplayMismatch(self.failure)

    def _check(self, pieces: Iterator[_differences.Piece]) -> None:
        if difference := _differences.first_difference(pieces):
            place, diff = difference
            raise self._fail(
                f"The agent differs from {self._source} at {place}:\n\n{diff}\n\n{self._advice}"
            )

    def _pair(self, now: Transcript) -> Transcript:
        """The recording of a top-level run: the next with its task, as runs may be concurrent."""
        if now not in self._paired:
            task = without_secrets(now.data["task"])
            if not self._unplayed:
                self._check(iter([("a run that was not recorded", None, task)]))
            alike = (run for run in self._unplayed if run.data["task"] == task)
            self._paired[now] = next(alike, self._unplayed[0])
            self._unplayed.remove(self._paired[now])
        return self._paired[now]

    def _recording(self, run: RunInfo) -> Transcript:
        if (parent := self._recorder.get_parent(run)) and run.call_id:
            return self._recording(parent).delegates.get(run.call_id, Transcript({"task": None}))
        return self._pair(self._recorder.transcript(run))

    def _get_reply(self, run: RunInfo) -> Done | ProviderError:
        recorded, now = self._recording(run), self._recorder.transcript(run)
        taken = len(now.steps)
        if taken:
            pieces = list(_differences.step(recorded.data, now.data, taken))
            pieces += _differences.compare_handoffs(recorded.data, now.data)
        else:
            pieces = list(_differences.opening(recorded.data, now.data))
        if taken == len(recorded.steps):
            pieces.append(_differences.extra_step(recorded.data))
        self._check((self._way_to(run) + place, then, since) for place, then, since in pieces)
        return restore_reply(recorded.steps[taken])

    def _way_to(self, run: RunInfo) -> str:
        if not run.parent or not run.call_id or not self._recorder.get_parent(run):
            return ""
        parent = self._recorder.transcript(run.parent)
        if (name := parent.calls[run.call_id].get("name")) is None:
            return f"{self._way_to(run.parent)}{run.call_id} > "
        return f"{self._way_to(run.parent)}step {len(parent.steps)} > {name} > "


async def append_message(journal: Journal, run_id: str, message: Message) -> None:
    """Add a recorded steering message, which has been guarded already, to a run's inbox."""
    value = {"message": codec.encode(message)}
    entry = InboxEntry("message", os.urandom(8).hex(), value, time=time.time())
    await journal.append_input(run_id, entry)


async def _run_offline(run_operation: RunOperation, *args: Any) -> Any:
    """What a guard's operation returns, or `None` if it attempted a live call."""
    with excused() as attempts:
        try:
            verdict = await run_operation(*args)
        except Exception:
            if not attempts:  # Otherwise it is whatever the guard made of being stopped.
                raise
    return None if attempts else verdict


def _rebuild_tool(recorded: Transcript, name: str, **description: Any) -> Tool:
    """A tool that is known only from the recording."""
    calls = [call for call in recorded.calls.values() if call["name"] == name]
    not_run = [call for call in calls if not call.get("ran")]

    def validate(arguments: Mapping[str, Any]) -> None:
        for call in not_run:
            if call["arguments"] == arguments and "error" in call and "approval" not in call:
                raise ToolError(call["error"])

    is_external = any("result" in call for call in not_run)
    function = None if is_external else _raise_unexpected_call
    return Tool(name, function=function, validate=validate, retry_safe=True, **description)


async def _raise_unexpected_call(*_: object) -> None:
    raise AssertionError("A replay answers every tool call from its recording.")


async def _ignore_event(_: object) -> None:
    pass


def outcome_of(call: Plain, limit: int) -> Any:
    """What a tool returns, or a caller supplies, to give a call its recorded result."""
    if "edited" in call:  # The runtime appends its note about the edit again.
        call = call | {key: call[key][:-1] for key in ("result", "error") if key in call}
        if "error" in call:
            call["error"] = "".join(call["error"])
    if "result" not in call:
        return ToolError(_uncut(call.get("error", "The recording has no result for it."), limit))
    parts = parts_of(call["result"])
    if parts and isinstance(parts[0], Text):
        parts[0] = replace(parts[0], text=_uncut(parts[0].text, limit))
    return parts


def _uncut(text: str, limit: int) -> str:
    """Pad a result that was cut to its old length, so that the runtime cuts it the same way."""
    mark = _CUT.match(text, limit)
    return text[:limit] + " " * int(mark[1]) if mark else text


def reason_for_denial(call: Plain) -> str:
    """What the person who denied a call said."""
    return str(call.get("error", "")).removeprefix("The call was denied.").strip()
