"""Reading replies, with the quirks of real hosts."""

import json
from dataclasses import replace

import pytest

from agentskit.adapters import adapter_for
from agentskit.core import (
    Citation,
    Image,
    Message,
    Opaque,
    Reasoning,
    ReasoningDelta,
    Request,
    ServerError,
    TextDelta,
    Tool,
    ToolCall,
    Usage,
)
from agentskit.runtime import Agent
from support.provider import DONE, Provider, Response, delta
from support.wire import DIALECTS, exchange, frames, reply

CUT = '{"order":7,"amount":12'
WITH_TEXT_ARGUMENTS = ["openai-chat", "openai", "anthropic"]


async def read(provider, *events):
    chunks, _ = await exchange(provider, [Response(list(events))], retries=0)
    return chunks


def piece(index=0, id=None, name=None, arguments=""):
    return delta(
        tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]
    )


def gemini(*parts, **fields):
    return {"candidates": [{"content": {"parts": list(parts)}, **fields}]}


def claude(*blocks, stop="end_turn", first=None, last=None):
    """Each block is its start, then its deltas."""
    events = [{"type": "message_start", "message": {"usage": first}}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": last}
    return [*events, end, {"type": "message_stop"}]


def items(*output, **response):
    done = [{"type": "response.output_item.done", "item": item} for item in output]
    return [*done, {"type": "response.completed", "response": response}]


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, "a", "f", '{"n":'), (0, None, None, "1}"), (0, "b", "f", '{"n":'), (0, "", "", "2}")],
        [
            (0, "a", "f", '{"n":'),
            (1, "b", "f", '{"n":'),
            (0, None, None, "1}"),
            (1, None, None, "2}"),
        ],
        [
            (0, "a", "f", '{"n":'),
            (0, "b", "f", '{"n":'),
            (0, "a", None, "1}"),
            (0, "b", None, "2}"),
        ],
        [(None, "a", "f", '{"n":1}'), (None, "b", "f", '{"n":'), (None, None, None, "2}")],
        [(0, "a", "f", '{"n":'), (0, "a", "f", "1}"), (1, "b", "f", '{"n":'), (1, "b", "f", "2}")],
        [(0, "a", "f", {"n": 1}), (1, "b", "f", {"n": 2})],
        [
            (0, "a", "f", '{"n":'),
            (0, "", "", "1}"),
            (0, "a", "f", '{"n": 1}'),
            (1, "b", "f", '{"n":2}'),
        ],
    ],
    ids=[
        "one index",
        "interleaved",
        "by id",
        "no index",
        "name repeated",
        "parsed already",
        "echoed whole",
    ],
)
async def test_two_calls_keep_their_own_arguments(pieces):
    *calls, done = await read("openai-chat", *[piece(*p) for p in pieces], delta("stop"), DONE)
    assert calls == [ToolCall("a", "f", {"n": 1}), ToolCall("b", "f", {"n": 2})]
    assert (done.finish, done.model) == ("tool_calls", "openai-chat:test")


async def test_a_name_can_come_in_pieces():
    pieces = [piece(0, "a", "get_"), piece(0, None, "weather"), piece(0, arguments="{}")]
    *calls, _ = await read("openai-chat", *pieces, DONE)
    assert calls == [ToolCall("a", "get_weather", {})]


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


BEGUN = {"type": "function_call", "id": "fc_a", "call_id": "a", "name": "f", "arguments": ""}
WHOLE = {**BEGUN, "arguments": '{"n":1}'}
ADDED = event("output_item.added", output_index=1, item=BEGUN)


@pytest.mark.parametrize(
    ("events", "output"),
    [
        ([{**ADDED, "item": WHOLE}], []),
        ([ADDED, event("function_call_arguments.done", output_index=1, arguments='{"n":1}')], []),
        ([ADDED, event("function_call_arguments.delta", item_id="fc_a", delta='{"n":1}')], []),
        ([ADDED, event("output_item.done", output_index=7, item=WHOLE)], [WHOLE]),
        ([event("output_item.done", output_index=1, item=WHOLE)] * 2, [WHOLE]),
        ([ADDED], [WHOLE]),
        ([], [WHOLE]),
        ([{**ADDED, "item": WHOLE}], [{**WHOLE, "id": "fc_new", "call_id": "new"}]),
    ],
    ids=["added", "done", "by id", "renumbered", "twice", "filled in", "at the end", "renamed"],
)
async def test_a_responses_call_comes_once_and_whole_wherever_its_arguments_are(events, output):
    ending = event("completed", response={"output": output})
    *_, done = await read("openai", event("output_text.delta", delta="On it."), *events, ending)
    assert [(c.id, c.name, c.arguments) for c in done.message.tool_calls] == [("a", "f", {"n": 1})]


async def test_a_message_that_was_not_streamed_is_kept_beside_one_that_was():
    said = [{"type": "message", "content": [{"text": text}]} for text in ["One. ", "Two."]]
    *_, done = await read("openai", event("output_text.delta", delta="One. "), *items(*said))
    assert done.message.text == "One. Two."


@pytest.mark.parametrize("id", [None, "same"])
async def test_a_missing_or_repeated_id_gets_one_that_never_recurs(id):
    events = [piece(0, id, "f", '{"n":1}'), piece(0, id, "f", '{"n":2}'), DONE]
    calls = [*(await read("openai-chat", *events))[:2], *(await read("openai-chat", *events))[1:2]]
    assert [call.arguments["n"] for call in calls] == [1, 2, 2]
    assert len({call.id for call in calls}) == 3


@pytest.mark.parametrize("provider", WITH_TEXT_ARGUMENTS)
@pytest.mark.parametrize(
    ("text", "finish", "arguments"),
    [
        ("", "tool_calls", {}),
        (
            '{"id": 123456789012345678901234567890}',
            "tool_calls",
            {"id": 123456789012345678901234567890},
        ),
        ("[1]", "tool_calls", None),
        ('{"a": 1}{"a": 2}', "tool_calls", None),
        (CUT, "length", None),
        ("", "length", None),
    ],
)
async def test_arguments_are_exact_or_marked_as_malformed(provider, text, finish, arguments):
    call, done = await read(provider, *frames(provider, [], [("a", "f", text)], finish))
    assert (call.arguments, call.malformed) == (
        ({}, text) if arguments is None else (arguments, None)
    )
    assert done.finish == finish


@pytest.mark.parametrize("provider", WITH_TEXT_ARGUMENTS)
async def test_a_cut_call_never_runs_and_the_next_request_is_valid(provider):
    ran = []

    async def refund(arguments, _):
        ran.append(arguments)

    with Provider(
        [reply(provider, [], [("a", "refund", CUT)], "length"), reply(provider)]
    ) as server:
        adapter = adapter_for(f"{provider}:x", base_url=server.url)
        await Agent(adapter, tools=[Tool("refund", function=refund)]).run("Refund order 7")
    assert not ran
    assert b"truncated at the output token limit" in server.requests[1].body
    assert b"amount" not in server.requests[1].body


FRESH_AND_CACHED = {"input_tokens": 10, "cache_read_input_tokens": 900, "output_tokens": 5}
CHAT_USAGE = {
    "prompt_tokens": 910,
    "completion_tokens": 5,
    "prompt_tokens_details": {"cached_tokens": 900},
}
GEMINI_USAGE = {
    "usageMetadata": {
        "promptTokenCount": 910,
        "cachedContentTokenCount": 900,
        "candidatesTokenCount": 2,
        "thoughtsTokenCount": 3,
    }
}
APART = {
    "completion_tokens": 2,
    "total_tokens": 915,
    "completion_tokens_details": {"reasoning_tokens": 3},
}


@pytest.mark.parametrize(
    ("provider", "events"),
    [
        ("anthropic", claude(first=FRESH_AND_CACHED, last=FRESH_AND_CACHED)),
        (
            "anthropic",
            claude(first=FRESH_AND_CACHED, last={"input_tokens": None, "output_tokens": 5}),
        ),
        ("openai-chat", [{"usage": CHAT_USAGE}, {**delta("stop"), "usage": CHAT_USAGE}, delta()]),
        ("openai-chat", [{**delta("stop"), "x_groq": {"usage": CHAT_USAGE}}]),
        ("openai-chat", [{**delta("stop"), "usage": CHAT_USAGE | APART}]),
        ("openai-chat", [{"choices": [{"finish_reason": "stop", "usage": CHAT_USAGE}]}]),
        (
            "gemini",
            [
                {"usageMetadata": {"promptTokenCount": 910, "candidatesTokenCount": None}},
                gemini(finishReason="STOP") | GEMINI_USAGE,
            ],
        ),
        ("gemini", [GEMINI_USAGE, gemini(finishReason="STOP") | GEMINI_USAGE]),
        (
            "openai",
            items(
                usage={
                    "input_tokens": 910,
                    "output_tokens": 5,
                    "input_tokens_details": {"cached_tokens": 900},
                }
            ),
        ),
    ],
)
async def test_usage_is_counted_once_with_cache_and_reasoning_included(provider, events):
    [done] = await read(provider, *events)
    assert replace(done.usage, reasoning_tokens=0) == Usage(910, 5, cached_tokens=900)


async def test_cache_writes_are_part_of_the_input():
    [done] = await read(
        "anthropic", *claude(last={"input_tokens": 1, "cache_creation_input_tokens": 9})
    )
    assert done.usage == Usage(10, 0, cache_write_tokens=9)


@pytest.mark.parametrize(
    ("provider", "events", "finish"),
    [
        ("openai-chat", [delta(refusal="No."), delta("stop")], "refusal"),
        ("openai-chat", [delta("content_filter")], "refusal"),
        ("openai-chat", [delta("length"), delta("stop")], "length"),
        ("openai-chat", [delta(content="No finish reason"), DONE], "stop"),
        ("openai", items({"type": "message", "content": [{"refusal": "No."}]}), "refusal"),
        (
            "openai",
            items(status="incomplete", incomplete_details={"reason": "content_filter"}),
            "refusal",
        ),
        ("anthropic", claude(stop="refusal"), "refusal"),
        ("anthropic", claude(stop="pause_turn"), "pause"),
        ("anthropic", claude(stop="model_context_window_exceeded"), "length"),
        ("gemini", [gemini(finishReason="SAFETY")], "refusal"),
        ("gemini", [{"promptFeedback": {"blockReason": "OTHER"}}], "refusal"),
    ],
)
async def test_the_finish_says_why_the_model_stopped(provider, events, finish):
    assert (await read(provider, *events))[-1].finish == finish


@pytest.mark.parametrize(
    ("provider", "events"),
    [
        (
            "openai-chat",
            [delta("content_filter", tool_calls=[{"id": "c", "function": {"name": "pay"}}])],
        ),
        (
            "openai",
            items(
                {"type": "function_call", "call_id": "c", "name": "pay", "arguments": "{}"},
                status="incomplete",
                incomplete_details={"reason": "content_filter"},
            ),
        ),
        ("gemini", [gemini({"functionCall": {"name": "pay"}}, finishReason="SAFETY")]),
    ],
)
async def test_a_refusal_has_no_tool_calls(provider, events):
    done = (await read(provider, *events))[-1]
    assert (done.finish, list(done.message.tool_calls)) == ("refusal", [])


@pytest.mark.parametrize(
    ("provider", "events"),
    [
        ("openai-chat", [delta("error"), DONE]),
        ("openai-chat", [delta("stop"), {"error": {"message": "Late"}}, DONE]),
        ("anthropic", claude(stop="schema_enforcement_failed")),
        ("gemini", [gemini(finishReason="MALFORMED_FUNCTION_CALL")]),
    ],
)
async def test_a_failure_dressed_as_an_ending_is_a_failure(provider, events):
    [failed] = await read(provider, *events)
    assert isinstance(failed.error, ServerError)


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Hm"},
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
    ],
)
async def test_reasoning_arrives_once_in_whichever_field(fields):
    *deltas, done = await read("openai-chat", delta(**fields), delta("stop", content="Hi"))
    assert deltas == [ReasoningDelta("Hm"), TextDelta("Hi")]
    assert isinstance(done.message.parts[0], Reasoning)


URL = {"url": "https://source.test", "title": "Source"}


@pytest.mark.parametrize(
    ("provider", "events", "run_by_provider"),
    [
        ("openai-chat", [delta("stop", content="Yes", annotations=[{"url_citation": URL}])], []),
        (
            "openai",
            items(
                {"type": "web_search_call", "id": "searched"},
                {"type": "message", "content": [{"text": "Yes", "annotations": [URL]}]},
            ),
            [{"type": "web_search_call", "id": "searched"}],
        ),
        (
            "anthropic",
            claude(
                [{"type": "server_tool_use", "input": {}}, {"partial_json": '{"q": "searched"}'}],
                [{"type": "text"}, {"citation": URL}, {"text": "Yes"}],
            ),
            [{"type": "server_tool_use", "input": {"q": "searched"}}],
        ),
        (
            "gemini",
            [
                gemini({"toolCall": {"id": "searched"}}, {"text": "Yes"}),
                gemini(
                    finishReason="STOP",
                    groundingMetadata={
                        "groundingChunks": [{"web": {"uri": URL["url"], "title": "Source"}}]
                    },
                ),
            ],
            [{"toolCall": {"id": "searched"}}],
        ),
    ],
)
async def test_provider_run_tools_and_citations_are_kept(provider, events, run_by_provider):
    text, done = await read(provider, *events)
    *before, answer = done.message.parts
    assert (text, done.finish) == (TextDelta("Yes"), "stop")
    assert answer.citations == (Citation(*URL.values()),)
    assert [part.payload for part in before if isinstance(part, Opaque)] == run_by_provider

    request = Request([Message.user("Hi"), done.message, Message.user("More")])
    _, [seen] = await exchange(provider, [reply(provider)], request)
    assert (b"searched" in seen.body) == bool(run_by_provider)


async def test_a_chat_hosts_own_tools_are_kept_but_not_sent_back():
    begun = {"index": 0, "type": "search", "arguments": "searched"}
    ended = {"index": 0, "search_results": {"results": [URL]}}
    events = [delta(executed_tools=[begun]), delta(executed_tools=[ended])]
    [_, done], _ = await exchange("groq", [Response([*events, delta("stop", content="Yes")])])
    record, answer = done.message.parts
    assert record == Opaque("groq", begun | ended)
    assert answer.citations == (Citation(*URL.values()),)

    request = Request([Message.user("Hi"), done.message, Message.user("More")])
    _, [seen] = await exchange("groq", [reply("openai-chat")], request)
    assert seen.json["messages"][1] == {"role": "assistant", "content": "Yes"}


@pytest.mark.parametrize(
    ("provider", "event"),
    [
        ("openai-chat", {**delta("stop", content="Yes"), "citations": [URL["url"]]}),
        *[
            (
                "gemini",
                gemini(
                    {"text": "Yes"},
                    finishReason="STOP",
                    citationMetadata={field: [{"uri": URL["url"]}, {"endIndex": 3}]},
                ),
            )
            for field in ["citationSources", "citations"]
        ],
    ],
)
async def test_sources_that_are_listed_beside_the_text_are_citations(provider, event):
    _, done = await read(provider, event)
    assert done.message.parts[0].citations == (Citation(URL["url"]),)


async def test_a_generated_image_is_a_part():
    image = {"inlineData": {"mimeType": "image/png", "data": "+/8="}}
    [done] = await read("gemini", gemini(image, finishReason="STOP"))
    assert done.message.parts[0] == Image(b"\xfb\xff")


@pytest.mark.parametrize("provider", DIALECTS)
async def test_halves_of_a_surrogate_pair_never_reach_the_reader(provider):
    body = b"".join(frames(provider, ["aHIGH", "LOWb", "LOWc"]))
    *deltas, done = await read(
        provider, body.replace(b"HIGH", rb"\ud83d").replace(b"LOW", rb"\ude42")
    )
    assert "".join(chunk.text for chunk in deltas) == done.message.text == "a🙂b\ufffdc"


async def test_numbers_that_only_python_writes_do_not_break_a_reply():
    event = json.dumps({**delta("stop", content="Hi"), "logprob": float("-inf")})
    assert (await read("openai-chat", f"data: {event}".encode()))[-1].message.text == "Hi"
