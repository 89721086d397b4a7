"""`stream=False`: a reply that comes whole reads as the same reply streamed."""

import json

import pytest

from agentskit.core import (
    Failed,
    QuotaError,
    TextDelta,
    ToolCall,
    Usage,
)
from support.provider import DROP, Response
from support.whole_replies import WHOLE
from support.wire import exchange, reply

each_dialect = pytest.mark.parametrize("provider", WHOLE)


def body(*pieces):
    return Response(list(pieces), headers={"content-type": "application/json"})


@each_dialect
async def test_a_whole_reply_gives_its_text_calls_and_usage(provider):
    data = json.dumps(WHOLE[provider], indent=2).encode()
    chunks, [seen] = await exchange(provider, [body(data[:50], data[50:])], stream=False)
    text, *calls, done = chunks
    assert text == TextDelta("Hello")
    assert [(type(call), call.id, call.arguments) for call in calls] == [
        (ToolCall, id, {"order": 7}) for id in "ab"
    ]
    assert (done.finish, done.usage) == ("tool_calls", Usage(910, 5, 900))
    assert not seen.json.get("stream")
    assert "stream_options" not in seen.json
    assert "stream" not in seen.path


@each_dialect
async def test_a_disconnection_is_retried_only_before_the_body(provider):
    data = json.dumps(WHOLE[provider]).encode()
    [failed], _ = await exchange(provider, [body(data[:-9], DROP), body(data)], stream=False)
    assert "broke off" in str(failed.error)
    chunks, _ = await exchange(provider, [body(b"\n", DROP), body(data)], stream=False)
    assert [chunk for chunk in chunks if isinstance(chunk, TextDelta)] == [TextDelta("Hello")]


@pytest.mark.parametrize("data", [b"", b"{}", b"[]", b'{"choices": []}', b'{"id": "a', b"\xff"])
@each_dialect
async def test_a_body_that_holds_no_reply_fails(provider, data):
    [only], _ = await exchange(provider, [body(data)], stream=False, retries=0)
    assert isinstance(only, Failed)


@each_dialect
async def test_an_error_under_status_200_keeps_its_type_and_words(provider):
    data = b'{"error": {"code": "insufficient_quota", "message": "Pay up"}}'
    [only], _ = await exchange(provider, [body(data)], stream=False)
    assert isinstance(only.error, QuotaError)
    assert "Pay up" in str(only.error)


@each_dialect
async def test_stream_from_a_server_that_always_streams_is_decoded(provider):
    chunks, _ = await exchange(provider, [reply(provider)], stream=False, retries=0)
    assert chunks[-1].message.text == "Hello"


async def whole(provider, reply):
    chunks, _ = await exchange(
        provider, [body(json.dumps(reply).encode())], stream=False, retries=0
    )
    return chunks[-1]


async def test_arguments_that_the_provider_closed_at_the_token_limit_are_marked_as_cut():
    done = await whole("anthropic", {**WHOLE["anthropic"], "stop_reason": "max_tokens"})
    first, cut = done.message.tool_calls
    assert (first.malformed, cut.arguments, cut.malformed) == (None, {}, '{"order":7}')


async def test_an_answer_that_repeats_words_of_the_commentary_is_kept():
    output = [
        {"type": "message", "content": [{"type": "output_text", "text": text}]}
        for text in ("Checking 42. ", "42")
    ]
    done = await whole("openai", {"status": "completed", "output": output})
    assert done.message.text == "Checking 42. 42"


@each_dialect
async def test_what_only_a_lenient_parser_takes_is_read_as_in_a_stream(provider):
    done = await whole(provider, {**WHOLE[provider], "logprob": float("-inf")})
    assert done.message.text == "Hello"


async def test_a_bare_error_message_keeps_its_words():
    failed = await whole("openai-chat", {"object": "error", "message": "No such adapter"})
    assert "No such adapter" in str(failed.error)
