"""What every dialect does to read a reply."""

import os
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import (
    Chunk,
    Done,
    Finish,
    Message,
    Opaque,
    Part,
    ToolCall,
    ToolCallDelta,
    Usage,
)

from .._json import UNREADABLE, dumps, loads, loads_leniently

_NO_USAGE = Usage()


class Reported(Exception):
    """The provider has put an error in the stream; `body` is its JSON."""

    def __init__(self, body: bytes) -> None:
        self.body = body


class Reply:
    """Reads the events of one reply, and appends its chunks to `out`.

    Attributes:
        finish: Why the model stopped, once the provider has said so.
        ended: Whether `Done` is out.
        emits_arguments: Whether to emit `ToolCallDelta`s.
    """

    def __init__(self, out: deque[Chunk], issuer: str, label: str) -> None:
        self.out = out
        self.issuer = issuer
        self.label = label
        self.finish: Finish | None = None
        self.usage = _NO_USAGE
        self.ended = False
        self.emits_arguments = True
        self._half_pair = ""

    def feed(self, events: list[bytes]) -> None:
        """Take in events. Raises `Reported`, or whatever a malformed event causes."""
        raise NotImplementedError

    def parts(self) -> Sequence[Part]:
        """The finished message's parts."""
        raise NotImplementedError

    def end(self, rejected_call: ToolCall | None = None) -> None:
        """Emit the calls and `Done`. Calls wait until now, so a failed reply has none.

        A `rejected_call` has interrupted the reply, so it replaces any other calls. A refusal
        has no calls, since the provider has withdrawn the reply that made them.
        """
        parts = list(self.parts())
        if rejected_call or self.finish == "refusal":
            parts = [part for part in parts if not isinstance(part, ToolCall)]
            parts += [rejected_call] if rejected_call else []
        ids = set()
        for index, part in enumerate(parts):
            if isinstance(part, ToolCall):
                if not part.id or part.id in ids:
                    part = parts[index] = replace(part, id=f"call_{os.urandom(12).hex()}")
                ids.add(part.id)
                self.out.append(part)
        finish = self.finish or "stop"
        if finish in {"stop", "tool_calls"}:  # Many hosts mix these two up.
            finish = "tool_calls" if ids else "stop"
        self.out.append(Done(Message("assistant", tuple(parts)), finish, self.usage, self.label))
        self.ended = True

    def emit_arguments(self, call_id: object, name: object, text: str) -> None:
        """Emit a fragment of a call's arguments, if the call's id and name are known by now."""
        if not (self.emits_arguments and text and call_id and name):
            return
        if isinstance(call_id, str) and isinstance(name, str):
            self.out.append(ToolCallDelta(call_id, _remove_control_tokens(name), text + ""))

    def opaque(self, payload: Any) -> Opaque | None:
        """`payload`, if there is any, marked as this provider's."""
        return Opaque(self.issuer, payload) if payload else None

    def call(self, id: str, name: str, text: str, cut: bool, payload: Any = None) -> ToolCall:
        """A call from its arguments as written. `cut` says that they may not have begun yet."""
        if not isinstance(id, str) or not isinstance(name, str):
            raise TypeError("a tool call's id and name must be text")
        name = _remove_control_tokens(name)
        try:
            # These are the ways in which providers write "no arguments".
            arguments = {} if text.strip() in {"", "null"} and not cut else loads(text)
        except UNREADABLE:
            arguments = None
        if isinstance(arguments, dict):
            return ToolCall(id, name, arguments, None, self.opaque(payload))
        return ToolCall(id, name, {}, text, self.opaque(payload))

    def mend(self, event: bytes) -> bytes:
        """Strict JSON for an event that only a lenient parser takes, or `ValueError`.

        Servers write `-Infinity`, and cut a surrogate pair in two between deltas.
        """
        if event.strip() == b"[DONE]":  # Gateways add the chat dialect's ending to the others.
            return b"{}"
        text = event.decode("utf-8", "replace")
        if self._half_pair:
            text = re.sub(r'(?<=")(?=\\u[dD][c-fC-F])', lambda _: self._half_pair, text)
            self._half_pair = ""
        if found := re.search(r'(?<!\\)\\u[dD][89abAB]\w\w(?=")', text):
            self._half_pair = found[0]
            text = text.replace(f'{found[0]}"', '"')
        return dumps(loads_leniently(text))


def _remove_control_tokens(name: str) -> str:
    """Servers leave parts of gpt-oss's format in a name: "functions.add<|channel|>commentary"."""
    return name.partition("<|")[0].removeprefix("functions.")
