"""The minimal runtime with which a chat drives a bare adapter."""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

from ._errors import ConfigError, ToolError
from ._events import (
    Emit,
    Event,
    PendingCall,
    Retrieved,
    RunFailed,
    RunFinished,
    RunInfo,
    RunResult,
    RunStarted,
    StepStarted,
    ToolStarted,
)
from ._messages import Message, ToolCall, ToolResult
from ._protocols import Adapter, Observer, Retriever
from ._requests import Done, Request, Tool, ToolContext
from ._stream import RunStream
from .loop import Turn, run_loop
from .steps import find_tool, format_sources, notify, read_reply, result_of


@dataclass
class AdapterRuntime:
    """How a chat runs the loop on a bare adapter: no journal, and no limit but the step cap."""

    adapter: Adapter
    system_prompt: str = ""
    tools: Sequence[Tool] = ()
    retriever: Retriever | None = None
    observers: Sequence[Observer] = ()
    max_steps: int = 25
    memory = None

    def __post_init__(self) -> None:
        for tool in self.tools:
            # The standard library cannot check a JSON Schema, and unchecked calls must not run.
            if (
                (tool.schema.get("properties") and not tool.validate)
                or tool.setup
                or tool.timeout
                or tool.sink_arguments
                or not iscoroutinefunction(tool.function)
            ):
                raise ConfigError(f"The tool {tool.name!r} needs an agentskit.runtime.Agent.")
        for observer in self.observers:
            if iscoroutinefunction(observer.on_event):
                raise ConfigError("Use def on_event, not async def.")

    async def paused(self, session: str | None = None) -> Sequence[RunResult[Any]]:
        return ()

    def stream(self, task: list[Message], /, **options: Any) -> RunStream[Any]:
        return RunStream(lambda send: self._run(task, send, **options))

    async def _run(
        self,
        task: list[Message],
        send: Emit,
        session: str,
        context: Any,
        run_id: str,
        history: Sequence[Message],
        approver: Any,
        **options: Any,
    ) -> RunResult[Any]:
        turn, run = Turn(run_id, [*task]), RunInfo(run_id, session)
        messages = [*history, *task]  # As the model sees them, with any sources.

        async def emit(event: Event) -> None:
            notify(self.observers, event, run)
            await send(event)

        async def call_model() -> Done:
            request = Request(
                [*messages, *turn.messages[len(task) :]], self.system_prompt, self.tools
            )
            await emit(StepStarted(turn.steps + 1, request))
            return await read_reply(self.adapter.stream(request), emit)

        async def call_tool(call: ToolCall) -> ToolResult:
            try:
                tool = find_tool({tool.name: tool for tool in self.tools}, call, turn.finish)
                arguments = tool.validate(call.arguments) if tool.validate else {}
                if tool.requires_confirmation:
                    answer = await approver(PendingCall(call.id, call.name, call.arguments))
                    if answer is not True:
                        raise ToolError(f"The call was denied. {answer or ''}".strip())
                await emit(ToolStarted(call))
                value = await tool.function(
                    arguments, ToolContext(context, session, run_id, f"{run_id}/{call.id}")
                )  # type: ignore[misc]
                return result_of(call, value)
            except Exception as error:
                return result_of(call, error)

        try:
            await emit(RunStarted(run_id, tuple(task)))
            if self.retriever:
                index = max(
                    index for index, message in enumerate(messages) if message.role == "user"
                )
                turn.sources = tuple(
                    await self.retriever.retrieve(messages[index].text, context=context)
                )
                if turn.sources:
                    messages[index] = Message.user(
                        format_sources(turn.sources), *messages[index].parts
                    )
                await emit(Retrieved(turn.sources))
            await run_loop(turn, call_model, call_tool, emit, self.max_steps)
        except BaseException as error:
            notify(self.observers, RunFailed(error), run)
            raise
        result = turn.result(output=turn.messages[-1].text)
        await emit(RunFinished(result))
        return result
