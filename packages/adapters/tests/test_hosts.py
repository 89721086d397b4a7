"""Names, addresses and keys. A mock transport stands in for the network."""

import httpx
import pytest

from agentskit.adapters import adapter_for, default_model, providers
from agentskit.core import ConfigError, Message, Request, ToolCall, ToolResult
from support.adapters import collect_chunks

CHAT = "/chat/completions"
HOSTS = {
    "openai": ("OPENAI_API_KEY", "https://api.openai.com/v1/responses"),
    "openai-chat": ("OPENAI_API_KEY", f"https://api.openai.com/v1{CHAT}"),
    "anthropic": ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages"),
    "gemini": (
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse",
    ),
    "groq": ("GROQ_API_KEY", f"https://api.groq.com/openai/v1{CHAT}"),
    "deepseek": ("DEEPSEEK_API_KEY", f"https://api.deepseek.com{CHAT}"),
    "mistral": ("MISTRAL_API_KEY", f"https://api.mistral.ai/v1{CHAT}"),
    "openrouter": ("OPENROUTER_API_KEY", f"https://openrouter.ai/api/v1{CHAT}"),
    "together": ("TOGETHER_API_KEY", f"https://api.together.xyz/v1{CHAT}"),
    "fireworks": ("FIREWORKS_API_KEY", f"https://api.fireworks.ai/inference/v1{CHAT}"),
    "xai": ("XAI_API_KEY", f"https://api.x.ai/v1{CHAT}"),
    "cerebras": ("CEREBRAS_API_KEY", f"https://api.cerebras.ai/v1{CHAT}"),
    "vercel": ("AI_GATEWAY_API_KEY", f"https://ai-gateway.vercel.sh/v1{CHAT}"),
    "huggingface": ("HF_TOKEN", f"https://router.huggingface.co/v1{CHAT}"),
    "ollama": ("OLLAMA_API_KEY", f"http://127.0.0.1:11434/v1{CHAT}"),
    "vllm": ("VLLM_API_KEY", f"http://127.0.0.1:8000/v1{CHAT}"),
    "lmstudio": ("LMSTUDIO_API_KEY", f"http://127.0.0.1:1234/v1{CHAT}"),
    "llamacpp": ("LLAMA_API_KEY", f"http://127.0.0.1:8080/v1{CHAT}"),
}


@pytest.fixture
def all_keys(monkeypatch):
    monkeypatch.delenv("OLLAMA_HOST", raising=False)
    for variable, _ in HOSTS.values():
        monkeypatch.setenv(variable, f"secret-{variable}\n")


async def sent(model, **options):
    """The URL of the adapter's request, and the keys in it."""
    seen = []
    transport = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(400))
    await collect_chunks(
        adapter_for(model, client=httpx.AsyncClient(transport=transport), **options)
    )
    values = seen[-1].headers.values()  # Ollama is first asked for its version.
    return str(seen[-1].url), [
        value.partition("secret-")[2] for value in values if "secret" in value
    ]


@pytest.mark.parametrize("provider", HOSTS)
async def test_each_host_gets_its_own_key_and_no_other(all_keys, provider):
    variable, url = HOSTS[provider]
    assert await sent(f"{provider}:m") == (url, [variable])


@pytest.mark.parametrize("provider", HOSTS)
async def test_another_address_gets_only_a_key_that_was_meant_for_it(all_keys, provider):
    url = "https://compatible.test/v1"
    assert (await sent(f"{provider}:m", base_url=url))[1] == []
    assert (await sent(f"{provider}:m", base_url=url, api_key="secret-given"))[1] == ["given"]


async def test_another_path_at_the_same_host_gets_its_key(all_keys):
    _, keys = await sent("deepseek:m", base_url="https://api.deepseek.com/beta")
    assert keys == ["DEEPSEEK_API_KEY"]


async def test_the_environment_can_pair_a_key_with_an_address(all_keys, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.test/claude/")
    expected = ("https://gateway.test/claude/v1/messages", ["ANTHROPIC_API_KEY"])
    assert await sent("anthropic:m") == expected


async def test_a_query_in_the_address_and_extra_headers_are_kept():
    options = {
        "base_url": "https://cloud.test/v1?api-version=1",
        "headers": {"Api-Key": "secret-a"},
    }
    expected = (f"https://cloud.test/v1{CHAT}?api-version=1", ["a"])
    assert await sent("openai-chat:m", **options) == expected


@pytest.mark.parametrize(
    ("setting", "origin"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9", "http://127.0.0.1:9"),
        ("box.test", "http://box.test:11434"),
        ("[::1]:9", "http://[::1]:9"),
        ("https://box.test/", "https://box.test"),
        ("http://box.test:9/v1", "http://box.test:9"),
    ],
)
async def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, setting, origin):
    monkeypatch.setenv("OLLAMA_HOST", setting)
    assert await sent("ollama:qwen3:0.6b") == (f"{origin}/v1{CHAT}", [])


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("gpt-5", {}, "provider:model"),
        ("opnai:gpt-5", {}, "anthropic, cerebras"),
        ("groq:", {}, "provider:model"),
        ("groq:m", {}, "Set GROQ_API_KEY"),
        ("groq:m", {"api_key": "secret\nkey"}, "line break"),
        ("openai:m", {"base_url": "localhost:8000"}, "http://localhost"),
        ("openai:m", {"base_url": "http://host:port"}, "not valid"),
        ("ollama:m", {"retries": -1}, "negative"),
        ("ollama:m", {"client": object()}, "AsyncClient"),
    ],
)
def test_a_mistake_is_explained_at_once(model, options, words):
    with pytest.raises(ConfigError, match=words) as raised:
        adapter_for(model, **options)
    assert "secret" not in str(raised.value)


def test_the_default_model_follows_the_keys_that_are_set(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "for-downloads")
    assert default_model() is None
    for provider in ["groq", "gemini", "openai", "anthropic"]:
        monkeypatch.setenv(HOSTS[provider][0], "key")
        assert adapter_for(default_model()).model.startswith(f"{provider}:")


def test_providers_lists_each_name_with_its_variables():
    listed = {provider.name: provider for provider in providers()}
    assert listed.keys() == HOSTS.keys()
    assert listed["groq"].variables == ("GROQ_API_KEY",)
    assert listed["ollama"] == ("ollama", ("OLLAMA_API_KEY", "OLLAMA_HOST"), None)
    assert listed["openai"].default_model.startswith("gpt-")


@pytest.mark.parametrize("host", ["aiplatform", "europe-west4-aiplatform", "generativelanguage"])
async def test_vertex_gets_no_call_ids(host):
    seen = []
    transport = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(400))
    client = httpx.AsyncClient(base_url=f"https://{host}.googleapis.com", transport=transport)
    call, result = ToolCall("the-id", "f", {}), ToolResult("the-id", "f", ())
    history = [Message.user("Hi"), Message.assistant(call), Message("tool", (result,))]
    await collect_chunks(adapter_for("gemini:gemini-3.5-flash", client=client), Request(history))
    assert seen[0].content.count(b"the-id") == (0 if "aiplatform" in host else 2)
