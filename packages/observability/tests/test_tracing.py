import asyncio
import base64
import io
import json
import logging
import subprocess
import sys
from contextlib import closing

import pytest
from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from agentskit.adapters import adapter_for
from agentskit.core import (
    ConfigError,
    ContextOverflowError,
    Done,
    Message,
    ModelSettings,
    ProviderError,
    RateLimitError,
    TextDelta,
    ToolContext,
    ToolError,
    Usage,
)
from agentskit.memory import InMemoryJournal
from agentskit.observability import (
    ConsoleObserver,
    JSONLinesObserver,
    OpenTelemetryObserver,
    langfuse,
    langsmith,
    otlp,
)
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.programs import free_port
from support.provider import HANG, Provider, error
from support.provider import calls as wire_calls


@pytest.fixture
def app():
    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def observer(collector, app):
    with closing(otlp(collector.url, tracer_provider=app)) as observer:
        yield observer


@tool
async def ping() -> str:
    """Answer."""
    return "pong"


async def test_spans_nest_across_parallel_tools_delegates_and_the_apps_own(
    collector, app, observer
):
    tracer, together = app.get_tracer("app"), asyncio.Barrier(2)

    @tool
    async def search(index: str) -> str:
        """Search."""
        with tracer.start_as_current_span(f"query {index}"):
            await together.wait()
        return "found"

    @tool
    def read() -> str:
        """Read, in a thread."""
        with tracer.start_as_current_span("disk"):
            return "text"

    replies = [
        [calls("search", index="a"), calls("search", index="b")],
        calls("delegate_w", task="x"),
    ]

    def lead(request):
        tracer.start_span("http").end()
        return replies.pop(0) if replies else "Done."

    writer = Agent(ScriptedAdapter([calls("read"), "Draft."]), name="w", tools=[read])
    agent = Agent(ScriptedAdapter(lead), tools=[search], delegates=[writer], observers=[observer])
    with tracer.start_as_current_span("request"):
        await agent.run("Go")
        tracer.start_span("afterwards").end()
    observer.flush()

    assert collector.tree() == [
        "request",
        "  invoke_agent agent",
        "    chat model",
        "      http",
        "    execute_tool search",
        "      query a",
        "    execute_tool search",
        "      query b",
        "    chat model",
        "      http",
        "    execute_tool delegate_w",
        "      invoke_agent w",
        "        chat model",
        "        execute_tool read",
        "          disk",
        "        chat model",
        "    chat model",
        "      http",
        "  afterwards",
    ]
    assert collector.named("invoke_agent agent")[0].attributes["agentskit.run.input_tokens"] == 50
    assert collector.named("invoke_agent w")[0].attributes["gen_ai.request.model"] == "model"
    assert collector.named("execute_tool read")[0].attributes["gen_ai.agent.name"] == "w"


async def test_a_model_call_has_the_conventions_attributes_and_metrics(collector, observer):
    label = "anthropic:claude-sonnet-4-5"
    model = ScriptedAdapter([Done(Message.assistant("Hi"), "stop", Usage(1000, 5, 900, 90), label)])
    model.model = label
    agent = Agent(model, settings=ModelSettings(temperature=0.0), observers=[observer])
    await agent.run("Hello", session="s1", run_id="r1")
    observer.flush()

    (span,) = collector.named("chat claude-sonnet-4-5")
    conventional = {name for name in span.attributes if not name.startswith("agentskit.")}
    listed = {name for name in vars(gen_ai_attributes).values() if isinstance(name, str)}
    # That list dates from before the conventions renamed this one.
    assert conventional - listed == {"gen_ai.usage.cache_write.input_tokens"}
    assert span.proto.kind == span.proto.SPAN_KIND_CLIENT
    assert span.attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert span.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.conversation.id": "s1",
        "gen_ai.request.model": "claude-sonnet-4-5",
        "gen_ai.request.stream": True,
        "gen_ai.request.temperature": 0.0,
        "gen_ai.response.model": "claude-sonnet-4-5",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 900,
        "gen_ai.usage.cache_write.input_tokens": 90,
        "agentskit.run.id": "r1",
        "agentskit.cost": pytest.approx((10 * 3 + 900 * 0.3 + 90 * 3.75 + 5 * 15) / 1e6),
    }
    for name, expected in {"input_tokens": 1000, "output_tokens": 5}.items():
        ((_, count, total),) = collector.histogram(f"gen_ai.client.inference.operation.{name}")
        assert (count, total) == (1, expected)
    counters = {
        "input_tokens": 1000,
        "output_tokens": 5,
        "cache_read.input_tokens": 900,
        "cache_write.input_tokens": 90,
    }
    for name, expected in counters.items():
        [point] = collector.get_metric(f"gen_ai.client.inference.usage.{name}").sum.data_points
        assert point.as_int == expected
        assert "gen_ai.token.modality" in [attribute.key for attribute in point.attributes]
    for name, expected in {"inference_calls": 1, "tool_calls": 0}.items():
        assert collector.histogram(f"gen_ai.invoke_agent.{name}")[0][1:] == (1, expected)
    ((_, count, seconds),) = collector.histogram("gen_ai.client.inference.duration")
    length = (span.proto.end_time_unix_nano - span.proto.start_time_unix_nano) / 1e9
    assert (count, seconds) == (1, pytest.approx(length))


async def test_concurrent_runs_are_separate_traces(collector, observer):
    together = asyncio.Barrier(5)

    async def reply(request):
        await together.wait()
        return calls("ping") if len(request.messages) == 1 else "Done."

    agent = Agent(ScriptedAdapter(reply), tools=[ping], observers=[observer])
    await asyncio.gather(*(agent.run("Go") for _ in range(5)))
    observer.flush()
    one = ["invoke_agent agent", "  chat model", "  execute_tool ping", "  chat model"]
    assert collector.tree() == one * 5


async def test_a_tool_called_by_a_tool_is_its_child(collector, observer):
    @tool(retry_safe=True)
    async def outer(ctx: ToolContext) -> str:
        """Call another."""
        return (await ctx.call(ping, {})).text

    await Agent(ScriptedAdapter([calls("outer"), "Ok"]), tools=[outer], observers=[observer]).run(
        "Go"
    )
    observer.flush()
    assert collector.tree()[2:4] == ["  execute_tool outer", "    execute_tool ping"]


@pytest.mark.parametrize("reply", ["Fine.", RateLimitError("Slow down")])
async def test_several_observers_leave_the_callers_context_as_it_was(app, caplog, reply):
    spans = InMemorySpanExporter()
    app.add_span_processor(SimpleSpanProcessor(spans))
    observers = [OpenTelemetryObserver(app), OpenTelemetryObserver(app)]
    agent = Agent(ScriptedAdapter([calls("ping"), reply]), tools=[ping], observers=observers)
    with app.get_tracer("app").start_as_current_span("request") as request:
        before = context.get_current()
        try:
            await agent.run("Go")
        except RateLimitError:
            assert reply != "Fine."
        assert context.get_current() is before
    roots = [span for span in spans.get_finished_spans() if span.name == "invoke_agent agent"]
    assert [root.parent for root in roots] == [request.get_span_context()] * 2
    assert not caplog.records


async def test_a_stream_closed_by_another_task_ends_its_spans(collector, observer, caplog):
    with Provider([["Hel", HANG]]) as provider:
        agent = Agent(adapter_for("openai-chat:m", base_url=provider.url), observers=[observer])
        async with agent.stream("Hi") as events:
            while not isinstance(await anext(events), TextDelta):
                pass
            await asyncio.create_task(events.aclose())
    observer.flush()
    assert collector.tree() == ["invoke_agent agent", "  chat m"]
    assert {span.attributes["agentskit.status"] for span in collector.spans} == {"cancelled"}
    assert not caplog.records


async def test_a_cancelled_tool_has_its_span_ended(collector, observer):
    @tool
    async def hang() -> None:
        """Never return."""
        run.cancel()
        await asyncio.Event().wait()

    agent = Agent(ScriptedAdapter([calls("hang")]), tools=[hang], observers=[observer])
    run = asyncio.create_task(agent.run("Go"))
    await asyncio.wait([run])
    observer.flush()
    assert collector.named("execute_tool hang")[0].attributes["agentskit.status"] == "cancelled"


async def test_a_pause_ends_one_trace_and_a_resume_elsewhere_begins_another(collector, observer):
    @tool(requires_confirmation=True)
    async def refund() -> str:
        """Refund."""
        return "ok"

    clerk = Agent(ScriptedAdapter([calls("refund"), "Paid."]), name="clerk", tools=[refund])
    model = ScriptedAdapter([calls("delegate_clerk", task="Pay"), "Done."])
    agent = Agent(model, delegates=[clerk], journal=InMemoryJournal())
    paused = await agent.run("Go", observers=[observer])
    observer.flush()
    (waiting,) = collector.named("invoke_agent clerk")
    assert [event.name for event in waiting.proto.events] == ["agentskit.approval_requested"]
    assert (
        collector.named("execute_tool delegate_clerk")[0].attributes["agentskit.status"] == "paused"
    )

    collector.requests.clear()
    with closing(otlp(collector.url)) as other:
        await agent.resume(paused.run_id, approve=[paused.pending[0].id], observers=[other])
    assert collector.tree() == [
        "invoke_agent agent",
        "  execute_tool delegate_clerk",
        "    invoke_agent clerk",
        "      execute_tool refund",
        "      chat model",
        "  chat model",
    ]
    assert collector.named("invoke_agent agent")[0].attributes["agentskit.run.id"] == paused.run_id


async def test_an_overflow_and_a_refused_call_are_failed_spans(collector, observer):
    model = ScriptedAdapter([ContextOverflowError("Too long"), calls("made_up"), "Done."])
    history = [Message.user("a " * 4000), Message.assistant("b " * 4000)] * 3
    await Agent(model, observers=[observer]).run("Go", history=history)
    observer.flush()
    failed = [span for span in collector.spans if span.proto.status.code]
    assert [(span.name, span.attributes["error.type"]) for span in failed] == [
        ("chat model", "ContextOverflowError"),
        ("execute_tool unknown", "ToolRefused"),
    ]


async def test_content_is_recorded_when_asked_for_and_bounded(collector):
    history = [Message.user("x" * 100_000), Message.assistant("y" * 100_000)] * 10
    model = ScriptedAdapter([calls("ping"), "Bye \ud800"])
    with closing(otlp(collector.url, content=True)) as observer:
        agent = Agent(model, system_prompt="Be kind.", tools=[ping], observers=[observer])
        await agent.run("Hello", history=history)
    last = collector.named("chat model")[-1].attributes
    assert len(json.dumps(last["gen_ai.input.messages"])) < 65_000
    assert last["gen_ai.input.messages"][-1] == {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": "call_11_1", "response": "pong"}],
    }
    assert last["gen_ai.output.messages"] == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Bye ?"}]}
    ]
    assert last["gen_ai.system_instructions"] == [{"type": "text", "content": "Be kind."}]
    assert collector.named("execute_tool ping")[0].attributes["gen_ai.tool.call.result"] == "pong"


async def test_a_burst_of_long_conversations_is_sent_in_requests_of_a_few_megabytes(collector):
    history = [Message.user("x" * 15_000), Message.assistant("y" * 15_000)] * 2
    with closing(otlp(collector.url, content=True)) as observer:
        agent = Agent(ScriptedAdapter(lambda _: "Hi"), observers=[observer])
        for _ in range(100):
            await agent.run("Go", history=history)
    assert len(collector.spans) == 200
    assert max(map(len, collector.bodies("traces"))) < 3_000_000


async def test_a_pricing_function_that_raises_costs_no_span(collector, caplog):
    with closing(otlp(collector.url, pricing=lambda model, _: {}[model])) as observer:
        await Agent(ScriptedAdapter(["Hi"]), observers=[observer]).run("Go")
    assert collector.tree() == ["invoke_agent agent", "  chat model"]
    assert "agentskit.run.cost" not in collector.named("invoke_agent agent")[0].attributes
    assert "pricing function failed for scripted:model" in caplog.text


@pytest.mark.parametrize("setup", ["observability.price", "observability.ConsoleObserver()"])
def test_the_first_price_lookup_imports_nothing(setup):
    script = f"""
import sys
from agentskit import observability
from agentskit.core import Usage
{setup}
modules = set(sys.modules)
assert observability.price("openai:gpt-4o", Usage(1000)) > 0
print(sorted(set(sys.modules) - modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


async def test_unusual_arguments_do_not_cost_the_batch(collector):
    nested = []
    for _ in range(60):
        nested = {"child": nested}
    model = ScriptedAdapter([calls("echo", big=10**30, none=None, nested=nested), "Done."])

    @tool
    def echo(**arguments):
        return {"big": arguments["big"], "api_key": "hunter2"}

    with closing(otlp(collector.url, content=True)) as observer:
        await Agent(model, tools=[echo], observers=[observer]).run("Go")
    attributes = collector.named("execute_tool echo")[0].attributes
    assert attributes["gen_ai.tool.call.result"] == {"big": str(10**30), "api_key": "[hidden]"}
    assert "nested too deeply" in str(attributes["gen_ai.tool.call.arguments"])


@pytest.mark.parametrize("content", [False, True])
async def test_no_key_is_recorded_nor_customer_text_unless_asked(
    collector, caplog, monkeypatch, content
):
    key, shaped, customer = "plain-fake-key-1234", "sk-fake0123456789abcdefgh", "Ms-Customer"
    monkeypatch.setenv("BILLING_API_KEY", key)
    caplog.set_level(logging.DEBUG)

    @tool
    async def bill(name: str, password: str) -> str:
        """Bill."""
        raise ToolError(f"{name} was refused with {key} and {shaped}")

    class Leaky:
        async def list_tools(self, context):
            raise RuntimeError(f"{customer} {key} unrecognisable-secret")

    replies = [
        error(429, f"{key} is busy with {customer}", {"retry-after": "0", "x-key": key}),
        wire_calls("bill", name=customer, password="hunter2") + wire_calls(customer),
        error(401, f"Wrong key {key} for {customer}"),
    ]
    console, lines = io.StringIO(), io.StringIO()
    exporter = langsmith(api_key=key, base_url=collector.url, content=content)
    observers = [
        exporter,
        ConsoleObserver(console, content=content),
        JSONLinesObserver(lines, content=content),
    ]
    with Provider(replies) as provider, closing(exporter):
        adapter = adapter_for("openai-chat:m", base_url=provider.url, api_key=key)
        settings = ModelSettings(extra={"api_key": key})
        agent = Agent(adapter, tools=[bill], settings=settings, observers=observers)
        with pytest.raises(ProviderError):
            await agent.run(f"I am {customer}")
        with pytest.raises(RuntimeError):
            await agent.run("Again", tools=[Leaky()])

    spans = b"".join(collector.bodies("traces")).decode("latin-1")
    for record in (spans, console.getvalue(), lines.getvalue()):
        assert "AuthenticationError" in record
        assert "RuntimeError" in record
        assert (customer in record) is content
    everything = [
        spans,
        console.getvalue(),
        lines.getvalue(),
        caplog.text,
        observers,
        adapter,
        agent,
    ]
    for secret in (key, shaped, "hunter2", "unrecognisable-secret"):
        assert secret not in repr(everything)
    assert content or customer not in caplog.text


async def test_a_stalled_collector_holds_up_no_run_and_its_queue_is_bounded(collector, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "8")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    collector.awake.clear()
    with closing(otlp(collector.url)) as observer:
        agent = Agent(ScriptedAdapter(lambda _: "Hi"), observers=[observer])
        await agent.run("Go")
        collector.reached.wait()
        for _ in range(50):
            assert (await agent.run("Go")).content == "Hi"
        collector.awake.set()
    assert len(collector.spans) == 2 + 8


@pytest.mark.parametrize("status", [400, 503])
async def test_closing_gives_up_on_a_failing_collector_at_once(collector, monkeypatch, status):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2")
    collector.status = status
    collector.awake.clear()
    observer = otlp(collector.url)
    for _ in range(200):
        await Agent(ScriptedAdapter(["Hi"]), observers=[observer]).run("Go")
    # The refusal must come once `close` has begun, which is when it drops its exit hook.
    monkeypatch.setattr("atexit.unregister", lambda _: collector.awake.set())
    observer.close()
    assert len(collector.requests) == 1


@pytest.mark.parametrize("alive", [True, False])
def test_a_script_sends_its_spans_as_it_exits_and_outlives_a_dead_collector(
    collector, monkeypatch, alive
):
    url = collector.url if alive else f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
    script = """if True:
        import sys
        from agentskit.observability import otlp
        assert not {"opentelemetry", "genai_prices"} & sys.modules.keys()
        from agentskit.runtime import Agent
        from agentskit.testing import ScriptedAdapter
        print(Agent(ScriptedAdapter(["Hi"]), observers=[otlp(pricing=None)]).run_sync("Go").content)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Hi\n"
    assert collector.tree() == (["invoke_agent agent", "  chat model"] if alive else [])


async def test_presets_reach_their_paths_with_their_keys_and_whole_trees(
    collector, app, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-other-team=someone-elses-key")
    monkeypatch.setenv("LANGSMITH_API_KEY", "smith-key\n")
    monkeypatch.setenv("LANGSMITH_ENDPOINT", collector.url)
    smith = langsmith(project="support")
    fuse = langfuse(public_key="pk", secret_key="sk", base_url=f"{collector.url}/")
    seen = []
    model = ScriptedAdapter(lambda _: seen.append(trace.get_current_span()) or "Hi")
    with closing(fuse), closing(smith), app.get_tracer("app").start_as_current_span("web") as web:
        await Agent(model, observers=[smith, fuse]).run("Go", session="s1/ann@example.com")

    assert seen == [web]
    assert collector.tree() == ["invoke_agent agent", "  chat model"] * 2
    sent = {path: headers for path, headers, _ in collector.requests}
    to_smith, to_fuse = sent.pop("/otel/v1/traces"), sent.pop("/api/public/otel/v1/traces")
    assert not sent
    assert (to_smith["x-api-key"], to_smith["Langsmith-Project"]) == ("smith-key", "support")
    assert to_fuse["Authorization"] == f"Basic {base64.b64encode(b'pk:sk').decode()}"
    assert "someone-elses-key" not in f"{to_smith}{to_fuse}"
    for_smith, for_fuse = (span.attributes for span in collector.named("chat model"))
    assert for_smith["langsmith.span.kind"] == "llm"
    assert for_fuse["session.id"].startswith("s1/sha256-")
    assert "example.com" not in f"{for_smith}{for_fuse}"


def test_bad_settings_are_named_without_showing_the_key(collector, monkeypatch):
    with pytest.raises(ConfigError, match="Set LANGFUSE_SECRET_KEY"):
        langfuse(public_key="pk", base_url=collector.url)
    with pytest.raises(ConfigError, match="x-api-key header") as caught:
        langsmith(api_key="se\ncret", base_url=collector.url)
    assert "cret" not in str(caught.value)
    with pytest.raises(ConfigError, match="http://"):
        otlp(collector.url.removeprefix("http://"))
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", None)
    with pytest.raises(ConfigError, match=r"observability\[otel\]"):
        OpenTelemetryObserver()
