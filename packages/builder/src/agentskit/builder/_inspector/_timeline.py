"""A run's timeline as JSON: its spans, with those of its descendants nested in them."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from agentskit.core import Log, StorageError
from agentskit.core.threads import run_in_thread
from agentskit.runtime.durable import extract_child_records, get_status

from .._errors import NotFound
from ._content import create_sections, summarize_span
from ._reader import LoadedRun, RunReader
from ._spans import Span, sum_usage

# Each poll reads every nested run. Further children are rows that link to their own timeline.
MAX_NESTED_RUNS = 30


@dataclass(slots=True)
class Row:
    """A span in a tree of runs.

    Attributes:
        key: Unique in the tree: the span's index in its run, after those of its ancestors.
        is_final: No later record can change it.
    """

    key: str
    span: Span
    run: LoadedRun
    status: str
    is_final: bool
    child: LoadedRun | None = None


class Timeline:
    """The rows of a run and its descendants, depth first."""

    def __init__(self, reader: RunReader) -> None:
        self.rows: list[Row] = []
        self._reader = reader
        self._nested_count = 0

    async def add_run(self, run: LoadedRun, status: str, prefix: str = "") -> None:
        """Add the rows of `run`. `status` is its own, unless an ancestor's overrides that."""
        for index, span in enumerate(_iter_spans(run, status)):
            span_status = span.status or _get_open_status(span, run, status)
            row = Row(f"{prefix}{index}", span, run, span_status, span.status is not None)
            self.rows.append(row)
            if span.kind == "child" and self._nested_count < MAX_NESTED_RUNS:
                row.child = await self._load_child(run, span)
            if row.child:
                row.is_final &= row.child.state.status == "completed"  # A retry may continue it.
                self._nested_count += 1
                # A child's lease is not renewed while only its parent holds the tree.
                child_status = status if row.child.state.status == "running" else None
                child_status = child_status or get_status(row.child.state)
                if span.status is None and child_status in {"paused", "failed"}:
                    row.status = "waiting" if child_status == "paused" else "failed"
                await self.add_run(row.child, child_status, f"{row.key}.")

    async def encode_rows(self, offset: int, has_prices: bool) -> dict[str, Any]:
        """The rows from `offset` on, and the number of leading rows that are final."""
        open_indexes = (index for index, row in enumerate(self.rows) if not row.is_final)
        final_count = next(open_indexes, len(self.rows)) if has_prices else 0
        offset = min(offset, final_count)
        rows = await run_in_thread(
            lambda: [self._encode_row(row, has_prices) for row in self.rows[offset:]]
        )
        return {"offset": offset, "finalCount": final_count, "rows": rows}

    def encode_details(self, key: str) -> dict[str, Any]:
        """The inputs and outputs of the row `key`."""
        row = next((row for row in self.rows if row.key == key), None)
        if row is None:
            raise NotFound(f"The run has no step {key!r}.")
        span = row.span
        inputs = span.inputs or (
            {"Task": row.child.stored.log.started.messages} if row.child else {}
        )
        return {
            "callId": span.call_id,
            "usage": asdict(sum_usage(span.replies)) if span.replies else None,
            "untrustedSources": span.untrusted.sources if span.untrusted else (),
            "inputs": create_sections(inputs),
            "outputs": create_sections(span.outputs),
        }

    async def _load_child(self, run: LoadedRun, span: Span) -> LoadedRun | None:
        with suppress(NotFound, StorageError):  # The row still links to it, which shows the cause.
            if span.child_id:
                child = await self._reader.load_run(span.child_id)
                return child if child.state.parent_id == run.state.run_id else None
            if records := extract_child_records(run.stored.records, span.call_id):  # Format 1.
                return LoadedRun.parse(replace(run.state, name=""), Log(records))
        return None

    def _encode_row(self, row: Row, has_prices: bool) -> dict[str, Any]:
        span = row.span
        replies = row.child.stored.log.replies if row.child else span.replies
        encoded = {
            "key": row.key,
            "kind": span.kind,
            "name": span.name,
            "status": row.status,
            "summary": summarize_span(span),
            "start": span.start or None,
            "end": span.end or None,
            "step": span.step or None,
            "childId": span.child_id,
            "agent": (row.child.state.name if row.child else span.agent_name) or None,
            "tokens": sum_usage(replies).total_tokens or None,
            "cost": self._reader.compute_cost(replies) if has_prices else None,
        }
        if label := span.untrusted:
            is_source = span.kind == "tool" and label.urls is None
            encoded["untrusted"] = "source" if is_source else "derived"
        return {name: value for name, value in encoded.items() if value is not None}


def _iter_spans(run: LoadedRun, status: str) -> Iterator[Span]:
    """A model call, or a wait with no deadline, has no record until it ends, so it is inferred."""
    spans = run.spans
    yield from spans.spans
    if status == "running" and spans.is_awaiting_model():
        span = Span("model", spans.model or "Model", spans.model_start)
        yield replace(span, inputs=spans.get_model_inputs(), agent_name=spans.agent_name)
    elif status == "paused" and not run.pending and all(span.status for span in spans.spans):
        yield Span("wait", "Wait for a signal", spans.model_start)


def _get_open_status(span: Span, run: LoadedRun, run_status: str) -> str:
    is_active = run_status in {"running", "paused", "queued", "crashed"}
    if span.kind == "input":
        return "skipped" if run.stored.log.is_cancelled else "queued"
    if span.kind in {"approval", "wait"}:
        return "waiting" if is_active else "skipped"
    if span.kind == "undo":  # An undo leaves the run's status as it was.
        return "running" if run.state.lease_until > time.time() else "unknown"
    if run_status == "running" and (span.kind == "child" or span.start >= run.spans.claim_time):
        return "running"
    has_pending_inner_call = any(call.id.startswith(f"{span.call_id}/") for call in run.pending)
    if has_pending_inner_call or (span.kind == "child" and run_status == "paused"):
        return "waiting"
    return "interrupted" if span.kind == "child" else "unknown"
