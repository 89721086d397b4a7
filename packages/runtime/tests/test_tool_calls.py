"""What the runtime owes a tool (T2 to T12)."""

import asyncio
import sys
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel

from agentskit.core import Image, Text, Tool, ToolCall, ToolContext, ToolProgress
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, Limits
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step, events_of, forever, results

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


async def outcome(given, call=None, **config):
    agent = Agent(by_step(call or calls(given.name), "Done"), tools=[given], **config)
    return results((await agent.run("Go")).messages)[0]


def returning(value, **fields):
    async def function(arguments, context):
        return value

    return Tool("act", function=function, **fields)


async def test_arguments_that_fail_a_handwritten_schema_are_explained_before_any_approval():
    asked = []
    gated = returning("ran", schema=SCHEMA, requires_confirmation=True)
    result = await outcome(gated, calls("act", n="seven"), on_confirm=asked.append)
    assert result.is_error
    assert "n: 'seven' is not of type 'integer'" in result.text
    assert not asked


async def test_a_tool_cannot_alter_the_recorded_arguments():
    async def meddle(arguments, context):
        arguments["items"].clear()

    schema = {"type": "object", "properties": {"items": {"type": "array"}}}
    agent = Agent(by_step(calls("act", items=[1]), "Done"), tools=[Tool("act", "", schema, meddle)])
    assert (await agent.run("Go")).tool_calls[0].arguments == {"items": [1]}


@dataclass
class Point:
    x: int


class Order(BaseModel):
    id: int


@pytest.mark.parametrize(
    ("value", "parts"),
    [
        ("café", (Text("café"),)),
        (None, (Text("null"),)),
        ({"a": [Point(1), Order(id=2)]}, (Text('{"a": [{"x": 1}, {"id": 2}]}'),)),
        (Image(b"png"), (Image(b"png"),)),
        (["A chart", Image(b"png")], (Text("A chart"), Image(b"png"))),
    ],
)
async def test_results_reach_the_model_as_text_or_media(value, parts):
    assert (await outcome(returning(value))).parts == parts


async def test_a_tool_that_worked_is_not_reported_as_failed_because_its_result_is_not_json():
    result = await outcome(returning({date(2026, 1, 2): "paid"}))
    assert not result.is_error
    assert "paid" in result.text


async def test_an_oversized_result_is_cut_and_the_cut_is_marked():
    result = await outcome(returning("x" * 150), limits=Limits(result_chars=100))
    assert result.text == "x" * 100 + "\n[50 more characters were cut]"


async def test_a_generators_last_value_is_its_result_and_the_others_are_progress():
    async def steps(arguments, context):
        yield "reading"
        yield {"percent": 50}
        yield "finished"

    agent = Agent(by_step(calls("act"), "Done"), tools=[Tool("act", function=steps)])
    events = await events_of(agent.stream("Go"))
    progress = [event.value for event in events if isinstance(event, ToolProgress)]
    assert progress == ["reading", {"percent": 50}]
    assert results(events[-1].result.messages)[0].text == "finished"


async def test_progress_shows_while_the_work_that_it_announces_is_under_way():
    seen = asyncio.Event()

    async def export(arguments, context):
        yield "exporting"
        await seen.wait()
        yield "finished"

    agent = Agent(by_step(calls("act"), "Done"), tools=[Tool("act", function=export)])
    progress = []
    async with asyncio.timeout(10), agent.stream("Go") as events:
        async for event in events:
            if isinstance(event, ToolProgress):
                progress.append(event.value)
                seen.set()
    assert progress == ["exporting"]


async def test_progress_keeps_its_values_and_is_shown_even_if_the_tool_then_fails():
    async def steps(arguments, context):
        state = {}
        for state["done"] in (1, 2):
            yield state
        raise OSError

    agent = Agent(by_step(calls("act"), "Done"), tools=[Tool("act", function=steps)])
    events = await events_of(agent.stream("Go"))
    progress = [event.value for event in events if isinstance(event, ToolProgress)]
    assert progress == [{"done": 1}, {"done": 2}]


async def test_a_tool_without_a_function_pauses_until_the_caller_supplies_its_result():
    model = by_step(calls("locate"), "Done")
    agent = Agent(model, tools=[Tool("locate")], journal=InMemoryJournal())
    paused = await agent.run("Go")
    [call] = paused.pending
    result = await agent.resume(paused.run_id, results={call.id: {"city": "Porto"}})
    assert call.reason == "external"
    assert results(result.messages)[0].text == '{"city": "Porto"}'


async def test_concurrent_calls_share_one_set_up_and_a_failed_teardown_only_warns(caplog):
    log = []

    async def setup():
        log.append("up")
        await asyncio.sleep(0)

    async def teardown():
        log.append("down")
        raise OSError

    managed = returning("ok", setup=setup, teardown=teardown)
    async with Agent(by_step([calls("act")] * 3, "Done"), tools=[managed]) as agent:
        await asyncio.gather(agent.run("Go"), agent.run("Go", max_steps=5))
    assert log == ["up", "down"]
    assert [record.levelname for record in caplog.records] == ["WARNING"]


async def test_a_failed_set_up_fails_its_call_and_is_tried_again():
    attempts = []

    async def setup():
        attempts.append(1)
        if len(attempts) == 1:
            raise OSError

    flaky = returning("ok", setup=setup)
    assert [(await outcome(flaky)).is_error for _ in range(3)] == [True, False, False]
    assert len(attempts) == 2


async def test_a_set_up_that_hangs_is_stopped_like_a_slow_tool():
    async with asyncio.timeout(5):
        result = await outcome(returning("ok", setup=forever, timeout=0.01))
    assert "was not run" in result.text


def test_a_hook_that_exits_reaches_the_blocking_caller_and_later_calls_still_work():
    gated = returning("ran", requires_confirmation=True)
    agent = Agent(by_step(calls("act"), "Done"), tools=[gated])
    with pytest.raises(SystemExit):
        agent.run_sync("Go", on_confirm=lambda call: sys.exit(1))
    assert agent.run_sync("Go").content == "Done"


async def test_a_slow_tool_is_stopped_and_the_model_is_told():
    slow = Tool("act", function=lambda arguments, context: forever())
    result = await outcome(slow, limits=Limits(tool_seconds=0.01))
    assert "timed out after 0.01 s" in result.text


async def test_an_unexpected_exception_is_logged_with_its_traceback(caplog):
    result = await outcome(tool(name="act")(lambda: 1 / 0))
    assert result.text == "The tool failed with ZeroDivisionError."
    assert caplog.records[0].exc_info[0] is ZeroDivisionError


@pytest.mark.parametrize("key", ["sk-fake0123456789abcdefgh", "from-the-environment"])
async def test_a_key_in_a_tools_exception_stays_out_of_the_log(key, caplog, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "from-the-environment\n")

    def act():
        raise RuntimeError(f"The shop refused {key}")

    await outcome(tool(act))
    assert "RuntimeError: The shop refused [hidden]" in caplog.text
    assert key not in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://shop:{}@db/orders",
        "https://api.telegram.org/bot123456:{}/getMe",
        "Basic {}",
        "sk_live_{}",
        "xoxb-{}",
    ],
)
async def test_a_login_in_a_tools_exception_stays_out_of_the_log(text, caplog):
    secret = "made0up0for0this0test"

    def act():
        raise RuntimeError(text.format(secret))

    await outcome(tool(act))
    assert "[hidden]" in caplog.text
    assert secret not in caplog.text


async def test_a_tool_that_exits_or_awaits_something_cancelled_only_fails_its_call():
    async def exits(arguments, context):
        sys.exit(2)

    async def stray(arguments, context):
        raise asyncio.CancelledError

    assert (await outcome(Tool("act", function=exits))).is_error
    assert (await outcome(Tool("act", function=stray))).is_error


async def test_call_ids_that_a_provider_reuses_get_keys_of_their_own():
    keys = []

    @tool
    async def pay(context: ToolContext) -> None:
        """Pay."""
        keys.append(context.idempotency_key)

    same = ToolCall("call_0", "pay", {})
    result = await Agent(ScriptedAdapter([[same, same], same, "Done"]), tools=[pay]).run("Go")
    assert len(set(keys)) == len({call.id for call in result.tool_calls}) == 3


async def test_calls_made_inside_a_tool_are_approved_and_not_repeated_after_the_pause():
    done = []
    email = tool(name="email")(lambda: done.append("email") or "sent")
    refund = tool(name="refund", requires_confirmation=True)(lambda: done.append("refund"))

    @tool(retry_safe=True)
    async def script(context: ToolContext) -> str:
        """Do both."""
        first = await context.call(email, {})
        await context.call(refund, {})
        return first.text

    agent = Agent(by_step(calls("script"), "Done"), tools=[script], journal=InMemoryJournal())
    paused = await agent.run("Go")
    assert ([call.name for call in paused.pending], done) == (["refund"], ["email"])
    result = await agent.resume(paused.run_id, approve=[paused.pending[0].id])
    assert done == ["email", "refund"]
    assert [answer.text for answer in results(result.messages)] == ["sent"]
