"""Writing requests. The official SDKs' types are the judge of what is valid."""

import copy
import functools
import itertools
import json
import types
import typing
from collections.abc import Iterable, Mapping

import pytest
import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google.genai import types as genai
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from agentskit.core import (
    BadRequestError,
    ConfigError,
    File,
    Image,
    Message,
    ModelSettings,
    Opaque,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    codec,
)
from support.provider import DONE, Response, delta, error
from support.wire import DIALECTS, body_for, exchange, reply

MODELS = {
    "openai-chat": "gpt-5.5",
    "openai": "gpt-5.5",
    "anthropic": "claude-sonnet-5",
    "gemini": "gemini-3.5-flash",
}
PARAMS = {
    "openai-chat": CompletionCreateParamsStreaming,
    "openai": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = Tool("weather", "Look outside.", SCHEMA)
HI = Message.user("Hi")
SIGNATURE = "c2lnbmVk+/8="
each_dialect = pytest.mark.parametrize("provider", DIALECTS)
hints = functools.cache(lambda cls: typing_extensions.get_type_hints(cls, include_extras=True))


def fits(value, kind):
    """Whether JSON is of a type. Unlike pydantic, this looks into iterables and at unknown keys."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in {typing.Required, typing.Annotated}:
        return fits(value, arguments[0])
    if origin in {typing.Union, types.UnionType}:
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        fields = hints(kind)
        required = {name for name in fields if typing.get_origin(fields[name]) is typing.Required}
        if not isinstance(value, dict) or not required <= value.keys() <= fields.keys():
            return False
        return all(fits(value[name], fields[name]) for name in value)
    if origin and issubclass(origin, Mapping):
        return isinstance(value, dict)
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return isinstance(value, int | float if kind is float else kind)


def is_valid(provider, body):
    if provider in PARAMS:
        return fits(body, PARAMS[provider])
    config = {**body, **body.get("generationConfig", {})}
    contents = [*config.pop("contents"), config.pop("systemInstruction", {})]
    config.pop("generationConfig", None)
    genai.GenerateContentConfig.model_validate_json(json.dumps(config))
    return all(genai.Content.model_validate_json(json.dumps(content)) for content in contents)


async def valid_body(provider, request, model=None):
    body = await body_for(provider, request, model=model or MODELS[provider])
    assert is_valid(provider, body), body
    return body


def call_and_result(id, *parts, is_error=False, name="weather"):
    result = ToolResult(id, name, parts, is_error)
    return [Message.assistant(ToolCall(id, name, {"city": "Oslo"})), Message("tool", (result,))]


def test_the_judge_notices_mistakes():
    good = {"model": "m", "stream": True, "max_tokens": 1, "messages": []}
    assert is_valid("anthropic", good)
    assert not is_valid("anthropic", {**good, "seed": 1})
    assert not is_valid(
        "anthropic", {**good, "messages": [{"role": "user", "content": [{"type": "text"}]}]}
    )


@each_dialect
@pytest.mark.parametrize("choice", [None, "auto", "none", "required", "weather"])
async def test_a_request_with_everything_is_valid(provider, choice):
    media = [Image(b"png"), Image(url="https://a.test/a.png"), File(b"pdf", name="a.pdf")]
    messages = [
        Message.user("Look", *media, File(b"\xef\xbb\xbfa,b", "text/csv", name="a.csv")),
        *call_and_result("a", Text("Here"), Image(b"shot"), File(b"scan")),
        *call_and_result("b", Text("No such city"), is_error=True),
    ]
    settings = ModelSettings(0.5, 0.9, 4000, ["END"], 7, "low", choice, False)
    body = await valid_body(provider, Request(messages, "Be brief.", [WEATHER], settings, SCHEMA))
    text = json.dumps(body)
    for expected in [
        "cG5n",
        "cGRm",
        "c2hvdA==",
        "c2Nhbg==",
        "\\na,b",
        "Be brief.",
        "No such city",
        "4000",
    ]:
        assert expected in text
    written = json.dumps(body.get("tool_choice") or body.get("toolConfig")).lower()
    words = {None: ["null", "auto"], "required": ["required", "any"]}.get(choice, [choice])
    assert any(word in written for word in words)


@each_dialect
async def test_an_awkward_history_from_elsewhere_is_still_valid(provider):
    foreign = Opaque("elsewhere", {"signature": "not-for-you"})
    odd_id = "functions.weather:0/" + "x" * 80
    messages = [
        Message.assistant("Welcome."),
        *[HI, Message.user("Half an emoji: \ud83d"), Message.assistant(), Message.user("")],
        Message.assistant(Reasoning("Hm", foreign), foreign),
        Message.assistant(" "),
        *call_and_result(odd_id, name="made up!"),
        *call_and_result(odd_id, Text("")),
        HI,
    ]
    body = await valid_body(provider, Request(messages, tools=[WEATHER]))
    text = json.dumps(body)
    assert not any(
        bad in text for bad in ["not-for-you", '"text": ""', ": []", "made up", "\\ud83d"]
    )
    if provider == "gemini":
        assert text.count("skip_thought_signature_validator") == 2
        roles = [content["role"] for content in body["contents"]]
        assert ("model", "model") not in itertools.pairwise(["model", *roles])
    else:
        assert odd_id not in text
    if provider == "anthropic":
        assert [turn["role"] for turn in body["messages"]] == [*["user", "assistant"] * 3, "user"]
        blocks = [block for turn in body["messages"] for block in turn["content"]]
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert calls == [block["tool_use_id"] for block in blocks if "tool_use_id" in block]
        assert len(set(calls)) == 2


def block(index, **fields):
    return {"type": "content_block_start", "index": index, "content_block": fields}


DETAIL = {"type": "reasoning.text", "index": 0}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "weather", "arguments": "{}"}
CHAT_CALL = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
GEMINI_PARTS = [
    {"functionCall": {"id": "a", "name": "weather", "args": {}}, "thoughtSignature": SIGNATURE},
    {"functionCall": {"id": "b", "name": "weather", "args": {}}},
]
# For each provider: a signed reply's events, and where and how it must appear in the next request.
SIGNED = {
    "openrouter": (
        [
            delta(reasoning_details=[{**DETAIL, "text": "H", "signature": ""}]),
            delta(reasoning_details=[{**DETAIL, "text": "m"}]),
            delta(reasoning_details=[{**DETAIL, "signature": SIGNATURE}]),
            delta(tool_calls=[CHAT_CALL]),
            DONE,
        ],
        lambda body: body["messages"][1]["reasoning_details"],
        [{**DETAIL, "text": "Hm", "signature": SIGNATURE}],
    ),
    "deepseek": (
        [delta(reasoning_content=SIGNATURE), delta(tool_calls=[CHAT_CALL]), DONE],
        lambda body: body["messages"][1]["reasoning_content"],
        SIGNATURE,
    ),
    "openai": (
        [
            {
                "type": "response.output_item.added",
                "item": {**THOUGHT, "encrypted_content": "early"},
            },
            {"type": "response.output_item.done", "item": THOUGHT},
            {"type": "response.output_item.done", "item": CALL},
            {"type": "response.completed", "response": {"output": [{"encrypted_content": "late"}]}},
        ],
        lambda body: body["input"][1:3],
        [THOUGHT, CALL],
    ),
    "anthropic": (
        [
            block(0, type="thinking", thinking="", signature=""),
            {"type": "content_block_delta", "index": 0, "delta": {"thinking": "Hm"}},
            {"type": "content_block_delta", "index": 0, "delta": {"signature": SIGNATURE}},
            block(1, type="redacted_thinking", data=SIGNATURE),
            block(2, **USE),
            {"type": "message_stop"},
        ],
        lambda body: body["messages"][1]["content"],
        [
            {"type": "thinking", "thinking": "Hm", "signature": SIGNATURE},
            {"type": "redacted_thinking", "data": SIGNATURE},
            USE,
        ],
    ),
    "gemini": (
        [{"candidates": [{"content": {"parts": GEMINI_PARTS}, "finishReason": "STOP"}]}],
        lambda body: body["contents"][1]["parts"],
        GEMINI_PARTS,
    ),
}


async def after_a_signed_turn(issuer):
    chunks, _ = await exchange(issuer, [Response(SIGNED[issuer][0])])
    stored = codec.decode(codec.dumps(chunks[-1].message))
    results = [ToolResult(call.id, call.name, (Text("Rain"),)) for call in stored.tool_calls]
    return Request([HI, stored, Message("tool", tuple(results))], tools=[WEATHER])


@pytest.mark.parametrize("issuer", SIGNED)
async def test_a_stored_signature_returns_in_place_to_its_issuer_and_to_nobody_else(issuer):
    _, find, expected = SIGNED[issuer]
    request = await after_a_signed_turn(issuer)
    body = await body_for(issuer, request)
    assert find(body) == expected
    assert issuer not in DIALECTS or is_valid(issuer, body)
    for other in {*SIGNED, *DIALECTS} - {issuer}:
        body = await body_for(other, request)
        assert SIGNATURE not in json.dumps(body)
        assert other not in DIALECTS or is_valid(other, body)


@pytest.mark.parametrize("issuer", ["openai", "anthropic", "gemini"])
async def test_a_conversation_survives_a_signature_that_is_no_longer_accepted(issuer):
    request = await after_a_signed_turn(issuer)
    stale = error(400, "Invalid `signature` in `thinking` block.")
    chunks, seen = await exchange(issuer, [stale, reply(issuer)], request, retries=0)
    assert chunks[-1].message.text == "Hello"
    assert [SIGNATURE.encode() in sent.body for sent in seen] == [True, False]
    assert is_valid(issuer, seen[1].json)

    chunks, seen = await exchange(issuer, [stale] * 3, request)
    assert (type(chunks[0].error), len(seen)) == (BadRequestError, 2)


async def test_a_history_that_one_model_has_read_is_written_anew_for_another():
    request = Request([HI, *call_and_result("from_elsewhere", Text("Rain"))], tools=[WEATHER])
    for model, marked in [("gemini-2.5-flash", False), ("gemini-3.5-flash", True)]:
        body = await body_for("gemini", request, model=model)
        assert ("skip_thought_signature_validator" in str(body)) == marked


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        ("openai", "Unsupported parameter: 'temperature' is not supported with this model."),
        ("openai-chat", "Unsupported value: 'temperature' does not support 0 with this model."),
        ("anthropic", "`temperature` is deprecated for this model."),
    ],
)
async def test_a_model_that_takes_no_temperature_is_asked_without_it(provider, words, caplog):
    request = Request([HI], settings=ModelSettings(temperature=0))
    chunks, seen = await exchange(provider, [error(400, words), reply(provider)], request)
    assert chunks[-1].message.text == "Hello"
    assert ["temperature" in sent.json for sent in seen] == [True, False]
    assert "without temperature" in caplog.text

    chunks, seen = await exchange(provider, [error(400, words)] * 3, request)
    assert (type(chunks[0].error), len(seen)) == (BadRequestError, 2)


async def test_a_temperature_out_of_range_is_an_error():
    request = Request([HI], settings=ModelSettings(temperature=7))
    [failed], seen = await exchange("anthropic", [error(400, "temperature: range: 0..1")], request)
    assert (type(failed.error), len(seen)) == (BadRequestError, 1)


async def test_claude_gets_one_sampling_setting_and_an_effort_that_it_knows():
    request = Request([HI], settings=ModelSettings(temperature=0, top_p=0.9))
    body = await body_for("anthropic", request, model="claude-sonnet-4-6")
    assert (body["temperature"], body.get("top_p")) == (0, None)
    await valid_body("anthropic", Request([HI], settings=ModelSettings(reasoning="minimal")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_a_text_file_keeps_its_letters(encoding):
    file = File("Café;5 €".encode(encoding), "Text/CSV")
    body = await body_for("openai-chat", Request([Message.user(file)]))
    assert body["messages"][0]["content"].endswith("\nCafé;5 €")


@each_dialect
async def test_a_failed_result_says_so_beside_its_image(provider):
    messages = [HI, *call_and_result("a", Text("No button"), Image(b"shot"), is_error=True)]
    assert "error" in json.dumps(await valid_body(provider, Request(messages))).lower()


async def test_mistral_gets_its_own_kind_of_id_and_no_user_straight_after_a_result():
    messages = [HI, *call_and_result("call_from_openai", Text("Rain")), HI]
    body = await body_for("mistral", Request(messages, settings=ModelSettings(seed=7)))
    assert [m["role"] for m in body["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    id = body["messages"][1]["tool_calls"][0]["id"]
    assert (len(id), id.isalnum(), body["messages"][2]["tool_call_id"]) == (9, True, id)
    assert body.keys() == {"model", "stream", "messages", "random_seed"}


async def test_prompts_are_marked_for_caching_unless_that_is_turned_off():
    messages = [HI, *call_and_result("a", Text("Rain")), *call_and_result("b", Text("Sun"))]
    request = Request(messages, "Be brief.", [WEATHER])
    body = await valid_body("anthropic", request)
    marked = ["cache_control" in turn["content"][-1] for turn in body["messages"]]
    assert marked == [False, False, True, False, True]
    assert "cache_control" in body["system"][0]
    assert (
        "cache_control" in (await valid_body("anthropic", Request([HI], "", [WEATHER])))["tools"][0]
    )
    assert "cache_control" in await body_for("openrouter", request, model="anthropic/claude")
    assert "cache_control" not in json.dumps(await body_for("anthropic", request, cache=False))


async def test_each_generation_of_claude_gets_settings_that_it_accepts():
    async def settings(model, messages=(HI,), **given):
        request = Request(messages, settings=ModelSettings(temperature=0, **given))
        body = await body_for("anthropic", request, model=model)
        return body.get("thinking", {}).get("budget_tokens") or body.get("output_config"), body.get(
            "temperature"
        )

    assert await settings("claude-sonnet-4-20250514") == (None, 0)
    assert await settings("claude-haiku-4-5", reasoning="high", max_tokens=5000) == (2500, None)
    assert await settings("claude-haiku-4-5", [HI, *call_and_result("a")], reasoning="low") == (
        None,
        None,
    )
    assert await settings("eu.anthropic.claude-opus-4-6-v1", reasoning="max") == (
        {"effort": "max"},
        None,
    )
    assert await settings("claude-sonnet-5") == (None, None)


async def test_the_token_limit_has_the_name_that_the_host_knows():
    request = Request([HI], settings=ModelSettings(max_tokens=9))
    assert (await body_for("openai-chat", request, model="gpt-5.5"))["max_completion_tokens"] == 9
    assert (await body_for("openai-chat", request, model="llama"))["max_tokens"] == 9


async def test_extra_merges_into_the_body():
    extra = {"tools": [{"googleSearch": {}}], "generationConfig": {"topK": 3, "seed": None}}
    settings = ModelSettings(temperature=1, seed=7, extra=copy.deepcopy(extra))
    body = await valid_body("gemini", Request([HI], tools=[WEATHER], settings=settings))
    assert body["generationConfig"] == {"temperature": 1, "topK": 3}
    assert [next(iter(tool)) for tool in body["tools"]] == ["functionDeclarations", "googleSearch"]
    assert settings.extra == extra


@pytest.mark.parametrize(
    ("provider", "model", "tools", "native", "stated"),
    [
        *[(provider, model, [WEATHER], True, False) for provider, model in MODELS.items()],
        ("ollama", "qwen3", [], True, True),
        ("ollama", "qwen3", [WEATHER], False, True),
        ("openai", "qwen3", [WEATHER], False, True),
        ("gemini", "gemini-2.5-flash", [WEATHER], False, True),
        ("anthropic", "claude-sonnet-4-0", [], False, True),
        ("deepseek", "deepseek-v4-flash", [], False, True),
    ],
)
async def test_an_output_schema_is_enforced_where_possible_and_stated_where_not(
    provider, model, tools, native, stated
):
    body = await body_for(provider, Request([HI], tools=tools, output_schema=SCHEMA), model=model)
    fields = {"response_format", "text", "output_config", "generationConfig"}
    assert (bool(fields & body.keys()), "Your final answer" in str(body)) == (native, stated)


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (Request([HI], tools=[WEATHER], settings=ModelSettings(tool_choice="wether")), "'wether'"),
        (Request([HI], settings=ModelSettings(extra={"a": object()})), "cannot be sent as JSON"),
    ],
)
async def test_a_request_that_cannot_be_sent_raises(request_, words):
    with pytest.raises(ConfigError, match=words):
        await exchange("openai-chat", [], request_)


async def test_a_lone_stop_string_is_one_sequence():
    body = await valid_body("anthropic", Request([HI], settings=ModelSettings(stop="END")))
    assert body["stop_sequences"] == ["END"]
