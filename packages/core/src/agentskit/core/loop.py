"""The one agent loop, for those who write a runtime.

It uses no clock, randomness or thread, and reaches models and tools only through the callables
that it is handed, so a deterministic workflow engine can run it too.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ._errors import ToolError
from ._events import (
    Corrected,
    Emit,
    Event,
    LimitExceeded,
    MessageReceived,
    PendingCall,
    Retrieved,
    RunResult,
    ToolFinished,
)
from ._messages import Document, Message, ToolCall, ToolResult
from ._requests import Done, Finish, Usage
from .steps import result_of


@dataclass(slots=True)
class Turn:
    """A run's progress, as a fold of its events.

    The loop, a resume from a journal and a chat view all build it with `apply`, so they cannot
    disagree.
    """

    run_id: str
    messages: list[Message]
    steps: int = 0
    usage: Usage = Usage()
    finish: Finish | None = None
    sources: tuple[Document, ...] = ()

    def apply(self, event: Event) -> None:
        """Take in an event. Those that say nothing about the turn are ignored."""
        if isinstance(event, Done):
            self.messages.append(event.message)
            self.steps += 1
            self.usage += event.usage
            self.finish = event.finish
        elif isinstance(event, ToolFinished):
            self.add_results([event.result])
        elif isinstance(event, (Corrected, MessageReceived)):
            self.messages.append(event.message)
        elif isinstance(event, Retrieved):
            self.sources = event.sources

    def add_results(self, results: Sequence[ToolResult]) -> None:
        """Add results of the last reply's calls. Each use costs time in proportion to the calls."""
        calls, by_id = self._get_last_round()
        by_id |= {result.call_id: result for result in results}
        # A call made from inside another tool has no place in the conversation.
        if results := tuple([by_id[call.id] for call in calls if call.id in by_id]):
            if self.messages[-1].role == "tool":
                self.messages.pop()
            self.messages.append(Message("tool", results))

    def open_calls(self) -> list[ToolCall]:
        """The last reply's calls that have no result yet."""
        calls, by_id = self._get_last_round()
        return [call for call in calls if call.id not in by_id]

    def interrupt(self, not_run: Iterable[str] = ()) -> None:
        """Close the open calls, so that the conversation can go on without them.

        `not_run` has the ids of those that are known not to have started.
        """
        for call in self.open_calls():
            reason: Any = "not run" if call.id in not_run else "outcome unknown"
            result = result_of(call, ToolError(f"The call was interrupted: {reason}."))
            self.add_results([replace(result, reason=reason)])

    def result(self, **fields: Any) -> RunResult[Any]:
        """The work so far, with the `fields` that only the runtime knows."""
        texts = (message.text for message in reversed(self.messages) if message.role == "assistant")
        return RunResult(
            self.run_id,
            next(texts, ""),
            messages=tuple(self.messages),
            steps=self.steps,
            usage=self.usage,
            finish=self.finish,
            sources=self.sources,
            **fields,
        )

    def _get_last_round(self) -> tuple[Sequence[ToolCall], dict[str, ToolResult]]:
        by_id = {
            result.call_id: result
            for result in self.messages[-1].parts
            if isinstance(result, ToolResult)
        }
        return self.messages[-2 if by_id else -1].tool_calls, by_id


async def run_loop(
    turn: Turn,
    call_model: Callable[[], Awaitable[Done]],
    call_tool: Callable[[ToolCall], Awaitable[ToolResult | Sequence[PendingCall]]],
    emit: Emit,
    max_steps: int,
) -> tuple[PendingCall, ...]:
    """Advance `turn` until the model has answered, or return the calls that it must wait for.

    `call_tool` gives a result, or what the call waits for. A turn rebuilt from recorded events
    continues where they end.
    """

    async def execute_call(call: ToolCall) -> Sequence[PendingCall]:
        outcome = await call_tool(call)
        if not isinstance(outcome, ToolResult):
            return outcome
        results.append(outcome)
        await emit(ToolFinished(outcome))
        return ()

    while True:
        if calls := turn.open_calls():
            results: list[ToolResult] = []
            pending: list[PendingCall] = []
            # Stopping the other calls at an error, as a task group does, would leave their
            # outcomes unknown. So all are awaited first.
            for outcome in (
                await asyncio.gather(*map(execute_call, calls), return_exceptions=True)
                if len(calls) > 1
                else [await asyncio.create_task(execute_call(calls[0]))]  # One loop pass fewer.
            ):
                if isinstance(outcome, BaseException):
                    raise outcome
                pending += outcome
            turn.add_results(results)
            if pending:
                return tuple(pending)
        elif turn.messages[-1].role == "assistant" and turn.finish not in {None, "pause"}:
            return ()
        if turn.steps >= max_steps:
            raise LimitExceeded(
                f"The run reached its limit of {max_steps} steps. Raise max_steps.",
                turn.result(status="limited"),
                "steps",
            )
        done = await call_model()
        turn.apply(done)
        for call in done.message.tool_calls:
            await emit(call)
        await emit(done)
