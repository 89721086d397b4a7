"""The names that clients know messages and approvals by.

Each is worked out from what it names, so every process agrees on it without storing it, and a
client whose view is out of date names nothing.
"""

import hashlib
import json
import os
from collections.abc import Sequence

from agentskit.core import ChatState, Message, PendingCall


def turn_id(index: int, question: Message) -> str:
    """Names the turn that the user's message at `index` opens. Its messages add a suffix."""
    return f"ak-{index}-{_digest(question.text)[:8]}"


def turns(messages: Sequence[Message]) -> dict[str, int]:
    """Where each turn starts, by its id, in order."""
    return {turn_id(i, message): i for i, message in enumerate(messages) if message.role == "user"}


def turn_of(message_id: str) -> str:
    """The turn's id within one of our message ids."""
    return message_id.partition(".")[0]


def create_user_id_suffix(last_turn_id: str) -> str:
    """What follows the turn's id in the user messages of one load; see `ClientViews`."""
    return f"user.{last_turn_id}.{os.urandom(6).hex()}"


def get_last_loaded_turn(message_id: str) -> str:
    """The `last_turn_id` in such a message's id, or else an empty string."""
    return turn_of(message_id.partition(".user.")[2])


def approvals(state: ChatState) -> dict[str, PendingCall]:
    """The pending calls by approval id, which binds an answer to one reply, call and reason."""
    step = sum(message.role == "assistant" for message in state.messages)
    return {_digest([step, c.id, c.name, c.arguments, c.reason]): c for c in state.pending}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
