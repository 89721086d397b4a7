"""The index that the command line keeps for a folder, inside that folder."""

import logging
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ._terminal import one_line

if TYPE_CHECKING:
    from agentskit.rag import Index, Progress, SyncReport

DEFAULT_EMBEDDER = "local:sentence-transformers/all-MiniLM-L6-v2"

_HOME = ".agentskit"
_MOST_LISTED = 10

embedder_option = click.option(
    "--embedder",
    envvar="AGENTSKIT_EMBEDDER",
    metavar="PROVIDER:MODEL",
    help="Default: $AGENTSKIT_EMBEDDER, then all-MiniLM-L6-v2 on this machine, with no key.",
)


def open_index(folder: Path, embedder: str | None) -> Index:
    """The folder's index for this embedder. Each embedder has one of its own."""
    from hashlib import blake2b

    from agentskit.adapters import embedder_for
    from agentskit.memory import LanceVectors
    from agentskit.rag import Index

    model = embedder_for(embedder or DEFAULT_EMBEDDER)
    readable = re.sub(r"[^\w.-]+", "-", model.model)[-60:]
    name = f"{readable}-{blake2b(model.model.encode(), digest_size=4).hexdigest()}"
    return Index(LanceVectors(folder / _HOME / "index" / name), model)


async def copy_index(index: Index) -> Index:
    """For one task, a copy of a small index in memory. It is ready before LanceDB is imported."""
    from agentskit.memory import LanceVectors
    from agentskit.rag import Index

    vectors = index.vectors
    copy = await vectors.copy_to_memory() if isinstance(vectors, LanceVectors) else None
    return index if copy is None else Index(copy, index.embedder)


async def sync_with_progress(index: Index, folder: Path) -> SyncReport:
    """Sync, with progress and the outcome on standard error."""
    # Failures are printed below, so the log must not fall back to printing them too.
    logging.getLogger("agentskit.rag").addHandler(logging.NullHandler())
    try:
        # The index moves with the folder, so it must not know the folder by its path.
        report = await index.sync(folder, name=".", on_progress=_show_progress)
    finally:
        _keep_out_of_git(folder / _HOME / "index")
        if sys.stderr.isatty():
            click.echo("\r\x1b[K", err=True, nl=False)
    for source, cause in report.failed.items():
        click.secho(one_line(f"Failed: {source}: {cause}"), fg="red", err=True)
    skipped = [one_line(f"Skipped: {name}: {why}") for name, why in sorted(report.skipped.items())]
    if report.added or report.updated or not report.unchanged:
        for line in skipped[:_MOST_LISTED]:
            click.secho(line, dim=True, err=True)
        if len(skipped) > _MOST_LISTED:
            more = (
                f"... and {len(skipped) - _MOST_LISTED:,} more. `agentskit index --json` lists all."
            )
            click.secho(more, dim=True, err=True)
    click.secho(one_line(f"{folder}: {report}."), dim=True, err=True)
    return report


def _show_progress(progress: Progress) -> None:
    if sys.stderr.isatty():
        line = (
            f"Indexing: {progress.done:,} of {progress.total:,} files, {progress.chunks:,} chunks"
        )
        click.echo(f"\r\x1b[K{line}", err=True, nl=False)


def _keep_out_of_git(indexes: Path) -> None:
    """An index holds the text of every file, even of those that git ignores."""
    if indexes.is_dir() and not (indexes / ".gitignore").exists():
        (indexes / ".gitignore").write_text("*\n")
