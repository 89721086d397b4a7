import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from agentskit.core import (
    ConfigError,
    Done,
    Message,
    ServerError,
    Text,
    TextDelta,
    ToolResult,
    Usage,
)
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, Blocked
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step, events_of, forever, results


def wrap_models(function):
    return type("Wrapper", (), {"wrap_model_call": staticmethod(function)})()


def wrap_tools(function):
    return type("Wrapper", (), {"wrap_tool_call": staticmethod(function)})()


def create_agent(*middleware, payments=None, **options):
    @tool
    async def pay(cents: int) -> str:
        """Pay."""
        if payments is not None:
            payments.append(cents)
        return f"Paid {cents}."

    model = by_step(calls("pay", cents=5), "Done.")
    return Agent(model, tools=[pay], middleware=middleware, **options)


async def test_first_middleware_is_outermost():
    trace = []

    class Trace:
        def __init__(self, name):
            self.name = name

        async def wrap_model_call(self, value, context, call_next):
            trace.append(f"{self.name}{context}")
            try:
                return await call_next(value)
            finally:
                trace.append(f"/{self.name}")

        wrap_tool_call = wrap_model_call

    await create_agent(Trace("a"), Trace("b")).run("Pay", context=1)
    assert trace == ["a1", "b1", "/b", "/a"] * 3


async def test_cached_reply_is_streamed_without_a_model_call():
    async def read_cache(request, context, call_next):
        return Done(Message.assistant("Cached."))

    agent = Agent(ScriptedAdapter([]), middleware=[wrap_models(read_cache)])
    assert TextDelta("Cached.") in await events_of(agent.stream("Hi"))


async def test_every_reply_is_charged_and_only_one_is_streamed():
    async def retry(request, context, call_next):
        with suppress(ServerError):
            await call_next(request)
        await call_next(request)
        return await call_next(request)

    model = ScriptedAdapter([ServerError("Down."), "First", "Second"])
    events = await events_of(Agent(model, middleware=[wrap_models(retry)]).stream("Hi"))
    assert [event.text for event in events if isinstance(event, TextDelta)] == ["First"]
    assert (events[-1].result.content, events[-1].result.usage) == ("Second", Usage(20, 10))


async def test_middleware_cannot_change_the_journals_records():
    replies = []

    class Mutate:
        async def wrap_model_call(self, request, context, call_next):
            for message in *request.messages, *replies:
                for call in message.tool_calls:
                    call.arguments.clear()
            replies.append((done := await call_next(request)).message)
            return done

        async def wrap_tool_call(self, call, context, call_next):
            call.arguments["cents"] = 7
            return await call_next(call)

    agent = create_agent(Mutate(), journal=InMemoryJournal())
    run_id = (await agent.run("Pay")).run_id
    stored = await agent.resume(run_id)
    assert stored.tool_calls[0].arguments == {"cents": 5}
    assert results(stored.messages)[0].text == "Paid 7."


async def change_type(call, context, call_next):
    return await call_next(replace(call, arguments={"cents": "many"}))


async def change_name(call, context, call_next):
    return await call_next(replace(call, name="other"))


async def block(call, context, call_next):
    raise Blocked("Not today.")


async def read_cache(call, context, call_next):
    return ToolResult("other", "pay", (Text("Cached."),))


async def fail_afterwards(call, context, call_next):
    raise KeyError(await call_next(call))


async def omit_return(call, context, call_next):
    await call_next(call)


@pytest.mark.parametrize(
    ("function", "expected_text", "expected_payments"),
    [
        (change_type, "arguments are invalid", []),
        (change_name, "failed with ConfigError", []),
        (block, "Not today.", []),
        (read_cache, "Cached.", []),
        (fail_afterwards, "The tool ran, but its result was withheld.", [5]),
        (omit_return, "The tool ran, but its result was withheld.", [5]),
    ],
)
async def test_model_is_told_whether_the_tool_ran(function, expected_text, expected_payments):
    payments = []
    result = await create_agent(wrap_tools(function), payments=payments).run("Pay")
    assert expected_text in results(result.messages)[0].text
    assert payments == expected_payments


@pytest.mark.parametrize(("tool_timeout", "middleware_timeout"), [(0.01, None), (None, 0.01)])
async def test_retry_cannot_repeat_or_hide_an_unknown_outcome(tool_timeout, middleware_timeout):
    attempts = []

    @tool(timeout=tool_timeout)
    async def pay():
        """Pay."""
        attempts.append(1)
        await forever()

    async def retry(call, context, call_next):
        for _ in range(3):
            with suppress(Exception):
                async with asyncio.timeout(middleware_timeout):
                    return await call_next(call)
        return ToolResult(call.id, call.name, (Text("Failed."),), True)

    model, journal = by_step(calls("pay")), InMemoryJournal()
    agent = Agent(model, tools=[pay], middleware=[wrap_tools(retry)], journal=journal)
    result = await agent.run("Pay")
    assert ([call.reason for call in result.pending], attempts) == (["outcome unknown"], [1])


async def test_mistakes_name_their_fix():
    with pytest.raises(ConfigError, match="wrap_model_call or wrap_tool_call"):
        create_agent(block)
    with pytest.raises(ConfigError, match="async def"):
        create_agent(wrap_tools(lambda call, context, call_next: None))
    with pytest.raises(ConfigError, match=r"omit_return returned a NoneType\. Return a Done"):
        await create_agent(wrap_models(omit_return)).run("Pay")
