"""`reconcile=`: an unknown outcome is resolved without an operator, and never too early."""

import asyncio
import os
import signal
import sys
import threading
from dataclasses import replace

import httpx2
import pytest

from agentskit.core import ConfigError, ConflictError, OutcomeUnknown, ToolContext
from agentskit.memory import InMemoryJournal, SQLiteJournal
from agentskit.runtime import Agent, EffectNotApplied, step, workflow
from agentskit.runtime.durable import _reconciliation
from agentskit.sandbox import code_mode
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(_reconciliation, "MAX_ATTEMPT_WAIT_SECONDS", 0.2)


class Bank:
    def __init__(self):
        self.keys, self.attempt_count = [], 0

    def find_payment(self, context: ToolContext):
        if context.idempotency_key not in self.keys:
            raise EffectNotApplied
        return "found"

    def apply_payment(self, context):
        self.keys.append(context.idempotency_key)
        return "paid"

    def create_function(self, is_first_applied):
        async def pay(amount: int, context: ToolContext) -> str:
            self.attempt_count += 1
            if self.attempt_count > 1:
                return self.apply_payment(context)
            if is_first_applied:
                self.apply_payment(context)
            return await asyncio.Future()

        return pay

    async def wait_for_attempt(self):
        while not self.attempt_count:
            await asyncio.sleep(0.005)


def create_agent(payment_tool, first_reply=None, **options):
    def reply(request):
        last = request.messages[-1]
        return last.parts[0].text if last.role == "tool" else first_reply or calls("pay", amount=5)

    options.setdefault("journal", InMemoryJournal())
    return Agent(ScriptedAdapter(reply), tools=[payment_tool], **options)


@pytest.mark.parametrize("is_applied", [True, False])
@pytest.mark.parametrize("kind", ["agent", "no journal", "code mode", "workflow"])
async def test_a_timeout_is_reconciled(kind, is_applied):
    bank = Bank()
    function, options = (
        bank.create_function(is_applied),
        {"timeout": 0.05, "reconcile": bank.find_payment},
    )

    @workflow(journal=InMemoryJournal())
    async def pay_once(run, task: str) -> str:
        return await run.run_step("pay", step(function, **options), 5)

    pay = tool(function, **options)
    runtime = {
        "agent": create_agent(pay),
        "no journal": create_agent(pay, journal=None),
        "code mode": create_agent(
            code_mode([pay]), calls("run_script", code="print(await pay(amount=5))")
        ),
        "workflow": pay_once,
    }[kind]
    assert ("found" if is_applied else "paid") in (await runtime.run("Go")).content
    assert len(bank.keys) == 1


async def test_an_approval_covers_the_second_attempt():
    bank = Bank()
    options = {"timeout": 0.05, "reconcile": bank.find_payment, "requires_confirmation": True}
    agent = create_agent(tool(bank.create_function(False), **options))
    paused = await agent.run("Go")
    assert (await agent.resume(paused.run_id, approve=[paused.pending[0].id])).content == "paid"


async def test_a_function_that_cannot_tell_pauses_the_run_and_is_asked_again_on_resume():
    answers = [ConnectionError(), "found"]

    def find_payment():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    agent = create_agent(tool(Bank().create_function(True), timeout=0.02, reconcile=find_payment))
    [call] = (await agent.run("Go", run_id="r")).pending
    assert call.reason == "outcome unknown"
    assert (await agent.resume("r")).content == "found"


async def test_attempts_are_limited():
    bank = Bank()

    @tool(reconcile=bank.find_payment)
    async def pay(amount: int):
        bank.attempt_count += 1
        raise OutcomeUnknown("The connection was reset.")

    assert (await create_agent(pay).run("Go")).status == "paused"
    assert bank.attempt_count == 3


@pytest.mark.parametrize("kind", ["sync", "generator", "to_thread"])
async def test_a_timed_out_thread_is_not_repeated_while_it_can_act(kind):
    bank, may_apply, has_applied = Bank(), threading.Event(), threading.Event()

    def sync(amount: int, context: ToolContext):
        may_apply.wait(10)
        bank.apply_payment(context)
        has_applied.set()

    def generator(amount: int, context: ToolContext):
        yield sync(amount, context)

    async def to_thread(amount: int, context: ToolContext):
        await asyncio.to_thread(sync, amount, context)

    function = {"sync": sync, "generator": generator, "to_thread": to_thread}[kind]
    agent = create_agent(tool(function, name="pay", timeout=0.05, reconcile=bank.find_payment))
    assert (await agent.run("Go", run_id="r")).status == "paused"
    assert (await agent.resume("r")).status == "paused"
    may_apply.set()
    assert has_applied.wait(10)
    assert (await agent.resume("r")).content == "found"
    assert len(bank.keys) == 1


@pytest.mark.parametrize("is_applied", [True, False])
async def test_the_service_is_asked_again_after_the_thread_has_ended(is_applied):
    bank, was_asked = Bank(), threading.Event()

    def find_payment(context):
        try:
            return bank.find_payment(context)
        finally:
            was_asked.set()

    @tool(timeout=0.1, reconcile=find_payment)
    def pay(amount: int, context: ToolContext):
        is_first = not was_asked.is_set()
        was_asked.wait(10)
        return bank.apply_payment(context) if is_applied or not is_first else None

    assert (await create_agent(pay).run("Go")).content == ("found" if is_applied else "paid")
    assert len(bank.keys) == 1


async def test_a_takeover_does_not_repeat_the_call_of_a_displaced_worker():
    bank, may_apply, has_applied = Bank(), threading.Event(), threading.Event()

    @tool(reconcile=bank.find_payment)
    def pay(amount: int, context: ToolContext):
        bank.attempt_count += 1
        may_apply.wait(10)
        bank.apply_payment(context)
        has_applied.set()

    agent = create_agent(pay)
    displaced = asyncio.create_task(agent.run("Go", run_id="r"))
    await bank.wait_for_attempt()
    assert (await agent.resume("r", takeover=True)).status == "paused"
    may_apply.set()
    with pytest.raises(ConflictError):
        await displaced
    assert has_applied.wait(10)
    assert (await agent.resume("r")).content == "found"
    assert len(bank.keys) == 1


FROZEN_WORKER = """
import sys, time
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

@tool(reconcile=lambda: None)
def pay(amount: int):
    print("started", flush=True)
    time.sleep(60)

adapter = ScriptedAdapter([calls("pay", amount=5)])
Agent(adapter, tools=[pay], journal=SQLiteJournal(sys.argv[1])).run_sync("Go", run_id="r")
"""


async def test_a_frozen_process_blocks_a_second_attempt_until_it_is_killed(tmp_path):
    bank, path = Bank(), str(tmp_path / "runs.db")
    bank.attempt_count = 1
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", FROZEN_WORKER, path, stdout=asyncio.subprocess.PIPE
    )
    async with SQLiteJournal(path) as journal:
        agent = create_agent(
            tool(bank.create_function(False), reconcile=bank.find_payment), journal=journal
        )
        try:
            await process.stdout.readline()
            os.kill(process.pid, signal.SIGSTOP)
            assert (await agent.resume("r", takeover=True)).status == "paused"
        finally:
            process.kill()
            await process.wait()
        assert (await agent.resume("r")).content == "paid"
    assert len(bank.keys) == 1


@pytest.mark.parametrize("evidence", ["takeover", "lifetime"])
async def test_an_attempt_on_another_host_needs_the_callers_guarantee(
    evidence, tmp_path, monkeypatch
):
    bank = Bank()
    pay = tool(bank.create_function(False), reconcile=bank.find_payment)
    agent = create_agent(pay)
    running = asyncio.create_task(agent.run("Go", run_id="r"))
    await bank.wait_for_attempt()
    running.cancel()
    await asyncio.wait([running])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert (await agent.resume("r")).status == "paused"

    def find_payment():
        raise EffectNotApplied(attempt_lifetime=0.1)

    if evidence == "lifetime":
        agent = replace(agent, tools=[tool(pay, reconcile=find_payment)])
    assert (await agent.resume("r", takeover=evidence == "takeover")).content == "paid"


@pytest.mark.parametrize("decorator", [tool, step])
@pytest.mark.parametrize("option", ["reconcile", "undo"])
def test_a_parameter_that_cannot_be_supplied_is_refused_at_once(decorator, option):
    def pay(amount: int): ...

    with pytest.raises(ConfigError, match="'amuont'"):
        decorator(pay, **{option: lambda amuont: None})


def create_status_error(status_code):
    return httpx2.HTTPStatusError("", request=None, response=httpx2.Response(status_code))


def create_wrapped_reset():
    error = RuntimeError("The payment service failed.")
    error.__context__ = ConnectionResetError()
    return error


@pytest.mark.parametrize("kind", ["tool", "step"])
@pytest.mark.parametrize(
    "error",
    [
        TimeoutError(),
        httpx2.ReadTimeout(""),
        create_wrapped_reset(),
        create_status_error(502),
        create_status_error(504),
        ExceptionGroup("A task failed.", [ValueError(), TimeoutError()]),
    ],
)
async def test_a_lost_response_is_reconciled_and_not_retried(kind, error):
    bank = Bank()

    def pay(amount: int, context: ToolContext) -> str:
        bank.apply_payment(context)
        raise error

    @workflow(journal=InMemoryJournal())
    async def checkout(run, task: str) -> str:
        return await run.run_step("pay", step(reconcile=bank.find_payment, retries=2)(pay), 5)

    agent = create_agent(tool(pay, reconcile=bank.find_payment))
    assert (await (agent if kind == "tool" else checkout).run("Pay.")).output == "found"
    assert len(bank.keys) == 1


@pytest.mark.parametrize(
    ("error", "retry_safe", "expected"),
    [
        (TimeoutError(), False, "TimeoutError. It may still have taken effect."),
        (TimeoutError(), True, "TimeoutError."),
        (create_status_error(503), False, "HTTPStatusError."),
        (ConnectionRefusedError(), False, "ConnectionRefusedError."),
    ],
)
async def test_the_model_is_told_of_a_lost_response(error, retry_safe, expected):
    def pay(amount: int) -> str:
        raise error

    result = await create_agent(tool(pay, retry_safe=retry_safe)).run("Pay.")
    assert result.content == f"The tool failed with {expected}"
