"""Values that were worked out from a LanceDB table, kept beside it until its next write.

Importing LanceDB takes over a second, and reading a note does not need it. A note is a line that
names its format, the table's revision and a checksum, and then the value. One with any other
first line counts as absent, so a note may be stale, torn or deleted without harm. A stale one is
deleted all the same, since it may tell of documents that have been removed.
"""

import contextlib
import os
import zlib
from hashlib import blake2b
from pathlib import Path

from .rows import key_of

_FORMAT = 1
_PREFIX = ".note-"


def revision_of(table: Path) -> str | None:
    """A value that changes with every commit to the table in this folder, if there is one."""
    versions = table / "_versions"
    try:
        # Each commit adds a manifest. Their names count down, so the newest is the first.
        names = sorted(name for name in os.listdir(versions) if name.endswith(".manifest"))  # noqa: PTH208
        # Its content tells this table from one that was begun afresh, with the same numbers.
        newest = (versions / names[0]).read_bytes()
    except OSError, IndexError:
        return None
    return blake2b("".join(names).encode() + newest, digest_size=16).hexdigest()


def read_note(table: Path, name: str) -> bytes | None:
    """The value, if the table is as it was when that was worked out."""
    try:
        seal, _, value = _file(table, name).read_bytes().partition(b"\n")
    except OSError:
        return None
    revision = revision_of(table)
    return value if revision and seal == _seal(revision, value) else None


def write_note(table: Path, name: str, value: bytes, revision: str | None) -> None:
    """Keep a value, unless the table has changed since `revision` or its folder is read-only."""
    if revision and revision == revision_of(table):
        file = _file(table, name)
        with contextlib.suppress(OSError):
            file.unlink(missing_ok=True)  # It may be a link, which must not be written through.
            with file.open("xb") as note:
                note.writelines([_seal(revision, value), b"\n", value])
            if revision != revision_of(table):  # That writer may have dropped the notes already.
                file.unlink()


def drop_notes(table: Path) -> None:
    """Delete every note, after a write. That has taken effect, so this must not fail."""
    with contextlib.suppress(OSError):
        for file in table.parent.glob(f"{_PREFIX}*"):
            file.unlink(missing_ok=True)


def _file(table: Path, name: str) -> Path:
    return table.with_name(_PREFIX + key_of(name))


def _seal(revision: str, value: bytes) -> bytes:
    return f"{_FORMAT} {revision} {zlib.crc32(value)}".encode()
