"""The description of what one model accepts."""

from typing import Literal, NamedTuple

REASONING_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class ModelProfile(NamedTuple):
    """What a model accepts. The defaults apply to a model that no rule describes.

    Attributes:
        context_window: The most tokens that a request may hold, if known.
        default_max_tokens: `max_tokens` for the Messages dialect, which requires a value.
        forced_tool_choice: What `tool_choice="required"` or a tool's name does. "always" sends
            it, "without_reasoning" also disables reasoning, "instruction" asks for the call in
            the prompt, and "never" raises `ConfigError`.
        reasoning_levels: The accepted levels; any other becomes the nearest one. Empty for a model
            that does not reason. `None` sends the level unchanged.
        reasoning_budget: Whether a level is sent as a number of tokens.
        reasons_by_default: Whether the model reasons when no level is set.
        sampling: When `temperature` and `top_p` are accepted. Otherwise they are omitted.
        top_p_with_temperature: Whether both may be set. If not, `temperature` is sent.
        output_schema: When the provider enforces an output schema.
        strict_keywords: The value constraints that strict mode enforces.
        max_schema_unions: The most union types in an enforced schema.
        max_schema_depth: The deepest nesting of objects in an enforced schema.
        max_schema_properties: The most properties in an enforced schema.
        recursive_schemas: Whether an enforced schema may contain references.
        unsupported_schema_features: Keywords, or "lookaround" for such patterns, that are moved
            into the description in every schema.
        media_types: Accepted attachments. An entry that ends in "/" accepts every subtype.
        max_image_pixels: The longest side of an image.
        max_image_bytes: The size of an image, before base64.
        max_file_bytes: The size of any other attachment, before base64.
        file_urls: Whether the provider fetches a `File` from its URL.
        alternating_roles: Whether user and assistant messages must alternate, the user's first.
        user_after_tool: Whether a user message may directly follow a tool result.
        prefix_bound_reasoning: Whether signed reasoning is refused once anything before it changes.
        call_signatures: Whether each reply's first tool call needs a signature (Gemini).
        server_tools_with_functions: Whether provider-run tools may accompany function tools.
        cache_control: Whether the chat dialect asks for prompt caching with `cache_control`.
        inline_markup: Whether `<think>` blocks and tool calls are extracted from the reply's text.
        prefilled_think_tag: Whether the chat template opens `<think>`, so that the reply has only
            the closing tag.
        non_streaming: Whether the provider keeps a silent connection open until its reply is
            complete. A reply that nothing consumes incrementally is then requested in one piece.
        max_non_streaming_tokens: A request with a higher `max_tokens` is streamed all the same.
    """

    context_window: int | None = None
    default_max_tokens: int = 8192
    forced_tool_choice: Literal["always", "without_reasoning", "instruction", "never"] = "always"
    reasoning_levels: tuple[str, ...] | None = None
    reasoning_budget: bool = False
    reasons_by_default: bool = False
    sampling: Literal["always", "without_reasoning", "never"] = "always"
    top_p_with_temperature: bool = True
    output_schema: Literal["always", "without_tools", "never"] = "without_tools"
    strict_keywords: tuple[str, ...] = (
        *("pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        *("multipleOf", "minItems", "maxItems"),
    )
    max_schema_unions: int | None = None
    max_schema_depth: int | None = 10
    max_schema_properties: int | None = 5000
    recursive_schemas: bool = True
    unsupported_schema_features: tuple[str, ...] = ("lookaround", "propertyNames")
    media_types: tuple[str, ...] = (
        *("image/png", "image/jpeg", "application/pdf", "audio/wav", "audio/mpeg"),
    )
    max_image_pixels: int = 2000
    max_image_bytes: int = 5 * 2**20 * 3 // 4
    max_file_bytes: int = 20_000_000
    file_urls: bool = False
    alternating_roles: bool = True
    user_after_tool: bool = True
    prefix_bound_reasoning: bool = False
    call_signatures: bool = False
    server_tools_with_functions: bool = True
    cache_control: bool = False
    inline_markup: bool = True
    prefilled_think_tag: bool = False
    non_streaming: bool = False
    max_non_streaming_tokens: int | None = None

    def select_reasoning_level(self, level: str | None) -> str | None:
        """The accepted level nearest to `level`. Of two equally near, it is the higher one."""
        levels = self.reasoning_levels
        if level is None or levels is None or level in levels:
            return level
        if not levels:
            return None
        if level not in REASONING_LEVELS:  # A provider's own level.
            return level
        rank = REASONING_LEVELS.index
        # A request for some reasoning is never rounded down to none.
        candidates = [name for name in reversed(REASONING_LEVELS[1:]) if name in levels]
        return min(candidates, key=lambda name: abs(rank(name) - rank(level)), default=None)

    def is_reasoning(self, level: str | None) -> bool:
        """Whether the model reasons at `level`."""
        return level != "none" if level else self.reasons_by_default

    def accepts_media_type(self, media_type: str) -> bool:
        """Whether `media_types` includes `media_type`."""
        return not {media_type, f"{media_type.partition('/')[0]}/"}.isdisjoint(self.media_types)
