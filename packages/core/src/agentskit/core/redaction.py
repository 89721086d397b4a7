"""Secret redaction for logs, traces, reports, cassettes and journals."""

import logging
import os
import re
from collections.abc import Sequence

# Every lookahead is bounded or ends at the next delimiter, so matching takes linear time.
_PATTERNS = (
    # A digit, a capital or a long run of letters distinguishes a key from "hf_hub_download_file".
    r"(\b((sk|xai|csk|xox[abp]|tvly)-|([rs]k_live|gsk|hf|fw|lsv2|gh[opsu]|github_pat)_)"
    r"|(?<=Basic ))(?=[\w.~+/=-]{1,200}([\dA-Z]|[a-z]{20}))[\w.~+/=-]{15,}[\w=-]",
    r"\b(?<![\w+/]{32})(AIza|AKIA)[\w-]{16,}",  # The lookbehind excludes base64 data.
    r"(?<=Bearer )[\w.~+/=-]{16,}|(?<=Authorization: Basic )[\w.~+/=-]+",
    r"\bbot\d+:[\w-]{16,}|(?<=/)bot\d+:[\w-]+",
    r"(?<=[?&])[\w-]{0,32}(?i:key|token|secret|password)=[^\s&'\"]+",  # HTTP errors quote URLs.
    r"(?<=://)[^\s/:@]*:[^\s/]+(?=@)",
)


def compile_secret_pattern(secrets: Sequence[str] = (), min_length: int = 8) -> re.Pattern[str]:
    """The pattern of `redact_secrets`, for a caller that applies it to many strings.

    A value shorter than `min_length` would match ordinary text. In the environment it is ignored,
    and in `secrets` it matches only as a whole word.
    """
    secrets = [*secrets] + [
        value.strip()
        for name, value in os.environ.items()
        if re.search(r"(?i)(key|token|secret|password|authorization)$", name)
        and len(value.strip()) >= min_length
    ]
    secrets = [
        re.escape(value) if len(value) >= min_length else rf"\b{re.escape(value)}\b"
        for value in sorted(secrets, key=len, reverse=True)
        if value
    ]
    return re.compile("|".join([*secrets, *_PATTERNS]))


def redact_secrets(text: str, secrets: Sequence[str] = ()) -> str:
    """Replace `secrets`, secret-named environment values and known key formats with "[hidden]"."""
    return compile_secret_pattern(secrets).sub("[hidden]", text)


def redact_log_record(record: logging.LogRecord) -> bool:
    """A logging filter. A message or traceback with a secret is replaced by its redacted text."""
    text = record.getMessage()
    if (value := redact_secrets(text)) != text:
        record.msg, record.args = value, ()
    if record.exc_info:
        text = logging.Formatter().formatException(record.exc_info)
        if (value := redact_secrets(text)) != text:
            record.exc_text, record.exc_info = value, None
    return True
