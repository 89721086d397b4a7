"""The flags that give a stored run its `context=`, which no journal stores."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from ._options import context_option, load_object

if TYPE_CHECKING:
    from agentskit.core import RunState

load_context_option = click.option(
    "--load-context",
    metavar="MODULE:NAME",
    help="A function that gives a journaled run's context= from its RunState.",
)


def context_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add `--context` and `--load-context`."""
    return context_option(load_context_option(command))


def create_context_loader(
    context: str | None, load_context: str | None
) -> Callable[[RunState], Any] | None:
    """The `load_context=` that `--context` or `--load-context` stands for, if either is given."""
    if context and load_context:
        raise click.UsageError("Pass either --context or --load-context, not both.")
    if context:
        value = load_object(context)
        return lambda _: value
    loader = load_object(load_context) if load_context else None
    if load_context and not callable(loader):
        raise click.UsageError(f"{load_context} is not a function. Pass a value with --context.")
    return loader


async def load_run_context(context: str | None, load_context: str | None, state: RunState) -> Any:
    """The context that `--context` or `--load-context` gives the run, or `None` without either."""
    from agentskit.core.threads import run_in_thread

    loader = create_context_loader(context, load_context)
    if not (loader and load_context):
        return loader and loader(state)
    value = await run_in_thread(loader, state)
    return await value if inspect.isawaitable(value) else value
