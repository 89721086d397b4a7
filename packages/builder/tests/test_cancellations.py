"""Executions whose work goes on somewhere else, which may be out of reach."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agentskit.builder import _executions
from agentskit.core import StorageError
from support.builder import graph


class Remote:
    """An executor whose runs never end by themselves."""

    def __init__(self):
        self.reachable, self.heard = True, asyncio.Queue()

    async def run(self, job, emit):
        self._hear("run", job.run_id)
        await asyncio.Event().wait()

    async def cancel(self, run_id):
        self._hear("cancel", run_id)

    async def send_input(self, job, entries):
        assert self.reachable

    def _hear(self, *call):
        if not self.reachable:
            raise StorageError("Out of reach.")
        self.heard.put_nowait(call)


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setattr(_executions, "CANCEL_TIMEOUT_SECONDS", 0)
    return Remote()


async def test_a_cancellation_outlasts_an_outage_and_a_restart_and_precedes_the_rerun(
    world, remote
):
    async with world.serve(executor=remote) as api:
        id = await api.start(graph("a"))
        assert await remote.heard.get() == ("run", id)
        remote.reachable = False
        assert (await api.call("POST", f"/executions/{id}/cancel"))["status"] == "cancelled"
        assert (await api.events(id))[-1]["status"] == "cancelled"
        again = await api.call("POST", f"/executions/{id}/rerun")
        assert (await api.delete(f"/executions/{id}")).status_code == 204
    async with world.serve(executor=remote) as api:
        assert (await api.call("GET", f"/executions/{again['id']}"))["status"] == "pending"
        remote.reachable = True
        assert [await remote.heard.get() for _ in range(2)] == [("cancel", id), ("run", id)]
    async with world.serve(executor=remote):
        assert await remote.heard.get() == ("run", id)  # It is not cancelled a second time.


async def test_an_execution_that_lost_its_executor_is_stopped_there_too(world, remote):
    remote.reachable = False
    async with world.serve(executor=remote) as api:
        execution = await api.ended(await api.start(graph("a")))
        assert (execution["status"], execution["error"]) == ("failed", "Out of reach.")
        remote.reachable = True
        assert await remote.heard.get() == ("cancel", execution["id"])


@pytest.mark.parametrize(("action", "status"), [("approve", "completed"), ("cancel", "cancelled")])
async def test_a_file_of_schema_version_1_opens_whole_and_goes_on(world, action, status):
    with closing(sqlite3.connect(world.db)) as db:
        db.executescript(Path(__file__).with_name("schema_v1.sql").read_text())
        [(id, pipeline_id)] = db.execute("SELECT id, pipeline_id FROM executions")
    async with world.serve() as api:
        pipeline = await api.call("GET", f"/pipelines/{pipeline_id}")
        await api.call("POST", f"/executions/{id}/{action}")
        events = await api.events(id)
        assert (await api.ended(id))["status"] == status
    assert [node["id"] for node in pipeline["nodes"]] == ["a", "payer"]
    assert [event["n"] for event in events] == [*range(1, len(events) + 1)]
    assert (world.asked, world.paid) == (
        (["payer"], [{"cents": 5}]) if action == "approve" else ([], [])
    )
