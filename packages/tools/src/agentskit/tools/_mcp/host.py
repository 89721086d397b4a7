"""Runs tools for a client, keeping the tool contract where there is no agent to keep it."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agentskit.core import (
    ConfigError,
    PendingCall,
    Tool,
    ToolCall,
    ToolContext,
    ToolError,
    ToolResult,
)
from agentskit.core.redaction import redact_log_record
from agentskit.core.steps import result_of

from .client_input import ClientInput
from .elicitation import ELICITATION_TOOL_NAME
from .hooks import call_hook
from .schema import SchemaValidator

logger = logging.getLogger("agentskit.mcp")
logger.addFilter(redact_log_record)

TEARDOWN_TIMEOUT_SECONDS = 5

type Confirm = Callable[[PendingCall], bool | Awaitable[bool]]


@dataclass(frozen=True)
class ClientRequest:
    """What a tool's call uses of the request that it serves."""

    context: Any
    input: ClientInput
    report_progress: Callable[[Any], Awaitable[None]]


class Host:
    """Validates, gates, sets up and times each call."""

    def __init__(self, on_confirm: Confirm | None, timeout: float) -> None:
        self._on_confirm, self._timeout = on_confirm, timeout
        self._finished_setups: list[object] = []
        self._teardowns: dict[Callable[[], Awaitable[object]], None] = {}
        self._setup_lock = asyncio.Lock()

    async def call(self, tool: Tool, call: ToolCall, request: ClientRequest) -> Any:
        """The tool's return value. Any failure raises a `ToolError` that the client may read."""
        try:
            return await self._execute(tool, call, request)
        except ToolError:
            raise
        except Exception as error:
            _log_failure(f"The tool {call.name!r}", error)
            raise ToolError(f"The tool failed with {type(error).__name__}.") from None

    async def aclose(self) -> None:
        """Tear down the tools that were used. A failure only warns."""
        teardowns, self._teardowns, self._finished_setups = self._teardowns, {}, []
        for teardown in teardowns:
            try:
                async with asyncio.timeout(TEARDOWN_TIMEOUT_SECONDS):
                    await teardown()
            except Exception as error:
                _log_failure("A tool's teardown", error, logging.WARNING)

    async def _execute(self, tool: Tool, call: ToolCall, request: ClientRequest) -> Any:
        arguments = _validate_arguments(tool, call.arguments)
        gate: Any = tool.requires_confirmation
        if gate:
            coerced = replace(call, arguments=_coerce_arguments(call.arguments, arguments))
            if callable(gate):
                gate = await call_hook(gate, deepcopy(coerced), request.context)
            if gate or gate is None:  # A missing `return` must not skip the approval.
                await self._require_approval(coerced, request)
        await self._run_setup(tool)
        caller = ToolContext(
            request.context,
            idempotency_key=call.id,
            call=partial(self._call_inner, tool, call.id, request),
            call_id=call.id,
        )
        is_resumed = tool.resume and request.input.has_results(call.id)
        function: Any = tool.resume if is_resumed else tool.function
        seconds = tool.timeout or self._timeout
        try:
            async with asyncio.timeout(seconds) as timeout:
                return await _get_last_value(function(arguments, caller), request.report_progress)
        except TimeoutError:
            if not timeout.expired():
                raise
            raise ToolError(f"The tool did not finish within {seconds:g} s.") from None

    async def _require_approval(self, call: ToolCall, request: ClientRequest) -> None:
        if self._on_confirm:
            pending = PendingCall(call.id, call.name, call.arguments)
            is_approved = await call_hook(self._on_confirm, pending) is True
        else:
            is_approved = await request.input.request_approval(call)
        if not is_approved:
            raise ToolError("The call needs an approval, which was not given.")

    async def _call_inner(
        self,
        outer: Tool,
        outer_id: str,
        request: ClientRequest,
        tool: Tool,
        arguments: Mapping[str, Any],
    ) -> ToolResult:
        """`ToolContext.call`. A call of the elicitation tool goes to the client's user."""
        is_elicitation = tool.name == ELICITATION_TOOL_NAME
        asks_client = is_elicitation or (tool.requires_confirmation and not self._on_confirm)
        if asks_client and not (outer.retry_safe or outer.resume):
            raise ConfigError(
                f"The call of {tool.name!r} waits for the client, and then {outer.name!r} is "
                "started again. Declare that tool retry_safe=True."
            )

        async def execute(call: ToolCall) -> ToolResult:
            try:
                if is_elicitation:
                    return result_of(call, await request.input.request_form(call))
                if tool.function is None:
                    raise ToolError(f"The tool {tool.name!r} has no function.")
                return result_of(call, await self.call(tool, call, request))
            except ToolError as error:
                return result_of(call, error)

        return await request.input.record_call(outer_id, tool.name, arguments, execute)

    async def _run_setup(self, tool: Tool) -> None:
        if tool.setup and tool.setup not in self._finished_setups:
            async with self._setup_lock:
                if tool.setup not in self._finished_setups:
                    await tool.setup()
                    self._finished_setups.append(tool.setup)
        if tool.teardown:
            self._teardowns[tool.teardown] = None


def _log_failure(subject: str, error: Exception, level: int = logging.ERROR) -> None:
    """Over stdio the client reads our log, and a foreign error's message may hold a key."""
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    cause = repr(error) if isinstance(error, ConfigError) else type(error).__name__
    logger.log(level, "%s failed with %s.\n%s", subject, cause, frames)
    logger.debug("The whole error:", exc_info=error)


def _validate_arguments(tool: Tool, arguments: Mapping[str, Any]) -> Any:
    if tool.validate:
        return tool.validate(arguments)
    if "mcp_validator" not in tool.memo:
        tool.memo["mcp_validator"] = SchemaValidator(tool.schema)
    return tool.memo["mcp_validator"].validate(arguments)


def _coerce_arguments(raw: Any, validated: Any) -> Any:
    """A copy of `raw`, with 7 wherever validation read "7" as that.

    An agent's `on_confirm` is shown the same, and a test holds the two equal.
    """
    if isinstance(raw, Mapping):
        fields = validated if isinstance(validated, Mapping) else getattr(validated, "__dict__", {})
        return {key: _coerce_arguments(value, fields.get(key)) for key, value in raw.items()}
    if isinstance(raw, list):
        is_paired = isinstance(validated, list | tuple) and len(validated) == len(raw)
        return list(map(_coerce_arguments, raw, validated if is_paired else raw, strict=False))
    if isinstance(raw, str) and type(validated) in (bool, int, float):
        with suppress(ValueError):
            if type(validated) is bool or float(raw) == float(validated):
                return validated
    return raw


async def _get_last_value(running: Any, report_progress: Callable[[Any], Awaitable[None]]) -> Any:
    if inspect.isawaitable(running):
        return await running
    latest: list[Any] = []
    async with aclosing(running):
        async for value in running:
            if latest:
                await report_progress(latest[0])
            latest = [value]
    return latest[0] if latest else None
