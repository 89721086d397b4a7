import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.adapters import create_adapter, fallback
from agentskit.core import (
    AuthenticationError,
    ConfigError,
    ContextOverflowError,
    Done,
    Failed,
    RateLimitError,
    Reasoning,
    ServerError,
    TextDelta,
    ToolCall,
)
from agentskit.testing import AdapterContractSuite, ScriptedAdapter, calls
from support.adapters import collect_chunks, pieces_of

DOWN = ServerError("Down.")


def saying(reply, model="scripted:model"):
    adapter = ScriptedAdapter([reply])
    adapter.model = model
    return adapter


class TestFallback(AdapterContractSuite):
    @pytest.fixture
    def adapter(self, provider):
        working = create_adapter(lambda request: provider.stream(pieces_of))
        return fallback(ScriptedAdapter(lambda _: AuthenticationError("No.")), working, working)


async def test_the_first_that_replies_is_named_and_the_switch_is_logged(caplog):
    unused = saying("Never")
    delta, done = await collect_chunks(fallback(saying(DOWN, "a:1"), saying("Hi", "b:2"), unused))
    assert (delta, done.model, unused.requests) == (TextDelta("Hi"), "b:2", [])
    assert caplog.messages == ["a:1 failed (Down.); trying b:2."]


@pytest.mark.parametrize("start", ["Hel", Reasoning("Hm")])
async def test_a_failure_after_something_was_shown_is_final(start):
    spare = saying("Hello")
    assert (await collect_chunks(fallback(saying([start, DOWN]), spare)))[1:] == [Failed(DOWN)]
    assert not spare.requests


async def test_the_calls_of_a_broken_reply_are_never_seen():
    call, _ = await collect_chunks(
        fallback(saying([calls("refund"), DOWN]), saying(calls("look_up")))
    )
    assert call.name == "look_up"


async def test_a_buffered_reply_that_breaks_half_way_is_replaced():
    reply = await collect_chunks(fallback(saying(["Hel", DOWN]), saying("Hello"), buffer=True))
    assert reply[:-1] == [TextDelta("Hello")]


@given(st.lists(st.lists(st.sampled_from(["text", "call", DOWN])), min_size=1), st.booleans())
def test_everything_that_is_passed_on_comes_from_one_adapter(scripts, buffer):
    adapters = [
        saying([{"text": f"m{n}", "call": calls(f"m{n}")}.get(step, step) for step in script])
        for n, script in enumerate(scripts)
    ]
    *chunks, last = asyncio.run(collect_chunks(fallback(*adapters, buffer=buffer)))
    assert len({c.name if isinstance(c, ToolCall) else c.text for c in chunks}) <= 1
    if isinstance(last, Done):
        assert "".join(c.text for c in chunks if isinstance(c, TextDelta)) == last.message.text
    else:
        assert isinstance(last, Failed)


async def test_an_error_outside_on_is_final():
    denied = AuthenticationError("No.")
    adapter = fallback(saying(denied), saying("Hi"), on=(RateLimitError, ServerError))
    assert await collect_chunks(adapter) == [Failed(denied)]


@pytest.mark.parametrize("error", [RateLimitError("Later.", 429, 3), ContextOverflowError("Long.")])
async def test_when_all_fail_the_error_quotes_each_and_keeps_the_type_that_can_be_handled(error):
    adapter = fallback(saying(AuthenticationError("No."), "a:1"), saying(error, "b:2"))
    [failed] = await collect_chunks(adapter)
    assert str(failed.error) == f"Every model failed. [a:1] No. [b:2] {error}"
    assert (type(failed.error), failed.error.retry_after) == (type(error), error.retry_after)


async def test_closing_reaches_every_adapter_even_if_one_raises():
    closed = []

    class Pooled(ScriptedAdapter):
        async def aclose(self):
            closed.append(self)
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        await fallback(Pooled([]), saying("Hi"), Pooled([])).aclose()
    assert len(closed) == 2


def test_misuse_is_refused_at_once():
    for arguments in [[], ["openai:gpt"], [[saying("Hi")]]]:
        with pytest.raises(ConfigError, match="one or more adapters"):
            fallback(*arguments)
    with pytest.raises(ConfigError, match="subclass of ProviderError"):
        fallback(saying("Hi"), on=ValueError)
