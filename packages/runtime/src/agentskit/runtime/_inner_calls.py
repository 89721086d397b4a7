"""The calls that a tool makes while it runs, through `ToolContext.call`."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from agentskit.core import ConfigError, Tool, ToolCall, ToolResult

from .durable import Suspended


def create_digest(*parts: str) -> str:
    """An id that is the same in every process. Idempotency keys depend on it: never change it."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


class InnerCalls:
    """The inner calls of one attempt at one call. None outlives it, however the tool runs them.

    A suspension or an error of the run unwinds the tool as `Suspended`. It is also kept here,
    since a tool that uses `gather` or a task group may swallow or wrap that.
    """

    __slots__ = ("_counts", "_execute", "_has_ended", "_interruptions", "_outer_id", "_tasks")

    def __init__(
        self, outer_id: str, execute: Callable[[ToolCall, Tool], Awaitable[ToolResult]]
    ) -> None:
        self._outer_id = outer_id
        self._execute = execute
        self._counts: dict[str, int] = {}
        self._tasks: dict[str, asyncio.Task[ToolResult | None]] = {}
        self._interruptions: list[Suspended | Exception] = []
        self._has_ended = False

    async def call(self, tool: Tool, arguments: Mapping[str, Any]) -> ToolResult:
        """`ToolContext.call`. The id depends on what is called, so a second attempt finds it."""
        if not self._has_ended:
            arguments = json.loads(json.dumps(arguments, default=str))
            digest = create_digest(tool.name, json.dumps(arguments, sort_keys=True))[:16]
            self._counts[digest] = count = self._counts.get(digest, 0) + 1
            call = ToolCall(f"{self._outer_id}/{digest}-{count}", tool.name, arguments)
            task = self._tasks[call.id] = asyncio.create_task(self._try_call(call, tool))
            task.add_done_callback(lambda _: self._tasks.pop(call.id))
            if result := await task:
                return result
            # Unwinding now could cancel the others, and leave their outcomes unknown.
            await self._wait_for_calls()
        if self._interruptions:
            raise Suspended
        raise ConfigError("This tool call has ended. Await `context.call` before the tool returns.")

    async def supervise(self, outer: Awaitable[ToolResult]) -> ToolResult:
        """The outer call's result, once every call that it started has ended."""
        try:
            try:
                result = await outer
            except Suspended, BaseExceptionGroup:
                if not self._interruptions:
                    raise
            await self._wait_for_calls()
        except BaseException:
            for task in self._tasks.values():
                task.cancel()
            await self._wait_for_calls()
            raise
        suspensions = []
        for interruption in self._interruptions:
            if isinstance(interruption, Exception):
                raise interruption
            suspensions.append(interruption)
        if suspensions:
            raise Suspended([call for each in suspensions for call in each.pending])
        return result

    async def _try_call(self, call: ToolCall, tool: Tool) -> ToolResult | None:
        try:
            return await self._execute(call, tool)
        except (Suspended, Exception) as interruption:
            self._interruptions.append(interruption)
            return None

    async def _wait_for_calls(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks.values())
        self._has_ended = True
