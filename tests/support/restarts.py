"""A runtime that begins a reply twice, as Temporal's does when a worker dies."""

import asyncio

from agentskit.core import ReasoningDelta, RunStream, StepStarted, TextDelta
from agentskit.runtime import Agent


class Restarting(Agent):
    """After a tool's result it thinks "Unsure" and says "First try". At `die` it starts again."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.die = asyncio.Event()

    def stream(self, task, /, **options):
        inner = super().stream(task, **options)

        async def run(emit):
            async with inner:
                async for event in inner:
                    if isinstance(event, StepStarted) and event.request.messages[-1].role == "tool":
                        for lost in event, ReasoningDelta("Unsure"), TextDelta("First try"):
                            await emit(lost)
                        await self.die.wait()
                    await emit(event)
                return await inner.result()

        return RunStream(run)
