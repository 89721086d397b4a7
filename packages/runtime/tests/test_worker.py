"""Submitted runs, recovery, wake-ups and hand-over."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from agentskit.core import (
    AgentsKitError,
    ConfigError,
    ServerError,
    StorageError,
    ToolContext,
)
from agentskit.flow import Flow, Node, Pipeline
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, Guard, RunCancelled, Worker, step, workflow
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step, forever


@pytest.fixture
def journal():
    return InMemoryJournal()


def create_worker(*runtimes, **options):
    return Worker(runtimes, poll_interval=0.01, **options)


async def expire_lease(journal, run_id, **changes):
    """Leave the run as a killed worker does."""
    state, records = await journal.load(run_id)
    state = replace(state, status="running", lease_until=time.time() - 1, **changes)
    await journal.append(state, [], expected=records.version)


async def test_two_workers_run_each_submitted_task_once_with_its_context(journal):
    seen = []

    @tool
    def note(call: ToolContext) -> None:
        """Note who asks."""
        seen.append(call.context)

    guard = Guard(input=lambda text, _: text.replace("secret", "[hidden]"))
    agent = Agent(by_step(calls("note"), "Done"), tools=[note], guards=[guard], journal=journal)
    run_ids = [await agent.submit_task("secret", metadata={"user": str(n)}) for n in range(20)]
    assert "secret" not in repr(await journal.load(run_ids[0]))
    assert len(await journal.runs(status="queued")) == 20

    options = {"load_context": lambda state: int(state.metadata["user"]), "concurrency": 3}
    async with create_worker(agent, **options), create_worker(agent, **options):
        results = [await agent.wait_for_result(run_id) for run_id in run_ids]
    assert ({result.content for result in results}, sorted(seen)) == ({"Done"}, list(range(20)))


async def test_concurrency_is_bounded_and_a_failure_holds_up_no_other_run(journal):
    active, peaks = set(), []

    async def reply(request):
        active.add(task := request.messages[0].text)
        peaks.append(len(active))
        await asyncio.sleep(0.005)
        active.remove(task)
        return ServerError("Down") if task == "0" else "Done"

    agent = Agent(ScriptedAdapter(reply), journal=journal)
    for index in [*range(8), 0]:
        await agent.submit_task(str(index), run_id=str(index))
    async with create_worker(agent, concurrency=2):
        with pytest.raises(ServerError, match="Down"):
            await agent.wait_for_result("0")
        assert (await agent.wait_for_result("7")).content == "Done"
    assert (max(peaks), len(peaks)) == (2, 8)


async def test_a_signal_wakes_a_child_workflow_and_a_pipeline_is_served_too(journal):
    @workflow(journal=journal)
    async def child(run):
        return await run.wait_for_signal("answer")

    @workflow(journal=journal)
    async def parent(run):
        return (await run.run_agent("child", child, None)).output

    pipeline = Pipeline(nodes=[Node(id="upper", function="upper")])
    flow = Flow(pipeline, functions={"upper": lambda task: task.text.upper()}, journal=journal)
    async with create_worker(parent, flow):
        assert (await flow.wait_for_result(await flow.submit_task("hi"))).output == "HI"
        await parent.submit_task(None, run_id="r")
        assert (await parent.wait_for_result("r")).status == "paused"
        await child.send_signal("r/child", "answer", 42)
        assert (await parent.wait_for_result("r")).output == 42


async def test_a_lost_run_is_recovered_but_not_one_that_its_caller_cancelled(journal):
    started, release = asyncio.Event(), asyncio.Event()

    async def reply(request):
        started.set()
        await release.wait()
        return "Done"

    agent = Agent(ScriptedAdapter(reply), journal=journal)
    for run_id in ("lost", "interrupted", "poison"):
        started.clear()
        attempt = asyncio.create_task(agent.run("Go", run_id=run_id))
        await started.wait()
        attempt.cancel()
        await asyncio.wait([attempt])
    release.set()
    await expire_lease(journal, "lost")
    await expire_lease(journal, "poison", attempts=2)
    async with create_worker(agent, max_attempts=2):
        assert (await agent.wait_for_result("lost")).content == "Done"
        with pytest.raises(AgentsKitError, match="set aside"):
            await agent.wait_for_result("poison")
    assert (await journal.load("interrupted"))[0].status == "cancelled"
    assert (await agent.resume("poison")).content == "Done"


async def test_a_shutdown_finishes_running_effects_and_hands_every_run_over(journal):
    effects, charging, polling, release = [], asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def charge(name: str) -> None:
        charging.set()
        await release.wait()
        effects.append(name)

    @step(retry_safe=True)
    async def poll() -> None:
        if not polling.is_set():
            polling.set()
            await forever()

    @workflow(journal=journal)
    async def job(run, kind: str):
        if kind == "poll":
            return await run.run_step("poll", poll)
        for name in ("first", "second"):
            await run.run_step(name, charge, name)
        return None

    run_ids = [await job.submit_task(kind) for kind in ("poll", "charge")]
    async with create_worker(job):
        await asyncio.gather(charging.wait(), polling.wait())
        asyncio.get_running_loop().call_later(0.05, release.set)
    assert (effects, len(await journal.runs(status="queued"))) == (["first"], 2)
    async with create_worker(job):
        statuses = [(await job.wait_for_result(run_id)).status for run_id in run_ids]
    assert (effects, statuses) == (["first", "second"], ["completed"] * 2)


async def test_a_queued_run_can_be_cancelled_and_a_users_data_erased(journal):
    memory = InMemoryMemory()
    agent = Agent(ScriptedAdapter(lambda _: "Done"), journal=journal, memory=memory)
    await agent.cancel(run_id := await agent.submit_task("Go", metadata={"user": "a"}))
    with pytest.raises(RunCancelled):
        await agent.wait_for_result(run_id)
    for user in "ab":
        await agent.run("Hi", session=f"chat-{user}", metadata={"user": user})
    await agent.erase_data(metadata={"user": "a"})
    assert (
        [state.session for state in await journal.runs()] == await memory.sessions() == ["chat-b"]
    )


def test_a_worker_refuses_what_it_cannot_serve(journal):
    agent = Agent(ScriptedAdapter([]), journal=journal)
    for runtimes, message in [
        ([replace(agent, journal=None)], "journal="),
        ([agent, replace(agent)], "Two agents"),
        (agent, "takes a list"),
        (["agent"], "Expected an Agent"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Worker(runtimes)


async def test_a_stores_outage_requeues_a_run_a_bounded_number_of_times(journal, monkeypatch):
    class UnreliableMemory(InMemoryMemory):
        async def load(self, session):
            load_counts[session] += 1
            if load_counts[session] <= int(session):
                raise StorageError("The memory is down.")
            return await super().load(session)

    monkeypatch.setattr("agentskit.runtime.durable._local.STORAGE_RETRY_DELAY_SECONDS", 0.001)
    load_counts = Counter()
    agent = Agent(by_step("Done"), journal=journal, memory=UnreliableMemory())
    async with create_worker(agent):
        run_ids = [await agent.submit_task("Go", session=session) for session in ("2", "99")]
        assert (await agent.wait_for_result(run_ids[0])).content == "Done"
        with pytest.raises(StorageError, match="is down"):
            await agent.wait_for_result(run_ids[1])
    assert load_counts == {"2": 3, "99": 5}


async def test_a_shutdown_lets_a_running_tool_finish_its_inner_calls(journal):
    effects, has_started = [], asyncio.Event()

    @tool
    async def inner(index: int) -> None:
        """Apply an effect."""
        has_started.set()
        await asyncio.sleep(0.02)
        effects.append(index)

    @tool
    async def outer(call: ToolContext) -> None:
        """Apply two effects."""
        for index in range(2):
            await call.call(inner, {"index": index})

    agent = Agent(by_step(calls("outer"), "Done"), tools=[outer], journal=journal)
    run_id = await agent.submit_task("Go")
    async with create_worker(agent, shutdown_timeout=2):
        await has_started.wait()
    assert ((await agent.resume(run_id)).status, effects) == ("completed", [0, 1])


def test_a_run_is_requeued_when_the_event_loop_closes_under_its_worker(journal):
    @workflow(journal=journal)
    async def job(run):
        has_started.set()
        await run.sleep_for("delay", 30)

    async def abandon_worker():
        await job.submit_task(None)
        await create_worker(job).__aenter__()
        await has_started.wait()

    has_started = asyncio.Event()
    with ThreadPoolExecutor() as pool:  # Outside the main thread it installs no signal handler.
        pool.submit(asyncio.run, abandon_worker()).result()
    assert [state.status for state in asyncio.run(journal.runs())] == ["queued"]


async def test_a_childs_progress_resets_the_attempts_of_its_parent(journal, monkeypatch):
    is_blocked, release = asyncio.Event(), asyncio.Event()

    @step(retry_safe=True)
    async def wait_for_release() -> None:
        is_blocked.set()
        await release.wait()

    @workflow
    async def child(run):
        await run.run_step("release", wait_for_release)
        await run.sleep_for("delay", 30)

    @workflow(journal=journal)
    async def parent(run):
        await run.run_agent("child", child, None)

    monkeypatch.setattr("agentskit.runtime.durable._writer.LEASE_SECONDS", 0.3)
    await parent.submit_task(None, run_id="r")
    async with create_worker(parent):
        await is_blocked.wait()
    is_blocked.clear()
    await expire_lease(journal, "r", attempts=2)
    async with create_worker(parent), asyncio.timeout(10):
        await is_blocked.wait()
        assert (await journal.load("r"))[0].attempts == 3
        release.set()
        while (await journal.load("r"))[0].attempts:
            await asyncio.sleep(0.01)


async def test_changed_code_and_a_missing_context_are_logged_and_lose_nothing(journal, caplog):
    def define_workflow(argument):
        @workflow(journal=journal)
        async def job(run):
            return await run.run_step("text", str, argument) + await run.wait_for_signal("go")

        return job

    original, changed = define_workflow(1), define_workflow(2)
    await original.run(run_id="changed")
    await original.run(run_id="context", context="tenant")
    for run_id in ("context", "changed"):
        await original.send_signal(run_id, "go", "!")
    stored = await journal.load("changed")
    async with create_worker(changed), asyncio.timeout(30):
        while not ("other arguments" in caplog.text and "was given context=" in caplog.text):
            await asyncio.sleep(0.01)
    assert await journal.load("changed") == stored
    async with create_worker(original, load_context=lambda _: "tenant"):
        for run_id in ("context", "changed"):
            assert (await original.wait_for_result(run_id)).output == "1!"
