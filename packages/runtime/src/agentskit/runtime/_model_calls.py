"""One step's model call: the limits before it, its request, and the guards on its reply."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from agentskit.core import (
    ContextOverflowError,
    Done,
    Message,
    Part,
    Request,
    StepStarted,
    TextDelta,
    Tool,
    ToolCall,
)
from agentskit.core.loop import Turn
from agentskit.core.steps import read_reply

from ._compaction import Compactor
from ._conversation import Conversation
from ._deferred_tools import find_deferred_tools
from ._guards import guard_message
from ._middleware import call_model_through
from ._resolved import ResolvedConfig
from ._steering import receive_messages
from ._validation import preload_validators
from .durable import OperationScope, StepExecutor, ignore_event, operation


@operation
async def generate_reply(scope: OperationScope[ResolvedConfig], request: Request) -> Done:
    """Call the model. Deltas are withheld if an output guard must see the whole reply first."""
    emit = scope.emit if request.stream else ignore_event
    request = request if scope.is_live else replace(request, stream=False)
    adapter = scope.target.agent.adapter
    if wrappers := scope.target.model_wrappers:
        return await call_model_through(wrappers, scope, request, adapter, emit)
    return await read_reply(adapter.stream(request), emit)


@operation
async def guard_output(scope: OperationScope[ResolvedConfig], message: Message) -> Message:
    """The reply as the output guards leave it."""
    checks = [guard.output for guard in scope.target.agent.guards if guard.output]
    return await guard_message(checks, message, scope.context)


@operation
async def generate_guarded_reply(scope: OperationScope[ResolvedConfig], request: Request) -> Done:
    """Both as one operation, since a remote executor stores what each operation returns."""
    done = await generate_reply.function(scope, request)
    return replace(done, message=await guard_output.function(scope, done.message))


class ModelCalls:
    """Makes the model calls of one run."""

    def __init__(
        self,
        executor: StepExecutor,
        config: ResolvedConfig,
        turn: Turn,
        history: Sequence[Message],
        tools_by_name: Mapping[str, Tool],
        earlier_sources: Mapping[int, str],
    ) -> None:
        self._executor, self._config, self._turn = executor, config, turn
        self._tools_by_name, self._deferred = tools_by_name, None
        tools: Sequence[Tool] = tuple(tools_by_name.values())
        if any(config.toolboxes):
            self._deferred = find_deferred_tools(tools, config.settings.tool_choice)
            tools = self._deferred.visible_tools if self._deferred else tools
        self._tools, self._settings = tools, config.settings
        self._agent_name = config.agent.name if config.handoff_graph else ""
        last_reply = executor.log.results.get(f"model/{turn.steps}") if self._agent_name else None
        is_handed_over = last_reply and last_reply.message.agent_name not in {self._agent_name, ""}
        self._first_step = turn.steps if is_handed_over else 0
        self._request_key = config.get_step_key("request")
        self._conversation = Conversation(history, turn, len(executor.log.started.messages))
        if turn.sources or earlier_sources:
            self._conversation.insert_sources(earlier_sources, turn.steps == self._first_step)
        self._compactor = Compactor(executor, config, self._conversation, tools)
        self._has_output_guard = any(guard.output for guard in config.agent.guards)
        self._call_ids = {call.id for message in turn.messages for call in message.tool_calls}

    async def call_model(self) -> Done:
        """The next reply, as a recorded step."""
        if self._executor.log.unread_messages:
            await receive_messages(self._executor, self._turn)
        return await self._executor.run_step(f"model/{self._turn.steps + 1}", self._get_reply)

    async def _get_reply(self) -> Done:
        executor = self._executor
        done = await self._send_request()
        executor.budget.charge_reply(done.model, done.usage)
        if done.message.tool_calls:
            executor.budget.check_usage_reported()
        message = self._deduplicate_call_ids(done.message)
        if self._deferred:
            message = self._deferred.unwrap_reply(message)
        if self._has_output_guard:
            if executor.is_local:
                message = await executor.run_operation(guard_output, message)
            if message.text:
                await executor.emit(TextDelta(message.text))
        if executor.is_local:
            await preload_validators(self._tools_by_name, message.tool_calls)
        message = self._conversation.annotate_reply(message)
        if self._agent_name:
            message = replace(message, agent_name=self._agent_name)
        return done if message is done.message else replace(done, message=message)

    async def _send_request(self) -> Done:
        """Call the model, shrinking the request for as long as the provider finds it too long."""
        executor, overflow = self._executor, None
        is_guarded_remotely = self._has_output_guard and not executor.is_local
        generate = generate_guarded_reply if is_guarded_remotely else generate_reply
        while True:
            executor.budget.check_limits()
            request = await self._build_request(overflow)
            event = StepStarted(self._turn.steps + 1, request)
            if executor.is_durable and self._request_key not in executor.log.results:
                # One request without its messages shows what the agent was, in linear space.
                summary = StepStarted(event.step, replace(request, messages=()))
                executor.record(self._request_key, summary, defer=True)
            await executor.emit(event)
            try:
                return await executor.run_operation(generate, request)
            except ContextOverflowError as error:
                overflow = error

    async def _build_request(self, overflow: ContextOverflowError | None) -> Request:
        config = self._config
        has_replied = self._turn.steps > self._first_step
        if has_replied and self._settings.tool_choice not in {None, "auto", "none"}:
            # A model that must always call a tool could never answer.
            self._settings = replace(self._settings, tool_choice=None)
        schema = config.output_type.schema if config.output_type else None
        stream = self._executor.emit is not ignore_event and not self._has_output_guard
        messages = await self._compactor.select_messages(overflow)
        if self._deferred:
            messages = self._deferred.wrap_messages(messages)
        return Request(messages, config.system, self._tools, self._settings, schema, stream)

    def _deduplicate_call_ids(self, message: Message) -> Message:
        """Some providers reuse call ids, but an approval or a result must name exactly one call."""
        parts: list[Part] = []
        for part in message.parts:
            if isinstance(part, ToolCall):
                while part.id in self._call_ids:
                    part = replace(part, id=f"{part.id}_{len(self._call_ids)}")
                self._call_ids.add(part.id)
            parts.append(part)
        return message if tuple(parts) == message.parts else replace(message, parts=tuple(parts))
