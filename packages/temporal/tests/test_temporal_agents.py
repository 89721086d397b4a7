import asyncio
import random
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest

from agentskit.core import (
    ApprovalRequested,
    BadRequestError,
    ChatController,
    ConfigError,
    ConflictError,
    Delegated,
    Image,
    LimitExceeded,
    RateLimitError,
    RunFailed,
    RunStarted,
    StorageError,
    TextDelta,
    Tool,
    ToolFinished,
    ToolStarted,
    Usage,
)
from agentskit.eval import Case, evaluate, number
from agentskit.memory import InMemoryMemory
from agentskit.runtime import Agent, Blocked, ContextWindow, Guard, Limits, OutputError
from agentskit.sandbox import code_mode
from agentskit.temporal import Temporal
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from agentskit.web import ChatApp
from support.programs import free_port
from support.temporal import fetch_histories, list_child_ids
from support.web import answering, chunks_of, saying, text_of


def get_tool_results(result):
    return [part for message in result.messages if message.role == "tool" for part in message.parts]


def create_recording_tool(name, effects, value="ok", **flags):
    async def function(arguments, context):
        effects.append(context)
        return value

    return Tool(name, function=function, **flags)


async def wait_forever(*_):
    await asyncio.Event().wait()


class RecordingObserver:
    def __init__(self):
        self.events = []

    def on_event(self, event, run):
        self.events.append(event)


async def test_an_unreachable_server_is_a_clear_error():
    runtime = Temporal(f"127.0.0.1:{free_port()}").runtime("support")
    with pytest.raises(StorageError, match=r"Cannot reach Temporal at 127\.0\.0\.1"):
        await runtime.run("Hello")


async def test_an_agent_that_no_worker_knows_is_a_clear_error_and_starts_nothing(connect, serve):
    with pytest.raises(ConfigError, match=r"No worker serves .*agent\.typo.*agentskit worker"):
        await connect(patience=0.3).runtime("typo").run("Hello", run_id="r")
    async with serve(Agent(ScriptedAdapter([]), name="typo")) as runtime:
        with pytest.raises(ConfigError, match="has no run 'r'"):
            await runtime.resume("r")


async def test_options_that_cannot_reach_a_worker_are_refused(temporal):
    runtime = temporal.runtime("support")
    with pytest.raises(ConfigError, match="'max_steps' is not an option"):
        await runtime.run("Go", max_steps=3)
    with pytest.raises(ConfigError, match="identify="):
        await runtime.run("Go", context={"token": "secret"})
    with pytest.raises(ConfigError, match="id is a string"):
        await runtime.run("Go", run_id=7)


async def test_the_callers_identity_reaches_tools_and_no_secret_enters_history(
    connect, serve, prefix
):
    secret, seen = "hunter2", []

    class Toolbox:
        async def list_tools(self, context):
            return [create_recording_tool(f"mail_{context['user']}", seen)]

    def crash(text, context):
        raise RuntimeError(context["token"])

    temporal = connect(
        identify=lambda context: context["user"],
        context_for=lambda user: {"user": user, "token": secret},
    )
    model = ScriptedAdapter([calls("mail_7"), "Sent"])
    agent = Agent(model, tools=Toolbox(), guards=[Guard(output=crash)])
    async with serve(agent, temporal) as runtime:
        with pytest.raises(Exception, match="failed with RuntimeError"):
            await runtime.run("Go", run_id="r", context={"user": 7, "token": secret})
    assert [call.context for call in seen] == [{"user": 7, "token": secret}]
    recorded = await fetch_histories(temporal, f"{prefix}.agent.agent:r")
    stored = b"".join(event.SerializeToString() for each in recorded for event in each.events)
    assert b"mail_7" in stored
    assert secret.encode() not in stored


async def test_of_two_simultaneous_approvals_one_runs_the_reviewed_call(serve):
    paid = []

    @tool(requires_confirmation=True)
    def refund(cents: int) -> str:
        """Refund an order."""
        paid.append(cents)
        return "Refunded"

    model = ScriptedAdapter([calls("refund", cents="many"), calls("refund", cents=5), "Done"])
    async with serve(Agent(model, tools=[refund])) as runtime:
        paused = await runtime.run("Go")
        [call] = paused.pending
        assert call.arguments == {"cents": 5}, "an invalid call is never put up for approval"
        with pytest.raises(ConflictError, match="not pending"):
            await runtime.resume(paused.run_id, approve=["other"])
        approving = [runtime.resume(paused.run_id, approve=[call.id]) for _ in range(2)]
        outcomes = await asyncio.gather(*approving, return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["ConflictError", "RunResult"]
    assert paid == [5]


async def test_a_cancelled_run_can_never_be_resumed(serve):
    effects = []
    tools = [create_recording_tool("act", effects, requires_confirmation=True)]
    async with serve(Agent(ScriptedAdapter([calls("act")]), tools=tools)) as runtime:
        paused = await runtime.run("Go", session="s", run_id="it's | a:b/ü" * 30)
        assert await runtime.paused("other") == []
        with pytest.raises(ConflictError, match="another task"):
            await runtime.run("Else", session="s", run_id=paused.run_id)
        await runtime.cancel(paused.run_id)
        await runtime.cancel(paused.run_id)
        for decisions in ({"approve": [paused.pending[0].id]}, {}):
            with pytest.raises(ConflictError, match="was cancelled"):
                await runtime.resume(paused.run_id, **decisions)
        with pytest.raises(ConflictError, match="was cancelled"):
            await runtime.run("Go", session="s", run_id=paused.run_id)
        assert await runtime.paused("s") == []
    assert not effects


async def test_a_run_that_was_stopped_during_an_approval_request_can_be_cancelled(serve):
    effects = []
    tools = [
        create_recording_tool("act", effects, requires_confirmation=True),
        Tool("wait", function=wait_forever),
    ]
    agent = Agent(ScriptedAdapter([[calls("act"), calls("wait")]]), tools=tools)
    async with serve(agent, graceful_shutdown_timeout=timedelta(0)) as runtime:
        async with runtime.stream("Go", run_id="r") as events:
            asked = await anext(e async for e in events if isinstance(e, ApprovalRequested))
        await runtime.cancel("r")
        with pytest.raises(ConflictError, match="was cancelled"):
            await runtime.resume("r", approve=[asked.call.id])
    assert not effects


async def test_code_mode_ends_the_run_with_an_error_that_says_why(serve):
    effects = []
    model = ScriptedAdapter([calls("run_script", code="await act()"), "Done"])
    async with serve(
        Agent(model, tools=[code_mode([create_recording_tool("act", effects)])])
    ) as runtime:
        with pytest.raises(ConfigError, match="'run_script' calls other tools"):
            await runtime.run("Go")
    assert not effects


async def test_a_failed_run_keeps_its_error_and_resumes_without_repeating(serve):
    effects = []
    model = ScriptedAdapter([calls("act"), RateLimitError("Slow down", 429, 7.0), "Done"])
    async with serve(Agent(model, tools=[create_recording_tool("act", effects)])) as runtime:
        with pytest.raises(RateLimitError) as raised:
            await runtime.run("Go")
        assert (raised.value.status, raised.value.retry_after) == (429, 7.0)
        result = await runtime.resume(raised.value.run_id)
    assert (result.content, len(effects)) == ("Done", 1)


async def test_a_lost_attempt_pauses_unless_its_tool_is_safe_to_retry(serve):
    attempts, both_started, release = [], asyncio.Barrier(3), asyncio.Event()

    async def slow(arguments, context):
        attempts.append((context.call_id, context.idempotency_key))
        if not release.is_set():
            await both_started.wait()
            await release.wait()

    tools = [Tool("pay", function=slow), Tool("look", function=slow, retry_safe=True)]
    agent = Agent(ScriptedAdapter([[calls("pay"), calls("look")], "Done"]), tools=tools)
    async with serve(agent, graceful_shutdown_timeout=timedelta(0)) as runtime:
        running = asyncio.create_task(runtime.run("Go"))
        await both_started.wait()
    release.set()
    async with serve(agent):
        paused = await running
        [call] = paused.pending
        assert (call.name, call.reason) == ("pay", "outcome unknown")
        with pytest.raises(ConflictError, match="results="):
            await runtime.resume(paused.run_id, approve=[call.id])
        result = await runtime.resume(paused.run_id, results={call.id: {"paid": True}})
    assert get_tool_results(result)[0].text == '{"paid": true}'
    assert (len(attempts), len(set(attempts))) == (3, 2)
    assert [id for id, _ in attempts].count(call.id) == 1


async def test_a_delegate_is_a_child_workflow_that_pauses_and_goes_on(serve, temporal, prefix):
    effects, child = [], ScriptedAdapter([calls("mail"), calls("pay"), '{"value": 3}'])
    tools = [
        create_recording_tool("mail", effects),
        create_recording_tool("pay", effects, requires_confirmation=True),
    ]
    clerk = Agent(child, name="clerk", tools=tools, output_type=int)
    lead = Agent(ScriptedAdapter([calls("delegate_clerk", task="Pay"), "Done"]), delegates=[clerk])
    async with serve(lead) as runtime:
        async with runtime.stream("Go", run_id="r") as events:
            inner = [event.event async for event in events if isinstance(event, Delegated)]
            paused = await events.result()
        result = await runtime.resume("r", approve=[paused.pending[0].id])
    assert [event.call.name for event in inner if isinstance(event, ToolStarted)] == ["mail"]
    assert (get_tool_results(result)[0].text, result.usage) == ("3", Usage(50, 25))
    assert (len(effects), len(child.requests)) == (2, 3)
    recorded = await fetch_histories(temporal, f"{prefix}.agent.agent:r")
    ids = [id for history in recorded for id in list_child_ids(history)]
    assert len(ids) == 2
    replayer = await temporal.replayer(lead)
    for history in [*recorded, *[h for id in ids for h in await fetch_histories(temporal, id)]]:
        await replayer.replay_workflow(history)


async def test_the_model_is_told_what_a_failed_delegate_had_done(serve):
    def build():
        child = ScriptedAdapter([calls("mail"), BadRequestError("No")])
        clerk = Agent(child, name="clerk", tools=[create_recording_tool("mail", [], "Sent")])
        model = ScriptedAdapter([calls("delegate_clerk", task="Go"), "Done"])
        return Agent(model, delegates=[clerk])

    async with serve(build()) as runtime:
        [tool_result] = get_tool_results(await runtime.run("Go"))
    assert "Sent" in tool_result.text
    assert [tool_result] == get_tool_results(await build().run("Go"))


async def test_delegates_that_run_together_share_one_token_limit(serve, temporal, prefix):
    waiting = asyncio.Event()

    async def costly(_):
        await waiting.wait()
        return "Costly"

    async def wait_for_sibling(arguments, context):
        waiting.set()
        client = await temporal.client()
        while True:  # until this delegate's workflow has been told what the other spent
            [history] = await fetch_histories(temporal, f"{prefix}.agent.agent:r")
            for id in list_child_ids(history):
                async for event in client.get_workflow_handle(id).fetch_history_events():
                    signal = event.workflow_execution_signaled_event_attributes
                    if b'"input_tokens":900' in signal.input.SerializeToString():
                        return

    slow = ScriptedAdapter([calls("wait")], usage=Usage(10, 0))
    team = {
        "slow": Agent(slow, tools=[Tool("wait", function=wait_for_sibling)]),
        "costly": Agent(ScriptedAdapter(costly, usage=Usage(900, 0))),
    }
    both = [calls("delegate_slow", task="A"), calls("delegate_costly", task="B")]
    lead = Agent(ScriptedAdapter([both]), delegates=team, limits=Limits(tokens=800))
    async with serve(lead) as runtime:
        with pytest.raises(LimitExceeded) as spent:
            await runtime.run("Go", run_id="r")
    assert (len(slow.requests), spent.value.result.usage.total_tokens) == (1, 925)


async def test_stopping_a_run_stops_its_delegate_and_keeps_what_that_has_done(serve):
    effects, waiting, ended = [], asyncio.Event(), asyncio.Event()

    async def reply(request):
        if len(request.messages) == 1:
            return calls("mail")
        if not waiting.is_set():
            waiting.set()
            try:
                await asyncio.Event().wait()
            finally:
                ended.set()
        return "Mailed"

    clerk = Agent(
        ScriptedAdapter(reply), name="clerk", tools=[create_recording_tool("mail", effects)]
    )
    lead = Agent(ScriptedAdapter([calls("delegate_clerk", task="Go"), "Done"]), delegates=[clerk])
    async with serve(lead) as runtime:
        async with runtime.stream("Go", run_id="r"):
            await waiting.wait()
        result = await runtime.resume("r")
        await ended.wait()
    assert (get_tool_results(result)[0].text, len(effects)) == ("Mailed", 1)


async def test_the_time_limits_of_a_tool_and_a_run_hold(serve):
    model = ScriptedAdapter(lambda r: "Done" if r.messages[1:] else calls("wait"))
    agent = Agent(model, tools=[Tool("wait", function=wait_forever, retry_safe=True)])
    unsafe = replace(
        agent, name="unsafe", tools=[Tool("wait", function=wait_forever, timeout=0.01)]
    )
    async with serve(unsafe) as runtime:
        assert [call.reason for call in (await runtime.run("Go")).pending] == ["outcome unknown"]
    async with serve(replace(agent, limits=Limits(tool_seconds=0.01))) as runtime:
        assert "timed out after 0.01 s" in get_tool_results(await runtime.run("Go"))[0].text
    late = replace(agent, name="late", limits=Limits(seconds=0.3))
    async with serve(late, graceful_shutdown_timeout=timedelta(0)) as runtime:
        with pytest.raises(LimitExceeded, match="seconds"):
            await runtime.run("Go")


async def test_a_long_run_continues_as_new_unseen_and_survives_eviction(serve, temporal, prefix):
    effects, observer, memory = [], RecordingObserver(), InMemoryMemory()
    model = ScriptedAdapter([*[calls("act")] * 6, "Done"])
    agent = Agent(
        model, tools=[create_recording_tool("act", effects)], observers=[observer], memory=memory
    )
    # With no cache, every step replays the history so far.
    async with (
        serve(agent, max_cached_workflows=0) as runtime,
        runtime.stream("Go", run_id="r", session="s") as events,
    ):
        kinds = [type(event) async for event in events]
    assert (len(effects), len(model.requests), len(await memory.load("s"))) == (6, 7, 14)
    assert (kinds.count(RunStarted), kinds.count(ToolFinished)) == (1, 6)
    observed = [type(event) for event in observer.events]
    assert (observed.count(ToolFinished), observed.count(RunFailed)) == (6, 0)
    assert len(await fetch_histories(temporal, f"{prefix}.agent.agent:r")) > 1


async def test_payloads_above_temporals_limits_pass_through_a_pause(serve, connect, prefix):
    picture = Image(random.Random(0).randbytes(4_500_000))
    tools = [
        create_recording_tool("photo", [], picture),
        create_recording_tool("dump", [], "x" * 5_000_000),
        create_recording_tool("send", [], requires_confirmation=True),
    ]
    model = ScriptedAdapter([[calls("photo"), calls("dump"), calls("send")], "Done"])
    async with serve(agent := Agent(model, tools=tools)) as runtime:
        paused = await runtime.run("Go", run_id="r")
    async with serve(agent, connect()):  # which has nothing cached
        result = await connect().runtime(agent).resume("r", approve=[paused.pending[0].id])
    photo, dump, _ = get_tool_results(result)
    assert photo.parts == model.requests[1].messages[-1].parts[0].parts == (picture,)
    assert dump.text == "x" * 100_000 + "\n[4900000 more characters were cut]"
    recorded = await fetch_histories(connect(), f"{prefix}.agent.agent:r")
    assert sum(event.ByteSize() for each in recorded for event in each.events) < 500_000
    query = f"TaskQueue = '{prefix}.agent.agent' AND WorkflowType = 'agentskit.v1.blob'"
    blobs = (await connect().client()).list_workflows(query).map_histories()
    blob_bytes = sum([event.ByteSize() async for blob in blobs for event in blob.events])
    assert 1 <= blob_bytes / len(picture.data) < 1.5, "the picture is stored once"


async def test_guards_summaries_and_typed_output_work_as_they_do_locally(serve):
    def check(text, _):
        if "forbidden" in text:
            raise Blocked("Not that.")
        return text.upper()

    def build():
        model = ScriptedAdapter(lambda r: "no" if "TYPO" in r.messages[-1].text else "[1]")
        window = ContextWindow(messages=0, summariser=ScriptedAdapter(lambda _: "Notes"))
        agent = Agent(model, guards=[Guard(input=check)], output_type=list[int], output_retries=0)
        return model, replace(agent, memory=InMemoryMemory(), context_window=window)

    async def converse(runtime):
        with pytest.raises(Blocked, match="Not that"):
            await runtime.run("forbidden", session="s")
        with pytest.raises(OutputError):
            await runtime.run("typo", session="s")
        results = [await runtime.run(task, session="s") for task in ("one", "two")]
        return [(result.output, result.usage, result.messages) for result in results]

    (local_model, local), (model, agent) = build(), build()
    async with serve(agent) as runtime:
        assert await converse(runtime) == await converse(local)
    assert model.requests == local_model.requests


async def test_compaction_at_the_adapters_window_works_as_it_does_locally(serve):
    def create_agent():
        model = ScriptedAdapter([*[calls("read")] * 6, "Done", "Done again"])
        model.context_window = 4000
        tools = [create_recording_tool("read", [], "x" * 2500)]
        return Agent(model, tools=tools, memory=InMemoryMemory())

    local, agent = create_agent(), create_agent()
    async with serve(agent) as runtime:
        for task in ("one", "two"):
            await runtime.run(task, session="s")
            await local.run(task, session="s")
    requests = agent.adapter.requests
    assert "left out" in requests[-1].messages[0].text
    assert [[m.parts for m in request.messages] for request in requests] == [
        [m.parts for m in request.messages] for request in local.adapter.requests
    ]


async def test_a_number_in_quotes_does_not_slip_past_a_guard(serve):
    @tool
    def refund(order: int) -> str:
        """Refund."""
        return "Paid."

    def check(call, _):
        if call.arguments["order"] > 6:
            raise Blocked("Not that.")

    model = ScriptedAdapter([[calls("refund", order=order) for order in ("7", "6", "x")], "Done"])
    async with serve(Agent(model, tools=[refund], guards=[Guard(tool=check)])) as runtime:
        blocked, paid, invalid = get_tool_results(await runtime.run("Go"))
    assert (blocked.text, paid.text) == ("Not that.", "Paid.")
    assert "valid integer" in invalid.text


async def test_the_chat_controller_works_on_it_as_it_is(serve):
    effects = []
    tools = [create_recording_tool("act", effects, requires_confirmation=True)]
    agent = Agent(ScriptedAdapter([calls("act"), "Done"]), tools=tools, memory=InMemoryMemory())
    async with serve(agent) as runtime:
        await ChatController(runtime, session="s").send("Go")
        reopened = ChatController(runtime, session="s")
        await reopened.load()
        await reopened.approve(reopened.state.pending[0].id)
    assert (reopened.state.messages[-1].text, len(effects)) == ("Done", 1)


async def test_a_chats_edit_that_is_approved_with_no_chat_is_stored(serve):
    memory, tools = InMemoryMemory(), [create_recording_tool("act", [], requires_confirmation=True)]
    model = ScriptedAdapter(["One", "Two", calls("act"), "Done"])
    async with serve(Agent(model, tools=tools, memory=memory)) as runtime:
        chat = ChatController(runtime, session="s")
        await chat.send("First")
        await chat.send("Second")
        await chat.edit(2, "Act")
        [paused] = await runtime.paused("s")
        await runtime.resume(paused.run_id, approve=[paused.pending[0].id])
    stored = [message.text for message in await memory.load("s")]
    assert stored == ["First", "One", "Act", "", "", "Done"]


async def test_a_run_that_had_a_context_does_not_go_on_without_one(connect, serve):
    effects = []
    tools = [create_recording_tool("act", effects, requires_confirmation=True)]
    agent = Agent(ScriptedAdapter([calls("act"), "Done"]), tools=tools)
    async with serve(agent, connect(identify=str, context_for=int)) as runtime:
        paused = await runtime.run("Go", context=7)
        approve = [paused.pending[0].id]
        with pytest.raises(ConfigError, match="was given context="):
            await runtime.resume(paused.run_id, approve=approve)
        await runtime.resume(paused.run_id, approve=approve, context=7)
    assert [call.context for call in effects] == [7]


async def test_without_redis_whole_replies_arrive_while_the_run_goes_on(serve):
    has_received = asyncio.Event()

    async def wait(*_):
        await has_received.wait()

    model = ScriptedAdapter([["Let me see.", calls("wait")], "All effects."])
    async with serve(Agent(model, tools=[Tool("wait", function=wait)])) as runtime:
        texts = []
        async with runtime.stream("Go") as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    texts.append(event.text)
                    has_received.set()
    assert texts == ["Let me see.", "All effects."]


async def test_an_eval_works_on_it_as_it_is(serve):
    async with serve(Agent(ScriptedAdapter(lambda _: "42"))) as runtime:
        report = await evaluate(runtime, [Case("6 times 7?", 42)], [number()], repeats=2)
    assert not report.problems(threshold=1.0)


async def test_the_web_app_reserves_an_approval_for_an_operator_across_a_restart(serve):
    refund = tool(lambda: "Refunded.", name="refund", requires_confirmation=True)
    model = ScriptedAdapter([calls("refund"), "Hello there"])
    agent = Agent(model, tools=[refund], memory=InMemoryMemory())

    async def post_to_new_app(role, body):
        app = ChatApp(runtime, can_approve=lambda *_: role == "operator")
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as browser:
            return await browser.post("/api/chat", json=body)

    async with serve(agent) as runtime:
        paused = await post_to_new_app("customer", saying("Hi"))
        approval = answering(*chunks_of(paused, "tool-approval-request"))
        assert (await post_to_new_app("customer", approval)).status_code == 403
        assert text_of(await post_to_new_app("operator", approval)) == "Hello there"
    assert len(await agent.memory.sessions()) == 1
