"""`client=`: the caller's own HTTP client, or an official one for a cloud."""

import base64
import json
import struct
import zlib

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials

from agentskit.adapters import adapter_for
from agentskit.core import AuthenticationError, ConfigError, RateLimitError
from support import wire
from support.adapters import collect_chunks
from support.provider import Provider, Response, error
from support.whole_replies import WHOLE

KEY = "not-a-real-key"
AWS = {"aws_access_key": "AKIDEXAMPLE", "aws_secret_key": KEY, "aws_region": "eu-west-1"}


def google(url, http=None, **options):
    http = {"base_url": url, "api_version": "v1", **(http or {})}
    return genai.Client(**options, http_options=http).aio


def bedrock_reply():
    """Anthropic's events in AWS's binary framing."""

    def frame(event):
        headers = b"".join(
            struct.pack(f"!B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value)
            for name, value in [(b":event-type", b"chunk"), (b":message-type", b"event")]
        )
        payload = b'{"bytes":"%b"}' % base64.b64encode(json.dumps(event).encode())
        data = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
        data += struct.pack("!I", zlib.crc32(data)) + headers + payload
        return data + struct.pack("!I", zlib.crc32(data))

    groups = wire.anthropic(["Hel", "lo"], [], "stop", (20, 10))
    kind = {"content-type": "application/vnd.amazon.eventstream"}
    return Response([frame(event) for group in groups for event in group], headers=kind)


# For each: the provider, the client, the path that it must use, and a header that it must sign.
CLIENTS = {
    "httpx": (
        "openai-chat",
        lambda url: httpx.AsyncClient(
            base_url=url, headers={"x-token": KEY}, follow_redirects=True
        ),
        "/chat/completions",
        ("x-token", KEY),
    ),
    "httpx2": (
        "gemini",
        lambda url: httpx2.AsyncClient(base_url=url, headers={"x-token": KEY}),
        "/v1beta/models/m:streamGenerateContent?alt=sse",
        ("x-token", KEY),
    ),
    "openai": (
        "openai",
        lambda url: openai.AsyncOpenAI(base_url=url, api_key=KEY, admin_api_key="admin"),
        "/responses",
        ("authorization", f"Bearer {KEY}"),
    ),
    "azure": (
        "openai-chat",
        lambda url: openai.AsyncAzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="1"),
        "/openai/deployments/m/chat/completions?api-version=1",
        ("api-key", KEY),
    ),
    "anthropic": (
        "anthropic",
        lambda url: anthropic.AsyncAnthropic(base_url=url, api_key=KEY),
        "/v1/messages",
        ("authorization", f"Bearer {KEY}"),
    ),
    "bedrock": (
        "anthropic",
        lambda url: anthropic.AsyncAnthropicBedrock(base_url=url, **AWS),
        "/model/m/invoke-with-response-stream",
        ("authorization", "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE"),
    ),
    "claude on vertex": (
        "anthropic",
        lambda url: anthropic.AsyncAnthropicVertex(
            base_url=url, region="r", project_id="p", access_token=KEY
        ),
        "/projects/p/locations/r/publishers/anthropic/models/m:streamRawPredict",
        ("authorization", f"Bearer {KEY}"),
    ),
    "google-genai": (
        "gemini",
        lambda url: google(url, api_key=KEY),
        "/v1/models/m:streamGenerateContent?alt=sse",
        ("x-goog-api-key", KEY),
    ),
    "google-genai over httpx": (
        "gemini",
        lambda url: google(
            url, {"async_client_args": {"transport": httpx2.AsyncHTTPTransport()}}, api_key=KEY
        ),
        "/v1/models/m:streamGenerateContent?alt=sse",
        ("x-goog-api-key", KEY),
    ),
    "gemini on vertex": (
        "gemini",
        lambda url: google(
            url, vertexai=True, project="p", location="r", credentials=Credentials(KEY)
        ),
        "/v1/projects/p/locations/r/publishers/google/models/m:streamGenerateContent?alt=sse",
        ("authorization", f"Bearer {KEY}"),
    ),
}


@pytest.mark.parametrize("name", CLIENTS)
async def test_a_client_routes_and_signs_while_the_adapter_retries_and_explains(name):
    provider, make, path, (header, value) = CLIENTS[name]
    good = bedrock_reply() if name == "bedrock" else wire.reply(provider)
    busy = error(429, f"Slow down, {KEY}", {"retry-after": "0"})
    with Provider([busy, busy, good, good]) as server:
        async with make(server.origin) as client:
            adapter = adapter_for(f"{provider}:m", client=client, retries=0)
            [failed] = await collect_chunks(adapter)
            assert isinstance(failed.error, RateLimitError)
            assert "Slow down, [hidden]" in str(failed.error)
            assert len(server.requests) == 1

            adapter = adapter_for(f"{provider}:m", client=client, headers={"x-extra": "1"})
            for _ in range(2):  # Closing the adapter leaves the client open.
                done = (await collect_chunks(adapter))[-1]
                assert (done.message.text, done.usage.total_tokens) == ("Hello", 30)
                await adapter.aclose()
    seen = server.requests[-1]
    assert seen.path == path
    assert seen.headers[header].startswith(value)
    assert seen.headers["x-extra"] == "1"


@pytest.mark.parametrize("name", CLIENTS)
async def test_a_client_asks_for_a_whole_reply_at_the_address_for_one(name):
    provider, make, path, _ = CLIENTS[name]
    data = json.dumps(WHOLE[provider], indent=1).encode()
    whole = Response([data[:50], data[50:]], headers={"content-type": "application/json"})
    with Provider([whole]) as server:
        async with make(server.origin) as client:
            done = (
                await collect_chunks(adapter_for(f"{provider}:m", client=client, stream=False))
            )[-1]
    assert (done.message.text, len(done.message.tool_calls)) == ("Hello", 2)
    [seen] = server.requests
    assert not seen.json.get("stream")
    assert seen.path == (
        path.replace("streamGenerateContent?alt=sse", "generateContent")
        .replace("streamRawPredict", "rawPredict")
        .removesuffix("-with-response-stream")
    )


@pytest.mark.parametrize("name", CLIENTS)
async def test_a_client_follows_no_redirect(name):
    provider, make, *_ = CLIENTS[name]
    with Provider() as other, Provider([Response([], 307, {"location": other.url})]) as server:
        async with make(server.origin) as client:
            [failed] = await collect_chunks(adapter_for(f"{provider}:m", client=client))
    assert "Redirects are not followed" in str(failed.error)
    assert not other.requests


async def test_credentials_that_cannot_be_had_are_an_authentication_error():
    def no_token():
        raise RuntimeError("No credential was found")

    with Provider() as server:
        options = {"api_version": "1", "azure_ad_token_provider": no_token}
        async with openai.AsyncAzureOpenAI(azure_endpoint=server.origin, **options) as client:
            [failed] = await collect_chunks(adapter_for("openai:m", client=client))
    assert isinstance(failed.error, AuthenticationError)
    assert "No credential was found" in str(failed.error)


def test_a_client_that_does_not_fit_is_refused():
    with pytest.raises(ConfigError, match="AsyncOpenAI"):
        adapter_for("openai:m", client=openai.OpenAI(api_key=KEY))
    client = openai.AsyncOpenAI(api_key=KEY)
    with pytest.raises(ConfigError, match="cannot speak to anthropic"):
        adapter_for("anthropic:m", client=client)
    with pytest.raises(ConfigError, match="its own address"):
        adapter_for("openai:m", client=client, api_key=KEY)
