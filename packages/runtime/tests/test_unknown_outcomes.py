"""Timeouts, lost acknowledgements and outages neither repeat an effect nor discard a result."""

import asyncio

import pytest

from agentskit.core import StorageError, Tool, ToolFinished
from agentskit.memory import InMemoryJournal, SQLiteMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step, forever, results


@pytest.fixture
def payments():
    return []


@pytest.fixture
def create_refund(payments):
    async def refund(order: int) -> None:
        """Refund an order, and never return."""
        payments.append(order)
        await forever()

    return lambda **options: tool(**options)(refund)


async def test_a_timeout_pauses_a_journaled_run(create_refund, payments):
    model = by_step(calls("refund", order=7), calls("refund", order=7), "Done")
    agent = Agent(model, tools=[create_refund(timeout=0.01)], journal=InMemoryJournal())
    [call] = (await agent.run("Go", run_id="r")).pending
    assert call.reason == "outcome unknown"
    [repeated] = (await agent.resume("r", deny=[call.id])).pending
    assert (repeated.reason, payments) == ("approval", [7])


@pytest.mark.parametrize(("answer", "expected"), [(None, [7, 8]), (True, [7, 7, 8])])
async def test_without_a_journal_an_identical_call_needs_approval(
    create_refund, payments, answer, expected
):
    model = by_step(*(calls("refund", order=order) for order in (7, 7, 8)), "Done")
    on_confirm = answer and (lambda call: answer)
    result = await Agent(model, tools=[create_refund(timeout=0.01)], on_confirm=on_confirm).run(
        "Go"
    )
    assert (payments, results(result.messages)[0].reason) == (expected, "outcome unknown")


async def test_a_retry_safe_timeout_goes_to_the_model(create_refund, payments):
    model = by_step(calls("refund", order=7), calls("refund", order=7), "Done")
    tools = [create_refund(timeout=0.01, retry_safe=True)]
    result = await Agent(model, tools=tools, journal=InMemoryJournal()).run("Go")
    assert (result.status, payments) == ("completed", [7, 7])


@pytest.mark.parametrize("journal", [InMemoryJournal, lambda: None])
async def test_an_outer_timeout_does_not_repeat_an_inner_call(create_refund, payments, journal):
    async def run_script(arguments, context):
        return await context.call(create_refund(), {"order": 7})

    script = Tool("script", function=run_script, retry_safe=True, timeout=0.05)
    model = by_step(calls("script"), calls("script"), "Done")
    agent = Agent(model, tools=[script], journal=journal())
    result = await agent.run("Go", run_id="r")
    if agent.journal:
        result = await agent.resume("r")
        assert [(call.name, call.reason) for call in result.pending] == [
            ("refund", "outcome unknown")
        ]
    assert payments == [7]


@pytest.mark.parametrize(("is_applied", "failure_count"), [(True, 1), (False, 4), (True, 4)])
async def test_a_failed_append_of_a_result_is_recovered(payments, is_applied, failure_count):
    failures = [StorageError("Unreachable.")] * failure_count

    class FailingJournal(InMemoryJournal):
        async def append(self, state, records, /, *, expected):
            will_fail = failures and any(type(record) is ToolFinished for record in records)
            if is_applied or not will_fail:
                version = await super().append(state, records, expected=expected)
            if will_fail:
                raise failures.pop()
            return version

    pay = tool(name="pay")(lambda: payments.append(1))
    agent = Agent(
        by_step(calls("pay"), calls("pay"), "Done"), tools=[pay], journal=FailingJournal()
    )
    assert ((await agent.run("Go", run_id="r")).content, payments) == ("Done", [1, 1])
    records = (await agent.journal.load("r"))[1]
    assert sum(type(record) is ToolFinished for record in records) == 2
    assert all(record.key and record.time for record in records)


async def test_concurrent_runs_of_one_session_need_a_linear_number_of_appends(tmp_path):
    class CountingMemory(SQLiteMemory):
        append_count = 0

        async def append(self, session, messages, /, *, expected):
            self.append_count += 1
            return await super().append(session, messages, expected=expected)

    agent = Agent(ScriptedAdapter(lambda _: "ok"), memory=CountingMemory(tmp_path / "a.db"))
    await asyncio.gather(*(agent.run("x", session="s") for _ in range(60)))
    assert (len(await agent.memory.load("s")), agent.memory.append_count < 150) == (120, True)
