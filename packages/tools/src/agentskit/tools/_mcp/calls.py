"""A tool's call to an MCP server, through as many rounds of user input as the server needs.

The first round is sent directly, so a call without elicitation is one ordinary tool call. If the
server asks for input, that outcome and every later round become inner calls, which the journal
records. A resumed call replays them, and sends no round twice.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentskit.core import OutcomeUnknown, Tool, ToolContext, ToolError

from .convert import Part
from .elicitation import Ask, ask_through_runtime, collect_answer
from .hooks import call_hook
from .options import OnElicit
from .remote import UNKNOWN_OUTCOME
from .rounds import Answers, InputRequired, Operation, RoundSender, decode_outcome

MAX_ROUNDS = 20
POLL_INTERVAL_SECONDS = 0.25  # Before a round that the server requested without a question.
CHECKPOINT_TOOL_NAME = "mcp_input_required"
AUTHORIZATION_TOOL_NAME = "mcp_authorization"

type Outcome = InputRequired | list[Part]


@dataclass(frozen=True)
class RemoteFunction:
    """The `function` and `resume` of the tool `name`."""

    name: str
    operation: Operation
    sender: RoundSender
    on_elicit: OnElicit | None
    retry_safe: bool
    timeout: float

    async def call(self, arguments: Mapping[str, Any], caller: ToolContext) -> AsyncIterator[Any]:
        """Yield the server's progress, and then the result."""
        async with aclosing(self.sender.stream_round(self.operation, arguments, caller)) as events:
            async for event in events:
                if not isinstance(event, InputRequired):
                    yield event
        if isinstance(event, InputRequired):
            if self.on_elicit is None and caller.call:
                await self._record_checkpoint(caller, event)
            yield await self._finish_call(arguments, caller, event)

    async def resume(self, arguments: Mapping[str, Any], caller: ToolContext) -> list[Part]:
        """Continue a call whose first round is in the journal."""
        outcome = await self._record_checkpoint(caller, None)
        return await self._finish_call(arguments, caller, outcome)

    async def _record_checkpoint(self, caller: ToolContext, first: InputRequired | None) -> Outcome:
        """Record the first round's outcome, or return the one that is recorded."""

        async def get_checkpoint(*_: object) -> list[Part]:
            if first is None:
                raise OutcomeUnknown(UNKNOWN_OUTCOME)
            return first.encode()

        tool = Tool(CHECKPOINT_TOOL_NAME, function=get_checkpoint, validate=dict, retry_safe=True)
        return await _call_inner(caller, tool, {})

    async def _finish_call(
        self, arguments: Mapping[str, Any], caller: ToolContext, outcome: Outcome
    ) -> list[Part]:
        previous: InputRequired | None = None
        answers: Answers | None = None
        for _ in range(MAX_ROUNDS):
            if not isinstance(outcome, InputRequired):
                return outcome
            new_answers = await self._collect_answers(outcome, caller)
            if outcome.kind in ("retry", "open"):
                previous, answers = outcome, new_answers
            elif None in new_answers.values():
                messages = " ".join(request["message"] for request in outcome.requests.values())
                raise ToolError(f"The tool was not run, because the user declined: {messages}")
            elif previous and previous.kind == "open":
                previous = answers = None  # That request has ended, so the call starts again.
            outcome = await self._send_round(arguments, caller, previous, answers)
        raise ToolError(f"The MCP server asked for input more than {MAX_ROUNDS} times.")

    async def _collect_answers(self, outcome: InputRequired, caller: ToolContext) -> Answers:
        requests = [request | {"tool": self.name} for request in outcome.requests.values()]
        if not requests:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        ask: Ask
        if self.on_elicit is None and caller.call:
            ask = partial(ask_through_runtime, caller)
            if outcome.kind == "unauthorized":
                ask = partial(ask_through_runtime, caller, name=AUTHORIZATION_TOOL_NAME)
            # Together, so that one pause lists all of the round's questions.
            answers = await asyncio.gather(*(collect_answer(request, ask) for request in requests))
        else:
            ask = partial(_ask_through_hook, self.on_elicit, caller.context)
            answers = [await collect_answer(request, ask) for request in requests]
        return dict(zip(outcome.requests, answers, strict=True))

    async def _send_round(
        self,
        arguments: Mapping[str, Any],
        caller: ToolContext,
        previous: InputRequired | None,
        answers: Answers | None,
    ) -> Outcome:
        async def stream_round(*_: object) -> AsyncIterator[Any]:
            events = self.sender.stream_round(self.operation, arguments, caller, previous, answers)
            async with aclosing(events):
                async for event in events:
                    yield event.encode() if isinstance(event, InputRequired) else event

        if self.on_elicit or caller.call is None:
            return decode_outcome([event async for event in stream_round()][-1])
        tool = Tool(
            self.name,
            function=stream_round,
            validate=dict,
            retry_safe=self.retry_safe,
            timeout=self.timeout,
        )
        return await _call_inner(caller, tool, arguments)


async def _call_inner(caller: ToolContext, tool: Tool, arguments: Mapping[str, Any]) -> Outcome:
    assert caller.call
    result = await caller.call(tool, arguments)
    if result.is_error:
        raise ToolError(result.text)
    return decode_outcome(list(result.parts))


async def _ask_through_hook(
    on_elicit: Callable[..., Any] | None, context: Any, request: Mapping[str, Any]
) -> Any:
    return await call_hook(on_elicit, request, context) if on_elicit else None
