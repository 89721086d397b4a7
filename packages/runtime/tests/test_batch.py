import asyncio

import pytest

from agentskit.core import ConfigError, Message, ServerError
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter


def echo_task(request):
    text = request.messages[-1].text
    return ServerError("Down.") if text == "fail" else text.upper()


async def test_results_are_in_order_and_concurrency_is_bounded():
    active_counts, progress = [0], []

    async def reply(request):
        active_counts.append(active_counts[-1] + 1)
        await asyncio.sleep(0.02 if request.messages[-1].text == "a" else 0.001)
        active_counts.append(active_counts[-1] - 1)
        return echo_task(request)

    first, failure, *others = await Agent(ScriptedAdapter(reply)).run_batch(
        iter(["a", "fail", "b", "c"]),
        concurrency=2,
        progress=lambda *counts: progress.append(counts),
    )
    assert [result.content for result in (first, *others)] == ["A", "B", "C"]
    assert isinstance(failure, ServerError)
    assert (max(active_counts), progress[-1]) == (2, (4, 1, 4))


async def test_a_repeated_batch_runs_only_failed_and_new_tasks():
    journal = InMemoryJournal()
    tasks = ["a", "a", "fail", Message.user("b")]
    await Agent(ScriptedAdapter(echo_task), journal=journal).run_batch(tasks, batch_id="1")
    adapter = ScriptedAdapter(lambda _: "again")
    results = await Agent(adapter, journal=journal).run_batch(["c", *tasks[::-1]], batch_id="1")
    assert [result.content for result in results] == ["again", "B", "again", "A", "A"]
    assert (len(adapter.requests), len({result.run_id for result in results})) == (2, 5)


async def test_two_callers_of_one_batch_run_each_task_once():
    async def reply(request):
        await asyncio.sleep(0.01)
        return echo_task(request)

    adapter = ScriptedAdapter(reply)
    agent = Agent(adapter, journal=InMemoryJournal())
    batches = await asyncio.gather(*(agent.run_batch(["a", "b"], batch_id="1") for _ in range(2)))
    assert [[result.content for result in batch] for batch in batches] == [["A", "B"]] * 2
    assert len(adapter.requests) == 2


@pytest.mark.parametrize("progress", [True, False, None])
async def test_the_progress_bar_needs_a_terminal_or_an_explicit_option(capsys, progress):
    agent = Agent(ScriptedAdapter(echo_task))
    assert await agent.run_batch([], progress=progress) == []
    await agent.run_batch(["a", "fail"], progress=progress)
    assert ("#] 2/2, 1 failed" in capsys.readouterr().err) == bool(progress)


@pytest.mark.parametrize(
    ("tasks", "options", "expected"),
    [
        ("abc", {}, "list of tasks"),
        (["a", None], {}, r"tasks\[1\]"),
        (["a"], {"concurrency": 0}, "concurrency=0"),
        (["a"], {"batch_id": "1"}, "needs a journal"),
        (["a"], {"session": "s"}, "not an option of `run_batch`"),
    ],
)
async def test_invalid_arguments_start_no_run(tasks, options, expected):
    adapter = ScriptedAdapter(echo_task)
    with pytest.raises(ConfigError, match=expected):
        await Agent(adapter).run_batch(tasks, **options)
    assert not adapter.requests
