"""An observer with exporters of its own. Importing this module loads the OpenTelemetry SDK."""

import atexit
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExportResult, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

from ._operations import Operation
from ._otel import OpenTelemetryObserver
from ._prices import Pricing, price
from ._propagation import OUTGOING_SPAN_KEY, install_fallback_propagator

_TIMEOUT_SECONDS = 5
# A batch is refused whole if it is too large, and the usual 512 spans can hold 50 MB of text.
_CONTENT_BATCH = 64


@dataclass
class _Patience:
    """Runs out at the first failure once `closing`: a dead collector must not hold up the exit."""

    closing: bool = False
    gave_up: bool = False


class _Impatient:
    """Makes an exporter share one `_Patience` with the others that send to its collector."""

    FAILURE: ClassVar[Any]

    def __init__(self, patience: _Patience, endpoint: str | None, **settings: Any) -> None:
        super().__init__(endpoint, **settings)  # type: ignore[call-arg]
        self._patience = patience

    def stop_retrying(self) -> None:
        """End any wait between attempts, and make each later failure final."""
        # The public way, `shutdown`, also refuses what is still queued. Should the library
        # rename this event, closing takes up to the timeout instead.
        with suppress(AttributeError):
            self._client._shutdown_event.set()  # type: ignore[attr-defined]

    def export(self, *batch: Any, **options: Any) -> Any:
        if self._patience.gave_up:
            return self.FAILURE
        result = super().export(*batch, **options)  # type: ignore[misc]
        if self._patience.closing and result is self.FAILURE:
            self._patience.gave_up = True
        return result


class _SpanExporter(_Impatient, OTLPSpanExporter):
    FAILURE = SpanExportResult.FAILURE


class _MetricExporter(_Impatient, OTLPMetricExporter):
    FAILURE = MetricExportResult.FAILURE


class OTLPObserver(OpenTelemetryObserver):
    """Sends from a background thread, through a bounded queue that drops its oldest spans.

    What is queued is sent when the process exits. No global provider is set.
    """

    def __init__(
        self,
        base: str | None,
        headers: Mapping[str, str],
        *,
        metrics: bool,
        extra: Callable[[Operation], dict[str, Any]] | None = None,
        content: bool = False,
        pricing: Pricing | None = price,
        service_name: str | None = None,
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        timeout = None if "OTEL_EXPORTER_OTLP_TIMEOUT" in os.environ else _TIMEOUT_SECONDS
        settings: dict[str, Any] = {"headers": dict(headers), "timeout": timeout}
        resource = Resource.create({"service.name": service_name} if service_name else {})
        self._extra = extra
        # A backend that gets only our spans would never see a parent from the app's provider, nor
        # the app's backend one of ours. So the two trees are kept apart, under separate keys.
        self._own_key = None if tracer_provider else context.create_key("agentskit-span")
        if self._own_key:
            install_fallback_propagator()
        self._patience = patience = _Patience()
        spans = _SpanExporter(patience, base and f"{base}/v1/traces", **settings)
        self._exporters: list[_Impatient] = [spans]
        self._spans = BatchSpanProcessor(
            spans,
            max_export_batch_size=_CONTENT_BATCH if content and not _batches_are_set() else None,
        )
        provider = tracer_provider or TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(self._spans)
        self._meters = None
        if metrics:
            exporter = _MetricExporter(patience, base and f"{base}/v1/metrics", **settings)
            self._exporters.append(exporter)
            reader = PeriodicExportingMetricReader(exporter)
            self._meters = MeterProvider([reader], resource, shutdown_on_exit=False)
        meters = self._meters or NoOpMeterProvider()
        super().__init__(provider, meters, content=content, pricing=pricing)
        atexit.register(self.close)

    def flush(self) -> None:
        """Send what is queued, blocking until done. Call it before a serverless handler returns."""
        self._spans.force_flush()
        if self._meters:
            self._meters.force_flush()

    def close(self) -> None:
        """Send what is queued and stop, blocking until done. It is safe to repeat."""
        if not self._patience.closing:
            self._patience.closing = True
            for exporter in self._exporters:
                exporter.stop_retrying()
            atexit.unregister(self.close)
            self._spans.shutdown()  # type: ignore[no-untyped-call]
            if self._meters:
                self._meters.shutdown()

    def _span_in(self, current: context.Context) -> trace.Span:
        if self._own_key is None:
            return super()._span_in(current)
        span = context.get_value(self._own_key, current)
        if isinstance(span, trace.Span):
            return span
        # Without a provider in the app, the current span of a served request is its caller's.
        span = trace.get_current_span(current)
        return span if span.get_span_context().is_remote else trace.INVALID_SPAN

    def _with_span(self, span: trace.Span, current: context.Context) -> context.Context:
        if self._own_key is None:
            return super()._with_span(span, current)
        current = context.set_value(OUTGOING_SPAN_KEY, span, current)
        return context.set_value(self._own_key, span, current)

    def _encode_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if self._extra is None:
            return attributes
        # LangSmith and Langfuse get JSON strings, the form before conventions version 0.1.0.
        return {
            name: json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
            for name, value in attributes.items()
        }

    def _closed(self, operation: Operation) -> None:
        if self._extra:
            extra = self._extra(operation).items()
            operation.state[0].set_attributes({k: value for k, value in extra if value is not None})
        super()._closed(operation)


def _batches_are_set() -> bool:
    return bool({"OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "OTEL_BSP_MAX_QUEUE_SIZE"} & os.environ.keys())
