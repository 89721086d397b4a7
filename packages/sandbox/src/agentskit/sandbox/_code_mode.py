"""Code mode: the model writes one script that calls many tools."""

import asyncio
import builtins
import json
import keyword
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from inspect import isasyncgenfunction
from typing import Any

from agentskit.core import ConfigError, Text, Tool, ToolContext, ToolError, ToolResult
from agentskit.core.threads import run_in_thread

from ._base import check_code
from ._limits import DEFAULT_LIMITS, Limits
from ._monty import DIALECT
from ._run_code import report, script_schema

_GUIDE = f"""\
Run a Python script that calls the functions below, and get what it prints and the value of its \
last line. Use it to chain calls and to filter large results. {DIALECT} It has no files, and \
nothing is kept between scripts.

Await each call, at the top level if you like, and pass arguments by keyword. `asyncio.gather` \
runs calls together. A function returns a JSON value or text, and raises RuntimeError if it fails \
or is refused. Each is listed with the JSON Schema of its arguments."""


def code_mode(
    tools: Sequence[Tool | Sequence[Tool]],
    *,
    name: str = "run_script",
    limits: Limits = DEFAULT_LIMITS,
    max_calls: int = 500,
) -> Tool:
    """A tool that runs the model's script in Monty, with `tools` and lists of them as functions.

    Each inner call passes validation, approval and the journal. After a pause or a crash the
    script starts again, and calls that had finished return their recorded results. So that it
    takes the same path, its random numbers are seeded and its clock stands at its first start.
    `limits.timeout` does not count the time spent in tools.
    """
    offered = [one for item in tools for one in ([item] if isinstance(item, Tool) else item)]
    functions = {_identifier(tool.name): _keeping_text(tool) for tool in offered}
    if len(functions) < len(offered):
        [(clash, _)] = Counter(_identifier(tool.name) for tool in offered).most_common(1)
        raise ConfigError(f"Two tools would be named {clash!r} in a script. Rename one.")

    async def run(arguments: Mapping[str, Any], context: ToolContext) -> str:
        if f"{__package__}._interpreter" not in sys.modules:  # It would stall the event loop.
            await run_in_thread(import_module, "._interpreter", __package__)
        from ._interpreter import Script

        if (call := context.call) is None:
            raise ConfigError("Code mode needs an agentskit.runtime.Agent.")
        check_code(code := arguments["code"])
        started = 0
        succeeded: Counter[str] = Counter()

        async def call_tool(tool: Tool, given: dict[str, Any]) -> Any:
            nonlocal started
            if (started := started + 1) > max_calls:
                raise ToolError(f"A script may make at most {max_calls} calls.")
            result = await call(tool, given)
            if result.is_error:
                raise ToolError(result.text)
            succeeded[tool.name] += 1
            return _parse(result.text)

        policy: Any = {"random_start": {"seed": context.idempotency_key}}
        if re.search(r"\b(date)?time\b", code):
            policy["datetime"] = datetime.fromisoformat((await call(_CLOCK, {})).text)
        bound = {name: partial(call_tool, tool) for name, tool in functions.items()}
        execution = await Script(limits, functions=bound, policy=policy).run(code, show_value=True)
        # Without this, a model that mends its script would repeat their effects unawares.
        done = f"These calls had succeeded, and are not undone: {json.dumps(succeeded)}"
        return report(execution, on_failure=done if succeeded else "")

    async def teardown() -> None:
        await asyncio.gather(*[tool.teardown() for tool in offered if tool.teardown])

    # The runtime finds here the tool of a recorded inner call, to check or undo that call.
    vars(run)["inner_tools"] = [*functions.values(), _CLOCK]
    listing = [
        f"async def {name}(**arguments)\n{tool.description}\n{json.dumps(dict(tool.schema))}"
        for name, tool in functions.items()
    ]
    description = "\n\n".join([_GUIDE, *listing])
    return Tool(name, description, script_schema(), run, retry_safe=True, teardown=teardown)


async def _now(arguments: object, context: ToolContext) -> str:
    return datetime.now(UTC).isoformat()


# The time is read through a tool so that the journal records it.
_CLOCK = Tool("script_clock", "The time at which a script started.", function=_now, retry_safe=True)


def _identifier(name: str) -> str:
    name = name.replace("-", "_")
    return f"{name}_" if keyword.iskeyword(name) or hasattr(builtins, name) else name


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _keeping_text(tool: Tool) -> Tool:
    """Make the text "42" reach the script as text, though results travel as text or JSON alike."""
    function: Any = tool.function

    def quoted(value: Any) -> Any:
        looks_like_json = isinstance(value, str) and _parse(value) is not value
        return json.dumps(value, ensure_ascii=False) if looks_like_json else value

    async def returning(arguments: Any, context: ToolContext) -> Any:
        return quoted(await function(arguments, context))

    async def yielding(arguments: Any, context: ToolContext) -> Any:
        async with aclosing(function(arguments, context)) as values:
            async for value in values:
                yield quoted(value)

    async def reconcile(arguments: Any, context: ToolContext) -> Any:
        assert tool.reconcile
        return quoted(await tool.reconcile(arguments, context))

    async def undo(arguments: Any, context: ToolContext, result: ToolResult) -> Any:
        assert tool.undo
        if isinstance(text := _parse(result.text), str) and quoted(text) == result.text != text:
            result = replace(result, parts=(Text(text),))
        return await tool.undo(arguments, context, result)

    if function is None:
        return tool
    vars(undo).update(getattr(tool.undo, "__dict__", {}))  # Its options, such as `retry_safe`.
    return replace(
        tool,
        function=yielding if isasyncgenfunction(function) else returning,
        reconcile=reconcile if tool.reconcile else None,
        undo=undo if tool.undo else None,
    )
