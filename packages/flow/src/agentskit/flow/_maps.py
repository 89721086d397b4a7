"""Splits the task of a node with `for_each` into one per item, and merges their results."""

import json
import reprlib
from collections.abc import Sequence
from dataclasses import replace

from agentskit.core import Usage
from agentskit.runtime.durable import merge_sources

from ._conditions import format_value, parse_field
from ._graph import hash_text
from ._operations import replace_surrogates
from ._pipeline import ForEach
from ._results import NodeResult, NodeTask, create_result

MAX_REPORTED_ERRORS = 5


def derive_item_key(node_key: str, index: int) -> str:
    """The digest of one item, from that of its node."""
    return hash_text(f"{node_key}:{index}")


def split_task(task: NodeTask, for_each: ForEach, source_id: str | None) -> list[NodeTask]:
    """A task for each item, which replaces the output of `source_id`, or else the input.

    Raises `ValueError` if that text has no list, or one that is too long.
    """
    items = parse_field(task.inputs[source_id] if source_id else task.input, for_each.field)
    if not isinstance(items, list):
        raise ValueError(f"{reprlib.repr(items)} is not a list")
    if len(items) > for_each.max_items:
        raise ValueError(f"it has {len(items)} items, and `maxItems` is {for_each.max_items}")
    tasks = []
    for index, item in enumerate(items):
        text, key = replace_surrogates(format_value(item)), derive_item_key(task.key, index)
        run_id = task.run_id.removesuffix(task.key) + key
        input = task.input if source_id else text
        inputs = {**task.inputs, source_id: text} if source_id else {**task.inputs}
        tasks.append(
            replace(task, run_id=run_id, key=key, input=input, inputs=inputs, item_index=index)
        )
    return tasks


def merge_results(task: NodeTask, items: Sequence[NodeResult]) -> NodeResult:
    """The node's result. It is derived on each replay, so only its items are recorded."""
    costs = [item.cost for item in items if item.cost is not None]
    result = create_result(
        task,
        "completed",
        pending=tuple([call for item in items for call in item.pending]),
        usage=sum((item.usage for item in items), Usage()),
        cost=sum(costs) if items and len(costs) == len(items) else None,
        duration=sum(item.duration for item in items),
        attempts=max((item.attempts for item in items), default=0),
        reused=all(item.reused for item in items),
        had_effects=any(item.had_effects for item in items),
        untrusted_sources=merge_sources(
            task.untrusted_sources, *(item.untrusted_sources for item in items)
        ),
    )
    if any(item.status == "paused" for item in items):
        return replace(result, status="paused")
    if failures := [item for item in items if item.status == "failed"]:
        errors = [f"Item {item.item_index}: {item.error}" for item in failures]
        error = " ".join(
            [f"{len(failures)} of {len(items)} items failed.", *errors[:MAX_REPORTED_ERRORS]]
        )
        denied = all(item.denied for item in failures)
        return replace(result, status="failed", error=error, denied=denied)
    return replace(result, output=json.dumps([item.output for item in items], ensure_ascii=False))
