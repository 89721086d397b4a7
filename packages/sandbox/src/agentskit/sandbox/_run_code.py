"""The tool with which a model runs code."""

from collections.abc import Callable, Mapping
from typing import Any

from agentskit.core import Execution, Sandbox, Tool, ToolContext, ToolError

from ._monty import Monty
from ._sessions import SessionSandboxes


def run_code(
    sandbox: Callable[[], Sandbox] | SessionSandboxes = Monty, *, name: str = "run_code"
) -> Tool:
    """A tool that runs the model's code. Closing the agent closes its sandboxes.

    Each session gets a sandbox of its own, as does each run without a session. So `sandbox` is a
    class or function that makes one, or `SessionSandboxes` if you want to reach their files. One
    is made at once and never started, for its optional `languages` and `description`.
    """
    sandboxes = sandbox if isinstance(sandbox, SessionSandboxes) else SessionSandboxes(sandbox)
    sample = sandboxes.factory()
    languages = list(getattr(sample, "languages", ["python"]))

    async def run(arguments: Mapping[str, Any], call: ToolContext) -> str:
        async with sandboxes.for_call(call) as chosen:
            language = arguments.get("language", "python")
            return report(await chosen.run(arguments["code"], language=language))

    return Tool(
        name,
        "Run a script in a sandbox and get what it prints. Files in its working folder are kept "
        f"between calls; variables are not. {getattr(sample, 'description', '')}".strip(),
        script_schema(language={"type": "string", "enum": languages, "default": "python"}),
        run,
        teardown=sandboxes.aclose,
    )


def script_schema(**more: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {"code": {"type": "string", "description": "The whole script."}, **more},
        "required": ["code"],
        "additionalProperties": False,
    }


def report(execution: Execution, *, on_failure: str = "") -> str:
    """What the model reads. It is raised as a `ToolError` if the code failed."""
    printed = [execution.stdout, execution.stderr and f"stderr:\n{execution.stderr}"]
    if execution.timed_out or execution.exit_code:
        cause = "timed out" if execution.timed_out else f"exited with code {execution.exit_code}"
        raise ToolError("\n".join(filter(None, [f"The script {cause}.", *printed, on_failure])))
    return "\n".join(filter(None, printed)) or "The script finished and printed nothing."
