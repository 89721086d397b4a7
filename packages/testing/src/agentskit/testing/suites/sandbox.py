"""The sandbox contract, SB1 to SB10, as tests."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from agentskit.core import ConfigError, Sandbox, ToolError

from ._rule import rule

_SECRET = "canary-7f3a9c"
_HEARTBEAT = """
import time
print("started")
for beat in range(3000):
    with open("beats", "a") as file:
        file.write(".")
    time.sleep(0.01)
"""


class SandboxContractSuite:
    """Subclass it as `Test...` and define `make_sandbox`.

    The code that it runs is Python, with no module but `os`, `socket`, `sys` and `time`. Limits
    must be below 4 GiB of memory and 16 MB of output.
    """

    def make_sandbox(self) -> Sandbox:
        """A new sandbox without network access. Its `aclose()`, if any, is called afterwards."""
        raise NotImplementedError("Define make_sandbox() in your subclass.")

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Sandbox]:
        sandbox = self.make_sandbox()
        try:
            yield sandbox
        finally:
            if close := getattr(sandbox, "aclose", None):
                await close()

    @rule("SB1", "return what the code printed and how it ended; never raise for its failure.")
    async def test_sb1_output_and_failure_are_reported(self) -> None:
        async with self._open() as sandbox:
            good = await sandbox.run("import sys\nprint('héllo')\nprint('psst', file=sys.stderr)")
            assert (good.stdout, good.stderr, good.exit_code) == ("héllo\n", "psst\n", 0)
            assert not good.timed_out
            assert not good.truncated
            bad = await sandbox.run("print('before')\nraise ValueError('boom')")
            assert bad.exit_code != 0
            assert bad.stdout == "before\n"
            assert "ValueError: boom" in bad.stderr
            assert (await sandbox.run("def (")).exit_code != 0

    @rule("SB2", "raise ConfigError for a language that the sandbox lacks.")
    async def test_sb2_an_unknown_language_is_refused(self) -> None:
        async with self._open() as sandbox:
            with pytest.raises(ConfigError):
                await sandbox.run("print(1)", language="no-such-language")

    @rule("SB3", "run each script afresh, in the folder that write_file and read_file use.")
    async def test_sb3_files_last_and_variables_do_not(self) -> None:
        data = bytes(range(256))
        async with self._open() as sandbox:
            await sandbox.write_file("in/my data.bin", data)
            await sandbox.run(
                "data = open('in/my data.bin', 'rb').read()\n"
                "with open('out.bin', 'wb') as file:\n    file.write(data + data)"
            )
            assert await sandbox.read_file("out.bin") == data + data
            assert (await sandbox.run("print(len(open('out.bin', 'rb').read()))")).stdout == "512\n"
            assert (await sandbox.run("print(data)")).exit_code != 0

    @rule("SB4", "raise ToolError for a missing file, and for a path that leaves the folder.")
    async def test_sb4_paths_stay_in_the_folder(self, tmp_path: Path) -> None:
        outside = tmp_path / "outside.txt"
        outside.write_text(_SECRET)
        async with self._open() as sandbox:
            for path in (str(outside), "../" * 30 + outside.as_posix().lstrip("/")):
                with pytest.raises(ToolError):
                    await sandbox.read_file(path)
                with pytest.raises(ToolError):
                    await sandbox.write_file(path, b"changed")
            with pytest.raises(ToolError):
                await sandbox.read_file("missing.txt")
        assert outside.read_text() == _SECRET

    @rule("SB5", "show the code none of the host's own files or environment.")
    async def test_sb5_the_host_is_out_of_sight(
        self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        outside = tmp_path / "outside.txt"
        outside.write_text(_SECRET)
        monkeypatch.setenv("CONTRACT_SECRET", _SECRET)
        async with self._open() as sandbox:
            for code in (
                f"print(open({str(outside)!r}).read())",
                "import os\nprint(os.environ.get('CONTRACT_SECRET'))",
                f"with open({str(outside)!r}, 'w') as file:\n    file.write('changed')",
            ):
                assert _SECRET not in (await sandbox.run(code)).stdout
        assert outside.read_text() == _SECRET

    @rule("SB6", "give the code no network unless it is asked for, not even the host's loopback.")
    async def test_sb6_a_listener_cannot_be_reached(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            code = f"import socket\nsocket.create_connection({listener.getsockname()!r}, 5)"
            async with self._open() as sandbox:
                assert (await sandbox.run(code)).exit_code != 0
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()[0].close()

    @rule("SB7", "at the timeout stop the code, keep its output so far, and set timed_out.")
    async def test_sb7_code_does_not_outlive_its_time(self) -> None:
        async with self._open() as sandbox:
            late = await sandbox.run(_HEARTBEAT, timeout=1.5)
            assert late.timed_out
            assert late.exit_code != 0
            assert late.stdout == "started\n"
            await _assert_stopped(sandbox)

    @rule("SB8", "when the call is cancelled, stop the code and let the cancellation through.")
    async def test_sb8_cancelling_stops_the_code(self) -> None:
        async with self._open() as sandbox:
            await sandbox.write_file("beats", b"")
            running = asyncio.create_task(sandbox.run(_HEARTBEAT))
            while not (running.done() or await sandbox.read_file("beats")):
                await asyncio.sleep(0.01)
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            await _assert_stopped(sandbox)

    @rule("SB9", "cap memory and output, set truncated when output is cut, and stay usable.")
    async def test_sb9_memory_and_output_are_capped(self) -> None:
        async with self._open() as sandbox:
            loud = await sandbox.run("for _ in range(200):\n    print('x' * 100_000)")
            assert loud.truncated
            assert 0 < len(loud.stdout) < 16_000_000
            greedy = await sandbox.run("print(len(b'x' * (4 * 1024**3)))")
            assert greedy.exit_code != 0
            assert (await sandbox.run("print('well')")).stdout == "well\n"

    @rule("SB10", "give each sandbox a folder of its own, and each call its own output.")
    async def test_sb10_sandboxes_and_calls_do_not_mix(self) -> None:
        async with self._open() as one, self._open() as other:
            runs = await asyncio.gather(*[one.run(f"print({number})") for number in range(4)])
            assert [run.stdout for run in runs] == ["0\n", "1\n", "2\n", "3\n"]
            await one.write_file("mine.txt", _SECRET.encode())
            assert _SECRET not in (await other.run("print(open('mine.txt').read())")).stdout


async def _assert_stopped(sandbox: Sandbox) -> None:
    before = await sandbox.read_file("beats")
    await sandbox.run("import time\ntime.sleep(0.2)")
    assert await sandbox.read_file("beats") == before, "the code is still running"
