"""`agentskit new`: a package that extends AgentsKit."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ._terminal import one_line

if TYPE_CHECKING:
    from agentskit.templates import Project

KINDS = ("adapter", "tool", "skill", "memory", "retriever")

source_option = click.option(
    "--from",
    "source",
    metavar="CLONE|git+URL",
    help="Where the project installs AgentsKit from. Default: where this command came from.",
)


@click.command()
@click.argument("kind", type=click.Choice(KINDS))
@click.argument("folder", metavar="NAME", type=click.Path(file_okay=False, path_type=Path))
@source_option
def command(kind: str, folder: Path, source: str | None) -> None:
    """Make a package that passes its contract suite.

    The package is called NAME, and goes in a new folder of that name. It is a small working
    example to change into your own.

    \b
    Example:
      agentskit new tool acme-calendar
    """
    from agentskit.templates import scaffold

    if os.path.isdir(folder) and any(folder.iterdir()):  # noqa: PTH112 (it never raises)
        raise click.ClickException(f"{one_line(str(folder))} is not empty. Choose another name.")
    announce(scaffold(kind, folder, source=source))


def announce(project: Project, *further_steps: str) -> None:
    """List what was made, and what to type next."""
    place = one_line(str(project.folder.absolute()))
    click.echo(f"Made {project.name} in {place}:")
    for path in project.files:
        click.echo(f"  {path}")
    click.echo("\nNext:")
    if project.folder != Path():
        click.echo(f"  cd {shlex.quote(one_line(str(project.folder)))}")
    for step in ("uv run pytest", *further_steps):
        click.echo(f"  {step}")
    click.echo("\nWithout uv, install it with: pip install -r requirements-dev.txt")
