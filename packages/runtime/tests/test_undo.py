"""`undo_run`, and workflows that undo themselves."""

import asyncio
from dataclasses import dataclass, replace

import pytest

from agentskit.core import ConfigError, ConflictError, OutcomeUnknown, ToolContext
from agentskit.flow import Edge, Flow, Node, Pipeline
from agentskit.memory import InMemoryJournal, SQLiteJournal
from agentskit.runtime import Agent, Blocked, EffectNotApplied, Guard, RunCancelled, step, workflow
from agentskit.sandbox import code_mode
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool


@dataclass
class Booking:
    reference: str


class Agency:
    def __init__(self):
        self.booked, self.cancelled, self.failures = [], [], {}
        self.is_blocked = asyncio.Event()
        self.tool = tool(self.book, undo=self.cancel)
        self.step = step(undo=self.cancel)(self.book)

    async def book(self, item: str) -> Booking:
        if item == "sold out":
            raise LookupError(item)
        self.booked.append(item)
        if item == "lost":
            raise OutcomeUnknown("The connection was reset.")
        return Booking(item.upper())

    async def cancel(self, item: str, result: Booking):
        assert result == Booking(item.upper())
        if (failure := self.failures.pop(item, None)) == "block":
            self.is_blocked.set()
            await asyncio.Future()
        elif failure:
            raise failure
        self.cancelled.append(item)

    def create_agent(self, *items, **options):
        replies = [calls("book", item=each) if isinstance(each, str) else each for each in items]

        def reply(request):
            return [*replies, "Done"][sum(m.role == "assistant" for m in request.messages)]

        return Agent(
            ScriptedAdapter(reply), **{"tools": [self.tool], "journal": InMemoryJournal()} | options
        )


@pytest.fixture
def agency():
    return Agency()


def list_statuses(report):
    return [(entry.arguments.get("item"), entry.status) for entry in report.entries]


async def test_effects_are_reversed_newest_first_through_every_kind_of_child(agency, tmp_path):
    script = calls("run_script", code="await book(item='c')\nawait book(item='d')")
    clerk = agency.create_agent(script, name="clerk", tools=[code_mode([agency.tool])])
    lead = agency.create_agent("b", calls("delegate_clerk", task="Go"), "e", delegates=[clerk])

    @workflow
    async def inner(run, task: str) -> None:
        await run.run_agent("lead", lead, task)
        await run.run_step("f", agency.step, "f")

    @workflow
    async def trip(run) -> None:
        await run.run_step("a", agency.step, "a")
        await run.run_agent("inner", inner, "Go")
        await run.run_step("g", agency.step, "g")

    async with SQLiteJournal(tmp_path / "runs.db") as journal:
        await replace(trip, journal=journal).run(run_id="r")
    for _ in range(2):
        async with SQLiteJournal(tmp_path / "runs.db") as journal:
            report = await replace(trip, journal=journal).undo_run("r")
            with pytest.raises(RunCancelled, match="was undone"):
                await replace(trip, journal=journal).resume("r")
        assert list_statuses(report) == [(item, "undone") for item in "gfedcba"]
        assert (agency.booked, agency.cancelled) == ([*"abcdefg"], [*"gfedcba"])


async def test_the_report_names_what_was_not_reversed_and_a_failure_is_tried_again(agency):
    @tool
    def notify(item: str): ...

    items = ["a", "b", calls("notify", item="email"), "sold out", "lost"]
    agent = agency.create_agent(*items, tools=[agency.tool, notify])
    assert (await agent.run("Go", run_id="r")).status == "paused"
    agency.failures["b"] = ConnectionError("refused")
    report = await agent.undo_run("r")
    assert not report
    assert list_statuses(report) == [
        ("lost", "unknown"),
        ("email", "no undo"),
        ("b", "failed"),
        ("a", "undone"),
    ]
    assert report.failed[0].detail == "ConnectionError: refused"
    assert len((await agent.undo_run("r")).undone) == 2
    assert (agency.cancelled, await agent.paused()) == (["a", "b"], [])
    with pytest.raises(RunCancelled):
        await agent.run("Go", run_id="r")


@pytest.mark.parametrize("is_applied", [True, False])
async def test_an_unknown_outcome_is_reconciled_before_it_is_reversed(agency, is_applied):
    agent = agency.create_agent("lost")
    await agent.run("Go", run_id="r")

    def find_booking():
        if not is_applied or agency.cancelled:
            raise EffectNotApplied
        return Booking("LOST")

    agent = replace(agent, tools=[tool(agency.tool, reconcile=find_booking)])
    for _ in range(2):
        assert list_statuses(await agent.undo_run("r")) == [("lost", "undone")] * is_applied
    assert agency.cancelled == ["lost"] * is_applied


async def test_a_dry_run_and_a_refused_undo_change_nothing(agency):
    agent = agency.create_agent("a")
    await agent.run("Go", run_id="r", context="alice")
    stored = await agent.journal.load("r")
    assert list_statuses(await agent.undo_run("r", context="alice", dry_run=True)) == [
        ("a", "planned")
    ]
    with pytest.raises(ConfigError, match="context="):
        await agent.undo_run("r")
    with pytest.raises(ConfigError, match="retry="):
        await agent.undo_run("r", context="alice", retry=["other"])
    with pytest.raises(ConflictError, match="belongs to"):
        await replace(agent, name="other").undo_run("r")
    assert (await agent.journal.load("r"), agency.cancelled) == (stored, [])


@pytest.mark.parametrize("is_retry_safe", [True, False])
async def test_an_interrupted_reversal_is_repeated_only_if_that_is_safe(agency, is_retry_safe):
    undo = tool(agency.cancel, retry_safe=is_retry_safe)
    agent = agency.create_agent(*"abc", tools=[tool(agency.book, undo=undo)])
    await agent.run("Go", run_id="r")
    agency.failures["b"] = "block"
    undoing = asyncio.create_task(agent.undo_run("r"))
    await agency.is_blocked.wait()
    with pytest.raises(ConflictError, match="holds the run"):
        await agent.undo_run("r")
    undoing.cancel()
    await asyncio.wait([undoing])
    report = await agent.undo_run("r")
    assert agency.cancelled == [*("cba" if is_retry_safe else "ca")]
    assert await agent.undo_run("r", retry=[entry.id for entry in report.unknown])
    assert sorted(agency.cancelled) == [*"abc"]


@pytest.mark.parametrize("kind", ["tool", "step"])
async def test_a_reversal_whose_response_was_lost_is_not_repeated(agency, kind):
    @workflow(journal=InMemoryJournal())
    async def trip(run, task: str) -> None:
        await run.run_step("a", agency.step, "a")

    runtime = agency.create_agent("a") if kind == "tool" else trip
    await runtime.run("Go", run_id="r")
    agency.failures["a"] = ConnectionResetError()
    for _ in range(2):
        assert list_statuses(await runtime.undo_run("r")) == [("a", "unknown")]
    assert not agency.cancelled


@pytest.mark.parametrize("value", ["1e5", "12.50", '"a"', '{"a":1}', "", 12.5, {"a": "é"}, None])
async def test_an_unannotated_result_is_restored(agency, value):
    restored = []
    book = tool(lambda item: value, name="book", undo=lambda result: restored.append(result))
    agent = agency.create_agent("a", tools=[book])
    await agent.run("Go", run_id="r")
    assert await agent.undo_run("r")
    assert restored == [value]


async def test_a_missing_tool_is_a_failure_not_an_irreversible_call(agency):
    agent = agency.create_agent("a")
    await agent.run("Go", run_id="r")
    assert list_statuses(await replace(agent, tools=[]).undo_run("r")) == [("a", "failed")]
    assert await agent.undo_run("r")


@pytest.mark.parametrize("is_code_mode", [True, False])
async def test_a_method_is_undone_with_its_defaults_key_context_and_text_result(
    agency, is_code_mode
):
    seen = []

    class Desk:
        def cancel(self, seats, call: ToolContext, result):
            seen.append((self, seats, call.idempotency_key, call.context, result))

        @tool(undo=cancel)
        def book(self, item: str, call: ToolContext, seats: int = 2) -> str:
            seen.append((self, seats, call.idempotency_key, call.context, "42"))
            return "42"

    book = Desk().book
    script = calls("run_script", code="await book(item='a')")
    agent = agency.create_agent(script if is_code_mode else "a", tools=[book, code_mode([book])])
    await agent.run("Go", run_id="r", context="alice")
    await agent.undo_run("r", context="alice")
    assert seen == [seen[0]] * 2


async def test_a_step_is_undone_with_the_arguments_that_it_had():
    removed = []

    @step(undo=lambda names: removed.extend(names))
    def add(names: list[str]) -> None: ...

    @workflow(journal=InMemoryJournal())
    async def add_names(run) -> None:
        await run.run_step("add", add, names := ["a"])
        names.append("b")

    await add_names.run(run_id="r")
    await add_names.undo_run("r")
    assert removed == ["a"]


def create_trip(agency, **options):
    @workflow(undo_on_failure=True, **options)
    async def trip(run, task: str) -> None:
        for item in ("a", "b", "sold out"):
            await run.run_step(item, agency.step, item)

    return trip


@pytest.mark.parametrize("journal", [InMemoryJournal, lambda: None])
async def test_a_workflow_undoes_itself_on_failure(agency, journal):
    trip = create_trip(agency, journal=journal())
    with pytest.raises(LookupError) as failure:
        await trip.run("Go", run_id="r")
    assert list_statuses(failure.value.undo_report) == [("b", "undone"), ("a", "undone")]
    if trip.journal:
        with pytest.raises(RunCancelled, match="was undone"):
            await trip.resume("r")
        assert len((await trip.undo_run("r")).undone) == 2
    assert agency.cancelled == ["b", "a"]


async def test_a_resume_finishes_an_interrupted_undo_and_raises_the_first_error(agency):
    agency.step = step(undo=step(retry_safe=True)(agency.cancel))(agency.book)
    trip, agency.failures["a"] = create_trip(agency, journal=InMemoryJournal()), "block"
    running = asyncio.create_task(trip.run("Go", run_id="r"))
    await agency.is_blocked.wait()
    running.cancel()
    await asyncio.wait([running])
    with pytest.raises(LookupError, match="sold out"):
        await trip.resume("r")
    assert (agency.booked, agency.cancelled) == (["a", "b"], ["b", "a"])


async def test_a_parent_does_not_repeat_the_reversals_of_its_child(agency):
    child = create_trip(agency)

    @workflow(journal=InMemoryJournal(), undo_on_failure=True)
    async def parent(run) -> None:
        await run.run_step("first", agency.step, "first")
        await run.run_agent("child", child, "Go")

    with pytest.raises(LookupError) as failure:
        await parent.run()
    assert agency.cancelled == ["b", "a", "first"]
    assert [entry.id for entry in failure.value.undo_report.undone] == [
        "child/b",
        "child/a",
        "first",
    ]


async def test_a_retry_safe_step_with_undo_commits_its_intent_first():
    journal = InMemoryJournal()

    @step(retry_safe=True, undo=lambda: None)
    async def list_keys() -> list[str]:
        return [record.key for record in (await journal.load("r"))[1]]

    @workflow(journal=journal)
    async def read_keys(run) -> list[str]:
        return await run.run_step("keys", list_keys)

    assert "step/keys" in (await read_keys.run(run_id="r")).output


async def test_an_edited_call_is_undone_with_the_approvers_arguments(agency):
    agent = agency.create_agent("a", tools=[tool(agency.tool, requires_confirmation=True)])
    [call] = (await agent.run("Go", run_id="r")).pending
    await agent.resume("r", approve=[call.id], arguments={call.id: {"item": "b"}})
    assert await agent.undo_run("r")
    assert agency.cancelled == ["b"]


async def test_a_call_whose_result_was_blocked_is_not_left_out_of_the_report(agency):
    def block_result(text, context):
        raise Blocked("It is confidential.")

    agent = agency.create_agent("a", guards=[Guard(result=block_result)])
    await agent.run("Go", run_id="r")
    assert list_statuses(await agent.undo_run("r")) == [("a", "unknown")]


@pytest.mark.parametrize("is_edited", [False, True])
async def test_a_pipeline_is_undone_through_its_maps_loops_and_earlier_versions(agency, is_edited):
    nodes = [Node(id="each", for_each={}), Node(id="again")]
    edges = [
        Edge(source="each", target="again"),
        Edge(source="again", target="again", loop={"max_iterations": 2}),
    ]
    pipeline, journal = Pipeline(name="trip", nodes=nodes, edges=edges), InMemoryJournal()
    flow = Flow(pipeline, lambda node: agency.create_agent(node.id), journal=journal)
    assert (await flow.run('["a", "b"]', run_id="r")).status == "completed"
    if is_edited:
        nodes[1] = Node(id="again", system_prompt="Book it again.")
        flow = replace(
            flow, pipeline=Pipeline(id=pipeline.id, name="trip", nodes=nodes, edges=edges)
        )
        await flow.resume("r")
    report = await flow.undo_run("r")
    assert len(report.undone) == len(report.entries) == (6 if is_edited else 4)
    assert agency.cancelled == agency.booked[::-1]
    assert len((await flow.undo_run("r")).undone) == len(agency.cancelled)
    with pytest.raises(RunCancelled, match="was undone"):
        await flow.resume("r")
