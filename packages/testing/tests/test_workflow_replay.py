"""Exporting a workflow's run, and replaying it."""

import asyncio

import pytest

from agentskit.core import ConfigError
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, workflow
from agentskit.testing import ReplayMismatch, ScriptedAdapter, export_run, replay


def create_report(effects, journal=None, suffix="", prompt="Write."):
    writer = Agent(ScriptedAdapter(["Draft"] if journal else []), system_prompt=prompt)

    def publish(text: str) -> int:
        effects.append(text)
        return 7

    @workflow(journal=journal)
    async def report(run, topic: str) -> int:
        draft, is_approved = await asyncio.gather(
            run.run_agent("draft", writer, topic), run.request_approval("review", "Publish?")
        )
        return await run.run_step("publish", publish, draft.output + suffix) if is_approved else 0

    return report


async def test_a_workflow_replays_without_effects_and_a_change_is_named(tmp_path):
    effects, journal = [], InMemoryJournal()
    report = create_report(effects, journal)
    await report.run("tides", run_id="r")
    await report.resume("r", approve=["review"])
    test, cassette = await export_run(journal, "r", agent="app:report", folder=tmp_path)
    assert 'result.content == "7"' in test.read_text()

    assert ((await replay(create_report(effects), cassette)).output, effects) == (7, ["Draft"])
    for change, location in [
        ({"suffix": "!"}, "the step publish"),
        ({"prompt": "New."}, "draft > "),
    ]:
        with pytest.raises(ReplayMismatch, match=location):
            await replay(create_report(effects, **change), cassette)


async def test_a_run_that_waited_for_a_timer_is_not_exported(tmp_path):
    @workflow(journal=InMemoryJournal())
    async def remind(run):
        await run.sleep_for("delay", 3600)

    await remind.run(run_id="r")
    with pytest.raises(ConfigError, match="timer or a signal"):
        await export_run(remind.journal, "r", agent="app:remind", folder=tmp_path)
