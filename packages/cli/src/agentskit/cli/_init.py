"""`agentskit init`: a runnable app."""

from pathlib import Path

import click

from ._new import announce, source_option


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", metavar="NAME", help="The project's name. Default: the folder's.")
@source_option
def command(folder: Path, name: str | None, source: str | None) -> None:
    """Start an app, with tools, tests and an eval.

    It goes in FOLDER, by default the current one. If one of its files is already there, nothing
    is written.

    \b
    Example:
      agentskit init shop-support
    """
    from agentskit.templates import scaffold

    project = scaffold("app", folder, name=name, source=source)
    announce(project, f'uv run {project.name} "Where is order 1001?"')
