"""A run that executes in this process, independently of the requests that follow it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Any

from a2a.server.events import Event
from a2a.types import TaskState
from opentelemetry import context, propagate, trace

from agentskit.core import ConflictError, RunStarted, RunStream, StepStarted, TextDelta
from agentskit.core.steps import logger

from ._parts import create_text_part
from ._store import TaskStore
from ._tasks import TaskView


class Execution:
    """Consumes a run's stream, and keeps its task's state for any number of subscribers.

    Subscribers read shared state and have no queue, so a slow one gets larger chunks and never
    delays the run.

    Attributes:
        rejection: The error that the runtime raised before its first event.
    """

    def __init__(
        self, view: TaskView, stream: RunStream[Any], store: TaskStore, headers: Mapping[str, str]
    ) -> None:
        self.view = view.with_state(TaskState.TASK_STATE_WORKING)
        self.rejection: Exception | None = None
        self._store = store
        self._chunks: list[str] = []  # The text of the current reply; replaced for each reply.
        self._has_started = self._has_ended = False
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(self._consume_stream(stream, headers))
        self.task.add_done_callback(self._handle_end)

    async def wait_until_started(self) -> None:
        """Return once the run is stored, or has ended."""
        while not (self._has_started or self._has_ended):
            await self._changed.wait()

    async def iter_updates(self) -> AsyncIterator[Event]:
        """The updates to the task's answer, from its first chunk until the run ends."""
        chunks, sent_count = self._chunks, 0
        while not self._has_ended:
            if chunks is not self._chunks:
                chunks, sent_count = self._chunks, 0
            if sent_count == len(chunks):
                await self._changed.wait()
                continue
            part = create_text_part("".join(chunks[sent_count:]))
            append, sent_count = sent_count > 0, len(chunks)
            yield self.view.create_answer_update([part], append=append)
        if answer := self.view.answer:
            text, sent_text = answer[0].text, "".join(chunks[:sent_count])
            if (
                append := bool(sent_text)
                and text.startswith(sent_text)
                and not answer[0].media_type
            ):
                answer = [create_text_part(text.removeprefix(sent_text)), *answer[1:]]
            yield self.view.create_answer_update(answer, append=append)

    async def _consume_stream(self, stream: RunStream[Any], headers: Mapping[str, str]) -> None:
        _continue_trace(headers)
        try:
            async with stream:
                async for event in stream:
                    self._handle_event(event)
                self.view = self.view.with_result(await stream.result())
        except Exception as error:
            if not self._has_started:
                self.rejection = error
                return
            if not isinstance(error, ConflictError):
                logger.error("The A2A task %r failed.", self.view.id, exc_info=error)
            # A plain conflict means that another process took the run over.
            if type(error) is not ConflictError:
                self.view = self.view.with_error(error)
        self._store.save_task(self.view)

    def _handle_event(self, event: object) -> None:
        if isinstance(event, TextDelta):
            self._chunks.append(event.text)
        elif isinstance(event, StepStarted):
            self._chunks = []
        elif isinstance(event, RunStarted) and not event.resumed:
            self.view = replace(self.view, request=event.messages[0])
        if not self._has_started:
            self._has_started = True
            self._store.save_task(self.view)
        self._notify_subscribers()

    def _handle_end(self, _: object) -> None:
        self._has_ended = True
        self._notify_subscribers()

    def _notify_subscribers(self) -> None:
        self._changed.set()
        self._changed.clear()


def _continue_trace(headers: Mapping[str, str]) -> None:
    """Make the caller's span current in this task, unless a span of its trace is recording."""
    extracted = propagate.extract(headers)
    remote, current = trace.get_current_span(extracted).get_span_context(), trace.get_current_span()
    is_continued = current.is_recording() and current.get_span_context().trace_id == remote.trace_id
    if remote.is_valid and not is_continued:
        context.attach(extracted)
