"""What AgentsKit adds to A2A: pending calls, decisions on them, and deduplicated messages.

A data part stores every number as a double. Arguments and results are therefore JSON text, which
keeps a 64-bit id exact.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from a2a import types
from a2a.helpers import get_data_parts, new_data_part
from a2a.utils.errors import InvalidParamsError
from pydantic import BaseModel, Json, ValidationError
from pydantic_core import to_json

from agentskit.core import PendingCall, ResumeOptions, ToolError

from ._parts import JSON_MEDIA_TYPE, create_text_part, join_text

PENDING_CALLS_URI = "urn:agentskit:a2a:pending-calls:1"
DEDUPLICATION_URI = "urn:agentskit:a2a:deduplication:1"
DECISION_INSTRUCTIONS = (
    'Reply with a data part such as {"approve": [ID]}, {"deny": {ID: REASON}} or '
    '{"results": {ID: VALUE}}.'
)


class Decisions(BaseModel, extra="forbid"):
    """A caller's decisions, by call id. `errors` holds the messages of failed external calls."""

    approve: list[str] = []
    deny: dict[str, str] | list[str] = {}
    results: dict[str, Any] = {}
    errors: dict[str, str] = {}

    def create_options(self) -> ResumeOptions:
        """The equivalent keywords of `Runtime.resume`."""
        errors = {call_id: ToolError(message) for call_id, message in self.errors.items()}
        return {"approve": self.approve, "deny": self.deny, "results": self.results | errors}

    def get_call_ids(self) -> list[str]:
        """The id of each decided call, once for each decision on it."""
        return [*self.approve, *self.deny, *self.results, *self.errors]


class _EncodedCall(BaseModel):
    id: str
    name: str
    arguments: Json[dict[str, Any]]
    reason: Literal["approval", "external", "outcome unknown"]


class _EncodedCalls(BaseModel):
    pending: list[_EncodedCall]


def encode_pending_calls(calls: Sequence[PendingCall]) -> list[types.Part]:
    """The parts of an input-required status: a description, and the same as data."""
    items = [
        {"id": c.id, "name": c.name, "arguments": json.dumps(dict(c.arguments)), "reason": c.reason}
        for c in calls
    ]
    lines = ["{id} ({reason}): {name} {arguments}".format_map(item) for item in items]
    text = "\n".join(["These calls are pending:", *lines, DECISION_INSTRUCTIONS])
    return [create_text_part(text), new_data_part({"pending": items})]


def decode_pending_calls(message: types.Message) -> list[PendingCall]:
    """The calls in a status message, if it uses the extension. Bad data raises `ValueError`."""
    if PENDING_CALLS_URI not in message.extensions:
        return []
    return [
        PendingCall(call.id, call.name, call.arguments, call.reason)
        for data in get_data_parts(message.parts)
        for call in _EncodedCalls.model_validate(data).pending
    ]


def encode_decisions(decisions: Mapping[str, Any]) -> str:
    """The JSON text of a `Decisions` value."""
    return to_json(decisions).decode()


def decode_decisions(message: types.Message, pending: Sequence[PendingCall]) -> Decisions:
    """The decisions in a caller's message. Plain text is the result of a sole external call."""
    parts = [p for p in message.parts if p.HasField("data") or p.media_type == JSON_MEDIA_TYPE]
    if not parts and [call.reason for call in pending] == ["external"]:
        return Decisions(results={pending[0].id: join_text(message.parts, "\n")})
    try:
        decisions = Decisions.model_validate_json(join_text(parts))
    except ValidationError:
        decisions = Decisions()
    call_ids = decisions.get_call_ids()
    if not call_ids or len(set(call_ids)) < len(call_ids):
        raise InvalidParamsError(
            f"The message must hold one decision for each call it names. {DECISION_INSTRUCTIONS}"
        )
    return decisions
