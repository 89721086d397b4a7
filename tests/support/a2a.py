"""A2A servers on loopback: ours with a refund agent, and the SDK's own."""

import asyncio
from contextlib import asynccontextmanager

from a2a import types
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from agentskit.core import Tool
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from support.web import serving

ORDER_ID = 2**62 + 1  # A double cannot represent it.


def create_refund_agent(refunds, **options):
    """An agent that calls a gated tool, then repeats its result. Effects go to `refunds`."""

    async def refund(arguments, context):
        refunds.append((arguments["order"], context.context))
        return "Refunded in full."

    def reply(request):
        last = request.messages[-1]
        return last.parts[0].text if last.role == "tool" else calls("refund", order=ORDER_ID)

    schema = {"type": "object", "properties": {"order": {"type": "integer"}}}
    tool = Tool("refund", schema=schema, function=refund, requires_confirmation=True)
    return Agent(ScriptedAdapter(reply), **{"name": "refunds", "tools": [tool], **options})


async def wait_until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


class ApprovalExecutor(AgentExecutor):
    """Asks "Refund?", and streams an artifact that quotes the reply once `release` is set."""

    def __init__(self):
        self.inputs, self.cancelled_ids, self.release = [], [], asyncio.Event()
        self.release.set()

    async def execute(self, context, event_queue):
        self.inputs.append(context.get_user_input())
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
            await self.release.wait()
            await updater.requires_input(updater.new_agent_message([new_text_part("Refund?")]))
            return
        await updater.start_work()
        for index, text in enumerate(["You said ", context.get_user_input()]):
            await updater.add_artifact([new_text_part(text)], "reply", append=index > 0)
        await updater.complete()

    async def cancel(self, context, event_queue):
        self.cancelled_ids.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def create_sdk_card(url, binding="JSONRPC", streaming=True):
    return types.AgentCard(
        name="sdk",
        description="The SDK's server",
        version="1",
        capabilities={"streaming": streaming},
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": "a", "name": "a", "description": "a", "tags": ["a"]}],
        supported_interfaces=[{"url": url, "protocol_binding": binding, "protocol_version": "1.0"}],
    )


@asynccontextmanager
async def serve_sdk_agent(executor, binding="JSONRPC", streaming=True):
    """Gives the URL of the SDK's own server for `executor`."""
    app = Starlette()
    async with serving(app) as http:
        card = create_sdk_card(http.url, binding, streaming)
        handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
        app.routes.extend(create_agent_card_routes(card))
        app.routes.extend([*create_jsonrpc_routes(handler, "/"), *create_rest_routes(handler)])
        try:
            yield http.url
        finally:
            await handler.aclose()
