"""The rate limits that providers report in response headers."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}
_MAX_RESET_SECONDS = 86_400  # A larger value is a timestamp.
_TEMPLATES = {
    "requests": ("x-ratelimit-{}-requests", "anthropic-ratelimit-requests-{}"),
    "tokens": ("x-ratelimit-{}-tokens", "anthropic-ratelimit-tokens-{}"),
    "input_tokens": ("anthropic-ratelimit-input-tokens-{}",),
    "output_tokens": ("anthropic-ratelimit-output-tokens-{}",),
}
RESOURCES = tuple(_TEMPLATES)


class ReportedLimit(NamedTuple):
    """The provider's token bucket for one of `RESOURCES`, when it received the request."""

    resource: str
    capacity: float
    remaining: float
    refill_per_second: float


def parse_rate_limits(headers: Mapping[str, str]) -> Iterator[ReportedLimit]:
    """The limits in OpenAI's or Anthropic's format. Malformed values are ignored."""
    for resource, templates in _TEMPLATES.items():
        for template in templates:
            limit, remaining, reset = (
                headers.get(template.format(field), "") for field in ("limit", "remaining", "reset")
            )
            if re.fullmatch(_NUMBER, limit) and re.fullmatch(_NUMBER, remaining) and float(limit):
                # `reset` is the time until the bucket is full. Anthropic gives a timestamp, which
                # depends on two clocks, but its limits are always per minute.
                used, seconds = float(limit) - float(remaining), _parse_duration(reset)
                rate = used / seconds if used > 0 and seconds else float(limit) / 60
                yield ReportedLimit(resource, float(limit), float(remaining), rate)


def _parse_duration(text: str) -> float:
    """The seconds in a duration such as "6m0s" or "20ms", or 0."""
    term = rf"({_NUMBER})(ms|s|m|h|$)"
    if not re.fullmatch(rf"(?:{term}){{1,4}}", text):
        return 0
    seconds = sum(float(value) * _UNIT_SECONDS[unit] for value, unit in re.findall(term, text))
    return seconds if seconds <= _MAX_RESET_SECONDS else 0
