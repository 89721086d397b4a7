"""What format 2 adds to a head of format 1. Labels and batches stay as they are."""

from agentskit.core import StorageError

from ._backend import Head
from ._run_index import build_run_entries, decode_run_state
from ._session_index import build_session_entries, decode_session_id, extract_title

MIGRATION_PAGE_SIZE = 500


def migrate_head(
    kind: str, label: str, updated_at: float | str, first_user_batch: str | None
) -> tuple[str, str | None]:
    """The head's index entries and title.

    A damaged label gets no entries. Loading that log reports the damage, and it can be deleted.
    """
    try:
        if kind == "run":
            return build_run_entries(decode_run_state(Head(label=label))), None
        entries = build_session_entries(decode_session_id(label), float(updated_at))
    except StorageError, TypeError, ValueError:
        return "", None
    return entries, extract_title(first_user_batch) or None
