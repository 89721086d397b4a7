"""Which turns each client has seen, so that an edit or a regeneration deletes no others.

`useChat` sends nothing after the message that it replaces. That message's id identifies the client,
though: the client either generated it, or got it from `GET /api/chat/{id}` with a random suffix.
"""

from collections.abc import Sequence

from agentskit.core import ConflictError, Message

from ._ids import get_last_loaded_turn, turn_of, turns
from ._input import Say

MAX_TRACKED_MESSAGES = 1000  # Per chat. An older message's edit needs a reload or `lastMessageId`.


class ClientViews:
    """What this process knows of one chat's clients, by the ids of their user messages."""

    def __init__(self) -> None:
        self._turn_ids: dict[str, str] = {}
        self._seen_turn_ids: dict[str, frozenset[str]] = {}

    def record_request(self, request: Say, turn_id: str) -> None:
        """Note that the sender of `request` has the turns that it named, and now `turn_id`."""
        message_ids = [*request.earlier_ids, request.id][-MAX_TRACKED_MESSAGES:]
        seen_turn_ids = frozenset({turn_id, *self._list_named_turns(request)})
        self._turn_ids[request.id] = turn_id
        for message_id in message_ids:
            if not message_id.endswith(".reply"):  # Every client has the same id for a reply.
                self._seen_turn_ids.pop(message_id, None)
                self._seen_turn_ids[message_id] = seen_turn_ids
        for message_id in list(self._seen_turn_ids)[:-MAX_TRACKED_MESSAGES]:
            del self._seen_turn_ids[message_id]
            self._turn_ids.pop(message_id, None)

    def find_replaced_index(self, request: Say, messages: Sequence[Message]) -> int | None:
        """The index of the message that `request` replaces, or `None` if it replaces none.

        Raises `ConflictError` if that would delete a turn that the client may not have seen.
        """
        if request.mode in {"new", "repeat"}:
            return None
        starts = turns(messages)
        turn_ids = list(starts)
        target = self._find_turn(request, messages, starts)
        seen_turn_ids = {target, *self._seen_turn_ids.get(request.id, ())}
        for last_id in turn_of(request.last_message_id), get_last_loaded_turn(request.id):
            if last_id in starts:
                seen_turn_ids.update(turn_ids[: turn_ids.index(last_id) + 1])
        if target:
            replaced_ids = turn_ids[turn_ids.index(target) :]
        elif request.mode == "regenerate" and request.id not in self._turn_ids:
            return None  # The message never arrived.
        else:
            named_ids = self._list_named_turns(request)
            count = max((i + 1 for i, id in enumerate(turn_ids) if id in named_ids), default=0)
            replaced_ids = turn_ids[count:]
        if not seen_turn_ids.issuperset(replaced_ids):
            raise ConflictError(
                "This chat has turns that this client may not have seen. Reload it, and try again."
            )
        return starts[replaced_ids[0]] if replaced_ids else None

    def _find_turn(
        self, request: Say, messages: Sequence[Message], starts: dict[str, int]
    ) -> str | None:
        for turn_id in self._turn_ids.get(request.id), turn_of(request.id), request.named_turn_id:
            if turn_id in starts:
                return turn_id
        if request.mode != "regenerate":
            return None
        # Another process took the message, so only its content and position identify it.
        previous_index = max(starts.get(id, -1) for id in ["", *self._list_named_turns(request)])
        for turn_id, index in starts.items():
            if index > previous_index and messages[index].parts == request.message.parts:
                return turn_id
        return None

    def _list_named_turns(self, request: Say) -> set[str]:
        return {self._turn_ids.get(id) or turn_of(id) for id in request.earlier_ids}
