"""Pausing, deciding and resuming. Each `support()` stands for another process."""

import asyncio
from dataclasses import replace

import pytest

from agentskit.core import (
    ConfigError,
    ConflictError,
    RunStarted,
    ServerError,
    StorageError,
    TextDelta,
    ToolContext,
    ToolError,
    ToolStarted,
    codec,
)
from agentskit.memory import InMemoryJournal, SQLiteJournal, SQLiteMemory
from agentskit.runtime import Agent, Guard, Limits
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import assert_every_call_has_its_result, by_step, events_of, results, texts


class Shop:
    def __init__(self, path):
        self.path = path
        self.effects = []
        self.keys = []
        self.refunding = asyncio.Event()
        self.bank_is_up = asyncio.Event()
        self.bank_is_up.set()
        self.model = by_step([calls("email"), calls("refund", cents=500)], "Refunded.")

    async def email(self) -> str:
        """Email the customer."""
        self.effects.append("email")
        return "sent"

    async def refund(self, cents: int, context: ToolContext) -> str:
        """Refund the order."""
        self.effects.append(f"refund {cents}")
        self.keys.append(context.idempotency_key)
        self.refunding.set()
        await self.bank_is_up.wait()
        return "paid"

    def support(self, model=None, retry_safe=False, **config):
        refund = tool(requires_confirmation=True, retry_safe=retry_safe)(self.refund)
        stores = {"memory": SQLiteMemory(self.path), "journal": SQLiteJournal(self.path)}
        return Agent(model or self.model, tools=[tool(self.email), refund], **stores | config)

    async def pause(self, **config):
        paused = await self.support(**config).run("Refund me", session="s")
        return paused.run_id, [call.id for call in paused.pending]

    async def start_refund(self, **config):
        """Approve a refund, and leave it hanging after its effect."""
        self.bank_is_up.clear()
        run_id, pending = await self.pause(**config)
        worker = asyncio.create_task(self.support(**config).resume(run_id, approve=pending))
        await self.refunding.wait()
        return run_id, pending, worker


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "app.db")


async def test_a_later_approval_repeats_neither_the_email_nor_the_model_call(shop):
    await shop.pause()
    assert shop.effects == ["email"]
    [waiting] = await shop.support().paused()
    [call] = waiting.pending
    assert (call.name, call.arguments, call.reason) == ("refund", {"cents": 500}, "approval")

    events = await events_of(shop.support().resume_stream(waiting.run_id, approve=[call.id]))
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Refunded."
    assert (shop.effects, len(shop.model.requests)) == (["email", "refund 500"], 2)
    assert len(await SQLiteMemory(shop.path).load("s")) == 4
    assert not await shop.support().paused()


async def test_a_denial_gives_the_model_its_reason(shop):
    run_id, [call_id] = await shop.pause()
    result = await shop.support().resume(run_id, deny={call_id: "Over the limit."})
    assert results(result.messages)[1].text == "The call was denied. Over the limit."
    assert shop.effects == ["email"]


async def test_a_resume_without_a_decision_approves_nothing(shop):
    run_id, pending = await shop.pause()
    result = await shop.support().resume(run_id)
    assert ([call.id for call in result.pending], shop.effects) == (pending, ["email"])


async def test_of_simultaneous_and_stale_approvals_exactly_one_runs(shop):
    run_id, pending = await shop.pause()
    attempts = [shop.support().resume(run_id, approve=pending) for _ in range(4)]
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    assert sum(isinstance(outcome, ConflictError) for outcome in outcomes) == 3
    with pytest.raises(ConflictError, match="not pending"):
        await shop.support().resume(run_id, approve=pending)
    assert shop.effects == ["email", "refund 500"]


async def test_an_approval_is_bound_to_the_arguments_that_were_reviewed(shop):
    def capped_at(cents):
        return [Guard(tool=lambda call, _: {"cents": cents} if call.name == "refund" else None)]

    run_id, pending = await shop.pause(guards=capped_at(100))
    assert (await shop.support().paused())[0].pending[0].arguments == {"cents": 100}
    await shop.support(guards=capped_at(9999)).resume(run_id, approve=pending)
    assert shop.effects == ["email", "refund 100"]


async def test_a_delegates_gated_call_reaches_the_top_and_the_delegate_goes_on_from_there(shop):
    def lead():
        model = by_step(calls("delegate_billing", task="Refund"), "All settled.")
        billing = shop.support(name="billing")
        return Agent(model, delegates=[billing], journal=SQLiteJournal(shop.path))

    paused = await lead().run("Help")
    assert [call.name for call in paused.pending] == ["refund"]
    result = await lead().resume(paused.run_id, approve=[paused.pending[0].id])
    assert (shop.effects, len(shop.model.requests)) == (["email", "refund 500"], 2)
    assert (result.content, result.usage.input_tokens) == ("All settled.", 40)


async def test_a_message_during_a_pause_is_answered_and_the_approval_still_works(shop):
    run_id, pending = await shop.pause()
    await shop.support(ScriptedAdapter(["Not yet."])).run("Any news?", session="s")
    assert shop.effects == ["email"]
    await shop.support().resume(run_id, approve=pending)
    history = await SQLiteMemory(shop.path).load("s")
    assert texts(history) == ["Any news?", "Not yet.", "Refund me", "", "", "Refunded."]
    assert_every_call_has_its_result(history)


async def test_a_refund_whose_outcome_was_not_recorded_is_flagged_and_never_repeated(shop):
    run_id, pending, worker = await shop.start_refund()
    worker.cancel()
    await asyncio.wait([worker])

    result = await shop.support().resume(run_id)
    assert [call.reason for call in result.pending] == ["outcome unknown"]
    with pytest.raises(ConflictError, match="results="):
        await shop.support().resume(run_id, approve=pending)
    result = await shop.support().resume(run_id, results={pending[0]: ToolError("It bounced.")})
    assert (result.status, shop.effects) == ("completed", ["email", "refund 500"])
    assert results(result.messages)[1].is_error


async def test_a_live_run_is_held_until_taken_over_and_the_displaced_worker_stops(shop):
    run_id, _, worker = await shop.start_refund(retry_safe=True)
    with pytest.raises(ConflictError, match="takeover=True"):
        await shop.support(retry_safe=True).resume(run_id)

    shop.refunding.clear()
    successor = asyncio.create_task(shop.support(retry_safe=True).resume(run_id, takeover=True))
    await shop.refunding.wait()
    shop.bank_is_up.set()
    with pytest.raises(ConflictError, match="Another worker"):
        await worker
    assert (await successor).status == "completed"
    assert shop.keys[0] == shop.keys[1]
    assert len(shop.model.requests) == 2
    assert len(await SQLiteMemory(shop.path).load("s")) == 4


async def test_a_long_tool_call_keeps_renewing_the_lease(shop, monkeypatch):
    monkeypatch.setattr("agentskit.runtime.durable._writer.LEASE_SECONDS", 0.06)
    run_id, _, worker = await shop.start_refund()
    leases = set()
    while len(leases) < 3:
        leases.add((await SQLiteJournal(shop.path).load(run_id))[0].lease_until)
    shop.bank_is_up.set()
    assert (await worker).status == "completed"


async def test_a_failed_run_resumes_from_its_last_step(shop):
    run_id, pending = await shop.pause()
    with pytest.raises(ServerError) as raised:
        await shop.support(ScriptedAdapter([ServerError("Down")])).resume(run_id, approve=pending)
    result = await shop.support().run("Refund me", session="s", run_id=raised.value.run_id)
    assert (result.content, shop.effects) == ("Refunded.", ["email", "refund 500"])


async def test_a_run_id_is_not_lent_to_another_session_or_task(shop):
    run_id, _ = await shop.pause()
    for task, session in [("Refund me", "someone else"), ("Another task", "s")]:
        with pytest.raises(ConflictError, match="another task or session"):
            await shop.support().run(task, session=session, run_id=run_id)


async def test_a_withdrawn_run_can_no_longer_be_approved(shop):
    run_id, pending = await shop.pause()
    await shop.support().cancel(run_id)
    with pytest.raises(ConflictError):
        await shop.support().resume(run_id, approve=pending)
    assert not await shop.support().paused()


async def test_an_approval_given_to_the_wrong_agent_is_not_used_up(shop):
    run_id, pending = await shop.pause()
    with pytest.raises(ConfigError, match="'refund', which this agent lacks"):
        await replace(shop.support(), tools=[]).resume(run_id, approve=pending)
    await shop.support().resume(run_id, approve=pending)
    assert shop.effects == ["email", "refund 500"]


@pytest.mark.parametrize("answer", [False, None, 1, "yes"])
async def test_only_true_approves(shop, answer):
    async def on_confirm(call):
        return answer

    await shop.support(on_confirm=on_confirm).run("Refund me")
    assert shop.effects == ["email"]


async def test_no_effect_happens_when_its_intent_cannot_be_recorded(shop, monkeypatch):
    monkeypatch.setattr("agentskit.runtime.durable._writer.MAX_OUTAGE_SECONDS", 0)

    class Full(InMemoryJournal):
        async def append(self, state, records, *, expected):
            if any(isinstance(record, ToolStarted) for record in records):
                raise StorageError("The disk is full.")
            return await super().append(state, records, expected=expected)

    with pytest.raises(StorageError) as raised:
        await shop.support(journal=Full()).run("Refund me")
    assert raised.value.run_id
    assert not shop.effects


async def test_the_callers_context_is_never_stored_and_the_task_is_stored_once(shop):
    agent = shop.support()
    paused = await agent.run("Refund me", context={"token": "hunter2"})
    await agent.resume(paused.run_id, approve=[paused.pending[0].id], context={"token": "hunter2"})
    _, records = await agent.journal.load(paused.run_id)
    stored = "".join(map(codec.dumps, records))
    assert isinstance(records[0], RunStarted)
    assert (stored.count("hunter2"), stored.count("Refund me")) == (0, 1)


async def test_a_run_id_is_not_lent_to_another_task_when_the_agent_has_guards(shop):
    guards = [Guard(tool=lambda call, context: None)]
    run_id, _ = await shop.pause(guards=guards)
    with pytest.raises(ConflictError, match="another task or session"):
        await shop.support(guards=guards).run("Another task", session="s", run_id=run_id)


async def test_a_request_that_comes_again_after_its_journal_was_deleted_never_runs_twice(shop):
    agent = shop.support(on_confirm=lambda call: True)
    await agent.run("Refund me", session="s", run_id="r")
    await agent.journal.delete(run_id="r")
    for _ in range(2):
        with pytest.raises(ConflictError, match="already holds"):
            await agent.run("Refund me", session="s", run_id="r")
    assert shop.effects == ["email", "refund 500"]


@pytest.mark.parametrize("error", [asyncio.CancelledError, StorageError])
async def test_an_approval_is_withdrawn_even_after_an_attempt_to_resume_broke_off(shop, error):
    class Broken:
        async def load(self, session):
            raise error

    run_id, pending = await shop.pause()
    with pytest.raises(error):
        await shop.support(memory=Broken()).resume(run_id, approve=pending)
    await shop.support().cancel(run_id)
    with pytest.raises(ConflictError):
        await shop.support().resume(run_id, approve=pending)
    assert shop.effects == ["email"]


async def test_an_approved_call_whose_intent_was_refused_runs_once_the_store_is_back(shop):
    class Briefly(SQLiteJournal):
        down = True

        async def append(self, state, records, *, expected):
            if self.down and any(isinstance(record, ToolStarted) for record in records):
                self.down = False
                raise StorageError("The disk is full.")
            return await super().append(state, records, expected=expected)

    run_id, pending = await shop.pause()
    with pytest.raises(StorageError):
        await shop.support(journal=Briefly(shop.path)).resume(run_id, approve=pending)
    result = await shop.support().resume(run_id)
    assert (result.status, shop.effects) == ("completed", ["email", "refund 500"])


@pytest.mark.parametrize(
    "option",
    [
        {"context": {"customer": 12}},
        {"limits": Limits(tokens=10_000)},
        {"system_prompt": "Be brief."},
        {"max_steps": 5},
        {"on_confirm": None},
        {"retriever": None},
        {"adapter": by_step([calls("refund", cents=500)], "Refunded.")},
    ],
    ids=lambda option: min(option),
)
async def test_a_run_does_not_go_on_without_an_option_that_it_was_given(shop, option):
    paused = await shop.support().run("Refund me", run_id="r", **option)
    approve = [call.id for call in paused.pending]

    with pytest.raises(ConfigError, match=f"was given {min(option)}="):
        await shop.support().resume("r", approve=approve)
    with pytest.raises(ConfigError, match=f"was given {min(option)}="):
        await shop.support().run("Refund me", run_id="r")
    assert "refund 500" not in shop.effects

    await shop.support().resume("r", approve=approve, **option)
    assert shop.effects.count("refund 500") == 1
    assert (await shop.support().resume("r")).content == "Refunded.", "reading needs none"


async def test_an_option_that_came_with_a_resume_is_needed_from_then_on(shop):
    run_id, approve = await shop.pause()
    await shop.support().resume(run_id, context="clerk")
    with pytest.raises(ConfigError, match="was given context="):
        await shop.support().resume(run_id, approve=approve)
