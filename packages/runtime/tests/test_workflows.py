"""Workflows: keyed steps, replay, pauses and children."""

import asyncio
import time
from dataclasses import dataclass, replace

import pydantic
import pytest
from pydantic import BaseModel

from agentskit.core import (
    ChatController,
    ConfigError,
    ConflictError,
    LimitExceeded,
    ServerError,
    ToolContext,
    ToolError,
    codec,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory, SQLiteJournal
from agentskit.runtime import Agent, Limits, RunCancelled, step, workflow
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step, forever, texts


@dataclass
class Order:
    number: int
    payload: bytes = b""


class OutOfStock(Exception):
    def __init__(self, item, count):
        super().__init__(f"Only {count} of {item}.")
        self.count = count


@pytest.fixture
def journal(tmp_path):
    return SQLiteJournal(tmp_path / "runs.db")


@pytest.fixture
def effects():
    return []


@pytest.fixture
def apply_effect(effects):
    async def apply_effect(name: str) -> str:
        effects.append(name)
        return name

    return apply_effect


async def test_a_resume_restores_typed_results_and_repeats_no_step(journal, effects):
    def create_orders(count: int) -> list[Order]:
        effects.append(count)
        return [Order(number) for number in range(count)]

    @workflow(journal=journal)
    async def fulfil(run, order: Order) -> Order:
        orders = await run.run_step("create", create_orders, order.number)
        assert await run.request_approval("ship", "Ship them?")
        return orders[-1]

    paused = await fulfil.run(Order(3), run_id="r")
    assert [(call.id, call.arguments) for call in paused.pending] == [
        ("ship", {"question": "Ship them?"})
    ]
    assert (await fulfil.paused())[0].pending == paused.pending
    result = await fulfil.resume("r", approve=["ship"])
    assert (result.output, effects) == (Order(2), [3])
    assert (await fulfil.run(Order(3), run_id="r")).output == Order(2)
    with pytest.raises(ConflictError, match="another task"):
        await fulfil.run(Order(4), run_id="r")
    with pytest.raises(ConfigError, match="not valid"):
        await fulfil.run({"number": "many"})


@pytest.mark.parametrize("value", ["5", "text", '"quoted"', 5, None, {"a": [1]}, ""])
async def test_an_unannotated_input_and_output_keep_their_value(journal, value):
    @workflow(journal=journal)
    async def echo(run, value):
        return value

    assert (await echo.run(value, run_id="r")).output == value
    assert (await echo.resume("r")).output == value


async def test_a_run_pauses_only_once_every_branch_waits(journal, effects, apply_effect):
    async def slow_step() -> None:
        await asyncio.sleep(0.05)

    @workflow(journal=journal)
    async def branches(run):
        async def work():
            await run.run_step("slow", slow_step)
            await run.run_step("after", apply_effect, "after")

        try:
            return await asyncio.gather(
                run.request_approval("a", "A?"), work(), run.request_approval("b", "B?")
            )
        finally:
            await run.run_step("cleanup", apply_effect, "cleanup")

    task_count = len(asyncio.all_tasks())
    paused = await branches.run(run_id="r")
    assert ([call.id for call in paused.pending], effects) == (["a", "b"], ["after"])
    assert (len(asyncio.all_tasks()), (await journal.load("r"))[0].lease_until) == (task_count, 0)
    assert [call.id for call in (await branches.resume("r", deny=["b"])).pending] == ["a"]
    assert (await branches.resume("r", approve=["a"])).output == [True, None, False]
    assert effects == ["after", "cleanup"]


async def test_a_steps_exception_is_raised_again_on_replay_without_secrets(journal, effects):
    def reserve() -> None:
        effects.append("reserve")
        raise OutOfStock("sk-" + "A1" * 20, 2)

    @workflow(journal=journal)
    async def order(run):
        try:
            await run.run_step("reserve", reserve)
        except OutOfStock as error:
            await run.request_approval("partial", "Send fewer?")
            return error.count

    await order.run(run_id="r")
    assert ((await order.resume("r", approve=["partial"])).output, effects) == (2, ["reserve"])
    assert "A1A1" not in "".join(map(codec.dumps, (await journal.load("r"))[1]))


@pytest.mark.parametrize("interruption", ["cancellation", "timeout"])
async def test_an_interrupted_step_pauses_unless_it_is_retry_safe(journal, effects, interruption):
    started = asyncio.Event()

    @step(timeout=0.05 if interruption == "timeout" else None, retries=2)
    async def charge(cents: int) -> Order:
        effects.append(cents)
        started.set()
        await forever()

    @workflow(journal=journal)
    async def pay(run):
        return (await run.run_step("charge", charge, 5)).number

    attempt = asyncio.create_task(pay.run(run_id="r"))
    await started.wait()
    if interruption == "cancellation":
        attempt.cancel()
    await asyncio.wait([attempt])
    [call] = (await pay.resume("r")).pending
    assert (call.id, call.reason, call.arguments) == ("charge", "outcome unknown", {"cents": 5})
    with pytest.raises(ConfigError, match="return type"):
        await pay.resume("r", results={"charge": "paid"})
    assert ((await pay.resume("r", results={"charge": Order(7)})).output, effects) == (7, [5])


async def test_retries_share_one_idempotency_key_and_the_context_is_not_stored(journal):
    seen = []

    @step(retry_safe=True, retries=2, retry_delay=0)
    def fetch(user: dict, call: ToolContext) -> int:
        seen.append((call.idempotency_key, call.context))
        if len(seen) < 3:
            raise ToolError("Try again.")
        return len(user)

    @workflow(journal=journal)
    async def load(run):
        return await run.run_step("fetch", fetch, run.context)

    assert (await load.run(run_id="r", context={"token": "hunter2"})).output == 1
    assert seen == [(seen[0][0], {"token": "hunter2"})] * 3
    assert "hunter2" not in "".join(map(codec.dumps, (await journal.load("r"))[1]))


async def test_changed_code_is_refused_even_if_the_workflow_catches_everything(
    journal, effects, apply_effect
):
    def create_workflow(argument):
        @workflow(journal=journal, name="mail")
        async def mail(run):
            try:
                await run.run_step("send", apply_effect, argument)
            except Exception:
                await run.run_step("fallback", apply_effect, "fallback")
            return await run.request_approval("done", "Done?")

        return mail

    await create_workflow("old").run(run_id="r")
    with pytest.raises(ConflictError, match="other arguments"):
        await create_workflow("new").resume("r", approve=["done"])
    assert (await create_workflow("old").resume("r", approve=["done"])).output is True
    assert effects == ["old"]


async def test_a_key_cannot_be_used_twice(apply_effect):
    @workflow
    async def repeat(run):
        for _ in range(2):
            await run.run_step("same", apply_effect, "x")

    with pytest.raises(ConfigError, match="used twice"):
        await repeat.run()


async def test_signals_are_consumed_in_order_and_a_short_wait_happens_in_place(journal):
    @workflow(journal=journal)
    async def collect(run):
        values = [await run.wait_for_signal("vote") for _ in range(2)]
        values.append(await run.wait_for_signal("vote", timeout=30))
        with pytest.raises(TimeoutError):
            await run.wait_for_signal("vote", timeout=0.01)
        return values

    paused = await collect.run(run_id="r")
    assert (paused.status, paused.pending) == ("paused", ())
    for value in (1, {"score": 2}):
        await collect.send_signal("r", "vote", value)
    resumed = asyncio.create_task(collect.resume("r"))
    while (await journal.load("r"))[0].status != "running":
        pass
    await collect.send_signal("r", "vote", 3)
    assert (await resumed).output == [1, {"score": 2}, 3]
    with pytest.raises(ConflictError, match="completed"):
        await collect.send_signal("r", "vote", 4)


async def test_a_long_sleep_pauses_until_its_first_deadline(journal, monkeypatch):
    @workflow(journal=journal)
    async def remind(run):
        await run.sleep_for("short", 0.01)
        await run.sleep_for("long", 3600)

    await remind.run(run_id="r")
    wake_at = (await journal.load("r"))[0].wake_at
    assert wake_at == pytest.approx(time.time() + 3600, abs=60)
    assert (await remind.resume("r")).status == "paused"
    assert (await journal.load("r"))[0].wake_at == wake_at
    monkeypatch.setattr(time, "time", lambda: wake_at)
    assert (await remind.resume("r")).status == "completed"


@pytest.mark.parametrize("is_signal_first", [True, False])
async def test_a_race_has_the_same_winner_on_replay(
    journal, effects, apply_effect, is_signal_first
):
    @workflow(journal=journal)
    async def race(run):
        waits = [run.wait_for_signal("reply"), run.sleep_for("deadline", 0.01)]
        tasks = {
            asyncio.create_task(wait): name
            for wait, name in zip(waits, ["signal", "timer"], strict=True)
        }
        order = list(tasks) if is_signal_first else list(reversed(tasks))
        done, losers = await asyncio.wait(order, return_when=asyncio.FIRST_COMPLETED)
        for loser in losers:
            loser.cancel()
        for winner in done:
            await run.run_step(f"won/{tasks[winner]}", apply_effect, tasks[winner])
        await run.request_approval("end", "End?")

    await race.run(run_id="r")
    await race.send_signal("r", "reply", "late")
    assert ((await race.resume("r", approve=["end"])).status, effects) == ("completed", ["timer"])


async def test_children_share_approvals_usage_and_metadata(journal, effects):
    send = tool(name="send", requires_confirmation=True)(lambda: effects.append("send"))
    writer = Agent(by_step(calls("send"), "Sent."), name="writer", tools=[send])

    @workflow
    async def section(run, title: str) -> str:
        return (await run.run_agent("write", writer, title)).output

    @workflow(journal=journal)
    async def report(run, titles: list[str]) -> list[str]:
        results = await asyncio.gather(
            *(run.run_agent(f"section/{title}", section, title) for title in titles)
        )
        return await run.run_step(
            "join", lambda drafts: [draft.output for draft in drafts], results
        )

    paused = await report.run(["a", "b"], run_id="r", metadata={"tenant": "acme"})
    first, second = [call.id for call in paused.pending]
    await report.resume("r", approve=[first])
    result = await report.resume("r", approve=[second])
    assert (result.output, result.usage.input_tokens, len(effects)) == (["Sent."] * 2, 40, 2)
    assert len(await journal.runs(metadata={"tenant": "acme"})) == 5
    assert await journal.delete(run_id="r") == 5


async def test_a_limit_covers_the_children_and_cannot_be_caught(journal):
    agent = Agent(ScriptedAdapter(lambda _: "Draft"))

    @workflow(journal=journal, limits=Limits(tokens=20))
    async def loop(run):
        for index in range(3):
            try:
                await run.run_agent(f"draft/{index}", agent, "Write")
            except Exception:
                return "caught"
        return "done"

    with pytest.raises(LimitExceeded):
        await loop.run(run_id="r")
    result = await replace(loop, limits=Limits()).resume("r")
    assert (result.output, result.usage.total_tokens) == ("done", 45)


@pytest.mark.parametrize("is_handled", [True, False])
async def test_a_childs_failure_is_retried_only_if_the_workflow_did_not_handle_it(
    journal, is_handled
):
    agent = Agent(ScriptedAdapter([ServerError("Down"), "Up"]))

    @workflow(journal=journal)
    async def ask(run):
        try:
            return (await run.run_agent("ask", agent, "Hi")).output
        except ServerError:
            if not is_handled:
                raise
        await run.sleep_for("later", 100)
        return None

    if is_handled:
        assert [(await ask.run(run_id="r")).status for _ in range(2)] == ["paused"] * 2
    else:
        with pytest.raises(ServerError):
            await ask.run(run_id="r")
        assert (await ask.resume("r")).output == "Up"


async def test_a_failure_waits_for_the_steps_that_are_running(journal, effects):
    async def slow_step() -> None:
        await asyncio.sleep(0.03)
        effects.append("slow")

    @workflow(journal=journal)
    async def fail(run):
        await asyncio.gather(run.run_step("slow", slow_step), run.run_step("bad", lambda: 1 / 0))

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            await fail.run(run_id="r")
    assert effects == ["slow"]


async def test_cancel_stops_a_busy_loop_in_another_worker(tmp_path, effects, apply_effect):
    async def count(run):
        for index in range(100_000):
            await run.run_step(f"count/{index}", apply_effect, "x")

    worker, operator = (workflow(journal=SQLiteJournal(tmp_path / "a.db"))(count) for _ in "ab")
    running = asyncio.create_task(worker.run(run_id="r"))
    while len(effects) < 5:
        await asyncio.sleep(0.001)
    await operator.cancel("r")
    effect_count = len(effects)
    with pytest.raises(RunCancelled):
        await running
    assert len(effects) == effect_count


async def test_a_chat_drives_a_workflow(apply_effect):
    @workflow(journal=InMemoryJournal())
    async def shout(run, text: str) -> str:
        return text.upper() if await run.request_approval("ok", "Shout?") else text

    memory = InMemoryMemory()
    chat = ChatController(shout, session="s", memory=memory)
    await chat.send("hi")
    await chat.approve("ok")
    assert texts(await memory.load("s")) == ["hi", "HI"]


async def test_a_set_inside_an_argument_may_have_another_order_on_replay(journal):
    @dataclass
    class Batch:
        numbers: set[int]

    class Request(BaseModel):
        batch: Batch

    def count_numbers(request: Request) -> int:
        return len(request.batch.numbers)

    numbers = [0, 8]  # They collide in a small set, so their order is that of insertion.

    @workflow(journal=journal)
    async def job(run):
        count = await run.run_step("count", count_numbers, Request(batch=Batch({*numbers})))
        return await run.request_approval("check", "Go on?") and count

    await job.run(run_id="r")
    numbers.reverse()
    assert (await job.resume("r", approve=["check"])).output == 2


async def test_cancellation_reaches_a_branch_whose_sibling_has_raised():
    is_waiting, branch_tasks = asyncio.Event(), []

    async def block() -> None:
        branch_tasks.append(asyncio.current_task())
        await forever()

    @workflow
    async def job(run):
        try:
            await asyncio.gather(run.run_step("block", block), run.run_step("fail", int, "x"))
        finally:
            is_waiting.set()

    attempt = asyncio.create_task(job.run())
    await is_waiting.wait()
    attempt.cancel()
    await asyncio.wait([attempt])
    assert [task.cancelled() for task in branch_tasks] == [True]


@pytest.mark.parametrize("seconds", [float("inf"), float("nan"), "60", None])
async def test_a_sleep_takes_a_finite_number(journal, seconds):
    @workflow(journal=journal)
    async def job(run):
        await run.sleep_for("delay", seconds)

    with pytest.raises(ConfigError, match="finite number"):
        await job.run()


async def test_a_result_may_hold_a_lone_surrogate(journal):
    def list_names() -> list[str]:
        return ["caf\udce9.txt"]

    @workflow(journal=journal)
    async def job(run) -> list[str]:
        names = await run.run_step("names", list_names)
        await run.request_approval("check", "Go on?")
        return await run.run_step("copy", list, names)

    await job.run(run_id="r")
    assert (await job.resume("r", approve=["check"])).output == list_names()


async def test_a_result_with_a_secret_field_is_refused_and_not_masked():
    class Login(pydantic.BaseModel):
        token: pydantic.SecretStr

    def log_in() -> Login:
        return Login(token="hunter2")

    @workflow
    async def connect(run):
        await run.run_step("login", log_in)

    with pytest.raises(ConfigError, match="secret field"):
        await connect.run()
