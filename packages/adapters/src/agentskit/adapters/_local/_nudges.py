"""Corrects three habits of small models when they choose a tool.

These are nudges to the scores, so a model that is sure of itself still has its way.
"""

import re
from collections.abc import Callable, Sequence

from agentskit.core import Message, Tool

from ._calls import PROMPTED, as_json
from ._prompts import calls_of_this_turn

NUDGE = 4.0  # Logits: odds of about 50 to 1.
TASK_LENGTH = 500  # Characters. What follows them, or a blank line, is taken for pasted material.

_FILE_NAME = re.compile(r"\w\w\.[A-Za-z]\w{0,4}\b")
_FILE_PARAMETER = re.compile("path|file", re.I)


def nudges(
    messages: Sequence[Message],
    tools: Sequence[Tool],
    answer: Tool | None,
    first_token: Callable[[str], int],
) -> Callable[[str], dict[int, float]]:
    """A function from the calls written so far to what is added to the next token's scores."""
    said = next((message.text for message in reversed(messages) if message.role == "user"), "")
    task = said.strip().partition("\n\n")[0][:TASK_LENGTH]

    # They invent values, such as /path/to/notes.txt, where the user has given one.
    copying = {first_token(word): NUDGE for word in re.findall(r"[\w./~-]+", task)}

    # They describe a file from its name alone.
    reading = {}
    parameters = " ".join(name for tool in tools for name in tool.schema.get("properties", ()))
    unread = _FILE_NAME.search(task) and not calls_of_this_turn(messages)
    if answer and unread and _FILE_PARAMETER.search(parameters):
        reading = {first_token(answer.name): -NUDGE}

    def for_next_token(written: str) -> dict[int, float]:
        if written == PROMPTED.opening:
            return reading
        if written.endswith('": "') and not written.endswith(PROMPTED.separator or ""):
            return copying
        # They fill in optional parameters that no one asked for.
        for quote in ("", '"'):
            if _is_enough(written + quote + "}", tools, task):
                return {first_token(quote + ","): -NUDGE}
        return {}

    return for_next_token


def _is_enough(written: str, tools: Sequence[Tool], task: str) -> bool:
    """Whether `written` ends with a call that lacks nothing required, or named in the task."""
    calls = PROMPTED.read(written)
    if not calls or not written.endswith(as_json(calls[-1].arguments)) or calls[-1].malformed:
        return False
    schema = next((tool.schema for tool in tools if tool.name == calls[-1].name), {})
    said = _words(task)
    named = [name for name in schema.get("properties", ()) if _words(name) & said]
    return {*schema.get("required", ()), *named} <= set(calls[-1].arguments)


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]{3,}", text.lower())}
