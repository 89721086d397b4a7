"""The state of one chat, free of any user interface."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from os import urandom
from typing import Any, Literal, NamedTuple

from ._errors import ConfigError, ConflictError, ProviderError, StorageError
from ._events import (
    ChatTurn,
    Event,
    MessageReceived,
    PendingCall,
    RunResult,
    RunStarted,
    StepStarted,
)
from ._messages import Message
from ._protocols import Adapter, ChatMemory, Log, Runtime
from ._requests import Done, ReasoningDelta, TextDelta
from ._runtime import AdapterRuntime
from ._stream import RunStream
from .loop import Turn
from .steps import logger


class ChatState(NamedTuple):
    """Everything that a view of a chat shows, at one instant.

    Attributes:
        messages: The finished messages. The tuple stays the same object while a reply streams.
        text: The reply that is streaming, so far.
        reasoning: That reply's reasoning, so far.
        pending: The calls that wait for `approve`, `deny` or `resolve`.
        error: Why the last run failed; `retry` continues from there.
        result: The result of the last run that completed or paused, with its usage and sources.
        event: The event behind this state, if any, for views that update in place.
        has_open_turn: As of the last action, `messages` ends with a turn that is not stored yet:
            it is paused, or it failed or was stopped and `retry` continues it.
        queued: The messages from `steer` that the model has yet to see. They follow `messages`.
    """

    status: Literal["idle", "streaming", "paused", "error"] = "idle"
    messages: tuple[Message, ...] = ()
    text: str = ""
    reasoning: str = ""
    pending: tuple[PendingCall, ...] = ()
    error: Exception | None = None
    result: RunResult[Any] | None = None
    event: Event | None = None
    has_open_turn: bool = False
    queued: tuple[Message, ...] = ()


class ChatController:
    """Drives one conversation with a `Runtime` or a bare adapter.

    Each action returns once the chat needs the user again. A failed run does not raise: it shows
    in the state. A stopped or failed turn stays in view, and is stored with the next success; if
    the runtime is durable, it survives a restart too. Only a message that the runtime refuses, as
    an input guard does, leaves the view.

    Args:
        session: The conversation's id; a new one by default.
        context: Who is chatting; see `RunOptions`.
        memory: Where to keep the conversation, unless the runtime has a memory of its own.
        **options: For a bare adapter: `system_prompt`, `tools`, `retriever`, `observers` and
            `max_steps`.
    """

    def __init__(
        self,
        runtime: Runtime[Any] | Adapter,
        *,
        session: str | None = None,
        context: Any = None,
        memory: ChatMemory | None = None,
        **options: Any,
    ) -> None:
        self._runtime: Any = runtime
        if not hasattr(self._runtime, "resume"):
            self._runtime = AdapterRuntime(self._runtime, **options)
        elif options or (memory and self._runtime.memory):  # type: ignore[union-attr]
            raise ConfigError("Pass these options to Agent(...).")
        self.session = session or urandom(16).hex()
        self.state = ChatState()
        self._context = context
        self._memory: ChatMemory | None = memory or self._runtime.memory
        self._replace_history(Log())
        # The turn's run, while the runtime holds it and nothing executes it here.
        self._open_run: RunResult[Any] | None = None
        # What was in view before a new turn, until the runtime has accepted that turn.
        self._previous: tuple[tuple[Message, ...], Turn] | None = None
        self._task: asyncio.Task[None] | None = None
        self._subtask: asyncio.Task[Any] | None = None
        self._is_started = self._is_stopping = False
        self._needs_user = asyncio.Event()
        self._answers: dict[str, asyncio.Future[bool | str]] = {}
        self._subscribers: list[Callable[[ChatState], object]] = []

    def _replace_history(self, stored: Log[Message]) -> None:
        """Show `stored`, with no turn after it."""
        # The part of `_stored` that is in view. An edit hides the rest, and deletes it only
        # once the new turn has succeeded.
        self._history: tuple[Message, ...] = stored
        self._stored = stored
        self._turn = Turn("", [])
        self._queued: list[Message] = []

    def subscribe(self, subscriber: Callable[[ChatState], object]) -> Callable[[], None]:
        """Call `subscriber` with each new state. Returns the function that unsubscribes it."""
        self._subscribers.append(subscriber)
        return lambda: self._subscribers.remove(subscriber)

    async def load(self) -> None:
        """Show the stored history, and the session's turn that is paused or did not finish."""
        state = self.state
        if not self._task:
            session = await self._load_session()
            if self.state is state:  # Otherwise another action has overtaken this one.
                self._apply_session(*session)
                self._publish_idle()

    async def send(self, message: str | Message) -> None:
        """Say something. While a reply or a decision is outstanding, raises `ConflictError`."""
        await self._run_action(self._start_turn, None, message)
        if self._open_run and not self._is_started and isinstance(self.state.error, ConflictError):
            raise self.state.error

    async def steer(self, message: str | Message) -> None:
        """Add a message to the turn that is under way, for the model's next call.

        If no run can take it now, this raises `ConflictError`: `send` it once the chat is idle.
        """
        if not hasattr(self._runtime, "send_message") or not (
            self._is_started if self._task else self._open_run
        ):
            raise ConflictError("The turn is not running.")
        message = Message.user(message) if isinstance(message, str) else message
        self._queued += [message]
        self._publish()
        try:
            await self._runtime.send_message(self._turn.run_id, message, context=self._context)
        except Exception:
            self._queued = [item for item in self._queued if item is not message]
            self._publish()
            raise

    async def edit(self, index: int, message: str | Message) -> None:
        """Replace the user's message at `state.messages[index]`, and everything after it."""
        if self.state.messages[index].role != "user":
            raise ConfigError("The message is not a user message.")
        await self._run_action(self._start_turn, index, message)

    async def regenerate(self) -> None:
        """Answer the user's last message afresh. Tools that the model calls again run again."""
        for index, message in reversed(list(enumerate(self.state.messages))):
            if message.role == "user":
                await self.edit(index, message)
                return

    async def retry(self) -> None:
        """Continue a failed or stopped turn, keeping its finished tool calls."""
        await self._run_action(self._retry_turn)

    async def approve(self, call_id: str) -> None:
        """Let a pending call run."""
        await self._answer_call(call_id, True, approve=[call_id])

    async def deny(self, call_id: str, reason: str = "") -> None:
        """Refuse a pending call; the model is told the reason."""
        await self._answer_call(call_id, reason, deny={call_id: reason})

    async def resolve(self, call_id: str, result: Any) -> None:
        """Supply the result of a pending call. A `ToolError` reports a failure."""
        await self._answer_call(call_id, [result], results={call_id: result})

    async def stop(self) -> None:
        """End the turn. Finished results and text so far stay; open calls become interrupted."""
        if self._task:
            # A second cancellation would cut the run's clean-up short.
            if not self._is_stopping:
                self._is_stopping = True
                if self._subtask:
                    self._subtask.cancel()
                self._publish(status="streaming", pending=())
            await asyncio.wait([self._task])
        elif self._open_run:
            self._start_action(self._reload())
            await self.stop()

    async def clear(self) -> None:
        """Stop, and delete the conversation, with anything that is sent before this returns."""
        await self.stop()
        state = self.state
        if hasattr(self._runtime, "erase_data"):
            await self._runtime.erase_data(session=self.session)
        if self._memory:
            await self._memory.clear(self.session)
        if self._task or self.state is not state:  # Another action has come in between.
            await self.clear()
        else:
            self._replace_history(Log())
            self._open_run = None
            self._publish_idle()

    async def _start_turn(self, index: int | None, message: str | Message) -> None:
        """Start a run that replaces the view from `index` on, or else extends it."""
        try:
            if index is None:
                await self._run_task(self._reload())
            if self._open_run and (self._open_run.pending or self._open_run.status == "running"):
                raise ConflictError("Stop the last turn first, or approve or deny its calls.")
            # The new run carries the open turn's messages, so its old run must never continue.
            if self._open_run:
                await self._cancel_run()
                if index is None:
                    await self._reload()
        finally:
            # The message stays in view even if a store is unavailable.
            self._turn.messages += self._queued
            self._queued = []
            messages = (*self._history, *self._turn.messages)[:index]
            self._previous = self._history, self._turn
            self._history = self._history[: len(messages)]
            message = Message.user(message) if isinstance(message, str) else message
            self._turn = Turn(urandom(16).hex(), [*messages[len(self._history) :], message])
        is_edit = len(self._history) < len(self._stored)
        if is_edit and (await self._load_history()).version != self._stored.version:
            raise ConflictError("The session has changed. Load it, and edit again.")
        await self._run_turn(
            self._runtime.stream,
            [*self._turn.messages],
            session=self.session,
            run_id=self._turn.run_id,
            approver=self._get_answer,
            chat_turn=ChatTurn(self._stored.version, len(self._history) if is_edit else None),
        )

    async def _retry_turn(self) -> None:
        await self._run_task(self._reload())
        if self._open_run and self._open_run.status not in {"limited", "cancelled"}:
            await self._run_turn(self._runtime.resume_stream, self._turn.run_id)
        elif self._turn.messages:
            *messages, message = (*self._history, *self._turn.messages, *self._queued)
            if message.role == "assistant":  # The text of a stopped reply is written anew.
                message = messages.pop()
            await self._start_turn(len(messages), message)

    async def _cancel_run(self) -> None:
        if self._open_run and self._open_run.status not in {"completed", "cancelled"}:
            await self._runtime.cancel(self._open_run.run_id)
        self._open_run = None

    async def _answer_call(self, call_id: str, answer: Any, **options: Any) -> None:
        """Answer a run that is waiting in `_get_answer`, or resume one that has paused.

        `answer` is `True`, the reason for a denial, or a list that holds the call's result.
        """
        pending = tuple(call for call in self.state.pending if call.id != call_id)
        if pending == self.state.pending:
            raise ConflictError(f"The call {call_id!r} is not pending.")
        if self._task:
            self._answers.pop(call_id).set_result(answer)
            self._publish(status="paused" if pending else "streaming", pending=pending)
            if pending:
                return
        else:
            self._start_action(
                self._run_turn(self._runtime.resume_stream, self._turn.run_id, **options)
            )
        await self._wait_for_result()

    async def _get_answer(self, call: PendingCall) -> bool | str:
        self._answers[call.id] = asyncio.Future()
        self._publish(status="paused", pending=(*self.state.pending, call))
        self._needs_user.set()
        return await self._answers[call.id]

    async def _run_action(
        self, action: Callable[..., Coroutine[Any, Any, None]], *args: Any
    ) -> None:
        if self._task or self.state.pending:
            raise ConflictError("Stop the last turn first, or approve or deny its calls.")
        self._start_action(action(*args))
        await self._wait_for_result()

    def _start_action(self, action: Coroutine[Any, Any, None]) -> None:
        self._is_started = self._is_stopping = False
        self._task = asyncio.create_task(self._finish_action(action))
        self._publish(status="streaming", pending=(), error=None)

    async def _wait_for_result(self) -> None:
        self._needs_user.clear()
        try:
            await self._needs_user.wait()
        except asyncio.CancelledError:
            await self.stop()
            raise

    async def _finish_action(self, action: Coroutine[Any, Any, None]) -> None:
        error = None
        try:
            await action
        except asyncio.CancelledError:
            pass
        except Exception as cause:
            error = cause
            # A message that a guard has refused would be refused again with each later one.
            if self._previous and not isinstance(error, (ConfigError, ProviderError, StorageError)):
                self._history, self._turn = self._previous
            # Another process has ended or taken the run, and may store its messages in a new one.
            if self._is_started and isinstance(error, ConflictError) and error.run_id:
                self._replace_history(self._stored)
        try:
            # Even a stopped turn may have been stored in time, unless it never started.
            if error or not (
                self._previous or (self._open_run and self._open_run is self.state.result)
            ):
                await self._reload()
            # A stopped regeneration that has no reply yet leaves the stored answer in view.
            if self._is_stopping and self._turn.messages and self._turn.messages[-1].run_id:
                await self._cancel_run()
                self._replace_history(self._stored)
            if self._is_stopping and self._open_run and self._open_run.status != "failed":
                await self._cancel_run()
                await self._reload()
        except Exception as cause:
            error = error or cause
        if self.state.text and self._turn.messages:
            self._turn.messages += [Message.assistant(self.state.text)]
        self._task = self._subtask = self._previous = None
        self._publish_idle(error)
        self._needs_user.set()

    async def _run_turn(
        self, start: Callable[..., RunStream[Any]], task: Any, **options: Any
    ) -> None:
        """Show a run's events, and store its turn if the runtime has left that to this chat."""
        is_edit = len(self._history) < len(self._stored)
        history = self._history if is_edit or not self._runtime.memory else None
        result = await self._run_task(
            self._read_stream(start(task, context=self._context, history=history, **options))
        )
        self._publish(result=result, text="")
        if result.status == "paused":
            self._open_run = result
            return
        stored = await self._load_history()
        messages = [replace(message, run_id=result.run_id) for message in result.messages]
        if not self._memory:
            self._stored = Log([*self._history, *messages])
        elif all(message.run_id != result.run_id for message in stored):
            if is_edit:
                await self._memory.save(
                    self.session, [*self._history, *messages], expected=self._stored.version
                )
            else:
                await self._memory.append(self.session, messages, expected=stored.version)

    async def _run_task[T](self, run: Coroutine[Any, Any, T]) -> T:
        """`stop` cancels only this, so it never comes between a write and its bookkeeping."""
        self._subtask = asyncio.create_task(run)
        if self._is_stopping:
            self._subtask.cancel()
        return await self._subtask  # type: ignore[no-any-return]

    async def _read_stream(self, stream: RunStream[Any]) -> RunResult[Any]:
        async with stream:
            async for event in stream:
                self._apply_event(event)
            return await stream.result()

    async def _load_history(self) -> Log[Message]:
        return await self._memory.load(self.session) if self._memory else self._stored

    async def _reload(self) -> None:
        self._apply_session(*await self._load_session())

    async def _load_session(self) -> tuple[Sequence[RunResult[Any]], Log[Message]]:
        # In this order, a run that completes meanwhile is found in at least one of the two.
        runs = await getattr(self._runtime, "list_open_turns", self._runtime.paused)(self.session)
        return runs, await self._load_history()

    def _apply_session(self, runs: Sequence[RunResult[Any]], stored: Log[Message]) -> None:
        run_ids, turn = {message.run_id for message in stored}, self._turn
        if self._open_run or turn.run_id in run_ids:
            self._replace_history(stored)
        elif stored.version != self._stored.version:  # Otherwise a failed edit stays as it is.
            self._history = self._stored = stored
        self._open_run = None
        for run in runs:
            is_current = run.chat_turn and run.chat_turn.version == stored.version
            if run.run_id not in run_ids and (
                run.status != "completed" or (is_current and self._memory)
            ):
                self._open_run = run
                self._queued = [*run.queued]
                self._history = stored[: run.chat_turn.edit_index] if is_current else stored  # type: ignore[union-attr]
                # Only this chat has the text of a reply that was stopped.
                self._turn = turn
                if run.run_id != turn.run_id or len(turn.messages) <= len(run.messages):
                    self._turn = Turn(run.run_id, [*run.messages])
                return

    def _apply_event(self, event: Event) -> None:
        if isinstance(event, (TextDelta, ReasoningDelta)):
            field = "text" if isinstance(event, TextDelta) else "reasoning"
            text = getattr(self.state, field)
            # CPython extends a string in place if nothing else refers to it, so this is linear.
            self.state = self.state._replace(**{field: ""})  # type: ignore[arg-type]
            text += event.text
            self._publish(event, **{field: text})
        else:
            if isinstance(event, RunStarted):  # A guard may have rewritten the task.
                self._turn.messages = [*event.messages]
                self._previous = self._open_run = None
                self._is_started = True
            if isinstance(event, MessageReceived):
                self._queued = self._queued[1:]
            if isinstance(event, StepStarted | Done):
                self.state = self.state._replace(text="", reasoning="")
            self._turn.apply(event)
            self._publish(event, messages=(*self._history, *self._turn.messages))

    def _publish_idle(self, error: Exception | None = None) -> None:
        """Publish the state of a chat in which nothing is running."""
        pending = self._open_run.pending if self._open_run else ()
        if self._turn.messages and not pending:
            self._turn.interrupt(not_run=self._answers)
        self._answers.clear()
        self._publish(
            status="error" if error else "paused" if pending else "idle",
            messages=(*self._history, *self._turn.messages),
            text="",
            reasoning="",
            pending=pending,
            error=error,
            has_open_turn=bool(self._turn.messages),
        )

    def _publish(self, event: Event | None = None, **changes: Any) -> None:
        self.state = self.state._replace(event=event, queued=tuple(self._queued), **changes)
        for subscriber in tuple(self._subscribers):
            try:
                subscriber(self.state)
            except Exception:
                logger.exception("A subscriber failed.")
