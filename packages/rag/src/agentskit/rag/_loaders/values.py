"""Which cell values are data, and so are evidence that their row is not a header."""

import re

_TYPED_VALUE = re.compile(
    r"(?:[A-Z]{3} ?)?[^\w\s]{0,3} ?\d[\d\W]*+(?:T[\d:.+-]+Z?|[^\W\d]{1,3}\W?)?"  # Number or date.
    r"|[^\s@]+@[^\s@]+|https?://\S+|(?i:true|false|#?n/a|na|nan|null|none|tbd|unknown|[-\u2013\u2014?])"
)
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d)?")


def is_typed(value: str) -> bool:
    """Whether `value` is a number, a date, a boolean, an address, a URL or a placeholder."""
    return len(value) < 200 and _TYPED_VALUE.fullmatch(value) is not None


def is_period(value: str) -> bool:
    """Whether `value` is a year or a month, such as 2026 or 2026-03. These often name columns."""
    return _PERIOD.fullmatch(value) is not None


def is_data(value: str) -> bool:
    """Whether `value` is typed, and is unlikely to name a column."""
    return is_typed(value) and not is_period(value)
