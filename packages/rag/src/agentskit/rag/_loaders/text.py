"""Plain text and source code."""

import codecs
import json
import re
from collections.abc import Iterator

from .section import Section, UnreadableFile, check_text_length

BASE64_DATA = re.compile(r";base64,[A-Za-z0-9+/=]{200,}")
"""The payload of a data URL. The chunker skips it."""

_CONTROL_CHARACTER = re.compile("[\x01-\x08\x0e-\x19]")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def decode_bytes(data: bytes, encoding: str | None = None) -> str:
    """Decode `data` as Unicode, or as `encoding` if it has no byte order mark."""
    if encoding is None or data.startswith(_BYTE_ORDER_MARKS):
        encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(
            f"It cannot be decoded: line {line} is not valid {error.encoding}. Save it with the "
            'encoding UTF-8 ("CSV UTF-8" in Excel), or name its encoding in a loader.'
        ) from None
    if "\0" in text and (_CONTROL_CHARACTER.search(text) or not text.strip("\0")):
        raise UnreadableFile("It is binary, not text: it has control characters.")
    return text.replace("\0", " ")  # Fixed-width exports pad their fields with NUL.


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decode `data` within the text size limit, and normalize its line ends."""
    text = decode_bytes(data, encoding)
    check_text_length(len(text))
    return normalize_newlines(text)


def normalize_newlines(text: str) -> str:
    """Replace each CRLF and CR with LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def load_text(data: bytes, encoding: str | None = None) -> Iterator[Section]:
    """A `Loader` for plain text in UTF-8, UTF-16 or UTF-32, or else in `encoding`."""
    text = decode_text(data, encoding)
    yield Section(text, lines=range(1, len(text) + 2))


def load_code(data: bytes) -> Iterator[Section]:
    """A `Loader` for source code, which is cut at the widest gaps between its lines."""
    text = decode_text(data)
    yield Section(text, "lines", lines=range(1, len(text) + 2))
