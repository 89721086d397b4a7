"""The operations that load a session's history, and store a finished turn in it."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any
from weakref import WeakValueDictionary

from agentskit.core import ChatMemory, ChatTurn, ConflictError, Log, Message
from agentskit.core.loop import Turn

from ._resolved import ResolvedConfig
from .durable import OperationScope, StepExecutor, operation

# Without these, n concurrent runs of one session would make about n²/2 conflicting appends.
_session_locks = WeakValueDictionary[tuple[object, int, str], asyncio.Lock]()


@operation
async def load_history(
    scope: OperationScope[ResolvedConfig],
    chat_turn: ChatTurn | None,
    has_replies: bool,
    is_extended: bool = False,
) -> Sequence[Message]:
    """The stored messages that precede the run's turn.

    A turn that `is_extended` by an unread message is unfinished, so a stored copy is removed.
    """
    memory, session = _get_session(scope)
    scope.cache["history"] = history = await memory.load(session)
    run_id = scope.run.run_id
    turn_index = _find_turn(history, run_id)
    if not has_replies and turn_index >= 0:
        raise ConflictError(f"The session already holds the run {run_id!r}.")
    if is_extended and turn_index >= 0:
        kept = [message for message in history if message.run_id != run_id]
        with suppress(ConflictError):  # `store_turn` then adds to the stored copy.
            await memory.save(session, kept, expected=history.version)
            del scope.cache["history"]
    if chat_turn is None or chat_turn.edit_index is None:
        return history[:turn_index] if turn_index >= 0 else history
    if not has_replies and history.version != chat_turn.version:
        raise ConflictError("The session has changed since it was shown. Load it, and edit again.")
    return history[: chat_turn.edit_index]


@operation
async def load_fork_history(
    scope: OperationScope[ResolvedConfig], origin: Mapping[str, Any]
) -> Sequence[Message]:
    """The stored messages that precede the turn of the run that was forked.

    If that turn is unfinished or an edit has deleted it, they end at the first turn of a later run.
    """
    memory, session = _get_session(scope)
    history = await memory.load(session)
    if (index := _find_turn(history, origin["turn_id"])) >= 0:
        return history[:index]
    journal = scope.target.agent.journal
    runs = await journal.runs(session=session, top_level=True) if journal else ()
    later_ids = {run.run_id for run in runs if run.created_at > origin["turn_created_at"]}
    messages = history[: origin["edit_index"]]
    return [*takewhile(lambda message: message.run_id not in later_ids, messages)]


async def store_completed_turn(executor: StepExecutor, turn: Turn) -> None:
    """Store `turn` in the session, unless a message has yet to be answered."""
    await executor.commit()  # A stored turn must also be whole in the journal.
    if not executor.log.unread_messages:
        chat_turn, metadata = executor.log.started.chat_turn, dict(executor.metadata)
        is_steered = bool(executor.log.inbox)
        await executor.run_operation(store_turn, turn.messages, chat_turn, metadata, is_steered)


@operation
async def store_turn(
    scope: OperationScope[ResolvedConfig],
    messages: Sequence[Message],
    chat_turn: ChatTurn | None,
    metadata: Mapping[str, str],
    is_steered: bool = False,
) -> None:
    """Store the turn exactly once. An edit deletes nothing if the session has changed since.

    A turn that `is_steered` may have been stored just before a message extended it.
    """
    memory, session = _get_session(scope)
    run_id = scope.run.run_id
    messages = [replace(message, run_id=run_id) for message in messages]
    lock = _session_locks.setdefault(
        (asyncio.get_running_loop(), id(memory), session), asyncio.Lock()
    )
    history: Log[Message] | None = None if lock.locked() else scope.cache.get("history")
    async with lock:
        history = await memory.load(session) if history is None else history
        while True:
            stored_count = sum(message.run_id == run_id for message in history)
            if stored_count >= (len(messages) if is_steered else 1):
                return
            if metadata and (tag_session := getattr(memory, "tag_session", None)):
                await tag_session(session, metadata)  # `erase_data` needs it once the run is gone.
            try:
                if (
                    chat_turn
                    and chat_turn.edit_index is not None
                    and chat_turn.version == history.version
                ):
                    kept = history[: chat_turn.edit_index]
                    await memory.save(session, [*kept, *messages], expected=history.version)
                else:
                    await memory.append(session, messages[stored_count:], expected=history.version)
                return
            except ConflictError:
                stale_version, history = history.version, await memory.load(session)
                if history.version == stale_version:
                    raise  # No one else wrote, so retrying would never end.


def _get_session(scope: OperationScope[ResolvedConfig]) -> tuple[ChatMemory, str]:
    memory, session = scope.target.agent.memory, scope.run.session
    assert memory is not None
    assert session is not None
    return memory, session


def _find_turn(history: Log[Message], run_id: str) -> int:
    """The index of the run's first stored message; -1 if there is none."""
    return next((index for index, message in enumerate(history) if message.run_id == run_id), -1)
