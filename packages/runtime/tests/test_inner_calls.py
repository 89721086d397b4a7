"""Calls that a tool makes through `ToolContext.call`."""

import asyncio

import pytest

from agentskit.core import Tool, ToolFinished
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import calls
from support.agents import Recorder, by_step, forever, results


def running(script, retry_safe=True, **config):
    outer = Tool("script", function=lambda _, context: script(context.call), retry_safe=retry_safe)
    model = by_step(calls("script"), "Done")
    return Agent(model, tools=[outer], journal=InMemoryJournal(), **config)


def effect(name, done, turns=0, **options):
    async def function(arguments, context):
        for _ in range(turns):
            await asyncio.sleep(0)
        done.append(name)

    return Tool(name, function=function, **options)


async def gathered(work):
    await asyncio.gather(*work)


async def gathered_with_errors(work):
    await asyncio.gather(*work, return_exceptions=True)


async def grouped(work):
    async with asyncio.TaskGroup() as group:
        for one in work:
            group.create_task(one)


@pytest.mark.parametrize("together", [gathered, gathered_with_errors, grouped])
async def test_a_pause_waits_for_concurrent_calls_and_lists_every_approval(together):
    done = []
    tools = [
        effect("refund", done, requires_confirmation=True),
        effect("email", done, turns=200),
        effect("credit", done, requires_confirmation=True),
    ]
    agent = running(lambda call: together([call(inner, {}) for inner in tools]))
    paused = await agent.run("Go")
    assert ([call.name for call in paused.pending], done) == (["refund", "credit"], ["email"])
    result = await agent.resume(paused.run_id, approve=[call.id for call in paused.pending])
    assert (result.status, done) == ("completed", ["email", "refund", "credit"])


async def test_no_call_starts_once_its_tool_has_ended():
    done, kept = [], []

    async def script(call):
        kept.append(call)

    await running(script).run("Go")
    with pytest.raises(Exception, match="has ended"):
        await kept[0](effect("email", done), {})
    assert not done


async def test_a_tool_that_fails_waits_for_the_calls_that_it_started():
    done, recorder = [], Recorder()

    async def fail():
        raise OSError

    async def script(call):
        await asyncio.gather(call(effect("email", done, turns=200), {}), fail())

    await running(script, observers=[recorder]).run("Go")
    assert [event.result.name for event in recorder.of(ToolFinished)] == ["email", "script"]


async def test_cancelling_the_run_cancels_a_call_that_its_tool_left_running():
    started, left = asyncio.Event(), []

    async def hang(arguments, context):
        started.set()
        await forever()

    async def script(call):
        left.append(asyncio.create_task(call(Tool("hang", function=hang), {})))
        await forever()

    run = asyncio.create_task(running(script).run("Go"))
    await started.wait()
    run.cancel()
    await asyncio.wait([run, *left], timeout=5)
    assert left[0].cancelled()


async def test_a_run_does_not_pause_for_an_approval_that_could_never_be_acted_on(caplog):
    done = []

    async def script(call):
        return (await call(effect("refund", done, requires_confirmation=True), {})).is_error

    result = await running(script, retry_safe=False).run("Go")
    assert (result.status, results(result.messages)[0].text, done) == ("completed", "true", [])
    assert "retry_safe=True" in caplog.text
