"""Chat memory over any backend."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from agentskit.core import ConfigError, ConflictError, Log, Message

from ._backend import KEY_LENGTH, Backend, Head
from ._cache import SnapshotCache
from ._log_store import (
    RANGE_END,
    LogStore,
    Partition,
    encode_position,
    generate_version_step,
    validate_limit,
    validate_records,
    validate_time,
)
from ._records import decode_line, hash_id
from ._run_index import validate_metadata
from ._session_index import (
    OWNER_PREFIX,
    TAG_PREFIX,
    TIME_PREFIX,
    SessionInfo,
    build_id_prefix,
    build_label_entries,
    build_session_entries,
    decode_session_id,
    decode_session_info,
    encode_session_label,
    encode_tag_label,
    encode_title,
    hash_metadata,
)

# Prefixes a tag's log id. It is random, so that no session id equals one by accident.
_TAG_NAMESPACE = "tag:6c1f0b9e4d7a42c58e3b"


class MemoryStore(LogStore):
    """A `ChatMemory`, which see for the rules."""

    _kind = "session"

    def __init__(self, backend: Backend, cache_bytes: int) -> None:
        super().__init__(backend)
        self._cache = SnapshotCache(cache_bytes)

    async def load(self, session: str, /) -> Log[Message]:
        """The session's history. It always asks the store, but decodes only what is new."""
        key = hash_id(session)
        snapshot = await self._read_log(session, key, self._cache.get(key))
        if snapshot.log:
            self._cache.put(key, snapshot)
        else:
            self._cache.pop(key)
        return snapshot.log

    async def append(self, session: str, messages: Sequence[Message], /, *, expected: int) -> int:
        """Add messages, and return the new version. A stale `expected` raises `ConflictError`."""
        return await self._write_messages(session, messages, expected, truncate=False)

    async def save(self, session: str, messages: Sequence[Message], /, *, expected: int) -> int:
        """Replace the whole history, under the same guard as `append`."""
        return await self._write_messages(session, messages, expected, truncate=True)

    async def clear(self, session: str, /) -> None:
        """Delete the session. Only a hash of its id and its version remain."""
        await self._erase_logs([hash_id(session)], ())

    async def sessions(self) -> Sequence[str]:
        """The sessions that hold messages, most recently written first."""
        return [info.session for info in await self.list_sessions()]

    async def list_sessions(
        self,
        *,
        prefix: str = "",
        before: float | None = None,
        limit: int | None = None,
        after: SessionInfo | None = None,
    ) -> Sequence[SessionInfo]:
        """The sessions that hold messages, most recently written first. No history is read.

        Args:
            prefix: Only sessions whose id starts with this.
            before: Only sessions last written before this Unix time.
            after: The last entry of the previous page.
        """
        validate_limit(limit)
        if not isinstance(prefix, str):
            raise ConfigError(f"prefix must be a string, not {type(prefix).__name__}.")
        start = "" if before is None else _get_position_before(before)
        if after is not None:
            if not isinstance(after, SessionInfo):
                raise ConfigError("after must be the last SessionInfo of the previous page.")
            start = max(start, encode_position(-after.updated_at) + hash_id(after.session))

        def match_head(head: Head) -> tuple[str, SessionInfo] | None:
            info = decode_session_info(head)
            position = encode_position(-info.updated_at)
            is_match = info.message_count and info.session.startswith(prefix)
            return (
                (position, info) if is_match and position + hash_id(info.session) > start else None
            )

        if not prefix:
            return await self._query_index([Partition([TIME_PREFIX], start)], match_head, limit)
        id_prefix = build_id_prefix(prefix)
        entries = await self._backend.scan_index([(id_prefix, id_prefix + RANGE_END)], sys.maxsize)
        matches = await self._match_heads(entries, match_head)
        return [info for _, info in sorted(matches.values())[:limit]]

    async def delete_sessions(self, *, before: float) -> int:
        """Delete the sessions last written before the Unix time `before`, and count them."""
        index_range = (TIME_PREFIX + _get_position_before(before), TIME_PREFIX + RANGE_END)
        return await self._erase_range(index_range, guarded=True)

    async def tag_session(self, session: str, metadata: Mapping[str, str], /) -> None:
        """Let `find_sessions` find `session` by `metadata`, until the session is deleted.

        An agent calls this with each run's metadata. Only hashes of the items are stored.
        """
        label = encode_tag_label(session, _hash_required_metadata(metadata))
        log_id = _TAG_NAMESPACE + label
        snapshot = await self._read_log(log_id, hash_id(log_id), None)
        if snapshot.head.label is None:
            with suppress(ConflictError):  # Another writer has stored the same tag.
                entries, version = build_label_entries(label, 0.0), snapshot.log.version
                await self._write_log(
                    log_id, (), version, updated_at=time.time(), label=label, entries=entries
                )

    async def find_sessions(self, *, metadata: Mapping[str, str]) -> Sequence[str]:
        """The sessions with a tag that includes every item of `metadata`, sorted."""
        item_hashes = _hash_required_metadata(metadata)

        def match_head(head: Head) -> tuple[str, str] | None:
            is_match = {*item_hashes} <= {*decode_line(head.label)[1:]}
            return ("", decode_session_id(head.label)) if is_match else None

        partition = Partition([TAG_PREFIX + each for each in item_hashes])
        return sorted({*await self._query_index([partition], match_head, None)})

    async def _write_messages(
        self, session: str, messages: Sequence[Message], expected: int, *, truncate: bool
    ) -> int:
        hash_id(session)  # Validates the type.
        validate_records(messages, Message, "Message objects")
        updated_at = time.time()
        return await self._write_log(
            session,
            messages,
            expected,
            updated_at=updated_at,
            label=encode_session_label(session),
            entries=build_session_entries(session, updated_at),
            title=encode_title(messages),
            truncate=truncate,
        )

    async def _erase_logs(self, keys: Sequence[str], required_entries: Sequence[str]) -> int | None:
        ranges = [(OWNER_PREFIX + key, OWNER_PREFIX + key + RANGE_END) for key in keys]
        entries = await self._backend.scan_index(ranges, sys.maxsize)
        all_keys = [*keys, *[entry[-KEY_LENGTH:] for entry in entries]]
        count = await self._backend.erase_logs(all_keys, required_entries, generate_version_step())
        for key in keys:
            self._cache.pop(key)
        return count and max(count - len(entries), 0)


def _hash_required_metadata(metadata: Mapping[str, str]) -> list[str]:
    validate_metadata(metadata)
    if not metadata:
        raise ConfigError("metadata must have at least one item.")
    return hash_metadata(metadata)


def _get_position_before(before: float) -> str:
    validate_time("before", before)
    return encode_position(-before) + RANGE_END
