"""Chat memory in a directory, with a text file for each session.

A file is a header of fixed width, a line with the session's label and title, then one line for
each batch. The header says how many bytes are valid, and is rewritten only once they are on disk.
So anything after them is an interrupted write, to be ignored, whereas a shorter file has lost
something acknowledged. A file of format 1 differs only in never having a title.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from agentskit.core import StorageError

from ._backend import (
    FORMAT,
    KEY_LENGTH,
    STAMP_LENGTH,
    TIMEOUT,
    Head,
    IndexRange,
    Read,
    Tail,
    Write,
    check_format,
)
from ._cache import CACHE_BYTES
from ._chat_store import MemoryStore
from ._paths import StrPath, make_folder, settle, sync_folder
from ._records import decode_line, encode_line
from ._session_index import (
    ID_PREFIX,
    OWNER_PREFIX,
    USER_MESSAGE_MARKER,
    build_label_entries,
    extract_title,
)
from ._worker import Worker

_SUFFIX = ".session"
_MAGIC = b"agentskit-memory"
_HEADER = re.compile(_MAGIC + rb" (?P<format>\d+)\s(?P<fields>.*)", re.DOTALL)
_HEADER_BYTES = 128  # Well within a disk sector, which is written whole or not at all.


class FileMemory(MemoryStore):
    """Chat memory in a folder, created on first use. Processes on one machine may share it."""

    def __init__(self, folder: StrPath, *, cache_bytes: int = CACHE_BYTES) -> None:
        super().__init__(_FileBackend(settle(folder)), cache_bytes)


class _FileBackend:
    """No index is stored: a scan derives the entries from the files' headers."""

    def __init__(self, directory: Path) -> None:
        self.location = str(directory)
        self._directory = directory
        self._worker = Worker()
        # A key's id entry never changes, so a scan by id need not reopen the other files.
        self._id_entries: dict[str, str] = {}

    async def read_logs(self, reads: Sequence[Read]) -> list[Tail | StorageError | None]:
        return await self._worker.run(self._call_locked, self._map_requests, _read_log, reads)

    async def write_logs(self, writes: Sequence[Write]) -> list[bool | StorageError]:
        return await self._worker.run(self._call_locked, self._map_requests, _write_log, writes)

    async def scan_index(self, ranges: Sequence[IndexRange], limit: int) -> list[str]:
        return await self._worker.run(self._call_locked, self._scan_files, ranges, limit)

    async def erase_logs(
        self, keys: Sequence[str], required_entries: Sequence[str], version_step: int
    ) -> int | None:
        arguments = (keys, required_entries, version_step)
        return await self._worker.run(self._call_locked, self._erase_files, *arguments)

    async def aclose(self) -> None:
        await self._worker.aclose()

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{key}{_SUFFIX}"

    def _call_locked[T](self, function: Callable[..., T], *args: Any) -> T:
        from filelock import FileLock

        try:
            make_folder(self._directory)
            file_lock = FileLock(self._directory / ".agentskit.lock", mode=0o600)
            with file_lock.acquire(TIMEOUT, poll_interval=0.002):
                return function(*args)
        except OSError as error:
            raise StorageError(f"Cannot use {self._directory}: {error}") from error

    def _map_requests(
        self, function: Callable[[Path, Any], object], requests: Sequence[Read | Write]
    ) -> list[Any]:
        """Each request's result or error, so that one bad file fails no other request."""
        results = []
        for request in requests:
            path = self._get_path(request.key)
            try:
                results.append(function(path, request))
            except StorageError as error:
                results.append(error)
            except OSError as error:
                results.append(StorageError(f"Cannot use {path}: {error}"))
        return results

    def _read_entries(self, key: str, *, skip_damaged: bool = False) -> list[str]:
        if skip_damaged:  # One damaged file must not prevent clearing another session.
            with suppress(StorageError):
                return self._read_entries(key)
            return []
        path = self._get_path(key)
        head = _read_head(path)
        if not head.label:
            return []
        try:
            entries = build_label_entries(head.label, head.updated_at)
        except StorageError as error:
            raise _create_header_error(path) from error
        self._id_entries[key] = entries.split()[0] + key
        return [entry + key for entry in entries.split()]

    def _scan_files(self, ranges: Sequence[IndexRange], limit: int) -> list[str]:
        names = os.listdir(self._directory)  # noqa: PTH208 (avoids a Path for each file)
        keys = [name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX)]
        results = []
        for start, stop in ranges:
            id_entries = self._id_entries if start.startswith((ID_PREFIX, OWNER_PREFIX)) else {}
            results += sorted(
                entry
                for key in keys
                if key not in id_entries or start < id_entries[key] < stop
                for entry in self._read_entries(key, skip_damaged=start.startswith(OWNER_PREFIX))
                if start < entry < stop
            )[:limit]
        return results

    def _erase_files(
        self, keys: Sequence[str], required_entries: Sequence[str], version_step: int
    ) -> int | None:
        if any(entry not in self._read_entries(entry[-KEY_LENGTH:]) for entry in required_entries):
            return None
        deleted_count = 0
        for key in keys:
            if (head := _read_head(path := self._get_path(key))).label:
                _replace_file(path, Head(head.version + version_step), b"")
                self._id_entries.pop(key, None)
                deleted_count += 1
        return deleted_count


def _read_log(path: Path, read: Read) -> Tail | None:
    if not path.exists():
        return Tail(Head()) if read.known_version else None
    with path.open("rb") as file:
        head, end = _parse_head(file, path)
        if read.start is None:
            return Tail(head if head.title else head._replace(title=_find_title(file, end)))
        _check_length(file, end, path)
        if head.version == read.known_version:
            return None
        offset = file.seek(max(read.start, file.tell()))
        lines = file.read(max(end - offset, 0)).split(b"\n")
    if not lines[-1]:
        lines.pop()
    cursor = end - len(lines[-1]) - 1 if lines else 0
    if read.start and lines:
        lines[0] = lines[0][:STAMP_LENGTH]
    return Tail(head, [line.decode("ascii", "replace") for line in lines], cursor)


def _find_title(file: BinaryIO, end: int) -> str:
    """For a file of format 1, or one whose first write had no user message."""
    while file.tell() < end and (batch := file.readline().decode("ascii", "replace")):
        if USER_MESSAGE_MARKER in batch:
            return extract_title(batch.rstrip())
    return ""


def _write_log(path: Path, write: Write) -> bool:
    batch = f"{write.batch}\n".encode() if write.batch else b""
    head = Head(write.version, write.record_count, write.updated_at, write.label, write.title)
    if path.exists():
        with path.open("r+b") as file:
            old_head, end = _parse_head(file, path)
            if old_head.version != write.expected_version:
                return False
            if old_head.record_count and not write.truncate:
                _check_length(file, end, path)
                file.truncate(end)
                _write_and_sync(file, end, batch)
                head = head._replace(record_count=old_head.record_count + write.record_count)
                _write_and_sync(file, 0, _encode_header(head, end + len(batch)))
                return True
    elif write.expected_version:
        return False
    _replace_file(path, head, batch)
    return True


def _replace_file(path: Path, head: Head, batch: bytes) -> None:
    body = "\t".join(filter(None, (head.label, head.title))).encode() + b"\n" + batch
    temporary_path = path.with_suffix(".draft")
    try:
        with open(
            temporary_path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as file:
            _write_and_sync(file, 0, _encode_header(head, _HEADER_BYTES + len(body)) + body)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    sync_folder(path.parent)


def _write_and_sync(file: BinaryIO, offset: int, data: bytes) -> None:
    file.seek(offset)
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def _encode_header(head: Head, end: int) -> bytes:
    fields = encode_line([head.version, head.record_count, head.updated_at, end]).encode()
    return (b"%s %d %s" % (_MAGIC, FORMAT, fields)).ljust(_HEADER_BYTES - 1) + b"\n"


def _read_head(path: Path) -> Head:
    if not path.exists():
        return Head()
    with path.open("rb") as file:
        return _parse_head(file, path)[0]


def _parse_head(file: BinaryIO, path: Path) -> tuple[Head, int]:
    """The head, and the offset at which the acknowledged bytes end."""
    header, line = file.read(_HEADER_BYTES), file.readline().decode("ascii", "replace").rstrip()
    if not (match := _HEADER.fullmatch(header)):
        raise _create_header_error(path)
    check_format(int(match["format"]), str(path))
    label, _, title = line.partition("\t")
    try:
        fields = decode_line(match["fields"].decode("ascii", "replace").rstrip())
    except StorageError as error:
        raise _create_header_error(path) from error
    version, record_count, updated_at, end = fields
    if record_count and not label:  # Only a cleared session has none.
        raise _create_header_error(path)
    return Head(version, record_count, updated_at, label or None, title or None), end


def _create_header_error(path: Path) -> StorageError:
    return StorageError(f"The header of {path} is damaged. Restore or delete the file.")


def _check_length(file: BinaryIO, end: int, path: Path) -> None:
    if (length := os.fstat(file.fileno()).st_size) < end:
        raise StorageError(
            f"{path} is damaged: it ends at byte {length} of {end}. Restore or clear it."
        )
