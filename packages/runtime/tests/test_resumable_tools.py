import asyncio

import pytest

from agentskit.core import OutcomeUnknown, Tool
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls


def create_agent(tool, journal):
    def generate_reply(request):
        last = request.messages[-1]
        return last.parts[0].text if last.role == "tool" else calls(tool.name)

    return Agent(ScriptedAdapter(generate_reply), tools=[tool], journal=journal)


async def test_resume_replaces_function_once_an_inner_call_is_recorded():
    reservations = []

    async def confirm(arguments, context):
        async def get_reservation(*_):
            return reservations[-1]

        reservation = await context.call(Tool("checkpoint", function=get_reservation), {})
        answer = await context.call(Tool("ask"), {})
        return f"{reservation.text} {answer.text}"

    async def reserve(arguments, context):
        reservations.append(f"seat-{len(reservations)}")
        return await confirm(arguments, context)

    tool, journal = Tool("book", function=reserve, resume=confirm), InMemoryJournal()
    paused = await create_agent(tool, journal).run("Book")
    [pending] = paused.pending
    result = await create_agent(tool, journal).resume(paused.run_id, results={pending.id: "yes"})
    assert (pending.reason, result.content, reservations) == ("external", "seat-0 yes", ["seat-0"])


async def test_resume_is_not_used_before_an_inner_call_is_recorded():
    started, starts = asyncio.Event(), []

    async def reserve(arguments, context):
        starts.append(context.run_id)
        started.set()
        await asyncio.Event().wait()

    agent = create_agent(Tool("book", function=reserve, resume=reserve), InMemoryJournal())
    running = asyncio.create_task(agent.run("Book"))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    result = await agent.resume(starts[0])
    assert ([call.reason for call in result.pending], len(starts)) == (["outcome unknown"], 1)


@pytest.mark.parametrize(
    ("has_journal", "retry_safe", "expected_reasons"),
    [(True, False, ["outcome unknown"]), (True, True, []), (False, False, [])],
)
async def test_outcome_unknown_pauses_a_journaled_run(has_journal, retry_safe, expected_reasons):
    async def pay(arguments, context):
        raise OutcomeUnknown("The connection was lost.")

    tool = Tool("pay", function=pay, retry_safe=retry_safe)
    agent = create_agent(tool, InMemoryJournal() if has_journal else None)
    result = await agent.run("Pay")
    assert [call.reason for call in result.pending] == expected_reasons
    if expected_reasons:
        result = await agent.resume(result.run_id, results={result.pending[0].id: "Paid."})
    assert result.content == ("Paid." if expected_reasons else "The connection was lost.")
