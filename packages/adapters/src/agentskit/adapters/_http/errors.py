"""From whatever a provider says about a failure to one of core's typed errors."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from agentskit.core import (
    AuthenticationError,
    BadRequestError,
    ContextOverflowError,
    ProviderError,
    QuotaError,
    RateLimitError,
    ServerError,
)
from agentskit.core.redaction import redact_secrets

from .._json import UNREADABLE, loads

_MAX_QUOTE = 600
_OLLAMA_PARSE_ERROR = "error parsing tool call: "

_OVERFLOW = (
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum prompt length"
    r"|input token count.*exceeds|reduce the length of the messages|exceeded model token limit"
    r"|too many (input )?tokens|maximum model length|request_too_large"
    r"|prompt exceeds max|`inputs` (tokens|must have less)"
)
_QUOTA = (
    r"insufficient[ _](quota|balance|credits|funds)|credit balance|billing_(error|hard|not)"
    r"|spending (limit|cap)|usage limits|per-?day|out of credits|credits are depleted"
)
_BAD_KEY = r"api[ _]key[ _](not valid|invalid|expired)|(invalid|incorrect)[ _]api[ _]key"
# An error inside a stream has no status of its own, so its name stands in.
_STATUS_BY_NAME = {
    r"rate[ _]limit|resource_exhausted|throttl": 429,
    r"authentication|permission|unauthenticated": 401,
    r"invalid[ _]|not_found|bad_?request|content_policy|validation": 400,
}


class RejectedToolCallError(ServerError):
    """The provider could not parse or validate a tool call. `generation` is the model's text."""

    def __init__(self, message: str, status: int | None = None, generation: str = "") -> None:
        super().__init__(message, status)
        self.generation = generation


class Report:
    """A provider's account of a failure, in any of the shapes in use."""

    def __init__(self, body: bytes, status: int | None, headers: Mapping[str, str]) -> None:
        text = body.decode("utf-8", "replace")
        error: Any = {}
        with suppress(*UNREADABLE):
            error = _innermost(loads(text))
        self.words = _words(error) or _without_markup(text)
        names = " ".join(str(error.get(key, "")) for key in ("type", "code", "status", "details"))
        self._clues = f"{names} {self.words}".lower()
        codes = (status, error.get("status_code"), error.get("code"))
        self.status = next((code for code in codes if type(code) is int and code >= 300), None)
        self.retry_after = _retry_after(headers, text)
        self.rejected_generation: str | None = None
        if error.get("code") == "tool_use_failed":
            self.rejected_generation = str(error.get("failed_generation") or "")
        elif self.words.startswith(_OLLAMA_PARSE_ERROR):
            self.rejected_generation = self.words.removeprefix(_OLLAMA_PARSE_ERROR)

    def kind(self) -> type[ProviderError]:
        """The class of error that says what the caller can do about it."""
        named = (code for name, code in _STATUS_BY_NAME.items() if self.mentions(name))
        status = self.status or next(named, None)
        if status == 402 or self.mentions(_QUOTA):
            return QuotaError
        if status == 429:  # Its words, such as "too many tokens", can sound like an overflow.
            return RateLimitError
        if status == 413 or self.mentions(_OVERFLOW):
            return ContextOverflowError
        if status in {401, 403, 407} or self.mentions(_BAD_KEY):
            return AuthenticationError
        if status is None or status >= 500 or status in {408, 409, 498}:
            return ServerError
        return BadRequestError

    def mentions(self, pattern: str) -> bool:
        """Whether the error's names or words, in lower case, match."""
        return bool(re.search(pattern, self._clues[:10_000]))


def quote(text: str, secrets: Sequence[str]) -> str:
    """Someone else's words as one short, printable line with no secret in it."""
    text = " ".join(redact_secrets(text, secrets).split())
    short = "".join(filter(str.isprintable, text[:_MAX_QUOTE])).rstrip(". ")
    return short + (".." if len(text) > _MAX_QUOTE else "")


def _innermost(value: Any) -> dict[str, Any]:
    if isinstance(value, list) and value:
        return _innermost(value[0])
    if not isinstance(value, dict):
        return {}
    for key in ("error", "response", "choices"):
        if inner := _innermost(value.get(key)):
            return inner
    return value


def _words(error: dict[str, Any]) -> str:
    words = error.get("message") or error.get("error") or error.get("detail") or ""
    # A gateway puts the words of the provider behind it here.
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        return f"{words}: {metadata['raw']}"
    return str(words)


def _without_markup(text: str) -> str:
    if not text.lstrip().startswith("<"):
        return text
    title = re.search(r"<title[^<>]*>([^<]+)", text, re.IGNORECASE)
    return title[1] if title else re.sub(r"<[^<>]*>", " ", text)


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    if found := re.fullmatch(r"\d+(\.\d+)?", headers.get("retry-after-ms", "")):
        return float(found[0]) / 1000
    header = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    if header:
        from email.utils import mktime_tz, parsedate_tz

        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(header):
                return max(0.0, mktime_tz(date) - time.time())
    found = re.search(r'"retryDelay":\s*"(\d+(\.\d+)?)s"', text)
    return float(found[1]) if found else None
