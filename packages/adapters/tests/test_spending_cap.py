import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from agentskit.adapters import RateLimitedAdapter, SpendingCap, create_adapter
from agentskit.core import (
    ConfigError,
    LimitExceeded,
    Message,
    Request,
    ServerError,
    StorageError,
    TextDelta,
    Usage,
)
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import AdapterContractSuite, ScriptedAdapter, calls
from support.adapters import pieces_of
from support.stores import JOURNALED, StoreLocation


class TestCappedAdapter(AdapterContractSuite):
    @pytest.fixture
    def adapter(self, provider):
        adapter = create_adapter(lambda request: provider.stream(pieces_of))
        return SpendingCap(InMemoryJournal(), tokens=10**9).wrap_adapter(adapter)


def create_model():
    async def reply(_):
        await asyncio.sleep(0.001)
        return "Ok"

    return ScriptedAdapter(reply, usage=Usage(60, 40))


async def test_gathered_runs_stop_at_the_cap():
    journal, model = InMemoryJournal(), create_model()
    cap = SpendingCap(journal, cost=25, pricing=lambda _, usage: usage.total_tokens / 100)
    agent = Agent(cap.wrap_adapter(RateLimitedAdapter(model)))
    results = await agent.run_batch(["Hi"] * 200, concurrency=200)
    assert [error.limit for error in results[25:]] == ["spending"] * 175
    assert (len(model.requests), (await cap.get_spending()).cost) == (25, 25)


@pytest.fixture(params=JOURNALED)
async def journal(request):
    async with StoreLocation(request.param, request).open_journal() as journal:
        yield journal


async def test_the_total_is_not_listed_or_expired_as_a_run(journal):
    cap = SpendingCap(journal, tokens=1000)
    await Agent(cap.wrap_adapter(create_model())).run("Hi")
    assert not await journal.runs(top_level=True)
    await journal.delete(before=time.time() + 60)
    assert (await cap.get_spending()).usage == Usage(60, 40)
    assert (await SpendingCap(journal, "other", tokens=1).get_spending()).usage == Usage()


async def test_a_daily_cap_restarts_on_the_next_day(monkeypatch):
    cap = SpendingCap(InMemoryJournal(), tokens=100, period="day")
    agent, now = Agent(cap.wrap_adapter(create_model())), time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    await agent.run("Hi")
    with pytest.raises(LimitExceeded, match="tokens 100 of 100"):
        await agent.run("Hi")
    now += 86_400
    assert (await agent.run("Hi")).content == "Ok"


async def test_a_delegate_that_reaches_the_cap_continues_under_a_higher_one():
    journal = InMemoryJournal()

    def create_agent(tokens, *replies):
        model = SpendingCap(journal, tokens=tokens).wrap_adapter(ScriptedAdapter(replies))
        return Agent(model, delegates=[Agent(model, name="clerk")], journal=journal)

    with pytest.raises(LimitExceeded) as raised:
        await create_agent(15, calls("delegate_clerk", task="File it")).run("Go")
    result = await create_agent(100, "Filed.", "Done.").resume(raised.value.run_id)
    assert (result.messages[-2].parts[0].text, result.content) == ("Filed.", "Done.")


async def test_an_interrupted_reply_is_charged_and_a_rejected_request_is_not():
    async def generate(_):
        yield "x" * 400
        await asyncio.Event().wait()

    cap = SpendingCap(InMemoryJournal(), tokens=500)
    with pytest.raises(ServerError):
        await Agent(cap.wrap_adapter(ScriptedAdapter([ServerError("Down.")]))).run("Hi")
    assert (await cap.get_spending()).usage == Usage()
    async with Agent(cap.wrap_adapter(create_adapter(generate))).stream("Hi") as events:
        async for event in events:
            if isinstance(event, TextDelta):
                break
    assert (await cap.get_spending()).usage == Usage(1, 100)


async def test_a_charge_that_cannot_be_stored_keeps_the_reply_and_blocks_the_next_call():
    class FailingJournal(InMemoryJournal):
        is_down = False

        async def append(self, *args, **options):
            if self.is_down:
                raise StorageError("Down.")
            return await super().append(*args, **options)

    journal = FailingJournal()
    cap = SpendingCap(journal, tokens=1000)

    def reply(_):
        journal.is_down = len(model.requests) == 1
        return "Ok"

    model = ScriptedAdapter(reply, usage=Usage(60, 40))
    agent = Agent(cap.wrap_adapter(model))
    assert (await agent.run("Hi")).content == "Ok"
    with pytest.raises(StorageError):
        await agent.run("Hi")
    journal.is_down = False
    await agent.run("Hi")
    assert (await cap.get_spending()).usage.total_tokens == 200


@asynccontextmanager
async def hold_call(journal):
    """A call in flight under a cap of its own: to other caps, the same as a killed process's."""
    cap = SpendingCap(journal, tokens=10**6)
    async with cap.wrap_adapter(create_model()).stream(Request([Message.user("Hi")])) as chunks:
        yield chunks


def advance_clock(monkeypatch, seconds):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + seconds)


async def test_a_silent_process_is_charged_an_estimate_until_it_reports(journal, monkeypatch):
    cap, model = SpendingCap(journal, tokens=500), create_model()
    async with hold_call(journal) as chunks:
        run = asyncio.create_task(Agent(cap.wrap_adapter(model)).run("Hi"))
        assert not (await asyncio.wait([run], timeout=0.05))[0]
        assert (await cap.get_spending()).usage == Usage()
        advance_clock(monkeypatch, 31)
        with pytest.raises(LimitExceeded, match="tokens 1001 of 500"):
            await run
        assert [chunk async for chunk in chunks][-1].usage == Usage(60, 40)
    assert ((await cap.get_spending()).usage, len(model.requests)) == (Usage(60, 40), 0)


async def test_more_killed_processes_than_metadata_items_are_all_charged(monkeypatch):
    journal = InMemoryJournal()
    async with AsyncExitStack() as stack:
        for _ in range(70):
            await stack.enter_async_context(hold_call(journal))
            advance_clock(monkeypatch, 31)
        assert (await SpendingCap(journal, tokens=1).get_spending()).usage == Usage(70, 70_000)


async def test_a_model_without_a_price_is_not_called():
    model, cap = create_model(), SpendingCap(InMemoryJournal(), cost=1, pricing=lambda *_: None)
    with pytest.raises(ConfigError, match="no price"):
        await Agent(cap.wrap_adapter(model)).run("Hi")
    assert not model.requests


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "needs a limit"),
        ({"cost": 1}, "pricing="),
        ({"tokens": 1, "period": "week"}, "period="),
    ],
)
def test_invalid_options_name_the_fix(options, expected):
    with pytest.raises(ConfigError, match=expected):
        SpendingCap(InMemoryJournal(), **options)
