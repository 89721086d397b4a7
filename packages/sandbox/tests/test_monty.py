import asyncio
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.core import ConfigError, ToolError
from agentskit.sandbox import Limits, Monty
from agentskit.testing import SandboxContractSuite


class TestMonty(SandboxContractSuite):
    def make_sandbox(self):
        return Monty()


@pytest.mark.parametrize(
    "rest",
    [
        "while True: pass",
        "import time\ntime.sleep(600)",
        "import asyncio\nawait asyncio.sleep(600)",
    ],
)
async def test_busy_or_sleeping_code_is_stopped_with_its_output_kept(rest):
    async with Monty() as sandbox:
        late = await sandbox.run(f"print('started')\n{rest}", timeout=0.5)
        assert (late.timed_out, late.stdout) == (True, "started\n")
        assert (await sandbox.run("print(1)")).stdout == "1\n"


async def test_a_timeout_error_of_the_code_s_own_is_a_plain_failure():
    failed = await Monty().run("raise TimeoutError('mine')")
    assert (failed.exit_code, failed.timed_out) == (1, False)


async def test_memory_and_files_are_held_to_the_limits_given():
    async with Monty(limits=Limits(memory=20_000_000, file_size=1000)) as sandbox:
        assert "MemoryError" in (await sandbox.run("x = 'x' * 50_000_000")).stderr
        assert (await sandbox.run("open('big', 'w').write('x' * 2000)")).exit_code == 1
        with pytest.raises(ToolError, match="file_size=1000"):
            await sandbox.write_file("big", b"x" * 1001)


async def test_a_script_may_do_thousands_of_file_operations():
    code = "with open('log', 'w') as file:\n    for _ in range(1500): file.write('x')"
    async with Monty() as sandbox:
        assert (await sandbox.run(code)).exit_code == 0
        assert len(await sandbox.read_file("log")) == 1500


async def test_more_scripts_than_workers_all_finish():
    code = "import time\ntime.sleep(0.05)\nprint({})"
    async with Monty() as sandbox:
        runs = await asyncio.gather(*[sandbox.run(code.format(n)) for n in range(80)])
    assert [int(run.stdout) for run in runs] == list(range(80))


async def test_bad_requests_name_their_cause():
    with pytest.raises(ConfigError, match="Bubblewrap"):
        await Monty().run("ls", language="shell")
    with pytest.raises(ToolError, match="1,000,000 characters"):
        await Monty().run("#" * 1_000_001)
    with pytest.raises(ConfigError, match="'timeout' must be"):
        await Monty().run("1", timeout=0)
    with pytest.raises(ConfigError, match="'memory' must be a whole number"):
        Limits(memory="1G")


@given(st.lists(st.text("abc", max_size=30), max_size=8), st.integers(2, 60))
def test_output_is_whole_or_keeps_both_ends(lines, limit):
    code = f"for line in {lines!r}: print(line)"
    run = asyncio.run(Monty(limits=Limits(output=limit)).run(code))
    whole = "".join(f"{line}\n" for line in lines)
    half, excess = limit // 2, len(whole) - limit
    cut = f"{whole[:half]}\n[{excess} bytes cut]\n{whole[half + excess :]}"
    assert (run.stdout, run.truncated) == ((cut, True) if excess > 0 else (whole, False))


def test_a_program_that_never_closes_it_exits_quietly_and_leaves_no_folder(tmp_path):
    program = (
        "import asyncio, sys; from agentskit.sandbox import Monty; box = Monty()\n"
        "assert 'pydantic_monty' not in sys.modules\n"
        "for _ in range(2): print(asyncio.run(box.run('print(7)')).stdout, end='')"
    )
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", program],
        capture_output=True,
        text=True,
        env={"TMPDIR": str(tmp_path)},
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "7\n7\n", "")
    assert not list(tmp_path.iterdir())


async def test_the_folder_holds_no_more_than_its_limit_over_all_runs():
    async with Monty(limits=Limits(disk=100_000)) as sandbox:
        await sandbox.write_file("first", bytes(60_000))
        write = "open('second', 'w').write('x' * 60_000)"
        assert "limit" in (await sandbox.run(write)).stderr
        with pytest.raises(ToolError, match=r"Limits\(disk=100000\)"):
            await sandbox.write_file("second", bytes(60_000))
        await sandbox.write_file("first", bytes(70_000))
        await sandbox.run("from pathlib import Path\nPath('first').unlink()")
        assert (await sandbox.run(write)).exit_code == 0
