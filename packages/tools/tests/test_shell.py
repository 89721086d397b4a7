import asyncio
import os
import time

import pytest

from agentskit.core import ConfigError, Execution, ToolContext, ToolError
from agentskit.runtime import Agent
from agentskit.sandbox import Bubblewrap, Limits, Monty, SessionSandboxes
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import shell
from support.processes import gone
from support.programs import program


async def test_output_comes_in_order_with_the_exit_code(use, tmp_path):
    command = "pwd; echo oops >&2; cat; printf '\\xff'; exit 3"
    assert await use(shell(tmp_path), command=command) == f"{tmp_path}\noops\n\ufffd\n[exit code 3]"


async def test_a_command_does_not_run_without_a_yes(tmp_path):
    model = ScriptedAdapter([calls("shell", command="touch made"), "Ok"])
    await Agent(model, tools=[shell(tmp_path)]).run("Go")
    assert not (tmp_path / "made").exists()


async def test_our_secrets_are_not_in_its_environment(use, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "hunter2")
    printed = await use(shell(env={"MODE": "test"}), command="env")
    assert "hunter2" not in printed
    assert {"MODE=test", f"PATH={os.environ['PATH']}"} <= set(printed.splitlines())


async def test_long_output_keeps_its_start_and_end(use):
    printed = await use(shell(max_output=100), command="seq 1000000")
    assert printed.startswith("1\n2\n")
    assert printed.endswith("999999\n1000000")
    assert "[6,888,796 bytes cut]" in printed


async def test_a_timeout_keeps_the_output_and_kills_a_child_that_holds_the_pipe(use):
    printed = await use(shell(timeout=1), command="echo started; sleep 600 & echo $!; wait")
    started, child, note = printed.splitlines()
    assert (started, note) == ("started", "[timed out after 1 s and was killed]")
    await gone(child)


async def test_a_command_that_timed_out_does_not_go_on_to_its_next_step(use):
    hasty = shell(timeout=0.1)
    printed = await asyncio.gather(*[use(hasty, command="sleep 600; echo on") for _ in range(20)])
    assert set(printed) == {"[timed out after 0.1 s and was killed]"}


@pytest.mark.parametrize("launcher", ["", "setsid", "env -i"])
async def test_nothing_outlives_its_command(use, launcher):
    command = f"read pid < <({launcher} sh -c 'echo $$; exec sleep 600' &); echo $pid"
    await gone(await use(shell(), command=command))


async def test_cancelling_kills_the_command(use, tmp_path):
    os.mkfifo(tmp_path / "pid")
    call = asyncio.create_task(use(shell(tmp_path), command="sleep 600 & echo $! > pid; wait"))
    child = await asyncio.to_thread((tmp_path / "pid").read_text)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await gone(child)


@pytest.mark.parametrize("turns", range(1, 6))
async def test_cancelling_while_the_command_is_being_started_does_not_hang(use, tmp_path, turns):
    call = asyncio.create_task(use(shell(tmp_path), command="sleep 20 & wait"))
    for _ in range(turns):
        await asyncio.sleep(0)
    time.sleep(0.05)  # The shell gets ahead while the event loop stands still.
    call.cancel()
    await asyncio.wait([call], timeout=10)
    assert call.cancelled()


async def test_a_missing_folder_is_named(use, tmp_path):
    with pytest.raises(ToolError, match="nowhere"):
        await use(shell(tmp_path / "nowhere"), command="true")


async def test_with_a_sandbox_commands_go_there_and_need_no_yes(use):
    class Recorder:
        async def run(self, code, *, language, timeout):
            return Execution(f"{language} {timeout} {code}\n", "warning\n", 2)

    boxed = shell(sandbox=Recorder(), timeout=7)
    assert not boxed.requires_confirmation
    assert await use(boxed, command="ls") == "shell 7 ls\nwarning\n[exit code 2]"
    with pytest.raises(ConfigError, match="own folder"):
        shell(".", sandbox=Recorder())


async def test_in_a_real_sandbox_a_command_sees_only_its_own_folder(use, tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    (tmp_path / "work").mkdir()
    (tmp_path / "work/inside").write_text("near")
    (tmp_path / "outside").write_text("distant")
    boxed = shell(sandbox=Bubblewrap(tmp_path / "work"))
    printed = await use(boxed, command=f"cat inside {tmp_path}/outside")
    assert printed.startswith("near\n")
    assert "distant" not in printed


async def test_each_session_has_its_own_sandbox_and_the_app_can_reach_it(use):
    program("bwrap", "apt-get install bubblewrap")
    boxed = shell(sandbox=(sandboxes := SessionSandboxes(Bubblewrap)))
    await use(boxed, None, ToolContext(session="a"), command="echo mine > note")
    assert await use(boxed, None, ToolContext(session="b"), command="ls") == "[exit code 0]"
    async with sandboxes.use("a") as sandbox:
        assert await sandbox.read_file("note") == b"mine\n"
    await boxed.teardown()
    assert await use(boxed, None, ToolContext(session="a"), command="ls") == "[exit code 0]"


@pytest.mark.parametrize("identity", ["session", "context"])
async def test_a_single_sandbox_never_shows_one_callers_files_to_another(use, tmp_path, identity):
    program("bwrap", "apt-get install bubblewrap")
    first, second = (ToolContext(**{identity: name}) for name in "ab")
    private, project = shell(sandbox=Bubblewrap()), shell(sandbox=Bubblewrap(tmp_path))
    for boxed in (private, project):
        await use(boxed, None, first, command="touch note")
    with pytest.raises(ToolError, match="SessionSandboxes"):
        await use(private, None, second, command="ls")
    assert await use(private, None, first, command="ls") == "note"
    assert await use(project, None, second, command="ls") == "note"


async def test_a_command_does_not_outlive_its_sandboxs_limit(use):
    program("bwrap", "apt-get install bubblewrap")
    boxed = shell(sandbox=Bubblewrap(limits=Limits(timeout=0.2)))
    assert await use(boxed, command="sleep 5; echo on") == "[timed out after 0.2 s and was killed]"


def test_a_sandbox_that_cannot_serve_is_refused_at_once():
    for sandbox, cause in [(Monty(), "no shell"), (Bubblewrap, "SessionSandboxes")]:
        with pytest.raises(ConfigError, match=cause):
            shell(sandbox=sandbox)
