"""Load, chunk, sync and retrieve documents."""

from typing import TYPE_CHECKING, Any

from ._chunks import chunk
from ._index import Index
from ._loaders import Loader, Section, UnreadableFile, load, load_csv, load_text
from ._reports import EmbeddingError, Progress, SyncReport
from ._retrievers import Reranker, fuse, reranked
from ._tool import citation, search_tool

if TYPE_CHECKING:
    from ._user_memory import UserMemory

__all__ = [
    "EmbeddingError",
    "Index",
    "Loader",
    "Progress",
    "Reranker",
    "Section",
    "SyncReport",
    "UnreadableFile",
    "UserMemory",
    "chunk",
    "citation",
    "fuse",
    "load",
    "load_csv",
    "load_text",
    "reranked",
    "search_tool",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "UserMemory":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._user_memory import UserMemory

        return UserMemory
