"""Bringing a store into line with a folder."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from agentskit.core import ConfigError, Embedder, VectorMemory
from agentskit.core.redaction import redact_log_record
from agentskit.core.threads import run_in_thread

from ._chunks import Chunker
from ._drafts import (
    DOCUMENT,
    Draft,
    FileState,
    digest,
    draft_of,
    encode_metadata,
    file_key,
)
from ._folder import WITHHELD, File, Listing, holds_private_key
from ._known import Known
from ._loaders import (
    Loader,
    Section,
    UnreadableFile,
    describe_omissions,
    get_loader_id,
    parse,
    read,
)
from ._pipeline import Pipeline
from ._reports import Progress, SyncReport

logger = logging.getLogger("agentskit.rag")
logger.addFilter(redact_log_record)

_DELETES_AT_ONCE = 1000
_TOO_MANY_TO_VANISH = 10  # files; an unmounted drive leaves an empty folder behind

_shared_digest = lru_cache(256)(digest)  # for what many files have in common


class _Loaded(NamedTuple):
    """A file that has been read, and is yet to be cut."""

    source: str
    sections: list[Section]
    metadata: Mapping[str, Any]
    state: FileState


async def delete_documents(vectors: VectorMemory, keys: Sequence[str]) -> None:
    """Delete every chunk of each document."""
    for start in range(0, len(keys), _DELETES_AT_ONCE):
        await vectors.delete(filter={DOCUMENT: list(keys[start : start + _DELETES_AT_ONCE])})


@dataclass
class Sync:
    """One pass over one folder. The chunker is made only if needed, as it may load a model."""

    vectors: VectorMemory
    embedder: Embedder
    loaders: Mapping[str, Loader]
    settings: str
    make_chunker: Callable[[], Awaitable[Chunker]]
    folder: str
    listing: Listing
    known: Known
    metadata_for: Callable[[str], Mapping[str, Any]]
    on_progress: Callable[[Progress], object]
    report: SyncReport = field(default_factory=SyncReport)
    _methods: dict[str, str] = field(default_factory=dict)  # by suffix, a recipe's first half
    _done: int = 0
    _passed_over: int = 0  # counted apart, since the reading thread counts it
    _embedded: int = 0

    async def run(self) -> SyncReport:
        """Remove what has gone, then store what is new or changed."""
        self.report.skipped |= self.listing.skipped
        self.report.failed |= self.listing.unreadable
        self._before = self.known.get(self.folder, {})
        if self.listing.bare and len(self._before) >= _TOO_MANY_TO_VANISH:
            raise ConfigError(
                f"The folder {self.folder} is empty, though it held {len(self._before):,} files. "
                "The index was left as it is. If its drive is not mounted, mount it; if the files "
                "are meant to be gone, call forget(folder) or delete the index."
            )
        present = {file.source for file in self.listing.files}
        gone = sorted(s for s in self._before if s not in present and not self._is_retained(s))
        await delete_documents(self.vectors, [file_key(self.folder, source) for source in gone])
        self.report.removed += gone

        stale = await run_in_thread(self._stale_files)
        self.report.unchanged = self._done = len(self.listing.files) - len(stale)
        self._tell()
        await self._store(stale)
        others = self.known.keys() - {self.folder}
        for folder in await run_in_thread(self._former_places, others) if others else ():
            await delete_documents(self.vectors, [file_key(folder, s) for s in self.known[folder]])
        for source, cause in self.report.failed.items():
            logger.warning("%r was not indexed. %s", source, cause)
        return self.report

    def _stale_files(self) -> list[File]:
        """The files that are new or changed. One with the same stamp is not even opened."""
        return [
            file
            for file in self.listing.files
            if not (state := self._before.get(file.source))
            or state.recipe != self._recipe(file)[0]
            or not _matches(file, state)
        ]

    def _recipe(self, file: File) -> tuple[str, Mapping[str, Any]]:
        audience, metadata = self._audience(file.source)
        if file.suffix not in self._methods:
            loader_id = get_loader_id(self.loaders[file.suffix])
            self._methods[file.suffix] = digest(self.settings + loader_id)
        return f"{self._methods[file.suffix]}:{audience}", metadata

    def _audience(self, source: str) -> tuple[str, Mapping[str, Any]]:
        metadata = self.metadata_for(source)
        encoded = "{}" if metadata == {} else encode_metadata(metadata, source)
        return _shared_digest(encoded), metadata

    def _is_retained(self, source: str) -> bool:
        """Whether a file that was not listed keeps its chunks.

        One in a directory that cannot be listed does, unless its metadata, and so the set of
        readers whose filters it passes, has changed.
        """
        return (
            self.listing.hides(source)
            and source not in self.listing.unreadable
            and self._audience(source)[0] == self._before[source].audience
        )

    async def _store(self, files: list[File]) -> None:
        """An empty or unreadable file is stale at every sync, and must not load the model."""
        loaded = map(self._load_or_pass, files)
        for _ in files:
            if first := await run_in_thread(next, loaded):
                chunker = await self.make_chunker()
                drafts = (self._draft(one, chunker) for one in chain([first], loaded))
                await Pipeline(self.vectors, self.embedder, self._stored, self._count).run(drafts)
                return
            self._tell()

    def _load_or_pass(self, file: File) -> _Loaded | None:
        try:
            loaded = self._load(file)
            if file.source in self._before or any(part.text.strip() for part in loaded.sections):
                return loaded
        except UnreadableFile as error:
            self.report.failed[file.source] = str(error)
            if state := self._before.get(file.source):  # No sections: its old chunks are deleted.
                return _Loaded(file.source, [], {}, state)
        self._passed_over += 1
        return None

    def _draft(self, loaded: _Loaded | None, chunker: Chunker) -> Draft | None:
        if loaded is None:
            return None
        source, sections, metadata, state = loaded
        key = file_key(self.folder, source)
        draft = draft_of(key, source, chunker.cut(sections), metadata, state)
        if draft.chunks or source in self._before:
            return draft
        self._passed_over += 1
        return None

    def _load(self, file: File) -> _Loaded:
        stamp = file.stamp if time.time() > file.settles_at else ""
        data = read(file.path)
        sections = parse(data, self.loaders[file.suffix])
        if any(holds_private_key(section.text) for section in sections):
            self.report.skipped[file.source], sections = WITHHELD, []
        elif omissions := describe_omissions(sections):
            self.report.skipped[file.source] = omissions
        recipe, metadata = self._recipe(file)
        state = FileState(self.folder, recipe, digest(data), stamp)
        return _Loaded(file.source, sections, metadata, state)

    def _stored(self, drafts: Sequence[Draft]) -> None:
        report = self.report
        for draft in drafts:
            if draft.source in self._before:
                (report.updated if draft.chunks else report.removed).append(draft.source)
            else:
                report.added.append(draft.source)
            report.chunks += len(draft.chunks)
        self._done += len(drafts)
        self._tell()

    def _count(self, chunks: int) -> None:
        self._embedded += chunks
        self._tell()

    def _tell(self) -> None:
        done = self._done + self._passed_over
        self.on_progress(Progress(done, len(self.listing.files), self._embedded))

    def _former_places(self, others: set[str]) -> list[str]:
        """Folders that are no longer there, and most of whose files are in this one unchanged.

        This folder was moved from there. Any other missing folder may be only unmounted, and one
        with other metadata may be another tenant's, who has copies of the same files.
        """
        moved = []
        for folder in others:
            if Path(folder).is_absolute() and not Path(folder).exists():
                states = self.known[folder]
                same = sum(
                    state.audience == self._audience(file.source)[0] and _matches(file, state)
                    for file in self.listing.files
                    if (state := states.get(file.source))
                )
                if 2 * same > len(states):
                    moved.append(folder)
        return moved


def _matches(file: File, state: FileState) -> bool:
    try:
        return file.stamp == state.stamp or digest(read(file.path)) == state.digest
    except UnreadableFile:
        return False
