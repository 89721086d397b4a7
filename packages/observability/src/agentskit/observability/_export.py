"""Ready-made observers that send spans over OTLP: to any collector, LangSmith or Langfuse."""

import os
from base64 import b64encode
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from agentskit.core import ConfigError

from ._operations import Operation
from ._otel import require
from ._prices import Pricing

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

    from ._sender import OTLPObserver

_LANGSMITH_KINDS = {"agent": "chain", "model": "llm", "tool": "tool", "step": "chain"}
_LANGFUSE_TYPES = {"agent": "agent", "model": "generation", "tool": "tool", "step": "span"}


class ExportOptions(TypedDict, total=False):
    """What `otlp`, `langsmith` and `langfuse` all accept.

    Attributes:
        content: Also send prompts, replies, arguments, results and error messages.
        pricing: Prices each reply. `None` leaves costs out.
        service_name: By default, `OTEL_SERVICE_NAME`.
        tracer_provider: Your app's provider. All its spans are then sent too, and nest with the
            agent's. Without it runs are traces of their own, and your app's are left alone.
    """

    content: bool
    pricing: Pricing | None
    service_name: str
    tracer_provider: TracerProvider


def otlp(
    endpoint: str | None = None,
    *,
    headers: Mapping[str, str] | None = None,
    metrics: bool = True,
    **options: Unpack[ExportOptions],
) -> OTLPObserver:
    """Send spans and metrics to a collector's OTLP/HTTP port, such as "http://localhost:4318".

    What is not given is read from the standard `OTEL_EXPORTER_OTLP_*` variables. Pass
    `metrics=False` for a backend that takes only traces.
    """
    base = endpoint and endpoint.rstrip("/").removesuffix("/v1/traces")
    return _observer(base, headers or {}, metrics=metrics, **options)


def langsmith(
    *,
    api_key: str | None = None,
    project: str | None = None,
    base_url: str | None = None,
    **options: Unpack[ExportOptions],
) -> OTLPObserver:
    """Send spans to LangSmith.

    The defaults are `LANGSMITH_API_KEY`, `LANGSMITH_PROJECT` and `LANGSMITH_ENDPOINT`.
    `LANGSMITH_WORKSPACE_ID` is sent if it is set.
    """
    headers = {"x-api-key": _key(api_key, "api_key", "LANGSMITH_API_KEY")}
    if project := project or os.environ.get("LANGSMITH_PROJECT"):
        headers["langsmith-project"] = project
    if workspace := os.environ.get("LANGSMITH_WORKSPACE_ID"):
        headers["x-tenant-id"] = workspace
    base_url = base_url or os.environ.get("LANGSMITH_ENDPOINT") or "https://api.smith.langchain.com"
    return _vendor(f"{base_url.rstrip('/')}/otel", headers, _for_langsmith, options)


def langfuse(
    *,
    public_key: str | None = None,
    secret_key: str | None = None,
    base_url: str | None = None,
    **options: Unpack[ExportOptions],
) -> OTLPObserver:
    """Send spans to Langfuse.

    The defaults are `LANGFUSE_PUBLIC_KEY`, `LANGFUSE_SECRET_KEY`, and `LANGFUSE_BASE_URL` or
    `LANGFUSE_HOST`.
    """
    public_key = _key(public_key, "public_key", "LANGFUSE_PUBLIC_KEY")
    secret_key = _key(secret_key, "secret_key", "LANGFUSE_SECRET_KEY")
    headers = {
        "authorization": f"Basic {b64encode(f'{public_key}:{secret_key}'.encode()).decode()}",
        "x-langfuse-ingestion-version": "4",
    }
    base_url = base_url or os.environ.get("LANGFUSE_BASE_URL") or os.environ.get("LANGFUSE_HOST")
    base = f"{(base_url or 'https://cloud.langfuse.com').rstrip('/')}/api/public/otel"
    return _vendor(base, headers, _for_langfuse, options)


def _for_langsmith(operation: Operation) -> dict[str, Any]:
    return {
        "langsmith.span.kind": _LANGSMITH_KINDS[operation.kind],
        "langsmith.metadata.session_id": operation.session,
    }


def _for_langfuse(operation: Operation) -> dict[str, Any]:
    return {
        "langfuse.observation.type": _LANGFUSE_TYPES[operation.kind],
        "session.id": operation.session,
        "gen_ai.usage.cost": operation.cost if operation.kind == "model" else None,
    }


def _key(given: str | None, argument: str, variable: str) -> str:
    if key := (given or os.environ.get(variable, "")).strip():
        return key
    raise ConfigError(f"There is no key to send traces with. Set {variable}, or pass {argument}=.")


def _vendor(base: str, headers: dict[str, str], extra: Any, options: ExportOptions) -> OTLPObserver:
    # The exporter adds these variables' headers, which hold the key to some other backend.
    variables = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"]
    pairs = [pair for name in variables for pair in os.environ.get(name, "").split(",")]
    blanked = {pair.partition("=")[0].strip().lower(): "" for pair in pairs if "=" in pair}
    return _observer(base, blanked | headers, metrics=False, extra=extra, **options)


def _observer(base: str | None, headers: Mapping[str, str], **options: Any) -> OTLPObserver:
    if base and not base.startswith(("http://", "https://")):
        raise ConfigError("The address for traces must start with http:// or https://.")
    for name, value in headers.items():
        # The HTTP client would refuse it later, in a log line that shows the value.
        if not (value.isascii() and value.isprintable() and value == value.strip()):
            raise ConfigError(f"The {name} header must be plain ASCII, with no space at its ends.")
    require("opentelemetry.exporter.otlp.proto.http")
    from ._sender import OTLPObserver

    return OTLPObserver(base, headers, **options)
