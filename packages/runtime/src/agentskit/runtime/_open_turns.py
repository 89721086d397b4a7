"""The turns of a session that are in the journal but not in its history, for a chat to show."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from agentskit.core import (
    Journal,
    LimitExceeded,
    OutcomeUnknown,
    RunFailed,
    RunResult,
    ToolFinished,
    ToolStarted,
    UntrustedLabel,
)
from agentskit.core.loop import Turn
from agentskit.core.steps import result_of

from ._transcripts import format_calls
from .durable import Program, RunLog, StoredRun, list_runs, load_runs, merge_sources

MAX_RECENT_RUNS = 10  # The latest chat turn is looked for among this many runs of the session.

type LoadChild = Callable[[str], Awaitable[RunLog | None]]


async def list_open_turns(
    program: Program, session: str, *, has_memory: bool
) -> list[RunResult[Any]]:
    """The session's paused runs, newest first, and then its latest chat turn if that is open."""
    if program.journal is None:
        return []
    paused = await load_runs(program, await list_runs(program, "paused", session))
    results = [
        run.restore_result(program)
        for run in paused
        if run.state.status == "paused" and not run.log.fork
    ]
    recent = await list_runs(program, None, session, MAX_RECENT_RUNS)
    for state in sorted(recent, key=lambda state: state.created_at, reverse=True):
        for run in await load_runs(program, [state]):
            if run.log.started.chat_turn:
                if run.state.status == "running" and not run.is_held():
                    run.state = replace(run.state, status="failed")
                load_child = partial(_load_child, program.journal)
                return await add_latest_turn(results, program, run, has_memory, load_child)
    return results


async def add_latest_turn(
    paused: list[RunResult[Any]],
    program: Program,
    run: StoredRun,
    has_memory: bool,
    load_child: LoadChild,
) -> list[RunResult[Any]]:
    """`paused`, followed by the chat turn `run` unless it is among them or stored in the memory."""
    is_stored = run.state.status == "completed" and has_memory
    if is_stored or any(result.run_id == run.state.run_id for result in paused):
        return paused
    turn = await _restore_open_turn(program, load_child, run)
    # A regeneration that was stopped before any reply has only its stored question.
    is_discarded = turn.status == "cancelled" and turn.messages[-1].run_id
    return paused if is_discarded else [*paused, turn]


async def _load_child(journal: Journal, run_id: str) -> RunLog | None:
    state, records = await journal.load(run_id)
    return StoredRun.parse(state, records, records.version).log if state else None


async def _restore_open_turn(
    program: Program, load_child: LoadChild, run: StoredRun
) -> RunResult[Any]:
    """The run's result. Unless it is paused, each open call is closed with what is known of it."""
    result, log = run.restore_result(program), run.log
    if result.status in {"paused", "completed"}:
        return result
    turn = Turn(result.run_id, list(result.messages))
    for call in turn.open_calls():
        if f"tool/{call.id}" in log.intents:
            calls = await _list_started_calls(load_child, log, f"{call.id}/")
            error = OutcomeUnknown(
                f"The call was interrupted: outcome unknown.{format_calls(calls)}"
            )
            labels = [each.untrusted for _, each in calls if each and each.untrusted]
            sources = merge_sources(*[label.sources for label in labels])
            untrusted = UntrustedLabel(sources, urls=()) if sources else None
            closing = replace(result_of(call, error), reason="outcome unknown", untrusted=untrusted)
            turn.apply(ToolFinished(closing))
    turn.interrupt(not_run=[call.id for call in turn.open_calls()])
    status: Any = (
        "failed" if result.status == "cancelled" and not log.is_cancelled else result.status
    )
    if (
        status == "failed"
        and isinstance(last := log.records[-1], RunFailed)
        and isinstance(last.error, LimitExceeded)
    ):
        status = "limited"
    return replace(result, messages=tuple(turn.messages), status=status)


async def _list_started_calls(load_child: LoadChild, log: RunLog, prefix: str) -> list[Any]:
    """Each call under `prefix` with its result: inner calls, and those of child runs."""
    calls: list[Any] = []
    for key, intent in log.intents.items():
        if isinstance(intent, ToolStarted):
            if intent.call.id.startswith(prefix):
                calls.append((intent.call, (finished := log.results.get(key)) and finished.result))
        elif f"{intent.call.id}/".startswith(prefix) and (
            child := await load_child(intent.call.arguments["run_id"])
        ):
            calls += await _list_started_calls(load_child, child, "")
    return calls
