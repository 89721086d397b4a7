"""All rows of a small LanceDB table as bytes, which can be searched without importing LanceDB.

A snapshot is one line of JSON, with the table's header and records, and then the vectors.
"""

import json
from array import array
from typing import Any

from agentskit.core import Document
from agentskit.core.threads import run_in_thread

from .in_memory import InMemoryVectors
from .rows import document_of
from .store import read_header

SNAPSHOT_NOTE = "agentskit.memory snapshot 1"
_MAX_ROW_COUNT = 5_000  # Indexing many more in memory takes as long as importing LanceDB.


def dump_table(table: Any, header: bytes) -> bytes:
    """The snapshot of `table`, or no bytes if it is empty or too large."""
    if not 0 < len(table) <= _MAX_ROW_COUNT:
        return b""
    rows = table.search().select(["record", "vector"]).limit(None).to_arrow()
    vectors: bytes = rows["vector"].combine_chunks().flatten().to_numpy().tobytes()
    return json.dumps([header.decode(), rows["record"].to_pylist()]).encode() + b"\n" + vectors


async def load_snapshot(snapshot: bytes, store_name: str) -> InMemoryVectors:
    """A store that holds the rows of `snapshot`."""

    def decode_snapshot() -> tuple[InMemoryVectors, str, list[Document], list[array[float]]]:
        line, _, data = snapshot.partition(b"\n")
        header, records = json.loads(line)
        (model, width), numbers = read_header(header, store_name), array("f", data)
        vectors = [numbers[start : start + width] for start in range(0, len(numbers), width)]
        return InMemoryVectors(), model, list(map(document_of, records)), vectors

    store, model, documents, vectors = await run_in_thread(decode_snapshot)
    await store.store(documents, vectors, model=model)
    return store
