"""The markers of ordered lists."""

from string import ascii_lowercase

_ROMAN_NUMERALS = {
    1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc",
    50: "l", 40: "xl", 10: "x", 9: "ix", 5: "v", 4: "iv", 1: "i",
}  # fmt: skip


def format_ordinal(ordinal: int, style: str) -> str:
    """Format `ordinal` in `style`, which is the first marker: "1", "a", "A", "i" or "I"."""
    if style not in ("a", "A", "i", "I") or not 0 < ordinal < 4000:
        return str(ordinal)
    marker = ""
    if style.lower() == "a":
        marker = format_letters(ordinal)
    else:
        for value, numeral in _ROMAN_NUMERALS.items():
            count, ordinal = divmod(ordinal, value)
            marker += numeral * count
    return marker.upper() if style.isupper() else marker


def format_letters(ordinal: int) -> str:
    """Format `ordinal` in bijective base 26: a to z, then aa."""
    letters = ""
    while ordinal:
        ordinal, index = divmod(ordinal - 1, 26)
        letters = ascii_lowercase[index] + letters
    return letters
