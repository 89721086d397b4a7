"""Keeping other people's text from steering the terminal or hiding from the reader."""

import re

# Controls, line and paragraph separators, direction overrides, and halves of surrogate pairs.
_STEERING = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NOT_PLAIN_ASCII = re.compile("[^ -~\n]")
# Python calls these printable, yet they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_NAMES = {"\t": "⇥   ", "\n": "<LF>", "\r": "<CR>", "\x1b": "<ESC>"}


def inert(text: str) -> str:
    """`text` with a visible name for whatever would move the cursor or reorder a line."""
    return _STEERING.sub(lambda match: _name(match[0]), text.replace("\r\n", "\n"))


def revealed(text: str) -> str:
    """`text` with a visible name for every character that cannot be seen, except line feeds."""

    def reveal(match: re.Match[str]) -> str:
        character = match[0]
        is_visible = character.isprintable() and not _BLANK.match(character)
        return character if is_visible else _name(character)

    return _NOT_PLAIN_ASCII.sub(reveal, text)


def revealed_name(name: str) -> str:
    """`revealed`, for what must stay on one line."""
    return revealed(name).replace("\n", _name("\n"))


def one_line(text: str, most: int = 300) -> str:
    """The start of `text`, inert and on one line."""
    return " ".join(inert(text[:most]).split())


def _name(character: str) -> str:
    return _NAMES.get(character) or f"<U+{ord(character):04X}>"
