import asyncio
from datetime import timedelta

from agentskit.adapters import create_adapter
from agentskit.core import Delegated, StepStarted, TextDelta, Tool, ToolProgress
from agentskit.runtime import Agent, Guard
from agentskit.testing import ScriptedAdapter, calls
from support.programs import free_port


async def collect_texts(stream, has_received=None):
    """The text of each delta, with None wherever a step starts."""
    texts = []
    async with stream as events:
        async for event in events:
            event = event.event if isinstance(event, Delegated) else event
            if isinstance(event, TextDelta | StepStarted):
                texts.append(getattr(event, "text", None))
            if has_received and isinstance(event, TextDelta):
                has_received.set()
    return texts


async def test_a_delegates_tokens_arrive_before_its_reply_is_whole(connect, serve, redis_url):
    has_received = asyncio.Event()

    async def reply(request):
        yield "Hel"
        await has_received.wait()
        yield "lo"

    model = ScriptedAdapter([calls("delegate_writer", task="Greet"), "Done"])
    lead = Agent(model, delegates={"writer": Agent(create_adapter(reply))})
    async with serve(lead, connect(redis=redis_url)):
        elsewhere = connect(redis=redis_url).runtime("agent")
        assert await collect_texts(elsewhere.stream("Go"), has_received) == [
            None,
            None,
            "Hel",
            "lo",
            None,
            "Done",
        ]


async def test_a_tools_progress_arrives_while_it_runs(connect, serve, redis_url):
    has_received = asyncio.Event()

    async def export(*_):
        yield {"rows": 1}
        yield {"rows": 2}
        await has_received.wait()

    agent = Agent(
        ScriptedAdapter([calls("export"), "Done"]), tools=[Tool("export", function=export)]
    )
    async with serve(agent, connect(redis=redis_url)) as runtime, runtime.stream("Go") as events:
        async for event in events:
            if isinstance(event, ToolProgress) and not has_received.is_set():
                assert event.value == {"rows": 1}
                has_received.set()
        assert (await events.result()).content == "Done"


async def test_a_reply_that_is_lost_halfway_starts_its_step_again(connect, serve, redis_url):
    has_received = asyncio.Event()

    async def reply(request):
        if not has_received.is_set():
            yield "Hel"
            await asyncio.Event().wait()
        yield "Hello"

    agent, temporal = Agent(create_adapter(reply)), connect(redis=redis_url)
    async with serve(agent, temporal, graceful_shutdown_timeout=timedelta(0)) as runtime:
        reading = asyncio.create_task(collect_texts(runtime.stream("Go"), has_received))
        await has_received.wait()
    async with serve(agent, temporal):
        assert await reading == [None, "Hel", None, "Hello"]


async def test_text_that_an_output_guard_has_not_seen_never_enters_redis(
    connect, serve, redis_url, redis_server
):
    agent = Agent(ScriptedAdapter(["The code is 42"]), guards=[Guard(output=lambda *_: "Hidden")])
    async with serve(agent, connect(redis=redis_url)) as runtime:
        assert await collect_texts(runtime.stream("Go")) == [None, "Hidden"]
    assert redis_server.execute("DBSIZE") == 0


async def test_with_redis_down_replies_still_arrive_whole(connect, serve):
    temporal = connect(redis=f"redis://127.0.0.1:{free_port()}")
    async with serve(Agent(ScriptedAdapter(["All done."])), temporal) as runtime:
        assert await collect_texts(runtime.stream("Go")) == [None, "All done."]
