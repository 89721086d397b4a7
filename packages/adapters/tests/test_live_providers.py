"""Each hosted provider's default model, when that provider's key is set. These tests cost money."""

import asyncio
import os
import uuid

import pytest
from fpdf import FPDF
from pydantic import BaseModel

from agentskit.adapters import adapter_for, providers
from agentskit.core import File, Image, Message, Request, TextDelta
from agentskit.memory import InMemoryMemory
from agentskit.runtime import Agent
from agentskit.tools import tool
from support.adapters import collect_chunks
from support.images import encode_image

pytestmark = pytest.mark.live

MODELS = {p.name: p.default_model for p in providers() if p.default_model} | {
    "openai-chat": "gpt-5.5",
    "huggingface": "openai/gpt-oss-120b",
}
# Read at import, because a fixture removes keys from the environment. HF_TOKEN is often set for
# downloads alone, so Hugging Face has a variable of its own.
KEY_VARIABLES = {p.name: p.variables[0] for p in providers()} | {"huggingface": "HF_LIVE_TOKEN"}
KEYS = {name: os.environ.get(KEY_VARIABLES[name]) for name in MODELS}
PDF_PROVIDERS = {"anthropic", "openai", "openai-chat", "gemini", "mistral", "openrouter", "vercel"}
IMAGE_PROVIDERS = {*PDF_PROVIDERS, "deepseek", "xai"}
CACHING_PROVIDERS = {"anthropic", "openai", "openai-chat", "gemini", "deepseek", "openrouter"}


@pytest.fixture(params=MODELS)
def provider(request):
    if not KEYS[request.param]:
        pytest.skip(f"Set {KEY_VARIABLES[request.param]} to test {request.param}.")
    return request.param


@pytest.fixture
def adapter(provider):
    return adapter_for(f"{provider}:{MODELS[provider]}", api_key=KEYS[provider])


async def test_tool_calls_over_two_turns(adapter):
    cities = []

    @tool
    def get_temperature(city: str) -> str:
        """Get the current temperature in a city."""
        cities.append(city)
        return f"{16 + len(cities)} degrees"

    agent = Agent(adapter, tools=[get_temperature], memory=InMemoryMemory())
    assert "17" in (await agent.run("What is the temperature in Oslo?", session="s")).content
    assert "18" in (await agent.run("And in Lima?", session="s")).content
    assert cities == ["Oslo", "Lima"]


async def test_typed_output(adapter):
    class Person(BaseModel):
        name: str
        age: int
        email: str | None

    result = await Agent(adapter, output_type=Person).run("Ada is 36. Her email is unknown.")
    assert result.output == Person(name="Ada", age=36, email=None)


async def test_oversized_jpeg_without_a_media_type(adapter, provider, caplog):
    image = Image(encode_image("JPEG", (9000, 1000), "red"))
    result = await Agent(adapter).run(Message.user("Name this image's color in English.", image))
    if provider in IMAGE_PROVIDERS:
        assert "red" in result.content.lower()
    assert ("omitted" in caplog.text) == (provider not in IMAGE_PROVIDERS)


async def test_pdf(adapter, provider, caplog):
    document = FPDF()
    document.add_page()
    document.set_font("helvetica", size=24)
    document.cell(text="The invoice number is 73914.")
    task = Message.user("What is the invoice number?", File(bytes(document.output())))
    result = await Agent(adapter).run(task)
    assert "73914" in result.content or (provider not in PDF_PROVIDERS and "omitted" in caplog.text)


@pytest.mark.parametrize(
    "file", [File(b"PK\x03\x04", "application/zip", name="a.zip"), File(b"%PDF-1.7 damaged")]
)
async def test_refused_file_does_not_block_the_session(adapter, file, caplog):
    agent = Agent(adapter, memory=InMemoryMemory())
    await agent.run(Message.user("What is in this file?", file), session="s")
    assert "omitted" in caplog.text
    assert "4" in (await agent.run("What is 2 + 2? Use digits.", session="s")).content


async def test_cached_usage(adapter, provider):
    rules = " ".join(f"Rule {index}: be brief." for index in range(1500))
    request = Request([Message.user("Say OK.")], f"{uuid.uuid4()} {rules}")
    usages = []
    for _ in range(4):  # Automatic caches are filled asynchronously.
        usages.append((await collect_chunks(adapter, request))[-1].usage)
        await asyncio.sleep(2)
    assert all(usage.input_tokens > 5000 for usage in usages)
    assert all(usage.cached_tokens <= usage.input_tokens for usage in usages)
    if provider in CACHING_PROVIDERS:
        assert any(usage.cached_tokens for usage in usages[1:])


async def test_usage_after_a_cancelled_reply(adapter):
    """A cancelled reply reports no usage, and none of its tokens count towards the next one."""
    async with adapter.stream(Request([Message.user("Count from 1 to 2000.")])) as chunks:
        async for chunk in chunks:
            if isinstance(chunk, TextDelta):
                break
    assert isinstance(chunk, TextDelta)
    assert [chunk async for chunk in chunks] == []
    *_, done = await collect_chunks(adapter, Request([Message.user("Say OK.")]))
    assert 0 < done.usage.output_tokens - done.usage.reasoning_tokens < 100
