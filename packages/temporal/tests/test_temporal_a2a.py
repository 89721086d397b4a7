"""A2A together with Temporal, in both directions."""

from agentskit.a2a import A2AApp, RemoteAgent
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from support.a2a import create_refund_agent
from support.web import serving


async def test_a_served_temporal_agent_relays_the_approval_of_its_remote_delegate(serve):
    refunds = []
    billing = create_refund_agent(refunds, journal=InMemoryJournal())
    adapter = ScriptedAdapter([calls("delegate_remote", task="Refund."), "Done."])
    async with (
        serving(A2AApp(billing)) as billing_http,
        RemoteAgent(billing_http.url) as delegate,
        serve(Agent(adapter, delegates=[delegate])) as runtime,
        serving(A2AApp(runtime)) as support_http,
        RemoteAgent(support_http.url, journal=InMemoryJournal()) as support,
    ):
        paused = await support.run("Help.")
        assert ([call.name for call in paused.pending], refunds) == (["refund"], [])
        result = await support.resume(paused.run_id, approve=[paused.pending[0].id])
    assert (result.output, len(refunds)) == ("Done.", 1)
    assert adapter.requests[-1].messages[-1].parts[0].text == "Refunded in full."
