"""Full Python and a shell, in a virtual machine rented from E2B."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from agentskit.core import (
    AuthenticationError,
    ConfigError,
    Execution,
    ProviderError,
    RateLimitError,
    ToolError,
)

from ._base import BaseSandbox
from ._limits import DEFAULT_LIMITS, KILLED, Limits, Output, prlimit

if TYPE_CHECKING:
    from e2b import AsyncSandbox

_FOLDER = "/home/user/work"
_GRACE = 10  # Seconds after which the machine stops code by itself, if we could not.

# Called with a command and then a script. `timeout` leads a process group of its own, which is
# killed afterwards, because E2B would otherwise wait for any child that holds the output open.
_RUNNER = f"""
script=${{!#}}
mkdir -p {_FOLDER} && cd {_FOLDER} || exit
"$@" < /dev/null &
echo $! > "$script.pid"
wait $! 2> /dev/null
code=$?
kill -KILL -- -$! 2> /dev/null
rm -f "$script" "$script.pid"
exit $code
"""


class E2B(BaseSandbox):
    """Runs Python and bash in a machine of its own, which starts on first use.

    Trouble with the service raises `ProviderError`.

    Args:
        template: The E2B template. It needs python3, bash, coreutils and util-linux.
        api_key: By default, the variable `E2B_API_KEY`.
        network: Whether the code may reach the internet.
        idle_timeout: Seconds without a call after which E2B discards the machine and its files.
        options: Passed to `e2b.AsyncSandbox.create`, such as `domain=` or `envs=`.
    """

    def __init__(
        self,
        template: str | None = None,
        *,
        api_key: str | None = None,
        limits: Limits = DEFAULT_LIMITS,
        network: bool = False,
        idle_timeout: int = 900,
        **options: Any,
    ) -> None:
        if find_spec("e2b") is None:
            raise ConfigError(
                "E2B needs its extra. In a clone of AgentsKit, run: "
                'pip install ./packages/core "./packages/sandbox[e2b]"'
            )
        if not (api_key := api_key or os.environ.get("E2B_API_KEY")):
            raise ConfigError("E2B needs a key. Set E2B_API_KEY, or pass api_key=.")
        super().__init__(limits)
        self.description = "It can reach the internet." if network else "It has no network."
        self._idle_timeout = idle_timeout
        self._options: dict[str, Any] = {
            **options,
            "template": template,
            "api_key": api_key,
            "timeout": idle_timeout,
            "allow_internet_access": network,
            "debug": False,  # Or E2B_DEBUG would send the code to this host instead.
        }
        self._starting: asyncio.Task[AsyncSandbox] | None = None
        self._busy_until = 0.0

    async def aclose(self) -> None:
        """Discard the machine, which ends its billing."""
        starting, self._starting = self._starting, None
        if starting is not None and not _failed(starting):
            async with self._explained():
                await (await starting).kill()

    async def _run(self, code: str, language: str, limits: Limits) -> Execution:
        from e2b import CommandExitException

        script, output = f"/tmp/script-{os.urandom(8).hex()}", Output(limits.output)
        program = ["env", "PYTHONPATH=.", "python3"] if language == "python" else ["bash"]
        backstop = ["timeout", "--signal=KILL", str(limits.timeout + _GRACE)]
        async with self._machine(limits.timeout) as machine:
            await machine.files.write(script, code.encode(errors="replace"))
            try:
                running = await machine.commands.run(
                    script,
                    background=True,
                    shell=["/bin/bash", "-lc", _RUNNER, "-", *backstop, *prlimit(limits), *program],
                    envs={"PYTHONUNBUFFERED": "1"},
                    on_stdout=output.stdout.write,
                    on_stderr=output.stderr.write,
                    retain_output=False,
                    timeout=limits.timeout + 2 * _GRACE,
                )
                async with asyncio.timeout(limits.timeout):
                    await running.wait()
            except CommandExitException as failure:
                return output.finish(failure.exit_code)
            except TimeoutError:
                await _stop(machine, script)
                return output.finish(KILLED, timed_out=True)
            except BaseException:
                await _stop(machine, script)
                raise
        return output.finish(0)

    async def _write(self, path: str, data: bytes) -> None:
        async with self._machine() as machine:
            await machine.files.write(f"{_FOLDER}/{path}", data)

    async def _read(self, path: str) -> bytes:
        data = bytearray()
        async with (
            self._machine() as machine,
            await machine.files.read(f"{_FOLDER}/{path}", format="stream") as chunks,
        ):
            async for chunk in chunks:
                data += chunk
                if len(data) > self.limits.file_size:
                    break
        return bytes(data)

    @asynccontextmanager
    async def _machine(self, seconds: float = 0) -> AsyncIterator[AsyncSandbox]:
        """The machine, started if need be, and booked for `seconds` plus the idle time."""
        from e2b import AsyncSandbox

        if self._starting is None or _failed(self._starting):
            self._starting = asyncio.create_task(AsyncSandbox.create(**self._options))
        async with self._explained():
            # Shielded, so that a machine which starts after a cancelled call is still ours to end.
            machine = await asyncio.shield(self._starting)
            # A booking replaces the last one, so a short call must not cut a long one's short.
            now = time.monotonic()
            self._busy_until = max(self._busy_until, now + seconds)
            await machine.set_timeout(math.ceil(self._busy_until - now) + self._idle_timeout)
            yield machine

    @asynccontextmanager
    async def _explained(self) -> AsyncIterator[None]:
        """Turn the SDK's errors, which share no base class, into ours."""
        import e2b

        try:
            yield
        except e2b.SandboxNotFoundException:
            self._starting = None
            raise ToolError(
                "The sandbox expired and its files are gone. The next call starts an empty one."
            ) from None
        except (e2b.FileNotFoundException, e2b.InvalidArgumentException) as error:
            raise ToolError(str(error)) from None
        except Exception as error:
            kind = {
                e2b.AuthenticationException: AuthenticationError,
                e2b.RateLimitException: RateLimitError,
            }.get(type(error), ProviderError)
            words = f"{type(error).__name__}: {error}".replace(self._options["api_key"], "***")
            raise kind(f"E2B failed with {words}") from None


def _failed(task: asyncio.Task[Any]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)


async def _stop(machine: AsyncSandbox, script: str) -> None:
    with suppress(Exception):  # It has ended already, or else the machine's backstop ends it.
        await machine.commands.run(f"kill -KILL -- -$(cat {script}.pid)", timeout=_GRACE)
