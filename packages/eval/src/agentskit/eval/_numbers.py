"""Numbers as people and models write them."""

import re
from decimal import Decimal

_NUMBER = re.compile(
    r"""
    (?: (?<![\w)]) (?P<minus> [-\u2212] ) [$€£]? )?
    (?<![A-Za-z0-9.])
    (?: (?<!\d,) (?P<grouped> [1-9]\d{0,2} (?:,\d{3}){1,20} (?:\.\d+)? ) (?!,?\d)
      | (?<!\d,) (?P<dotted> [1-9]\d{0,2} (?:\.\d{3}){1,20} , \d++ ) (?![,.]\d)
      | (?<!\d,) (?P<comma> \d++ , \d++ ) (?![,.]\d)
      | (?P<plain> (?: \d++ (?:\.\d++)? | \.\d++ ) (?:[eE][-+]?\d{1,3}(?!\d))? ) (?!\.\d)
    )
    """,
    re.VERBOSE | re.ASCII,  # Chinese and Japanese put no space before a number.
)


def numbers_in(text: str) -> list[Decimal]:
    """Every number in `text`. A comma before three digits groups; otherwise it is a point."""
    return [_value(match) for match in _NUMBER.finditer(text)]


def as_number(text: str) -> Decimal | None:
    """The number that `text` is, if it is nothing else. With a leading zero it is a code."""
    match = _NUMBER.fullmatch(text.strip())
    return _value(match) if match and not re.match(r"0\d", match[0]) else None


def _value(match: re.Match[str]) -> Decimal:
    if match["grouped"]:
        digits = match["grouped"].replace(",", "")
    else:
        digits = match["plain"] or (match["comma"] or match["dotted"].replace(".", "")).replace(
            ",", "."
        )
    return Decimal(f"-{digits}" if match["minus"] else digits)
