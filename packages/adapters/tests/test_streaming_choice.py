"""When a reply that nothing consumes incrementally is streamed, and what a failure then costs."""

import asyncio
import json
import socket
import threading

import pytest

from agentskit.adapters import RateLimitedAdapter, SpendingCap, adapter_for, fallback
from agentskit.core import Failed, Message, ModelSettings, Request, TextDelta
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from support.adapters import collect_chunks
from support.provider import DROP, HANG, Provider, Response, delta, error
from support.whole_replies import WHOLE
from support.wire import body_for, exchange, reply

CHAT_REPLY = {"choices": [{"message": {"content": "Hello"}}], "usage": {"prompt_tokens": 7}}


def create_json_response(*pieces):
    pieces = [json.dumps(piece).encode() if isinstance(piece, dict) else piece for piece in pieces]
    return Response(pieces, headers={"content-type": "application/json"})


def create_request(**settings):
    return Request([Message.user("Hi")], settings=ModelSettings(**settings), stream=False)


def create_adapter(server):
    return adapter_for("openai-chat:test", base_url=server.url)


def list_stream_flags(requests):
    return [bool(seen.json.get("stream")) for seen in requests]


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
async def test_unconsumed_reply_is_not_streamed(provider):
    response = create_json_response(WHOLE[provider])
    chunks, requests = await exchange(provider, [response], create_request())
    assert (chunks[0], chunks[-1].finish) == (TextDelta("Hello"), "tool_calls")
    assert list_stream_flags(requests) == [False]


async def test_run_streams_only_for_an_observer():
    class TextObserver(list):
        def on_event(self, event, run):
            self.extend([event.text] if isinstance(event, TextDelta) else [])

    observer = TextObserver()
    with Provider([create_json_response(CHAT_REPLY), ["Hel", "lo"]]) as server:
        result = await Agent(create_adapter(server)).run("Hi")
        await Agent(create_adapter(server), observers=[observer]).run("Hi")
    assert (result.content, result.usage.input_tokens) == ("Hello", 7)
    assert (list_stream_flags(server.requests), observer) == ([False, True], ["Hel", "lo"])


@pytest.mark.parametrize(
    ("model", "settings", "options"),
    [
        ("openai:gpt-5.5", {"reasoning": "high"}, {}),
        ("openai:gpt-5.5", {"extra": {"tools": [{"type": "web_search"}]}}, {}),
        ("openai:gpt-5.5", {}, {"idle_timeout": 60}),
        ("openai:gpt-5.5-pro", {}, {}),
        ("anthropic:claude-sonnet-5-6", {}, {}),
        ("anthropic:claude-sonnet-5-6", {"max_tokens": 21_334}, {}),
        ("openrouter:openai/gpt-5.5", {}, {}),
    ],
)
async def test_reply_that_could_time_out_is_streamed(model, settings, options):
    provider, _, name = model.partition(":")
    body = await body_for(provider, create_request(**settings), model=name, **options)
    assert body["stream"]


def test_only_a_direct_connection_allows_non_streaming(monkeypatch):
    def allows_non_streaming(base_url=None):
        return adapter_for("openai:gpt-5.5", base_url=base_url, api_key="k").profile.non_streaming

    for name in ("no_proxy", "NO_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert allows_non_streaming()
    assert not allows_non_streaming("https://gateway.example/v1")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    assert not allows_non_streaming()


async def test_server_that_refuses_non_streaming_is_streamed_from_then_on():
    with Provider([error(400, "Stream must be set to true"), "One", "Two"]) as server:
        agent = Agent(adapter_for("openai-chat:test", base_url=server.url, retries=0))
        assert [(await agent.run("Hi")).content for _ in range(2)] == ["One", "Two"]
    assert list_stream_flags(server.requests) == [False, True, True]


async def test_gateway_timeout_is_not_retried_and_later_replies_are_streamed():
    with Provider([error(504, "Gateway timeout"), "Hello"]) as server:
        adapter = create_adapter(server)
        [failed] = await collect_chunks(adapter, create_request())
        assert (failed.error.status, len(server.requests)) == (504, 1)
        await collect_chunks(adapter, create_request())
    assert list_stream_flags(server.requests) == [False, True]


@pytest.mark.parametrize(("max_unbilled_seconds", "request_count"), [(0, 1), (60, 2)])
async def test_disconnection_is_retried_only_if_early(
    monkeypatch, max_unbilled_seconds, request_count
):
    monkeypatch.setattr("agentskit.adapters._stream._MAX_UNBILLED_SECONDS", max_unbilled_seconds)
    responses = [create_json_response(DROP), create_json_response(CHAT_REPLY)]
    _, requests = await exchange("openai-chat", responses, create_request())
    assert len(requests) == request_count


@pytest.mark.parametrize(
    ("max_unbilled_seconds", "pieces"), [(60, [b'{"choices": [', DROP]), (0, [b'{"choices": ['])]
)
async def test_generated_reply_that_is_truncated_is_not_retried(
    monkeypatch, max_unbilled_seconds, pieces
):
    monkeypatch.setattr("agentskit.adapters._stream._MAX_UNBILLED_SECONDS", max_unbilled_seconds)
    responses = [create_json_response(*pieces), create_json_response(CHAT_REPLY)]
    [failed], requests = await exchange("openai-chat", responses, create_request())
    assert (type(failed), len(requests)) == (Failed, 1)


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
async def test_server_that_always_streams_needs_no_content_type(provider):
    response = Response(reply(provider).pieces, headers={"content-type": "text/plain"})
    chunks, requests = await exchange(provider, [response], create_request())
    assert (chunks[-1].message.text, list_stream_flags(requests)) == ("Hello", [False])


@pytest.mark.parametrize(
    ("settings", "profile"), [({}, {"non_streaming": True}), ({"reasoning": "low"}, None)]
)
async def test_silent_reply_is_not_requested_again_after_a_timeout(settings, profile):
    responses, request = [create_json_response(HANG)] * 3, create_request(**settings)
    [failed], requests = await exchange(
        "openai", responses, request, profile=profile, idle_timeout=0.1
    )
    assert ("sent nothing for 0.1 seconds" in str(failed.error), len(requests)) == (True, 1)


@pytest.mark.parametrize("settings", [{}, {"reasoning": "high"}])
async def test_silent_reply_outlasts_the_default_idle_timeout(monkeypatch, settings):
    monkeypatch.setattr("agentskit.adapters._http.endpoint.DEFAULT_IDLE_TIMEOUT", 0.01)
    with Provider() as server:
        server.replies = [Response([server.hanging, *reply("openai-chat").pieces])]
        asyncio.get_running_loop().call_later(0.2, server.hanging.set)
        chunks = await collect_chunks(create_adapter(server), create_request(**settings))
    assert (chunks[-1].message.text, len(server.requests)) == ("Hello", 1)


async def cancel_hanging_run(server, adapter):
    task = asyncio.create_task(Agent(adapter).run("Hi"))
    assert await asyncio.to_thread(server.hanging.wait, 10)
    await asyncio.sleep(0.05)  # The client reads what was sent.
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(server.hung_up.wait, 10)


async def test_cancellation_closes_a_non_streaming_request():
    with Provider([create_json_response(HANG)]) as server:
        await cancel_hanging_run(server, create_adapter(server))
    assert list_stream_flags(server.requests) == [False]


async def test_spending_cap_charges_the_output_of_a_cancelled_run():
    cap = SpendingCap(InMemoryJournal(), tokens=10_000)
    with Provider([Response([delta(content="word" * 100), HANG])]) as server:
        await cancel_hanging_run(server, cap.wrap_adapter(create_adapter(server)))
    assert (await cap.get_spending()).usage.output_tokens == 100


async def test_rate_limiter_streams_and_fallback_replaces_a_broken_stream():
    with Provider(["One", ["Bro", DROP], "Two"]) as server:
        adapter = create_adapter(server)
        assert (await Agent(RateLimitedAdapter(adapter)).run("Hi")).content == "One"
        assert (await Agent(fallback(adapter, adapter)).run("Hi")).content == "Two"
    assert list_stream_flags(server.requests) == [True] * 3


def wrap_in_every_limit(adapter):
    cap = SpendingCap(InMemoryJournal(), tokens=10**6)
    return cap.wrap_adapter(fallback(RateLimitedAdapter(adapter)))


@pytest.mark.parametrize(("stream", "expected"), [(False, ["a", "bc"]), (True, ["a", "b", "c"])])
async def test_only_unconsumed_deltas_are_read_in_batches(monkeypatch, stream, expected):
    monkeypatch.setattr("agentskit.adapters._stream.compute_read_interval", lambda _: 0.2)
    first_read, texts = threading.Event(), []
    with Provider([["a", first_read, "b", "c"], "Next"]) as server:
        adapter = wrap_in_every_limit(create_adapter(server))
        async with adapter.stream(Request([Message.user("Hi")], stream=stream)) as chunks:
            async for chunk in chunks:
                texts += [chunk.text] if isinstance(chunk, TextDelta) else []
                first_read.set()
        # The pooled connection must wake up for a short reply again.
        async with asyncio.timeout(10):
            assert (await Agent(adapter).run("Hi")).content == "Next"
    assert (texts, chunk.message.text) == (expected, "abc")


async def test_cancellation_closes_a_stream_between_batches(monkeypatch):
    monkeypatch.setattr("agentskit.adapters._stream.compute_read_interval", lambda _: 60)
    with Provider([["a", HANG]]) as server:
        await cancel_hanging_run(server, wrap_in_every_limit(create_adapter(server)))


async def test_connection_has_tcp_keepalive(monkeypatch):
    loop, options = asyncio.get_running_loop(), []
    connect = loop.sock_connect

    def record_options(connection, address):
        options.append(connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
        options.append(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL))
        return connect(connection, address)

    monkeypatch.setattr(loop, "sock_connect", record_options)
    await exchange("openai-chat", ["Hello"])
    assert (bool(options[0]), options[1]) == (True, 15)
