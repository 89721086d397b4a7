"""The operations of a remote agent's program: each makes requests to the peer."""

import uuid
from typing import TypedDict

from a2a import types
from a2a.utils.constants import TERMINAL_TASK_STATES

from agentskit.core import Message, ProviderError
from agentskit.runtime.durable import OperationScope, operation

from ._connection import Connection
from ._extensions import DEDUPLICATION_URI, PENDING_CALLS_URI
from ._parts import JSON_MEDIA_TYPE, encode_parts
from ._tracker import TaskOutcome, TaskTracker

TRACKER_KEY = "a2a-tracker"


class Preparation(TypedDict):
    """What is fixed before a run's first message. `nonce` makes its message ids unique."""

    nonce: str
    deduplicates: bool


class Envelope(TypedDict):
    """The fields of an outgoing message besides its content."""

    message_id: str
    task_id: str
    context_id: str
    extensions: list[str]


@operation
async def prepare_a2a_task(scope: OperationScope[Connection]) -> Preparation:
    """Read the agent card."""
    async with scope.target.open_peer(scope.context) as peer:
        uris = [extension.uri for extension in peer.card.capabilities.extensions]
    return {"nonce": uuid.uuid4().hex, "deduplicates": DEDUPLICATION_URI in uris}


@operation
async def send_a2a_message(
    scope: OperationScope[Connection], envelope: Envelope, content: Message, keeps_stream: bool
) -> tuple[str, TaskOutcome | None]:
    """The task's id, and its outcome if it has ended and so might not be retrievable.

    With `keeps_stream`, the open response is left in `scope.cache` for `wait_for_a2a_task`.
    """
    message = types.Message(role="ROLE_USER", parts=encode_parts(content.parts), **envelope)
    if PENDING_CALLS_URI in message.extensions:
        message.parts[0].media_type = JSON_MEDIA_TYPE
    tracker = scope.cache[TRACKER_KEY] = TaskTracker(scope.emit, message.task_id)
    async with scope.target.open_peer(scope.context) as peer:
        await tracker.send_message(peer, message)
        if tracker.task.status.state in TERMINAL_TASK_STATES:
            return tracker.task.id, await tracker.wait_until_settled(peer)
    if message.task_id and not keeps_stream:
        # Without the stream, a later query could still see the previous request for input.
        try:
            return message.task_id, await wait_for_a2a_task.function(scope, message.task_id)
        except ProviderError:  # The message was accepted, so the error belongs to the next step.
            return message.task_id, None
    if not keeps_stream:
        await tracker.aclose()
    return tracker.task.id, None


@operation
async def wait_for_a2a_task(scope: OperationScope[Connection], task_id: str) -> TaskOutcome:
    """Follow the task until it has ended or requires input."""
    tracker = scope.cache.pop(TRACKER_KEY, None) or TaskTracker(scope.emit, task_id)
    async with scope.target.open_peer(scope.context) as peer:
        return await tracker.wait_until_settled(peer)


@operation
async def cancel_a2a_task(scope: OperationScope[Connection], task_id: str) -> None:
    """Ask the peer to cancel the task."""
    await scope.target.cancel_task(task_id, scope.context)
