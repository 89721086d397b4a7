"""Worker processes that are killed, and a server that is."""

import asyncio
import json
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory

from agentskit.core import Tool
from agentskit.runtime import Agent
from agentskit.temporal import Temporal
from agentskit.testing import ScriptedAdapter, calls
from support import temporal_app
from support.temporal import TemporalServer, fetch_histories, start_worker_process, wait_until

RUN_COUNT = 80


def read_ledger(directory, kind):
    """What was done, as (run id, step, process id)."""
    lines = (
        (directory / "ledger").read_text().splitlines() if (directory / "ledger").exists() else []
    )
    return [tuple(line.split()[1:]) for line in lines if line.startswith(kind)]


def start_worker(directory, address, prefix, name="runtime", **env):
    target = f"support.temporal_app:{name}"
    return start_worker_process(
        target, cwd=directory, TEMPORAL_ADDRESS=address, PREFIX=prefix, **env
    )


async def test_an_approval_after_every_worker_has_restarted_completes_and_replays(
    server, connect, prefix, tmp_path
):
    with start_worker(tmp_path, server.address, prefix) as first:
        await connect().runtime("cashier").run("refund", run_id="r", session="s")
        first.terminate()  # The server would wait 15 s for one that was killed.
        assert first.wait() == 0

    temporal = connect()
    runtime = temporal.runtime("cashier")
    while not (waiting := await runtime.paused("s")):  # with no worker at all
        await asyncio.sleep(0.05)
    with start_worker(tmp_path, server.address, prefix):
        result = await runtime.resume("r", approve=[waiting[0].pending[0].id])

    assert result.content == "Done"
    assert (len(read_ledger(tmp_path, "pay")), len(read_ledger(tmp_path, "model"))) == (1, 2)
    recorded = await fetch_histories(temporal, f"{prefix}.agent.cashier:r")
    assert any(
        e.HasField("workflow_execution_update_accepted_event_attributes")
        for e in recorded[1].events
    )
    replayer = await temporal.replayer(temporal_app.agent)
    for history in recorded:
        await replayer.replay_workflow(history)


async def test_a_workflow_whose_worker_is_killed_in_a_step_repeats_nothing(
    server, serve, prefix, tmp_path, temporal, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    runtime = temporal.runtime(temporal_app.checkout)
    with start_worker(
        tmp_path, server.address, prefix, "checkout_runtime", HEARTBEAT="3"
    ) as worker:
        assert (await runtime.run(run_id="r")).status == "paused"
        (tmp_path / f"hold-{worker.pid}").touch()
        await runtime.send_signal("r", "confirmed")
        await wait_until(lambda: len(read_ledger(tmp_path, "pay")) == 2)
    async with serve(temporal_app.checkout):
        [call] = (await runtime.wait_for_result("r")).pending
        assert (call.id, call.reason) == ("charge", "outcome unknown")
        assert (await runtime.resume("r", results={"charge": "Paid"})).output == ["Done", "Paid"]
    assert [run_id for run_id, *_ in read_ledger(tmp_path, "pay")] == ["r/cashier", "r"]
    assert len(read_ledger(tmp_path, "model")) == 2


async def test_an_undo_whose_worker_is_killed_reverses_each_effect_once(
    server, serve, prefix, tmp_path, temporal, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    runtime = temporal.runtime(temporal_app.book_rooms)
    with start_worker(tmp_path, server.address, prefix, "rooms_runtime", HEARTBEAT="3") as worker:
        (tmp_path / f"hold-{worker.pid}").touch()
        await runtime.run("complete", run_id="completed")
        await runtime.submit_task("fail", run_id="failed")
        undoing = asyncio.create_task(runtime.undo_run("completed"))
        await wait_until(lambda: len(read_ledger(tmp_path, "release")) == 4)
    async with serve(temporal_app.book_rooms):
        with pytest.raises(LookupError, match="No car") as failure:
            await runtime.wait_for_result("failed")
        reports = await undoing, failure.value.undo_report
    released = [run_id for run_id, *_ in read_ledger(tmp_path, "release")]
    for report in reports:
        assert [entry.status for entry in report.entries] == ["undone"] * 3
        expected = [f"{report.run_id}/{key}" for key in "cba"]
        assert [each for each in released if each.startswith(report.run_id)] == expected


async def test_histories_recorded_in_format_2_still_replay(temporal):
    """If this fails, the change would strand runs under way, and needs a new format version."""
    replayer = await temporal.replayer(temporal_app.agent)
    for line in Path(__file__).with_name("approval_v2.jsonl").read_text().splitlines():
        await replayer.replay_workflow(WorkflowHistory.from_json("agentskit.agent.cashier:r", line))


async def test_concurrent_runs_finish_while_a_worker_is_killed_and_the_server_restarts(tmp_path):
    read_payments = partial(read_ledger, tmp_path, "pay")
    with ExitStack() as stack:
        server = stack.enter_context(TemporalServer(on_disk=True))
        start = partial(start_worker, tmp_path, server.address, "crash", HEARTBEAT="12")
        killed_worker, other_worker = stack.enter_context(start()), stack.enter_context(start())
        temporal = Temporal(server.address, prefix="crash")
        runtime, unknown = temporal.runtime("cashier"), set()

        async def finish(id):
            result = await runtime.run(id, run_id=id)
            if result.pending:  # As an operator would: look up what happened, and say so.
                [call] = result.pending
                assert call.reason == "outcome unknown"
                unknown.add(id)
                happened = any(run == id for run, *_ in read_payments())
                answer = {"results": {call.id: "Paid"}} if happened else {"deny": [call.id]}
                result = await runtime.resume(id, **answer)
            return result.content

        # This worker pays and then never reports, so it is killed with effects unrecorded.
        (tmp_path / f"hold-{killed_worker.pid}").touch()
        ids = [f"run{n}" for n in range(RUN_COUNT)]
        running = asyncio.gather(*map(finish, ids))
        await wait_until(
            lambda: sum(pid == str(killed_worker.pid) for *_, pid in read_payments()) >= 10
        )
        killed_worker.kill()
        assert not running.done()
        await asyncio.to_thread(server.restart)
        assert await running == ["Done"] * RUN_COUNT

        payments = Counter(run for run, *_ in read_payments())
        assert max(payments.values()) == 1
        assert set(ids) - unknown <= set(payments)
        assert {run for run, _, pid in read_payments() if pid == str(killed_worker.pid)} <= unknown
        assert any(pid == str(other_worker.pid) for *_, pid in read_payments())

        # A model call is made again only if its worker died before the reply was on record.
        model_calls = read_ledger(tmp_path, "model")
        assert max(Counter(model_calls).values()) == 1, "no live worker repeats a call"
        times = Counter((run, step) for run, step, _ in model_calls)
        assert len(times) == 2 * RUN_COUNT
        for run, step in [call for call, count in times.items() if count > 1]:
            replies = await list_reply_workers(temporal, f"crash.agent.cashier:{run}")
            assert len(replies) == 2
            assert replies[int(step)].startswith(f"{other_worker.pid}@")


async def test_a_call_that_ends_while_the_server_is_away_is_not_lost():
    paying, away = asyncio.Event(), asyncio.Event()

    async def pay(*_):
        paying.set()
        await away.wait()

    agent = Agent(ScriptedAdapter([calls("pay"), "Done"]), tools=[Tool("pay", function=pay)])
    with TemporalServer(on_disk=True) as server:
        temporal = Temporal(server.address, heartbeat=60)
        async with temporal.worker(agent):
            running = asyncio.create_task(temporal.runtime(agent).run("Go"))
            await paying.wait()
            server.kill()
            away.set()
            await asyncio.sleep(8)  # Temporal's SDK has stopped trying to report it by then.
            await asyncio.to_thread(server.start)
            assert (await running).status == "completed"


async def list_reply_workers(temporal, workflow_id):
    """Which worker gave each model reply that is in the history."""
    events = [
        event for each in await fetch_histories(temporal, workflow_id) for event in each.events
    ]
    ends = [event.activity_task_completed_event_attributes for event in events]
    return [
        end.identity
        for end in ends
        for payload in end.result.payloads
        if json.loads(payload.data)["value"][2]["core"]["type"] == "Done"
    ]
