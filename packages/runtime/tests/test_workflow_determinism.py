"""A resumed workflow takes the path that it took before, whatever Python it is written in."""

import asyncio
from contextlib import suppress

import pytest

from agentskit.core import ConfigError, ServerError
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, check_runs, step, workflow
from agentskit.testing import ScriptedAdapter


@pytest.mark.parametrize("retry_safe", [False, True])
async def test_a_step_that_timed_out_stays_cancelled(retry_safe):
    effects = []

    @step(retry_safe=retry_safe)
    async def call_provider(name: str) -> str:
        effects.append(name)
        if effects == ["primary"]:
            await asyncio.Event().wait()
        return name

    @workflow(journal=InMemoryJournal())
    async def pay(run) -> str:
        try:
            async with asyncio.timeout(0.05):
                provider = await run.run_step("primary", call_provider, "primary")
        except TimeoutError:
            provider = await run.run_step("fallback", call_provider, "fallback")
        await run.request_approval("receipt", "Send the receipt?")
        return provider

    await pay.run(run_id="r")
    assert await check_runs(pay)
    assert (await pay.resume("r", approve=["receipt"])).output == "fallback"
    assert effects == ["primary", "fallback"]


async def test_a_timeout_keeps_its_order_among_other_branches():
    @workflow(journal=InMemoryJournal())
    async def collect(run) -> list[str]:
        order = []

        async def time_out():
            with suppress(TimeoutError):
                await asyncio.wait_for(run.sleep_for("long", 30), 0.02)
            order.append("timeout")
            await run.run_step("after", len, "")

        async def finish_later():
            await run.run_step("later", asyncio.sleep, 0.2)
            order.append("later")

        await asyncio.gather(time_out(), finish_later())
        await run.request_approval("done", "Done?")
        return order

    await collect.run(run_id="r")
    assert (await collect.resume("r", approve=["done"])).output == ["timeout", "later"]


async def test_a_step_runs_if_new_code_no_longer_cancels_it():
    journal, attempts = InMemoryJournal(), []

    @step(retry_safe=True)
    async def count_attempts() -> int:
        attempts.append(None)
        await asyncio.sleep(0 if len(attempts) > 1 else 60)
        return len(attempts)

    def create_workflow(timeout):
        @workflow(journal=journal)
        async def count(run) -> int | None:
            result = None
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    result = await run.run_step("count", count_attempts)
            await run.request_approval("done", "Done?")
            return result

        return count

    await create_workflow(0.02).run(run_id="r")
    assert (await create_workflow(None).resume("r", approve=["done"])).output == 2


async def test_a_step_that_a_failure_cancelled_continues_at_once():
    agent = Agent(ScriptedAdapter([ServerError("Overloaded."), "Recovered."]))

    @workflow(journal=InMemoryJournal())
    async def fan_out(run) -> str:
        async with asyncio.TaskGroup() as group:
            group.create_task(run.sleep_for("wait", 0.1))
            answer = group.create_task(run.run_agent("ask", agent, "Go."))
        return answer.result().content

    with pytest.raises(ExceptionGroup):
        await fan_out.run(run_id="r")
    _, records = await fan_out.journal.load("r")
    assert not [record for record in records if record.key.startswith("cancelled/")]
    assert (await fan_out.resume("r")).output == "Recovered."


async def test_a_mutated_argument_fails_the_run_and_keeps_the_result():
    effects = []

    def add_tax(order: dict) -> str:
        effects.append("tax")
        order["total"] += 20
        return "added"

    @workflow(journal=InMemoryJournal())
    async def bill(run) -> str:
        with suppress(Exception):
            return await run.run_step("tax", add_tax, {"total": 100})
        return "caught"

    with pytest.raises(ConfigError, match="'order' was mutated while the step 'tax' ran"):
        await bill.run(run_id="r")
    assert (await bill.resume("r")).output == "added"
    assert effects == ["tax"]
