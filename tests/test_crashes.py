"""Real processes, killed and raced, on real stores."""

import asyncio
import itertools
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from agentskit.core import Done, StorageError, Tool
from support.refunds import TASK, Shop
from support.stores import JOURNALED, SERVERS, StoreLocation, parametrize_backends

EFFECTS = ["close", "email", "refund", "ticket"]
MODEL_CALLS = 5


@pytest.fixture(params=JOURNALED)
def location(request):
    return StoreLocation(request.param, request)


def worker(mode, location, *arguments, **pipes):
    command = [sys.executable, "-m", "support.refunds", mode, location.kind, location.address]
    return subprocess.Popen([*command, *map(str, arguments)], cwd=Path(__file__).parent, **pipes)


async def history(shop, session):
    return [replace(message, run_id=None) for message in await shop.memory.load(session)]


async def replies_on_record(shop, run_id):
    run_ids = [run_id, *(child.run_id for child in await shop.journal.runs(parent_id=run_id))]
    logs = [(await shop.journal.load(each))[1] for each in run_ids]
    return sum(isinstance(record, Done) for log in logs for record in log)


async def test_a_run_killed_at_every_journal_boundary_ends_the_same_and_repeats_nothing(
    location, tmp_path
):
    undisturbed = Shop(location.kind, location.address, tmp_path / "undisturbed")
    await undisturbed.see_through("undisturbed")
    expected = await history(undisturbed, "undisturbed")

    for boundary in itertools.count():
        run_id = f"killed at {boundary}"
        code = worker("crash", location, tmp_path / run_id, run_id, boundary).wait()
        shop = Shop(location.kind, location.address, tmp_path / run_id)
        recorded = await replies_on_record(shop, run_id)
        await shop.see_through(run_id)

        assert shop.effects() == EFFECTS, run_id
        assert await history(shop, run_id) == expected, run_id
        assert sum(len(model.requests) for model in shop.models) == MODEL_CALLS - recorded, run_id
        await asyncio.gather(shop.memory.aclose(), shop.journal.aclose())
        if code != -signal.SIGKILL:
            break
    assert code == 0
    assert boundary >= 20


async def test_of_eight_processes_racing_to_approve_exactly_one_refunds(location, tmp_path):
    shop = Shop(location.kind, location.address, tmp_path / "ledger")
    await shop.agent.run(TASK, session="race", run_id="race")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        racers = [
            stack.enter_context(worker("race", location, shop.ledger, "race", **pipes))
            for _ in range(8)
        ]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 8
        for racer in racers:
            racer.stdin.close()
        outcomes = sorted(racer.stdout.read().strip() for racer in racers)
    assert outcomes == ["completed", *["conflict"] * 7]
    assert shop.effects() == EFFECTS
    assert len(await history(shop, "race")) == 6


@parametrize_backends(*SERVERS)
async def test_a_server_that_dies_mid_run_gives_a_typed_error_and_loses_nothing(
    location, tmp_path, monkeypatch
):
    monkeypatch.setattr("agentskit.runtime.durable._writer.MAX_OUTAGE_SECONDS", 0)
    shop = Shop(location.kind, location.address, tmp_path / "ledger")

    async def close_and_lose_the_server(arguments, context):
        location.server.kill()
        return shop.carry_out("close")

    paused = await shop.agent.run(TASK, session="run", run_id="run")
    others = [tool for tool in shop.agent.tools if tool.name != "close"]
    unlucky = replace(
        shop.agent, tools=[*others, Tool("close", function=close_and_lose_the_server)]
    )
    try:
        with pytest.raises(StorageError) as raised:
            await unlucky.resume("run", approve=[paused.pending[0].id])
    finally:
        location.server.start()
    assert raised.value.run_id == "run"
    assert (await shop.see_through("run")).content == "Done."
    assert shop.effects() == EFFECTS
