"""A feed of recent writes, for the stores whose keyword search runs on a copy of their text."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from agentskit.core import Document

from .rows import document_of, key_of
from .store import VectorStore

MAX_LOGGED_WRITES = 256
MAX_LOGGED_KEYS = 4096
"""A write that affects more rows than this is not logged, and readers take a snapshot."""


class LoggedWrite(NamedTuple):
    """The keys of the rows that one write stored or deleted."""

    previous_revision: object
    revision: object
    keys: Sequence[str]


class LoggedVectorStore(VectorStore):
    """A store that logs which rows its most recent writes affected."""

    @abstractmethod
    async def revision(self) -> object:
        """A value that changes with every write."""

    async def read_changes(
        self, since: object, /
    ) -> tuple[object, bool, dict[str, Document | None]]:
        """Return the current revision, whether the rest is a snapshot, and documents by key.

        If the log reaches back to the revision `since`, the documents are those written after it,
        with `None` for each deleted one. Otherwise, or if `since` is `None`, they are a snapshot.
        """
        # The revision is read first, so a concurrent write is reported again by the next call.
        if (revision := await self.revision()) == since:
            return revision, False, {}
        keys = None if since is None else await self._list_changed_keys(since, revision)
        if keys is None:
            return revision, True, {key_of(item.id): item async for item in self.documents()}
        records = await self._get_records(keys)
        documents = [document_of(record) if record else None for record in records]
        return revision, False, dict(zip(keys, documents, strict=True))

    async def _list_changed_keys(self, since: object, revision: object) -> list[str] | None:
        """Follow the log from `revision` back to `since`, or return `None` if it has a gap."""
        keys: set[str] = set()
        async for write in self._iter_log():
            if write.revision == revision:
                keys.update(write.keys)
                if (revision := write.previous_revision) == since:
                    return list(keys)
        return None

    @abstractmethod
    def _iter_log(self) -> AsyncIterator[LoggedWrite]:
        """The logged writes, newest first."""

    @abstractmethod
    async def _get_records(self, keys: Sequence[str]) -> Sequence[str | bytes | None]:
        """The record of each key, or `None` if there is no such row."""
