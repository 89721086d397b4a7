"""`agentskit chat`, in a real terminal."""

import subprocess
import time
from contextlib import contextmanager

import pytest

from support.cli import COMMAND, agentskit, model_flags
from support.programs import program
from support.provider import Provider, calls, error


class Terminal:
    def __init__(self, socket):
        self._tmux = [program("tmux", "apt install tmux"), "-u", "-f", "/dev/null", "-S", socket]

    def tmux(self, *arguments):
        return subprocess.check_output([*self._tmux, *map(str, arguments)], encoding="utf-8")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def sees(self, text, pressing=None):
        for _ in range(600):
            if text in (screen := self.tmux("capture-pane", "-p", "-J")):
                return screen
            if pressing:
                time.sleep(1)  # slower than a held key, which never approves
                self.press(pressing)
            time.sleep(0.1)
        return pytest.fail(f"{text!r} never appeared:\n{screen}")


@pytest.fixture
def chat(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_DATA_HOME", str(home))

    @contextmanager
    def opened(folder, *flags):
        terminal = Terminal(tmp_path_factory.mktemp("t") / "s")
        script = '"$@"; echo "exit $?"; read line'
        window = ["-d", "-x", 100, "-y", 30, "-c", folder]
        terminal.tmux("new-session", *window, "sh", "-c", script, "sh", *COMMAND, "chat", *flags)
        try:
            yield terminal
        finally:
            terminal.tmux("kill-server")

    return opened


def test_a_waiting_write_is_reopened_in_its_own_folder_only_and_approved(chat, tmp_path):
    project, other = tmp_path / "a/project", tmp_path / "b/project"
    for folder in (project, other):
        folder.mkdir(parents=True)
    (project / "note.txt").write_text("old words\n")
    replies = [calls("write_file", path="note.txt", content="new words\n"), "Written."]
    with Provider(replies) as provider:
        flags = ["-m", "openai-chat:gpt-4o", "--base-url", provider.url, "--tool", "write"]
        with chat(project, *flags) as terminal:
            terminal.sees("Ask anything")
            terminal.press("Rewrite the note", "Enter")
            assert "- old words" in terminal.sees("+ new words")
            terminal.press("C-q")
            assert "Reopen this chat with --session" in terminal.sees("exit 0")
        with chat(other, *flags, "--continue") as terminal:
            assert "This folder has no saved chat" in terminal.sees("exit 1")
        assert (project / "note.txt").read_text() == "old words\n"

        with chat(project, *flags, "--continue") as terminal:
            terminal.sees("Rewrite the note")
            terminal.sees("Written.", pressing="F2")
            terminal.sees("openai-chat:gpt-4o · 20 in, 10 out · $0.000")
        assert len(provider.requests) == 2
    assert (project / "note.txt").read_text() == "new words\n"


def test_quitting_after_an_error_prints_only_what_the_journal_lacks(chat, tmp_path):
    replies = ["Hello.", error(401, "Wrong key")]
    with Provider(replies) as provider, chat(tmp_path, *model_flags(provider)) as terminal:
        terminal.sees("Ask anything")
        terminal.press("Saved words", "Enter")
        terminal.sees("Hello.")
        terminal.sees("F1 help")
        terminal.press("A long question", "Enter")
        terminal.sees("Wrong key")
        terminal.press("a draft")
        terminal.sees("a draft")
        terminal.press("C-q")
        screen = terminal.sees("exit 0")
    assert screen.split()[:5] == ["Not", "saved:", "a", "draft", "Reopen"]


OWN_AGENT = """
import logging
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

{set_up}
agent = Agent(ScriptedAdapter([calls("fail"), "Sorry."]), tools=[tool(name="fail")(lambda: 1 / 0)])
"""


@pytest.mark.parametrize("set_up", ["", "logging.basicConfig()"])
def test_a_tools_traceback_stays_off_the_chat_and_is_printed_after_it(chat, tmp_path, set_up):
    (tmp_path / "mine.py").write_text(OWN_AGENT.format(set_up=set_up))
    with chat(tmp_path, "--agent", "mine:agent") as terminal:
        terminal.sees("Ask anything")
        terminal.press("Go", "Enter")
        assert "division by zero" not in terminal.sees("Sorry.")
        terminal.press("C-q")
        assert "division by zero" in terminal.sees("exit 0")


def test_without_a_terminal_it_points_to_run(tmp_path):
    with Provider() as provider:
        done = agentskit("chat", *model_flags(provider), cwd=tmp_path)
    assert done.returncode == 2
    assert "use `agentskit run`" in done.stderr
