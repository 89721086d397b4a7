"""The figures behind the dashboard."""

import json
from collections import Counter
from datetime import UTC, datetime
from math import ceil
from typing import Any

from ._database import Connection
from ._rows import milliseconds
from ._schemas import Bucket, Metrics, now

_HOUR = 3_600_000
_DAY = 24 * _HOUR

_SUMS = """
SELECT count(*) AS executions,
    sum(status = 'completed') AS completed,
    sum(status = 'failed' AND NOT denied) AS failed,
    sum(denied) AS denied,
    sum(status = 'cancelled') AS cancelled,
    sum(total_input_tokens) AS input_tokens,
    sum(total_output_tokens) AS output_tokens,
    sum(total_cost_usd) AS cost_usd,
    sum(total_cost_usd IS NULL) AS unpriced,
    json_group_array(duration_ms) FILTER (WHERE status = 'completed') AS durations
FROM executions INDEXED BY executions_by_time
WHERE started_at >= :start AND started_at < :end AND NOT reused
    AND (:id IS NULL OR pipeline_id = :id)
"""


def metrics(db: Connection, pipeline_id: str | None, days: int, utc_offset: int) -> Metrics:
    """The last `days`, by the hour for up to two. Days begin at `utc_offset` minutes from UTC."""
    width = _HOUR if days <= 2 else _DAY
    moment = milliseconds(now())
    end = moment - (moment + utc_offset * 60_000) % width + width
    series = []
    totals = Counter[str]()
    all_durations: list[int] = []
    for start in range(end - days * _DAY, end, width):
        row = db.execute(_SUMS, {"start": start, "end": start + width, "id": pipeline_id})
        sums: dict[str, Any] = {name: value or 0 for name, value in dict(row.fetchone()).items()}
        durations = json.loads(sums.pop("durations"))
        began = datetime.fromtimestamp(start / 1000, UTC)
        series.append(Bucket(start=began, **_figures(sums, durations)))
        totals.update(sums)
        all_durations += durations
    whole = _figures(dict(totals), all_durations)
    return Metrics(bucket="hour" if width == _HOUR else "day", series=series, **whole)


def _figures(sums: dict[str, Any], durations: list[int]) -> dict[str, Any]:
    durations.sort()
    decided, count = sums["completed"] + sums["failed"], len(durations)
    return sums | {
        "cost_usd": sums["cost_usd"] or (None if sums["unpriced"] else 0.0),
        "success_rate": sums["completed"] / decided if decided else None,
        "avg_duration_ms": round(sum(durations) / count) if count else None,
        "p50_duration_ms": durations[ceil(count * 0.5) - 1] if count else None,
        "p95_duration_ms": durations[ceil(count * 0.95) - 1] if count else None,
    }
