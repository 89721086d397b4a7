import asyncio
from contextlib import aclosing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.adapters import create_adapter
from agentskit.core import (
    ConfigError,
    Done,
    Failed,
    Message,
    ProviderError,
    RateLimitError,
    Reasoning,
    ReasoningDelta,
    Request,
    TextDelta,
    ToolCall,
    Usage,
)
from agentskit.testing import AdapterContractSuite
from support.adapters import collect_chunks, pieces_of

CALL = ToolCall("call_1", "weather", {"city": "Oslo"})


def yielding(*pieces):
    async def reply(request):
        for piece in pieces:
            if isinstance(piece, Exception):
                raise piece
            yield piece

    return create_adapter(reply, model="acme:one")


class TestCreateAdapter(AdapterContractSuite):
    @pytest.fixture
    def adapter(self, provider):
        async def reply(request):
            request.messages.append(Message.assistant("A careless prefill"))
            async with aclosing(provider.stream(pieces_of, request.messages[0])) as pieces:
                async for piece in pieces:
                    yield piece

        return create_adapter(reply)


async def test_the_done_holds_the_parts_in_order_and_the_last_usage():
    thought = ReasoningDelta("Hm")
    adapter = yielding(Usage(9, 0), thought, thought, "Let me", "", " see", CALL, Usage(9, 4))
    message = Message.assistant(Reasoning("HmHm"), "Let me see", CALL)
    assert (await collect_chunks(adapter))[-1] == Done(
        message, "tool_calls", Usage(9, 4), "acme:one"
    )


@given(st.lists(st.text() | st.builds(ReasoningDelta, st.text()) | st.just(ToolCall("", "a", {}))))
def test_any_pieces_add_up_to_the_message(pieces):
    *chunks, done = asyncio.run(collect_chunks(yielding(*pieces)))
    text = "".join(chunk.text for chunk in chunks if isinstance(chunk, TextDelta))
    assert text == done.message.text == "".join(p for p in pieces if isinstance(p, str))
    ids = [chunk.id for chunk in chunks if isinstance(chunk, ToolCall)]
    assert ids == [call.id for call in done.message.tool_calls]
    assert len(set(ids) - {""}) == sum(isinstance(piece, ToolCall) for piece in pieces)


async def test_what_only_the_done_holds_is_streamed_before_it_and_nothing_follows():
    reply = await collect_chunks(yielding("Hel", Done(Message.assistant("Hello", CALL)), "never"))
    assert reply[:-1] == [TextDelta("Hel"), TextDelta("lo"), CALL]


async def test_a_provider_error_arrives_as_it_is_whether_raised_or_yielded():
    error = RateLimitError("Slow down.")
    for ending in [error, Failed(error)]:
        assert await collect_chunks(yielding("Hel", ending)) == [TextDelta("Hel"), Failed(error)]


async def test_another_exception_is_the_cause_and_its_words_stay_out_of_the_message():
    error = ValueError("bad key sk-secret")
    [failed] = await collect_chunks(yielding(error))
    assert type(failed.error) is ProviderError
    assert str(failed.error) == "acme:one failed with ValueError."
    assert failed.error.__cause__ is error


async def test_a_failed_clean_up_is_logged_and_not_raised(caplog):
    async def reply(request):
        try:
            yield "Hi"
        finally:
            raise OSError

    async with create_adapter(reply).stream(Request([])) as chunks:
        await anext(chunks)
    assert "clean-up failed with OSError" in caplog.text


@pytest.mark.parametrize(
    ("pieces", "remedy"),
    [
        ([b"Hi"], "yielded a bytes. Yield str"),
        ([None], "yielded a NoneType"),
        ([CALL, CALL], "Yield each call once"),
        (["Yes", Done(Message.assistant("No"))], "contradicts"),
        ([CALL, Done(Message.assistant("No call"))], "contradicts"),
        ([ConfigError("Give a region.")], "Give a region."),
    ],
)
async def test_misuse_raises(pieces, remedy):
    with pytest.raises(ConfigError, match=remedy):
        await collect_chunks(yielding(*pieces))


async def test_only_an_async_generator_function_will_do():
    async def returns(request):
        return "Hi"

    def blocks(request):
        yield "Hi"

    for function in [returns, blocks, "Hi"]:
        with pytest.raises(ConfigError, match="async generator function"):
            create_adapter(function)
    with pytest.raises(ConfigError, match="async generator function"):
        await collect_chunks(create_adapter(lambda request: "Hi"))
