"""Splits a Google, NumPy or Sphinx docstring into what the tool does and what it takes."""

from collections.abc import Collection
from itertools import takewhile

_HEADINGS = {"args", "arguments", "parameters", "params", "keyword args", "keyword arguments"}


def parse_docstring(text: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The description, and each argument's. Whatever describes no argument stays in the first."""
    lines = text.splitlines()
    kept: list[str] = []
    arguments: dict[str, str] = {}
    style, index = "", 0
    while index < len(lines):
        line, rest = lines[index], lines[index + 1 :]
        index += 1
        underlined = bool(rest) and set(rest[0].strip()) == {"-"}
        if line.strip().lower().removesuffix(":") in _HEADINGS:
            style = "numpy" if underlined else "google"
            index += underlined
            continue
        sphinx = line.startswith((":param ", ":arg ", ":type "))
        label, _, first = line.strip().removeprefix(":").partition(":")
        words = label.partition("(")[0].split() or [""]
        name = words[-1].lstrip("*")
        if name in names and (sphinx or (style and not underlined)):
            below = _indented_under(line, rest)
            index += len(below)
            if not line.startswith(":type "):  # After NumPy's colon comes a type.
                arguments[name] = " ".join(
                    " ".join(below if style == "numpy" else [first, *below]).split()
                )
        else:
            kept.append(line)
            if line[:1].strip():
                style = ""
    return "\n".join(kept).strip(), arguments


def _indented_under(line: str, rest: list[str]) -> list[str]:
    below = list(takewhile(lambda other: not other.strip() or _depth(other) > _depth(line), rest))
    while below and not below[-1].strip():
        below.pop()
    return below


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
