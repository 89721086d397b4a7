"""Follows docs/tutorial.md with a mock provider. `nox -s install` runs its install commands."""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx

from support.packages import ROOT
from support.programs import free_port
from support.provider import Provider, calls
from support.web import answering, chunks_of, saying

TUTORIAL = (ROOT / "docs/tutorial.md").read_text("utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL, re.S | re.M)


class Terminal:
    """Runs the tutorial's commands in `directory`, after its `export` lines."""

    def __init__(self, directory, provider, stack):
        self.directory, self.stack, self.exports, self.run_id = directory, stack, "", "RUN"
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "OPENAI_BASE_URL": provider.url,
            "OPENAI_API_KEY": "test",
        }

    def start_process(self, command, **options):
        script = f"{self.exports}export AGENTSKIT_MODEL=openai-chat:test\nexec {command}"
        arguments = ["bash", "-c", script.replace("RUN", self.run_id)]
        process = subprocess.Popen(arguments, cwd=self.directory, env=self.env, **options)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def check_transcript(self, transcript):
        """Each line after a command must be in its output, where "..." matches any text."""
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.M):
            process = self.start_process(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            output, _ = process.communicate()
            assert process.returncode == int(expected.startswith("broken")), output
            for line in expected.splitlines():
                assert re.search(".*".join(map(re.escape, line.split("..."))), output), output
            if "runs list" in command:
                self.run_id = output.splitlines()[1].split()[0]


def create_reply(request):
    last = request.json["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    return calls("refund", order=int(last["content"].split()[-1]))


def wait_for_server(client, process):
    while True:
        try:
            return client.get("/")
        except httpx.ConnectError:
            assert process.poll() is None
            time.sleep(0.05)


def request_refund_and_restart(terminal, command):
    port = str(free_port())
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("ann", "change-me"))
    terminal.stack.enter_context(client)
    wait_for_server(client, server := terminal.start_process(command.replace("8000", port)))
    for login in (None, ("ann", "wrong"), ("eve", "")):
        response = client.get("/api/chat", auth=login)
        assert (response.status_code, response.headers["www-authenticate"][:5]) == (401, "Basic")
    reply = client.post("/api/chat", json=saying("Refund order 7"))
    [approval_request] = chunks_of(reply, "tool-approval-request")
    server.kill()
    server.wait()

    wait_for_server(client, terminal.start_process(command.replace("8000", port)))
    assert client.post("/api/chat", json=answering(approval_request)).status_code == 403
    assert not (terminal.directory / "refunds").exists()
    return client


def test_the_tutorial_ends_with_one_approved_refund(tmp_path):
    with Provider(create_reply) as provider, ExitStack() as stack:
        terminal = Terminal(tmp_path, provider, stack)
        for language, text in BLOCKS:
            if language == "python":
                (tmp_path / text.split()[1]).write_text(text)
            elif language == "console":
                terminal.check_transcript(text)
            elif text.startswith("export"):
                terminal.exports = text
            elif text.startswith("uvicorn"):
                client = request_refund_and_restart(terminal, text)
            elif not text.startswith("uv init"):
                terminal.start_process(text)
        assert client.get("/api/chat/chat/summary").json()["lastText"] == "Refunded 1250 cents."
    assert [path.read_text() for path in tmp_path.glob("refunds/*")] == ["1250 cents to ann\n"]
