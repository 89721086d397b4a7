"""`fork_run`: a new run from another's first steps, which leaves the original as it is."""

import asyncio

import pytest

from agentskit.core import ChatController, ConfigError, ConflictError, Document, ToolContext
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, Limits, Worker, check_runs
from agentskit.testing import ScriptedAdapter, calls, export_run, replay
from agentskit.tools import tool
from support.agents import by_step, forever, texts


class Shop:
    """An agent that reserves, pays and answers, and the effects that it has had."""

    def __init__(self, is_gated=False):
        self.keys, self.effects = [], []

        def create_tool(name, **options):
            async def apply(call: ToolContext):
                self.keys.append(call.idempotency_key)
                self.effects.append(name)

            return tool(name=name, undo=lambda: self.effects.append(f"undo {name}"), **options)(
                apply
            )

        self.model = by_step(calls("reserve"), calls("pay"), "Done")
        tools = [create_tool("reserve"), create_tool("pay", requires_confirmation=is_gated)]
        self.agent = Agent(
            self.model, tools=tools, journal=InMemoryJournal(), memory=InMemoryMemory()
        )


@pytest.mark.parametrize(
    ("step", "repeated"), [(0, ["reserve", "pay"]), (1, ["pay"]), (2, []), (3, [])]
)
async def test_only_the_steps_after_the_fork_run_again(step, repeated):
    agent = (shop := Shop()).agent
    original = await agent.run("Buy", session="s")
    before = await agent.journal.load(original.run_id), await agent.memory.load("s")
    result = await agent.resume(
        await agent.fork_run(original.run_id, step=step), limits=Limits(tokens=99)
    )
    assert (texts(result.messages), result.usage.total_tokens) == (
        texts(original.messages),
        15 * (3 - step),
    )
    assert shop.effects == ["reserve", "pay", *repeated]
    assert len(set(shop.keys)) == len(shop.keys)
    assert (await agent.journal.load(original.run_id), await agent.memory.load("s")) == before
    await agent.undo_run(result.run_id)
    assert shop.effects[2 + len(repeated) :] == [f"undo {name}" for name in reversed(repeated)]


async def test_a_fork_sees_the_history_before_its_turn_and_takes_a_message():
    model = ScriptedAdapter(lambda request: "|".join(texts(request.messages)))
    agent = Agent(model, journal=InMemoryJournal(), memory=InMemoryMemory())
    for task in "abc":
        await agent.run(task, session="s", run_id=task)
    fork_id = await agent.fork_run(await agent.fork_run("b", step=1), step=0)
    await agent.send_message(fork_id, "x")
    async with Worker([agent], poll_interval=0.01):
        await asyncio.sleep(0.05)
    assert (await agent.resume(fork_id)).content == "a|a|b|x"


@pytest.mark.parametrize("step", [1, 2])
async def test_a_fork_inherits_no_approval_and_stays_out_of_the_chat(step):
    agent = (shop := Shop(is_gated=True)).agent
    paused = await agent.run("Buy", session="s")
    fork_id = await agent.fork_run(paused.run_id, step=step)
    await agent.resume(paused.run_id, approve=[paused.pending[0].id])
    assert (await agent.resume(fork_id)).pending == paused.pending
    assert await check_runs(agent)
    chat = ChatController(agent, session="s")
    await chat.load()
    assert (chat.state.status, shop.effects) == ("idle", ["reserve", "pay"])


@pytest.mark.parametrize("selection", [{"session": "s"}, {"metadata": {"user": "ann"}}])
async def test_erasure_finds_a_fork(selection):
    agent = Shop().agent
    result = await agent.run("Buy", session="s", metadata={"user": "ann"})
    await agent.fork_run(result.run_id, step=1)
    await agent.erase_data(**selection)
    assert not await agent.journal.runs()


async def test_a_kept_delegate_is_not_run_or_undone_and_the_fork_can_be_exported(tmp_path):
    shop, model = Shop(), by_step(calls("delegate_shop", task="Buy"), "Bought")
    agent = Agent(model, delegates={"shop": shop.agent}, journal=InMemoryJournal())
    fork_id = await agent.fork_run((await agent.run("Go")).run_id, step=1)
    assert (await agent.resume(fork_id)).content == "Bought"
    _, path = await export_run(agent.journal, fork_id, agent="app:agent", folder=tmp_path)
    assert (await replay(agent, path)).content == "Bought"
    assert not (await agent.undo_run(fork_id)).entries
    assert shop.effects == ["reserve", "pay"]


async def test_a_step_that_cannot_be_kept_is_refused_with_the_range():
    agent = Shop().agent
    run_id = (await agent.run("Buy")).run_id
    for step in (4, -1, "1", True):
        with pytest.raises(ConfigError, match="from 0 to 3"):
            await agent.fork_run(run_id, step=step)
    await agent.undo_run(run_id)
    with pytest.raises(ConflictError, match=r"undone.*from 0 to 0"):
        await agent.fork_run(run_id, step=1)
    assert (await agent.resume(await agent.fork_run(run_id, step=0))).content == "Done"


async def test_a_call_that_has_started_is_not_run_again_by_a_fork():
    @tool
    async def pay():
        """Pay."""
        has_started.set()
        await forever()

    has_started = asyncio.Event()
    agent = Agent(by_step(calls("pay")), tools=[pay], journal=InMemoryJournal())
    async with agent.stream("Buy", run_id="r") as events:
        reader = asyncio.create_task(events.result())
        await has_started.wait()
        with pytest.raises(ConfigError, match=r"from 0 to 0\. Its call of 'pay' has no result"):
            await agent.fork_run("r", step=1)
        reader.cancel()


@pytest.mark.parametrize(("edit_index", "expected"), [(2, ["a", "ok", "b"]), (0, ["b"])])
async def test_a_fork_of_a_deleted_turn_sees_no_later_turn(edit_index, expected):
    model = ScriptedAdapter(lambda request: "ok")
    agent = Agent(model, journal=InMemoryJournal(), memory=InMemoryMemory())
    chat = ChatController(agent, session="s")
    await chat.send("a")
    await chat.send("b")
    fork_id = await agent.fork_run(run_id := chat.state.result.run_id, step=0)
    await chat.edit(edit_index, "edited")
    await chat.send("c")
    for each in (
        fork_id,
        await agent.fork_run(run_id, step=0),
        await agent.fork_run(fork_id, step=0),
    ):
        await agent.resume(each)
        assert texts(model.requests[-1].messages) == expected


async def test_a_fork_computes_the_agents_prompts_again_but_keeps_a_runs_own():
    journal = InMemoryJournal()
    model = ScriptedAdapter(lambda request: request.system)

    def create_agent(version):
        def create_prompt(user):
            return f"{version} for {user}"

        billing = Agent(model, name="billing", system_prompt=create_prompt)
        triage = Agent(by_step(calls("transfer_to_billing")), handoffs=[billing], journal=journal)
        return Agent(model, system_prompt=create_prompt, journal=journal), triage

    for step, (original, changed) in enumerate(
        zip(create_agent("v1"), create_agent("v2"), strict=True)
    ):
        run_id = (await original.run("a", context="ann")).run_id
        fork_id = await changed.fork_run(run_id, step=step)
        assert (await changed.resume(fork_id, context="bob")).content == "v2 for bob"
    agent = create_agent("v1")[0]
    run_id = (await agent.run("a", system_prompt=lambda _: "override")).run_id
    for _ in range(2):
        run_id = await agent.fork_run(run_id, step=0)
        assert (await agent.resume(run_id)).content == "override"


@pytest.mark.parametrize(("step", "expected"), [(0, "bob"), (1, "ann")])
async def test_a_fork_retrieves_again_unless_a_kept_reply_has_read_the_sources(step, expected):
    class Retriever:
        async def retrieve(self, query, *, context):
            return [Document("facts", context)]

    agent = Agent(by_step("Done"), retriever=Retriever(), journal=InMemoryJournal())
    fork_id = await agent.fork_run((await agent.run("a", context="ann")).run_id, step=step)
    result = await agent.resume(fork_id, context="bob")
    assert [source.content for source in result.sources] == [expected]
