"""`agentskit index`: make a folder searchable."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ._documents import copy_index, embedder_option, open_index, sync_with_progress

if TYPE_CHECKING:
    from agentskit.rag import SyncReport


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@embedder_option
@click.option("--json", "json_output", is_flag=True, help="Print the report as one JSON object.")
def command(folder: Path, embedder: str | None, json_output: bool) -> None:
    """Index the documents in FOLDER, for `agentskit run --docs FOLDER`.

    Only what has changed is read again. The index is kept in FOLDER/.agentskit. If a file cannot
    be read, it is named, the others are indexed, and the exit status is 1.
    """
    import asyncio
    from dataclasses import asdict

    async def sync_index() -> SyncReport:
        index = open_index(folder, embedder)
        report = await sync_with_progress(index, folder)
        await copy_index(index)  # This leaves the copy on disk for the first `run --docs`.
        return report

    report = asyncio.run(sync_index())
    if json_output:
        click.echo(json.dumps(asdict(report)))
    if report.failed:
        raise click.exceptions.Exit(1)
