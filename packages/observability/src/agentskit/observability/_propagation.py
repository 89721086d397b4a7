"""Continues a preset's trace in another process, although its spans are never current."""

from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.propagators.textmap import TextMapPropagator, default_getter, default_setter

OUTGOING_SPAN_KEY = context.create_key("agentskit-outgoing-span")


class _FallbackPropagator(TextMapPropagator):
    """The application's propagator, which is given the preset's span if no span is current."""

    def __init__(self, wrapped: TextMapPropagator) -> None:
        self._wrapped = wrapped

    def extract(
        self, carrier: Any, context: context.Context | None = None, getter: Any = default_getter
    ) -> context.Context:
        return self._wrapped.extract(carrier, context, getter)

    def inject(
        self, carrier: Any, context: context.Context | None = None, setter: Any = default_setter
    ) -> None:
        self._wrapped.inject(carrier, _add_outgoing_span(context), setter)

    @property
    def fields(self) -> set[str]:
        return self._wrapped.fields


def install_fallback_propagator() -> None:
    """Wrap the global propagator, which the MCP and A2A clients use, unless that is done."""
    if not isinstance(propagator := propagate.get_global_textmap(), _FallbackPropagator):
        propagate.set_global_textmap(_FallbackPropagator(propagator))


def _add_outgoing_span(current: context.Context | None) -> context.Context | None:
    span = context.get_value(OUTGOING_SPAN_KEY, current)
    span_context = trace.get_current_span(current).get_span_context()
    # A remote span is the incoming request's, and an ancestor of the preset's.
    if isinstance(span, trace.Span) and (span_context.is_remote or not span_context.is_valid):
        return trace.set_span_in_context(span, current)
    return current
