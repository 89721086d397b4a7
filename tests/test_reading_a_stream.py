"""Reading a run's stream from a real HTTP reply: slow, cancelled and concurrent readers."""

import asyncio
import random
import threading
from contextlib import nullcontext, suppress

import pytest

from agentskit.adapters import adapter_for
from agentskit.core import Done, LimitExceeded, NetworkError, ReasoningDelta, StepStarted, TextDelta
from agentskit.memory import InMemoryMemory
from agentskit.runtime import Agent, Limits
from agentskit.tools import tool
from support.agents import Recorder
from support.provider import DONE, DROP, HANG, Provider, Response, calls, delta


@pytest.fixture(params=["alone", "watched"])
def agent_at(request):
    def build(provider, idle_timeout=30, **config):
        model = adapter_for("openai-chat:m", base_url=provider.url, idle_timeout=idle_timeout)
        return Agent(model, observers=[Recorder()] if request.param == "watched" else [], **config)

    return build


async def read_texts(events, into):
    async for event in events:
        if isinstance(event, TextDelta):
            into.append(event.text)


async def read_until(events, text):
    async for event in events:
        if event == TextDelta(text):
            return


async def poll(events, seconds, seen):
    """Read to the end, giving up on each wait after `seconds()`."""
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds()):
                if (event := await anext(events, None)) is None:
                    return
                seen(event)


@pytest.mark.parametrize("seed", range(5))
async def test_a_reader_that_keeps_timing_out_loses_and_reorders_nothing(agent_at, seed):
    chance, words = random.Random(seed), [f"{n} " for n in range(60)]
    gates = {word: threading.Event() for word in words if chance.random() < 0.5}
    pieces = [delta(reasoning="Hm.")]
    for word in words:  # A gate holds the rest back until its word has been read.
        pieces += [delta(content=word), *([gates[word]] if word in gates else [])]
    seen = []

    def note(event):
        seen.append(event)
        if isinstance(event, TextDelta) and event.text in gates:
            asyncio.get_running_loop().call_later(chance.random() / 500, gates[event.text].set)

    with Provider([Response([*pieces, delta("stop"), DONE])]) as provider:
        async with agent_at(provider).stream("Count") as events:
            await poll(events, lambda: chance.random() / 1000, note)
            assert (await events.result()).content == "".join(words)
    assert seen[2:-2] == [ReasoningDelta("Hm."), *map(TextDelta, words)]
    assert isinstance(seen[-2], Done)


async def test_a_stall_is_noticed_though_the_reader_keeps_timing_out(agent_at):
    with Provider([["a", "b", HANG]]) as provider:
        async with asyncio.timeout(10), agent_at(provider, 0.2).stream("Go") as events:
            with pytest.raises(NetworkError, match="sent nothing"):
                await poll(events, lambda: 0.005, lambda _: None)


@pytest.mark.parametrize(("ending", "words"), [(HANG, "sent nothing"), (DROP, "broke off")])
async def test_a_broken_reply_raises_after_its_text_and_is_not_asked_again(agent_at, ending, words):
    texts = []
    with Provider([["a", "b", "c", ending]]) as provider:
        async with agent_at(provider, 0.2).stream("Go") as events:
            with pytest.raises(NetworkError, match=words) as raised:
                await read_texts(events, texts)
    assert (texts, len(provider.requests)) == (["a", "b", "c"], 1)
    assert raised.value.run_id


async def test_the_runs_deadline_reaches_a_waiting_reader_as_its_error(agent_at):
    with Provider([["a", "b", HANG]]) as provider:
        async with agent_at(provider, limits=Limits(seconds=0.3)).stream("Go") as events:
            with pytest.raises(LimitExceeded, match="seconds"):
                await events.result()
        assert await asyncio.to_thread(provider.hung_up.wait, 10)


async def test_another_task_can_close_the_stream_under_a_waiting_reader(agent_at):
    memory, texts, before = InMemoryMemory(), [], asyncio.all_tasks()
    with Provider([["a", "b", HANG]]) as provider:
        async with agent_at(provider, memory=memory).stream("Go", session="s") as events:
            await read_until(events, "b")
            reader = asyncio.create_task(read_texts(events, texts))
            await asyncio.sleep(0)
            await events.aclose()
            await asyncio.wait_for(reader, 10)
        assert await asyncio.to_thread(provider.hung_up.wait, 10)
    assert (texts, await memory.load("s"), asyncio.all_tasks()) == ([], (), before)


async def test_two_readers_share_the_events(agent_at):
    gate, first, second = threading.Event(), [], []
    with Provider([["a", "b", gate, "c", "d"]]) as provider:
        async with agent_at(provider).stream("Go") as events:
            await read_until(events, "b")
            readers = asyncio.gather(read_texts(events, first), read_texts(events, second))
            await asyncio.sleep(0)
            gate.set()
            await asyncio.wait_for(readers, 10)
            assert (await events.result()).content == "abcd"
    assert sorted(first + second) == ["c", "d"]


async def test_a_reader_that_leaves_does_not_hold_up_one_that_waits(agent_at):
    gate = threading.Event()
    with Provider([["a", "b", gate, "c", "d"]]) as provider:
        async with agent_at(provider).stream("Go") as events:
            await read_until(events, "b")
            readers = asyncio.gather(anext(events), events.result())
            await asyncio.sleep(0)
            gate.set()
            _, result = await asyncio.wait_for(readers, 10)
    assert result.content == "abcd"


@pytest.mark.parametrize("ending", [[], [delta("stop"), DONE]], ids=["cut", "whole"])
async def test_a_slow_reader_gets_all_that_came_before_the_connection_was_lost(agent_at, ending):
    gate, texts = threading.Event(), []
    pieces = [delta(content="a"), gate, delta(content="b"), delta(content="c"), *ending, DROP]
    with Provider([Response(pieces)]) as provider:
        async with agent_at(provider).stream("Go") as events:
            await read_until(events, "a")
            gate.set()
            await asyncio.sleep(0.05)
            with nullcontext() if ending else pytest.raises(NetworkError, match="broke off"):
                await read_texts(events, texts)
    assert texts == ["b", "c"]


async def test_cancelling_one_waiting_reader_leaves_the_other_reading(agent_at):
    gate, texts = threading.Event(), []
    with Provider([[gate, "a", "b"]]) as provider:
        async with agent_at(provider).stream("Go") as events:
            while not isinstance(await anext(events), StepStarted):
                pass
            leaving, staying = (asyncio.create_task(read_texts(events, texts)) for _ in "ab")
            await asyncio.sleep(0)
            leaving.cancel()
            gate.set()
            await staying
    assert texts == ["a", "b"]


async def test_a_reader_that_leaves_after_the_text_causes_no_effect(agent_at):
    done = []
    act = tool(name="act")(lambda: done.append("acted"))
    with Provider([["a", "b", *calls("act")], "Done"]) as provider:
        async with agent_at(provider, tools=[act]).stream("Go") as events:
            await read_until(events, "b")
            await asyncio.sleep(0.05)
    assert (done, len(provider.requests)) == ([], 1)


async def test_a_wrapper_that_forwards_attributes_still_sees_every_chunk():
    class Shouted:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def stream(self, request):
            return Shouted(self.inner.stream(request))

        async def __aenter__(self):
            chunks = await self.inner.__aenter__()
            return (TextDelta(c.text.upper()) if type(c) is TextDelta else c async for c in chunks)

        async def __aexit__(self, *how):
            await self.inner.__aexit__(*how)

    texts = []
    with Provider([["a", "b", "c"]]) as provider:
        agent = Agent(Shouted(adapter_for("openai-chat:m", base_url=provider.url)))
        async with agent.stream("Go") as events:
            await read_texts(events, texts)
    assert texts == ["A", "B", "C"]
