"""What each model family accepts, as data. Every matching rule applies, in order.

A family's first rule describes its newest models, so that an unreleased model gets the strictest
known values. The rules after it describe older models.
"""

from typing import Any, NamedTuple

# First-hand sources: the provider's own SDK or server.
ANTHROPIC_SDK = "anthropic 2.25"
OPENAI_SDK = "openai 3.80"
OLLAMA_SERVER = "Ollama 0.24, observed"
# Second-hand sources.
PYDANTIC_AI = "pydantic-ai-slim 2.85"
LITELLM = "litellm 1.117 model catalog"
AI_SDK = "@ai-sdk/openai and @ai-sdk/google 4.0"
RECORDINGS = "recorded responses in the test cassettes of Pydantic AI and chatlas"
CLAUDE_REPORTS = "API errors quoted in anthropics/claude-code issues 10612 and 49537"
IMAGE_SURVEY = "the measurements in earendil-works/pi pull request 120"
OPENAI_VISION_GUIDE = "OpenAI's vision guide, as quoted by docs.apiyi.com"
TEMPLATE_REPORTS = "deepseek-ai/DeepSeek-R1 issue 352, and Qwen3's model cards"


class Rule(NamedTuple):
    """`values` override the profile of the `models` at the `providers`. Empty means all.

    A model is given by the start of its name. "-compatible" after a provider's name means another
    company's server that implements that provider's format.
    """

    models: list[str]
    providers: list[str]
    source: str
    values: dict[str, Any]


def _create_rule(models: str, source: str, *, at: str = "", **values: Any) -> Rule:
    return Rule(models.split(), at.split(), source, values)


def _create_level_rule(models: str, levels: str, *, at: str = "", **values: Any) -> Rule:
    return _create_rule(
        models, PYDANTIC_AI, at=at, reasoning_levels=tuple(levels.split()), **values
    )


_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PDF = "application/pdf"
_OFFICE = "application/vnd.openxmlformats-officedocument."
_DOCUMENTS = (
    *(_PDF, "application/msword", "application/vnd.ms-excel", f"{_OFFICE}spreadsheetml.sheet"),
    *(f"{_OFFICE}wordprocessingml.document", f"{_OFFICE}presentationml.presentation"),
)
_AUDIO = ("audio/wav", "audio/mpeg")
_MESSAGES = "anthropic anthropic-compatible"
_GEMINI = "gemini gemini-compatible"
_OPENAI = "openai openai-chat"
_CLAUDE_4 = "claude-3 claude-4 claude-haiku-4 claude-sonnet-4 claude-opus-4"
_CLAUDE_4_6 = "claude-sonnet-4-6 claude-opus-4-6"
_CLAUDE_4_7 = "claude-opus-4-7 claude-opus-4-8"
_CLAUDE_4_5 = "claude-haiku-4-5 claude-sonnet-4-5 claude-opus-4-5"
_GPT = "gpt-5 gpt-6"
_GPT_WITHOUT_REASONING = "gpt-3 gpt-4 chatgpt-4 gpt-5-chat gpt-audio"

# fmt: off
RULES = [
    # The Messages format. Other companies implement it as it was at Claude 4.5.
    _create_rule("", ANTHROPIC_SDK, at=_MESSAGES,
                 media_types=(*_IMAGES, _PDF), file_urls=True, strict_keywords=()),
    _create_rule("", PYDANTIC_AI, at=_MESSAGES,
                 reasoning_budget=True, forced_tool_choice="without_reasoning",
                 sampling="without_reasoning", top_p_with_temperature=False,
                 max_schema_unions=16, recursive_schemas=False),
    _create_rule("", ANTHROPIC_SDK, at="anthropic",
                 output_schema="always", unsupported_schema_features=()),
    _create_rule("", ANTHROPIC_SDK, at=_MESSAGES,
                 non_streaming=True, max_non_streaming_tokens=21_333),

    # Claude. A name such as "claude-opus-5" also matches 5.5, so later rules restore those.
    _create_rule("claude", LITELLM, context_window=1_000_000),
    _create_rule("claude", CLAUDE_REPORTS, max_image_pixels=2000, max_image_bytes=3_932_160),
    _create_level_rule("claude", "low medium high xhigh max",
                       reasoning_budget=False, reasons_by_default=True, sampling="never",
                       top_p_with_temperature=False, forced_tool_choice="never",
                       prefix_bound_reasoning=True, default_max_tokens=32_000),
    _create_rule("claude-opus-5 claude-sonnet-5 claude-fable-5 claude-mythos-5 claude-haiku-5-5 "
                 "claude-mythos-preview", PYDANTIC_AI, forced_tool_choice="always"),
    _create_rule("claude-opus-5-5 claude-opus-5-6 claude-sonnet-5-5 claude-sonnet-5-6 "
                 "claude-fable-5-1 claude-fable-5-2 claude-mythos-5-1 claude-mythos-5-2",
                 PYDANTIC_AI, forced_tool_choice="never"),
    _create_rule(_CLAUDE_4, LITELLM, context_window=200_000),
    _create_rule(_CLAUDE_4, PYDANTIC_AI,
                 reasoning_levels=None, reasoning_budget=True, reasons_by_default=False,
                 sampling="without_reasoning", forced_tool_choice="without_reasoning",
                 prefix_bound_reasoning=False),
    _create_rule(_CLAUDE_4, PYDANTIC_AI, at="anthropic", output_schema="never"),
    _create_rule("claude-3", PYDANTIC_AI, default_max_tokens=4096),
    _create_rule(f"{_CLAUDE_4_5} {_CLAUDE_4_6} {_CLAUDE_4_7}", PYDANTIC_AI, at="anthropic",
                 output_schema="always"),
    _create_rule(f"{_CLAUDE_4_6} {_CLAUDE_4_7}", LITELLM, context_window=1_000_000),
    _create_level_rule(_CLAUDE_4_6, "none low medium high max",
                       reasoning_budget=False, forced_tool_choice="always"),
    _create_level_rule(_CLAUDE_4_7, "none low medium high xhigh max",
                       reasoning_budget=False, forced_tool_choice="always", sampling="never"),
    _create_rule("claude", RECORDINGS, at="openrouter", cache_control=True),

    # OpenAI.
    _create_rule("", OPENAI_SDK, at=_OPENAI,
                 output_schema="always", alternating_roles=False, media_types=(*_IMAGES, _PDF)),
    _create_rule("", OPENAI_SDK, at=f"{_OPENAI} openai-compatible openai-chat-compatible",
                 non_streaming=True),
    _create_rule("", OPENAI_VISION_GUIDE, at=_OPENAI,
                 max_image_pixels=5500, max_image_bytes=20_000_000, max_file_bytes=37_000_000),
    _create_rule("", AI_SDK, at=_OPENAI,
                 unsupported_schema_features=("lookaround", "propertyNames")),
    _create_rule("", PYDANTIC_AI, at=_OPENAI, max_schema_depth=10, max_schema_properties=5000),
    _create_rule("", OPENAI_SDK, at="openai openai-compatible", file_urls=True),
    _create_rule("", PYDANTIC_AI, at="openai", media_types=(*_IMAGES, *_DOCUMENTS)),
    _create_rule("gpt-audio gpt-4o-audio", OPENAI_SDK, at="openai-chat", media_types=_AUDIO),
    _create_rule("gpt-6.3-astra", OPENAI_SDK, at="openai",
                 media_types=(*_IMAGES, *_DOCUMENTS, *_AUDIO, "audio/mp4", "audio/webm",
                              "audio/ogg")),
    _create_rule(f"{_GPT} o1 o3 o4", PYDANTIC_AI,
                 sampling="without_reasoning", reasons_by_default=True),
    _create_level_rule("gpt-6", "low medium high xhigh max"),
    _create_level_rule("gpt-6-sol gpt-6-luna gpt-6.1-terra", "none low medium high xhigh max"),
    _create_level_rule("gpt-5", "minimal low medium high"),
    _create_level_rule("gpt-5.", "none low medium high xhigh"),
    _create_level_rule("gpt-5.1", "none low medium high"),
    _create_level_rule("gpt-5.6", "none low medium high xhigh max"),
    _create_rule("gpt-5.1 gpt-5.2 gpt-5.3 gpt-5.4", PYDANTIC_AI, reasons_by_default=False),
    _create_level_rule("gpt-5.2-pro gpt-5.4-pro gpt-5.5-pro", "medium high xhigh",
                       reasons_by_default=True),
    # At these models' lowest reasoning level, a reply can outlast the SDK's 10-minute timeout.
    _create_rule("gpt-5-pro gpt-5.2-pro gpt-5.4-pro gpt-5.5-pro o1-pro o3-pro o3-deep-research "
                 "o4-mini-deep-research", OPENAI_SDK, non_streaming=False),
    _create_level_rule("o1 o3 o4 gpt-oss", "low medium high"),
    _create_level_rule(_GPT_WITHOUT_REASONING, "", reasons_by_default=False),
    _create_rule("gpt-5", LITELLM, context_window=272_000),
    _create_rule("gpt-6 gpt-5.4 gpt-5.5 gpt-5.6 gpt-4.1", LITELLM, context_window=922_000),
    _create_rule("gpt-5.4-mini gpt-5.4-nano gpt-5.6-cyber", LITELLM, context_window=272_000),
    _create_rule("gpt-4o gpt-audio", LITELLM, context_window=128_000),

    # Gemini.
    _create_rule("", PYDANTIC_AI, at=_GEMINI,
                 media_types=(*_IMAGES, "image/heic", "image/heif", _PDF, "audio/", "video/"),
                 file_urls=True, call_signatures=True, unsupported_schema_features=()),
    _create_rule("", IMAGE_SURVEY, at="gemini", max_image_pixels=8000, max_image_bytes=15_000_000),
    _create_rule("", PYDANTIC_AI, at="gemini", output_schema="always"),
    _create_rule("gemini", LITELLM, context_window=1_048_576),
    _create_rule("", AI_SDK, at=_GEMINI, reasoning_levels=("low", "medium", "high")),
    _create_level_rule("gemini-3-flash gemini-3.1-flash-lite gemini-3.5-flash gemini-3.6-flash",
                       "minimal low medium high", at=_GEMINI),
    _create_level_rule("gemini-3-pro", "low high", at=_GEMINI),
    _create_level_rule("gemini-4-neon gemini-4-hydrogen", "low medium high xhigh", at=_GEMINI),
    _create_level_rule("gemini-helium", "minimal low medium high xhigh", at=_GEMINI),
    _create_level_rule("gemma-4 gemini-3.1-flash-lite-image", "minimal high", at=_GEMINI),
    _create_level_rule("gemini-1 gemini-2 gemma-2 gemma-3", "", at=_GEMINI,
                       output_schema="without_tools", call_signatures=False,
                       server_tools_with_functions=False),
    _create_level_rule("gemini-2.5", "none minimal low medium high", at=_GEMINI,
                       reasoning_budget=True),
    _create_level_rule("gemini-2.5-pro", "minimal low medium high", at=_GEMINI),

    # Other families, at any provider.
    _create_rule("gpt-oss", LITELLM, context_window=131_072, media_types=()),
    _create_rule("deepseek-flash deepseek-v4 glm-5p3 glm-5.3 kimi-k3 grok-4.3 grok-4.20 "
                 "mistral-large-4 mistral-large-latest mistral-5", LITELLM,
                 context_window=1_000_000),
    _create_rule("grok-4.5 grok-4.6 grok-4.7", LITELLM, context_window=500_000),
    _create_rule("mistral-medium mistral-small-latest mistral-large-3", LITELLM,
                 context_window=262_144),
    _create_level_rule("grok-4.5 grok-4.6 grok-4.7", "low medium high"),
    _create_level_rule("grok-4.3", "none low medium high"),
    _create_rule("mistral ministral magistral devstral codestral mixtral", PYDANTIC_AI,
                 user_after_tool=False),
    _create_rule("deepseek-r1 qwen3-30b-a3b-thinking qwen3-next-80b-a3b-thinking "
                 "qwen3-235b-a22b-thinking", TEMPLATE_REPORTS, prefilled_think_tag=True),

    # Other providers.
    _create_rule("", PYDANTIC_AI, at="groq deepseek huggingface", output_schema="never"),
    _create_rule("", PYDANTIC_AI, at="deepseek",
                 forced_tool_choice="without_reasoning", reasons_by_default=True),
    _create_rule("deepseek-v4", PYDANTIC_AI, at="together", forced_tool_choice="never"),
    _create_rule("gpt-oss", PYDANTIC_AI, at="vllm", forced_tool_choice="instruction"),
    _create_rule("", PYDANTIC_AI, at="mistral", user_after_tool=False, file_urls=True),
    _create_level_rule("mistral-small mistral-medium magistral", "none high", at="mistral"),
    _create_level_rule("mistral-large-4 mistral-large-latest", "low medium high", at="mistral"),
    _create_rule("", PYDANTIC_AI, at="openrouter", file_urls=True),
    _create_rule("", OLLAMA_SERVER, at="ollama", non_streaming=True,
                 forced_tool_choice="instruction", media_types=("image/png", "image/jpeg")),
    # A server's configuration sets its window, which can be far below the model's.
    _create_rule("", OLLAMA_SERVER, at="ollama vllm lmstudio llamacpp", context_window=None),
]
# fmt: on
