import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from click.testing import CliRunner

from agentskit.cli import main
from support.cli import COMMAND
from support.stores import SERVERS, StoreLocation, restore_fixture

APPLICATION = """
from agentskit.memory import SQLiteJournal, SQLiteMemory
from support.released_app import Application

path = "new directory/store"
agent = Application(SQLiteJournal(path), SQLiteMemory(path)).create_agent("approval")
"""


@contextmanager
def start_inspector(*arguments, cwd):
    command = [*COMMAND, "inspect", *arguments, "--port", "0"]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=f"{url}/api", timeout=30, trust_env=False) as client:
                yield client
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_released_file_is_unchanged_by_looking_and_its_run_can_be_approved(request, tmp_path):
    location = StoreLocation("SQLite", request)
    restore_fixture(location)
    before = location.dump_contents()
    with start_inspector(location.address, cwd=tmp_path) as client:
        [run] = client.get("/inbox").json()["items"]
        [call] = run["pending"]
        decision = {"callId": call["id"], "digest": call["digest"], "kind": "approve"}
        body = {"runId": run["id"], "decisions": [decision]}
        assert client.post("/resume", json=body).status_code == 403
    (tmp_path / "app.py").write_text(f"import sys\nsys.path += {sys.path!r}\n{APPLICATION}")
    for name, *arguments in [["list"], ["show", run["id"]], ["check", "--agent", "./app.py:agent"]]:
        command = [sys.executable, "-m", "agentskit.cli", "runs", name, location.address]
        subprocess.run([*command, *arguments], cwd=tmp_path, check=True)
    assert location.dump_contents() == before

    with start_inspector(location.address, "--agent", "./app.py:agent", cwd=tmp_path) as client:
        response = client.post("/resume", json=body)
        assert response.status_code == 200, response.text
    listing = CliRunner().invoke(main, ["runs", "list", location.address, "--status", "paused"])
    assert listing.output == "No runs.\n"


@pytest.mark.parametrize("kind", SERVERS)
def test_a_released_server_is_not_upgraded_unasked(kind, request):
    location = StoreLocation(kind, request)
    restore_fixture(location)
    for command in (["inspect", "--port", "0"], ["runs", "list"]):
        result = CliRunner().invoke(main, [*command, location.address])
        assert result.exit_code == 1
        assert "--upgrade" in result.output
    if kind == "Redis":
        assert location.server.execute("GET", "agentskit:format") == "1"
    else:
        assert location.execute_sql("SELECT version FROM agentskit_format") == [(1,)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.db"], "There is no file"),
        (["notes.txt"], "as a SQLite journal"),
        (["notes.txt", "--host", "192.0.2.1"], "AGENTSKIT_TOKEN"),
    ],
)
def test_a_refusal_names_its_cause_and_creates_nothing(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENTSKIT_TOKEN", raising=False)
    (tmp_path / "notes.txt").write_text("These are notes, and not a database.")
    result = CliRunner().invoke(main, ["inspect", *arguments])
    assert result.exit_code
    assert cause in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
