"""Starting a top-level run in this process, and resuming one from its journal."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import (
    ConfigError,
    ConflictError,
    Emit,
    Message,
    ResumeOptions,
    RunFinished,
    RunOptions,
    RunResult,
    RunStarted,
    RunState,
    Task,
)
from agentskit.core.loop import Turn

from ._compatibility import check_recorded_calls
from ._decisions import Decision, check_decisions, check_edits_accepted, parse_decisions
from ._executor import Program, RunCancelled
from ._gate import EffectGate
from ._local import LocalExecutor
from ._log import RunLog
from ._storage import StoredRun, get_journal, hash_task, load_run

# Without any other option, a resumed run would silently act for no one, use another provider,
# follow other instructions, spend more, read other documents or approve by another rule.
_OPTIONS_NOT_REQUIRED_AGAIN = {
    *RunOptions.__optional_keys__,
    *ResumeOptions.__optional_keys__,
    "observers",
} - {"context"}
_OPTIONS_DISABLED_BY_NONE = ("retriever", "on_confirm")


def create_start_event(task: Task, options: Mapping[str, Any]) -> RunStarted:
    """A run's first event. Tool calls in the task are closed, since only the model may make one."""
    if not isinstance(session := options.get("session"), str | None):
        raise ConfigError(f"A session id is a string. Pass session=str({session!r}).")
    metadata = options.get("metadata") or {}
    if not isinstance(metadata, Mapping) or not all(
        isinstance(item, str) for pair in metadata.items() for item in pair
    ):
        raise ConfigError(f"metadata={metadata!r} must map strings to strings.")
    value = Message.user(task) if isinstance(task, str) else task
    messages = list(value) if isinstance(value, Sequence) else [value]
    if not messages or not all(isinstance(message, Message) for message in messages):
        raise ConfigError("A task is a string, a Message, or a list of at least one Message.")
    turn = Turn(options.get("run_id") or os.urandom(16).hex(), messages)
    turn.interrupt()
    history, chat_turn = options.get("history"), options.get("chat_turn")
    option_names = _list_unstored_options(options)
    if history is not None and chat_turn:
        # Storing a chat's history with each turn would make the journal quadratic in its length.
        history, option_names = None, (*option_names, "history")
    history = None if history is None else tuple(history)
    return RunStarted(turn.run_id, tuple(turn.messages), False, history, option_names, chat_turn)


async def start_run(
    program: Program, task: Any, options: Mapping[str, Any], listener: Emit | None = None
) -> RunResult[Any]:
    """Run a new task, or continue the run that already has its `run_id`."""
    stored = await _open_run(program, task, options)
    if stored.records:
        return await continue_run(program, stored, options, listener)
    if program.can_reopen:  # Its `run` takes decisions, and a new run has nothing pending.
        check_decisions(parse_decisions(options), {})
    executor = LocalExecutor(program, program.journal, stored, options, {}, listener)
    if program.journal or program.live_runs is None:
        return await executor.execute()
    program.live_runs[stored.state.run_id] = executor
    try:
        return await executor.execute()
    finally:
        program.live_runs.pop(stored.state.run_id, None)


async def submit_run(program: Program, task: Any, options: Mapping[str, Any]) -> str:
    """Store a new task for a worker to start, unless its `run_id` is stored already."""
    journal, stored = get_journal(program), await _open_run(program, task, options)
    if not stored.records:
        started = await guard_start_event(program, stored.state, stored.log.started, options)
        now = time.time()
        state = replace(
            stored.state,
            status="queued",
            name=program.name,
            kind=program.kind,
            updated_at=now,
            wake_at=now,
        )
        try:
            await journal.append(
                state, [replace(started, key="submit", time=now)], expected=stored.version
            )
        except ConflictError:
            await _open_run(program, task, options)  # The same request has come twice at once.
    return stored.state.run_id


async def resume_run(
    program: Program, run_id: str, options: Mapping[str, Any], listener: Emit | None = None
) -> RunResult[Any]:
    """Continue the run `run_id` from the program's journal."""
    return await continue_run(program, await load_run(program, run_id), options, listener)


async def continue_run(
    program: Program,
    stored: StoredRun,
    options: Mapping[str, Any],
    listener: Emit | None = None,
    gate: EffectGate | None = None,
) -> RunResult[Any]:
    """Continue a loaded run. If that is refused, the run is unchanged."""
    decisions = parse_decisions(options)
    check_resumable(program, stored, decisions, options)
    if stored.state.status == "completed" and not program.can_reopen:
        result = stored.restore_result(program)
        if listener:
            await listener(RunStarted(result.run_id, result.messages, resumed=True))
            await listener(RunFinished(result))
        return result
    stored.log.option_names = check_unstored_options(stored, options)
    if stored.log.waiting and not gate:  # A worker has made this check.
        await check_recorded_calls(program, stored, decisions, options)
    result = await LocalExecutor(
        program, program.journal, stored, options, decisions, listener, gate=gate
    ).execute()
    check_edits_accepted(result, decisions)
    return result


def check_resumable(
    program: Program,
    stored: StoredRun,
    decisions: Mapping[str, Decision],
    options: Mapping[str, Any],
) -> None:
    """Raise if the run was cancelled or undone, a worker holds it, or a decision is stale."""
    if stored.log.is_undone(stored.state.status):
        raise RunCancelled(f"The run {stored.state.run_id!r} was undone. Start a new run instead.")
    if stored.log.is_cancelled and (stored.state.status != "completed" or program.can_reopen):
        run_id = stored.state.run_id
        raise RunCancelled(f"The run {run_id!r} was cancelled. Start a new run instead.")
    if not options.get("takeover"):
        stored.check_lease()
    check_decisions(decisions, stored.log.waiting)


def check_unstored_options(stored: StoredRun, options: Mapping[str, Any]) -> tuple[str, ...]:
    """The names of the `options` that cannot be stored. Raises if a required one is missing."""
    required_names, option_names = stored.log.option_names, _list_unstored_options(options)
    if "history" in required_names and options.get("history") is not None:
        option_names += ("history",)
    stored.check_options(option_names)
    return option_names


def check_option_names(options: Mapping[str, Any], method: str, accepted: Any) -> None:
    """Raise unless each of `options` is a key of the `TypedDict` called `accepted`."""
    if unknown := options.keys() - accepted.__optional_keys__:
        name, other_method = min(unknown), "run" if method == "resume" else "resume"
        if name in (RunOptions if method == "resume" else ResumeOptions).__optional_keys__:
            raise ConfigError(f"{name}= is an option of `{other_method}` only.")
        names = sorted(accepted.__optional_keys__)
        raise ConfigError(f"{name!r} is not an option of `{method}`. Use one of {names}.")


async def _open_run(program: Program, task: Any, options: Mapping[str, Any]) -> StoredRun:
    """The stored run with this `run_id` and task, or else one that has not begun."""
    started, version = create_start_event(program.create_task(task), options), 0
    if options.get("run_id") and program.journal:
        state, records = await program.journal.load(started.run_id)
        if state:
            stored = StoredRun.parse(state, records, records.version)
            stored.check_owner(program)
            await check_same_task(program, stored, started, options)
            return stored
        version = records.version
    state = RunState(
        started.run_id,
        session=options.get("session"),
        metadata=dict(options.get("metadata") or {}),
        created_at=time.time(),
    )
    return StoredRun(state, RunLog(started), version=version)


async def guard_start_event(
    program: Program, state: RunState, started: RunStarted, options: Mapping[str, Any]
) -> RunStarted:
    """`started` as it may be stored. A rewritten task leaves a digest, for `check_same_task`."""
    if (messages := await _guard_task(program, state, started, options)) == started.messages:
        return started
    digest = await hash_task(started) if options.get("run_id") and not started.chat_turn else ""
    return replace(started, messages=messages, digest=digest)


async def _guard_task(
    program: Program, state: RunState, started: RunStarted, options: Mapping[str, Any]
) -> tuple[Message, ...]:
    executor = LocalExecutor(program, None, StoredRun(state, RunLog(started)), options, {}, None)
    return await program.guard_task(executor, started.messages)


async def check_same_task(
    program: Program, stored: StoredRun, started: RunStarted, options: Mapping[str, Any]
) -> None:
    """Raise `ConflictError` unless `started` and `options` are what the run was started with."""
    recorded = stored.log.started
    is_same = (stored.state.session, recorded.history) == (options.get("session"), started.history)
    if stored.state.name:
        is_same &= stored.state.metadata == (options.get("metadata") or stored.state.metadata)
    if is_same and recorded.digest:
        is_same = recorded.digest == await hash_task(started)
    elif is_same and recorded.messages != started.messages:
        is_same = recorded.messages == await _guard_task(program, stored.state, started, options)
    if not is_same:
        raise ConflictError(f"The run id {started.run_id!r} belongs to another task or session.")


def _list_unstored_options(options: Mapping[str, object]) -> tuple[str, ...]:
    names = sorted(options.keys() - _OPTIONS_NOT_REQUIRED_AGAIN)
    return tuple([n for n in names if options[n] is not None or n in _OPTIONS_DISABLED_BY_NONE])
