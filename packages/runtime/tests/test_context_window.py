import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.core import (
    Compacted,
    ContextOverflowError,
    Message,
    NetworkError,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, ContextWindow
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import Recorder, assert_every_call_has_its_result, by_step, results, texts

dump = tool(name="dump")(lambda: "data " * 4000)


def create_turn(n, words=1):
    call = ToolCall(f"c{n}", "dump", {})
    return [
        Message.user(f"Question {n} " + "word " * words),
        Message.assistant(call),
        Message("tool", (ToolResult(call.id, "dump", (Text("data " * words),)),)),
        Message.assistant(f"Answer {n}"),
    ]


async def create_memory(turns, words=1):
    memory = InMemoryMemory()
    history = [message for n in range(turns) for message in create_turn(n, words)]
    await memory.append("s", history, expected=0)
    return memory, history


def count_characters(request):
    schemas = json.dumps([tool.schema for tool in request.tools])
    contents = [*texts(request.messages), *texts(results(request.messages))]
    return len("".join([request.system, schemas, *contents]))


@pytest.mark.parametrize("limit", range(13))
async def test_at_every_history_limit_a_call_stays_or_goes_with_its_result(limit):
    (memory, history), model = await create_memory(3), by_step("Done")
    agent = Agent(model, memory=memory, context_window=ContextWindow(messages=limit))
    await agent.run("Now", session="s")
    sent = model.requests[0].messages
    assert_every_call_has_its_result(sent)
    assert limit - 1 <= sum(message in history for message in sent) <= limit
    assert sent[0].role == "user"
    assert list(await memory.load("s"))[:12] == history


async def test_parallel_results_that_overflow_are_cut_and_marked_and_the_task_survives():
    model = by_step([calls("dump")] * 5, "Done")
    window = ContextWindow(tokens=6000, count=len)
    agent = Agent(model, system_prompt="rule " * 400, tools=[dump], context_window=window)
    result = await agent.run("The task")
    request = model.requests[1]
    assert 4000 < count_characters(request) <= 6000
    assert request.messages[0].text == "The task"
    assert ["characters were cut" in answer.text for answer in results(request.messages)] == [
        True
    ] * 5
    assert [len(answer.text) for answer in results(result.messages)] == [20_000] * 5


@given(st.integers(0, 12), st.integers(1, 300), st.integers(1, 12), st.integers(2500, 9000))
async def test_every_request_fits_and_stays_valid(turns, words, steps, tokens):
    memory, _ = await create_memory(turns, words)
    model = ScriptedAdapter([*[[calls("dump")] * 2] * steps, "Done"])
    window = ContextWindow(tokens=tokens, count=len)
    await Agent(model, tools=[dump], memory=memory, context_window=window).run("Task", session="s")
    for request in model.requests:
        assert count_characters(request) <= tokens
        assert "Task" in texts(request.messages)
        assert_every_call_has_its_result(request.messages)


async def test_a_providers_overflow_is_recovered_from_by_default():
    memory, _ = await create_memory(20, words=50)

    def reply(request):
        return ContextOverflowError("Too long") if count_characters(request) > 3000 else "Done"

    model, recorder = ScriptedAdapter(reply), Recorder()
    result = await Agent(model, memory=memory, observers=[recorder]).run("Now", session="s")
    assert (result.content, result.steps) == ("Done", 1)
    assert "left out" in model.requests[-1].messages[0].text
    assert recorder.of(Compacted)
    assert len(await memory.load("s")) == 82


async def test_a_task_that_cannot_fit_raises_the_providers_own_error():
    model = ScriptedAdapter(lambda _: ContextOverflowError("At most 8 tokens"))
    with pytest.raises(ContextOverflowError, match="At most 8 tokens"):
        await Agent(model).run("word " * 1000)
    assert len(model.requests) == 1


async def test_a_summary_stands_in_for_old_turns_and_is_not_paid_for_again():
    memory, _ = await create_memory(20, words=50)
    summariser, model = ScriptedAdapter(lambda _: "They asked a lot."), by_step("Done")
    window = ContextWindow(tokens=6000, count=len, summariser=summariser)
    agent = Agent(model, memory=memory, context_window=window)
    result = await agent.run("Now", session="s")
    request_count = len(summariser.requests)
    assert "Question 0" in summariser.requests[0].messages[0].text
    assert "They asked a lot." in model.requests[0].messages[0].text
    assert result.usage.input_tokens == 10 * (request_count + 1)

    await agent.run("Again", session="s")
    assert len(summariser.requests) == request_count


@pytest.mark.parametrize("reply", [NetworkError("Timed out"), ""])
async def test_a_failed_summary_surfaces_and_loses_nothing(reply):
    (memory, history), model = await create_memory(20, words=50), by_step("Done")
    window = ContextWindow(tokens=2000, summariser=ScriptedAdapter([reply]))
    with pytest.raises(Exception, match=r"Timed out|no summary"):
        await Agent(model, memory=memory, context_window=window).run("Now", session="s")
    assert list(await memory.load("s")) == history
    assert not model.requests


def create_limited_model(limit, reply):
    """A provider that refuses more than `limit` characters."""
    return ScriptedAdapter(
        lambda r: ContextOverflowError("Too long") if count_characters(r) > limit else reply(r)
    )


async def test_a_session_many_times_the_window_still_gets_its_answer():
    memory, _ = await create_memory(400, words=50)
    model = create_limited_model(3000, lambda _: "Done")
    assert (await Agent(model, memory=memory).run("Now", session="s")).content == "Done"
    assert "Answer 399" in texts(model.requests[-1].messages)


async def test_a_task_that_nearly_fills_the_window_is_sent_without_the_history():
    (memory, _), task = await create_memory(1, words=50), "word " * 550
    model = create_limited_model(3000, lambda r: "Done" if results(r.messages) else calls("ping"))
    agent = Agent(model, tools=[tool(name="ping")(lambda: "pong")], memory=memory)
    result = await agent.run(task, session="s")
    assert (result.content, result.steps) == ("Done", 2)


async def test_late_in_a_long_run_the_newest_result_is_still_read_whole():
    page = tool(name="page")(lambda: "data " * 400)
    model = ScriptedAdapter([*[calls("page")] * 40, "Done"])
    window = ContextWindow(tokens=6000, count=len)
    await Agent(model, tools=[page], context_window=window, max_steps=50).run("Task")
    assert {len(results(r.messages)[-1].text) for r in model.requests[1:]} == {2000}


async def test_the_summariser_reads_results_as_they_were_and_not_as_they_were_cut():
    page = tool(name="page")(lambda: "data " * 300 + "The code is 42.")
    summariser = ScriptedAdapter(lambda _: "Notes.")
    model = ScriptedAdapter([*[calls("page")] * 30, "Done"])
    window = ContextWindow(tokens=6000, count=len, summariser=summariser)
    await Agent(model, tools=[page], context_window=window, max_steps=50).run("Task")
    assert "The code is 42." in "".join(r.messages[0].text for r in summariser.requests)


async def test_a_summariser_with_a_smaller_window_is_given_less_at_a_time():
    memory, _ = await create_memory(100, words=20)
    summariser = create_limited_model(1000, lambda _: "Notes.")
    window = ContextWindow(tokens=12_000, count=len, summariser=summariser)
    model = by_step("Done")
    await Agent(model, memory=memory, context_window=window).run("Now", session="s")
    read = "".join(r.messages[0].text for r in summariser.requests if count_characters(r) <= 1000)
    sent = "".join(texts(model.requests[0].messages))
    assert all(f"Question {n} " in read + sent for n in range(100))


async def pause_after_compaction(summariser):
    memory, _ = await create_memory(20, words=50)
    tools = [tool(name="email")(lambda: "sent"), Tool("ask")]
    model = ScriptedAdapter([calls("email"), calls("ask"), "Done"])
    agent = Agent(model, tools=tools, memory=memory, journal=InMemoryJournal())

    def create_agent():
        window = ContextWindow(tokens=6000, count=len, summariser=summariser)
        return replace(agent, context_window=window)

    paused = await create_agent().run("Now", session="s", run_id="r")
    return create_agent(), {paused.pending[0].id: "yes"}


async def test_a_summary_is_not_paid_for_again_on_resume():
    summariser = ScriptedAdapter(lambda _: "They asked a lot.")
    agent, answers = await pause_after_compaction(summariser)
    request_count = len(summariser.requests)
    await agent.resume("r", results=answers)
    assert len(summariser.requests) == request_count
    assert "They asked a lot." in agent.adapter.requests[-1].messages[0].text


@pytest.mark.parametrize("summariser", [None, ScriptedAdapter(lambda _: "They asked a lot.")])
async def test_a_history_cleared_during_a_pause_hides_none_of_the_runs_own_calls(summariser):
    agent, answers = await pause_after_compaction(summariser)
    await agent.memory.clear("s")
    result = await agent.resume("r", results=answers)
    assert tuple(agent.adapter.requests[-1].messages) == result.messages[:-1]
