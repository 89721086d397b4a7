"""A model's chat template: what it can express, and how to keep data from forging its markup."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._dialects.markup import THINK_END, THINK_START
from ._calls import CallSyntax, as_json

Turn = dict[str, Any]
"""A message as chat templates take it."""

# Unicode reserves this code point for a program's internal use.
_BREAK = "\ufdd0"
_UNENCODABLE = re.compile(f"[{_BREAK}\ud800-\udfff]")


class Template:
    """Wraps `apply`, a tokenizer's `apply_chat_template` that returns text.

    `controls` are the tokens that carry structure, and `endings` those that end a reply.
    `syntax` is how the template writes tool calls, or `None` if it drops them or writes their
    arguments as something other than JSON.
    """

    def __init__(
        self, apply: Callable[..., str], controls: Iterable[str], endings: Iterable[str]
    ) -> None:
        self._apply = apply
        starts = [f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in controls if text[1:]]
        self._control_start = re.compile("|".join(starts) or "(?!)")
        self._ending = re.compile("|".join(map(re.escape, endings)) or "(?!)")
        system = {"role": "system", "content": "probe_system"}
        self._takes_system = "probe_system" in self._try([system, _PROBE_USER])
        self.syntax = self._find_syntax()

    def render(self, system: str, turns: list[Turn], **variables: Any) -> list[str]:
        """The prompt, in pieces to tokenize one by one.

        A control token that occurs in the conversation is split over two pieces, so it stays text.
        """
        if system:
            turns = [
                {"role": "system" if self._takes_system else "user", "content": system},
                *turns,
            ]
        text = self._apply(
            self._defused(_merged(turns)), add_generation_prompt=True, **self._defused(variables)
        )
        return text.split(_BREAK)

    def _defused(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._control_start.sub(rf"\g<0>{_BREAK}", _UNENCODABLE.sub("\ufffd", value))
        if isinstance(value, Mapping):
            return {self._defused(key): self._defused(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._defused(item) for item in value]
        return value

    def _try(self, turns: list[Turn], **variables: Any) -> str:
        try:
            return self._apply(turns, **variables)
        except Exception:  # Templates refuse what they cannot express, each in its own way.
            return ""

    def _find_syntax(self) -> CallSyntax | None:
        """Have the template write known calls, and see what it puts around them."""
        if "probe_description" not in self._try([_PROBE_USER], tools=[_PROBE_TOOL]):
            return None
        name, arguments = "probe_name", re.escape(as_json(_PROBE_ARGUMENTS))
        one = re.fullmatch(f"(.+){name}(.+){arguments}(.*)", self._written(1), re.S)
        if one is None:
            return None
        two = re.search(f"{arguments}(.+){name}", self._written(2), re.S)
        # Ids are ours to make, so the model need not write them.
        opening, middle, closing, separator = [
            re.sub(r', "id": "probe000\d"', "", text)
            for text in (*one.groups(), (two and two[1]) or "")
        ]
        if "probe" in opening + middle + closing + separator:
            return None
        return CallSyntax(opening, middle, separator or None, closing)

    def _written(self, count: int) -> str:
        function = {"name": "probe_name", "arguments": _PROBE_ARGUMENTS}
        calls = [
            {"id": f"probe000{n}", "type": "function", "function": function} for n in range(count)
        ]
        reply = {"role": "assistant", "content": "", "tool_calls": calls}
        whole = self._try([_PROBE_USER, reply], tools=[_PROBE_TOOL])
        prompt = self._try([_PROBE_USER], tools=[_PROBE_TOOL], add_generation_prompt=True)
        # Only what follows the question is compared: some templates move the tools about.
        lead = prompt.rpartition("probe_user")[2].rstrip().removesuffix(THINK_START).rstrip()
        written = whole.rpartition("probe_user")[2]
        if not written.startswith(lead):
            return ""
        written = written[len(lead) :].rpartition(THINK_END)[2]
        return self._ending.split(written)[0].strip()


def _merged(turns: list[Turn]) -> list[Turn]:
    """Join the user's consecutive turns, as many templates insist that speakers alternate."""
    merged: list[Turn] = []
    for turn in turns:
        if merged and turn["role"] == merged[-1]["role"] == "user":
            turn = {**turn, "content": f"{merged.pop()['content']}\n\n{turn['content']}"}
        merged.append(turn)
    return merged


_PROBE_USER = {"role": "user", "content": "probe_user"}
_PROBE_ARGUMENTS = {"probe_key": "probe_value"}
_PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": "probe_name",
        "description": "probe_description",
        "parameters": {
            "type": "object",
            "properties": {"probe_key": {"type": "string", "description": "A key."}},
        },
    },
}
