"""`agentskit worker` for runtimes that have a journal."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from ._terminal import one_line


def has_journal(runtime: object) -> bool:
    """Whether `runtime` is an agent, a pipeline or a workflow that a `Worker` can serve."""
    from agentskit.runtime.durable import RunManager

    return isinstance(runtime, RunManager) and getattr(runtime, "journal", None) is not None


async def start_worker(runtimes: Sequence[Any], stack: AsyncExitStack, **options: Any) -> str:
    """Start a `Worker` with `options`, which `stack` stops, and describe what it serves."""
    from agentskit.runtime import Agent, Worker
    from agentskit.runtime.durable import get_program

    worker = Worker(runtimes, **options)
    for runtime in runtimes:
        await runtime.journal.runs(limit=1)  # An unreachable store is reported now.
        if isinstance(runtime, Agent):
            await stack.enter_async_context(runtime)  # Its runs share its toolboxes' connections.
    await stack.enter_async_context(worker)
    names = ", ".join(get_program(runtime).name for runtime in runtimes)
    return one_line(f"the journal of {names}")
