import asyncio

from harness import ADDRESS, MODEL, STEPS, URL, serve

from agentskit.adapters import adapter_for
from agentskit.runtime import Agent
from agentskit.temporal import Temporal
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def reply(request):
    return calls("add", a=1, b=2) if len(request.messages) // 2 < STEPS - 1 else "Done"


model = adapter_for(f"openai-chat:{MODEL}", base_url=URL) if URL else ScriptedAdapter(reply)
agent = Agent(model, tools=[add], max_steps=STEPS)
temporal = Temporal(ADDRESS)
runtime = temporal.runtime(agent)


async def run():
    return (await runtime.run("Add")).steps


asyncio.run(serve(lambda: temporal.worker(agent), run))
