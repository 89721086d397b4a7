"""A chat session's stored label, title, tags and index entries.

A tag is a log without records. Its label has a session's id and the hashes of some metadata items.
"""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from agentskit.core import Message, StorageError

from ._backend import Head
from ._log_store import encode_position
from ._records import decode_batches, decode_line, encode_line, escape_text, hash_id, unescape_text

TIME_PREFIX = "t"
ID_PREFIX = "i"
OWNER_PREFIX = "o"
TAG_PREFIX = "m"
USER_MESSAGE_MARKER = '"role":"user"'
"""Occurs in every batch that holds a user message."""

_MAX_INDEXED_ID_BYTES = 256
_MAX_TITLE_LENGTH = 200


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """A session's entry in `list_sessions`.

    Attributes:
        updated_at: The Unix time of its last write.
        title: The first 200 characters of the text of its first user message, if it has one.
    """

    session: str
    updated_at: float
    message_count: int
    title: str = ""


def encode_session_label(session: str) -> str:
    return encode_line([escape_text(session)])


def decode_session_id(label: str | None) -> str:
    return unescape_text(decode_line(label)[0])


def decode_session_info(head: Head) -> SessionInfo:
    title = ""
    if head.title:
        with contextlib.suppress(StorageError):  # A damaged title must not hide its session.
            title = decode_line(head.title)
    return SessionInfo(decode_session_id(head.label), head.updated_at, head.record_count, title)


def encode_title(messages: Iterable[Message]) -> str:
    """The stored title, or an empty string if `messages` has no user message."""
    for message in messages:
        if message.role == "user":
            return encode_line(message.text[:_MAX_TITLE_LENGTH])
    return ""


def extract_title(batch: str | None) -> str:
    """`encode_title` for a stored batch. A damaged batch has no title."""
    with contextlib.suppress(StorageError):
        return encode_title(decode_batches([batch] if batch else [], 0, "a session"))
    return ""


def build_id_prefix(session_prefix: str) -> str:
    """What the id entry of every session that starts with `session_prefix` starts with."""
    return ID_PREFIX + session_prefix.encode("utf-8", "surrogatepass")[:_MAX_INDEXED_ID_BYTES].hex()


def build_session_entries(session: str, updated_at: float) -> str:
    """One entry in order of id, and one in order of descending time."""
    return f"{build_id_prefix(session)}. {TIME_PREFIX}{encode_position(-updated_at)}"


def hash_metadata(metadata: Mapping[str, str]) -> list[str]:
    """The hash of each item, sorted."""
    return sorted(hash_id(encode_line([*map(escape_text, item)])) for item in metadata.items())


def encode_tag_label(session: str, item_hashes: Sequence[str]) -> str:
    return encode_line([escape_text(session), *item_hashes])


def build_label_entries(label: str, updated_at: float) -> str:
    """The entries of a session or of a tag. The first one never changes."""
    escaped_session, *item_hashes = decode_line(label)
    session = unescape_text(escaped_session)
    if not item_hashes:
        return build_session_entries(session, updated_at)
    return " ".join([OWNER_PREFIX + hash_id(session), *[TAG_PREFIX + each for each in item_hashes]])
