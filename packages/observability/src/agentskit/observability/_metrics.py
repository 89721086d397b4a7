"""The metrics of the OpenTelemetry GenAI conventions, version 0.1.0."""

from typing import TYPE_CHECKING

from ._conventions import Attributes, first_chunk_seconds
from ._operations import Operation

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram, Meter

# The bucket boundaries that the conventions advise.
_CALL_SECONDS = [0.01 * 2**power for power in range(14)]
_RUN_SECONDS = [0.1 * 2**power for power in range(13)] + [
    900,
    1800,
    3600,
    7200,
    14400,
    43200,
    86400,
]
_TOKEN_COUNTS = [4.0**power for power in range(14)]
_CALL_COUNTS = [2.0**power for power in range(8)]

_INFERENCE = "gen_ai.client.inference"
_COUNTER_NAMES = {  # By the field of `Usage`.
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_write.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}


class Metrics:
    """Records each finished operation."""

    def __init__(self, meter: Meter) -> None:
        def create_histogram(name: str, unit: str, buckets: list[float]) -> Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        self._durations = {
            "agent": create_histogram("gen_ai.invoke_agent.duration", "s", _RUN_SECONDS),
            "model": create_histogram(f"{_INFERENCE}.duration", "s", _CALL_SECONDS),
            "tool": create_histogram("gen_ai.execute_tool.duration", "s", _CALL_SECONDS),
            "step": create_histogram("agentskit.run_step.duration", "s", _CALL_SECONDS),
        }
        self._first_chunk = create_histogram(
            f"{_INFERENCE}.time_to_first_chunk", "s", _CALL_SECONDS
        )
        self._token_histograms = {
            field: create_histogram(f"{_INFERENCE}.operation.{field}", "{token}", _TOKEN_COUNTS)
            for field in ("input_tokens", "output_tokens")
        }
        self._token_counters = {
            field: meter.create_counter(f"{_INFERENCE}.usage.{name}", "{token}")
            for field, name in _COUNTER_NAMES.items()
        }
        self._call_counts = {
            kind: create_histogram(f"gen_ai.invoke_agent.{unit}s", f"{{{unit}}}", _CALL_COUNTS)
            for kind, unit in [("model", "inference_call"), ("tool", "tool_call")]
        }

    def record_operation(self, operation: Operation, labels: Attributes) -> None:
        """A paused or cancelled operation is left out: it would count as a fast success."""
        if operation.status in {"paused", "cancelled"}:
            return
        self._durations[operation.kind].record(operation.seconds, labels)
        if operation.kind == "model":
            self._record_inference(operation, labels)
        elif operation.kind == "agent":
            labels = {key: labels[key] for key in ("gen_ai.operation.name", "gen_ai.agent.name")}
            for kind, histogram in self._call_counts.items():
                histogram.record(operation.child_counts[kind], labels)

    def _record_inference(self, operation: Operation, labels: Attributes) -> None:
        if operation.first_chunk:
            self._first_chunk.record(first_chunk_seconds(operation), labels)
        for field, histogram in self._token_histograms.items():
            histogram.record(getattr(operation.usage, field), labels)
        with_modality = labels | {"gen_ai.token.modality": "unknown"}  # `Usage` has no breakdown.
        for field, counter in self._token_counters.items():
            if (count := getattr(operation.usage, field)) > 0:
                counter.add(count, labels if field == "reasoning_tokens" else with_modality)
