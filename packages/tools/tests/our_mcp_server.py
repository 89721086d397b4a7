"""Two tools and an agent, served over stdio when this is run."""

import asyncio

from agentskit.core import Image
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter
from agentskit.tools import MCPServer, tool


@tool
def add(a: int, b: int) -> int:
    print("Stray output must not break the protocol.", end="", flush=True)
    return a + b


@tool
async def draw():
    yield "sketching"
    yield Image(b"xx")
    await asyncio.sleep(0.1)  # The official client drops progress that arrives with the result.


server = MCPServer([add, draw], agents={"helper": Agent(ScriptedAdapter(["Hello!"]))})

if __name__ == "__main__":
    asyncio.run(server.serve_stdio())
