"""Text files, read and replaced without disturbing a byte that was not meant to change."""

import codecs
import io
import json
import os
import re
import stat
import sys
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from agentskit.core import ToolError

from ._folder import READ, Folder
from ._root import holds_private_key, withheld

MAX_FILE_BYTES = 50_000_000

_SAMPLE_BYTES = 8000  # As much as git reads to tell text from binary.
_BIG_ENDIAN_BOMS = (codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")  # As the surrogateescape handler represents it.


class TextFile(NamedTuple):
    """A file's text, with its own line endings, and how it was stored."""

    text: str
    encoding: str = "utf-8"
    bom: str = ""  # Set only where the codec does not write one itself.

    @property
    def newline(self) -> str:
        """How the first line ends."""
        ending = re.search(r"\r\n?|\n", self.text)
        return ending[0] if ending else "\n"

    @property
    def has_undecoded_bytes(self) -> bool:
        """Whether the file is in another encoding, such as Windows-1252, or is damaged."""
        return not self.text.isascii() and _UNDECODED_BYTE.search(self.text) is not None

    def may_split_character(self, substring: str) -> bool:
        """Whether a match may start at a trail byte: in Shift-JIS, GBK and Big5, "@" to "~"."""
        if not (self.has_undecoded_bytes and "@" <= substring[:1] <= "~"):
            return False
        pattern = r"[^\x00-\x7f]" + re.escape(with_newlines(substring, "\n"))
        return re.search(pattern, with_newlines(self.text, "\n")) is not None

    def encode(self, text: str) -> bytes:
        """Encode `text` as this file is encoded, with any undecoded bytes as they were."""
        errors = "surrogateescape" if self.has_undecoded_bytes else "strict"
        try:
            return (self.bom + text).encode(self.encoding, errors)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"The text has the lone surrogate {error.object[error.start]!r}, which "
                f"{self.encoding} cannot represent, so nothing was written."
            ) from None


class BinaryFile(ToolError):
    """A file is not text."""


class TooLarge(ToolError):
    """A text file is over `MAX_FILE_BYTES`."""


def replace_undecoded_bytes(text: str) -> str:
    """`text` as a model is shown it, with U+FFFD for each undecoded byte."""
    return _UNDECODED_BYTE.sub("\ufffd", text)


def load(folder: Folder, file: str, name: str) -> TextFile:
    """Read a file. One that is binary, huge, secret or not a regular file is refused."""
    at, file = folder.descriptor, folder.prefix + file
    status = os.lstat(file, dir_fd=at)
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{name} is a folder. Use list_files to see what is in it.")
    if stat.S_ISLNK(status.st_mode):
        raise ToolError(f"{name} is a symbolic link that cannot be followed.")
    if not stat.S_ISREG(status.st_mode):  # Reading a pipe or device might never end.
        raise ToolError(f"{name} is not a regular file.")
    size = status.st_size
    # A search comes here for every file, where a file object would cost as much as the reading.
    opened = os.open(file, READ, dir_fd=at)
    try:
        data = os.read(opened, size + 1 if size <= MAX_FILE_BYTES else _SAMPLE_BYTES)
        if size <= MAX_FILE_BYTES and len(data) != size:  # It has changed, or came in part.
            data += io.FileIO(opened, closefd=False).readall() or b""
    finally:
        os.close(opened)
    encoding, text = json.detect_encoding(data), None
    with suppress(UnicodeDecodeError):
        text = data.decode(encoding, "surrogateescape")
    if size > MAX_FILE_BYTES and (text is None or "\0" not in text):
        raise TooLarge(f"{name} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}.")
    if text is None or "\0" in text:
        raise BinaryFile(f"{name} is a binary file of {size:,} bytes, not text.")
    if holds_private_key(text):
        raise withheld(name)
    if data.startswith(_BIG_ENDIAN_BOMS):  # The utf-16 and utf-32 codecs write little-endian.
        return TextFile(text, f"{encoding}-be", "\ufeff")
    return TextFile(text, encoding)


def with_newlines(text: str, newline: str = "\n") -> str:
    """`text`, with every line ending made `newline`."""
    if "\r" in text:  # Looking for one character is many times quicker than for two.
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if newline == "\n" else text.replace("\n", newline)


def store(folder: Folder, file: str, data: bytes) -> None:
    """Replace or create a file, so that a crash leaves either the old content or the new."""
    at, file = folder.descriptor, folder.prefix + file
    before = None
    with suppress(FileNotFoundError):
        before = os.lstat(file, dir_fd=at)
    # A rename asks only the folder's permission, and would replace a read-only file.
    if before and not (before.st_mode & 0o222 and os.access(file, os.W_OK, dir_fd=at)):
        raise PermissionError(0, "The file is read-only")
    draft = f"{folder.prefix}.{os.urandom(8).hex()}.tmp"
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o666, dir_fd=at)) as output:
            if before and sys.platform != "win32":
                with suppress(PermissionError):
                    os.fchown(output.fileno(), before.st_uid, before.st_gid)
                os.fchmod(output.fileno(), stat.S_IMODE(before.st_mode))
            output.write(data)
            output.flush()
            os.fsync(output.fileno())
        os.replace(draft, file, src_dir_fd=at, dst_dir_fd=at)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=at)
