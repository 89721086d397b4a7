import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from agentskit.core import ConfigError, ToolContext, ToolError
from agentskit.sandbox import Bubblewrap, Limits
from agentskit.testing import SandboxContractSuite
from agentskit.tools import filesystem
from agentskit.tools._root import _SECRET_PATH
from support.processes import gone
from support.programs import program


@pytest.fixture(autouse=True)
def bwrap():
    program("bwrap", "sudo apt install bubblewrap")


class TestBubblewrap(SandboxContractSuite):
    def make_sandbox(self):
        return Bubblewrap()


async def shell(sandbox, command, **options):
    return await sandbox.run(command, language="shell", **options)


@pytest.mark.parametrize(("ending", "timed_out"), [("sleep 100", True), ("true", False)])
async def test_a_child_that_holds_the_output_open_dies_with_the_call(tmp_path, ending, timed_out):
    command = f"exec 9> held; flock 9; echo started; setsid sleep 100 & {ending}"
    async with asyncio.timeout(30):
        run = await shell(Bubblewrap(tmp_path), command, timeout=1 if timed_out else 20)
        assert (run.stdout, run.timed_out) == ("started\n", timed_out)
        with (tmp_path / "held").open() as held:  # The child holds this lock while it lives.
            await asyncio.to_thread(fcntl.flock, held, fcntl.LOCK_EX)


async def test_too_many_processes_end_the_run():
    code = (
        "from subprocess import *\nfor p in [Popen(['sleep', '20']) for _ in range(40)]: p.wait()"
    )
    run = await Bubblewrap(limits=Limits(processes=10)).run(code)
    assert not run.timed_out
    assert "process limit" in run.stderr or "BlockingIOError" in run.stderr  # root, or anyone else


async def test_memory_is_limited_across_processes():
    hog = "python3 -c 'import time; x = b\"x\" * 40_000_000; time.sleep(20)'"
    run = await shell(Bubblewrap(limits=Limits(memory=100_000_000)), f"{hog} & " * 4 + "wait")
    assert (run.exit_code, run.timed_out) == (137, False)
    assert "memory limit" in run.stderr


async def test_files_are_limited_and_the_system_is_read_only():
    async with Bubblewrap(limits=Limits(file_size=1000)) as sandbox:
        assert (await shell(sandbox, "head -c 2000 /dev/zero > big")).exit_code != 0
        assert len(await sandbox.read_file("big")) == 1000
        writable = "for d in / /usr /dev /tmp .; do test -w $d && echo $d; done"
        assert (await shell(sandbox, writable)).stdout.split() == ["/tmp", "."]


async def test_the_folder_holds_no_more_than_its_limit_over_all_calls():
    async with Bubblewrap(limits=Limits(disk=1_000_000)) as sandbox:
        assert (await shell(sandbox, "head -c 600000 /dev/zero > first")).exit_code == 0
        for filler in (
            "fallocate -l 600000 second",
            "exec 3> hidden; rm hidden; head -c 600000 /dev/zero >&3",
            "touch empty{1..300}",
        ):
            assert "No space left" in (await shell(sandbox, filler)).stderr
        await shell(sandbox, "rm empty*")
        with pytest.raises(ToolError, match="No space left"):
            await sandbox.write_file("first", bytes(1_100_000))
        assert len(await sandbox.read_file("first")) == 600_000
        await shell(sandbox, "rm first")
        await sandbox.write_file("second", bytes(600_000))


async def test_many_sandboxes_cannot_fill_the_host_together(monkeypatch):
    monkeypatch.setattr("agentskit.sandbox._bwrap_folder._shared_room", lambda: 5_000_000)
    async with Bubblewrap() as first, Bubblewrap() as second:
        await first.write_file("big", bytes(6_000_000))
        with pytest.raises(ToolError, match="other sandboxes"):
            await shell(second, "true")
        await shell(first, "rm big")
        assert (await shell(second, "true")).exit_code == 0


async def test_a_containers_memory_counts_and_files_can_still_be_fetched(tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr("agentskit.sandbox._bwrap_folder._CONTAINER_MEMORY", [limit])
    async with Bubblewrap() as first, Bubblewrap() as second:
        await first.write_file("big", bytes(2_000_000))
        await second.write_file("report", b"done")
        limit.write_text("4000000\n")
        with pytest.raises(ToolError, match="other sandboxes"):
            await second.write_file("more", b"")
        assert await second.read_file("report") == b"done"


async def test_code_that_fills_a_projects_disk_is_stopped(tmp_path, monkeypatch):
    def small_disk(folder):
        used = sum(file.stat().st_size for file in folder.iterdir())
        return SimpleNamespace(total=1_000_000, free=1_000_000 - used)

    monkeypatch.setattr(shutil, "disk_usage", small_disk)
    run = await shell(Bubblewrap(tmp_path), "head -c 950000 /dev/zero > big; sleep 20")
    assert (run.exit_code, run.stderr.strip()) == (137, "The code was stopped at its disk limit.")
    assert (await shell(Bubblewrap(tmp_path), "sleep 0.1; rm big")).exit_code == 0


@pytest.mark.parametrize("ending", ["await box.aclose()", "del box", "os._exit(0)"])
def test_the_process_that_holds_a_folder_ends_with_it(ending, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = f"""
import asyncio, os, psutil
from agentskit.sandbox import Bubblewrap
async def main():
    box = Bubblewrap()
    await box.write_file("a", b"")
    print(*[child.pid for child in psutil.Process().children(recursive=True)], flush=True)
    {ending}
    assert not psutil.Process().children()
asyncio.run(main())
"""
    holders = subprocess.check_output([sys.executable, "-c", code], timeout=30).split()
    assert holders
    for pid in holders:
        asyncio.run(gone(pid))


@pytest.mark.parametrize("victim", [0, 1])
async def test_a_folder_that_was_lost_says_so_once(victim):
    before = set(psutil.Process().children())
    async with Bubblewrap() as sandbox:
        await sandbox.write_file("a", b"")
        [holder] = set(psutil.Process().children()) - before
        [inner] = holder.children()
        [holder, inner][victim].kill()
        await asyncio.to_thread(os.waitid, os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)
        with pytest.raises(ToolError, match="files are gone"):
            await shell(sandbox, "ls")
        assert (await shell(sandbox, "ls; x=é; echo ${#x}")).stdout == "1\n"
    await gone(inner.pid)


async def test_closing_ends_a_folder_whose_first_call_was_cancelled():
    before = set(psutil.Process().children())
    sandbox = Bubblewrap()
    call = asyncio.create_task(shell(sandbox, "true"))
    while set(psutil.Process().children()) <= before:
        await asyncio.sleep(0)
    call.cancel()
    await asyncio.wait([call])
    await sandbox.aclose()
    assert set(psutil.Process().children()) <= before


async def test_a_private_folder_puts_nothing_on_the_hosts_disk(tmp_path, monkeypatch):
    # A cleaner of old temporary files would remove it, and a killed program would leave it.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delattr(os, "memfd_create", raising=False)  # As in conda's Python.
    async with Bubblewrap() as sandbox:
        await sandbox.write_file("a", b"")
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("backend", ["Bubblewrap", "Monty"])
def test_files_outlast_a_forked_child(backend):
    code = f"""
import asyncio, os, sys
from agentskit.sandbox import {backend}
box = {backend}()
asyncio.run(box.write_file("a", b"kept"))
if not (child := os.fork()):
    sys.exit()
os.waitpid(child, 0)
print(asyncio.run(box.read_file("a")))
"""
    assert subprocess.check_output([sys.executable, "-c", code], timeout=30) == b"b'kept'\n"


async def test_a_read_only_file_is_not_replaced(tmp_path):
    (file := tmp_path / "final").write_text("signed")
    file.chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await Bubblewrap(tmp_path).write_file("final", b"")
    assert file.read_text() == "signed"


@pytest.mark.parametrize("name", ["nsenter", "mount"])
async def test_nothing_runs_if_a_program_is_missing_or_refuses(name, tmp_path, monkeypatch):
    for other in {"bwrap", "nsenter", "mount"} - {name}:
        (tmp_path / other).symlink_to(shutil.which(other))
    monkeypatch.setenv("PATH", str(tmp_path))
    before, sandbox = set(psutil.Process().children()), Bubblewrap()
    with pytest.raises(ConfigError, match=f"the {name} program"):
        await shell(sandbox, "true")
    (tmp_path / name).write_text("#!/bin/sh\necho Not permitted >&2; exit 1")
    (tmp_path / name).chmod(0o755)
    with pytest.raises(ConfigError, match="nothing ran: Not permitted"):
        await shell(sandbox, "true")
    assert set(psutil.Process().children()) <= before


async def test_a_link_left_by_the_code_does_not_lead_file_transfers_outside(tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("mine")
    async with Bubblewrap() as sandbox:
        await shell(sandbox, f"ln -s {outside} link; mkfifo pipe")
        for name in ("link", "pipe"):
            with pytest.raises(ToolError, match="No such file"):
                await sandbox.read_file(name)
        with pytest.raises(ToolError):
            await sandbox.write_file("link", b"changed")
    assert outside.read_text() == "mine"


async def test_a_project_is_changed_in_place_but_not_its_secrets_or_repository(tmp_path):
    files = {
        "app.py": "ANSWER = 42",
        ".env.example": "KEY=",
        ".env": "hush",
        "deploy/site.key": "hush",
        ".aws/credentials": "hush",
        ".git/config": "[core]",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    async with Bubblewrap(tmp_path) as sandbox:
        assert (await sandbox.run("import app\nprint(app.ANSWER)")).stdout == "42\n"
        seen = await shell(sandbox, f"cat {' '.join(files)}")
        assert seen.stdout == "ANSWER = 42KEY=[core]"
        await shell(sandbox, "echo new > new.txt; echo x > .git/config; echo x > .env")
    assert (tmp_path / "new.txt").read_text() == "new\n"
    assert {name: (tmp_path / name).read_text() for name in files} == files


async def test_a_virtual_environment_and_variables_can_be_lent():
    sandbox = Bubblewrap(python=sys.executable, read_only=[sys.prefix], env={"MODE": "test"})
    run = await sandbox.run("import os, iniconfig\nprint(os.environ['MODE'])")
    assert run.stdout == "test\n"


async def test_code_longer_than_a_command_line_runs_and_its_exit_code_is_kept():
    run = await shell(Bubblewrap(), f"# {'x' * 300_000}\nprintf '\\377ok'; exit 3")
    assert (run.stdout, run.exit_code) == ("\ufffdok", 3)


async def test_a_sandbox_that_cannot_start_raises_and_runs_nothing(tmp_path, monkeypatch):
    touch = f"touch {tmp_path}/ran"
    with pytest.raises(ConfigError, match=r"could not start.*missing"):
        await shell(Bubblewrap(tmp_path, read_only=[f"{tmp_path}-missing"]), touch)
    with pytest.raises(ConfigError, match="not a folder"):
        await shell(Bubblewrap(tmp_path / "missing"), touch)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="apt install bubblewrap"):
        await shell(Bubblewrap(tmp_path), touch)
    assert not list(tmp_path.iterdir())


SECRETS = """.env .envrc .ENV.local app/prod.env .netrc _netrc .npmrc .pypirc .pgpass .htpasswd
.git-credentials .ssh/a .gnupg/a .aws/a .azure/a .kube/a .docker/config.json .config/gcloud/a
.config/gh/a id_rsa id_dsa id_ecdsa id_ed25519_sk credentials.json secrets.json secrets.toml
secrets.yaml secrets.yml a.key a.p12 a.pfx a.ppk a.jks a.keystore a.kdbx a.tfstate"""


async def test_code_cannot_read_what_the_file_tools_withhold(tmp_path):
    # A name that the file tools learn must be added above, and so to the sandbox.
    words = set(re.findall(r"[a-z]\w{2,}", _SECRET_PATH.pattern))
    assert {word for word in words if word not in SECRETS} == {
        "example",
        "sample",
        "template",
        "dist",
    }
    files = dict.fromkeys([*SECRETS.split(), "values"], "hush")
    files["app-1f3a.json"] = '{"private_key": "-----BEGIN ' + f'PRIVATE KEY-----\\n{"A" * 64}"}}'
    for name, text in {**files, "package.json": "{}"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "app/.env").symlink_to("../values")
    (tmp_path / ".env.gone").symlink_to("nowhere")
    names = [*files.keys() - {"values"}, "app/.env"]
    for name in names:
        with pytest.raises(ToolError, match="withheld"):
            await filesystem(tmp_path)[0].function({"path": name}, ToolContext())
    assert (await shell(Bubblewrap(tmp_path), f"cat package.json {' '.join(names)}")).stdout == "{}"


async def test_every_repository_is_read_only_and_shown_without_its_tokens(tmp_path):
    config = "url = https://me:hush@git.test/a\n\textraheader = AUTHORIZATION: basic hush\n"
    repositories = [tmp_path / ".git", tmp_path / "vendor/lib/.git"]
    for git in repositories:
        git.mkdir(parents=True)
        (git / "config").write_text(config)
    run = await shell(
        Bubblewrap(tmp_path), "cat .git/config */*/.git/config; touch vendor/lib/.git/a"
    )
    assert run.stdout == "url = https://git.test/a\n\n" * 2
    assert [file.read_text() for git in repositories for file in git.iterdir()] == [config] * 2
