"""Steering: a user's message that is sent to an unfinished run, and joins its turn.

The sender adds an `InboxEntry` to the run. Before its next model call, the run records the entry
as the step `message/<id>`. A run with an unread message cannot complete.
"""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agentskit.core import (
    ConfigError,
    ConflictError,
    InboxEntry,
    Journal,
    Message,
    MessageReceived,
    RunStarted,
    RunState,
    Text,
    ToolCall,
    ToolResult,
    codec,
)
from agentskit.core.loop import Turn
from agentskit.core.steps import logger

from ._guards import Blocked, guard_input
from ._handoffs import guard_transfer
from ._transcripts import restore_turn
from .durable import (
    LocalExecutor,
    OperationScope,
    Program,
    RunCancelled,
    RunLog,
    StepExecutor,
    StoredRun,
    get_program,
    load_run,
    operation,
)


async def receive_messages(executor: StepExecutor, turn: Turn) -> None:
    """Move the unread messages into `turn`, if the model is about to be called."""
    # A provider that has paused its reply must get that reply back as the last message.
    if turn.open_calls() or (turn.finish == "pause" and turn.messages[-1].role == "assistant"):
        return
    agent = executor.program.target.agent
    while unread := executor.log.unread_messages:
        key, entry = next(iter(unread.items()))
        messages: Sequence[Message] = (codec.decode(entry.value["message"]),)
        guarded_by = entry.value.get("guarded_by", agent.name)
        if guarded_by != agent.name and any(guard.input for guard in agent.guards):
            try:
                if guarded_by and executor.program.target.handoff_graph:
                    # A handoff has come in between. The first agent's guards have been applied.
                    messages = await executor.run_operation(guard_transfer, agent.name, messages)
                else:  # The sender lacked the agent's code.
                    messages = await executor.run_operation(guard_input, messages)
            except Blocked as error:
                logger.warning("A message to the run %r was blocked: %s", turn.run_id, error)
                # The sender has returned, so it learns of this from the turn, as the model does.
                messages = (Message.user(f"[The user's message was blocked. {error}]"),)
        received = executor.record(key, MessageReceived(messages[0]))
        turn.apply(received)
        await executor.emit(received)


async def send_message(program: Program, run_id: str, message: str | Message, context: Any) -> None:
    """See `Agent.send_message`."""
    if program.journal:
        stored = await load_run(program, run_id)
    else:
        executor = _get_live_run(program, run_id)
        stored = StoredRun(RunState(run_id, session=executor.info.session), executor.log)
        context = executor.get_context() if context is None else context
    entry = await create_message_entry(program, stored, message, context)
    await _create_sender(program, stored.state, context).run_operation(deliver_message, entry)


async def create_message_entry(
    program: Program, stored: StoredRun, message: str | Message, context: Any
) -> InboxEntry:
    """The inbox entry of `message`, as the input guards leave it."""
    messages: tuple[Message, ...] = (_validate_message(message),)
    guarded_by = None
    if program.has_input_guards:
        if context is None and "context" in stored.log.option_names:
            raise ConfigError(
                f"The run {stored.state.run_id!r} was given context=, which its input guards "
                "read. Pass it to send_message too."
            )
        sender = _create_sender(program, stored.state, context)
        if (turn := restore_turn(stored.log)).steps:
            sender.history = turn.messages  # It says which agent has the conversation.
        messages = await program.guard_task(sender, messages)
        guarded_by = sender.program.target.agent.name
    value = {"message": codec.encode(messages[0]), "guarded_by": guarded_by}
    return InboxEntry("message", os.urandom(8).hex(), value, time=time.time())


def check_accepts_messages(stored: StoredRun) -> None:
    """Raise `ConflictError` if the run will never call the model again."""
    run_id, status = stored.state.run_id, stored.state.status
    if status == "completed":
        raise create_completed_error(run_id)
    if stored.log.is_cancelled or stored.log.is_undone(status):
        raise RunCancelled(f"The run {run_id!r} was cancelled, so the message was not delivered.")


def create_completed_error(run_id: str) -> ConflictError:
    """The error for a message that has come too late."""
    return ConflictError(
        f"The run {run_id!r} has completed, so the message was not delivered. Start a new run "
        "with it."
    )


@operation
async def deliver_message(scope: OperationScope[Any], entry: InboxEntry) -> None:
    """Add `entry` to the inbox of the scope's run, unless that run has ended."""
    program, run_id = get_program(scope.target.agent), scope.run.run_id
    if program.journal:
        return await _append_entry(program, program.journal, run_id, entry)

    async def deliver() -> None:
        _get_live_run(program, run_id).receive_input(entry)

    loop = _get_live_run(program, run_id).loop
    if loop is asyncio.get_running_loop():
        return await deliver()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(deliver(), loop))


async def _append_entry(program: Program, journal: Journal, run_id: str, entry: InboxEntry) -> None:
    """The append is conditional, as is the run's last one, so exactly one of the two comes first.

    `append_input` would also succeed after the run's end, and would wake a paused run.
    """
    while True:
        stored = await load_run(program, run_id)
        if entry in stored.log.inbox:  # The store's acknowledgement was lost.
            return
        check_accepts_messages(stored)
        with suppress(ConflictError):
            await journal.append(stored.state, [entry], expected=stored.version)
            return


def _get_live_run(program: Program, run_id: str) -> StepExecutor:
    executor = (program.live_runs or {}).get(run_id)
    if executor is None or executor.has_ended:
        raise ConflictError(
            f"The agent {program.name!r} is not executing a run {run_id!r}, so the message was not "
            "delivered. The run has completed, has not started, or is in another process, which "
            "only an agent with a journal= can reach."
        )
    return executor


def _create_sender(program: Program, state: RunState, context: Any) -> StepExecutor:
    """An executor that runs operations in the scope of the run, and records nothing."""
    stored = StoredRun(state, RunLog(RunStarted(state.run_id, ())))
    return LocalExecutor(program, None, stored, {"context": context}, {}, None)


def _validate_message(message: object) -> Message:
    message = Message.user(message) if isinstance(message, str) else message
    if not isinstance(message, Message) or message.role != "user" or _has_tool_parts(message.parts):
        raise ConfigError("send_message takes a string, or a Message.user(...) without tool parts.")
    if all(isinstance(part, Text) and not part.text.strip() for part in message.parts):
        raise ConfigError("The message is empty. Pass text or an attachment to send_message.")
    return Message("user", message.parts)


def _has_tool_parts(parts: Sequence[object]) -> bool:
    return any(isinstance(part, ToolCall | ToolResult) for part in parts)
