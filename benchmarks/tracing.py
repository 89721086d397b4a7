"""CPU time of one agent step with OpenTelemetry tracing on, beside Pydantic AI's.

    python benchmarks/tracing.py

A step is one model reply and one tool call. The model is in process, so only the frameworks and
the SDK are timed. Both get the same providers, with a batch processor whose exporter encodes the
spans as OTLP and a metric reader, and both price each reply.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager

STEPS, RUNS, ROUNDS = 10, 30, 5
MODEL = "gpt-4o"
PEER = [
    "pydantic-ai-slim==2.85.0",
    "opentelemetry-sdk==1.46.2",
    "opentelemetry-exporter-otlp-proto-common==1.46.2",
]


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def ours(tracers, meters, content):
    from agentskit.core import Done, Message, TextDelta, ToolCall, Usage
    from agentskit.observability import OpenTelemetryObserver
    from agentskit.runtime import Agent
    from agentskit.tools import tool

    class Model:
        model = f"openai:{MODEL}"

        @asynccontextmanager
        async def stream(self, request):
            yield self.reply(len(request.messages) // 2 + 1)

        async def reply(self, step):
            usage = Usage(*tokens())
            if step == STEPS:
                yield TextDelta("done")
                yield Done(Message.assistant("done"), "stop", usage, self.model)
            else:
                yield (call := ToolCall(f"call_{step}", "add", {"a": step, "b": 1}))
                yield Done(Message.assistant(call), "tool_calls", usage, self.model)

    observer = OpenTelemetryObserver(tracers, meters, content=content)
    return Agent(Model(), tools=[tool(add)], observers=[observer])


def pydantic_ai(tracers, meters, content):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.usage import RequestUsage

    async def reply(messages, info):
        step = len(messages) // 2 + 1
        call = ToolCallPart("add", {"a": step, "b": 1}, f"call_{step}")
        usage = RequestUsage(**dict(zip(["input_tokens", "output_tokens"], tokens(), strict=True)))
        return ModelResponse([TextPart("done") if step == STEPS else call], usage=usage)

    Agent.instrument_all(
        InstrumentationSettings(
            tracer_provider=tracers, meter_provider=meters, include_content=content
        )
    )
    return Agent(FunctionModel(reply, model_name=MODEL), tools=[add])


def tokens():
    """Counts that differ from reply to reply, so that no price can be remembered."""
    return 100 + time.perf_counter_ns() % 5000, 20


async def measure(build, content):
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    counts = {"spans": 0, "priced": 0}

    class Encoder(SpanExporter):
        def export(self, spans):
            encode_spans(spans).SerializeToString()
            counts["spans"] += len(spans)
            counts["priced"] += sum(
                "agentskit.cost" in span.attributes or "operation.cost" in span.attributes
                for span in spans
            )
            return SpanExportResult.SUCCESS

    tracers = TracerProvider()
    tracers.add_span_processor(BatchSpanProcessor(Encoder()))
    agent = build(tracers, MeterProvider([InMemoryMetricReader()]), content)
    for runs in (3, RUNS):  # The first pass warms up.
        counts.update(spans=0, priced=0)
        began = time.process_time()
        for _ in range(runs):
            assert (await agent.run("Count.")).output == "done"
        tracers.force_flush()
        seconds = time.process_time() - began
    assert counts == {"spans": RUNS * STEPS * 2, "priced": RUNS * STEPS}, counts
    return seconds / RUNS / STEPS


def main():
    from peers import QUIET, python_for

    pythons = {"ours": sys.executable, "pydantic_ai": python_for("tracing", PEER)}
    environment = QUIET | {"OTEL_SDK_DISABLED": "false"}  # These providers send nothing anywhere.
    print("| Content | AgentsKit | Pydantic AI | Ratio |\n|---|--:|--:|--:|")
    for content in ("off", "on"):
        samples = {name: [] for name in pythons}
        for _ in range(ROUNDS):
            for name, python in pythons.items():
                printed = subprocess.check_output(
                    [python, __file__, name, content], env=environment
                )
                samples[name].append(json.loads(printed))
        own, peer = map(statistics.median, samples.values())
        print(f"| {content} | {own * 1e6:.0f} µs | {peer * 1e6:.0f} µs | {peer / own:.1f}x |")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        build = {"ours": ours, "pydantic_ai": pydantic_ai}[sys.argv[1]]
        print(asyncio.run(measure(build, sys.argv[2] == "on")))
    else:
        main()
