"""What a sync tells its caller."""

from dataclasses import dataclass, field

from agentskit.core import ProviderError


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a sync has come: `done` files of `total`, and the `chunks` embedded so far."""

    done: int
    total: int
    chunks: int


@dataclass(slots=True)
class SyncReport:
    """What a sync did. Files are named by their paths inside the folder.

    Attributes:
        chunks: How many chunks were embedded and stored.
        failed: Why each of these files could not be read. An earlier version is removed.
        skipped: Why each of these was left out, or which of its content was. Hidden files are not
            listed, nor are the omissions of unchanged files.
    """

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: int = 0
    chunks: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return (
            f"{len(self.added):,} added, {len(self.updated):,} updated, "
            f"{len(self.removed):,} removed, {self.unchanged:,} unchanged, "
            f"{len(self.skipped):,} skipped, {len(self.failed):,} failed"
        )


class EmbeddingError(ProviderError):
    """Documents could not be embedded. Their earlier versions stay, and what was stored is kept.

    `sources` names them, and the embedder's own error is the `__cause__`.
    """

    sources: tuple[str, ...] = ()
