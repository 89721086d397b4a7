"""Keyword search over tool definitions, on an SQLite full-text index in memory."""

import re
import sqlite3
import threading
import weakref
from collections.abc import Sequence

from agentskit.core import Tool

from ._server_instructions import split_instructions

MAX_QUERY_TERMS = 64
# camelCase is split, and each character of a script without spaces is a term.
_TERM_BOUNDARY = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?=[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af])")
_RANKING = "bm25(tools, 4, 2, 1)"  # The weights of the name, the description and the parameters.


class ToolIndex:
    """Ranks `tools` by BM25. Safe to share between threads."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools, self._lock = tools, threading.Lock()
        self._database = database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, database.close)
        database.execute(
            "CREATE VIRTUAL TABLE tools USING fts5(name, description, parameters, "
            "tokenize='porter unicode61 remove_diacritics 2')"
        )
        database.executemany(
            "INSERT INTO tools (rowid, name, description, parameters) VALUES (?, ?, ?, ?)",
            [(index, *_get_columns(tool)) for index, tool in enumerate(tools)],
        )

    def search_tools(self, query: str, limit: int) -> list[Tool]:
        """The best matches for any term of `query`. Tools that it names exactly come first."""
        if not (terms := _split_terms(query)[:MAX_QUERY_TERMS]):
            return []
        with self._lock:
            rows = self._database.execute(
                f"SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY {_RANKING}, rowid",
                [" OR ".join(f'"{term}"' for term in terms)],
            ).fetchall()
        names = set(re.findall(r"[\w-]+", query))
        matches = [self._tools[index] for (index,) in rows]
        return sorted(matches, key=lambda tool: tool.name not in names)[:limit]


def _split_terms(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", _TERM_BOUNDARY.sub(" ", text))


def _get_columns(tool: Tool) -> list[str]:
    parameters = [
        f"{name} {schema.get('description', '') if isinstance(schema, dict) else ''}"
        for name, schema in tool.schema.get("properties", {}).items()
    ]
    texts = tool.name, split_instructions(tool.description)[0], " ".join(parameters)
    return [" ".join(_split_terms(text)) for text in texts]
