"""Calling the application's hooks."""

import inspect
from collections.abc import Callable
from typing import Any

from agentskit.core.threads import run_in_thread


async def call_hook(hook: Callable[..., Any], /, *args: Any) -> Any:
    """Call a sync or async function without blocking the event loop."""
    if inspect.iscoroutinefunction(hook):
        return await hook(*args)
    value = await run_in_thread(hook, *args)
    return await value if inspect.isawaitable(value) else value
