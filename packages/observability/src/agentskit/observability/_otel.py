"""Operations as OpenTelemetry spans and metrics."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from agentskit.core import ConfigError

from . import _conventions as conventions
from ._content import Content
from ._metrics import Metrics
from ._operations import Operation, OperationObserver
from ._prices import Pricing, price

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider

_SCOPE = "agentskit"
# Kept in the OpenTelemetry context: the event that opened the current span, and the context before.
_ENTERED = "agentskit-entered"


def require(module: str) -> None:
    """Raise `ConfigError` unless `module`, which the `otel` extra brings, is installed."""
    try:
        if find_spec(module):
            return
    except ModuleNotFoundError:
        pass
    raise ConfigError(
        "Tracing needs OpenTelemetry. In a clone of AgentsKit, run: "
        'pip install ./packages/core "./packages/observability[otel]"'
    )


class OpenTelemetryObserver(OperationObserver):
    """Reports runs to your app's OpenTelemetry providers, by the GenAI semantic conventions.

    A run's span is a child of the span that is current when it starts. Spans that a tool or an
    HTTP client makes are children of the tool's or the model call's.

    Args:
        tracer_provider: By default, the global one. So is `meter_provider`.
        content: Also record prompts, replies, arguments, results and error messages.
        pricing: Prices each reply. `None` leaves costs out.
    """

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        *,
        content: bool = False,
        pricing: Pricing | None = price,
    ) -> None:
        require("opentelemetry.trace")
        from opentelemetry import context, metrics, trace

        super().__init__(pricing)
        self._context, self._trace = context, trace
        self._content = Content() if content else None
        self._tracer = trace.get_tracer(_SCOPE, tracer_provider=tracer_provider)
        self._metrics = Metrics(metrics.get_meter(_SCOPE, meter_provider=meter_provider))

    def _span_in(self, context: Context) -> Span:
        """The span under which a top-level run belongs."""
        return self._trace.get_current_span(context)

    def _with_span(self, span: Span, context: Context) -> Context:
        """The context for the work that `span` covers."""
        return self._trace.set_span_in_context(span, context)

    def _encode_attributes(self, attributes: conventions.Attributes) -> conventions.Attributes:
        """`attributes` in the form that the backend reads."""
        return attributes

    def _opened(self, operation: Operation) -> None:
        trace, context = self._trace, self._context
        current = context.get_current()
        entered: Any = current.get(_ENTERED)
        # Another observer may have just entered its own span for the same event.
        before = entered[1] if entered and entered[0] is operation.opening else current
        parent = operation.parent.state[0] if operation.parent else self._span_in(before)
        name, labels = conventions.identify(operation)
        span = self._tracer.start_span(
            name,
            trace.set_span_in_context(parent, before),
            trace.SpanKind.CLIENT if operation.kind == "model" else trace.SpanKind.INTERNAL,
            self._encode_attributes(labels | conventions.at_start(operation, self._content)),
            start_time=operation.start,
        )
        operation.state = span, labels
        inside = self._with_span(span, current)
        context.attach(context.set_value(_ENTERED, (operation.opening, before), inside))

    def _noted(self, agent: Operation, name: str, facts: dict[str, Any]) -> None:
        agent.state[0].add_event(f"agentskit.{name}", facts)

    def _closed(self, operation: Operation) -> None:
        span, labels = operation.state
        outcome = conventions.outcome_labels(operation)
        self._metrics.record_operation(operation, labels | outcome)
        # Tokens must be detached in reverse order and in their own task, and neither is certain
        # here. So the earlier context is put back, if this is the task that left it.
        entered: Any = self._context.get_value(_ENTERED)
        if entered and entered[0] is operation.opening:
            self._context.attach(entered[1])
        if span.is_recording():
            attributes = outcome | conventions.at_end(operation, self._content)
            span.set_attributes(self._encode_attributes(attributes))
            if operation.error:
                message = self._content.text(operation.detail) if self._content else None
                span.set_status(self._trace.StatusCode.ERROR, message)
        span.end(operation.end)
