import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskit.adapters import RateLimitedAdapter, adapter_for, create_adapter
from agentskit.adapters._limits.headers import parse_rate_limits
from agentskit.core import ConfigError, QuotaError, RateLimitError, Usage
from agentskit.runtime import Agent
from agentskit.testing import AdapterContractSuite, ScriptedAdapter
from support.adapters import pieces_of
from support.provider import Provider, as_response, error


class TestRateLimitedAdapter(AdapterContractSuite):
    @pytest.fixture
    def adapter(self, provider):
        adapter = create_adapter(lambda request: provider.stream(pieces_of))
        return RateLimitedAdapter(adapter, requests_per_minute=60_000, timeout=0.01)


def create_agent(provider, **options):
    adapter = adapter_for("openai-chat:test", base_url=provider.url, retries=0)
    return Agent(RateLimitedAdapter(adapter, **options))


async def assert_is_queued(agent):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("Hi"), 0.1)


@pytest.mark.parametrize("options", [{}, {"requests_per_minute": 60_000}])
async def test_no_gathered_run_fails_when_the_server_rejects_every_third_request(options):
    counter = itertools.count()
    rejection = error(429, "Rate limit reached", {"retry-after-ms": "2"})
    with Provider(lambda _: "Ok" if next(counter) % 3 else rejection) as provider:
        agent = create_agent(provider, **options)
        results = await asyncio.gather(*(agent.run("Hi") for _ in range(40)))
    assert [result.content for result in results] == ["Ok"] * 40
    assert len(provider.requests) == 60


@pytest.mark.parametrize("options", [{"requests_per_minute": 1}, {"tokens_per_minute": 6000}])
async def test_a_request_above_the_rate_is_queued(options):
    adapter = ScriptedAdapter(lambda _: "Ok", usage=Usage(5000, 1000))
    agent = Agent(RateLimitedAdapter(adapter, **options))
    await agent.run("Hi")
    await assert_is_queued(agent)
    assert len(adapter.requests) == 1


@pytest.mark.parametrize(
    "template",
    [
        "x-ratelimit-{}-requests",
        "x-ratelimit-{}-tokens",
        "anthropic-ratelimit-requests-{}",
        "anthropic-ratelimit-input-tokens-{}",
        "anthropic-ratelimit-output-tokens-{}",
    ],
)
async def test_an_exhausted_limit_in_the_headers_queues_the_next_request(template):
    response = as_response("Ok")
    response.headers = {template.format("limit"): "2", template.format("remaining"): "0"}
    with Provider([response]) as provider:
        agent = create_agent(provider, requests_per_minute=60_000)
        await agent.run("Hi")
        await assert_is_queued(agent)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("reply", "expected_type"),
    [
        (error(429, "Slow down", {"retry-after": "3600"}), RateLimitError),
        (error(429, "Request too large for test on tokens per min"), RateLimitError),
        (error(429, "No credit", code="insufficient_quota"), QuotaError),
    ],
)
async def test_a_rejection_that_waiting_cannot_resolve_fails_at_once(reply, expected_type):
    with Provider([reply]) as provider, pytest.raises(expected_type):
        await create_agent(provider).run("Hi")
    assert len(provider.requests) == 1


async def test_queued_runs_fail_when_rejections_outlast_the_timeout():
    adapter = ScriptedAdapter(lambda _: RateLimitError("Slow down.", 429, 0.02))
    agent = Agent(RateLimitedAdapter(adapter, timeout=0.05))
    results = await agent.run_batch(["Hi"] * 100, concurrency=100)
    assert {type(result) for result in results} == {RateLimitError}
    assert len({result.run_id for result in results}) == 100


def test_one_limiter_serves_several_threads():
    agent = Agent(RateLimitedAdapter(ScriptedAdapter(lambda _: "Ok"), requests_per_minute=60_000))
    with ThreadPoolExecutor(4) as pool:
        assert {result.content for result in pool.map(agent.run_sync, ["Hi"] * 20)} == {"Ok"}


@pytest.mark.parametrize("value", [0, -1, "60", float("nan")])
def test_an_invalid_rate_is_rejected(value):
    with pytest.raises(ConfigError, match="requests_per_minute="):
        RateLimitedAdapter(ScriptedAdapter([]), requests_per_minute=value)


def parse_request_limits(*values):
    names = [f"x-ratelimit-{field}-requests" for field in ("limit", "remaining", "reset")]
    return list(parse_rate_limits(dict(zip(names, values, strict=True))))


@pytest.mark.parametrize(
    ("reset", "expected_rate"), [("1m30s", 1), ("500ms", 180), ("2", 45), ("1799999999", 10)]
)
def test_the_refill_rate_follows_the_reset_header(reset, expected_rate):
    assert parse_request_limits("600", "510", reset)[0].refill_per_second == expected_rate


@settings(derandomize=True, deadline=None)
@given(st.tuples(*[st.text("0123456789.-msh", max_size=6)] * 3))
def test_any_header_values_give_a_positive_rate_or_none(values):
    assert all(limit.refill_per_second > 0 for limit in parse_request_limits(*values))
