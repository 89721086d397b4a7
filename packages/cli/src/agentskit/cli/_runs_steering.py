"""`agentskit runs send` and `fork`."""

from typing import Any

import click

from agentskit.runtime import Agent

from ._run_context import load_run_context
from ._runs_decisions import continue_run
from ._runs_effects import load_run_owner
from ._terminal import one_line


async def send_message(text: str, **parameters: Any) -> None:
    """Send `text` to the run."""
    agent, run_id, options = await _load_agent_run(**parameters)
    await agent.send_message(run_id, text, **options)
    click.echo(one_line(f"Sent to {run_id}. The model sees it at its next call."))


async def fork_run(step: int, message: str | None, **parameters: Any) -> None:
    """Fork the run at `step`, send the fork `message` if there is one, and continue it here."""
    agent, run_id, options = await _load_agent_run(**parameters)
    fork_id = await agent.fork_run(run_id, step=step)
    click.echo(f"The fork is {fork_id}.", err=True)
    if message is not None:
        await agent.send_message(fork_id, message, **options)
    await continue_run(agent, fork_id, options)


async def _load_agent_run(
    context: str | None, load_context: str | None, **parameters: Any
) -> tuple[Agent[Any], str, dict[str, Any]]:
    runtime, state = await load_run_owner(**parameters)
    if not isinstance(runtime, Agent):
        raise click.ClickException("Only an agent's run can be sent a message or forked.")
    value = await load_run_context(context, load_context, state)
    return runtime, state.run_id, {} if value is None else {"context": value}
