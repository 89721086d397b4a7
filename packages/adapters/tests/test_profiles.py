"""Each model gets a request that it accepts."""

import itertools
import json
import random
import re
from hashlib import sha256

import pytest
from pydantic import create_model

from agentskit.adapters import adapter_for, create_adapter, embedder_for, fallback, providers
from agentskit.core import (
    ConfigError,
    Document,
    Image,
    Message,
    ModelSettings,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    codec,
)
from agentskit.memory import InMemoryMemory
from agentskit.runtime import Agent, ContextWindow
from support.adapters import collect_chunks
from support.provider import Provider, Response, error
from support.wire import body_for

GREETING = Message.user("Hi")
WEATHER = Tool("weather", "Get the weather.", {"type": "object", "properties": {}})


def get_profile(model, **options):
    return adapter_for(model, api_key="test", **options).profile


async def build_body(model, request, **options):
    provider, _, name = model.partition(":")
    return await body_for(provider, request, model=name, **options)


@pytest.mark.parametrize(
    "model",
    [
        "anthropic:us.anthropic.claude-opus-4-6-v1:0",
        "anthropic:claude-opus-4-6@default",
        "openrouter:anthropic/claude-opus-4.6",
        "vercel:Anthropic/Claude-Opus-4.6",
    ],
)
def test_model_is_recognized_under_gateway_and_cloud_names(model):
    assert get_profile(model).reasoning_levels == ("none", "low", "medium", "high", "max")


@pytest.mark.parametrize(
    ("model", "window"),
    [
        ("anthropic:claude-haiku-4-5", 200_000),
        ("anthropic:claude-opus-4-20250514", 200_000),
        ("anthropic:claude-sonnet-5-6", 1_000_000),
        ("openai:gpt-5.4-mini", 272_000),
        ("gemini:gemini-flash-latest", 1_048_576),
        ("groq:openai/gpt-oss-120b", 131_072),
        ("vllm:openai/gpt-oss-120b", None),
        ("openai-chat:unknown", None),
    ],
)
def test_context_window(model, window):
    assert adapter_for(model, api_key="test").context_window == window


def test_every_default_model_has_a_context_window():
    models = [f"{p.name}:{p.default_model}" for p in providers() if p.default_model]
    assert [model for model in models if not get_profile(model).context_window] == []


def test_fallback_has_the_smallest_known_window():
    async def generate_reply(request):
        yield "Hello"

    adapters = [create_adapter(generate_reply, context_window=size) for size in (None, 900, 500)]
    assert fallback(*adapters).context_window == 500
    assert fallback(adapters[0]).context_window is None


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"window": 1}, "no field 'window'"),
        ({"context_window": "big"}, "context_window"),
        ({"max_image_pixels": 0}, "must be positive"),
        ({"forced_tool_choice": True}, "forced_tool_choice"),
        ({"media_types": "image/png"}, "media_types"),
        (32768, "must be a mapping"),
        ({"media_types": ["png"]}, "image/png"),
    ],
)
def test_invalid_override_raises(overrides, expected):
    with pytest.raises(ConfigError, match=expected):
        get_profile("openai:gpt-5.5", profile=overrides)


async def test_adapters_with_different_overrides_do_not_share_encodings():
    request = Request([Message.user("See", Image(b"png"))])
    assert "image_url" in str(await build_body("vllm:m", request))
    assert "image_url" not in str(await build_body("vllm:m", request, profile={"media_types": []}))


@pytest.mark.parametrize("choice", ["required", "weather"])
@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "claude-fable-5-1", "claude-opus-7"])
async def test_unsupported_forced_choice_raises_or_becomes_an_instruction(model, choice):
    request = Request([GREETING], tools=[WEATHER], settings=ModelSettings(tool_choice=choice))
    with Provider() as server, pytest.raises(ConfigError, match="forced_tool_choice"):
        await collect_chunks(adapter_for(f"anthropic:{model}", base_url=server.url), request)
    assert server.requests == []

    overrides = {"forced_tool_choice": "instruction"}
    body = await build_body(f"anthropic:{model}", request, profile=overrides)
    assert "tool_choice" not in body
    assert body["messages"][-1]["content"][-1]["text"].startswith("Respond with a call to")


async def test_forced_choice_disables_reasoning_where_they_conflict():
    settings = ModelSettings(tool_choice="required", reasoning="high")
    request = Request([GREETING], tools=[WEATHER], settings=settings)
    assert "thinking" not in await build_body("anthropic:claude-haiku-4-5", request)
    assert "thinking" in await build_body("anthropic:claude-sonnet-5", request)
    body = await build_body("deepseek:deepseek-flash", request)
    assert (body["thinking"], body["tool_choice"]) == ({"type": "disabled"}, "required")


@pytest.mark.parametrize(
    ("model", "level", "expected"),
    [
        ("gemini:gemini-flash-latest", "none", "LOW"),
        ("gemini:gemini-3.8-flash", "none", "LOW"),
        ("gemini:gemini-4-neon", "max", "XHIGH"),
        ("gemini:gemini-3.5-flash", "none", "MINIMAL"),
        ("gemini:gemini-3-pro-preview", "medium", "HIGH"),
        ("gemini:gemini-2.0-flash", "low", None),
        ("anthropic:claude-sonnet-5-6", "none", "low"),
        ("anthropic:claude-sonnet-4-6", "xhigh", "max"),
        ("anthropic:claude-sonnet-4-6", "none", None),
        ("openai:gpt-6-astra", "none", "low"),
        ("openai:gpt-5.5", "minimal", "low"),
        ("openai:gpt-5.5", "none", "none"),
        ("openai:gpt-4.1", "high", None),
        ("groq:openai/gpt-oss-120b", "max", "high"),
        ("mistral:mistral-small-latest", "low", "high"),
        ("vllm:unknown", "turbo", "turbo"),
    ],
)
async def test_reasoning_level_becomes_the_nearest_accepted_one(model, level, expected):
    body = await build_body(model, Request([GREETING], settings=ModelSettings(reasoning=level)))
    match = re.search(r'(?:effort|thinkingLevel)": "(\w+)"', json.dumps(body))
    assert (match and match[1]) == expected


@pytest.mark.parametrize(
    ("model", "level", "is_sent"),
    [
        ("openai:gpt-5.5", None, False),
        ("openai:gpt-5.5", "none", True),
        ("openai:gpt-5.4", None, True),
        ("openai:gpt-6-astra", "none", False),
        ("openrouter:anthropic/claude-sonnet-5.5", None, False),
    ],
)
async def test_temperature_is_sent_only_where_accepted(model, level, is_sent, caplog):
    settings = ModelSettings(temperature=0, reasoning=level)
    body = await build_body(model, Request([GREETING], settings=settings))
    assert ("temperature" in body, "temperature" in caplog.text) == (is_sent, not is_sent)


async def test_gemini_combines_server_tools_with_functions_only_where_it_can():
    settings = ModelSettings(extra={"tools": [{"googleSearch": {}}]})
    request = Request([GREETING], tools=[WEATHER], settings=settings)
    body = await build_body("gemini:gemini-flash-latest", request)
    assert body["toolConfig"] == {"includeServerSideToolInvocations": True}
    with pytest.raises(ConfigError, match="provider-run tools"):
        await build_body("gemini:gemini-2.5-flash", request)


@pytest.mark.parametrize("model", ["openai:gpt-5.5", "openai-chat:gpt-5.5"])
async def test_unsupported_schema_features_move_to_the_description(model):
    properties = {
        "to": {"type": "string", "pattern": r"^(?!\.)\S+@\S+$"},
        "code": {"type": "string", "pattern": "^[A-Z]+$"},
        "propertyNames": {"type": "object", "properties": {}, "propertyNames": {"maxLength": 3}},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    request = Request([GREETING], tools=[Tool("send", "Send.", schema)], output_schema=schema)
    text = json.dumps(await build_body(model, request))
    assert re.findall(r'"pattern": "([^"]*)', text) == ["^[A-Z]+$"] * 2
    assert (text.count('"propertyNames": '), text.count("(?!")) == (2, 2)


@pytest.mark.parametrize(("union_count", "is_enforced"), [(16, True), (17, False)])
async def test_schema_over_the_union_limit_is_stated_in_the_prompt(union_count, is_enforced):
    fields = {f"field_{index}": (str | None, None) for index in range(union_count)}
    request = Request([GREETING], output_schema=create_model("A", **fields).model_json_schema())
    body = await build_body("anthropic:claude-sonnet-4-6", request)
    assert ("output_config" in body, "system" in body) == (is_enforced, not is_enforced)


@pytest.mark.parametrize(("depth", "is_strict"), [(10, True), (11, False)])
async def test_schema_over_the_depth_limit_is_not_strict(depth, is_strict):
    schema = {"type": "string"}
    for _ in range(depth):
        schema = {"type": "object", "properties": {"child": schema}, "required": ["child"]}
    body = await build_body("openai:gpt-5.5", Request([GREETING], output_schema=schema))
    assert body["text"]["format"]["strict"] is is_strict


@pytest.mark.parametrize("seed", range(10))
async def test_roles_alternate_for_any_history(seed):
    generator = random.Random(seed)
    messages = []
    for index in range(12):
        text = f"<{index}>"
        media = [Image(b"png")] * generator.randint(0, 1)
        result = ToolResult(str(index), "weather", (Text(text), *media))
        call = Message.assistant(ToolCall(str(index), "weather", {}))
        options = [[Message.user(text, *media)], [Message.assistant(text)]]
        messages += generator.choice([*options, [call, Message("tool", (result,))]])
        messages += [Message.assistant()] * generator.randint(0, 1)
    body = await build_body("vllm:mistralai/Devstral-Small-2507", Request(messages))
    speakers = [message["role"] == "assistant" for message in body["messages"]]
    assert all(first != second for first, second in itertools.pairwise([True, *speakers]))
    assert re.findall(r"<(\d+)>", json.dumps(body)) == list(map(str, range(12)))


class PrefixBoundProvider(Provider):
    """Signs each thinking block with everything before it, and refuses a stale one."""

    def __init__(self):
        super().__init__(self.respond)
        self.account = "first"
        self.refusal_count = self.thinking_count = 0

    def sign_prefix(self, body, message_count):
        prefix = [self.account, body.get("system"), body.get("tools")]
        text = json.dumps([*prefix, body["messages"][:message_count]])
        return sha256(re.sub(r', "cache_control": \{[^}]*\}', "", text).encode()).hexdigest()

    def respond(self, request):
        body, self.thinking_count = request.json, 0
        for index, message in enumerate(body["messages"]):
            for block in message["content"]:
                self.thinking_count += block["type"] == "thinking"
                if block.get("signature") not in {None, self.sign_prefix(body, index)}:
                    self.refusal_count += 1
                    return error(400, "The block is bound to a different conversation")
        signature = self.sign_prefix(body, len(body["messages"]))
        thinking = {"type": "thinking", "thinking": "", "signature": signature}
        message = {"content": [thinking, {"type": "text", "text": "ok"}]}
        return Response([{"type": "message_start", "message": message}, {"type": "message_stop"}])

    async def run_turn(self, history, system="", tools=()):
        """Add a turn to `history`, as a new process would after loading it from a store."""
        messages = [*(codec.decode(codec.dumps(message)) for message in history), GREETING]
        adapter = adapter_for("anthropic:claude-sonnet-5-6", base_url=self.url)
        *_, done = await collect_chunks(adapter, Request(messages, system, tools))
        history += [GREETING, done.message]


async def test_thinking_is_sent_back_until_its_prefix_changes():
    history, thinking_counts = [], []
    with PrefixBoundProvider() as server:
        for turn_index in range(7):
            if turn_index == 3:
                history[2] = Message.user("A summary")
            await server.run_turn(history)
            thinking_counts.append(server.thinking_count)
    assert (thinking_counts, server.refusal_count) == ([0, 1, 2, 1, 2, 3, 4], 0)


@pytest.mark.parametrize("seed", range(4))
async def test_no_edit_of_a_conversation_sends_stale_thinking(seed):
    generator, history = random.Random(seed), []
    with PrefixBoundProvider() as server:
        for _ in range(15):
            if history and generator.random() < 0.3:
                index = generator.randrange(len(history))
                # A reply of an earlier version has thinking, but no checksum.
                earlier_form = Message(history[index].role, history[index].parts[:2])
                history[index : index + 1] = generator.choice([[], [GREETING], [earlier_form]])
            system = generator.choices(["", "Be brief."], [4, 1])[0]
            await server.run_turn(history, system, generator.choices([(), [WEATHER]], [4, 1])[0])
    assert server.refusal_count == 0


class FixedRetriever:
    async def retrieve(self, query, /, **_):
        return [Document("1", f"A passage about {query}", "guide.md")]


@pytest.mark.parametrize(
    ("options", "expected_counts"),
    [
        ({"retriever": FixedRetriever()}, [0, 1, 2, 3, 4, 5]),
        ({"context_window": ContextWindow(messages=8)}, [0, 1, 2, 3, 4, 0]),
    ],
)
async def test_session_keeps_its_thinking_until_a_compaction(options, expected_counts):
    memory, thinking_counts = InMemoryMemory(), []
    with PrefixBoundProvider() as server:
        adapter = adapter_for("anthropic:claude-sonnet-5-6", base_url=server.url)
        for turn_index in range(6):
            await Agent(adapter, memory=memory, **options).run(f"Turn {turn_index}", session="s")
            thinking_counts.append(server.thinking_count)
    assert (thinking_counts, server.refusal_count) == (expected_counts, 0)


async def test_change_of_account_costs_one_refused_request():
    history = []
    with PrefixBoundProvider() as server:
        for server.account in ["first"] * 2 + ["second"] * 3:
            await server.run_turn(history)
    assert (server.refusal_count, server.thinking_count) == (1, 2)


@pytest.mark.parametrize(
    ("model", "is_query", "text", "task_type"),
    [
        ("gemini-embedding-2", True, "task: search result | query: refunds", None),
        ("models/gemini-embedding-2", False, "title: none | text: refunds", None),
        ("gemini-embedding-001", True, "refunds", "RETRIEVAL_QUERY"),
    ],
)
async def test_gemini_embedding_task(model, is_query, text, task_type):
    with Provider([Response([b'{"embeddings": [{"values": [1.0]}]}'])]) as server:
        embedder = embedder_for(f"gemini:{model}", base_url=server.url)
        await embedder.embed(["refunds"], query=is_query)
    [request] = server.requests[0].json["requests"]
    assert (request["content"]["parts"][0]["text"], request.get("taskType")) == (text, task_type)
