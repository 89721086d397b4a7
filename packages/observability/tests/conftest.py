import os
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Span:
    name: str
    attributes: dict
    proto: object
    children: list = field(default_factory=list)


def decoded(attributes):
    def value(boxed):
        item = getattr(boxed, kind) if (kind := boxed.WhichOneof("value")) else None
        if boxed.HasField("kvlist_value"):
            return decoded(item.values)
        return [value(each) for each in item.values] if boxed.HasField("array_value") else item

    return {pair.key: value(pair.value) for pair in attributes}


class Collector(ThreadingHTTPServer):
    """An OTLP/HTTP receiver on loopback. It answers only while `awake` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.status = [], 200
        self.awake, self.reached = threading.Event(), threading.Event()
        self.awake.set()

    def bodies(self, signal):
        return [body for path, _, body in self.requests if path.endswith(f"/v1/{signal}")]

    @property
    def spans(self):
        return [
            Span(span.name, decoded(span.attributes), span)
            for body in self.bodies("traces")
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self):
        """The spans as indented lines. One whose parent never came raises `KeyError`."""
        spans = sorted(self.spans, key=lambda span: span.proto.start_time_unix_nano)
        by_id = {(span.proto.trace_id, span.proto.span_id): span for span in spans}
        for span in spans:
            if span.proto.parent_span_id:
                by_id[span.proto.trace_id, span.proto.parent_span_id].children.append(span)

        def lines(span):
            return [span.name, *(f"  {line}" for child in span.children for line in lines(child))]

        return [line for span in spans if not span.proto.parent_span_id for line in lines(span)]

    def histogram(self, name):
        points = self.get_metric(name).histogram.data_points
        return [(decoded(point.attributes), point.count, point.sum) for point in points]

    def get_metric(self, name):
        return next(
            metric
            for resource in ExportMetricsServiceRequest.FromString(
                self.bodies("metrics")[-1]
            ).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
        )


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((self.path, self.headers, body))
        self.server.reached.set()
        self.server.awake.wait()
        self.send_response(self.server.status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_real_backends(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OTEL_", "LANGFUSE_", "LANGSMITH_")):
            monkeypatch.delenv(name)


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.awake.set()
        server.shutdown()
