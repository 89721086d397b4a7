"""Workers as real processes: SIGTERM, and a run that kills them."""

import asyncio
import runpy
import signal
import time
from types import SimpleNamespace

import pytest

from agentskit.core import AgentsKitError
from support.workers import start_module, wait_until

APP = """
import asyncio, os, signal
from pathlib import Path

from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent, Worker, step, workflow
from agentskit.testing import ScriptedAdapter

directory = Path(__file__).parent
journal = SQLiteJournal(directory / "runs.db")
agent = Agent(ScriptedAdapter(lambda _: "Recovered"), journal=journal)

async def charge(name: str) -> int:
    with (directory / "ledger").open("a") as ledger:
        print(name, file=ledger)
    while not (directory / "release").exists():
        await asyncio.sleep(0.01)
    return os.getpid()

@workflow(journal=journal)
async def checkout(run) -> list:
    pids = [await run.run_step(name, charge, name) for name in ("first", "second")]
    return [*pids, run.context]

@step(retry_safe=True)
async def parse(is_fatal: bool) -> str:
    await asyncio.sleep(0.05 if is_fatal else 0.3)
    if is_fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    return "Parsed"

@workflow(journal=journal)
async def ingest(run, is_fatal: bool) -> str:
    return await run.run_step("parse", parse, is_fatal)

def get_tenant(state):
    return state.metadata["tenant"]

async def main():
    other_worker = Worker([ingest], max_attempts=2, poll_interval=0.02)
    async with other_worker, Worker([checkout], load_context=get_tenant):
        await asyncio.Future()

if __name__ == "__main__":
    asyncio.run(main())
"""
WORKER_COMMAND = ["agentskit.cli", "worker", "app:checkout", "--load-context", "app:get_tenant"]


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.delenv("TEMPORAL_ADDRESS", raising=False)
    (tmp_path / "app.py").write_text(APP)
    return SimpleNamespace(**runpy.run_path(str(tmp_path / "app.py")))


@pytest.mark.parametrize(
    ("command", "exit_code"), [(["app"], -signal.SIGTERM), (WORKER_COMMAND, 0)], ids=["app", "cli"]
)
def test_sigterm_finishes_the_running_effect_and_releases_the_run(
    app, tmp_path, command, exit_code
):
    run_id = asyncio.run(app.checkout.submit_task(None, metadata={"tenant": "acme"}))
    with start_module(*command, cwd=tmp_path, lease_seconds=300) as process:
        wait_until((tmp_path / "ledger").exists)
        process.terminate()
        time.sleep(0.3)
        (tmp_path / "release").touch()
        assert process.wait() == exit_code
    first_pid, second_pid, tenant = app.checkout.resume_sync(run_id, context="acme").output
    assert (first_pid, tenant) == (process.pid, "acme")
    assert second_pid != process.pid
    assert (tmp_path / "ledger").read_text() == "first\nsecond\n"


def test_a_run_that_kills_its_workers_is_set_aside_and_the_others_complete(app, tmp_path):
    def is_finished():
        return {state.status for state in asyncio.run(app.journal.runs())} == {
            "completed",
            "failed",
        }

    fatal_id, *other_ids = [asyncio.run(app.ingest.submit_task(n == 0)) for n in range(4)]
    exit_codes = []
    while not is_finished():
        with start_module("app", cwd=tmp_path, lease_seconds=0.3) as process:
            wait_until(lambda: process.poll() or is_finished())
            exit_codes.append(process.poll())
    assert exit_codes == [-signal.SIGKILL] * 3 + [None]
    with pytest.raises(AgentsKitError, match="set aside: it was lost with 3 workers"):
        asyncio.run(app.ingest.wait_for_result(fatal_id))
    assert {asyncio.run(app.ingest.wait_for_result(each)).output for each in other_ids} == {
        "Parsed"
    }


def test_serve_starts_a_submitted_run(app, tmp_path):
    run_id = asyncio.run(app.agent.submit_task("Hi"))
    command = ["agentskit.cli", "serve", "--port", "0", "--agent", "app:agent"]
    with start_module(*command, cwd=tmp_path):
        result = asyncio.run(asyncio.wait_for(app.agent.wait_for_result(run_id), 50))
    assert result.content == "Recovered"
