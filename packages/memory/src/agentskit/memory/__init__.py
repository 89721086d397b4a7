"""Chat memories, journals and vector stores: in memory, on disk, in Redis or in Postgres."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._files import FileMemory
    from ._in_memory import InMemoryJournal, InMemoryMemory
    from ._postgres import PostgresJournal, PostgresMemory
    from ._redis import RedisJournal, RedisMemory
    from ._session_index import SessionInfo
    from ._sqlite import SQLiteJournal, SQLiteMemory
    from ._vectors.in_memory import InMemoryVectors
    from ._vectors.lance import LanceVectors
    from ._vectors.postgres import PostgresVectors
    from ._vectors.redis import RedisVectors

__all__ = [
    "FileMemory",
    "InMemoryJournal",
    "InMemoryMemory",
    "InMemoryVectors",
    "LanceVectors",
    "PostgresJournal",
    "PostgresMemory",
    "PostgresVectors",
    "RedisJournal",
    "RedisMemory",
    "RedisVectors",
    "SQLiteJournal",
    "SQLiteMemory",
    "SessionInfo",
]

# A program uses one backend, and should not pay for importing the others.
_MODULES = {
    "File": "._files",
    "InMemory": "._in_memory",
    "Postgres": "._postgres",
    "Redis": "._redis",
    "SQLite": "._sqlite",
    "SessionInfo": "._session_index",
    "InMemoryVectors": "._vectors.in_memory",
    "LanceVectors": "._vectors.lance",
    "PostgresVectors": "._vectors.postgres",
    "RedisVectors": "._vectors.redis",
}

if not TYPE_CHECKING:  # Type checkers would take any misspelt name for a match.

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        backend = name.removesuffix("Memory").removesuffix("Journal")
        return getattr(import_module(_MODULES[backend], __name__), name)
