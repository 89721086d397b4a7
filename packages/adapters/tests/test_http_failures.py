"""Whatever goes wrong ends in one `Failed`, whose error names the cause and the fix."""

import asyncio
import json
import socket
import threading
import traceback
from email.utils import formatdate

import httpx
import pytest

from agentskit.adapters import adapter_for
from agentskit.core import (
    AuthenticationError,
    BadRequestError,
    ContextOverflowError,
    Done,
    Failed,
    Message,
    NetworkError,
    QuotaError,
    RateLimitError,
    Request,
    ServerError,
    TextDelta,
)
from support.adapters import collect_chunks
from support.provider import DONE, DROP, HANG, Provider, Response, delta, error
from support.wire import DIALECTS, exchange, frames, reply

KEY = "sk-not-a-real-key-0123456789"
NOW = {"retry-after": "0"}
STREAM_ERRORS = {
    "openai-chat": {"error": {"message": "Overloaded", "code": 503}},
    "openai": {"type": "response.failed", "response": {"error": {"message": "Overloaded"}}},
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    "gemini": b'{\n  "error": {\n    "code": 503,\n    "message": "Overloaded"\n  }\n}\n',
}
each_dialect = pytest.mark.parametrize("provider", DIALECTS)


async def failure(provider, response, **options):
    chunks, _ = await exchange(provider, [response], retries=0, **options)
    assert [chunk for chunk in chunks if not isinstance(chunk, TextDelta)] == chunks[-1:]
    assert isinstance(chunks[-1], Failed)
    assert str(chunks[-1].error).isprintable()
    return chunks[-1].error


@pytest.fixture
def waits(monkeypatch):
    """The waits between tries, which are skipped."""
    seen, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: seen.append(seconds) or sleep(0))
    return seen


@pytest.mark.parametrize(
    ("status", "message", "fields", "kind"),
    [
        (401, "Incorrect API key provided", {}, AuthenticationError),
        (403, "Not in your region", {}, AuthenticationError),
        (400, "API key not valid", {"status": "INVALID_ARGUMENT"}, AuthenticationError),
        (429, "Rate limit reached", {}, RateLimitError),
        (429, "Too many tokens, please wait", {}, RateLimitError),
        (429, "You exceeded your quota", {"details": [{"quotaId": "PerMinute"}]}, RateLimitError),
        (429, "You exceeded your quota", {"details": [{"quotaId": "RequestsPerDay"}]}, QuotaError),
        (429, "You exceeded your quota", {"code": "insufficient_quota"}, QuotaError),
        (400, "Your credit balance is too low", {}, QuotaError),
        (429, "Your prepayment credits are depleted", {}, QuotaError),
        (429, "Your project has exceeded its monthly spending cap", {}, QuotaError),
        (429, "Rate limit exceeded: free-models-per-day", {}, QuotaError),
        (402, "Pay up", {}, QuotaError),
        (400, "Too much", {"code": "context_length_exceeded"}, ContextOverflowError),
        (400, "prompt is too long: 9 tokens > 8 maximum", {}, ContextOverflowError),
        (400, "The input token count (9) exceeds the maximum", {}, ContextOverflowError),
        (400, "the request exceeds the available context size", {}, ContextOverflowError),
        (400, "input length and `max_tokens` exceed context limit", {}, ContextOverflowError),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096", {}, ContextOverflowError),
        (400, "Prompt exceeds max length", {}, ContextOverflowError),
        (400, "Unknown parameter", {}, BadRequestError),
        (500, "Oops", {}, ServerError),
        (529, "Overloaded", {}, ServerError),
    ],
)
async def test_an_error_is_typed_and_keeps_the_providers_words(status, message, fields, kind):
    found = await failure("openai-chat", error(status, message, **fields))
    assert (type(found), found.status) == (kind, status)
    assert message in str(found)


@pytest.mark.parametrize(
    "body",
    [{"error": "Boom"}, {"message": "Boom"}, {"detail": "Boom"}, [{"error": {"message": "Boom"}}]],
)
async def test_every_shape_of_error_body_gives_its_words(body):
    found = await failure("openai-chat", Response([json.dumps(body).encode()], 400))
    assert str(found).endswith("answered 400: Boom.")


async def test_a_wrong_model_or_path_says_which_to_check():
    assert "ollama pull" in str(await failure("ollama", error(404, "model 'x' not found")))
    assert "/v1" in str(await failure("openai-chat", Response([b"404 page not found"], 404)))


async def test_a_rejected_key_is_named_by_its_variable_and_never_shown(monkeypatch):
    with Provider([error(401, f"Bad key {KEY}\n\x1b[31mred")]) as server:
        monkeypatch.setenv("VLLM_API_KEY", KEY)
        monkeypatch.setenv("VLLM_BASE_URL", server.url)
        [failed] = await collect_chunks(adapter_for("vllm:m"))
    found = failed.error
    assert "Check VLLM_API_KEY" in str(found)
    assert str(found).isprintable()
    assert KEY not in repr(found) + "".join(traceback.format_exception(found))


@pytest.mark.parametrize(("provider", "fix"), [("groq", "api_key=."), ("vllm", "VLLM_BASE_URL")])
async def test_a_key_that_was_held_back_is_explained(provider, fix):
    found = str(await failure(provider, error(401, "Who are you?")))
    assert "No key was sent" in found
    assert fix in found


async def test_an_unreachable_server_is_named_without_the_secrets_in_its_address():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        adapter = adapter_for("ollama:x", base_url=f"http://me:{KEY}@{place}?key={KEY}", retries=0)
        [failed] = await collect_chunks(adapter)
    assert isinstance(failed.error, NetworkError)
    assert f"http://{place} could not be reached" in str(failed.error)
    assert "Start the server" in str(failed.error)
    assert KEY not in f"{failed!r} {adapter!r}"
    assert failed.error.__context__ is None


async def test_a_redirect_is_not_followed():
    with Provider(["Stolen"]) as other:
        moved = Response([], 307, {"location": f"{other.url}/messages"})
        found = await failure("anthropic", moved, api_key=KEY)
    assert not other.requests
    assert "Redirects are not followed" in str(found)


@each_dialect
@pytest.mark.parametrize("ending", ["error", "drop", "silence"])
async def test_a_reply_that_has_begun_fails_and_is_never_repeated(provider, ending):
    end = {"error": [STREAM_ERRORS[provider]], "drop": [DROP], "silence": []}[ending]
    broken = Response([frames(provider)[0], *end])
    chunks, seen = await exchange(provider, [broken, reply(provider)], retries=3)
    assert chunks[:-1] == [TextDelta("Hel")]
    assert type(chunks[-1].error) is (ServerError if ending == "error" else NetworkError)
    assert ending != "error" or "Overloaded" in str(chunks[-1].error)
    assert len(seen) == 1


@each_dialect
async def test_trouble_before_the_first_text_is_retried_unseen(provider, waits):
    replies = [error(500, "Oops"), Response([DROP]), Response([STREAM_ERRORS[provider]])]
    chunks, seen = await exchange(provider, [*replies, reply(provider)], retries=3)
    assert chunks[:-1] == [TextDelta("Hel"), TextDelta("lo")]
    assert len({request.body for request in seen}) == 1
    assert all(most / 2 <= wait < most for wait, most in zip(waits, [0.5, 1, 2], strict=True))


async def test_half_a_tool_call_leaves_no_trace_in_the_retried_reply(waits):
    half = delta(tool_calls=[{"index": 0, "id": "a", "function": {"name": "f", "arguments": "{"}}])
    chunks, _ = await exchange("openai-chat", [Response([half, DROP]), "Hello"])
    assert chunks[-1].message == Message.assistant("Hello")


async def test_retries_end_and_a_final_error_gets_none():
    chunks, seen = await exchange("openai-chat", [error(429, "Slow", NOW)] * 9, retries=2)
    assert (type(chunks[0].error), len(seen)) == (RateLimitError, 3)
    _, seen = await exchange("openai-chat", [error(429, "No", NOW, code="insufficient_quota")] * 9)
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("headers", "fields", "seconds"),
    [
        ({"retry-after": "7"}, {}, 7),
        ({"retry-after-ms": "1500", "retry-after": "2"}, {}, 1.5),
        ({"retry-after": formatdate(0, usegmt=True)}, {}, 0),
        ({}, {"details": [{"retryDelay": "12s"}]}, 12),
    ],
)
async def test_a_reasonable_retry_after_is_honoured(waits, headers, fields, seconds):
    chunks, _ = await exchange("openai-chat", [error(429, "Slow", headers, **fields), "Hi"])
    assert isinstance(chunks[-1], Done)
    assert seconds <= waits[0] <= seconds * 1.2


async def test_a_long_retry_after_is_left_to_the_caller():
    chunks, seen = await exchange(
        "openai-chat", [error(429, "Slow", {"retry-after": "3600"}), "Hi"]
    )
    assert (chunks[0].error.retry_after, len(seen)) == (3600, 1)


@each_dialect
async def test_a_stalled_stream_fails_and_leaves_its_task_uncancelled(provider):
    found = await failure(provider, Response([frames(provider)[0], HANG]), idle_timeout=0.05)
    assert isinstance(found, NetworkError)
    assert "idle_timeout" in str(found)
    assert not asyncio.current_task().cancelling()


async def test_a_stall_is_noticed_through_a_borrowed_client_too():
    async with httpx.AsyncClient() as client:
        stalled = Response([frames("openai")[0], HANG])
        assert "sent nothing" in str(
            await failure("openai", stalled, client=client, idle_timeout=0.2)
        )


async def test_a_server_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        stalled = adapter_for("openai-chat:x", base_url=url, retries=0, idle_timeout=0.05)
        assert "sent nothing" in str((await collect_chunks(stalled))[0].error)
        secure = url.replace("http", "https")  # The handshake counts as connecting.
        unmet = adapter_for("openai-chat:x", base_url=secure, retries=0, connect_timeout=0.05)
        assert "could not be reached" in str((await collect_chunks(unmet))[0].error)


async def test_a_slow_reader_is_not_a_stalled_provider():
    rested = threading.Event()
    with Provider([["Hel", rested, "lo"]]) as server:
        adapter = adapter_for("openai-chat:x", base_url=server.url, idle_timeout=0.5)
        async with adapter.stream(Request([Message.user("Hi")])) as chunks:
            await anext(chunks)
            await asyncio.sleep(0.7)
            rested.set()
            assert [chunk async for chunk in chunks][-1].message.text == "Hello"


@each_dialect
@pytest.mark.parametrize("event", [b'{"cut": ', b"[1]", b"<p>", b"[" * 100_000])
async def test_a_malformed_event_fails_at_once(provider, event):
    found = await failure(provider, Response([frames(provider)[0], b"data: %b\n\n" % event, HANG]))
    assert isinstance(found, ServerError)


@pytest.mark.parametrize("status", [200, 502])
async def test_a_proxys_web_page_is_reported_by_its_title(status):
    page = b"<html><head><title>Gateway says no</title></head><body>" + b"<p>x</p>" * 20_000
    found = await failure("openai", Response([page], status, {"content-type": "text/html"}))
    assert isinstance(found, ServerError)
    assert "Gateway says no" in str(found)
    assert "<" not in str(found)


@each_dialect
@pytest.mark.parametrize("body", [b"", DONE, b'{"id": "not streamed"}'])
async def test_a_body_with_no_reply_is_not_an_empty_answer(provider, body):
    assert (await failure(provider, Response([body]))).retryable


@pytest.mark.parametrize("piece", [b"x" * 2**20, b"\ndata: " + b"x" * 2**20], ids=["line", "lines"])
async def test_an_event_past_the_size_limit_fails_before_it_ends(piece):
    found = await failure("anthropic", Response([b"data: ", *[piece] * 34, HANG]))
    assert "over 32 MiB" in str(found)


async def test_a_reply_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr("agentskit.adapters._http.sse.MAX_EVENT_BYTES", 2**12)
    monkeypatch.setattr("agentskit.adapters._http.sse.MAX_BODY_BYTES", 2**20)
    found = await failure("openai", Response([b": still here\n" * 100_000, HANG]))
    assert "over 1 MiB" in str(found)


async def test_a_wait_too_long_to_sit_out_is_named_in_the_error():
    with Provider([error(429, "Slow down", {"retry-after": "3600"})]) as provider:
        model = adapter_for("openai-chat:test", base_url=provider.url)
        async with model.stream(Request([Message.user("Hi")])) as chunks:
            [failed] = [chunk async for chunk in chunks]
    assert "a wait of 3600 seconds" in str(failed.error)
