"""`@workflow` functions on Temporal."""

import asyncio
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from agentskit.core import ConfigError, ConflictError, Delegated, LimitExceeded, Tool, ToolContext
from agentskit.flow import Flow, Node, Pipeline
from agentskit.runtime import Agent, Limits, Step, WorkflowContext, step, workflow
from agentskit.runtime._workflows import _branches
from agentskit.runtime.durable import RunCancelled
from agentskit.testing import ScriptedAdapter, calls
from support.temporal import fetch_histories, wait_until

effects = []


@dataclass
class Notes:
    text: str
    day: date


class Outline(BaseModel):
    titles: list[str]


class Color(Enum):
    RED = "red"


class Declined(ValueError):
    pass


def record_effect(value):
    effects.append(value)


@step(retry_safe=True, retries=3, retry_delay=0)
async def fetch_notes(topic: str) -> Notes:
    effects.append("fetch")
    if effects.count("fetch") < 3:
        raise ConnectionError
    return Notes(f"On {topic}", date(2027, 1, 1))


# Neither has a name of its own.
planner = Agent(ScriptedAdapter(lambda _: '{"titles": ["Ebb", "Flow"]}'), output_type=Outline)
writer = Agent(ScriptedAdapter(lambda request: request.messages[0].text.upper()))


@pytest.fixture(autouse=True)
def clear_effects():
    effects.clear()


@pytest.fixture
def pause_on_timers(monkeypatch):
    monkeypatch.setattr(_branches, "MAX_IN_PLACE_WAIT_SECONDS", 0.0)


@workflow
async def write_report(run, topic: str) -> Notes:
    notes = await run.run_step("notes", fetch_notes, topic)
    outline = (await run.run_agent("outline", planner, notes.text)).output
    drafts = await asyncio.gather(
        *(run.run_agent(f"section/{i}", writer, title) for i, title in enumerate(outline.titles))
    )
    if await run.request_approval("publish", "Publish the report?"):
        await run.sleep_for("embargo", 0.1)
        await run.run_step("upload", record_effect, drafts)
    feedback = await run.wait_for_signal("feedback", timeout=86400)
    return Notes(f"Score {feedback['score']}", notes.day)


async def test_a_workflow_runs_steps_agents_approvals_timers_and_signals(serve, temporal, prefix):
    async with serve(write_report) as runtime:
        async with runtime.stream("tides", run_id="r") as stream:
            child_ids = {event.call_id async for event in stream if isinstance(event, Delegated)}
        assert child_ids == {"outline", "section/0", "section/1"}
        assert [call.id for call in (await stream.result()).pending] == ["publish"]
        result = await runtime.resume("r", approve=["publish"])
        assert (result.status, result.pending) == ("paused", ())
        await runtime.send_signal("r", "feedback", {"score": 5})
        result = await runtime.wait_for_result("r")
        with pytest.raises(ConflictError, match="has ended"):
            await runtime.send_signal("r", "feedback")
        with pytest.raises(ConfigError, match="has no run 'other/child'"):
            await runtime.send_signal("other/child", "feedback")
    assert result.output == Notes("Score 5", date(2027, 1, 1))
    assert result.usage.total_tokens
    assert effects[:-1] == ["fetch"] * 3
    assert [draft.output for draft in effects[-1]] == ["EBB", "FLOW"]
    replayer = await temporal.replayer(write_report)
    for history in await fetch_histories(temporal, f"{prefix}.workflow.write_report:r"):
        await replayer.replay_workflow(history)


async def test_inputs_and_step_arguments_keep_their_types(serve):
    @dataclass
    class Local:
        count: int

    @step
    def record_local(values: list[Local]):
        effects.append(values)

    values = [(1, {2}), {3: b"\xff"}, Color.RED, Decimal("1.10"), Outline(titles=["a"])]

    @workflow
    async def forward(run, notes: Notes):
        await run.run_step("importable", record_effect, [notes, *values])
        await run.run_step("annotated", record_local, [Local(1)])
        await run.run_step("neither", record_effect, Local(1))

    async with serve(forward) as runtime:
        with pytest.raises(ConfigError, match="input of the workflow 'forward' is not valid"):
            await runtime.run({"text": "no day"})
        with pytest.raises(ConfigError, match=r"cannot import the class .*Local"):
            await runtime.run(notes := Notes("a", date(2027, 1, 1)))
    assert effects == [[notes, *values], [Local(1)]]


async def test_a_timeout_raises_if_retry_safe_and_otherwise_pauses(serve):
    async def hang() -> Notes:
        effects.append("started")
        await asyncio.Event().wait()

    @step(retry_safe=True, timeout=0.01)
    async def read():
        await hang()

    @step(timeout=0.01, retries=2)
    async def write() -> Notes:
        return await hang()

    @workflow
    async def slow(run) -> Notes:
        with pytest.raises(TimeoutError):
            await run.run_step("read", read)
        with pytest.raises(TimeoutError):
            await run.wait_for_signal("never", timeout=0.05)
        return await run.run_step("write", write)

    async with serve(slow) as runtime:
        [call] = (await runtime.run(run_id="r")).pending
        assert (call.id, call.reason) == ("write", "outcome unknown")
        notes = Notes("Written", date(2027, 1, 1))
        assert (await runtime.resume("r", results={"write": notes})).output == notes
    assert effects == ["started"] * 2


async def test_exceptions_keep_their_class_in_steps_children_and_callers(serve):
    @step
    def charge():
        raise Declined("No funds")

    @workflow
    async def child(run):
        await run.run_step("charge", charge)

    @workflow
    async def parent(run):
        try:
            await run.run_agent("child", child, None)
        except Declined as error:
            raise KeyError(str(error)) from None

    async with serve(parent) as runtime:
        with pytest.raises(KeyError, match="No funds"):
            await runtime.run(run_id="r")
        with pytest.raises(KeyError, match="No funds"):
            await runtime.wait_for_result("r")


async def test_descendants_get_approvals_signals_and_timers(serve, pause_on_timers):
    refund = Tool("refund", function=lambda *_: record_effect("refund"), requires_confirmation=True)
    clerk = Agent(ScriptedAdapter([calls("refund"), "Refunded"]), tools=[refund])

    @workflow
    async def grandchild(run) -> list[int]:
        scores = [await run.wait_for_signal("score") for _ in range(2)]
        await run.run_agent("clerk", clerk, "Go")
        await run.sleep_for("delay", 1.5)
        return scores

    @workflow
    async def child(run) -> list[int]:
        return (await run.run_agent("b", grandchild, None)).output

    @workflow
    async def parent(run) -> list[int]:
        await run.wait_for_signal("start")
        scores = (await run.run_agent("a", child, None)).output
        await run.run_step("done", record_effect, "done")
        return scores

    async with serve(parent) as runtime:
        await runtime.submit_task(None, run_id="tenant/r")
        await runtime.send_signal("tenant/r/a/b", "score", 1)  # It has not started yet.
        await runtime.send_signal("tenant/r", "start")
        assert (await runtime.wait_for_result("tenant/r")).pending == ()
        await runtime.send_signal("tenant/r/a/b", "score", 2)
        # `wait_for_result` can still report the pause that the signal is about to end.
        async with asyncio.timeout(30):
            while not (pending := (await runtime.wait_for_result("tenant/r")).pending):
                await asyncio.sleep(0.05)
        [call] = pending
        assert call.id.startswith("a/b/clerk/")
        await runtime.resume("tenant/r", approve=[call.id])
        await wait_until(lambda: "done" in effects)
        assert (await runtime.wait_for_result("tenant/r")).output == [1, 2]
    assert effects == ["refund", "done"]


async def test_a_running_child_gets_a_signal(serve):
    @workflow
    async def child(run):
        await run.run_step("started", record_effect, "started")
        return await run.wait_for_signal("score", timeout=50)

    @workflow
    async def parent(run):
        return (await run.run_agent("a", child, None)).output

    async with serve(parent) as runtime:
        await runtime.submit_task(None, run_id="r")
        await wait_until(lambda: effects)
        await runtime.send_signal("r/a", "score", 3)
        assert (await runtime.wait_for_result("r")).output == 3


async def test_an_approval_reaches_a_run_that_a_signal_has_just_woken(serve):
    @workflow
    async def both(run):
        async def handle_signal():
            await run.wait_for_signal("note")
            await run.run_step("note", record_effect, "note")
            await run.sleep_for("delay", 0.5)

        return await asyncio.gather(run.request_approval("publish", "Publish?"), handle_signal())

    async with serve(both) as runtime:
        await runtime.run(run_id="r")
        await runtime.send_signal("r", "note")
        await wait_until(lambda: effects)
        assert (await runtime.resume("r", approve=["publish"])).output == [True, None]


async def test_a_long_loop_continues_as_new_and_repeats_no_step(serve, temporal, prefix):
    @workflow
    async def loop(run, count: int):
        async def run_branch(name):
            for index in range(count):
                await run.run_step(f"{name}/{index}", record_effect, (name, index))

        await asyncio.gather(run_branch("a"), run_branch("b"))
        return await run.wait_for_signal("early")

    async with serve(loop) as runtime:
        await runtime.submit_task(10, run_id="r")
        await runtime.send_signal("r", "early", "kept")
        assert (await runtime.wait_for_result("r")).output == "kept"
    assert sorted(effects) == [(name, index) for name in "ab" for index in range(10)]
    assert len(await fetch_histories(temporal, f"{prefix}.workflow.loop:r")) > 2


async def test_concurrent_steps_that_were_stopped_replay_and_are_never_restarted(serve):
    @step
    async def hang(index):
        effects.append(index)
        await asyncio.Event().wait()

    @workflow
    async def fan_out(run):
        async with asyncio.TaskGroup() as group:
            for index in range(5):
                group.create_task(run.run_step(str(index), hang, index))

    # With no cache, every workflow task replays the history so far.
    async with serve(fan_out, max_cached_workflows=0) as runtime:
        running = asyncio.create_task(runtime.run(run_id="r"))
        await wait_until(lambda: len(effects) == 5)
        running.cancel()
        await asyncio.wait([running])
        pending = (await runtime.resume("r")).pending
    assert [call.reason for call in pending] == ["outcome unknown"] * 5
    assert len(effects) == 5


async def test_a_workflows_limits_cover_its_children(serve):
    @workflow(limits=Limits(tokens=20))
    async def spend(run):
        for index in range(5):
            await run.run_agent(str(index), writer, "Go")

    async with serve(spend) as runtime:
        with pytest.raises(LimitExceeded):
            await runtime.run()


def create_order_workflow(amount, wait_seconds):
    @workflow
    async def order(run):
        await run.run_step("charge", record_effect, amount)
        return await run.wait_for_signal("shipped", timeout=wait_seconds)

    return order


@pytest.mark.parametrize("wait_seconds", [3600, 50], ids=["paused", "running"])
async def test_changed_code_raises_and_the_original_continues_the_run(serve, connect, wait_seconds):
    original = create_order_workflow(5, wait_seconds)
    async with serve(original) as runtime:
        await runtime.submit_task(None, run_id="r")
        await wait_until(lambda: effects)
        await asyncio.sleep(0.5)
    async with serve(create_order_workflow(6, wait_seconds), connect(patience=1)) as runtime:
        await runtime.send_signal("r", "shipped", "today")
        with pytest.raises(ConflictError, match=r"code has changed.*nothing is lost"):
            await runtime.wait_for_result("r")
    async with serve(original) as runtime:
        assert (await runtime.resume("r")).output == "today"
    assert effects == [5]


async def test_children_are_found_by_reference_by_the_worker_or_by_declaration(temporal):
    def create_agent(reply):
        return Agent(ScriptedAdapter(lambda _: reply))

    team, agents = SimpleNamespace(lead=create_agent("attribute")), {"x": create_agent("item")}
    served, declared = create_agent("served"), create_agent("declared")
    get_hidden = {0: served, 1: declared}.get  # No reference leads through a builtin method.

    async def ask_team(run):
        return await run.run_agent("helper", team.lead, "Go")

    @workflow(children=[declared])
    async def ask_all(run):
        results = [await ask_team(run)]
        for index, agent in enumerate([agents["x"], get_hidden(0), get_hidden(1)]):
            results.append(await run.run_agent(str(index), agent, "Go"))
        effects.extend(result.output for result in results)
        await run.run_agent("unknown", create_agent("unknown"), "Go")

    async with temporal.worker(ask_all, served):
        with pytest.raises(ConfigError, match="cannot find the child 'agent:agent'"):
            await temporal.runtime(ask_all).run()
    assert effects[-4:] == ["attribute", "item", "served", "declared"]


async def test_context_is_readable_unless_context_for_creates_it(serve, connect):
    @step
    def read_token(values, tool_context: ToolContext):
        effects.append((values["context"], tool_context.context))

    @workflow
    async def greet(run):
        await run.run_step("token", read_token, {"context": run.context})
        return run.context["user"]

    async with serve(greet, connect(identify=dict)) as runtime:
        assert (await runtime.run(context={"user": "ana"})).output == "ana"
    temporal = connect(identify=str, context_for=lambda user: {"user": user, "token": "secret"})
    async with serve(greet, temporal) as runtime:
        with pytest.raises(ConfigError, match="Only a step can read 'user'"):
            await runtime.run(context="bo")
    assert effects == [({"user": "ana"},) * 2, ({"user": "bo", "token": "secret"},) * 2]


@pytest.mark.parametrize("kind", ["agent", "flow", "workflow"])
async def test_runs_are_submitted_awaited_cancelled_and_erased_alike(serve, temporal, kind):
    def reply(request):
        return calls("refund") if request.messages[0].text == "refund" else "Done"

    tools = [Tool("refund", function=record_effect, requires_confirmation=True)]
    agent = Agent(ScriptedAdapter(reply), tools=tools)

    @workflow
    async def ask(run, task: str) -> str:
        return (await run.run_agent("ask", agent, task)).output

    flow = Flow(Pipeline(id="ask", nodes=[Node(id="ask")]), lambda _: agent)
    served = {"agent": agent, "flow": flow, "workflow": ask}[kind]
    runtime = temporal.flow(flow) if kind == "flow" else temporal.runtime(served)
    for _ in range(2):  # No worker is needed.
        assert await runtime.submit_task("greet", run_id="r", metadata={"tenant": "a"}) == "r"
    with pytest.raises(ConflictError, match="another task"):
        await runtime.submit_task("other", run_id="r")
    paused_id = await runtime.submit_task("refund", metadata={"tenant": "b"})
    async with serve(served):
        assert (await runtime.wait_for_result("r")).output == "Done"
        assert (await runtime.wait_for_result(paused_id)).status == "paused"
        await runtime.cancel(paused_id)
        await runtime.erase_data(metadata={"tenant": "a"})
        with pytest.raises(RunCancelled):
            await runtime.wait_for_result(paused_id)


@pytest.mark.parametrize(
    ("path", "arguments"),
    [
        ("os:mkdir", ["{directory}"]),
        ("os:makedirs", ["{directory}"]),
        ("venv.__main__:main", []),
        (f"{__name__}:record_effect", [("object", "os:mkdir", "{directory}")]),
    ],
)
async def test_a_worker_calls_no_function_that_the_workflow_does_not_refer_to(
    serve, monkeypatch, tmp_path, path, arguments
):
    @workflow
    async def record(run: WorkflowContext) -> None:
        await run.run_step("record", record_effect, 1)

    directory = tmp_path / "created"
    arguments = json.loads(json.dumps(arguments).replace("{directory}", str(directory)))
    monkeypatch.setattr(Step, "_pack_call", lambda *_: (path, arguments))
    async with serve(record) as runtime:
        with pytest.raises(ConfigError, match=r"cannot find the step|does not import|not a class"):
            await runtime.run()
    assert (directory.exists(), effects) == (False, [])
