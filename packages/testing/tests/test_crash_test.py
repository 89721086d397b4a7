"""`crash_test` passes safe agents, and catches each kind of unsafe one."""

import asyncio
import itertools

import pytest

from agentskit.core import ConfigError, ServerError, Skill, Tool
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, step, workflow
from agentskit.sandbox import code_mode
from agentskit.testing import CrashTestFailed, ScriptedAdapter, calls, crash_test, crash_test_sync
from agentskit.tools import tool
from support.agents import by_step


class Ledger(list):
    def tool(self, name, *, once=False, **flags):
        keys = set()

        async def function(arguments, context):
            if not (once and context.idempotency_key in keys):
                self.append(name)
            keys.add(context.idempotency_key)
            return "done"

        return Tool(name, function=function, **flags)


@pytest.fixture
def ledger():
    return Ledger()


async def findings(*arguments, **options):
    with pytest.raises(CrashTestFailed) as caught:
        await crash_test(*arguments, **options)
    assert not caught.value.report
    return caught.value.report.findings, str(caught.value)


async def test_a_safe_agent_survives_every_crash_and_its_model_is_asked_once(ledger):
    billing = Agent(
        ScriptedAdapter([calls("refund"), "Paid."]),
        tools=[ledger.tool("refund", requires_confirmation=True)],
    )
    first = [calls("email"), calls("ticket"), calls("ask"), calls("delegate_billing", task="Pay")]
    agent = Agent(
        ScriptedAdapter([first, "Done."]),
        tools=[
            ledger.tool("email"),
            ledger.tool("ticket", once=True, retry_safe=True),
            Tool("ask"),
        ],
        delegates={"billing": billing},
        memory=InMemoryMemory(),
        journal=InMemoryJournal(),
    )
    report = await crash_test(
        agent, "Refund", effects=ledger.copy, approve=True, results={"ask": "Yes"}, session="s"
    )
    assert report.boundaries >= 16
    assert report.needs_operator == ("email", "refund")
    assert ledger.count("refund") == report.boundaries + 3  # and three runs without a crash
    assert not await agent.journal.runs()
    assert not await agent.memory.sessions()


async def test_a_tool_that_is_not_as_safe_to_retry_as_it_says_is_caught(ledger):
    agent = Agent(by_step(calls("charge"), "Done."), tools=[ledger.tool("charge", retry_safe=True)])
    [finding], message = await findings(agent, "Pay", effects=ledger.copy)
    assert finding.kind == "repeated effect"
    assert finding.moment == "before recording the result of charge"
    assert "'charge' happened 2 times instead of 1" in message


@pytest.mark.parametrize("source", ["skill", "toolbox", "option", "delegate", "script"])
async def test_without_effects_any_second_attempt_is_reported(ledger, source):
    charge = ledger.tool("charge", retry_safe=True)

    class Toolbox:
        async def list_tools(self, context):
            return [charge]

    model = by_step(calls("charge"), "Done.")
    agent = {
        "skill": Agent(model, skills=[Skill("pay", "Pays", on_activate=lambda: [charge])]),
        "toolbox": Agent(model, tools=Toolbox()),
        "option": Agent(model),
        "delegate": Agent(
            by_step(calls("delegate_agent", task="Pay"), "Done."),
            delegates=[Agent(model, tools=[charge])],
        ),
        "script": Agent(
            by_step(calls("run_script", code="await charge()"), "Done."), tools=code_mode([charge])
        ),
    }[source]
    _, message = await findings(agent, "Pay", tools=[charge] if source == "option" else [])
    assert "charge ran 2 times instead of 1" in message


async def test_state_that_only_the_process_holds_is_caught(ledger):
    def build():
        basket = []

        @tool
        def add(item: str) -> None:
            """Add to the basket."""
            basket.append(item)

        @tool
        def order() -> int:
            """Order the basket."""
            ledger.extend(basket)
            return len(basket)

        return Agent(by_step(calls("add", item="tea"), calls("order"), "Ok."), tools=[add, order])

    found, message = await findings(build, "Buy tea", effects=ledger.copy)
    assert {finding.kind for finding in found} == {"lost effect", "changed outcome"}
    assert "the result of order (call_2_1) was '0' instead of '1'" in message


async def test_a_run_that_cannot_be_resumed_is_caught(ledger):
    class Expiring:
        listings = 0

        async def list_tools(self, context):
            self.listings += 1
            return [] if self.listings > 1 else [ledger.tool("send")]

    def fresh_world():
        toolbox.listings = 0

    toolbox = Expiring()
    agent = Agent(by_step(calls("send"), "Sent."), tools=toolbox)
    _, message = await findings(agent, "Send", reset=fresh_world)
    assert "the run failed with ConfigError" in message


def test_results_that_differ_without_any_crash_are_not_blamed_on_one():
    numbers = itertools.count()

    @tool
    async def ticket():
        """Open a ticket."""
        yield "working"
        yield next(numbers)

    assert crash_test_sync(Agent(by_step(calls("ticket"), "Done."), tools=[ticket]), "Go")


async def test_a_world_that_remembers_earlier_runs_needs_a_reset():
    paid = {}

    @tool(retry_safe=True)
    async def pay(order: int) -> None:
        """Pay an order."""
        paid[order] = True

    agent = Agent(by_step(calls("pay", order=7), "Done."), tools=[pay])
    with pytest.raises(ConfigError, match="reset="):
        await crash_test(agent, "Pay", effects=paid.copy)
    assert await crash_test(agent, "Pay", effects=paid.copy, reset=paid.clear)


async def test_a_gated_tool_never_runs_without_a_yes(ledger):
    pay = ledger.tool("pay", requires_confirmation=True)
    agent = Agent(by_step(calls("pay"), "Done."), tools=[pay])
    with pytest.raises(ConfigError, match="approve=True"):
        await crash_test(agent, "Pay")
    assert await crash_test(agent, "Pay", approve=False)
    assert await crash_test(agent, "Pay", approve=lambda call: "Too much.")
    assert not ledger


async def test_an_agent_that_fails_without_a_crash_raises_its_own_error():
    with pytest.raises(ServerError):
        await crash_test(Agent(ScriptedAdapter([ServerError("Down.")])), "Go")


async def test_a_tool_that_times_out_is_not_taken_for_a_changed_outcome():
    async def hang(arguments, context):
        await asyncio.Event().wait()

    agent = Agent(by_step(calls("hang"), "No."), tools=[Tool("hang", function=hang, timeout=0.01)])
    assert (await crash_test(agent, "Go")).needs_operator == ("hang",)


@pytest.mark.parametrize("retry_safe", [False, True])
async def test_a_workflows_steps_and_children_are_crashed_too(retry_safe):
    ledger = []
    writer = Agent(ScriptedAdapter(lambda _: "Draft"))

    @step(retry_safe=retry_safe)
    def publish(text: str) -> int:
        ledger.append(text)
        return 1

    @workflow
    async def report(run, topic: str) -> int:
        draft = await run.run_agent("draft", writer, topic)
        assert await run.request_approval("review", "Publish?")
        return await run.run_step("publish", publish, draft.output)

    testing = crash_test(report, "tides", effects=lambda: ledger, approve=True)
    if retry_safe:
        with pytest.raises(CrashTestFailed, match="'Draft' happened 2 times"):
            await testing
    else:
        assert (await testing).needs_operator == ("publish",)
