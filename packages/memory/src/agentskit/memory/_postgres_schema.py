"""The Postgres tables, the functions that use them, and the migration from format 1.

Every request is one call of a PL/pgSQL function. The server caches a function's plans, so they
are reused without prepared statements, which a pooler in transaction mode may not support.
"""

from typing import TYPE_CHECKING, Any

from ._backend import FORMAT, POSITION_LENGTH, STAMP_LENGTH, WAKE_PREFIX, check_format
from ._migration import MIGRATION_PAGE_SIZE, migrate_head
from ._postgres_client import fetch
from ._servers import TRAIL_LENGTH
from ._session_index import USER_MESSAGE_MARKER

if TYPE_CHECKING:
    from psycopg import AsyncConnection

_CREATE_TABLES = """
CREATE TABLE IF NOT EXISTS agentskit_format (name text PRIMARY KEY, version integer NOT NULL);
CREATE TABLE agentskit_logs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, kind text NOT NULL, key text NOT NULL,
    version bigint NOT NULL, size bigint NOT NULL, updated double precision NOT NULL,
    label text, trail bigint[] NOT NULL, title text, input_time double precision, entries text,
    UNIQUE (kind, key)
) WITH (fillfactor = 70);
CREATE TABLE agentskit_batches (
    log bigint, version bigint, batch text NOT NULL, PRIMARY KEY (log, version)
);
"""

# Without the two columns, a format-1 process that is still connected can no longer write.
_ALTER_TABLES = """
ALTER TABLE agentskit_logs DROP status, DROP session,
    ADD title text, ADD input_time double precision, ADD entries text, SET (fillfactor = 70);
"""

# A plan that was cached while the tables were small must not scan them once they are large.
_OPTIONS = "LANGUAGE plpgsql SET enable_seqscan = off"
_READ_OPTIONS = f"""STABLE {_OPTIONS} SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan"""

_REQUIRE_SYNC = """
IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
END IF;
"""

# An append changes no indexed column of its head, so it is a heap-only update. A worker's poll
# passes the dead index entries of finished runs, so that table is vacuumed early.
_CREATE_INDEX_AND_FUNCTIONS = f"""
CREATE TABLE agentskit_index (entry text COLLATE "C" PRIMARY KEY)
    WITH (autovacuum_vacuum_scale_factor = 0.005, autovacuum_vacuum_threshold = 5000);

CREATE OR REPLACE FUNCTION agentskit_reindex() RETURNS trigger {_OPTIONS} AS $$
DECLARE
    stale_entry text;
BEGIN
    FOREACH stale_entry IN ARRAY string_to_array(coalesce(old.entries, ''), ' ') LOOP
        DELETE FROM agentskit_index WHERE entry = stale_entry || new.key;
    END LOOP;
    INSERT INTO agentskit_index SELECT unnest(string_to_array(new.entries, ' ')) || new.key
        ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER agentskit_index_insert AFTER INSERT ON agentskit_logs
    FOR EACH ROW EXECUTE FUNCTION agentskit_reindex();
CREATE TRIGGER agentskit_index_update AFTER UPDATE ON agentskit_logs FOR EACH ROW
    WHEN (old.entries IS DISTINCT FROM new.entries) EXECUTE FUNCTION agentskit_reindex();

-- `writes` has a line for each Write, with its fields separated by tabs. The result has a line
-- for each too: its own version if it was applied, and otherwise the log's trail.
CREATE OR REPLACE FUNCTION agentskit_write(log_kind text, writes text) RETURNS text
{_OPTIONS} AS $$
DECLARE
    line text;
    fields text[];
    log_id bigint;
    trails text[];
BEGIN
    {_REQUIRE_SYNC}
    FOREACH line IN ARRAY string_to_array(writes, E'\\n') LOOP
        fields := string_to_array(line, E'\\t');
        IF fields[2] = '0' THEN
            INSERT INTO agentskit_logs (kind, key, version, size, updated, label, title, entries,
                trail)
            VALUES (log_kind, fields[1], fields[3]::bigint, fields[6]::bigint, fields[7]::float8,
                fields[8], nullif(fields[9], ''), fields[10], ARRAY[fields[3]::bigint])
            ON CONFLICT DO NOTHING RETURNING id INTO log_id;
        ELSE
            IF fields[4]::boolean THEN
                UPDATE agentskit_logs SET size = 0, title = NULL
                WHERE kind = log_kind AND key = fields[1] AND version = fields[2]::bigint
                RETURNING id INTO log_id;
                DELETE FROM agentskit_batches WHERE log = log_id;
            END IF;
            UPDATE agentskit_logs SET version = fields[3]::bigint, size = size + fields[6]::bigint,
                updated = fields[7]::float8, label = fields[8], entries = fields[10],
                title = coalesce(title, nullif(fields[9], '')), input_time = NULL,
                trail = fields[3]::bigint || trail[:{TRAIL_LENGTH - 1}]
            WHERE kind = log_kind AND key = fields[1] AND version = fields[2]::bigint
            RETURNING id INTO log_id;
        END IF;
        IF log_id IS NULL THEN
            trails := trails || (SELECT array_to_string(trail, ' ') FROM agentskit_logs
                WHERE kind = log_kind AND key = fields[1]);
        ELSE
            trails := trails || fields[3];
            IF fields[5] <> '' THEN
                INSERT INTO agentskit_batches VALUES (log_id, fields[3]::bigint, fields[5]);
            END IF;
        END IF;
    END LOOP;
    RETURN array_to_string(trails, E'\\n', '');
END $$;

CREATE OR REPLACE FUNCTION agentskit_append_input(
    log_key text, seen_version bigint, version_step bigint, new_batch text, new_time float8,
    new_position text
) RETURNS boolean {_OPTIONS} AS $$
DECLARE
    head agentskit_logs;
BEGIN
    {_REQUIRE_SYNC}
    SELECT * INTO head FROM agentskit_logs
        WHERE kind = 'run' AND key = log_key AND label IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN RETURN false; END IF;
    PERFORM FROM agentskit_batches
        WHERE log = head.id AND version > seen_version AND batch = new_batch;
    IF FOUND THEN RETURN true; END IF;  -- An earlier attempt, whose reply was lost.
    INSERT INTO agentskit_batches VALUES (head.id, head.version + version_step, new_batch);
    UPDATE agentskit_logs SET version = version + version_step, size = size + 1,
        input_time = least(input_time, new_time), entries = (
            SELECT string_agg(CASE WHEN entry LIKE '{WAKE_PREFIX}%'
                THEN least(entry COLLATE "C", left(entry, -{POSITION_LENGTH}) || new_position)
                ELSE entry END, ' ')
            FROM unnest(string_to_array(head.entries, ' ')) entry
        )
    WHERE id = head.id;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION agentskit_erase(
    log_kind text, keys text[], required_entries text[], version_step bigint
) RETURNS bigint {_OPTIONS} AS $$
DECLARE
    log_ids bigint[];
BEGIN
    {_REQUIRE_SYNC}
    log_ids := ARRAY(SELECT id FROM agentskit_logs WHERE kind = log_kind AND key = ANY(keys)
        AND (label IS NOT NULL OR entries IS NOT NULL OR size <> 0) ORDER BY key FOR UPDATE);
    IF cardinality(required_entries) >
        (SELECT count(*) FROM agentskit_index WHERE entry = ANY(required_entries))
    THEN RETURN NULL; END IF;
    DELETE FROM agentskit_batches WHERE log = ANY(log_ids);
    UPDATE agentskit_logs SET version = version + version_step, size = 0, updated = 0,
        label = NULL, title = NULL, input_time = NULL, entries = NULL WHERE id = ANY(log_ids);
    RETURN cardinality(log_ids);
END $$;

-- `reads` is a JSON array of Read. An unchanged log yields no row.
CREATE OR REPLACE FUNCTION agentskit_read(log_kind text, reads jsonb) RETURNS TABLE (
    read_index bigint, head_version bigint, head_size bigint, head_updated float8, head_label text,
    head_title text, head_input_time float8, batches text, last_version bigint
) {_READ_OPTIONS} AS $$ BEGIN RETURN QUERY
    SELECT ordinal - 1, head.version, size, updated, label, title, input_time, tail.*
    FROM jsonb_array_elements(reads) WITH ORDINALITY request (fields, ordinal)
    LEFT JOIN LATERAL (
        SELECT * FROM agentskit_logs WHERE kind = log_kind AND key = fields ->> 0 LIMIT 1
    ) head ON true
    CROSS JOIN LATERAL (
        SELECT string_agg(CASE WHEN version = (fields ->> 1)::bigint
            THEN substr(batch, 1, {STAMP_LENGTH}) ELSE batch END, E'\\n' ORDER BY version),
            max(version)
        FROM agentskit_batches WHERE log = head.id AND version >= (fields ->> 1)::bigint
    ) tail
    WHERE coalesce(head.version, 0) <> (fields ->> 2)::bigint;
END $$;

CREATE OR REPLACE FUNCTION agentskit_scan(ranges jsonb, max_count bigint) RETURNS text
{_READ_OPTIONS} AS $$ BEGIN RETURN (
    SELECT string_agg(entry, ' ') FROM jsonb_array_elements(ranges) bounds, LATERAL (
        SELECT entry FROM agentskit_index WHERE entry > bounds ->> 0 AND entry < bounds ->> 1
        ORDER BY entry LIMIT max_count
    ) page
); END $$;

INSERT INTO agentskit_format VALUES ('logs', {FORMAT})
    ON CONFLICT (name) DO UPDATE SET version = excluded.version;
"""

_SELECT_FORMAT_1_HEADS = """
SELECT id, kind, label, updated, CASE WHEN kind = 'session' THEN (
    SELECT batch FROM agentskit_batches WHERE log = head.id AND strpos(batch, %s) > 0
    ORDER BY version LIMIT 1
) END FROM agentskit_logs head WHERE id > %s AND label IS NOT NULL ORDER BY id LIMIT %s
"""

_UPDATE_HEADS = """
UPDATE agentskit_logs SET entries = migrated.entries, title = migrated.title
FROM unnest(%s::bigint[], %s::text[], %s::text[]) migrated (id, entries, title)
WHERE agentskit_logs.id = migrated.id
"""

# Unlike to_regclass, a query of the catalog sees tables that were committed during a lock wait.
_HAS_FORMAT_TABLE = """
SELECT FROM pg_tables
WHERE tablename = 'agentskit_format' AND schemaname = ANY(current_schemas(false))
"""


async def is_schema_current(connection: AsyncConnection[Any], location: str) -> bool:
    """This needs no right to create or alter tables."""
    return await _read_format(connection, location) == FORMAT


async def prepare_schema(connection: AsyncConnection[Any], location: str) -> None:
    """Create or migrate the tables in one transaction, unless another process has done so."""
    async with connection.transaction():
        await connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        await connection.execute("SELECT pg_advisory_xact_lock(hashtext('agentskit_format'))")
        if (version := await _read_format(connection, location)) == FORMAT:
            return
        await connection.execute(_ALTER_TABLES if version else _CREATE_TABLES)
        await connection.execute(_CREATE_INDEX_AND_FUNCTIONS)
        last_id = 0
        while rows := await fetch(
            connection, _SELECT_FORMAT_1_HEADS, (USER_MESSAGE_MARKER, last_id, MIGRATION_PAGE_SIZE)
        ):
            columns = zip(*[(row[0], *migrate_head(*row[1:])) for row in rows], strict=True)
            await connection.execute(_UPDATE_HEADS, [list(column) for column in columns])
            last_id = rows[-1][0]


async def _read_format(connection: AsyncConnection[Any], location: str) -> int | None:
    if await fetch(connection, _HAS_FORMAT_TABLE):
        query = "SELECT version FROM agentskit_format WHERE name = 'logs'"
        for (version,) in await fetch(connection, query):
            check_format(version, location)
            return int(version)
    return None
