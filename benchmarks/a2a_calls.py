"""An A2A call beside the bare SDK: our client, our server, and both.

    python benchmarks/a2a_calls.py

Each call is a streamed task with a one-word answer. Client and server share this process and talk
over loopback, so the CPU time covers both. Our server runs a whole `Agent` with a scripted model
and an in-memory journal; the SDK's runs an executor that only sends the answer, with its in-memory
store. The sides take turns, and the median is shown.
"""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import httpx2
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import (
    get_artifact_text,
    new_task_from_user_message,
    new_text_message,
    new_text_part,
)
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from agentskit.a2a import A2AApp, RemoteAgent
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter
from agentskit.web import serve

ROUND_COUNT, CALLS_PER_ROUND = 15, 20
REQUEST_SIZES = [10, 100_000]


class AnswerExecutor(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.add_artifact([new_text_part("Hello")])
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def start_server(app):
    url = asyncio.Future()
    server = asyncio.create_task(serve(app, port=0, on_ready=url.set_result))
    try:
        yield await url
    finally:
        server.cancel()
        await asyncio.wait([server])


def add_sdk_routes(app, url):
    card = types.AgentCard(
        name="sdk",
        description="Answers.",
        version="1",
        capabilities={"streaming": True},
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": "a", "name": "a", "description": "a", "tags": ["a"]}],
    )
    card.supported_interfaces.add(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    handler = DefaultRequestHandler(AnswerExecutor(), InMemoryTaskStore(), card)
    app.routes.extend([*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


async def call_with_sdk(client, text):
    request = types.SendMessageRequest(message=new_text_message(text, role="ROLE_USER"))
    request.configuration.history_length = 0  # As our client does.
    events = [event async for event in client.send_message(request)]
    return "".join(get_artifact_text(event.artifact_update.artifact) for event in events)


async def call_with_remote_agent(remote, text):
    return (await remote.run(text)).output


async def compare_sides(sides, size):
    samples = {label: [] for label in sides}
    for _ in range(ROUND_COUNT + 1):
        for label, call in sides.items():
            start = time.process_time()
            for _ in range(CALLS_PER_ROUND):
                assert await call("x" * size) == "Hello"
            samples[label].append((time.process_time() - start) / CALLS_PER_ROUND * 1000)
    medians = {label: statistics.median(values[1:]) for label, values in samples.items()}
    baseline = next(iter(medians.values()))
    print(f"A request of {size:,} characters")
    for label, milliseconds in medians.items():
        print(f"  {label:24}{milliseconds:6.2f} ms CPU {milliseconds / baseline:6.2f}x")


async def main():
    agent = Agent(ScriptedAdapter(lambda _: "Hello"), journal=InMemoryJournal())
    sdk_app, sides = Starlette(), {}
    async with AsyncExitStack() as stack:
        sdk_url = await stack.enter_async_context(start_server(sdk_app))
        add_sdk_routes(sdk_app, sdk_url)
        our_url = await stack.enter_async_context(start_server(A2AApp(agent)))
        for server_name, url in [("SDK", sdk_url), ("our", our_url)]:
            http = await stack.enter_async_context(httpx2.AsyncClient())
            client = await create_client(url, ClientConfig(httpx_client=http))
            remote = await stack.enter_async_context(RemoteAgent(url))
            sides[f"SDK client, {server_name} server"] = partial(call_with_sdk, client)
            sides[f"our client, {server_name} server"] = partial(call_with_remote_agent, remote)
        for size in REQUEST_SIZES:
            await compare_sides(sides, size)


if __name__ == "__main__":
    asyncio.run(main())
