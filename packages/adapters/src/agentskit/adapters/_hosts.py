"""Every provider that `adapter_for` knows, as rows of data."""

from typing import Literal, NamedTuple


class Host(NamedTuple):
    """Where a provider is, and how it departs from its dialect.

    Attributes:
        key_variables: Where its key is looked for, in order.
        url_variable: The variable that can move it to another address.
        version: Added to an address whose path names no version.
        kind: A "format" is also spoken by other companies, so another address means another
            host. A "service" has one owner. A "server" is the user's own and needs no key.
        default_model: What `default_model` picks when its key is set.
        family: For a format, matches the models and addresses that are its owner's anywhere,
            as on a cloud or behind a proxy.
        quirks: Names of the departures in its wire format. What its models accept is in
            `_profiles`.
    """

    name: str
    url: str
    key_variables: tuple[str, ...]
    dialect: Literal["chat", "responses", "anthropic", "gemini"] = "chat"
    url_variable: str = ""
    version: str = ""
    kind: Literal["format", "service", "server"] = "service"
    default_model: str = ""
    family: str = ""
    quirks: tuple[str, ...] = ()


_OPENAI = Host(
    "openai",
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    url_variable="OPENAI_BASE_URL",
    kind="format",
    family=r"gpt-\d|^o\d|\.azure\.com$",
)


def _server(name: str, port: int, key_variable: str, url_variable: str) -> Host:
    return Host(
        name, f"http://127.0.0.1:{port}", (key_variable,), "chat", url_variable, "/v1", "server"
    )


_ROWS = [
    Host(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "anthropic",
        url_variable="ANTHROPIC_BASE_URL",
        version="/v1",
        kind="format",
        default_model="claude-sonnet-5-6",
        family="claude",
    ),
    _OPENAI._replace(dialect="responses", default_model="gpt-5.5"),
    _OPENAI._replace(name="openai-chat", quirks=("new_limit_name", "short_ids")),
    Host(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        version="/v1beta",
        kind="format",
        default_model="gemini-flash-latest",
        family="gemini",
    ),
    Host(
        "groq",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        default_model="openai/gpt-oss-120b",
    ),
    Host(
        "deepseek",
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        default_model="deepseek-flash",
        quirks=("calls_need_reasoning", "thinking_switch"),
    ),
    Host(
        "mistral",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        default_model="mistral-large-latest",
        quirks=(
            "nine_character_ids",
            "random_seed",
            "usage_unasked",
            "document_url",
        ),
    ),
    Host(
        "openrouter",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        default_model="anthropic/claude-sonnet-4.6",
    ),
    Host(
        "together",
        "https://api.together.xyz/v1",
        ("TOGETHER_API_KEY",),
        default_model="zai-org/GLM-5.3",
    ),
    Host(
        "fireworks",
        "https://api.fireworks.ai/inference/v1",
        ("FIREWORKS_API_KEY",),
        default_model="accounts/fireworks/models/glm-5p3",
    ),
    Host("xai", "https://api.x.ai/v1", ("XAI_API_KEY",), default_model="grok-4.7"),
    Host(
        "cerebras",
        "https://api.cerebras.ai/v1",
        ("CEREBRAS_API_KEY",),
        default_model="gpt-oss-120b",
    ),
    Host(
        "vercel",
        "https://ai-gateway.vercel.sh/v1",
        ("AI_GATEWAY_API_KEY",),
        default_model="anthropic/claude-sonnet-4.6",
        quirks=("gateway_caching",),
    ),
    # No default model: HF_TOKEN is mostly set for downloads, not to pay for inference.
    Host("huggingface", "https://router.huggingface.co/v1", ("HF_TOKEN",)),
    _server("ollama", 11434, "OLLAMA_API_KEY", "OLLAMA_HOST"),
    _server("vllm", 8000, "VLLM_API_KEY", "VLLM_BASE_URL"),
    _server("lmstudio", 1234, "LMSTUDIO_API_KEY", "LMSTUDIO_BASE_URL"),
    _server("llamacpp", 8080, "LLAMA_API_KEY", "LLAMACPP_BASE_URL"),
]

HOSTS = {host.name: host for host in _ROWS}
