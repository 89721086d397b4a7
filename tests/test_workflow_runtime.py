"""A workflow as a `Runtime`: in traces and in evals."""

import asyncio
import io
import json
from dataclasses import dataclass, replace

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentskit.eval import Case, evaluate
from agentskit.memory import InMemoryJournal
from agentskit.observability import ConsoleObserver, JSONLinesObserver, OpenTelemetryObserver
from agentskit.runtime import Agent, workflow
from support.agents import by_step


@dataclass
class Order:
    quantity: int


def check_stock(quantity: int) -> int:
    if quantity > 5:
        raise LookupError("private detail")
    return quantity


@workflow
async def fulfil(run, order: Order) -> str:
    await asyncio.gather(
        run.run_step("stock", check_stock, order.quantity),
        run.run_step("spare", check_stock, 9),
        return_exceptions=True,
    )
    if order.quantity == 0:
        await run.wait_for_signal("restocked")
    reply = await run.run_agent("reply", Agent(by_step("Shipped"), name="clerk"), "Confirm")
    return f"{reply.content} {order.quantity}"


async def test_each_step_and_child_has_a_span_and_no_content_by_default():
    exporter, provider, lines, tree = (
        InMemorySpanExporter(),
        TracerProvider(),
        *(io.StringIO() for _ in "ab"),
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    observers = [
        OpenTelemetryObserver(provider, pricing=None),
        JSONLinesObserver(lines, content=True, pricing=None),
        ConsoleObserver(tree, pricing=None),
    ]
    await replace(fulfil, observers=observers).run(Order(2))

    *spans, root = exporter.get_finished_spans()
    children = {
        span.attributes.get("agentskit.step.key", span.name): span.attributes.get("error.type")
        for span in spans
        if span.parent.span_id == root.context.span_id
    }
    assert children == {"stock": None, "spare": "LookupError", "invoke_agent clerk": None}
    assert "private detail" not in "".join(span.to_json() for span in spans) + tree.getvalue()
    assert tree.getvalue().count("step check_stock") == 2
    records = {
        record.get("call_id"): record for record in map(json.loads, lines.getvalue().splitlines())
    }
    assert (records["stock"]["input"], records["stock"]["output"]) == ('{"quantity": 2}', "2")
    assert records["spare"]["message"] == "private detail"


async def test_an_eval_passes_json_input_and_cancels_a_run_that_pauses():
    runtime = replace(fulfil, journal=InMemoryJournal())
    cases = [Case(json.dumps({"quantity": quantity}), "Shipped 2") for quantity in (2, 0)]
    passed, paused = (await evaluate(runtime, cases)).trials
    assert (passed.output, passed.error, passed.usage.total_tokens > 0) == ("Shipped 2", "", True)
    assert "timer or a signal" in paused.error
    assert await runtime.paused() == []
