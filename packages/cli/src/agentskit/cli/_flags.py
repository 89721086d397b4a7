"""Sets of flags that reach a command as one value."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def gathered(kind: type[NamedTuple], options: Sequence[Decorator]) -> Decorator:
    """A decorator that adds `options`. Their values arrive together as `flags`, a `kind`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gather(**given: Any) -> None:
            command(flags=kind._make(map(given.pop, kind._fields)), **given)

        for option in reversed(options):
            option(gather)
        return gather

    return decorate


def typed_flags(names: Iterable[str]) -> list[str]:
    """Those of the parameters `names` that are on the command line, written as flags."""
    source_of = click.get_current_context().get_parameter_source
    typed = [name for name in names if source_of(name) is click.core.ParameterSource.COMMANDLINE]
    return [f"--{name.replace('_', '-')}" for name in typed]


def refuse_other_flags(names: Iterable[str], *, beside: str) -> None:
    """Refuse the flags that would have no effect, because the flag `beside` replaces them."""
    if others := typed_flags(name for name in names if name != beside):
        raise click.UsageError(f"{others[0]} cannot change the {beside} that --{beside} names.")
