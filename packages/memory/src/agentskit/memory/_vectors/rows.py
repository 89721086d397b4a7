"""The form in which every vector store keeps documents and compares metadata.

Databases disagree about JSON, NUL and quoting, so none is asked to understand a user's value.
Each scalar of the metadata becomes a *label*, a hash of its key and value, and a filter becomes
sets of labels. A filter therefore means the same in every store, and is never part of a query.
"""

import json
import math
import unicodedata
from array import array
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from agentskit.core import ConfigError, Document, Filter, StorageError

from .ngrams import expand_document

FORMAT = 1

FIELD_LENGTH = 9
"""How many characters at the start of a label depend on its metadata key alone."""

Condition = Sequence[Sequence[str]]
"""A row passes if it has a label from each of these sets. With no sets, every row passes."""

_ROUNDING = 2e-7  # of a 32-bit float
_SCALARS = (str, int, float, type(None))


class Row(NamedTuple):
    """A document, ready to be stored.

    Attributes:
        key: A hash of the id. It is also the first of `labels`.
        record: The document as ASCII JSON.
        text: What keyword search looks in: the `heading` of the metadata, and the content.
        vector: Of length 1, so that a dot product is a cosine.
    """

    key: str
    record: str
    text: str
    labels: list[str]
    vector: array[float]


def row_of(document: Document, vector: Sequence[float]) -> Row:
    """Check a document and its vector, and encode them."""
    if not isinstance(document, Document) or not all(
        isinstance(text, str) for text in (document.id, document.content, document.source)
    ):
        raise ConfigError("Give Documents whose id, content and source are strings.")
    try:
        metadata = dict(document.metadata)
        _check_keys(metadata)
        fields = [document.id, document.content, document.source, metadata]
        record = json.dumps(fields, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"The metadata of {document.id!r} is not JSON: {error}. Use strings, finite numbers, "
            "booleans, None, lists and dicts. Nothing was stored."
        ) from None
    key = key_of(document.id)
    labels = [_label(*item) for item in metadata.items() if isinstance(item[1], _SCALARS)]
    text = create_search_text(document)
    return Row(key, record, text, [key, *labels], unit(vector, f"The vector of {document.id!r}"))


def create_search_text(document: Document) -> str:
    """Return the `text` of a document's row."""
    heading = document.metadata.get("heading") or ""
    return expand_document(searchable(f"{heading}\n{document.content}"))


def document_of(record: str | bytes, score: float | None = None) -> Document:
    """Decode a row's record."""
    try:
        id, content, source, metadata = json.loads(record)
    except (TypeError, ValueError) as error:
        raise StorageError(f"A stored document is damaged. It starts {record[:80]!r}.") from error
    return Document(id, content, source, score, metadata)


def key_of(id: str) -> str:
    """The key, and label, of the document with this id."""
    return _hash(id, 16)


def searchable(text: str) -> str:
    """`text` with one spelling for each character, and without what databases cannot hold."""
    return unicodedata.normalize("NFKC", text).replace("\0", " ").encode(errors="replace").decode()


def unit(vector: Sequence[float], what: str) -> array[float]:
    """`vector` scaled to length 1. One that is all zeros stays so, and scores 0."""
    try:
        length = math.hypot(*vector)
    except TypeError, OverflowError:
        length = math.nan
    if not len(vector) or not math.isfinite(length):
        raise ConfigError(f"{what} must be one or more finite numbers. Check the embedder.")
    if not length or abs(length - 1) < _ROUNDING:  # as most embedders give them
        return array("f", vector)
    return array("f", [value / length for value in vector])


def condition_of(filter: Filter | None) -> Condition:
    """The labels that a filter asks for. One that no store supports raises `ConfigError`."""
    if filter is None:
        return []
    if not isinstance(filter, Mapping):
        raise ConfigError('A filter is a mapping, such as {"team": "sales"}.')
    condition = []
    for key, wanted in filter.items():
        values = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        if not isinstance(key, str) or key.startswith("$") or not all(map(_is_scalar, values)):
            raise ConfigError(
                f"The filter on {key!r} is not supported. Give a string, number, boolean or None "
                'for "equals", or a list of them for "is one of".'
            )
        condition.append([_label(key, value) for value in values])
    return condition


def _is_scalar(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, _SCALARS)


@lru_cache(4096, typed=True)
def _label(key: str, value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"k{_hash(key, 4)}{_hash(json.dumps([key, value]), 16)}"


def _hash(text: str, size: int) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=size).hexdigest()


def _check_keys(value: Any) -> None:
    """JSON would turn other keys into strings, and the document would come back changed."""
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("a key is not a string")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _check_keys(item)
