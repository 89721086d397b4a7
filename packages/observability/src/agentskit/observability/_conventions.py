"""Names and attributes of operations, by the OpenTelemetry GenAI semantic conventions."""

from typing import Any

from agentskit.core import (
    Compacted,
    Done,
    RunFinished,
    RunStarted,
    StepStarted,
    ToolFinished,
    ToolStarted,
)

from ._content import Content
from ._operations import Operation

Attributes = dict[str, Any]

_PROVIDERS = {
    "openai-chat": "openai",
    "gemini": "gcp.gemini",
    "xai": "x_ai",
}
_FINISHES = {"tool_calls": "tool_call", "refusal": "content_filter"}
_SETTINGS = {
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "max_tokens": "gen_ai.request.max_tokens",
    "seed": "gen_ai.request.seed",
}


def identify(operation: Operation) -> tuple[str, Attributes]:
    """The span's name, and the attributes that take few enough values to label a metric."""
    if operation.kind == "tool":
        return f"execute_tool {operation.name}", {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": operation.name,
            "gen_ai.tool.type": "function",
            "gen_ai.agent.name": operation.run.agent,
        }
    if operation.kind == "step":  # The conventions define no such span.
        return f"run_step {operation.name}", {
            "agentskit.step.name": operation.name,
            "gen_ai.workflow.name": operation.run.agent,
        }
    is_agent = operation.kind == "agent"
    provider, model = _split(operation.run.model if is_agent else operation.name)
    labels = {"gen_ai.request.model": model} if model else {}
    if is_agent:
        labels |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": operation.name}
        return f"invoke_agent {operation.name}", labels
    labels |= {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider}
    return f"chat {model}".strip(), labels


def at_start(operation: Operation, content: Content | None) -> Attributes:
    """What else is known when an operation begins."""
    run, event = operation.run, operation.opening
    attributes: Attributes = {"agentskit.run.id": run.run_id}
    if (session := operation.session) is not None:
        attributes["gen_ai.conversation.id"] = session
    if operation.kind == "tool":
        attributes["gen_ai.tool.call.id"] = operation.call_id
        if content and isinstance(event, ToolStarted):
            attributes["gen_ai.tool.call.arguments"] = content.convert_object(event.call.arguments)
    elif operation.kind == "step":
        attributes["agentskit.step.key"] = operation.call_id
        if content:
            attributes["agentskit.step.arguments"] = content.input_of(operation)
    elif isinstance(event, StepStarted):
        request = event.request
        attributes["gen_ai.request.stream"] = True
        for setting, name in _SETTINGS.items():
            if (value := getattr(request.settings, setting)) is not None:
                attributes[name] = value
        if request.output_schema is not None:
            attributes["gen_ai.output.type"] = "json"
        if content:
            attributes["gen_ai.input.messages"] = content.messages(request.messages)
            if request.system:
                attributes["gen_ai.system_instructions"] = content.instructions(request.system)
    elif isinstance(event, RunStarted):
        attributes["agentskit.run.resumed"] = event.resumed
        if content:
            attributes["gen_ai.input.messages"] = content.messages(event.messages)
    return attributes


def outcome_labels(operation: Operation) -> Attributes:
    """The labels that are known only when an operation has ended."""
    if operation.error:
        return {"error.type": operation.error}
    if operation.kind == "model" and operation.closing and operation.answered_by:
        provider, model = _split(operation.answered_by)
        return {"gen_ai.provider.name": provider, "gen_ai.response.model": model}
    return {}


def at_end(operation: Operation, content: Content | None) -> Attributes:
    """What else is known when an operation has ended."""
    event, usage = operation.closing, operation.usage
    attributes: Attributes = {}
    if operation.status in {"paused", "cancelled"}:
        attributes["agentskit.status"] = operation.status
    if operation.kind == "agent":
        # Under names of our own: backends add up `gen_ai.usage.*`, and would count these twice.
        attributes["agentskit.run.input_tokens"] = usage.input_tokens
        attributes["agentskit.run.output_tokens"] = usage.output_tokens
        if operation.cost is not None:
            attributes["agentskit.run.cost"] = operation.cost
        if content and isinstance(event, RunFinished) and operation.status == "ok":
            result = event.result
            attributes["gen_ai.response.finish_reasons"] = (_finish(result.finish or "stop"),)
            attributes["gen_ai.output.messages"] = content.messages(result.messages[-1:])
    elif isinstance(event, Done | Compacted):
        attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
        attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
        if usage.cached_tokens:
            attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens
        if usage.cache_write_tokens:
            attributes["gen_ai.usage.cache_write.input_tokens"] = usage.cache_write_tokens
        if usage.reasoning_tokens:
            attributes["gen_ai.usage.reasoning.output_tokens"] = usage.reasoning_tokens
        if operation.cost is not None:
            attributes["agentskit.cost"] = operation.cost
        if operation.first_chunk:
            attributes["gen_ai.response.time_to_first_chunk"] = first_chunk_seconds(operation)
        if isinstance(event, Done):
            attributes["gen_ai.response.finish_reasons"] = (_finish(event.finish),)
            if content:
                attributes["gen_ai.output.messages"] = content.messages([event.message])
    elif content and isinstance(event, ToolFinished) and not operation.error:
        attributes["gen_ai.tool.call.result"] = content.convert_result(event.result)
    elif content and operation.kind == "step" and event and not operation.error:
        attributes["agentskit.step.result"] = content.output_of(operation)
    return attributes


def first_chunk_seconds(model: Operation) -> float:
    """How long the model took to say anything."""
    return max(model.first_chunk - model.start, 0) / 1e9


def _finish(finish: str) -> str:
    return _FINISHES.get(finish, finish)


def _split(label: str) -> tuple[str, str]:
    provider, colon, model = label.partition(":")
    return (_PROVIDERS.get(provider, provider), model) if colon else ("unknown", label)
