import asyncio
from dataclasses import replace

import pytest

from agentskit.core import (
    ConfigError,
    Delegated,
    Done,
    LimitExceeded,
    Message,
    PlanUpdated,
    RunStarted,
    ServerError,
    TextDelta,
    Usage,
)
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, Limits
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import Recorder, by_step, events_of, forever, results

work = tool(name="work")(lambda: "ok")


async def test_a_delegate_that_spends_the_budget_and_fails_stops_the_run_with_its_work_kept():
    child = ScriptedAdapter([calls("work"), ServerError("Down")], usage=Usage(800, 100))
    model = ScriptedAdapter([calls("delegate_helper", task="Help")], usage=Usage(90, 10))
    helper = Agent(child, name="helper", tools=[work])
    with pytest.raises(LimitExceeded, match="tokens: 1000 of 800") as raised:
        await Agent(model, delegates=[helper], limits=Limits(tokens=800)).run("Go")
    assert raised.value.result.usage.total_tokens == 1000
    assert raised.value.result.tool_calls[0].name == "delegate_helper"
    assert (len(model.requests), len(child.requests)) == (1, 1)


async def test_spending_survives_resume_and_a_higher_limit_continues_the_delegate():
    child = by_step(calls("work"), "Helped", usage=Usage(900, 0))
    agent = Agent(
        by_step(calls("delegate_helper", task="Help"), "Done", usage=Usage(100, 0)),
        delegates={"helper": Agent(child, tools=[work])},
        limits=Limits(tokens=800),
        journal=InMemoryJournal(),
    )
    with pytest.raises(LimitExceeded):
        await agent.run("Go", run_id="r")
    with pytest.raises(LimitExceeded, match="1000 of 800"):
        await agent.resume("r")
    result = await agent.resume("r", limits=Limits(tokens=5000))
    assert (result.usage.total_tokens, len(child.requests)) == (2000, 2)


async def test_a_cost_limit_uses_the_pricing_function():
    limits = Limits(cost=0.25, pricing=lambda model, usage: usage.input_tokens / 100)
    agent = Agent(ScriptedAdapter(lambda _: calls("work")), tools=[work], limits=limits)
    with pytest.raises(LimitExceeded, match="cost") as raised:
        await agent.run("Go")
    assert (raised.value.result.steps, raised.value.result.cost) == (3, pytest.approx(0.3))


async def test_an_unknown_price_raises_only_under_a_cost_limit():
    agent = Agent(by_step("Hi"))
    assert (await agent.run("Go", limits=Limits(pricing=lambda *_: None))).cost is None
    with pytest.raises(ConfigError, match="no price for 'scripted:model'"):
        await agent.run("Go", limits=Limits(cost=1, pricing=lambda *_: None))
    with pytest.raises(ConfigError, match="pricing="):
        Limits(cost=1)


async def test_the_time_limit_ends_a_stalled_run_and_survives_resume():
    model = ScriptedAdapter(lambda _: forever())
    agent = Agent(model, limits=Limits(seconds=0.2), journal=InMemoryJournal())
    with pytest.raises(LimitExceeded, match="seconds"):
        await agent.run("Go", run_id="r")
    model.requests.clear()
    with pytest.raises(LimitExceeded, match="seconds"):
        await agent.resume("r")
    assert not model.requests


async def test_a_delegates_own_failure_goes_to_the_model():
    endless = Agent(ScriptedAdapter(lambda _: calls("work")), tools=[work], max_steps=2)
    broken = Agent(ScriptedAdapter([ServerError("Down")]))
    model = by_step([calls("delegate_a", task="A"), calls("delegate_b", task="B")], "Done")
    result = await Agent(model, delegates={"a": endless, "b": broken}).run("Go")
    first, second = results(result.messages)
    assert "limit of 2 steps" in first.text
    assert second.text == "The delegate failed: Down"


async def test_delegates_run_together_and_their_events_are_nested():
    meeting, recorder = asyncio.Barrier(2), Recorder()

    async def reply(request):
        await meeting.wait()
        return f"Did {request.messages[0].text}"

    model = by_step([calls("delegate_w", task="A"), calls("delegate_w", task="B")], "Done")
    agent = Agent(model, delegates=[Agent(ScriptedAdapter(reply), name="w")], observers=[recorder])
    events = await events_of(agent.stream("Go"))

    assert [event.text for event in events if isinstance(event, TextDelta)] == ["Done"]
    assert Delegated("call_1_2", TextDelta(" B")) in events
    top, *children = [run for event, run in recorder.seen if isinstance(event, RunStarted)]
    assert [(run.agent, run.parent, run.call_id) for run in children] == [
        ("w", top, "call_1_1"),
        ("w", top, "call_1_2"),
    ]


async def test_a_delegates_gated_call_is_put_to_the_callers_on_confirm():
    asked = []
    gated = tool(name="pay", requires_confirmation=True)(lambda: "paid")
    child = by_step(calls("pay"), "Done")
    agent = Agent(
        by_step(calls("delegate_bank", task="Pay"), "Done"),
        delegates={"bank": Agent(child, tools=[gated])},
        on_confirm=lambda call: asked.append(call.name) or True,
    )
    await agent.run("Go")
    assert (asked, results(child.requests[1].messages)[0].text) == (["pay"], "paid")


async def test_a_plan_is_offered_only_when_asked_for_and_shows_as_events():
    def plan(done):
        return calls("update_plan", steps=[{"text": "Look", "done": done}])

    model = by_step(plan(False), plan(True), "Done")
    events = await events_of(Agent(model, planning=True).stream("Go"))
    plans = [event.steps for event in events if isinstance(event, PlanUpdated)]
    assert plans == [(("Look", False),), (("Look", True),)]
    await Agent(plain := by_step("Done")).run("Go")
    assert not plain.requests[0].tools


async def test_the_model_is_told_what_a_failed_delegate_had_done_so_that_it_is_not_repeated():
    refund = tool(name="refund")(lambda order: "Paid.")
    child = ScriptedAdapter([calls("refund", order=7), ServerError("Down")])
    model = by_step(calls("delegate_bank", task="Refund 7"), "Done")
    result = await Agent(model, delegates={"bank": Agent(child, tools=[refund])}).run("Go")
    assert 'refund({"order": 7}): Paid.' in results(result.messages)[0].text


@pytest.mark.parametrize("pauses", [False, True])
async def test_a_token_limit_is_not_silently_lost_on_a_model_that_reports_no_usage(pauses):
    model = ScriptedAdapter([calls("work"), "Done"], usage=Usage())
    tools, journal = [replace(work, requires_confirmation=pauses)], InMemoryJournal()
    with pytest.raises(ConfigError, match="reports no usage"):
        await Agent(model, tools=tools, journal=journal, limits=Limits(tokens=10)).run("Go")
    assert len(model.requests) == 1


async def test_the_model_is_told_that_a_delegates_answer_was_truncated():
    writer = Agent(ScriptedAdapter([Done(Message.assistant("Half an"), "length")]), name="writer")
    model = ScriptedAdapter([calls("delegate_writer", task="Write."), "Done."])
    [answer] = (await Agent(model, delegates=[writer]).run("Go.")).messages[2].parts
    assert answer.text == "Half an\n[This answer is incomplete: it reached the output token limit]"
