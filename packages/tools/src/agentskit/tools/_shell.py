"""A tool that runs shell commands."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from agentskit.core import ConfigError, Execution, Sandbox, Tool, ToolContext, ToolError

from ._environment import harmless_environment
from ._function import tool
from ._pages import PAGE

_SECONDS = 120
# The agent's own limit comes later than ours, so that a timeout keeps what was printed.
_GRACE_SECONDS = 30
_ABOUT = "Run a shell command. Each call starts a new shell, and ends all that it started."
_EACH_THEIR_OWN = "shell(sandbox=SessionSandboxes(Bubblewrap))"


@runtime_checkable
class Sandboxes(Protocol):
    """A sandbox for each caller, as `agentskit.sandbox.SessionSandboxes` keeps them."""

    factory: Callable[[], Sandbox]

    def for_call(self, call: ToolContext, /) -> AbstractAsyncContextManager[Sandbox]:
        """The caller's sandbox."""

    async def aclose(self) -> None:
        """Close them all."""


def shell(
    cwd: str | os.PathLike[str] | None = None,
    *,
    sandbox: Sandbox | Sandboxes | None = None,
    timeout: float | None = None,
    max_output: int = PAGE,
    env: Mapping[str, str] | None = None,
    requires_confirmation: bool | None = None,
) -> Tool:
    """The tool `shell`, which runs a command and returns its output and exit code.

    Args:
        cwd: Where commands start. It does not confine them; only a sandbox does.
        sandbox: Runs the commands, in its own folder and environment, in place of this machine.
            `SessionSandboxes` gives each session its own. A single sandbox serves the first
            caller and refuses others, unless it is `shared`, as one on a project's folder is.
        timeout: Seconds for one command. By default 120, or the sandbox's own limit.
        max_output: Output beyond this many bytes is cut from the middle.
        env: Variables for commands. Of our own they get only PATH, HOME and the like.
        requires_confirmation: By default each command needs a yes, unless there is a sandbox.
    """
    if (timeout is not None and timeout <= 0) or max_output <= 0:
        raise ConfigError("The shell's timeout and max_output must be above zero.")
    if sandbox is None:
        made = _on_this_machine(Path(cwd or "."), env or {}, timeout or _SECONDS, max_output)
    elif cwd is not None or env is not None:
        raise ConfigError("A sandbox has its own folder and environment. Leave out cwd and env.")
    else:
        made = _confined(sandbox, timeout, max_output)
    gated = sandbox is None if requires_confirmation is None else requires_confirmation
    return replace(made, requires_confirmation=gated)


def _on_this_machine(cwd: Path, env: Mapping[str, str], timeout: float, max_output: int) -> Tool:
    folder = cwd.expanduser().absolute()
    environment = {**harmless_environment(), "TERM": "dumb", "NO_COLOR": "1", **env}

    async def run(command: str) -> str:
        from ._process import run_command

        try:
            execution = await run_command(command, folder, environment, timeout, max_output)
        except (OSError, ValueError) as error:
            raise ToolError(f"The command could not be started: {error}") from None
        return _report(execution, execution.stdout, timeout)

    return tool(run, name="shell", description=_ABOUT, timeout=timeout + _GRACE_SECONDS)


def _confined(given: Sandbox | Sandboxes, timeout: float | None, max_output: int) -> Tool:
    if callable(given):
        raise ConfigError(f"Pass a sandbox, or give each session its own: {_EACH_THEIR_OWN}.")
    sample = given.factory() if isinstance(given, Sandboxes) else given
    if "shell" not in getattr(sample, "languages", ["shell"]):
        raise ConfigError(f"{type(sample).__name__} has no shell. Use Bubblewrap or E2B.")
    sandbox_for = given.for_call if isinstance(given, Sandboxes) else _for_one_caller(given)
    seconds = timeout or getattr(getattr(sample, "limits", None), "timeout", _SECONDS)

    async def run(command: str, caller: ToolContext) -> str:
        async with sandbox_for(caller) as sandbox:
            execution = await sandbox.run(command, language="shell", timeout=seconds)
        return _report(execution, _middle_cut(execution, max_output), seconds)

    return tool(
        run,
        name="shell",
        description=f"{_ABOUT} {getattr(sample, 'description', '')}".strip(),
        timeout=seconds + _GRACE_SECONDS,
        teardown=given.aclose if isinstance(given, Sandboxes) else None,
    )


def _for_one_caller(
    sandbox: Sandbox,
) -> Callable[[ToolContext], AbstractAsyncContextManager[Sandbox]]:
    """One agent serves many users, and what one leaves in a sandbox the next could read."""
    first: list[object] = []

    @asynccontextmanager
    async def sandbox_for(caller: ToolContext) -> AsyncIterator[Sandbox]:
        who = (caller.session, caller.context if caller.session is None else None)
        if not first:
            first.append(who)
        if who not in first and not getattr(sandbox, "shared", False):
            raise ToolError(
                "The command was not run, because the sandbox holds another session's files. "
                f"The program must give each session its own: {_EACH_THEIR_OWN}."
            )
        yield sandbox

    return sandbox_for


def _middle_cut(execution: Execution, limit: int) -> str:
    text = "\n".join(filter(None, [execution.stdout.removesuffix("\n"), execution.stderr]))
    if (excess := len(text) - limit) <= 0:
        return text
    return f"{text[: limit // 2]}\n[{excess:,} characters cut]\n{text[limit // 2 + excess :]}"


def _report(execution: Execution, output: str, timeout: float) -> str:
    lines = [output.removesuffix("\n")] if output else []
    if execution.truncated:
        lines.append("[the sandbox cut the output]")
    if execution.timed_out:
        lines.append(f"[timed out after {timeout:g} s and was killed]")
    elif execution.exit_code or not lines:
        lines.append(f"[exit code {execution.exit_code}]")
    return "\n".join(lines)
