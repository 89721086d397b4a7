import sys
from typing import Any

import pytest
from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel, FakeMessagesListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic import Field, SecretStr

from agentskit.adapters import from_langchain
from agentskit.core import (
    AuthenticationError,
    ConfigError,
    ContextOverflowError,
    Image,
    Message,
    ModelSettings,
    NetworkError,
    ProviderError,
    QuotaError,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
    codec,
)
from agentskit.testing import AdapterContractSuite
from support.adapters import collect_chunks

HELLO = Message.user("Hello")


class Chat(BaseChatModel):
    """An integration whose chunks come from `source(messages)`."""

    source: Any
    seen: Any = None
    streams: list = Field(default_factory=list)
    model_name: str = "one"
    api_key: SecretStr = SecretStr("sk-very-secret")
    num_predict: int | None = None

    @property
    def _llm_type(self):
        return "test"

    def _generate(self, *_, **__):
        raise AssertionError("The bridge must stream.")

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        if self.seen is not None:
            self.seen.update(options, messages=messages, stop=stop, limit=self.num_predict)
        # As in real integrations, nothing closes the inner stream, and something refers to it.
        self.streams.append(self.source(messages))
        async for chunk in self.streams[-1]:
            yield ChatGenerationChunk(message=chunk)

    def bind_tools(self, tools, **options):
        for tool in tools:
            tool["function"]["parameters"].pop("title", None)
        return self.bind(tools=tools, **options)


def saying(*chunks, **fields):
    async def source(messages):
        for chunk in chunks:
            if isinstance(chunk, Exception):
                raise chunk
            yield AIMessageChunk(chunk) if isinstance(chunk, str) else chunk

    return Chat(source=source, seen={}, **fields)


def encode(reply):
    yield from map(AIMessageChunk, reply.pieces)
    for index, call in enumerate(reply.calls):
        first = {"index": index, "id": call.id, "name": call.name, "args": call.arguments[:5]}
        for piece in [first, {"index": index, "args": call.arguments[5:]}]:
            yield AIMessageChunk("", tool_call_chunks=[piece])
    used = {"input_tokens": reply.usage.input_tokens, "output_tokens": reply.usage.output_tokens}
    yield AIMessageChunk(
        "",
        response_metadata={"finish_reason": reply.finish},
        usage_metadata={**used, "total_tokens": reply.usage.total_tokens},
    )


class TestFromLangChain(AdapterContractSuite):
    @pytest.fixture
    def adapter(self, provider):
        return from_langchain(Chat(source=lambda messages: provider.stream(encode, messages)))


async def test_a_conversation_becomes_langchains_messages():
    chat = saying("Hi")
    call = ToolCall("c1", "shoot", {"zoom": 2})
    result = ToolResult("c1", "shoot", (Text("Blurred."), Image(b"png")), is_error=True)
    messages = [HELLO, Message.assistant("Wait.", call), Message("tool", (result,))]
    await collect_chunks(
        from_langchain(chat), Request(messages, "Be kind.", output_schema={"x": 1})
    )
    system, user, assistant, tool, media = chat.seen["messages"]
    assert system.text.startswith("Be kind.")
    assert '\n{"x":1}\n' in system.text
    assert (user.type, user.content, assistant.content) == ("human", "Hello", "Wait.")
    assert assistant.tool_calls[0]["args"] == {"zoom": 2}
    assert (tool.tool_call_id, tool.content, tool.status) == ("c1", "Blurred.", "error")
    assert media.content[1] == {"type": "image", "mime_type": "image/png", "base64": "cG5n"}


async def test_settings_and_tools_reach_a_bound_model_without_changing_it():
    chat = saying("Hi")
    bound = chat.bind(user="me", temperature=1, tools=[{"type": "web_search"}])
    settings = ModelSettings(0.2, max_tokens=9, stop="END", tool_choice="required", extra={"k": 1})
    await collect_chunks(
        from_langchain(bound), Request([HELLO], tools=[Tool("t")], settings=settings)
    )
    expected = {"user": "me", "temperature": 0.2, "limit": 9, "stop": ["END"], "k": 1}
    assert {**expected, "tool_choice": "any"}.items() <= chat.seen.items()
    assert [tool["type"] for tool in chat.seen["tools"]] == ["function", "web_search"]
    assert (chat.num_predict, len(bound.kwargs["tools"])) == (None, 1)


async def test_signed_reasoning_survives_storage_and_returns_only_to_its_model():
    origin = {"model_provider": "anthropic"}
    blocks = [
        {"type": "thinking", "thinking": "Hm", "index": 0},
        {"type": "thinking", "signature": "sig", "index": 0},
        {"type": "text", "text": "Hi", "index": 1},
    ]
    chat = saying(
        *[AIMessageChunk([block], response_metadata=origin) for block in blocks],
        AIMessageChunk([], response_metadata={"stop_reason": "end_turn"}),
    )
    *deltas, done = await collect_chunks(from_langchain(chat))
    assert deltas == [ReasoningDelta("Hm"), TextDelta("Hi")]

    request = Request([HELLO, codec.decode(codec.dumps(done.message)), HELLO])
    other = saying("Hi", model_name="two")
    await collect_chunks(from_langchain(chat), request)
    await collect_chunks(from_langchain(other), request)
    assert chat.seen["messages"][1].content == [{**blocks[0], "signature": "sig"}, blocks[2]]
    assert other.seen["messages"][1].content == "Hi"


async def test_a_model_that_cannot_stream_gives_its_whole_reply():
    used = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
    message = AIMessage(
        "Hi",
        tool_calls=[{"id": "a", "name": "t", "args": {"n": 1}}],
        invalid_tool_calls=[{"id": "b", "name": "t", "args": "{n"}],
        usage_metadata={**used, "input_token_details": {"cache_read": 4}},
    )
    adapter = from_langchain(FakeMessagesListChatModel(responses=[message]), model="acme:one")
    *chunks, done = await collect_chunks(adapter)
    assert chunks == [TextDelta("Hi"), ToolCall("a", "t", {"n": 1}), ToolCall("b", "t", {}, "{n")]
    assert (done.finish, done.usage, done.model) == ("tool_calls", Usage(9, 2, 4), "acme:one")


@pytest.mark.parametrize(
    ("metadata", "finish"),
    [
        ({"stop_reason": "max_tokens"}, "length"),
        ({"done_reason": "length"}, "length"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"finish_reason": "SAFETY"}, "refusal"),
        ({"stopReason": "end_turn"}, "stop"),
    ],
)
async def test_each_integrations_finish_reason_is_understood(metadata, finish):
    chat = saying(AIMessageChunk("Hi", response_metadata=metadata))
    assert (await collect_chunks(from_langchain(chat)))[-1].finish == finish


async def test_a_refusal_keeps_no_tool_call_in_any_form():
    chunk = AIMessageChunk(
        [{"type": "tool_use", "id": "a", "name": "t", "input": {}}],
        tool_call_chunks=[{"id": "a", "name": "t", "args": "{}"}],
        response_metadata={"stop_reason": "refusal"},
    )
    [done] = await collect_chunks(from_langchain(saying(chunk)))
    assert (done.finish, done.message.parts) == ("refusal", ())


async def test_an_integrations_stream_with_no_finish_reason_is_not_an_answer():
    cut = AIMessageChunk("Hel", response_metadata={"model_provider": "openai"})
    _, failed = await collect_chunks(from_langchain(saying(cut)))
    assert isinstance(failed.error, NetworkError)
    _, done = await collect_chunks(from_langchain(saying(cut, require_finish_signal=False)))
    assert done.message.text == "Hel"


class StatusError(Exception):
    status_code = 429


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (exceptions.ModelAuthenticationError, AuthenticationError),
        (exceptions.ContextOverflowError, ContextOverflowError),
        (exceptions.ModelTimeoutError, NetworkError),
        (StatusError, QuotaError),
        (ValueError, ProviderError),
    ],
)
async def test_an_error_is_typed_and_keeps_its_words_but_not_the_key(theirs, ours):
    [failed] = await collect_chunks(
        from_langchain(saying(theirs("sk-very-secret is out of credits")))
    )
    assert type(failed.error) is ours
    assert "[hidden] is out of credits" in str(failed.error)
    assert failed.error.__cause__ is failed.error.__context__ is None


async def test_misuse_names_the_fix(monkeypatch):
    with pytest.raises(ConfigError, match="takes a chat model"):
        from_langchain("openai:gpt")
    toolless = from_langchain(FakeMessagesListChatModel(responses=[]))
    with pytest.raises(ConfigError, match="cannot call tools"):
        await collect_chunks(toolless, Request([HELLO], tools=[Tool("t")]))
    monkeypatch.delitem(sys.modules, "agentskit.adapters._langchain_bridge")
    monkeypatch.setitem(sys.modules, "langchain_core", None)
    with pytest.raises(ConfigError, match=r"adapters\[langchain\]"):
        from_langchain(toolless)
