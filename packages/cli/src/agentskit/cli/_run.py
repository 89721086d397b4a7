"""`agentskit run`: one task, answered in the terminal."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from ._agent import AgentFlags, agent_options, open_agent
from ._endings import PAUSED
from ._input import piped_text
from ._prompts import answer_elicitation, confirm, has_terminal
from ._terminal import format_new_targets, inert, one_line

if TYPE_CHECKING:
    from agentskit.core import PendingCall, RunStream


@click.command()
@click.argument("task", nargs=-1)
@agent_options
@click.option("-y", "--yes", is_flag=True, help="Approve every tool call without asking.")
@click.option("--json", "json_output", is_flag=True, help="Print the result as one JSON object.")
def command(task: tuple[str, ...], flags: AgentFlags, yes: bool, json_output: bool) -> None:
    """Answer TASK, with read-only access to the current folder.

    The answer streams to standard output, and tool activity to standard error. Piped input is
    added to the task. The exit code is 1 if the run fails or, without --json, if its answer is
    incomplete, and 3 if it pauses.
    """
    import asyncio

    from agentskit.core import AgentsKitError

    prompt = "\n\n".join(filter(str.strip, [" ".join(task), piped_text()]))
    if not prompt:
        raise click.UsageError('Give a task, such as: agentskit run "Summarise README.md"')
    try:
        asyncio.run(_answer(flags, prompt, yes, json_output))
    except (AgentsKitError, click.ClickException) as error:
        if json_output:
            failure = {"type": type(error).__name__, "message": str(error)}
            click.echo(json.dumps({"status": "failed", "error": failure}))
        raise


async def _answer(flags: AgentFlags, prompt: str, yes: bool, json_output: bool) -> None:
    import asyncio

    from ._printing import INCOMPLETE_ANSWERS, Printer, as_json
    from ._questions import answer_questions

    printer, asking = Printer(quiet=json_output), asyncio.Lock()

    async def approver(call: PendingCall) -> bool | str:
        async with asking:
            return yes or await _ask(call)

    async def on_elicit(request: Mapping[str, Any], _: object) -> dict[str, Any] | None:
        async with asking:
            return await answer_elicitation(request, yes)

    try:
        async with open_agent(flags, on_elicit, is_single_task=True) as agent:
            stream: RunStream[Any] | None = agent.stream(prompt, approver=approver)
            while stream:
                async with stream as events:
                    async for event in events:
                        printer.show(event)
                    result = await events.result()
                stream = await answer_questions(agent, result, approver)
    finally:
        printer.end_line()
    if json_output:
        click.echo(as_json(result))
    else:
        printer.show_sources(result)
    if result.pending:
        names = one_line(", ".join(call.name for call in result.pending))
        advice = "See `agentskit runs`" if getattr(agent, "journal", None) else "Call its `resume`"
        click.echo(f"The run {result.run_id} is paused at {names}. {advice}.", err=True)
        raise click.exceptions.Exit(PAUSED)
    if not json_output and result.finish in INCOMPLETE_ANSWERS:  # `printer` has shown the cause.
        raise click.exceptions.Exit(1)


async def _ask(call: PendingCall) -> bool | str:
    if not has_terminal():
        if call.new_targets:
            targets = ", ".join(map(repr, call.new_targets))
            return f"After untrusted content, the user must name or approve {targets}."
        return "It needs approval, and there is no terminal to ask at. The user can pass --yes."
    arguments = inert(json.dumps(call.arguments, indent=2, ensure_ascii=False))
    lines = format_new_targets(call.new_targets, call.untrusted_sources)
    return await confirm("\n".join([*lines, f"Run {one_line(call.name)} with {arguments}?"]))
