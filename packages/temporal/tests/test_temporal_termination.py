"""A child workflow that is ended from outside."""

import asyncio

from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from support.temporal import fetch_histories, list_child_ids


async def test_a_terminated_child_is_reported_as_unknown_and_never_restarted(
    serve, temporal, prefix
):
    has_started = asyncio.Event()

    async def wait_forever(_):
        has_started.set()
        await asyncio.Event().wait()

    clerk_model = ScriptedAdapter(wait_forever)
    model = ScriptedAdapter([calls("delegate_clerk", task="Go"), "Done"])
    async with serve(Agent(model, delegates={"clerk": Agent(clerk_model)})) as runtime:
        running = asyncio.create_task(runtime.run("Go", run_id="r"))
        await has_started.wait()
        [history] = await fetch_histories(temporal, f"{prefix}.agent.agent:r")
        [child_id] = list_child_ids(history)
        await (await temporal.client()).get_workflow_handle(child_id).terminate()
        result = await running
    assert "outcome is unknown" in result.messages[2].parts[0].text
    assert (result.content, len(clerk_model.requests)) == ("Done", 1)
