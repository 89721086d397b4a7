import pytest

from support.cli import agentskit
from support.programs import free_port

APP = """
from agentskit.runtime import Agent
from agentskit.temporal import Temporal
from agentskit.testing import ScriptedAdapter

agent = Agent(ScriptedAdapter([]))
runtime = Temporal("127.0.0.1:{port}").runtime(agent)
number = 7
"""


@pytest.mark.parametrize(
    ("arguments", "code", "advice"),
    [
        ("", 2, "agentskit worker app:agent"),
        ("app:agent --files", 2, "--files needs --builder"),
        ("app:agent --concurrency 2", 2, "--concurrency needs a journal="),
        ("app:number", 2, "not an Agent, a Flow or a workflow"),
        ("app:runtime --temporal 127.0.0.1:{port}", 2, "cannot change the Temporal"),
        ("app:agent --temporal 127.0.0.1:{port}", 1, "Cannot reach Temporal at 127.0.0.1:{port}"),
    ],
)
def test_a_worker_that_cannot_start_says_why(arguments, code, advice, tmp_path):
    port = free_port()
    (tmp_path / "app.py").write_text(APP.format(port=port))
    done = agentskit("worker", *arguments.format(port=port).split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (code, "")
    assert advice.format(port=port) in done.stderr
    assert "Traceback" not in done.stderr
