from types import SimpleNamespace

from agentskit.adapters import RateLimitedAdapter, SpendingCap
from agentskit.core import LimitExceeded, RateLimitError
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter


async def test_a_rate_limited_batch_stops_at_the_cap_and_resumes_under_a_higher_one(serve):
    journal = InMemoryJournal()
    model = ScriptedAdapter([RateLimitError("Slow down.", 429, 0.01), "A", "B", "C"])

    def create_adapter(tokens):
        return SpendingCap(journal, tokens=tokens).wrap_adapter(RateLimitedAdapter(model))

    adapter = SimpleNamespace(stream=create_adapter(30).stream)
    async with serve(Agent(adapter)) as runtime:
        *_, error = await runtime.run_batch(list("abc"), concurrency=1, batch_id="letters")
        assert (type(error), error.limit) == (LimitExceeded, "spending")
        adapter.stream = create_adapter(100).stream
        results = await runtime.run_batch(list("abc"), batch_id="letters")
    assert [result.content for result in results] == ["A", "B", "C"]
