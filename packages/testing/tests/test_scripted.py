import pytest

from agentskit.core import (
    ConfigError,
    Done,
    Failed,
    Message,
    RateLimitError,
    Request,
    ServerError,
    TextDelta,
    ToolCall,
    Usage,
)
from agentskit.testing import AdapterContractSuite, ScriptedAdapter, calls

HELLO = Request([Message.user("Hello")])


async def collect_chunks(adapter, request=HELLO):
    async with adapter.stream(request) as chunks:
        return [chunk async for chunk in chunks]


class TestScriptedAdapter(AdapterContractSuite):
    dictated = False  # A script gives each reply whole, so nothing can hold one up half way.

    @pytest.fixture
    def adapter(self, provider):
        def script(request):
            try:
                provider.work()
            except OSError as error:
                raise ServerError("Down.") from error
            if request.settings.tool_choice == "required":
                return [calls("weather", city="Oslo"), calls("weather", city="Lima")]
            if request.settings.max_tokens == 2:
                return Done(Message.assistant("One two"), "length")
            return "One two three."

        return ScriptedAdapter(script)


async def test_replies_play_in_order_and_requests_are_kept():
    model = ScriptedAdapter(["Hi there", RateLimitError("Slow down.")], usage=Usage(3, 2))
    done = Done(Message.assistant("Hi there"), "stop", Usage(3, 2), "scripted:model")
    assert await collect_chunks(model) == [TextDelta("Hi"), TextDelta(" there"), done]
    [failed] = await collect_chunks(model)
    assert isinstance(failed.error, RateLimitError)
    assert model.requests == [HELLO, HELLO]


async def test_a_reply_can_break_after_some_text():
    error = ServerError("Down.")
    assert await collect_chunks(ScriptedAdapter([["Hel", error]])) == [
        TextDelta("Hel"),
        Failed(error),
    ]


async def test_calls_are_named_by_their_place_in_the_conversation():
    async def script(request):
        return [calls("a"), calls("b", name="x")]

    request = Request([*HELLO.messages, Message.assistant("Yes?"), Message.user("Go")])
    *made, done = await collect_chunks(ScriptedAdapter(script), request)
    assert made == [ToolCall("call_2_1", "a", {}), ToolCall("call_2_2", "b", {"name": "x"})]
    assert done.finish == "tool_calls"


async def test_running_out_of_replies_fails_the_test():
    with pytest.raises(AssertionError, match="the script has only 0 replies"):
        await collect_chunks(ScriptedAdapter([]))


def test_a_bare_string_is_not_played_letter_by_letter():
    with pytest.raises(ConfigError, match=r"ScriptedAdapter\(\['Hi'\]\)"):
        ScriptedAdapter("Hi")
