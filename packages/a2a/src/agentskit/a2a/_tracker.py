"""Following a remote task, through a stream or by polling, until it is settled."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypedDict, cast

import httpx2
from a2a import types
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.errors import A2AError, UnsupportedOperationError

from agentskit.core import Emit, Message, Text, TextDelta, codec

from ._connection import Peer
from ._extensions import decode_pending_calls
from ._parts import decode_parts, join_text
from ._tasks import SETTLED_STATES

MAX_POLL_SECONDS = 2.0
DRAIN_TIMEOUT_SECONDS = 0.25


class TaskOutcome(TypedDict):
    """A settled task, as a step stores it.

    `state` is a name in `TaskState`, and `message` is the encoded answer or status message.
    """

    state: str
    message: dict[str, Any]
    pending: list[dict[str, Any]]


class TaskTracker:
    """Applies a remote task's events to `task`, and publishes its text as `TextDelta` events."""

    def __init__(self, emit: Emit, task_id: str = "") -> None:
        self.task = types.Task(id=task_id)
        self._emit = emit
        self._stream: AsyncGenerator[types.StreamResponse] | None = None
        self._emitted_chunks: dict[str, list[str]] = {}

    async def send_message(self, peer: Peer, message: types.Message) -> None:
        """Send `message`, and return after the first response, which identifies the task."""
        request = types.SendMessageRequest(message=message)
        request.configuration.history_length = 0
        # An immediate response to a follow-up could still show the previous request for input.
        is_polled = not peer.card.capabilities.streaming and not message.task_id
        request.configuration.return_immediately = is_polled
        stream = peer.client.send_message(request, context=peer.context)
        self._stream = cast("AsyncGenerator[types.StreamResponse]", stream)
        await self._apply_event(await anext(self._stream, types.StreamResponse()))
        if not self.task.id and self.task.status.state not in TERMINAL_TASK_STATES:
            raise ValueError("it has neither a task nor a message.")

    async def wait_until_settled(self, peer: Peer) -> TaskOutcome:
        """Follow the task until it has ended or requires input. A lost stream is reopened."""
        delay = 0.02
        await self._read_stream()
        while self.task.status.state not in SETTLED_STATES:
            request = types.GetTaskRequest(id=self.task.id, history_length=0)
            task = await peer.client.get_task(request, context=peer.context)
            await self._apply_event(types.StreamResponse(task=task))
            if task.status.state not in SETTLED_STATES and peer.card.capabilities.streaming:
                subscription = types.SubscribeToTaskRequest(id=self.task.id)
                stream = peer.client.subscribe(subscription, context=peer.context)
                self._stream = cast("AsyncGenerator[types.StreamResponse]", stream)
                with suppress(UnsupportedOperationError):  # It has just ended.
                    await self._read_stream()
            if self.task.status.state not in SETTLED_STATES:
                await asyncio.sleep(delay := min(delay * 1.5, MAX_POLL_SECONDS))
        return self._create_outcome()

    async def aclose(self) -> None:
        """Close the open stream. The remote task continues."""
        if stream := self._stream:
            self._stream = None
            await stream.aclose()

    async def _read_stream(self) -> None:
        if not (stream := self._stream):
            return
        # The first event after a follow-up may repeat the previous request for input.
        is_settled = self.task.status.state in TERMINAL_TASK_STATES
        try:
            while not is_settled and (event := await anext(stream, None)) is not None:
                await self._apply_event(event)
                has_status = not event.HasField("artifact_update")
                is_settled = has_status and self.task.status.state in SETTLED_STATES
            # A response that is read to its end returns its connection to the pool.
            with suppress(TimeoutError, A2AError):
                async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
                    await anext(stream, None)
        except A2AError as error:
            if not isinstance(error.__cause__, httpx2.RemoteProtocolError | httpx2.ReadError):
                raise
            self.task.status.Clear()  # The connection was lost, so the state is unknown.
        finally:
            await self.aclose()

    async def _apply_event(self, event: types.StreamResponse) -> None:
        task = self.task
        match event.WhichOneof("payload"):
            case "task":
                task.CopyFrom(event.task)
                for artifact in task.artifacts:
                    await self._emit_text(artifact, append=False)
            case "message":
                task.status.state = types.TaskState.TASK_STATE_COMPLETED
                task.status.message.CopyFrom(event.message)
            case "status_update":
                task.id = task.id or event.status_update.task_id
                task.status.CopyFrom(event.status_update.status)
            case "artifact_update":
                update = event.artifact_update
                task.id = task.id or update.task_id
                append_artifact_to_task(task, update)
                await self._emit_text(update.artifact, append=update.append)
        if task.status.state == types.TaskState.TASK_STATE_COMPLETED and not task.artifacts:
            await self._emit_text(types.Artifact(parts=task.status.message.parts), append=False)

    async def _emit_text(self, artifact: types.Artifact, *, append: bool) -> None:
        chunks = self._emitted_chunks.setdefault(artifact.artifact_id, [])
        text = join_text(artifact.parts)
        if not append:
            previous, chunks[:] = "".join(chunks), [text]
            # A data part that replaces streamed text is the same answer, parsed.
            is_parsed = previous and any(part.HasField("data") for part in artifact.parts)
            text = "" if is_parsed else text.removeprefix(previous)
        else:
            chunks.append(text)
        if text:
            await self._emit(TextDelta(text))

    def _create_outcome(self) -> TaskOutcome:
        status = self.task.status
        groups = [status.message.parts]
        if status.state == types.TaskState.TASK_STATE_COMPLETED and self.task.artifacts:
            groups = [artifact.parts for artifact in self.task.artifacts]
        text = "\n\n".join(filter(None, map(join_text, groups)))
        files = [p for parts in groups for p in decode_parts(parts) if not isinstance(p, Text)]
        return {
            "state": types.TaskState.Name(status.state),
            "message": codec.encode(Message.assistant(text, *files)),
            "pending": [asdict(call) for call in decode_pending_calls(status.message)],
        }
