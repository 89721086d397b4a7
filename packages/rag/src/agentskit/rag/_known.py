"""Which files a store holds, and in which versions."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Protocol, runtime_checkable

from agentskit.core import StorageError, VectorMemory

from ._drafts import FILE, FORMAT, STATE, FileState

_NOTE = f"agentskit.rag files {FORMAT}"

Known = Mapping[str, Mapping[str, FileState]]
"""The files in a store, by folder and then by source."""


@runtime_checkable
class _KeepsNotes(Protocol):
    async def keep_note(self, name: str, make: Callable[[], Awaitable[bytes]], /) -> None:
        """Keep what `make` works out from the store, until the next write by anyone."""

    async def note(self, name: str, /) -> bytes | None:
        """What was kept, or `None` if there has been a write since."""


async def known_files(vectors: VectorMemory) -> Known:
    """Read the record of every synced file."""
    known: dict[str, dict[str, FileState]] = defaultdict(dict)
    async for first in vectors.documents(filter={FILE: True}):
        version, *fields = first.metadata[STATE]
        if version != FORMAT:
            raise StorageError(
                f"The index has format version {version}, and this release reads "
                f"version {FORMAT}. It was left untouched. Upgrade agentskit-rag."
            )
        state = FileState(*fields)
        known[state.folder][first.source] = state
    return known


async def note_files(vectors: VectorMemory) -> None:
    """Have a store that can do so keep `known_files` ready for the next sync."""

    async def encoded() -> bytes:
        folders = {
            folder: {source: " ".join(state[1:]) for source, state in states.items()}
            for folder, states in (await known_files(vectors)).items()
        }
        return json.dumps(folders).encode()

    if isinstance(vectors, _KeepsNotes):
        await vectors.keep_note(_NOTE, encoded)


async def noted_files(vectors: VectorMemory) -> Known | None:
    """The same as `known_files`, if nothing has been written since `note_files`."""
    note = await vectors.note(_NOTE) if isinstance(vectors, _KeepsNotes) else None
    if note is None:
        return None
    return {folder: _NotedFolder(folder, states) for folder, states in json.loads(note).items()}


class _NotedFolder(Mapping[str, FileState]):
    """Makes each state when it is asked for. Thousands at once would set off a full collection."""

    def __init__(self, folder: str, states: dict[str, str]) -> None:
        self._folder, self._states = folder, states

    def __getitem__(self, source: str) -> FileState:
        return FileState(self._folder, *self._states[source].split(" "))

    def __iter__(self) -> Iterator[str]:
        return iter(self._states)

    def __len__(self) -> int:
        return len(self._states)
