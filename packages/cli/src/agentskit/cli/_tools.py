"""The tools that `--tool` and `--mcp` give to an agent or a pipeline."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from agentskit.core import Tool

tool_option = click.option(
    "-t",
    "--tool",
    multiple=True,
    type=click.Choice(["write", "shell", "code", "fetch", "search", "browser"]),
    help="Add a tool; repeat for more. `write` and `shell` need approval for each use.",
)
mcp_option = click.option(
    "--mcp",
    multiple=True,
    metavar="FILE|URL|COMMAND",
    help="Add MCP tools: an mcpServers JSON file, or one server. Each use needs approval.",
)


async def open_tools(
    stack: AsyncExitStack,
    *,
    files: bool,
    names: Sequence[str],
    mcp: Sequence[str],
    on_elicit: Any = None,
) -> list[Any]:
    """The tools and toolboxes that the flags name. `stack` closes their connections."""
    from dataclasses import replace

    from agentskit import tools

    chosen: list[Any] = []
    if files or "write" in names:
        reading = tools.filesystem(".")
        chosen += reading
        if "write" in names:
            writing: list[Tool] = tools.filesystem(".", write=True)[len(reading) :]
            chosen += [replace(tool, requires_confirmation=True) for tool in writing]
    if "shell" in names:
        chosen.append(tools.shell("."))
    if "code" in names:
        from agentskit.sandbox import run_code

        chosen.append(run_code())
    if "fetch" in names:
        chosen.append(tools.fetch())
    if "search" in names:
        chosen.append(tools.web_search())
    if "browser" in names:
        chosen.append(await stack.enter_async_context(tools.browser()))
    auth = tools.MCPOAuth(interactive=sys.stderr.isatty()) if mcp else None
    for number, server in enumerate(mcp, 1):
        if server.lower().startswith(("http://", "https://")):
            connecting = tools.mcp_tools(server, auth=auth, on_elicit=on_elicit)
        elif server.lower().endswith((".json", ".jsonc")) and (
            " " not in server or Path(server).exists()
        ):
            connecting = tools.mcp_servers(server, auth=auth, on_elicit=on_elicit)
        else:
            connecting = tools.mcp_tools(_words(server), on_elicit=on_elicit)
        served = await stack.enter_async_context(connecting)
        chosen.append(_apart(served, chosen, f"mcp{number}_"))
    return chosen


def _apart(served: Sequence[Tool], others: list[Any], prefix: str) -> Sequence[Tool]:
    """A server's tools, with `prefix` on any whose name is taken, as read_file often is."""
    from dataclasses import replace

    groups = [item if isinstance(item, Sequence) else [item] for item in others]
    taken = {tool.name for group in groups for tool in group}
    if taken.isdisjoint(tool.name for tool in served):
        return served
    return [replace(t, name=(prefix + t.name)[:64]) if t.name in taken else t for t in served]


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise click.UsageError(f"The command after --mcp cannot be read: {error}.") from None
