"""See what an agent did: in a terminal, in a file, or in any OpenTelemetry backend."""

from typing import TYPE_CHECKING, Any

from ._console import ConsoleObserver
from ._export import langfuse, langsmith, otlp
from ._jsonl import JSONLinesObserver
from ._otel import OpenTelemetryObserver

if TYPE_CHECKING:
    from ._prices import price

__all__ = [
    "ConsoleObserver",
    "JSONLinesObserver",
    "OpenTelemetryObserver",
    "langfuse",
    "langsmith",
    "otlp",
    "price",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Importing `price` loads its list, so that no lookup during a run has to."""
        if name != "price":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._prices import load_price_list, price

        load_price_list()
        return price
