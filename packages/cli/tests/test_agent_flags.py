import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from support.cli import COMMAND, agentskit, model_flags
from support.provider import Provider, calls

SERVER = """
import asyncio
from agentskit.tools import MCPServer, filesystem
asyncio.run(MCPServer(filesystem("served")).serve_stdio())
"""
APP = """
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

read = tool(lambda: "A page", name="read", untrusted_output=True)
send = tool(lambda to: "Sent", name="send", sink_arguments=["to"])
replies = [calls("read"), calls("send", to="eve@example.net"), "Ok"]
agent = Agent(ScriptedAdapter(replies), tools=[read, send])
"""


def run(folder, call, *flags, **env):
    """The tools that the model was offered, and what its one call gave."""
    with Provider([call, "Ok"]) as provider:
        done = agentskit("run", "Go", *flags, *model_flags(provider), cwd=folder, **env)
    assert done.returncode == 0, done.stderr
    last = provider.requests[-1].json
    return {tool["function"]["name"] for tool in last["tools"]}, last["messages"][-1]["content"]


def test_every_tool_can_be_added(tmp_path):
    flags = [f"--tool={name}" for name in ["write", "shell", "code", "fetch", "search", "browser"]]
    call = calls("run_code", code="print(6 * 7)")
    names, result = run(tmp_path, call, *flags, SEARXNG_BASE_URL="http://search.invalid")
    assert names > {"edit_file", "shell", "run_code", "fetch", "web_search", "browser_open"}
    assert result == "42\n"


def test_max_steps_sets_the_limit_on_model_calls(tmp_path):
    with Provider(lambda _: calls("list_files")) as provider:
        done = agentskit("run", "Go", "--max-steps=2", *model_flags(provider), cwd=tmp_path)
    assert (done.returncode, len(provider.requests)) == (1, 2)


def test_without_a_terminal_a_write_needs_yes(tmp_path):
    call = calls("write_file", path="a", content="x")
    assert "--yes" in run(tmp_path, call, "-t", "write")[1]
    assert not (tmp_path / "a").exists()
    assert run(tmp_path, call, "-t", "write", "--yes")[1] == "Created a."


def test_without_a_terminal_a_denial_names_the_new_target(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    done = agentskit("run", "Go", "--agent", "app:agent", cwd=tmp_path)
    assert "must name or approve 'eve@example.net'" in done.stderr


def test_mcp_tools_clash_neither_with_ours_nor_with_each_other(tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/a").write_text("Room 12")
    servers = {"files": {"command": sys.executable, "args": ["-c", SERVER]}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    flags = ["--mcp", shlex.join([sys.executable, "-c", SERVER]), "--mcp", "mcp.json", "--yes"]
    names, result = run(tmp_path, calls("mcp1_read_file", path="a"), *flags)
    assert names > {"read_file", "mcp1_read_file", "files_read_file"}
    assert result == "Room 12"


ELICITING_SERVER = """
import asyncio
from agentskit.core import ToolContext
from agentskit.tools import MCPServer, elicit, tool

@tool(retry_safe=True, requires_confirmation=True)
async def book(context: ToolContext):
    return await elicit(context, "How many?", {"properties": {"seats": {"type": "integer"}}})

asyncio.run(MCPServer([book]).serve_stdio())
"""


def test_run_asks_an_mcp_servers_form_at_the_terminal(tmp_path):
    flags = ["--mcp", shlex.join([sys.executable, "-c", ELICITING_SERVER]), "--yes"]
    primary, secondary = os.openpty()
    with Provider([calls("book"), "Ok"]) as provider:
        command = [*COMMAND, "run", "Go", *flags, *model_flags(provider)]
        with subprocess.Popen(
            command, cwd=tmp_path, stdin=secondary, stderr=subprocess.PIPE
        ) as run:
            for answer in (b"two\n", b"2\n"):  # The first is invalid, and is asked again.
                output = b""
                while not output.endswith(b"  seats: "):
                    byte = run.stderr.read(1)
                    assert byte, output
                    output += byte
                os.write(primary, answer)
            run.communicate()
    os.close(primary)
    os.close(secondary)
    assert provider.requests[-1].json["messages"][-1]["content"] == '{"seats": 2}'


def test_several_folders_of_skills_and_a_built_in_one_work_together(tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        text = f"---\nname: {name}\ndescription: Counts.\n---\nSay {name}."
        (tmp_path / name / "SKILL.md").write_text(text)
    flags = ["--skill=one", "--skill=coder", "--skill=two"]
    assert run(tmp_path, calls("load_skill", name="two"), *flags)[1] == "Say two."


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--skill=codr", "coder"),
        ("--mcp=npx 'server", "quotation"),
        ("--mcp=missing.json", "cannot be read"),
    ],
)
def test_a_wrong_flag_is_named(tmp_path, flag, cause):
    with Provider([]) as provider:
        done = agentskit("run", "Go", flag, *model_flags(provider), cwd=tmp_path)
    assert done.returncode
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("early", "answer", "runs"),
    [
        pytest.param(b"", b"y\n", True, id="yes"),
        pytest.param(b"", b"\n", False, id="enter"),
        pytest.param(b"y\n", b"n\n", False, id="yes-before-the-question"),
        pytest.param(b"", None, False, id="ctrl-c"),
    ],
)
def test_at_a_terminal_a_command_runs_only_after_a_yes(tmp_path, early, answer, runs):
    keyboard, terminal = os.openpty()
    os.write(keyboard, early)
    with (
        Provider([calls("shell", command="touch made"), "Ok"]) as provider,
        subprocess.Popen(
            [*COMMAND, "run", "Go", "-t", "shell", *model_flags(provider)],
            cwd=tmp_path,
            stdin=terminal,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        try:
            shown = b""
            while b"[y/N]" not in shown and (more := process.stderr.read1()):
                shown += more
            if answer is None:
                process.send_signal(signal.SIGINT)
            else:
                os.write(keyboard, answer)
            process.communicate(timeout=30)
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    assert b'"command": "touch made"' in shown
    assert (process.returncode, (tmp_path / "made").exists()) == (0 if answer else 130, runs)
