"""Only the answer is the answer: reasoning, commentary and failed calls stay out of it."""

import json
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from agentskit.adapters import adapter_for, fallback
from agentskit.core import (
    Message,
    Reasoning,
    ReasoningDelta,
    Request,
    ServerError,
    TextDelta,
    Tool,
    ToolCall,
    ToolCallDelta,
    codec,
)
from agentskit.runtime import Agent, Limits
from agentskit.tools import tool
from support.adapters import collect_chunks
from support.provider import DONE, DROP, Provider, Response, calls, delta, error
from support.wire import DIALECTS, body_for, exchange, frames, reply

STOCK = Tool("get_stock", "Get the stock level.", {"type": "object", "properties": {}})
REQUEST = Request([Message.user("Stock of A1?")], tools=[STOCK])
CALL_JSON = '{"name": "get_stock", "arguments": {"sku": "A1"}}'


def join_deltas(chunks, delta_type):
    return "".join(chunk.text for chunk in chunks if type(chunk) is delta_type)


def get_reasoning(message):
    return "".join(part.text for part in message.parts if isinstance(part, Reasoning))


async def read_in_every_split(text, model="test"):
    """The reasoning, answer and call names, which must not depend on how `text` is streamed."""
    results = set()
    for pieces, is_streamed in [([text], True), (list(text), True), (list(text), False)]:
        request = replace(REQUEST, stream=is_streamed)
        chunks, _ = await exchange("vllm", [pieces], request, model=model)
        message = chunks[-1].message
        assert join_deltas(chunks, TextDelta) == message.text
        assert join_deltas(chunks, ReasoningDelta) == get_reasoning(message)
        assert tuple(chunk for chunk in chunks if type(chunk) is ToolCall) == message.tool_calls
        names = tuple(call.name for call in message.tool_calls if call.malformed)
        results.add((get_reasoning(message), message.text, names))
    [result] = results
    return result


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>Paris?</think>\n\nLyon", ("Paris?", "Lyon", ())),
        ("\n<think>\n\n</think>\n\nLyon", ("", "Lyon", ())),
        ("<think>Paris? </thi", ("Paris? </thi", "", ())),
        (f"<think><tool_call>{CALL_JSON}</think>Lyon", (f"<tool_call>{CALL_JSON}", "Lyon", ())),
        (f"<tool_call>\n{CALL_JSON}\n</tool_call>", ("", "", ("get_stock",))),
        (f"<think>Hm</think>Wait. <tool_call>{CALL_JSON}", ("Hm", "Wait. ", ("get_stock",))),
        ('<tool_call>{"name": "invented"}</tool_call>', ("", "", ("invented",))),
        ("<function=get_stock><parameter=sku>A1</parameter>", ("", "", ("get_stock",))),
        ('[TOOL_CALLS]get_stock[ARGS]{"sku": "A1"}', ("", "", ("get_stock",))),
        ("<tool_call>get_stock\n<arg_key>sku</arg_key>", ("", "", ("get_stock",))),
        (CALL_JSON, ("", "", ("get_stock",))),
        (f"```json\n[{CALL_JSON}]\n```", ("", "", ("get_stock",))),
        (CALL_JSON.replace("arguments", "parameters"), ("", "", ("get_stock",))),
    ],
)
async def test_markup_is_extracted_from_text(text, expected):
    assert await read_in_every_split(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "  <thinking> is another tag",
        "Models write <think>this</think>\nfirst.",
        "The tag <tool_call> starts a call.",
        f"A call looks like `<tool_call>{CALL_JSON}`.",
        f"```\n<tool_call>{CALL_JSON}\n```",
        '{"name": "Ada", "arguments": []}',
        '{"name": "get_stock", "rating": 5}',
        '{"function": 7}',
        "1 < 2 and a[0] <tool",
    ],
)
async def test_text_that_resembles_markup_is_unchanged(text):
    assert await read_in_every_split(text) == ("", text, ())


FRAGMENTS = ["<think>", "</think>", "<tool_call>", CALL_JSON, "`", "```json", "<", "[", " ", "a"]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=7))
async def test_extraction_does_not_depend_on_the_split(fragments):
    await read_in_every_split("".join(fragments))


@pytest.mark.parametrize("provider", DIALECTS)
async def test_think_block_is_extracted_in_every_dialect(provider):
    chunks, _ = await exchange(provider, [reply(provider, ["<think>Par", "is</think>", "Lyon"])])
    assert (get_reasoning(chunks[-1].message), chunks[-1].message.text) == ("Paris", "Lyon")


async def test_reasoning_with_only_a_closing_tag():
    text, model = "Paris?\n</think>\n\nLyon", "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B"
    assert await read_in_every_split(text, model) == ("Paris?\n", "Lyon", ())
    assert await read_in_every_split("Lyon", model) == ("", "Lyon", ())
    chunks, _ = await exchange("vllm", [list(text)], model="unknown")
    assert chunks[-1].message.text == "Lyon"


async def test_think_block_does_not_break_typed_output():
    class City(BaseModel):
        name: str

    with Provider([["<think>", '{"name": "Paris"}?', "</think>", '{"name": "Lyon"}']]) as server:
        agent = Agent(adapter_for("vllm:Qwen/Qwen3-8B", base_url=server.url), output_type=City)
        assert (await agent.run("Name a city.")).output == City(name="Lyon")


def build_phased_reply(*messages):
    events = []
    for phase, text in messages:
        item = {"type": "message", "id": f"msg_{phase}", "phase": phase}
        content = [{"type": "output_text", "text": text}]
        events += [
            {"type": "response.output_item.added", "item": item},
            {"type": "response.output_text.delta", "delta": text},
            {"type": "response.output_item.done", "item": {**item, "content": content}},
        ]
    return Response([*events, {"type": "response.completed", "response": {}}])


async def test_commentary_is_reasoning_and_is_sent_back_as_commentary():
    response = build_phased_reply(("commentary", "Checking."), ("final_answer", "4"))
    (*deltas, done), _ = await exchange("openai", [response])
    assert (deltas, done.message.text) == ([ReasoningDelta("Checking."), TextDelta("4")], "4")
    body = await body_for("openai", Request([codec.decode(codec.dumps(done.message))]))
    assert [(item["phase"], item["content"]) for item in body["input"]] == [
        ("commentary", "Checking."),
        ("final_answer", "4"),
    ]


async def test_run_continues_after_a_reply_with_only_commentary():
    replies = [build_phased_reply(("commentary", "Checking.")), reply("openai", ["4"])]
    with Provider(replies) as server:
        agent = Agent(adapter_for("openai:gpt-5.5", base_url=server.url))
        assert (await agent.run("Stock?")).content == "4"


GROQ_ERROR = {"code": "tool_use_failed", "failed_generation": CALL_JSON}
GEMINI_FAILURE = {
    "finishReason": "MALFORMED_FUNCTION_CALL",
    "finishMessage": "Malformed function call: print(default_api.get_stock(sku=A1))",
}


@pytest.mark.parametrize(
    ("provider", "response", "reason"),
    [
        ("openai-chat", f"<tool_call>{CALL_JSON}</tool_call>", "written as text"),
        ("openai-chat", error(400, "Failed to call a function", **GROQ_ERROR), "could not parse"),
        ("openai-chat", Response([delta(reasoning="Hm"), {"error": GROQ_ERROR}]), "not parse"),
        ("openai-chat", error(500, f"error parsing tool call: raw='{CALL_JSON}'"), "not parse"),
        ("gemini", Response([{"candidates": [GEMINI_FAILURE]}]), "could not parse"),
    ],
)
async def test_failed_call_goes_back_for_correction_and_is_not_executed(provider, response, reason):
    skus = []

    @tool
    def get_stock(sku: str) -> int:
        """Get the stock level."""
        skus.append(sku)
        return 4

    corrected = reply(provider, [], [("a", "get_stock", '{"sku": "B2"}')])
    with Provider([response, corrected, reply(provider, ["4"])]) as server:
        adapter = adapter_for(f"{provider}:m", base_url=server.url, retries=0)
        result = await Agent(adapter, tools=[get_stock]).run("Stock?")
    assert (result.content, skus, result.messages[1].tool_calls[0].name) == (
        "4",
        ["B2"],
        "get_stock",
    )
    assert reason in server.requests[1].body.decode()


@pytest.mark.parametrize(
    "response",
    [
        error(400, "Tool use", **GROQ_ERROR),
        error(500, f"error parsing tool call: raw='{CALL_JSON}'"),
    ],
)
async def test_rejected_call_has_estimated_usage_under_a_token_limit(response):
    @tool
    def get_stock(sku: str) -> int:
        """Get the stock level."""
        return 4

    with Provider([response, "None left."]) as server:
        adapter = adapter_for("groq:m", base_url=server.url, retries=0)
        agent = Agent(adapter, tools=[get_stock], limits=Limits(tokens=5000))
        result = await agent.run("word" * 1000)
    assert result.content == "None left."
    assert 1020 < result.usage.input_tokens < 1200
    assert result.usage.output_tokens > 10


async def test_rejected_call_in_a_request_without_tools_is_an_error():
    [failed], _ = await exchange("groq", [error(400, "Tool use", **GROQ_ERROR)], retries=0)
    assert isinstance(failed.error, ServerError)


@pytest.mark.parametrize("name", ["get_stock<|channel|>commentary", "functions.get_stock"])
async def test_control_tokens_are_removed_from_a_tool_name(name):
    (call, _), _ = await exchange("vllm", [calls(name, sku="A1")], REQUEST)
    assert (call.name, call.arguments) == ("get_stock", {"sku": "A1"})


@pytest.mark.parametrize("provider", ["openai-chat", "openai", "anthropic"])
async def test_tool_arguments_are_streamed(provider):
    with Provider([reply(provider, [], [("a", "get_stock", '{"sku": "A1"}')])]) as server:
        adapter = fallback(adapter_for(f"{provider}:m", base_url=server.url))
        *deltas, _, _ = await collect_chunks(adapter, REQUEST, argument_deltas=True)
    assert deltas == [ToolCallDelta("a", "get_stock", text) for text in ['{"sku"', ': "A1"}']]


async def test_reply_that_breaks_inside_tool_arguments_is_retried():
    fragment = {"index": 0, "id": "a", "function": {"name": "get_stock", "arguments": '{"s'}}
    replies = [Response([delta(tool_calls=[fragment]), DROP]), calls("get_stock", sku="A1")]
    (call, _), _ = await exchange("openai-chat", replies, REQUEST)
    assert call.arguments == {"sku": "A1"}


@pytest.mark.parametrize(
    ("provider", "usage"),
    [
        ("openai-chat", {"completion_tokens_details": {"reasoning_tokens": 7}}),
        ("openai", {"output_tokens_details": {"reasoning_tokens": 7}}),
        ("anthropic", {"output_tokens_details": {"thinking_tokens": 7}}),
        ("gemini", {"promptTokenCount": 1, "thoughtsTokenCount": 7}),
    ],
)
async def test_reasoning_tokens_are_reported(provider, usage):
    events = {
        "openai-chat": [{**delta("stop"), "usage": usage}, DONE],
        "openai": [{"type": "response.completed", "response": {"usage": usage}}],
        "anthropic": [{"type": "message_delta", "usage": usage}, {"type": "message_stop"}],
        "gemini": [{"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}],
    }
    [done], _ = await exchange(provider, [Response(events[provider])])
    assert done.usage.reasoning_tokens == 7


@pytest.mark.parametrize("provider", DIALECTS)
async def test_stream_hint_merges_deltas_and_changes_nothing_else(provider):
    generator = random.Random(0)
    pieces = ["".join(generator.choices('ab "\\\né€😀', k=3)) for _ in range(200)]
    data = b"".join(frames(provider, pieces, [("a", "get_stock", '{"sku": "A1"}')]))
    response = Response([data[start : start + 997] for start in range(0, len(data), 997)])
    streamed, [first] = await exchange(provider, [response], REQUEST)
    request, profile = replace(REQUEST, stream=False), {"non_streaming": False}
    merged, [second] = await exchange(provider, [response], request, profile=profile)
    assert merged == [TextDelta("".join(pieces)), *streamed[-2:]]
    assert json.loads(first.body) == json.loads(second.body)
