from contextlib import AsyncExitStack

import pytest

from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import create_ask_user_tool, tool
from agentskit.web import ChatApp
from support.restarts import Restarting
from support.web import serving


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:
        yield lambda app: stack.enter_async_context(serving(app))


@pytest.fixture(params=["no stores", "memory and journal"])
def stores(request):
    """An agent's keywords: approvals wait in the process, or in a journal."""
    if request.param == "no stores":
        return {}
    return {"memory": InMemoryMemory(), "journal": InMemoryJournal()}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(requires_confirmation=True)
    async def refund(cents: int) -> dict[str, int]:
        """Refund."""
        paid.append(cents)
        return {"refunded": cents}

    return refund


@pytest.fixture
def ask_user():
    return create_ask_user_tool()


@pytest.fixture
def note():
    @tool
    async def note(text: str) -> str:
        """Take a note."""
        return "Noted"

    return note


@pytest.fixture
def restarting():
    """An app whose second reply starts again, once the client has been sent its first try."""
    model = ScriptedAdapter([["Looking.", calls("clock")], "Hello"])
    agent = Restarting(model, tools=[tool(name="clock")(lambda: "noon")])
    app = ChatApp(agent)

    async def watching(scope, receive, send):
        async def watch(message):
            await send(message)
            if b"First try" in message.get("body", b""):
                agent.die.set()

        await app(scope, receive, watch)

    return watching
