"""Between response bodies and table rows, whose columns have the same names."""

import sqlite3
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ._schemas import Body, Page


def milliseconds(moment: datetime) -> int:
    """A time as the database keeps it."""
    return round(moment.timestamp() * 1000)


def columns(kind: type[Body], body: object) -> dict[str, Any]:
    """The fields of `kind`, taken from `body`."""
    fields = {name: getattr(body, name) for name in kind.model_fields}
    return {k: milliseconds(v) if isinstance(v, datetime) else v for k, v in fields.items()}


def from_row[B: Body](kind: type[B], row: sqlite3.Row) -> B:
    """A body from the columns of its fields. Pydantic reads large timestamps as milliseconds."""
    return kind.model_validate({name: row[name] for name in kind.model_fields})


def put(db: sqlite3.Connection, table: str, row: Mapping[str, Any]) -> None:
    """Insert a row, or replace the one with its key."""
    marks = ", ".join("?" * len(row))
    db.execute(f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()])


def page[B: Body](
    db: sqlite3.Connection,
    kind: type[B],
    table: str,
    filters: Mapping[str, str | bool | None],
    limit: int,
    cursor: int | None,
    order: str = "position",
) -> Page[B]:
    """The rows below `cursor`, so that a late page costs what the first does."""
    given = {column: value for column, value in filters.items() if value is not None}
    where = " AND ".join(f"{column} = :{column}" for column in given) or "1"
    [total] = db.execute(f"SELECT count(*) FROM {table} WHERE {where}", given).fetchone()
    rows = db.execute(
        f"SELECT {order} AS cursor, {', '.join(kind.model_fields)} FROM {table} "
        f"WHERE {where} AND {order} < :below ORDER BY {order} DESC LIMIT :limit",
        given | {"below": 2**62 if cursor is None else cursor, "limit": limit + 1},
    ).fetchall()
    return Page(
        items=[from_row(kind, row) for row in rows[:limit]],
        total=total,
        next_cursor=rows[limit - 1]["cursor"] if len(rows) > limit else None,
    )
