import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from agentskit.cli import main
from support.programs import program

MANUAL = Path(__file__).parents[3] / "docs/command-line.md"


def commands(command=main, path=()):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*path, name))


def test_every_command_has_help():
    for path, command in commands():
        done = CliRunner().invoke(main, [*path, "-h"])
        assert (done.exit_code, bool(command.help)) == (0, True), path
        assert "...\n" not in done.output.partition("Commands:")[2], path


def test_the_manual_has_every_command_and_every_flag_of_those_that_it_covers():
    manual = MANUAL.read_text("utf-8")
    assert [name for name in main.commands if f"| `{name}" not in manual] == []
    for name in ("run", "init", "new", "doctor"):
        options = [p for p in main.commands[name].params if isinstance(p, click.Option)]
        assert [o.opts[-1] for o in options if not re.search(rf"{o.opts[-1]}\b", manual)] == []


def test_help_imports_no_library_but_click():
    script = """
import sys, traceback  # which may load the distributor's own notes on the standard library
before = set(sys.modules)
from agentskit.cli import main
main(["--help"], standalone_mode=False)
print(*set(sys.modules) - before, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    loaded = [name for name in done.stderr.split() if not name.startswith("agentskit.cli")]
    others = {name for name in loaded if name.split(".")[0] not in sys.stdlib_module_names}
    assert {name for name in others if not name.startswith("click.")} == {"agentskit", "click"}
    assert "asyncio" not in loaded


SHELLS = {
    "bash": (["--norc", "-i"], 'eval "$(agentskit completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload compinit; compinit -uD; eval "$(agentskit completion zsh)"'),
    "fish": (["--no-config", "-i"], "agentskit completion fish | source"),
}
# What is typed before Tab, and the arguments that the command then has.
COMPLETIONS = {
    "doc": ["doctor"],
    "new ret": ["new", "retriever"],
    "run --no-f": ["run", "--no-files"],
    "run -m anth": ["run", "-m", "anthropic:"],
    "run 'a b c' --model gemini:": ["run", "a b c", "--model", "gemini:gemini-flash-latest"],
    "run --agent shop:ag": ["run", "--agent", "shop:agent"],
    "run --agent acme.main:": ["run", "--agent", "acme.main:helper"],
    "eval cas": ["eval", "cases.csv"],
}


@contextmanager
def terminal(command, folder):
    """A shell in a real terminal. Gives a function that types at it, and waits for a signal."""
    tmux = [program("tmux", "apt install tmux"), "-S", str(folder / "tmux"), "-f", os.devnull]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    start = ["env", f"PATH={path}", f"HOME={folder}", *command]
    subprocess.run([*tmux, "new-session", "-d", "-c", folder, shlex.join(start)], check=True)

    def enter(keys):
        keys += f"; {shlex.join(tmux)} wait-for -S done\r"
        subprocess.run([*tmux, "send-keys", "-l", keys], check=True)
        subprocess.run([*tmux, "wait-for", "done"], check=True, timeout=60)

    try:
        yield enter
    finally:
        subprocess.run([*tmux, "kill-server"], check=False)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell_without_running_the_users_code(shell, tmp_path_factory):
    folder = tmp_path_factory.mktemp(shell)  # A socket's path must be short.
    (folder / "shop.py").write_text("open('ran', 'w')\nagent = object()\n")
    (folder / "src/acme").mkdir(parents=True)
    (folder / "src/acme/main.py").write_text("helper: object = None\n")
    (folder / "cases.csv").touch()
    flags, set_up = SHELLS[shell]
    found = {}
    with terminal([program(shell, f"apt install {shell}"), *flags], folder) as enter:
        enter(set_up)
        for typed in COMPLETIONS:
            # Ctrl-A and Ctrl-E: the completed line is printed, and not run.
            enter(f"agentskit {typed}\t\x01printf '%s\\n' \x05 > line")
            found[typed] = (folder / "line").read_text().splitlines()[1:]
    assert found == COMPLETIONS
    assert not (folder / "ran").exists()
