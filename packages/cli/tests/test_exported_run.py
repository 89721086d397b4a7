"""A run of the real embedded model becomes a test that needs no model."""

import subprocess
import sys

import pytest

from support.cli import agentskit

APP = '''
from pathlib import Path

from agentskit.adapters import adapter_for
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent
from agentskit.tools import tool

@tool
def stock(product: str) -> dict:
    """Count how many of a product are in the warehouse."""
    Path("counted").touch()
    return {"in_stock": 63}

agent = Agent(
    adapter_for("local"),
    system_prompt="You are a warehouse clerk. Be brief.",
    tools=[stock],
    journal=SQLiteJournal("app.db"),
    max_steps=4,
)
'''
RUN = "import app; print(app.agent.run_sync('How many kettles are in stock?', run_id='r').content)"
NO_MODEL = """
import sys

def pytest_sessionfinish():
    assert "transformers" not in sys.modules
"""


@pytest.mark.live
@pytest.mark.timeout(900)
def test_a_real_run_passes_without_the_model_and_fails_once_the_prompt_changes(tmp_path):
    def python(*arguments):
        command = [sys.executable, "-B", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "app.py").write_text(APP)
    ran = python("-c", RUN)
    assert "63" in ran.stdout, ran.stderr
    exported = agentskit("runs", "export", "app.db", "r", "--agent", "app:agent", cwd=tmp_path)
    assert exported.returncode == 0, exported.stderr
    (tmp_path / "counted").unlink()
    (tmp_path / "app.db").unlink()
    (tmp_path / "conftest.py").write_text(NO_MODEL)

    passed = python("-m", "pytest")
    assert passed.returncode == 0, passed.stdout + passed.stderr
    assert not (tmp_path / "counted").exists()
    assert not (tmp_path / "app.db").exists()

    (tmp_path / "app.py").write_text(APP.replace("Be brief.", "Answer in verse."))
    failed = python("-m", "pytest")
    print(failed.stdout)
    assert failed.returncode == 1
    assert "at step 1, in the instructions" in failed.stdout
    assert "-You are a warehouse clerk. Be brief." in failed.stdout
    assert "+You are a warehouse clerk. Answer in verse." in failed.stdout
