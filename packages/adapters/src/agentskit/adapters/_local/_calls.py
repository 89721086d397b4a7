"""How a model writes tool calls: the grammar that holds it to that, and the way back."""

import json
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentskit.core import Tool, ToolCall

MOST_CALLS = 8  # In one reply. Small models can go on listing calls for ever.


@dataclass(frozen=True, slots=True)
class CallSyntax:
    """Calls are `opening NAME middle ARGUMENTS (separator NAME middle ARGUMENTS)* closing`.

    The arguments are a JSON object. A model with no `separator` makes one call at a time.
    """

    opening: str
    middle: str
    separator: str | None
    closing: str

    @property
    def tag(self) -> str | None:
        """The tag that announces calls, such as `<tool_call>`, if there is one."""
        found = re.match(r"<[^<>]+>|\[[A-Z_]+\]", self.opening)
        return found[0] if found else None

    def write(self, calls: Sequence[ToolCall]) -> str:
        """The text of these calls."""
        written = [call.name + self.middle + as_json(call.arguments) for call in calls]
        return self.opening + (self.separator or "").join(written) + self.closing

    def read(self, text: str) -> list[ToolCall]:
        """The calls in `text`, which may be cut short anywhere.

        A call cut inside its arguments is marked as malformed; one cut before them is left out.
        """
        calls: list[ToolCall] = []
        lead: str | None = self.opening
        while lead is not None and text.startswith(lead):
            name, middle, text = text[len(lead) :].partition(self.middle)
            if not middle:
                break
            call_id = uuid.uuid4().hex[:9]  # Mistral's templates insist on nine characters.
            try:
                arguments, end = json.JSONDecoder().raw_decode(text)
            except ValueError, RecursionError:
                arguments = None
            if not isinstance(arguments, dict):
                return [*calls, ToolCall(call_id, name, {}, malformed=text)]
            calls.append(ToolCall(call_id, name, arguments))
            lead, text = self.separator, text[end:]
        return calls

    def grammar(self, tools: Sequence[Tool], parallel: bool, literal: Callable[[str], str]) -> str:
        """A Lark grammar of valid calls. `literal` gives the grammar of a fixed text."""
        more = ""
        if parallel and self.separator is not None:
            more = f"({literal(self.separator)} call){{0,{MOST_CALLS - 1}}}"
        choices = [
            f"{literal(tool.name + self.middle)} {json_grammar(tool.schema)}" for tool in tools
        ]
        return (
            f"start: {literal(self.opening)} call {more} {literal(self.closing)}\n"
            f"call: {' | '.join(choices)}"
        )


PROMPTED = CallSyntax(
    '<tool_call>[{"name": "', '", "arguments": ', '}, {"name": "', "}]</tool_call>"
)
"""What we ask of a model whose template has no tools. SmolLM2 was trained on it."""


def json_grammar(schema: Mapping[str, Any]) -> str:
    """The Lark expression for JSON that fits `schema`, with no room for endless white space."""
    options = {
        "whitespace_flexible": False,
        "item_separator": ", ",
        "key_separator": ": ",
        # What cannot be enforced is let through: the runtime validates the result anyway.
        "lenient": True,
        "coerce_one_of": True,
    }
    closed = {"additionalProperties": False} if "properties" in schema else {}
    return "%json " + as_json({"type": "object", **closed, **schema, "x-guidance": options})


def as_json(value: Any) -> str:
    """JSON as models write it. Any mapping counts as an object."""
    return json.dumps(value, ensure_ascii=False, default=dict)
