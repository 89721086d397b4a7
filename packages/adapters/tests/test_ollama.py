"""Ollama's native API, against a stub. `test_live_ollama.py` checks the same on a real server."""

import json

import pytest

from agentskit.adapters import adapter_for
from agentskit.core import (
    ContextOverflowError,
    Image,
    Message,
    ModelSettings,
    NetworkError,
    Request,
    ServerError,
    Usage,
)
from agentskit.runtime import Agent
from agentskit.tools import tool
from support.adapters import collect_chunks
from support.provider import Provider, Response

END = {"done": True, "done_reason": "stop", "prompt_eval_count": 20, "eval_count": 10}
HELLO = [{"message": {"content": "Hel"}}, {"message": {"content": "lo"}}, END]


def build_response(events, status=200):
    data = "\n".join(map(json.dumps, events)).encode()
    return Response([data[start : start + 7] for start in range(0, len(data), 7)], status)


class OllamaStub(Provider):
    def __init__(self, *replies, default_window=4096, max_window=131_072, **details):
        super().__init__(self.respond)
        self.chat_replies, self.chat_bodies, self.loaded_models = list(replies), [], []
        self.default_window = default_window
        info = {"general.architecture": "llama", "llama.context_length": max_window}
        self.details = {"model_info": info, **details}
        self.get_routes["/api/version"] = {"version": "0.24.0"}
        self.get_routes["/api/ps"] = lambda: {"models": self.loaded_models}

    def respond(self, request):
        if request.path == "/api/show":
            return build_response([self.details])
        if request.path == "/api/generate":
            self.loaded_models = [{"name": "m:latest", "context_length": self.default_window}]
            return build_response([END])
        if request.path == "/api/chat":
            self.chat_bodies.append(request.json)
            return self.chat_replies.pop(0) if self.chat_replies else build_response(HELLO)
        return "From the compatible API"

    def create_adapter(self, **options):
        return adapter_for("ollama:m", base_url=self.url, retries=0, **options)


@pytest.mark.parametrize(
    ("server_options", "profile", "expected"),
    [
        ({}, None, 16_384),
        ({"default_window": 65_536}, None, 65_536),
        ({"max_window": 8192}, None, 8192),
        ({"parameters": 'stop    "<end>"\nnum_ctx    2048'}, None, 2048),
        ({"parameters": "num_ctx 2048"}, {"context_window": 32_768}, 32_768),
        ({}, {"context_window": 10**6}, 131_072),
        ({"remote_host": "https://cloud.test"}, None, 131_072),
    ],
)
async def test_window_is_explicit_and_truncation_is_disabled(server_options, profile, expected):
    with OllamaStub(**server_options) as server:
        adapter = server.create_adapter(profile=profile)
        for _ in range(2):
            *_, done = await collect_chunks(adapter)
    body = server.chat_bodies[-1]
    assert (body["options"]["num_ctx"], adapter.context_window) == (expected, expected)
    assert (body["truncate"], body["shift"]) == (False, False)
    assert (done.message.text, done.usage) == ("Hello", Usage(20, 10))
    assert [request.path for request in server.requests].count("/api/show") == 1


@pytest.mark.parametrize(
    ("response", "error_type"),
    [
        (
            build_response([{"error": "the input length exceeds the context length"}], 400),
            ContextOverflowError,
        ),
        (build_response([HELLO[0], {"error": "the runner stopped"}]), ServerError),
        (build_response(HELLO[:2]), NetworkError),
        (build_response([{"message": {"tool_calls": [{"function": 1}]}}, END]), ServerError),
    ],
)
async def test_failures_are_typed(response, error_type):
    with OllamaStub(response) as server:
        *_, failed = await collect_chunks(server.create_adapter())
    assert type(failed.error) is error_type


async def test_tool_call_and_reasoning_are_sent_back():
    @tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    call = {"id": "call_1", "function": {"name": "add", "arguments": {"a": 1, "b": 2}}}
    message = {"content": "", "thinking": "Hm", "tool_calls": [call]}
    with OllamaStub(build_response([{"message": message}, END])) as server:
        await Agent(server.create_adapter(), tools=[add]).run("1 + 2?")
    assert server.chat_bodies[1]["messages"][1:] == [
        {"role": "assistant", **message},
        {"role": "tool", "tool_call_id": "call_1", "tool_name": "add", "content": "3"},
    ]


@pytest.mark.parametrize("capabilities", [["completion"], ["completion", "vision", "thinking"]])
async def test_request_has_only_what_the_model_supports(capabilities):
    request = Request([Message.user(Image(b"png"))], settings=ModelSettings(reasoning="high"))
    with OllamaStub(capabilities=capabilities) as server:
        await collect_chunks(server.create_adapter(), request)
    [body], is_capable = server.chat_bodies, "vision" in capabilities
    assert ("images" in body["messages"][0], "think" in body) == (is_capable, is_capable)


@pytest.mark.parametrize("version", [None, {"version": "0.12.5"}, "a page"])
async def test_without_the_native_api_a_long_prompt_is_logged(version, caplog):
    with OllamaStub() as server:
        server.get_routes["/api/version"] = version
        adapter = server.create_adapter()
        await collect_chunks(adapter)
        assert not caplog.text
        *_, done = await collect_chunks(adapter, Request([Message.user("word " * 5000)]))
    assert done.message.text == "From the compatible API"
    assert "may silently truncate" in caplog.text


@pytest.mark.parametrize(("provider", "warning_count"), [("openai-chat", 1), ("ollama", 0)])
def test_other_provider_at_ollamas_port_logs_a_warning(provider, warning_count, caplog):
    adapter_for(f"{provider}:qwen3", base_url="http://localhost:11434/v1")
    assert caplog.text.count('Use "ollama:qwen3"') == warning_count
