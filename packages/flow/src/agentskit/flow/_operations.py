"""The operations of a pipeline: calling a node's function, or a runtime that is not a program."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from pydantic_core import to_json, to_jsonable_python

from agentskit.core import (
    AgentsKitError,
    ConfigError,
    ConflictError,
    Delegated,
    Done,
    Event,
    LimitExceeded,
    OutcomeUnknown,
    ProviderError,
    RunResult,
    RunStream,
    Runtime,
    StepStarted,
)
from agentskit.core.redaction import redact_secrets
from agentskit.core.steps import logger
from agentskit.core.threads import run_in_thread
from agentskit.runtime.durable import OperationScope, operation

from ._pipeline import Node
from ._results import NodeTask, parse_task_id

Agents = Callable[[Node], Runtime[Any]]
Functions = Mapping[str, Callable[[NodeTask], Any]]


@dataclass(frozen=True, slots=True)
class NodeResolver:
    """Finds the code behind each node. It is the `Program.target` of a pipeline."""

    nodes: Mapping[str, Node]
    agents: Agents | None
    functions: Functions

    def create_runtime(self, node_id: str) -> Runtime[Any]:
        """The runtime of the agent node `node_id`."""
        if self.agents is None or node_id not in self.nodes:
            raise ConfigError(f"The pipeline has no agent node {node_id!r}.")
        return self.agents(self.nodes[node_id])


class Failure(TypedDict):
    """A failed attempt, as JSON. `retry_after` is `None` if no other attempt can succeed."""

    error: str
    retry_after: float | None


@operation
async def call_node_function(
    scope: OperationScope[NodeResolver],
    task_id: str,
    digest: str,
    input: str,
    inputs: dict[str, str],
) -> str | Failure:
    """The function's output. Unless the node has `retries`, a timeout raises `OutcomeUnknown`."""
    node_id, iteration, item_index = parse_task_id(task_id)
    node = scope.target.nodes[node_id]
    function = scope.target.functions[node.function or ""]
    run_id = f"{scope.run.run_id}/{node_id}/{digest}"
    task = NodeTask(node, run_id, digest, input, inputs, scope.context, iteration, item_index)
    is_async = inspect.iscoroutinefunction(function)
    try:
        call = function(task) if is_async else _call_sync_function(function, task)
        value = await (call if node.timeout is None else wait_with_timeout(call, node.timeout))
        return replace_surrogates(value if isinstance(value, str) else _format_value(node, value))
    except OutcomeUnknown as error:
        if not node.retries:
            raise OutcomeUnknown(describe_error(node_id, error)["error"]) from None
        failure = describe_error(node_id, error)
        if isinstance(error, NodeTimeout) and not is_async:
            failure["retry_after"] = None  # Its thread is still running.
        return failure
    except Exception as error:
        return describe_error(node_id, error)


@operation
async def run_node_runtime(
    scope: OperationScope[NodeResolver],
    task: NodeTask,
    run_id: str,
    decisions: dict[str, Any] | None,
    on_effect: Callable[[], Awaitable[None]],
) -> tuple[RunResult[Any], str, bool]:
    """The runtime's result, its output as text, and whether a model was called for it.

    With `decisions`, which are keywords of `resume`, it resumes the run. `on_effect` is awaited
    before any tool that is not retry-safe starts.
    """
    runtime = scope.target.create_runtime(task.node.id)
    takeover = scope.options.get("takeover", False)
    retry_safe_names: dict[tuple[str, ...], set[str]] = {}
    has_started = False

    async def watch_effects(event: Event, path: tuple[str, ...]) -> None:
        match event:
            case Delegated(call_id, inner_event):
                await watch_effects(inner_event, (*path, call_id))
            case StepStarted(_, request):
                retry_safe_names[path] = {tool.name for tool in request.tools if tool.retry_safe}
            case Done(message):  # The run waits until this event has been read.
                if {call.name for call in message.tool_calls} - retry_safe_names.get(path, set()):
                    await on_effect()

    async def read_stream(stream: RunStream[Any]) -> RunResult[Any]:
        nonlocal has_started
        async with stream as events:
            async for event in events:
                has_started = True
                await watch_effects(event, ())
                await scope.emit(Delegated(task.id, event))
            return await events.result()

    options: dict[str, Any] = {"context": scope.context, "takeover": takeover}
    try:
        result = await read_stream(
            runtime.stream(task.prompt, run_id=run_id, context=scope.context)
            if decisions is None
            else runtime.resume_stream(run_id, **options, **decisions)
        )
    except ConflictError:
        # A worker that died may still hold the run, or may have applied these decisions.
        if has_started or not (decisions or takeover):
            raise
        result = await read_stream(runtime.resume_stream(run_id, **options))
    output = result.content if result.output is None else format_output(result.output)
    return result, output, bool(retry_safe_names)


class NodeTimeout(OutcomeUnknown):
    """An attempt exceeded its node's `timeout`."""


async def wait_with_timeout[T](awaitable: Awaitable[T], seconds: float | None) -> T:
    """Await `awaitable`. After `seconds`, cancel it and raise `NodeTimeout`."""
    try:
        async with asyncio.timeout(seconds) as timeout:
            return await awaitable
    except TimeoutError:
        if not timeout.expired():
            raise
        raise NodeTimeout(f"It timed out after {seconds:g} s. Raise its `timeout`.") from None


def describe_error(node_id: str, error: Exception) -> Failure:
    """`error` without secrets. Any but an `AgentsKitError` is logged, and only its type is kept.

    The failure is stored, and the redactor cannot recognize every secret in a foreign message.
    """
    message, retry_after = str(error), None
    if not isinstance(error, AgentsKitError):
        logger.warning("The node %r failed.", node_id, exc_info=error)
        message = f"It failed with {type(error).__name__}. The log has the traceback."
    if isinstance(error, ProviderError):
        retry_after = (error.retry_after or 0.0) if error.retryable else None
    elif not isinstance(error, ConfigError | ConflictError | LimitExceeded):
        retry_after = 0.0
    return Failure(error=replace_surrogates(redact_secrets(message)), retry_after=retry_after)


def format_output(output: Any) -> str:
    """An agent's validated output as text: a string as it is, and anything else as JSON."""
    value = output if type(output) is str else to_jsonable_python(output, serialize_unknown=True)
    return value if isinstance(value, str) else to_json(value).decode()


def replace_surrogates(text: str) -> str:
    """`text` without lone surrogates, which JSON can carry but no file or database can."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


async def _call_sync_function(function: Callable[[NodeTask], Any], task: NodeTask) -> Any:
    value = await run_in_thread(function, task)
    return await value if inspect.isawaitable(value) else value


def _format_value(node: Node, value: Any) -> str:
    try:
        return "" if value is None else to_json(value).decode()
    except ValueError as error:
        raise ConfigError(f"{node.function!r} must return text or a JSON value: {error}") from None
