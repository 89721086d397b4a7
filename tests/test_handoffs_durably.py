"""A handoff through a killed process, a worker, an undo, a replay and a crash test."""

import asyncio
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from agentskit.memory import InMemoryJournal, InMemoryMemory, SQLiteJournal, SQLiteMemory
from agentskit.runtime import Worker
from agentskit.testing import Cassette, ReplayMismatch, crash_test, export_run, replay
from support.handoff_app import TASK, Receipt, assert_conversation_continues, create_triage


async def test_a_worker_recovers_a_run_that_was_killed_after_its_handoff(tmp_path):
    path, effects = tmp_path / "store.db", []
    code = (
        f"import asyncio, support.handoff_app as app; asyncio.run(app.run_until_killed('{path}'))"
    )
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, cwd=Path(__file__).parent
    )
    assert await process.wait() == -signal.SIGKILL
    async with SQLiteJournal(path) as journal, SQLiteMemory(path) as memory:
        triage = create_triage(effects, journal=journal, memory=memory)
        async with Worker([triage], load_context=lambda state: "Ada"):
            paused = await triage.wait_for_result("run")
        assert triage.adapter.requests == []
        await assert_conversation_continues(triage, paused, effects)
        assert await triage.undo_run("run", context="Ada")
    assert effects == []


async def run_conversation(triage):
    paused = await triage.run(TASK, run_id="first", session="s", context="Ada")
    await triage.resume("first", approve=[paused.pending[0].id], context="Ada")
    return await triage.run("Bye", run_id="second", session="s", context="Ada")


async def test_a_cassette_replays_a_session_with_handoffs(tmp_path):
    for is_recording, expected in (True, [("billing", 5)]), (False, []):
        effects = []
        triage = create_triage(effects, journal=InMemoryJournal(), memory=InMemoryMemory())
        with Cassette(tmp_path / "session.yaml", record=is_recording) as cassette:
            assert (await run_conversation(cassette.use(triage))).content == "Goodbye."
        assert effects == expected


async def test_exported_runs_replay_and_show_a_change_in_the_other_agent(tmp_path):
    triage, effects = create_triage([], journal=InMemoryJournal(), memory=InMemoryMemory()), []
    await run_conversation(triage)
    paths = {}
    for run_id, expected in ("first", Receipt(5)), ("second", "Goodbye."):
        _, paths[run_id] = await export_run(triage.journal, run_id, agent="a:b", folder=tmp_path)
        result = await replay(create_triage(effects), paths[run_id], context="Ada")
        assert (result.output, effects) == (expected, [])
    changed = replace(triage, handoffs=[replace(triage.handoffs[0], system_prompt="Changed.")])
    with pytest.raises(ReplayMismatch, match="the agent billing, in the instructions"):
        await replay(changed, paths["first"], context="Ada")


async def test_no_crash_repeats_or_loses_the_other_agents_effect():
    effects = []
    report = await crash_test(
        lambda: create_triage(effects),
        TASK,
        effects=lambda: effects,
        reset=effects.clear,
        context="Ada",
        approve=True,
    )
    assert report, report
