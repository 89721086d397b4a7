"""Keeping text from a model, a tool or a file from steering the terminal."""

import json
from collections.abc import Sequence

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_LONE_SURROGATES = range(0xD800, 0xE000)
_INERT = dict.fromkeys([*_CONTROLS, *_LONE_SURROGATES], "\N{REPLACEMENT CHARACTER}") | {
    ord("\n"): "\n",
    ord("\t"): "\t",
    ord("\r"): "",
}


def inert(text: str) -> str:
    """`text` without escape codes, or anything else that moves the cursor or reorders a line."""
    return text.translate(_INERT)


def format_new_targets(targets: Sequence[str], sources: Sequence[str]) -> list[str]:
    """The lines that say why a call needs approval after untrusted content, if it does."""
    return [
        *(f"{'new target':<10} {inert(json.dumps(each, ensure_ascii=False))}" for each in targets),
        *(f"{'untrusted':<10} {one_line(source, 200)}" for source in sources),
    ]


def one_line(text: str, width: int | None = None) -> str:
    """`text` made inert and put on one line, shortened to `width` if one is given."""
    line = " ".join(inert(text if width is None else text[: width * 4]).split())
    return line if width is None or len(line) <= width else f"{line[: width - 3]}..."
