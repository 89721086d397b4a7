import os
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx

from support.cli import COMMAND, agentskit, model_flags
from support.provider import HANG, Provider, calls
from support.web import answering, chunks_of, saying, text_of

OWN_AGENT = """
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

pay = tool(lambda: "Paid", name="pay", requires_confirmation=True)
model = ScriptedAdapter(lambda request: "Mine" if request.messages[1:] else calls("pay"))
agent = Agent(model, tools=[pay])
"""
MCP_SERVER = """
import asyncio
from agentskit.tools import MCPServer, tool

asyncio.run(MCPServer([tool(name="count")(lambda: "seven")]).serve_stdio())
"""


@contextmanager
def server(*flags, cwd, **env):
    command = [*COMMAND, "serve", "--port", "0", *flags]
    with subprocess.Popen(
        command, cwd=cwd, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            line = process.stdout.readline().decode()
            assert line, process.stderr.read().decode()
            url = line.split()[-1].partition("/?")[0]
            with httpx.Client(base_url=url, timeout=60) as client:
                yield process, client
        finally:
            process.kill()


def test_an_approval_outlives_a_killed_server(tmp_path):
    with Provider([calls("write_file", path="a.txt", content="Hi"), "Written"]) as provider:
        flags = [*model_flags(provider), "--tool", "write"]
        with server(*flags, cwd=tmp_path) as (_, client):
            assert "data-ak-composer" in client.get("/").text
            reply = client.post("/api/chat", json=saying("Write it"))
            [asked] = chunks_of(reply, "tool-approval-request")
        assert not (tmp_path / "a.txt").exists()
        with server(*flags, cwd=tmp_path) as (_, client):
            assert text_of(client.post("/api/chat", json=answering(asked))) == "Written"
    assert (tmp_path / "a.txt").read_text() == "Hi"
    assert (tmp_path / ".agentskit/web/.gitignore").read_text() == "*\n"


def test_a2a_is_served_beside_the_chat_and_a_task_outlives_a_killed_server(tmp_path):
    def send_message(client, part, **fields):
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [part], **fields}
        headers = {"A2A-Version": "1.0"}
        response = client.post("/a2a/rest/message:send", json={"message": message}, headers=headers)
        return response.json()["task"]

    with Provider([calls("write_file", path="a.txt", content="Hi"), "Written"]) as provider:
        flags = [*model_flags(provider), "--tool", "write", "--a2a"]
        with server(*flags, cwd=tmp_path) as (_, client):
            assert "data-ak-composer" in client.get("/").text
            task = send_message(client, {"text": "Write it"})
        [call] = task["status"]["message"]["parts"][1]["data"]["pending"]
        with server(*flags, cwd=tmp_path) as (_, client):
            task = send_message(client, {"data": {"approve": [call["id"]]}}, taskId=task["id"])
    assert task["artifacts"][0]["parts"] == [{"text": "Written"}]
    assert (tmp_path / "a.txt").read_text() == "Hi"


def test_ctrl_c_ends_open_replies_and_exits_quietly(tmp_path):
    with (
        Provider([["Hel", HANG]]) as provider,
        server(*model_flags(provider), cwd=tmp_path) as (process, client),
        client.stream("POST", "/api/chat", json=saying("Go")) as response,
    ):
        provider.hanging.wait()
        process.send_signal(signal.SIGINT)
        assert b'"abort"' in response.read()
        assert (process.wait(), process.stderr.read()) == (0, b"Press Ctrl-C to stop.\n")


def test_ones_own_agent_is_behind_the_token_and_its_approval_survives_a_restart(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_AGENT)
    with server("--agent", "mine:agent", cwd=tmp_path, AGENTSKIT_TOKEN="secret") as (_, client):
        assert client.post("/api/chat", json=saying("Hi")).status_code == 401
        client.headers["authorization"] = "Bearer secret"
        [request] = chunks_of(client.post("/api/chat", json=saying("Hi")), "tool-approval-request")
    with server("--agent", "mine:agent", cwd=tmp_path) as (_, client):
        assert text_of(client.post("/api/chat", json=answering(request))) == "Mine"


def test_an_mcp_tool_asks_first_and_a_skill_reaches_the_model(tmp_path):
    (tmp_path / "stock.py").write_text(MCP_SERVER)
    (tmp_path / "skills/haiku").mkdir(parents=True)
    skill = "---\nname: haiku\ndescription: Writes haiku\n---\nCount syllables."
    (tmp_path / "skills/haiku/SKILL.md").write_text(skill)
    flags = ["--mcp", shlex.join([sys.executable, "stock.py"]), "--skill", "skills"]
    with (
        Provider([calls("count"), "Counted"]) as provider,
        server(*model_flags(provider), *flags, cwd=tmp_path) as (_, client),
    ):
        [asked] = chunks_of(client.post("/api/chat", json=saying("Go")), "tool-approval-request")
        reply = client.post("/api/chat", json=answering(asked))
        assert chunks_of(reply, "tool-output-available")[0]["output"] == "seven"
        assert b"Writes haiku" in provider.requests[0].body


def test_an_agent_outside_the_folder_is_refused_with_the_fix(tmp_path):
    done = agentskit("serve", "--agent", "../app.py:agent", cwd=tmp_path)
    assert (done.returncode, "that file's folder" in done.stderr) == (2, True)


def test_what_cannot_be_served_is_refused_with_the_fix(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_AGENT)
    (tmp_path / "notes.txt").write_text("These are not chats. " * 50)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, advice in [
            (["--host", "0.0.0.0"], "set AGENTSKIT_TOKEN"),
            (["--db", "notes.txt"], "notes.txt"),
            ([], "Choose another port"),
        ]:
            flags += ["--agent", "mine:agent", "--port", taken.getsockname()[1]]
            done = agentskit("serve", *flags, cwd=tmp_path, AGENTSKIT_TOKEN="")
            assert done.returncode != 0
            assert advice in done.stderr
            assert "Traceback" not in done.stderr
