"""A document on its way into a store, and the bookkeeping that goes with its chunks.

An index has no state but its chunks' metadata, so a document and the record of its version are
written as one. These keys are format 1:

    _document   on every chunk: which document it is part of
    _file       on a file's first chunk: true
    _state      on the same chunk: the format's version, then the fields of `FileState`
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, NamedTuple

from agentskit.core import ConfigError, Document

from ._chunks import Piece

FORMAT = 1
DOCUMENT, FILE, STATE = _RESERVED = ("_document", "_file", "_state")
# On the chunks of a `UserMemory` fact: its user, its id and its whole text.
USER, FACT_ID, FACT_TEXT = "_user", "_fact_id", "_fact_text"


class FileState(NamedTuple):
    """What a file's chunks were made from.

    Attributes:
        recipe: A hash of the embedder, the loader and the chunk settings, and one of the
            metadata, with a colon between them.
        digest: A hash of its bytes.
        stamp: Its size and times, or "" if it was too fresh for them to be trusted.
    """

    folder: str
    recipe: str
    digest: str
    stamp: str

    @property
    def audience(self) -> str:
        """The hash of the metadata, which decides whose filters the chunks pass."""
        return self.recipe.partition(":")[2]


@dataclass(frozen=True, slots=True)
class Draft:
    """The chunks that replace a document's, and the text to embed for each. There may be none."""

    key: str
    source: str
    chunks: list[Document]
    texts: list[str]


def draft_of(
    key: str,
    source: str,
    pieces: Iterable[Piece],
    metadata: Mapping[str, Any],
    state: FileState | None = None,
) -> Draft:
    """Give pieces their ids and metadata."""
    draft = Draft(key, source, [], [])
    for number, piece in enumerate(pieces):
        fields = {"source": source, **piece.position, **metadata, DOCUMENT: key}
        if state and not number:
            fields |= {FILE: True, STATE: [FORMAT, *state]}
        draft.chunks.append(Document(f"{key}#{number}", piece.text, source, metadata=fields))
        draft.texts.append(piece.embedded)
    return draft


def file_key(folder: str, source: str) -> str:
    """The key of a file. The same path in another folder has another."""
    return f"{source}@{digest(folder)[:12]}"


def digest(data: str | bytes) -> str:
    """A short hash."""
    raw = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return blake2b(raw, digest_size=16).hexdigest()


def encode_metadata(metadata: Mapping[str, Any], source: str) -> str:
    """A user's metadata as canonical JSON. It is refused now, before anything is embedded."""
    try:
        if any(key in metadata for key in _RESERVED):
            raise ValueError(f"the keys {', '.join(_RESERVED)} are the index's own")
        return json.dumps(dict(metadata), sort_keys=True, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The metadata of {source} must be a JSON object: {error}.") from None


def without_bookkeeping(document: Document, score: float | None) -> Document:
    """A stored chunk as the user sees it."""
    metadata = {key: value for key, value in document.metadata.items() if key not in _RESERVED}
    return replace(document, score=score, metadata=metadata)
