import os
import subprocess

import pytest

from support.cli import COMMAND, agentskit
from support.provider import Provider, calls

APP = """
from agentskit.adapters import adapter_for
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent
from agentskit.tools import create_ask_user_tool

model = adapter_for("openai-chat:test", base_url={url!r})
agent = Agent(model, tools=[create_ask_user_tool()], journal={journal})
"""
JOURNAL = "SQLiteJournal('runs.db')"


@pytest.mark.parametrize(
    ("journal", "choices", "expected"),
    [(JOURNAL, ["Aisle", "Window"], "Window"), (None, ["2", "4"], "2")],
)
def test_a_question_is_answered_at_the_terminal(tmp_path, journal, choices, expected):
    primary, secondary = os.openpty()
    pipes = {"stdin": secondary, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with Provider([calls("ask_user", question="Which?", choices=choices), "Booked."]) as provider:
        (tmp_path / "app.py").write_text(APP.format(url=provider.url, journal=journal))
        command = [*COMMAND, "run", "Go", "--agent", "app:agent"]
        with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
            output = b""
            while not output.endswith(b"Answer: "):
                byte = process.stderr.read(1)
                assert byte, output
                output += byte
            os.write(primary, b"2\n")
            assert process.communicate()[0] == b"Booked.\n"
    os.close(primary)
    os.close(secondary)
    messages = provider.requests[-1].json["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool"]
    assert messages[-1]["content"] == expected


def test_without_a_terminal_the_run_stays_paused(tmp_path):
    with Provider([calls("ask_user", question="Which?")]) as provider:
        (tmp_path / "app.py").write_text(APP.format(url=provider.url, journal=JOURNAL))
        done = agentskit("run", "Go", "--agent", "app:agent", cwd=tmp_path)
    assert done.returncode == 3
    assert "paused at ask_user" in done.stderr
