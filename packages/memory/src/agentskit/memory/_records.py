"""The stored form of keys, labels and batches: lines of ASCII, each with a checksum."""

import json
from codecs import unicode_escape_encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any
from zlib import crc32

from agentskit.core import ConfigError, StorageError, codec

from ._backend import KEY_LENGTH

_encode_json = json.JSONEncoder(separators=(",", ":")).encode


def hash_id(identifier: str) -> str:
    """A key that is valid in every store, whatever characters `identifier` holds."""
    if not isinstance(identifier, str):
        raise ConfigError(f"A session or run id must be a string, not {type(identifier).__name__}.")
    return sha256(identifier.encode("utf-8", "surrogatepass")).hexdigest()[:KEY_LENGTH]


def escape_text(text: str) -> str:
    """`text` as printable ASCII. JSON alone would merge two lone surrogates into one character."""
    return unicode_escape_encode(text)[0].decode()


def unescape_text(text: str) -> str:
    return text.encode("ascii").decode("unicode_escape") if "\\" in text else text


def encode_line(value: object) -> str:
    """A JSON value, preceded by its checksum."""
    text = _encode_json(value)
    return f"{crc32(text.encode()):08x} {text}"


def decode_line(line: object) -> Any:
    """The inverse of `encode_line`."""
    # SQLite lets a column hold any type.
    if isinstance(line, str) and line[:9] == f"{crc32((text := line[9:]).encode()):08x} ":
        return json.loads(text)
    raise StorageError("It is damaged: its checksum does not match.")


def encode_batch(nonce: int, records: Iterable[object]) -> str:
    """One write's records as a line. `nonce` makes it differ from every other batch."""
    try:
        return encode_line([nonce, *map(codec.encode, records)])
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ConfigError(
            f"Nothing was stored, because a record holds something that is not JSON: {error}"
        ) from error


def decode_batches(batches: Sequence[str], offset: int, log_name: str) -> list[Any]:
    """The records in `batches`. An error numbers them from `offset`, and names `log_name`."""
    records: list[Any] = []
    try:
        for batch in batches:
            for record in decode_line(batch)[1:]:
                records.append(codec.decode(record))
    except StorageError as error:
        number = offset + len(records) + 1
        raise StorageError(f"Cannot read record {number} of {log_name}. {error}") from error
    return records
