"""The agent that the flags of `run`, `chat` and `serve` describe."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from ._completion import complete_skill
from ._documents import copy_index, embedder_option, open_index, sync_with_progress
from ._flags import gathered, refuse_other_flags
from ._options import agent_option, choose_adapter, load_agent, model_options
from ._skills import choose_skills
from ._tools import mcp_option, open_tools, tool_option

if TYPE_CHECKING:
    from agentskit.core import Runtime

SYSTEM_PROMPT = (
    "You are a helpful assistant in the user's current folder. When a question is about its "
    "files, read them with your tools and answer from what they say. Be brief."
)
DOCUMENTS_PROMPT = "Answer from the documents that you are given, and name their source and page."


class AgentFlags(NamedTuple):
    """The values of `agent_options`."""

    agent: str | None
    model: str | None
    base_url: str | None
    system: str | None
    max_steps: int | None
    files: bool | None
    tool: tuple[str, ...]
    skill: tuple[str, ...]
    mcp: tuple[str, ...]
    docs: Path | None
    embedder: str | None


_OPTIONS: list[Callable[[Any], Any]] = [
    model_options,
    click.option("--system", metavar="TEXT", help="The agent's instructions."),
    click.option(
        "--max-steps",
        type=click.IntRange(1),
        metavar="N",
        help="The most model calls for one task. Default: 25.",
    ),
    click.option(
        "--files/--no-files",
        default=None,
        help="Let it read the current folder. Default: yes, except with --docs.",
    ),
    tool_option,
    click.option(
        "--skill",
        multiple=True,
        metavar="NAME|FOLDER",
        shell_complete=complete_skill,
        help="Add a built-in skill, such as coder, or a folder of SKILL.md skills.",
    ),
    mcp_option,
    click.option(
        "--docs",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Index this folder, and answer from it with sources.",
    ),
    embedder_option,
    agent_option,
]


agent_options = gathered(AgentFlags, _OPTIONS)


@asynccontextmanager
async def open_agent(
    flags: AgentFlags, on_elicit: Any = None, *, is_single_task: bool = False, **config: Any
) -> AsyncIterator[Runtime[Any]]:
    """The agent, with its servers connected and its documents indexed.

    `on_elicit` is that of `mcp_tools`.
    With `is_single_task`, later changes to the index may not be seen.
    `config` holds further keywords of `Agent`. A user's own agent gets its `memory` and `journal`
    if it has neither, and is otherwise used as it is.
    """
    from dataclasses import replace

    from agentskit.runtime import Agent

    async with AsyncExitStack() as stack:
        if flags.agent:
            refuse_other_flags(flags._fields, beside="agent")
            agent = load_agent(flags.agent)
            if config and type(agent) is Agent and agent.memory is None and agent.journal is None:
                agent = replace(agent, memory=config["memory"], journal=config["journal"])
        else:
            adapter = choose_adapter(flags.model, flags.base_url)
            if flags.max_steps:
                config["max_steps"] = flags.max_steps
            if flags.docs:
                index = open_index(flags.docs, flags.embedder)
                await sync_with_progress(index, flags.docs)
                config["retriever"] = await copy_index(index) if is_single_task else index
            files = not flags.docs if flags.files is None else flags.files
            agent = Agent(
                adapter,
                system_prompt=flags.system or (DOCUMENTS_PROMPT if flags.docs else SYSTEM_PROMPT),
                tools=await open_tools(
                    stack, files=files, names=flags.tool, mcp=flags.mcp, on_elicit=on_elicit
                ),
                skills=choose_skills(flags.skill),
                **config,
            )
        if isinstance(agent, Agent):
            await stack.enter_async_context(agent)
        yield agent
