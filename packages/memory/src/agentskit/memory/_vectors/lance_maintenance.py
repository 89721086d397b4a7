"""Compaction, indexing and erasure of a LanceDB table. The caller holds the write lock."""

import time
from datetime import timedelta
from typing import Any

from .lance_search import has_many_vectors, width_of
from .ngrams import UNSPACED_CHARACTER, expand_document

_FRAGMENT_ROWS = 8_192  # bounds the memory that compaction takes, and what it rewrites
# Every search reads every partition, and LanceDB splits one by reading its vectors into memory.
_PARTITION_ROWS = 2**30
_SPARE_INDEX_PARTS = 8
_KEEP_OLD_VERSIONS = timedelta(minutes=1)  # for readers in other processes
_MAX_TOKEN_BYTES = 129  # exclusive; LanceDB's own limit drops commit ids and checksums
_COMPACTION = {"target_rows_per_fragment": _FRAGMENT_ROWS, "num_threads": 1, "batch_size": 512}
_LACKS_NGRAMS = f"regexp_like(text, '{UNSPACED_CHARACTER}')"


def create_text_index(table: Any) -> None:
    """Build the full-text index from the live rows, replacing any earlier one."""
    from lancedb.index import FTS

    config = FTS(stem=True, remove_stop_words=True, max_token_length=_MAX_TOKEN_BYTES)
    table.create_index("text", config=config, replace=True)


def create_label_index(table: Any) -> None:
    """Replace the label index with an empty one, which the next `optimize` fills."""
    from lancedb.index import LabelList

    table.create_index("labels", config=LabelList(), replace=True, train=False)


def compact_and_index(table: Any, **compaction_options: Any) -> None:
    """Merge small fragments, add their rows to the indexes, and drop old versions."""
    # Remapping this index to moved rows takes ten times as long as rebuilding it. Until then,
    # filters scan the column. `defer_index_remap` is no alternative, as it cannot be undone.
    create_label_index(table)
    options = _COMPACTION | compaction_options
    table.optimize(cleanup_older_than=_KEEP_OLD_VERSIONS, compaction_options=options)
    _update_vector_index(table)


def erase_deleted_rows(table: Any) -> None:
    """Compact and index so that no file holds the text of a deleted row."""
    compact_and_index(table, materialize_deletions_threshold=0.0)
    create_text_index(table)  # The old one keeps the words of fragments that were wholly deleted.
    # Only the newest version is kept. LanceDB warns about an age of zero, so wait out 1 ms.
    time.sleep(0.002)
    table.optimize(
        cleanup_older_than=timedelta(milliseconds=1),
        delete_unverified=True,  # These are the files of writers that were killed.
        compaction_options={"materialize_deletions": False, "target_rows_per_fragment": 1},
    )


def has_rows_without_ngrams(table: Any) -> bool:
    """Whether release 0.1 stored rows in an unspaced script, which keyword search cannot match."""
    return bool(table.count_rows(_LACKS_NGRAMS))


def add_missing_ngrams(table: Any) -> None:
    """Rewrite the searchable text of those rows. Each batch is a commit, so it can be resumed."""
    import pyarrow

    while len(rows := table.search().where(_LACKS_NGRAMS).limit(_FRAGMENT_ROWS).to_arrow()):
        texts = pyarrow.array(map(expand_document, rows["text"].to_pylist()), pyarrow.string())
        rows = rows.set_column(rows.schema.get_field_index("text"), "text", texts)
        table.merge_insert("key").when_matched_update_all().execute(rows)


def _update_vector_index(table: Any) -> None:
    from lancedb.index import IvfRq

    is_quantizable = width_of(table) % 8 == 0
    index = table.index_stats("vector_idx")
    # Each compaction adds a part to the index, which slows a search. Rebuilding it as one takes
    # memory, so that waits until there are more parts than a bulk load leaves.
    is_due = not index or index.num_indices > _SPARE_INDEX_PARTS + len(table) // _FRAGMENT_ROWS
    if is_quantizable and is_due and has_many_vectors(table):
        config = IvfRq("dot", num_bits=4, target_partition_size=_PARTITION_ROWS)
        table.create_index("vector", config=config)
