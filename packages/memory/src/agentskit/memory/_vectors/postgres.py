"""Vectors in Postgres, with pgvector. Each write is one transaction."""

import json
import logging
import re
from array import array
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

from agentskit.core import ConfigError, Document, Filter, StorageError

from .._postgres_client import ConnectionSource, PostgresClient, fetch
from .._servers import reconnecting
from .._worker import to_the_end
from .ngrams import expand_query
from .postgres_keywords import PLANNER_SETTINGS, TERMS_AND_SIZE, extract_words, search_keywords
from .rows import Condition, Row, create_search_text, document_of, searchable
from .store import Hit, Space, VectorStore, read_header

if TYPE_CHECKING:
    from psycopg import AsyncConnection

_PAGE = 1000
_WRITE_SECONDS = 600.0
# Writers take turns, or two versions of a document could each miss the other's rows. One lock
# serves all stores, since creating the extension is shared too.
_LOCK = "SELECT pg_advisory_xact_lock(hashtext('agentskit_vec'))"
# The header's field for the key up to which `terms` has n-grams and frequency lexemes. Release 0.1
# wrote neither. Keys are hexadecimal, so they all sort before `_ALL_KEYS`.
_CURSOR, _ALL_KEYS = "terms_upgraded_to", "z"

logger = logging.getLogger("agentskit.memory")

# The header is the table's comment, so the two are made and dropped together. Vectors stay in
# their rows where they fit, since a search reads every one.
_SCHEMA = """
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE {table} (
    key text PRIMARY KEY, record text NOT NULL, labels text[] NOT NULL,
    terms tsvector NOT NULL, size integer NOT NULL, embedding vector({width}) NOT NULL
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON {table} USING gin (labels);
CREATE INDEX ON {table} USING gin (terms) WITH (gin_pending_list_limit = 256);
CREATE INDEX ON {table} (size);
COMMENT ON TABLE {table} IS {header}
"""

_HEADER = """
SELECT coalesce(obj_description(oid, 'pg_class'), '') FROM pg_class WHERE oid = to_regclass(%s)
"""

_INSERT = f"""
INSERT INTO {{table}}
SELECT key, record, string_to_array(labels, ' '), terms, size, embedding::vector
FROM unnest(%s::text[], %s::text[], %s::text[], %s::text[], %s::text[])
    AS given (key, record, labels, words, embedding), {TERMS_AND_SIZE}
"""

_UPDATE_TERMS = f"""
UPDATE {{table}} AS stored SET terms = analysis.terms, size = analysis.size
FROM unnest(%s::text[], %s::text[]) AS given (key, words), {TERMS_AND_SIZE}
WHERE stored.key = given.key
"""

_NEAREST = """
SELECT record, -(embedding <#> %s::vector) AS score FROM {table} WHERE {passes}
ORDER BY score DESC LIMIT %s
"""

_SCAN = "SELECT record, key FROM {table} WHERE {passes} AND key > %s ORDER BY key LIMIT %s"


class PostgresVectors(VectorStore):
    """A vector store in the table `agentskit_vectors_NAME`, created at the first write.

    Give a URL, or as `client` your own `AsyncConnectionPool`, which is never closed. The server
    needs the pgvector extension. Searches are exact.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        name: str = "default",
        client: ConnectionSource | None = None,
    ) -> None:
        if not re.fullmatch(r"[a-z0-9_]{1,32}", name):
            raise ConfigError("A store's name is 1 to 32 lower-case letters, digits or _.")
        self._client = PostgresClient(url, client)
        self._table = f"agentskit_vectors_{name}"
        self._place = f"The table {self._table} in {self._client.place}"
        self._has_checked_terms = False

    async def keyword_search(
        self, query: str, /, *, top_k: int = 5, filter: Filter | None = None
    ) -> list[Document]:
        """The best matches by BM25 for any word of `query`, which is plain text.

        If over 1,000 rows match, only those with a rare word and the likeliest others are scored.
        """
        words = extract_words(expand_query(searchable(query)))

        async def fetch_hits(count: int, condition: Condition) -> Sequence[Hit]:
            async def search(connection: AsyncConnection[Any]) -> Sequence[Hit]:
                async def execute(template: str, parameters: dict[str, Any]) -> list[Any]:
                    statement = template.format(table=self._table, passes=_sql(condition))
                    return await fetch(connection, statement, parameters)

                if not await self._read_header(connection, None):
                    return []
                async with connection.transaction():
                    await connection.execute(PLANNER_SETTINGS, prepare=False)
                    return await search_keywords(execute, words, count)

            return await reconnecting(lambda: self._client.use(search))

        while not self._has_checked_terms:
            self._has_checked_terms = await reconnecting(
                lambda: self._client.use(self._upgrade_terms, _WRITE_SECONDS)
            )
        # Thousands of rows can tie on a common word.
        return await self._best(fetch_hits, top_k, filter, fetch_all_ties=False)

    async def aclose(self) -> None:
        """Close this loop's idle connections. It stays usable, and a script need not call this."""
        await self._client.aclose()

    async def _write(
        self, rows: Sequence[Row], space: Space | None, keys: Sequence[str], doomed: Condition
    ) -> None:
        columns = [
            [row.key for row in rows],
            [row.record for row in rows],
            [" ".join(row.labels) for row in rows],
            [extract_words(row.text) for row in rows],
            [_literal(row.vector) for row in rows],
        ]
        also = _sql(doomed) if doomed else "false"

        async def write(connection: AsyncConnection[Any]) -> None:
            async with connection.transaction():
                await connection.execute(_LOCK)
                if not await self._read_header(connection, space):
                    if space is None:
                        return
                    await self._create(connection, space)
                delete = f"DELETE FROM {self._table} WHERE key = ANY(%s::text[]) OR {also}"
                await connection.execute(delete, [list(keys)], prepare=False)
                await connection.execute(_INSERT.format(table=self._table), columns)

        await to_the_end(reconnecting(lambda: self._client.use(write, _WRITE_SECONDS)))

    async def _scan(self, condition: Condition) -> AsyncIterator[Sequence[str]]:
        after = ""
        while page := await self._read(_SCAN, condition, (after, _PAGE)):
            yield [record for record, _ in page]
            after = page[-1][1]

    async def _nearest(
        self, vector: array[float], space: Space, count: int, condition: Condition
    ) -> Sequence[Hit]:
        return await self._read(_NEAREST, condition, (_literal(vector), count), space)

    async def _read(
        self,
        template: str,
        condition: Condition,
        parameters: Sequence[object],
        space: Space | None = None,
    ) -> list[Any]:
        query = template.format(table=self._table, passes=_sql(condition))

        async def read(connection: AsyncConnection[Any]) -> list[Any]:
            exists = await self._read_header(connection, space)
            return await fetch(connection, query, parameters) if exists else []

        return await reconnecting(lambda: self._client.use(read))

    async def _read_header(self, connection: AsyncConnection[Any], space: Space | None) -> Any:
        """The header's fields, or `None` without a table. Another space or format is refused."""
        for (header,) in await fetch(connection, _HEADER, [self._table]):
            (space or read_header(header, self._place)).check(header, self._place)
            return json.loads(header)
        return None

    async def _upgrade_terms(self, connection: AsyncConnection[Any]) -> bool:
        """Recompute `terms` for one page of old rows, and return whether none is left to do."""
        from psycopg import errors, sql

        header = await self._read_header(connection, None)
        if not header or header.get(_CURSOR) == _ALL_KEYS:
            return True
        try:
            async with connection.transaction():
                await connection.execute(_LOCK)
                header = await self._read_header(connection, None) or {}
                scan = _SCAN.format(table=self._table, passes="true")
                page = await fetch(connection, scan, [header.get(_CURSOR, ""), _PAGE])
                keys = [key for _, key in page]
                words = [extract_words(create_search_text(document_of(row[0]))) for row in page]
                header[_CURSOR] = keys[-1] if len(page) == _PAGE else _ALL_KEYS
                comment = sql.SQL("COMMENT ON TABLE {} IS {}")
                await connection.execute(
                    comment.format(sql.Identifier(self._table), json.dumps(header))
                )
                await connection.execute(_UPDATE_TERMS.format(table=self._table), [keys, words])
        except errors.InsufficientPrivilege, errors.ReadOnlySqlTransaction:
            logger.warning(
                "%s cannot be upgraded by this role, so keyword search misses Chinese, Japanese "
                "and Thai text. Run a keyword search once as the table's owner.",
                self._place,
            )
            return True
        return len(page) < _PAGE

    async def _create(self, connection: AsyncConnection[Any], space: Space) -> None:
        from psycopg import errors, sql

        header = json.dumps(json.loads(space.encode()) | {_CURSOR: _ALL_KEYS})
        schema = sql.SQL(_SCHEMA).format(
            table=sql.Identifier(self._table), width=space.width, header=header
        )
        try:
            await connection.execute(schema)
        except (errors.FeatureNotSupported, errors.InsufficientPrivilege) as error:
            raise StorageError(
                f"{self._place} cannot be created: {error}. Install pgvector on the server, and "
                "have an administrator run CREATE EXTENSION vector and let this role create tables."
            ) from error


def _sql(condition: Condition) -> str:
    tests = [f"labels && '{{{','.join(labels)}}}'" for labels in condition]
    return f"({' AND '.join(tests) or 'true'})"


def _literal(vector: array[float]) -> str:
    # Nine digits give back the same 32-bit float.
    return f"[{','.join(f'{value:.9g}' for value in vector)}]"
