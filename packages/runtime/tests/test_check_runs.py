"""`check_runs`, and resumes that changed code must refuse."""

from dataclasses import replace

import pytest

from agentskit.core import ConfigError, ConflictError
from agentskit.flow import Flow, Node, Pipeline
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, Blocked, Guard, check_runs, workflow
from agentskit.sandbox import code_mode
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool


def create_runtime(kind, function, journal):
    pay = [tool(function, name="pay", requires_confirmation=True)] if function else []
    call, tools = calls("pay", amount=5), pay
    if kind == "code mode":
        call, tools = calls("run_script", code="await pay(amount=5)"), [code_mode(pay)]

    def create_adapter(first_reply):
        return ScriptedAdapter(lambda r: "Done" if r.messages[-1].role == "tool" else first_reply)

    agent = Agent(create_adapter(call), name="clerk", tools=tools, journal=journal)
    if kind == "delegate":
        return Agent(
            create_adapter(calls("delegate_clerk", task="Pay")), delegates=[agent], journal=journal
        )

    if kind == "pipeline":
        return Flow(Pipeline(name="bill", nodes=[Node(id="pay")]), lambda _: agent, journal=journal)

    @workflow(journal=journal)
    async def billing(run, task: str) -> str:
        return (await run.run_agent("clerk", agent, task)).content

    return billing if kind == "workflow" else agent


def pay_in_currency(amount: int, currency: str):
    raise AssertionError


@pytest.mark.parametrize("changed_function", [pay_in_currency, None])
@pytest.mark.parametrize("kind", ["agent", "delegate", "code mode", "workflow", "pipeline"])
async def test_a_broken_run_is_reported_and_its_resume_changes_nothing(kind, changed_function):
    journal, payments = InMemoryJournal(), []
    original = create_runtime(kind, lambda amount: payments.append(amount), journal)
    [call] = (await original.run("Go", run_id="r")).pending
    assert await check_runs(original)

    async def load_all():
        return [await journal.load(state.run_id) for state in await journal.runs()]

    stored, changed = await load_all(), create_runtime(kind, changed_function, journal)
    [finding] = (await check_runs(changed)).findings
    assert (finding.run_id, finding.call_id, finding.kind) == ("r", call.id, "broken")
    with pytest.raises(ConfigError, match="'pay'"):
        await changed.resume("r", approve=[call.id])
    assert await load_all() == stored
    await original.resume("r", approve=[call.id])
    assert payments == [5]
    assert (await check_runs(changed)).run_count == 0


async def test_a_broken_call_can_still_be_denied():
    journal = InMemoryJournal()
    [call] = (
        await create_runtime("delegate", lambda amount: 0, journal).run("Go", run_id="r")
    ).pending
    changed = create_runtime("delegate", pay_in_currency, journal)
    assert (await changed.resume("r", deny=[call.id])).status == "completed"


async def test_new_guards_and_gates_are_reported_without_calling_a_model_or_a_tool():
    invocations = []

    @tool
    def look_up():
        invocations.append("look_up")

    pay = tool(pay_in_currency, requires_confirmation=True)
    adapter = ScriptedAdapter([calls("look_up"), calls(pay.name, amount=500, currency="EUR")])
    agent = Agent(adapter, tools=[look_up, pay], journal=InMemoryJournal())
    await agent.run("Go", context={"limit": 1000})

    def check_limit(call, context):
        if call.arguments.get("amount", 0) > context["limit"]:
            raise Blocked("Over the limit.")

    tools = [tool(look_up, requires_confirmation=True), pay]
    changed = replace(agent, tools=tools, guards=[Guard(tool=check_limit)])
    report = await check_runs(changed, load_context=lambda state: {"limit": 100})
    assert not report
    assert {each.name: each.kind for each in report.findings} == {
        "look_up": "gated",
        pay.name: "blocked",
    }
    assert (invocations, len(adapter.requests)) == (["look_up"], 2)


async def test_a_workflow_is_replayed_against_its_records():
    journal, amounts = InMemoryJournal(), []

    def pay(amount: int) -> None:
        amounts.append(amount)

    def create_workflow(key, amount):
        @workflow(journal=journal)
        async def billing(run) -> None:
            await run.run_step(key, pay, amount)
            await run.request_approval("review", "Continue?")
            await run.run_step("fee", pay, 1)

        return billing

    await create_workflow("pay", 5).run(run_id="r")
    stored = await journal.load("r")
    for key, amount, kinds in [("pay", 5, []), ("pay", 6, ["broken"]), ("charge", 5, ["diverged"])]:
        report = await check_runs(create_workflow(key, amount))
        assert [finding.kind for finding in report.findings] == kinds
    with pytest.raises(ConflictError, match="other arguments"):
        await create_workflow("pay", 6).resume("r", approve=["review"])
    assert (await journal.load("r"), amounts) == (stored, [5])


async def test_a_workflows_own_error_is_not_taken_for_changed_code():
    @workflow(journal=InMemoryJournal())
    async def billing(run) -> None:
        await run.run_step("pay", lambda: None)
        raise ConfigError("The account is closed.")

    with pytest.raises(ConfigError):
        await billing.run()
    assert await check_runs(billing)
