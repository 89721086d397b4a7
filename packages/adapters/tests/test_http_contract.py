"""Every dialect and every transport keeps the adapter contract."""

from dataclasses import astuple

import anthropic
import httpx
import pytest
from google import genai

from agentskit.adapters import adapter_for
from agentskit.testing import AdapterContractSuite
from support.wire import frames


class Dialect(AdapterContractSuite):
    name = "openai-chat"

    def encode(self, reply):
        calls = [astuple(call) for call in reply.calls]
        return frames(self.name, reply.pieces, calls, reply.finish, astuple(reply.usage)[:2])

    @pytest.fixture
    def adapter(self, provider):
        return adapter_for(f"{self.name}:test", base_url=provider.serve(self.encode), retries=0)


class TestChat(Dialect):
    pass


class TestResponses(Dialect):
    name = "openai"


class TestAnthropic(Dialect):
    name = "anthropic"


class TestGemini(Dialect):
    name = "gemini"
    arguments_are_text = False


class TestOverHttpx(Dialect):
    @pytest.fixture
    def adapter(self, provider):
        # With no idle connections, the client needs no closing.
        limits = httpx.Limits(max_keepalive_connections=0)
        client = httpx.AsyncClient(
            base_url=provider.serve(self.encode), limits=limits, verify=False
        )
        return adapter_for("openai-chat:test", client=client, retries=0)


class TestOverAnSDK(TestAnthropic):
    @pytest.fixture
    async def adapter(self, provider):
        async with anthropic.AsyncAnthropic(
            base_url=provider.serve(self.encode), api_key="key"
        ) as client:
            yield adapter_for("anthropic:test", client=client, retries=0)


class TestOverGoogleGenAI(TestGemini):
    @pytest.fixture
    async def adapter(self, provider):
        client = genai.Client(api_key="key", http_options={"base_url": provider.serve(self.encode)})
        yield adapter_for("gemini:test", client=client, retries=0)
        await client.aio.aclose()
