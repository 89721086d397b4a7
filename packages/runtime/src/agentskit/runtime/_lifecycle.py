"""Setting tools up once, and tearing them down."""

import asyncio
import math
from concurrent.futures import Future

from agentskit.core import Tool, ToolError
from agentskit.core.steps import logger

TEARDOWN_TIMEOUT_SECONDS = 10


class OpenTools:
    """The tools that an agent has used and must tear down."""

    __slots__ = ("_tools",)

    def __init__(self) -> None:
        self._tools: dict[int, Tool] = {}

    async def open(self, tool: Tool, seconds: float | None = None) -> None:
        """Make `tool` ready. A set-up that failed or was cancelled is tried again next time."""
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                await self._set_up(tool)
        except TimeoutError:
            raise ToolError("The tool was not run: its set-up timed out.") from None
        if tool.teardown:
            self._tools[id(tool)] = tool

    async def _set_up(self, tool: Tool) -> None:
        # The mark is on the tool, so that agents which share it share one set-up. It is a
        # thread's kind of future because they may be on different event loops.
        while tool.setup:
            own_attempt: Future[bool] = Future()
            own_attempt.set_running_or_notify_cancel()  # A waiter's cancellation must not reach it.
            attempt = tool.memo.setdefault("setup", own_attempt)
            if attempt is own_attempt:
                try:
                    await tool.setup()
                except BaseException:
                    del tool.memo["setup"]
                    own_attempt.set_result(False)
                    raise
                own_attempt.set_result(True)
            if attempt.result() if attempt.done() else await asyncio.wrap_future(attempt):
                break

    async def close(self) -> None:
        """Tear every tool down. One that fails or is slow only warns."""
        tools, self._tools = self._tools, {}
        await asyncio.gather(*map(_tear_down, tools.values()))


async def _tear_down(tool: Tool) -> None:
    assert tool.teardown
    if tool.setup and tool.memo.pop("setup", None) is None:
        return  # Another agent has done it.
    try:
        async with asyncio.timeout(TEARDOWN_TIMEOUT_SECONDS):
            await tool.teardown()
    except Exception:
        logger.warning("The teardown of the tool %r failed.", tool.name, exc_info=True)
