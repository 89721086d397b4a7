"""One chat: its controller, and the reply that runs apart from any connection."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

from agentskit.core import (
    AgentsKitError,
    ChatController,
    ChatMemory,
    ChatState,
    ConflictError,
    Message,
    PendingCall,
    Runtime,
)
from agentskit.core.steps import logger

from ._answers import AnswerPolicy
from ._client_views import ClientViews
from ._ids import approvals, turns
from ._input import Action, ActionOptions, Answer, Decide, Say, bad_request
from ._listing import create_listing_metadata
from ._reply import Reply
from ._runtime import RequestRuntime
from ._state import shared_state
from ._users import User

Work = Callable[[], Awaitable[None]]


class Chat:
    """Takes one action at a time, and refuses one that does not fit with `ConflictError`."""

    def __init__(
        self, runtime: Runtime[Any], session: str, memory: ChatMemory | None, policy: AnswerPolicy
    ) -> None:
        self._policy = policy
        self._shared_state: dict[str, Any] = {}
        self._runtime = RequestRuntime(runtime)
        self._controller = ChatController(
            cast("Runtime[Any]", self._runtime), session=session, memory=memory
        )
        self._lock = asyncio.Lock()
        self._views = ClientViews()
        self._error: Exception | None = None
        self._task: asyncio.Task[None] | None = None
        self._abandon_after: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.reply: Reply | None = None
        self.updated_at = 0.0

    @property
    def state(self) -> ChatState:
        """The controller's state, with the last action's error, which a `load` would clear."""
        return self._controller.state._replace(error=self._error)

    @property
    def running(self) -> bool:
        """Whether a reply is being written."""
        return self._task is not None

    @property
    def busy(self) -> bool:
        """Whether it is running, or in the middle of a request."""
        return self.running or self._lock.locked()

    @property
    def is_waiting(self) -> bool:
        """Whether the turn runs in another process, or is paused with nothing to decide."""
        turn = self._runtime.open_turn
        is_open = turn and turn.status in {"paused", "running"}
        return bool(is_open and not (self.state.pending or self.running))

    @property
    def status(self) -> str:
        """The `status` of `GET /api/chat/{id}`."""
        if self.running:
            return "streaming"
        if self._error:
            return "error"
        return "waiting" if self.is_waiting else "stopped" if self.unfinished else self.state.status

    @property
    def unfinished(self) -> bool:
        """Whether the last turn failed or was stopped."""
        return self.state.has_open_turn and not (
            self.state.pending or self.running or self.is_waiting
        )

    async def act(self, action: Action, options: ActionOptions) -> Reply:
        """Start on `action`, and return once its reply has begun."""
        async with self._lock:
            if self.reply and self.running:
                # Clients stop by hanging up, so one that has hung up and speaks again has stopped.
                if not self.reply.abandoned or isinstance(action, Decide):
                    raise ConflictError("A reply is still being written. Wait for it, or stop it.")
                await self._interrupt()
            await self._refresh()
            reply, work = await self._plan(action, options.user)
            self._abandon_after, self.reply, self._error = options.abandon_after, reply, None
            self._apply_options(options)
            reply.track_state(self._shared_state)
            self._task = asyncio.create_task(self._run(reply, work))
            unsubscribe = self._controller.subscribe(reply.follow)
            self._task.add_done_callback(partial(self._finish, reply, unsubscribe))
        await reply.begun.wait()
        if isinstance(action, Say):
            self._views.record_request(action, reply.id)
        return reply

    async def steer(self, message: Message, user: User) -> None:
        """Add `message` to the turn that is under way, here or in another process."""
        await self.refresh()
        if self.reply and self.running:
            await self.reply.begun.wait()
        elif not (self.is_waiting or self.state.pending):
            raise ConflictError("No turn is under way. Send the message as a new one.")
        self._runtime.options = {"context": user.context}
        await self._controller.steer(message)

    async def refresh(self) -> None:
        """Take in what other processes have stored."""
        async with self._lock:
            await self._refresh()

    def last_reply(self) -> Reply | None:
        """The reply that is running, or else the last turn as it stands."""
        if self.running or not (starts := turns(self.state.messages)):
            return self.reply
        reply = self._reply_to(max(starts.values()), known=True)
        reply.stopped = self.unfinished
        reply.finish(self.state)
        return reply

    @contextmanager
    def reading(self, reply: Reply, wake: Callable[[], object]) -> Iterator[None]:
        """Have `wake` called whenever the reply changes."""
        reply.readers.add(wake)
        reply.abandoned = False
        if reply is self.reply:
            self._cancel_timer()
        try:
            yield
        finally:
            reply.readers.remove(wake)
            reply.abandoned = not (reply.readers or reply.done)
            if reply.abandoned and self._abandon_after is not None:
                self._timer = asyncio.get_running_loop().call_later(
                    self._abandon_after, self._cancel
                )

    async def stop(self) -> None:
        """End the turn, and withdraw any call that waits for approval."""
        async with self._lock:
            await self._interrupt()
            await self._refresh()
            await self._controller.stop()
            self._error = self._controller.state.error or self._error

    async def delete(self) -> None:
        """Stop, and delete the conversation."""
        async with self._lock:
            await self._interrupt()
            await self._controller.clear()
            self.reply, self._error, self._views = None, None, ClientViews()

    async def close(self) -> None:
        """End what lives in this process. A run that is paused in a journal stays there."""
        await self._interrupt()
        if self.state.pending and not await self._runtime.paused(self._controller.session):
            with suppress(ConflictError):  # Another process has decided it.
                await self._controller.stop()

    def _apply_options(self, options: ActionOptions) -> None:
        runtime, self.updated_at = self._runtime, time.time()
        runtime.options, runtime.metadata = {"context": options.user.context}, options.metadata
        runtime.open_turn = None
        if not any(message.run_id for message in self.state.messages):
            runtime.metadata = {
                **options.metadata,
                **create_listing_metadata(self._controller.session),
            }
        if options.state is not None:
            # In place, since a run that waits for approval in this process still refers to it.
            self._shared_state.clear()
            self._shared_state.update(options.state)

    async def _refresh(self) -> None:
        if self.running:
            return
        previous = self.state
        await self._controller.load()
        run = self._runtime.open_turn
        if run and run.status == "completed" and self.state.has_open_turn:
            await self._controller.retry()  # A worker or an operator completed it; this stores it.
        if (self.state.messages, self.state.pending) != (previous.messages, previous.pending):
            self._error = None

    async def _plan(self, action: Action, user: User) -> tuple[Reply, Work]:
        messages, controller = self.state.messages, self._controller
        last = max((i for i, message in enumerate(messages) if message.role == "user"), default=0)
        if isinstance(action, Decide):
            if answers := self._policy.match_answers(action, approvals(self.state)):
                return await self._plan_decisions(answers, user, last)
            if action.after_error and self.unfinished:
                return await self._plan(action.after_error, user)
            if not action.answers:
                raise bad_request("No client-side tool waits for that result. Send a message.")
            raise ConflictError("That call is not waiting; it may have been decided already.")
        if self.state.pending:
            raise ConflictError("A call waits for approval. Approve it, deny it, or stop the turn.")
        if self.is_waiting:
            raise ConflictError(
                "The last turn runs elsewhere, or waits for a timer or a signal. Wait, or stop it."
            )
        if not isinstance(action, Say):
            if not self.unfinished:
                raise ConflictError("There is nothing to retry. Send a user's message.")
            return self._plan_retry(last)
        index, message = self._views.find_replaced_index(action, messages), action.message
        repeated = self.unfinished and messages[last].parts == message.parts
        if repeated and (action.mode == "repeat" or index == last):
            return self._plan_retry(last)
        if index is None:
            messages += self.state.queued  # The new turn carries them.
            index, work = len(messages), partial(controller.send, message)
        else:
            if action.mode == "regenerate" and messages[index].parts == message.parts:
                message = messages[index]  # A stop then restores its stored answer.
            work = partial(controller.edit, index, message)
        return Reply((*messages[:index], message)), work

    def _plan_retry(self, last: int) -> tuple[Reply, Work]:
        reply = self._reply_to(last)
        reply.retried = True
        return reply, self._controller.retry

    async def _plan_decisions(
        self, answers: Sequence[tuple[PendingCall, Answer]], user: User, last: int
    ) -> tuple[Reply, Work]:
        steps = [
            (call, await self._policy.plan_answer(self._controller, user, call, answer))
            for call, answer in answers
        ]
        reply = self._reply_to(last, known=True)
        reply.decided = {call.id: answer.kind != "deny" for call, answer in answers}
        reply.known_pending = approvals(self.state)
        return reply, partial(self._decide, steps)

    def _reply_to(self, index: int, *, known: bool = False) -> Reply:
        messages = self.state.messages
        return Reply(messages[: index + 1], messages[index + 1 :] if known else ())

    async def _decide(self, steps: Sequence[tuple[PendingCall, Work]]) -> None:
        for call, apply_answer in steps:
            # Each answer may let the run go on, and a later call could reuse an id.
            if call in self.state.pending:
                await apply_answer()

    async def _run(self, reply: Reply, work: Work) -> None:
        changed = asyncio.Event()
        shared_state.set(self._shared_state)
        try:
            await work()
            # Without a journal the controller returns at the first question, while other calls
            # still run. A client cannot answer until each has a result or a question of its own.
            unsubscribe = self._controller.subscribe(lambda _: changed.set())
            try:
                while self.state.pending and not reply.awaits_only(self.state.pending):
                    await changed.wait()
                    changed.clear()
            finally:
                unsubscribe()
        except asyncio.CancelledError:
            with suppress(ConflictError):
                await self._controller.stop()
            raise

    def _finish(self, reply: Reply, unsubscribe: Callable[[], None], task: Any) -> None:
        unsubscribe()
        self._cancel_timer()
        self._task, reply.stopped = None, task.cancelled()
        self._error = self._controller.state.error
        reply.finish(self.state, None if reply.stopped else task.exception())
        if reply.error:
            session = self._controller.session
            # Our own errors say what went wrong; only the others need their traceback.
            trace = None if isinstance(reply.error, AgentsKitError) else reply.error
            logger.error("The reply in %s failed: %r", session, reply.error, exc_info=trace)

    async def _interrupt(self) -> None:
        if task := self._task:
            self._cancel()
            await asyncio.wait([task])

    def _cancel(self) -> None:
        if self._task and not self._task.cancelling():  # A second one would cut the clean-up short.
            self._task.cancel()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
